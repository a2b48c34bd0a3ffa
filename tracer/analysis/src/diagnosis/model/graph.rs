//! The wait-for graph over threads and processes: who waits for whom, and whether anybody could still end the wait.
//!
//! A wait ends when any one of its wakers moves on. So the search visits every thread that could, directly or through
//! others, and the most hopeful of them explains the wait. If none is left that can act, nothing will end it.

use std::collections::BTreeMap;

use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{Descriptor, Direction, Object, Peer, State, WaitOn};
use cuspy_format::{Pid, Tid};

use super::edges::Edge;
use super::{ProcessContext, Role, ThreadView, WaitClass};
use crate::libraries::{Duty, WaitKind};

/// The search must stay bounded. One that meets more threads than this ends in [`End::Unexplored`].
const MAX_VISITS: usize = 256;

/// One thread in a chain of waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// What a thread that could end a wait is doing. The states that explain a wait best come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// It makes progress.
    Working,
    /// It wants a CPU, and gets next to none.
    Starved,
    /// It is in a GPU call, waits for ranks, is halted or at a debugger's prompt, or is another process's thread that
    /// nobody could wake.
    Stuck,
    /// It runs in one place, computing or looping.
    Spinning,
    /// It is a process that is not followed, or waits for another host.
    Outside,
    /// It waits for a request, or for a person.
    Listening,
    /// It sleeps, and wakes when time has passed.
    Sleeping,
    /// It waits for something that is not understood.
    Unknown,
    /// It spins until somebody else acts.
    Polling,
    /// Nobody who could end the wait can act.
    Nobody,
}

/// A thread, the thread that it waits for, and so on to the thread that explains the wait.
#[derive(Clone, Debug)]
pub struct Chain {
    pub nodes: Vec<Node>,
    pub end: End,
    pub outlook: Outlook,
    /// Whether every wait names the next thread. If not, that thread is only one that has the means.
    pub is_named: bool,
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
    /// The search stopped before it had looked everywhere.
    Unexplored,
}

impl Chain {
    pub fn last(&self) -> Node {
        *self.nodes.last().expect("a chain has the thread that it starts from")
    }
}

/// A thread that the search has met.
struct Visit {
    node: Node,
    /// The position of the visit that led here.
    from: Option<usize>,
    edge: Option<Edge>,
    outlook: Outlook,
    /// The process that has that outlook, if it is not the thread itself.
    outsider: Option<Peer>,
    is_timed: bool,
    since: Nanos,
}

impl<'a> ProcessContext<'a> {
    /// Follows the wait of one of the process's threads.
    pub fn chain(&self, tid: Tid) -> Chain {
        self.chain_since(tid, self.snapshot_time().saturating_sub(self.stall))
    }

    /// The same, where only progress since `from` counts.
    pub fn chain_since(&self, tid: Tid, from: Nanos) -> Chain {
        let (visits, is_complete) = self.search(Node { pid: self.pid(), tid }, from);
        // Of the threads that are alike, the nearest explains the wait. The waiter itself does so only as a last resort.
        let rank = |&index: &usize| (visits[index].outlook, index == 0 && visits[0].outsider.is_none());
        let best = (0..visits.len()).min_by_key(rank).unwrap_or(0);
        let outlook = visits[best].outlook;
        // A thread with a timer has the means to read a full pipe, and has not done so.
        let has_full_pipe = |path: &[usize]| {
            let views = path.iter().filter_map(|&index| self.thread_at(visits[index].node));
            views.flat_map(|view| view.descriptors()).any(|it| it.direction == Direction::Write)
        };
        let cycle = find_cycle(&visits).filter(|(path, _)| {
            outlook == Outlook::Nobody || outlook == Outlook::Sleeping && has_full_pipe(path)
        });
        let (path, end) = match cycle {
            _ if !is_complete && outlook != Outlook::Working => (path_to(&visits, best), End::Unexplored),
            Some((path, position)) => (path, End::Cycle(position)),
            None if outlook == Outlook::Nobody => (path_to(&visits, last_named(&visits)), End::Here),
            None => (path_to(&visits, best), visits[best].outsider.clone().map_or(End::Here, End::Outside)),
        };
        let followed = &path[..path.len() - usize::from(matches!(end, End::Here | End::Unexplored))];
        let edges = || followed.iter().filter_map(|&index| visits[index].edge.as_ref());
        let outlook = if end == End::Unexplored { outlook.min(Outlook::Unknown) } else { outlook };
        // A pipe's end can be passed on, but not if nobody is left to do that.
        let through_stream = edges().any(|edge| edge.through_stream);
        let is_closed = end == End::Cycle(0) && !through_stream && !visits.iter().any(|it| it.is_timed);
        let relevant = visits
            .iter()
            .enumerate()
            .filter(|(index, _)| outlook == Outlook::Nobody || followed.contains(index));
        Chain {
            nodes: path.iter().map(|&index| visits[index].node).collect(),
            is_named: edges().all(|edge| edge.is_named),
            is_exact: end != End::Unexplored && (is_closed || edges().all(|edge| edge.is_exact)),
            through_stream,
            since: relevant.map(|(_, visit)| visit.since).max().unwrap_or(0),
            end,
            outlook,
        }
    }

