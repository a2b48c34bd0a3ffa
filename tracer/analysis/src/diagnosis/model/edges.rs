//! Who could end one thread's wait: the edges of the wait-for graph, from the kernel, CUDA and the libraries' tables.

use cuspy_format::catalogue::Op;
use cuspy_format::snapshot::{FutexKind, Object, Owner, Peer, PythonObject, Stack, WaitOn};
use cuspy_format::{Pid, Tid};

use super::{Node, ProcessContext, Role, ThreadView, WaitClass};
use crate::libraries::WaitKind;
use crate::timeline::{Outstanding, Wanted};

/// Any one of these could end a wait.
#[derive(Default)]
pub(super) struct Edge {
    pub threads: Vec<Node>,
    /// The processes that are not followed, or have no snapshot yet.
    pub outsiders: Vec<Peer>,
    /// Whether the object that is waited on names them. If not, they are only those who have the means.
    pub is_named: bool,
    /// Whether nothing else can end the wait: no timeout, and no other thread.
    pub is_exact: bool,
    pub through_stream: bool,
}

impl Edge {
    fn to(node: Node, is_exact: bool) -> Self {
        Edge { threads: vec![node], is_named: true, is_exact, ..Edge::default() }
    }
}

impl<'a> ProcessContext<'a> {
    /// None if the thread does not wait, or nothing is known about who could wake it.
    pub(super) fn edge(&self, view: ThreadView) -> Option<Edge> {
        let (pid, snapshot, is_untimed) = (self.process.pid, self.snapshot()?, !view.is_timed());
        let to_thread = |pid, tid, is_exact| Some(Edge::to(Node { pid: Pid(pid), tid: Tid(tid) }, is_exact));
        match (view.wait_on(), view.awaited_object()) {
            _ if view.thread.waits_for_gil() => to_thread(
                pid,
                snapshot.gil.as_ref()?.holder.filter(|&holder| holder != view.thread.tid)?,
                true,
            ),
            // Blame never goes into a client.
            _ if view.wait_class() == WaitClass::Listening => None,
            (
                Some(
                    &WaitOn::Mutex { owner: Owner::Thread { tid }, .. }
                    | &WaitOn::Futex { role: FutexKind::Join { tid }, .. },
                ),
                _,
            )
            | (
                _,
                Some(
                    PythonObject::RecursiveLock { owner: Some(Tid(tid)) }
                    | PythonObject::Thread { tid: Tid(tid) },
                ),
            ) => to_thread(pid, tid, is_untimed),
            (_, Some(PythonObject::RecursiveLock { owner: None })) => Some(Edge::default()),
            (Some(&WaitOn::Mutex { owner: Owner::Process { pid, tid }, .. }), _) => {
                to_thread(pid, tid, is_untimed)
            }
            (Some(WaitOn::Child { pids }), _) => {
                let children = snapshot.children.iter().filter(|child| pids.contains(&child.pid));
                self.to_processes(children.map(|it| Peer { pid: it.pid, name: it.name.clone() }).collect())
            }
            (Some(WaitOn::FileLock { holders, .. }), _) => self.to_processes(holders.clone()),
            (Some(WaitOn::Descriptors { .. }), _) => self.edge_by_descriptors(view),
            _ if self.call_of(view.tid()).is_some() => self.edge_to_callback(view.tid()),
            _ => self.to_processes(self.polled_lock_holders(view)).or_else(|| self.edge_in_memory(view)),
        }
    }

    /// The processes that hold a lock on a file which the thread keeps looking at.
    fn polled_lock_holders(&self, view: ThreadView) -> Vec<Peer> {
        let is_polled = |path: &str| {
            let mut checks = self.process.observed.path_checks.iter();
            checks.any(|check| {
                check.tid == view.thread.tid && check.path == path && self.age(check.span.1) < self.stall
            })
        };
        let locked = self.details().into_iter().flat_map(|details| &details.locked_files);
        locked.filter(|file| is_polled(&file.path)).flat_map(|file| file.holders.clone()).collect()
    }

    /// A process exits, or releases a file lock, when the thread that speaks for it moves on.
    fn to_processes(&self, mut peers: Vec<Peer>) -> Option<Edge> {
        peers.retain(|peer| peer.pid != self.process.pid);
        peers.sort();
        peers.dedup();
        let mut edge = Edge { is_named: true, is_exact: peers.len() == 1, ..Edge::default() };
        for peer in (!peers.is_empty()).then_some(peers)? {
            match self.other(Pid(peer.pid)).and_then(|other| Some((other.key_thread()?.tid(), other))) {
                Some((tid, other)) => {
                    edge.is_exact &= other.working_threads().count() == 1;
                    edge.threads.push(Node { pid: other.pid(), tid });
                }
                None => edge.outsiders.push(peer),
            }
        }
        Some(edge)
    }

