//! Threads that wait for each other, perhaps by way of a host function on a stream.

use cuspy_format::snapshot::WaitOn;

use super::background;
use crate::SECOND;
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::{Chain, End, ProcessContext, ThreadView};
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

/// Whether there is a cycle that has not yet lasted for long enough to count.
pub fn is_forming(cx: &ProcessContext) -> bool {
    cycles(cx).any(|chain| !has_lasted(cx, &chain))
}

/// Two processes that read from each other are usually idle, so only locks and streams make an inexact cycle.
fn cycles(cx: &ProcessContext) -> impl Iterator<Item = Chain> {
    let is_of_locks =
        |chain: &Chain| threads(cx, chain).all(|view| matches!(view.wait_on(), Some(WaitOn::Mutex { .. })));
    let chains = cx.working_threads().filter(|_| cx.is_current()).map(|view| cx.chain(view.tid()));
    chains.filter(move |chain| {
        chain.end == End::Cycle(0) && (chain.is_exact || chain.through_stream || is_of_locks(chain))
    })
}

fn threads<'a>(cx: &ProcessContext<'a>, chain: &Chain) -> impl Iterator<Item = ThreadView<'a>> {
    chain.nodes.iter().filter_map(|&node| cx.thread_at(node))
}

/// A snapshot reads threads one after another, so a single snapshot can show a cycle that never existed.
fn has_lasted(cx: &ProcessContext, chain: &Chain) -> bool {
    cx.seen_for(chain.since) >= cx.stall.min(SECOND / 2)
}

fn has_stalled(cx: &ProcessContext, chain: &Chain) -> bool {
    threads(cx, chain).any(|view| {
        cx.seen_for(view.history.waiting_since.max(cx.quiet_since())) >= cx.stall
            || cx.stuck_calls().any(|call| call.tid == view.tid())
    })
}