    /// Whether the wait of `view`, which begins `chain`, ends when a request comes or a person types.
    pub fn awaits_input(&self, view: ThreadView, chain: &Chain) -> bool {
        // A client whose server only listens has lost its answer. A worker whose parent listens has no work.
        let is_client = view.wait_class() == WaitClass::Connected && chain.last().pid != self.pid();
        let is_worker = || {
            view.wait_kind() == Some(WaitKind::Work) && self.ancestor_pids().any(|it| it == chain.last().pid)
        };
        chain.outlook == Outlook::Listening && (!is_client || is_worker())
    }

    /// A thread of this process or of another, in the latest snapshot of its process.
    pub fn thread_at(&self, node: Node) -> Option<ThreadView<'a>> {
        self.other(node.pid)?.thread(node.tid)
    }

    pub fn thread_name(&self, Node { pid, tid }: Node) -> ThreadName {
        if pid == self.pid() {
            let name = self.thread(tid).map(|view| {
                let in_python = view.details.and_then(|details| details.python_name.as_ref());
                in_python.unwrap_or(&view.thread.name).clone()
            });
            return ThreadName::Own { tid, name: name.filter(|name| !self.name().starts_with(name)) };
        }
        let process = self.other(pid).map_or(Peer { pid: pid.0, name: String::new() }, |other| other.peer());
        ThreadName::Foreign { process, tid }
    }

    /// Visits the threads that could end the wait of `start`, nearest first. Also says whether that was all of them.
    fn search(&self, start: Node, from: Nanos) -> (Vec<Visit>, bool) {
        let (mut queue, mut visits) = (vec![(start, None)], Vec::<Visit>::new());
        let mut contexts = BTreeMap::new();
        while let Some(&(node, by)) = queue.get(visits.len()) {
            if visits.len() == MAX_VISITS {
                return (visits, false);
            }
            let cx = match node.pid == self.pid() {
                true => Some(self),
                false => contexts.entry(node.pid).or_insert_with(|| self.other(node.pid)).as_ref(),
            };
            let mut visit = Visit {
                node,
                from: by,
                edge: None,
                outlook: Outlook::Unknown,
                outsider: None,
                is_timed: false,
                since: 0,
            };
            if let Some((cx, view)) = cx.and_then(|cx| Some((cx, cx.thread(node.tid)?))) {
                let arrival =
                    by.and_then(|index: usize| Some((visits[index].node.pid, visits[index].edge.as_ref()?)));
                cx.examine(&mut visit, view, arrival, from);
                visit.outlook = match visit.outlook {
                    Outlook::Nobody if node.pid != self.pid() && cx.is_dead_end(&visit) => Outlook::Stuck,
                    // A thread that serves requests does not owe the result that another thread waits for.
                    Outlook::Listening if owes_nothing(self, &visits, by) => Outlook::Unknown,
                    outlook => outlook,
                };
            }
            for &next in visit.edge.iter().flat_map(|edge| &edge.threads) {
                if queue.len() <= MAX_VISITS && queue.iter().all(|(known, _)| *known != next) {
                    queue.push((next, Some(visits.len())));
                }
            }
            let is_answer = visit.outlook == Outlook::Working;
            visits.push(visit);
            if is_answer {
                break;
            }
        }
        (visits, true)
    }

    /// `arrival` is the process whose thread waits for this thread, and the edge from there.
    fn examine(&self, visit: &mut Visit, view: ThreadView, arrival: Option<(Pid, &Edge)>, from: Nanos) {
        let history = view.history;
        let last_call = self.traced(view.tid()).map_or(0, |thread| thread.last_call);
        visit.edge = self.edge(view);
        visit.is_timed = view.is_timed() && !view.thread.waits_for_gil();
        visit.since = history.waiting_since.max(history.still_since).max(last_call);
        let is_lock = matches!(view.wait_on(), Some(WaitOn::Mutex { .. }));
        if !view.is_timed() && (is_lock || visit.edge.as_ref().is_some_and(|edge| !edge.through_stream)) {
            // A thread that has woken may have had what it waits for in between.
            visit.since = visit.since.max(history.asleep_since.unwrap_or(0));
        }
        // A thread that nothing is known to wait for, and that mostly sleeps, may only be writing a log or answering
        // health checks.
        let may_only_log = arrival.is_some_and(|(_, edge)| !edge.is_named)
            && !history.is_busy()
            && (self.wakes_by_itself(view) || view.wait_class() == WaitClass::Listening);
        let process_works = arrival.is_some_and(|(pid, _)| pid != self.pid())
            && (self.last_activity() >= Some(from) || self.background_progress(from).is_some());
        visit.outlook = match process_works || !may_only_log && self.thread_progress(view, from).is_some() {
            true => Outlook::Working,
            false => self.outlook(view, visit.edge.as_ref()),
        };
        let is_active = |peer: &&Peer| self.has_moved_since(Pid(peer.pid), from);
        let outsiders = visit.edge.as_ref().map_or(&[][..], |edge| &edge.outsiders);
        let best = outsiders.iter().find(is_active).map(|peer| (Outlook::Working, peer));
        if let Some((outlook, peer)) = best.or(outsiders.first().map(|peer| (Outlook::Outside, peer)))
            && outlook <= visit.outlook
        {
            (visit.outlook, visit.outsider) = (outlook, Some(peer.clone()));
        }
    }

    /// Whether a process that has no thread to follow has made progress since `from`. To end is progress too, and it
    /// ends the wait: a process loses its threads some time before the waiter wakes, or gets its next snapshot.
    fn has_moved_since(&self, pid: Pid, from: Nanos) -> bool {
        let has_moved = |other: ProcessContext| {
            let ending = other.snapshot().filter(|_| other.threads().next().is_none()).map(|it| it.time_ns);
            other.last_activity().max(other.process.exit.map(|exit| exit.time).or(ending)) >= Some(from)
        };
        let other =
            self.timeline.process(pid.0).map(|other| ProcessContext::new(self.timeline, other, self.stall));
        self.process.surroundings.active_peers.iter().any(|&(peer, time)| peer == pid && time.0 >= from)
            || other.is_some_and(has_moved)
    }

    /// What a thread that makes no progress can do by itself.
    fn outlook(&self, view: ThreadView, edge: Option<&Edge>) -> Outlook {
        use WaitKind::*;
        let is_remote = |it: &Descriptor| {
            it.peers.is_empty()
                && !matches!(&it.object, Object::Kernel { name } if name == "eventfd" || name == "eventpoll")
        };
        let is_named = edge.is_some_and(|edge| edge.is_named);
        match (view.thread.state, view.wait_kind(), view.wait_class()) {
            _ if view.history.is_starved(self.stall) => Outlook::Starved,
            _ if is_named && self.call_of(view.tid()).is_some() => Outlook::Nobody,
            (State::Stopped | State::Traced | State::Uninterruptible, ..) if !is_named => Outlook::Stuck,
            (_, Some(Debugger | Peers | Rendezvous | Teardown), _) | (State::Sleeping, Some(Team), _) => {
                Outlook::Stuck
            }
            _ if self.call_of(view.tid()).is_some() => Outlook::Stuck,
            (_, Some(Task), _) => Outlook::Nobody,
            _ if view.history.is_polling() => Outlook::Polling,
            (_, _, WaitClass::Running) => Outlook::Spinning,
            (_, _, WaitClass::Listening) if self.serves_requests(view) => Outlook::Listening,
            (_, _, WaitClass::Listening) => Outlook::Unknown,
            (_, _, WaitClass::Connected) if view.descriptors().iter().any(is_remote) => Outlook::Outside,
            (_, _, WaitClass::Sleeping) if is_named => Outlook::Nobody,
            _ if self.wakes_by_itself(view) => Outlook::Sleeping,
            // A relay that has no connection waits only for its own process.
            (_, None, WaitClass::Anonymous) if view.history.recognised.duty == Some(Duty::Relay) => {
                Outlook::Nobody
            }
            _ if edge.is_none() || view.descriptors().iter().any(is_remote) => Outlook::Unknown,
            _ => Outlook::Nobody,
        }
    }

    /// Whether what a listening thread receives is meant for the program. A framework listens in any job.
    fn serves_requests(&self, view: ThreadView) -> bool {
        self.role(view) == Role::Application || view.history.recognised.duty == Some(Duty::Relay)
    }

    /// Whether the thread sleeps or has a timer, after which the program's own code runs.
    fn wakes_by_itself(&self, view: ThreadView) -> bool {
        view.wait_class() == WaitClass::Sleeping
            || view.is_timed()
                && view.wait_kind() == Some(WaitKind::Work)
                && self.role(view) == Role::Application
    }

    /// Whether the thread waits for another thread of its process, and there is none but a library's idle relay.
    fn is_dead_end(&self, visit: &Visit) -> bool {
        let is_idle_relay = |node: &Node| self.thread(node.tid).is_some_and(|view| view.is_idle_relay());
        let is_in_memory = self.thread(visit.node.tid).is_some_and(|view| view.descriptors().is_empty());
        let is_alone = |edge: &Edge| edge.threads.iter().all(|node| is_in_memory && is_idle_relay(node));
        visit.node.tid == self.main_tid() && visit.edge.as_ref().is_some_and(is_alone)
    }
}