    /// Any thread of a process that holds the other end may use it, or pass it on.
    fn edge_by_descriptors(&self, view: ThreadView) -> Option<Edge> {
        let mut peers: Vec<_> = view.descriptors().iter().flat_map(|it| it.peers.clone()).collect();
        peers.sort();
        peers.dedup();
        // An event loop's `eventfd` or its own pipe is written by the process's other threads.
        let is_internal = view.wait_kind().is_some()
            && view
                .descriptors()
                .iter()
                .any(|it| matches!(it.object, Object::Kernel { .. }) && it.peers.is_empty());
        let has_own_end = peers.iter().any(|peer| peer.pid == self.process.pid);
        peers.retain(|peer| peer.pid != self.process.pid);
        let mut edge = Edge { is_named: !peers.is_empty(), ..Edge::default() };
        if peers.is_empty() && !is_internal && (!has_own_end || view.python_frames().next().is_none()) {
            return None;
        }
        for peer in peers {
            match self.other(Pid(peer.pid)).filter(|other| other.snapshot().is_some()) {
                // torchrun hosts the ranks' store, and holds their output.
                Some(other) if other.is_launcher() => edge.outsiders.push(peer),
                Some(other) => edge.threads.extend(other.wakers()),
                None => edge.outsiders.push(peer),
            }
        }
        if is_internal || has_own_end {
            edge.threads.extend(self.wakers().filter(|node| node.tid != view.tid()));
        }
        Some(edge)
    }

    /// A lock, a queue or a flag in memory does not record who will use it next.
    fn edge_in_memory(&self, view: ThreadView) -> Option<Edge> {
        use WaitKind::*;
        let is_shared = match view.wait_kind() {
            _ if view.history.is_polling()
                && !matches!(view.wait_kind(), Some(Peers | Rendezvous | Teardown | Team)) =>
            {
                true
            }
            _ if view.wait_class() != WaitClass::Anonymous => return None,
            Some(SharedLock) => true,
            Some(Work | Result | Batch | Exit) => view.is_on_shared_semaphore(),
            _ => return None,
        };
        let is_waker = |other: &ThreadView| {
            let holds_exit_up = || !other.details.is_some_and(|details| details.is_daemon);
            other.tid() != view.tid() && (view.wait_kind() != Some(Exit) || holds_exit_up())
        };
        let own =
            self.working_threads().filter(is_waker).map(|other| Node { pid: self.pid(), tid: other.tid() });
        let mut edge = Edge { threads: own.collect(), ..Edge::default() };
        if is_shared {
            self.add_relatives(&mut edge, view);
        }
        Some(edge)
    }

    /// The processes that may share memory with this one: its parent, children and siblings that run the same program.
    fn add_relatives(&self, edge: &mut Edge, view: ThreadView) {
        let snapshot = self.snapshot();
        let parent_pid = snapshot.map_or(0, |snapshot| snapshot.parent);
        let parent = self.other(Pid(parent_pid));
        let siblings: Vec<_> = parent.iter().flat_map(ProcessContext::children).collect();
        if parent.is_none()
            && view.python_frames().any(|frame| frame.file.ends_with("multiprocessing/process.py"))
        {
            edge.outsiders.push(Peer { pid: parent_pid, name: String::new() });
        }
        let unfollowed =
            snapshot.into_iter().flat_map(|it| &it.children).filter(|it| self.other(Pid(it.pid)).is_none());
        edge.outsiders.extend(unfollowed.map(|child| Peer { pid: child.pid, name: child.name.clone() }));
        for relative in self.children().chain(parent).chain(siblings) {
            let is_alike = relative.process.identity.exe == self.process.identity.exe;
            if relative.pid() != self.pid() && is_alike && !relative.is_launcher() {
                match relative.snapshot() {
                    Some(_) => edge.threads.extend(relative.wakers()),
                    None => edge.outsiders.push(relative.peer()),
                }
            }
        }
    }

    /// The threads that could end another's wait. A pool's parked worker cannot: it waits for a task itself.
    fn wakers(&self) -> impl Iterator<Item = Node> {
        let can_act =
            |view: &ThreadView| self.role(*view) != Role::Helper && view.wait_kind() != Some(WaitKind::Task);
        self.threads().filter(can_act).map(|view| Node { pid: self.pid(), tid: view.tid() })
    }

    /// A call that waits for a stream waits for the host function that runs on that stream.
    fn edge_to_callback(&self, tid: Tid) -> Option<Edge> {
        let call =
            self.call_of(tid).filter(|call| call.is_wait() || call.does(|op| matches!(op, Op::Free(_))))?;
        let callback = self
            .threads()
            .find(|view| view.tid() != tid && view.stack().is_some_and(Stack::is_in_callback))?;
        let host_functions = |queued: &Outstanding| {
            queued.work.iter().filter(|work| self.op_of(work) == Op::LaunchHost).count()
        };
        let all_work = self.process.streams.pending(Wanted::EVERYTHING);
        let (awaited, all) = (host_functions(&self.awaited_work(call)), host_functions(&all_work));
        let knows_all_work = call.frame().is_some()
            && !self.process.predates_trace()
            && !self.process.has_losses
            && all_work.forgotten == 0;
        if knows_all_work && awaited == 0 && all > 0 {
            return None;
        }
        // Which host function is running is not known, so the edge is exact only if the call waits for every one.
        let waits_for_all = if knows_all_work {
            awaited == all && all > 0
        } else {
            call.is_one_call && call.does(|op| op == Op::SyncDevice)
        };
        let edge = Edge::to(Node { pid: self.pid(), tid: callback.tid() }, call.is_wait() && waits_for_all);
        Some(Edge { through_stream: true, ..edge })
    }
}

impl ThreadView<'_> {
    /// `multiprocessing` builds its queues and events on semaphores that processes share.
    fn is_on_shared_semaphore(&self) -> bool {
        let is_shared = |file: &str| {
            ["multiprocessing/synchronize.py", "multiprocessing/queues.py"]
                .iter()
                .any(|it| file.ends_with(it))
        };
        self.awaited_object() == Some(PythonObject::SharedLock)
            || self.python_frames().next().is_some_and(|frame| is_shared(&frame.file))
    }
}
