//! The wait-for graph over threads, processes, locks, the GIL and streams: who waits for whom, and where it ends.

use cuspy_format::catalogue::Op;

use super::Evidence;
use super::case::{Case, Seen};
use crate::event::Nanos;
use crate::snapshot::{Child, FutexKind, Owner, Peer, Stack, WaitOn};
use crate::timeline::Wanted;

/// No real chain of waits is longer, and the search through several peers must stay bounded.
const MAX_STEPS: usize = 256;

/// One thread in a chain of waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Node {
    pub pid: u32,
    pub tid: u32,
}

enum Next {
    Thread(Node),
    /// Any one of them could end the wait.
    Processes(Vec<Peer>),
}

struct Edge {
    next: Next,
    /// Whether nothing else can end the wait: no timeout, and no other thread.
    exact: bool,
    through_stream: bool,
}

/// A thread, the one that it waits for, and so on.
#[derive(Clone)]
pub struct Chain {
    pub nodes: Vec<Node>,
    pub end: End,
    /// Whether every step is exact.
    pub exact: bool,
    /// Whether some step is a CUDA call that waits for a host function.
    pub through_stream: bool,
    /// The latest moment at which one of these waits began.
    pub since: Nanos,
}

#[derive(Clone, PartialEq, Eq)]
pub enum End {
    /// The last node waits for nobody who can be named.
    Here,
    /// It waits for a process that is not followed.
    Outside(Peer),
    /// It waits for the node at this position.
    Cycle(usize),
}

impl Chain {
    pub fn last(&self) -> Node {
        *self.nodes.last().expect("a chain has the thread that it starts from")
    }
}

impl<'a> Case<'a> {
    /// Follows the wait of one of this process's threads.
    pub fn chain(&self, tid: u32) -> Chain {
        let nodes = vec![Node { pid: self.process.pid, tid }];
        self.extend(Chain { nodes, end: End::Here, exact: true, through_stream: false, since: 0 }, &mut {
            MAX_STEPS
        })
    }

    fn extend(&self, mut chain: Chain, budget: &mut usize) -> Chain {
        let tid = chain.last().tid;
        let Some((seen, edge)) = self.seen_since(tid, 0).and_then(|seen| Some((seen, self.edge(seen)?)))
        else {
            return chain;
        };
        let last_call = self.process.threads.get(&tid).map_or(0, |thread| thread.last_call);
        chain.since = chain.since.max(seen.watch.waiting_since).max(seen.watch.still_since).max(last_call);
        if edge.exact && matches!(seen.wait_on(), Some(WaitOn::Mutex { .. })) {
            // A thread that has woken may have had the mutex in between.
            chain.since = chain.since.max(seen.watch.asleep_since.unwrap_or(0));
        }
        chain.exact &= edge.exact;
        chain.through_stream |= edge.through_stream;
        let peers = match edge.next {
            Next::Thread(node) => return self.step(chain, node, budget),
            Next::Processes(peers) => peers,
        };
        chain.exact &= peers.len() == 1;
        let follow = |peer: &Peer| match self
            .other(peer.pid)
            .and_then(|other| Some((other.lead()?.thread.tid, other.working_threads().count())))
        {
            Some((tid, threads)) => self.step(
                Chain { exact: chain.exact && threads == 1, ..chain.clone() },
                Node { pid: peer.pid, tid },
                budget,
            ),
            None => Chain { end: End::Outside(peer.clone()), ..chain.clone() },
        };
        // Of a pool of workers, those that wait for work from here are not the reason.
        let chains: Vec<_> = peers.iter().map(follow).collect();
        let interest = |chain: &Chain| match chain.end {
            End::Here => {
                (0, self.other(chain.last().pid).is_some_and(|other| other.shares_its_wait(&chains, chain)))
            }
            End::Outside(_) => (1, false),
            End::Cycle(_) => (2, false),
        };
        chains.iter().min_by_key(|chain| interest(chain)).cloned().unwrap_or(chain)
    }

    /// Whether another chain ends in the same wait, as idle workers do on their queue's lock.
    fn shares_its_wait(&self, chains: &[Chain], own: &Chain) -> bool {
        let wait = |chain: &Chain| {
            Some(
                self.other(chain.last().pid)?
                    .seen_since(chain.last().tid, 0)?
                    .thread
                    .wait
                    .as_ref()?
                    .on
                    .clone(),
            )
        };
        matches!(wait(own), Some(WaitOn::Futex { .. }))
            || chains.iter().any(|other| other.last() != own.last() && wait(other) == wait(own))
    }

    fn step(&self, mut chain: Chain, node: Node, budget: &mut usize) -> Chain {
        if let Some(position) = chain.nodes.iter().position(|&known| known == node) {
            return Chain { end: End::Cycle(position), ..chain };
        }
        chain.nodes.push(node);
        *budget = budget.saturating_sub(1);
        match self.other(node.pid) {
            Some(other) if *budget > 0 => other.extend(chain, budget),
            _ => chain,
        }
    }

