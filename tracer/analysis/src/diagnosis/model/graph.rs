//! The wait-for graph over threads, processes, locks, the GIL and streams: who waits for whom, and where that ends.

use cuspy_format::catalogue::Op;
use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{FutexKind, Owner, Peer, Stack, WaitOn};
use cuspy_format::{Pid, Tid};

use super::{ProcessContext, ThreadView};
use crate::timeline::{Outstanding, Wanted};

/// The search through many peers must stay bounded. A chain that uses up the steps ends in [`End::Unexplored`].
const MAX_STEPS: usize = 256;

/// One thread in a chain of waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub pid: Pid,
    pub tid: Tid,
}

/// A thread, as it is told apart from the others in a report about some process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThreadName {
    /// A thread of that process, with its name if that differs from the process's.
    Own { tid: Tid, name: Option<String> },
    /// A thread of another process.
    Foreign { process: Peer, tid: Tid },
}

/// Who can end a wait.
enum Waker {
    Thread(Node),
    AnyOf(Vec<Peer>),
}

struct Edge {
    waker: Waker,
    /// Whether nothing else can end the wait: no timeout, and no other thread.
    is_exact: bool,
    through_stream: bool,
}

/// A thread, the thread that it waits for, and so on.
#[derive(Clone, Debug)]
pub struct Chain {
    pub nodes: Vec<Node>,
    pub end: End,
    /// Whether at every step nothing but the next thread can end the wait.
    pub is_exact: bool,
    /// Whether some step is a call that waits for a host function on a stream.
    pub through_stream: bool,
    /// The latest moment at which one of these waits began.
    pub since: Nanos,
}

/// What the last thread of a chain waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// Nobody who can be named.
    Here,
    /// A process that is not followed.
    Outside(Peer),
    /// The node at this position.
    Cycle(usize),
    /// The search stopped before it looked.
    Unexplored,
}

impl Chain {
    pub fn last(&self) -> Node {
        *self.nodes.last().expect("a chain has the thread that it starts from")
    }
}

impl<'a> ProcessContext<'a> {
    /// Follows the wait of one of the process's threads.
    pub fn chain(&self, tid: Tid) -> Chain {
        let nodes = vec![Node { pid: self.pid(), tid }];
        let mut steps_left = MAX_STEPS;
        self.extend(
            Chain { nodes, end: End::Here, is_exact: true, through_stream: false, since: 0 },
            &mut steps_left,
        )
    }