/// Whether the visit at `by` waits for a result, and names nobody who owes that.
fn owes_nothing(cx: &ProcessContext, visits: &[Visit], by: Option<usize>) -> bool {
    by.map(|index| &visits[index]).is_some_and(|waiter| {
        let kind = cx.thread_at(waiter.node).and_then(|view| view.wait_kind());
        waiter.edge.as_ref().is_some_and(|edge| !edge.is_named)
            && matches!(kind, Some(WaitKind::Result | WaitKind::Batch | WaitKind::SharedLock))
    })
}

/// The positions of the visits from the first to the one at `end`.
fn path_to(visits: &[Visit], end: usize) -> Vec<usize> {
    let mut path: Vec<_> = std::iter::successors(Some(end), |&index| visits[index].from).collect();
    path.reverse();
    path
}

fn is_named(visit: &Visit) -> bool {
    visit.edge.as_ref().is_some_and(|edge| edge.is_named)
}

/// A path on which every wait names the next thread and the last names an earlier one, with that thread's position.
fn find_cycle(visits: &[Visit]) -> Option<(Vec<usize>, usize)> {
    let cycle = |(index, visit): (usize, &Visit)| {
        let path = is_named(visit).then(|| path_to(visits, index))?;
        let wakers = &visit.edge.as_ref()?.threads;
        let position = path.iter().position(|&earlier| wakers.contains(&visits[earlier].node))?;
        path.iter().all(|&earlier| is_named(&visits[earlier])).then_some((path, position))
    };
    // A forked process holds both ends of a pipe, but the other process is the one that is meant to use the other end.
    let is_in_one_process = |path: &[usize]| path.iter().all(|&it| visits[it].node.pid == visits[0].node.pid);
    visits
        .iter()
        .enumerate()
        .filter_map(cycle)
        .min_by_key(|(path, position)| (*position, is_in_one_process(path)))
}

/// How far the waits lead while each names a single thread.
fn last_named(visits: &[Visit]) -> usize {
    let names_one =
        |visit: &&Visit| is_named(visit) && visit.edge.as_ref().is_some_and(|it| it.threads.len() == 1);
    visits.iter().take_while(names_one).count().min(visits.len() - 1)
}
