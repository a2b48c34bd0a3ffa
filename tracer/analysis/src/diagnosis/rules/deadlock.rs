//! Threads that wait for each other, perhaps by way of a host function on a stream.

use cuspy_format::snapshot::{Direction, PythonObject, WaitOn};

use super::background;
use crate::SECOND;
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::{Chain, End, Node, ProcessContext, ThreadView, WaitClass};
use crate::diagnosis::{Cause, Confidence, Verdict};

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let chain =
        cycles(cx).find(|chain| has_lasted(cx, chain) && (chain.is_exact || has_stalled(cx, chain)))?;
    let (verdict, confidence) = match chain.is_exact {
        true => (Verdict::Deadlocked, Confidence::Proven),
        false => (Verdict::Blocked, Confidence::Likely),
    };
    let (cause, reason) = if chain.through_stream {
        let needs_gil = threads(cx, &chain).any(|view| view.thread.waits_for_gil());
        (Cause::CallbackDeadlock, Reason::CallbackDeadlock { needs_gil })
    } else if let Some(reason) = through_pipe(cx, &chain) {
        (Cause::LockCycle, reason)
    } else {
        (Cause::LockCycle, Reason::LockCycle { threads: chain.nodes.len(), is_exact: chain.is_exact })
    };
    // A call in the cycle dates the cycle better than the first snapshot does.
    let own_nodes = chain.nodes.iter().filter(|node| node.pid == cx.pid());
    let since = own_nodes.filter_map(|node| cx.call_of(node.tid)).map(|call| call.since).max();
    let since = since.unwrap_or(if cx.sees_calls { cx.silent_since() } else { chain.since }).min(chain.since);
    let finding =
        Finding::new(verdict, cause, confidence, reason).lasting(cx.age(since), cx.was_quiet_before());
    Some(finding.with([Evidence::Chain(chain), background(since)]))
}

/// None if the cycle is made of locks and exits alone.
fn through_pipe<'a>(cx: &ProcessContext, chain: &Chain) -> Option<Reason<'a>> {
    threads(cx, chain).find(|view| !view.descriptors().is_empty())?;
    let writes = |&node: &Node| {
        let descriptors = cx.thread_at(node).map_or(&[][..], |view| view.descriptors());
        descriptors.iter().any(|it| it.direction == Direction::Write)
    };
    let Some(position) = chain.nodes.iter().position(writes) else { return Some(Reason::SilentPeers) };
    let [writer, reader] =
        [position, position + 1].map(|it| cx.thread_name(chain.nodes[it % chain.nodes.len()]));
    Some(Reason::FullPipe { writer, reader })
}

/// Whether there is a cycle that has not yet lasted for long enough to count.
pub fn is_forming(cx: &ProcessContext) -> bool {
    cycles(cx).any(|chain| !has_lasted(cx, &chain))
}

/// Two processes that read from each other with timeouts may be idle, so only locks, streams and full pipes make an
/// inexact cycle.
fn cycles(cx: &ProcessContext) -> impl Iterator<Item = Chain> {
    let is_of_locks = |chain: &Chain| threads(cx, chain).all(|view| is_in_lock(&view));
    let has_writer = |chain: &Chain| matches!(through_pipe(cx, chain), Some(Reason::FullPipe { .. }));
    // A thread whose wait names nobody is in no cycle.
    let may_name = |view: &ThreadView| {
        let class = view.wait_class();
        matches!(class, WaitClass::Owned | WaitClass::Connected)
            || view.awaited_object().is_some()
            || cx.call_of(view.tid()).is_some()
    };
    let chains = cx
        .working_threads()
        .filter(move |view| cx.is_current() && may_name(view))
        .map(|view| cx.chain(view.tid()));
    chains.filter(move |chain| {
        chain.end == End::Cycle(0)
            && (chain.is_exact || chain.through_stream || is_of_locks(chain) || has_writer(chain))
    })
}

fn is_in_lock(view: &ThreadView) -> bool {
    matches!(view.wait_on(), Some(WaitOn::Mutex { .. }))
        || matches!(view.awaited_object(), Some(PythonObject::RecursiveLock { .. }))
}

fn threads<'a>(cx: &ProcessContext<'a>, chain: &Chain) -> impl Iterator<Item = ThreadView<'a>> {
    chain.nodes.iter().filter_map(|&node| cx.thread_at(node))
}

/// A snapshot reads threads one after another, so a single snapshot can show a cycle that never existed.
fn has_lasted(cx: &ProcessContext, chain: &Chain) -> bool {
    // Processes are read at different times, and a pipe shows no owner that could be checked twice.
    let has_pipe = threads(cx, chain).any(|view| !view.descriptors().is_empty());
    cx.seen_for(chain.since) >= if has_pipe { cx.stall } else { cx.stall.min(SECOND / 2) }
}

fn has_stalled(cx: &ProcessContext, chain: &Chain) -> bool {
    threads(cx, chain).any(|view| {
        cx.seen_for(view.history.waiting_since.max(cx.quiet_since())) >= cx.stall
            || cx.stuck_calls().any(|call| call.tid == view.tid())
    })
}