    fn edge(&self, seen: Seen) -> Option<Edge> {
        let (pid, snapshot) = (self.process.pid, self.snapshot()?);
        let untimed = seen.thread.wait.as_ref().is_some_and(|wait| !wait.timed);
        let edge = |next, exact| Some(Edge { next, exact, through_stream: false });
        let others = |peers: Vec<&Peer>| {
            let mut peers: Vec<_> = peers.into_iter().filter(|peer| peer.pid != pid).cloned().collect();
            peers.sort();
            peers.dedup();
            (!peers.is_empty()).then_some(Next::Processes(peers))
        };
        let named = |child: &Child| Peer { pid: child.pid, name: child.name.clone() };
        match seen.wait_on() {
            _ if seen.thread.waits_for_gil() => {
                let holder = snapshot.gil.as_ref()?.holder.filter(|&holder| holder != seen.thread.tid)?;
                edge(Next::Thread(Node { pid, tid: holder }), true)
            }
            Some(
                &WaitOn::Mutex { owner: Owner::Thread { tid }, .. }
                | &WaitOn::Futex { role: FutexKind::Join { tid }, .. },
            ) => edge(Next::Thread(Node { pid, tid }), untimed),
            Some(&WaitOn::Mutex { owner: Owner::Process { pid, tid }, .. }) => {
                edge(Next::Thread(Node { pid, tid }), untimed)
            }
            Some(WaitOn::Child { pids }) => {
                let children: Vec<_> =
                    snapshot.children.iter().filter(|child| pids.contains(&child.pid)).map(named).collect();
                edge(others(children.iter().collect())?, true)
            }
            Some(WaitOn::FileLock { holders, .. }) => edge(others(holders.iter().collect())?, true),
            // Whoever has the other end may pass it on, or the like.
            Some(WaitOn::Descriptors { descriptors, .. }) => {
                edge(others(descriptors.iter().flat_map(|descriptor| &descriptor.peers).collect())?, false)
            }
            _ => self.edge_to_callback(seen.thread.tid),
        }
    }

    /// A call that waits for a stream waits for the host function that runs on it.
    fn edge_to_callback(&self, tid: u32) -> Option<Edge> {
        let call =
            self.call_of(tid).filter(|call| call.is_wait() || call.does(|op| matches!(op, Op::Free(_))))?;
        let runs_callback = |seen: &Seen| {
            seen.thread.tid != tid && seen.thread.stack.as_ref().is_some_and(Stack::is_in_callback)
        };
        let callback = self.threads().find(runs_callback)?;
        let host_functions = |outstanding: crate::timeline::Outstanding| {
            outstanding.work.iter().filter(|work| self.function(work.function).op == Op::LaunchHost).count()
        };
        let (awaited, all) = (
            host_functions(self.waited_for(call)),
            host_functions(self.process.streams.pending(Wanted::EVERYTHING)),
        );
        let complete = call.frame.is_some() && !self.process.predates_trace() && !self.process.has_losses;
        if complete && awaited == 0 && all > 0 {
            return None;
        }
        // It is not known which host function is running, so the call must wait for every one.
        let exact = call.is_wait()
            && if complete {
                awaited == all && all > 0
            } else {
                call.is_one_call && call.does(|op| op == Op::SyncDevice)
            };
        Some(Edge {
            next: Next::Thread(Node { pid: self.process.pid, tid: callback.thread.tid }),
            exact,
            through_stream: true,
        })
    }

    /// Every thread of a chain, with what it does and where.
    pub fn chain_evidence(&self, chain: &Chain) -> Vec<Evidence> {
        let mut lines = Vec::new();
        for (index, node) in chain.nodes.iter().enumerate() {
            let other = self.other(node.pid);
            let mut own = other.as_ref().map_or_else(
                || vec![Evidence::new("", "not followed")],
                |other| other.thread_evidence(node.tid),
            );
            if index > 0 {
                own[0] = Evidence::new("waits for", format!("{}: {}", self.who(*node), own[0].text));
            }
            lines.extend(own);
        }
        lines.extend(match &chain.end {
            End::Here => None,
            End::Outside(peer) => {
                Some(Evidence::new("waits for", format!("{peer}, which cuspy does not follow")))
            }
            End::Cycle(position) => {
                Some(Evidence::new("waits for", format!("{} again", self.who(chain.nodes[*position]))))
            }
        });
        lines
    }

    /// `thread 12`, or `sleep[34]` for one of another process.
    pub fn who(&self, Node { pid, tid }: Node) -> String {
        let title = || self.other(pid).map_or_else(|| format!("process {pid}"), |other| other.title());
        match (pid == self.process.pid, pid == tid) {
            (true, _) => match self.seen_since(tid, 0).filter(|seen| seen.thread.name != self.name()) {
                Some(seen) => format!("thread {tid} ({})", seen.thread.name),
                None => format!("thread {tid}"),
            },
            (false, true) => title(),
            (false, false) => format!("thread {tid} of {}", title()),
        }
    }
}