    /// A thread of this process or of another, in the latest snapshot of its process.
    pub fn thread_at(&self, node: Node) -> Option<ThreadView<'a>> {
        self.other(node.pid)?.thread(node.tid)
    }

    pub fn thread_name(&self, Node { pid, tid }: Node) -> ThreadName {
        if pid == self.pid() {
            let name = self.thread(tid).map(|view| view.thread.name.clone());
            return ThreadName::Own { tid, name: name.filter(|name| name != self.name()) };
        }
        let process = self.other(pid).map_or(Peer { pid: pid.0, name: String::new() }, |other| other.peer());
        ThreadName::Foreign { process, tid }
    }

    fn extend(&self, mut chain: Chain, steps_left: &mut usize) -> Chain {
        let tid = chain.last().tid;
        let Some(view) = self.thread(tid) else { return chain };
        let Some(edge) = self.edge(view) else { return chain };
        if *steps_left == 0 {
            return Chain { end: End::Unexplored, is_exact: false, ..chain };
        }
        let last_call = self.traced(tid).map_or(0, |thread| thread.last_call);
        chain.since =
            chain.since.max(view.history.waiting_since).max(view.history.still_since).max(last_call);
        if edge.is_exact && matches!(view.wait_on(), Some(WaitOn::Mutex { .. })) {
            // A thread that has woken may have had the mutex in between.
            chain.since = chain.since.max(view.history.asleep_since.unwrap_or(0));
        }
        chain.is_exact &= edge.is_exact;
        chain.through_stream |= edge.through_stream;
        let peers = match edge.waker {
            Waker::Thread(node) => return self.step(chain, node, steps_left),
            Waker::AnyOf(peers) => peers,
        };
        chain.is_exact &= peers.len() == 1;
        let follow = |peer: &Peer| {
            let other = self.other(Pid(peer.pid));
            let Some((other, view)) = other.as_ref().and_then(|other| Some((other, other.key_thread()?)))
            else {
                return Chain { end: End::Outside(peer.clone()), ..chain.clone() };
            };
            let is_exact = chain.is_exact && other.working_threads().count() == 1;
            self.step(
                Chain { is_exact, ..chain.clone() },
                Node { pid: other.pid(), tid: view.tid() },
                steps_left,
            )
        };
        // In a pool of workers, the ones that wait for a task are not the reason for this wait.
        let chains: Vec<_> = peers.iter().map(follow).collect();
        let preference = |chain: &&Chain| match chain.end {
            End::Here if !self.ends_in_idle_wait(chain, &chains) => 0,
            End::Unexplored => 1,
            End::Here => 2,
            End::Outside(_) => 3,
            End::Cycle(_) => 4,
        };
        chains.iter().min_by_key(preference).cloned().unwrap_or(chain)
    }

    /// Whether `chain` ends on a futex or in the same wait as another of `all`, as the chains to idle workers do.
    fn ends_in_idle_wait(&self, chain: &Chain, all: &[Chain]) -> bool {
        let wait = |chain: &Chain| self.thread_at(chain.last())?.wait_on();
        let own = wait(chain);
        self.other(chain.last().pid).is_some()
            && (matches!(own, Some(WaitOn::Futex { .. }))
                || all.iter().any(|other| other.last() != chain.last() && wait(other) == own))
    }

    fn step(&self, mut chain: Chain, node: Node, steps_left: &mut usize) -> Chain {
        if let Some(position) = chain.nodes.iter().position(|&known| known == node) {
            return Chain { end: End::Cycle(position), ..chain };
        }
        chain.nodes.push(node);
        *steps_left = steps_left.saturating_sub(1);
        match self.other(node.pid) {
            Some(other) => other.extend(chain, steps_left),
            None => chain,
        }
    }

    fn edge(&self, view: ThreadView) -> Option<Edge> {
        let (pid, snapshot) = (self.process.pid, self.snapshot()?);
        let is_untimed = view.thread.wait.as_ref().is_some_and(|wait| !wait.timed);
        let to_thread = |pid, tid, is_exact| {
            let waker = Waker::Thread(Node { pid: Pid(pid), tid: Tid(tid) });
            Some(Edge { waker, is_exact, through_stream: false })
        };
        let to_processes = |mut peers: Vec<Peer>, is_exact| {
            peers.retain(|peer| peer.pid != pid);
            peers.sort();
            peers.dedup();
            (!peers.is_empty()).then_some(Edge {
                waker: Waker::AnyOf(peers),
                is_exact,
                through_stream: false,
            })
        };
        match view.wait_on() {
            _ if view.thread.waits_for_gil() => to_thread(
                pid,
                snapshot.gil.as_ref()?.holder.filter(|&holder| holder != view.thread.tid)?,
                true,
            ),
            Some(
                &WaitOn::Mutex { owner: Owner::Thread { tid }, .. }
                | &WaitOn::Futex { role: FutexKind::Join { tid }, .. },
            ) => to_thread(pid, tid, is_untimed),
            Some(&WaitOn::Mutex { owner: Owner::Process { pid, tid }, .. }) => {
                to_thread(pid, tid, is_untimed)
            }
            Some(WaitOn::Child { pids }) => {
                let children = snapshot.children.iter().filter(|child| pids.contains(&child.pid));
                to_processes(children.map(|it| Peer { pid: it.pid, name: it.name.clone() }).collect(), true)
            }
            Some(WaitOn::FileLock { holders, .. }) => to_processes(holders.clone(), true),
            // The edge is inexact because a peer may pass its end of the pipe or socket on.
            Some(WaitOn::Descriptors { descriptors, .. }) => {
                to_processes(descriptors.iter().flat_map(|it| it.peers.clone()).collect(), false)
            }
            _ => self.edge_to_callback(view.tid()),
        }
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
        let waker = Waker::Thread(Node { pid: self.pid(), tid: callback.tid() });
        Some(Edge { waker, is_exact: call.is_wait() && waits_for_all, through_stream: true })
    }
}
