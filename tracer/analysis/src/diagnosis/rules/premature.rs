//! Holds the verdict on a stall back until snapshots have had the chance to explain the stall.
//!
//! Probes time a stall exactly, but the first snapshot of a program can take seconds. Until then, compiling looks
//! like a stuck call, a deadlock like an endless kernel, and a culprit's parent like the culprit.

use cuspy_format::Pid;
use cuspy_format::event::{Ending, Nanos};

use super::{deadlock, halted};
use crate::SECOND;
use crate::diagnosis::model::{End, Outlook, ProcessContext, WaitClass};
use crate::diagnosis::{Cause, Conclusion, Verdict};

/// This long after the threshold, a stall is judged on whatever evidence there is.
pub const PATIENCE: Nanos = 10 * SECOND;
/// How long it takes to start watching for paths, and to see a slow loop look for a file a few times.
const PATH_WATCH: Nanos = 4 * SECOND;

pub fn applies(cx: &ProcessContext, conclusion: &Conclusion) -> bool {
    let is_stall =
        matches!(conclusion.verdict, Some(Verdict::Blocked | Verdict::Livelocked | Verdict::Unknown));
    if !is_stall || cx.process.exit.is_some() || conclusion.cause.is_halt() {
        return false;
    }
    // The call that a stopped process is in is not the reason why the process does not move.
    if halted::holds_every_thread(cx) {
        return true;
    }
    let is_over = cx.timeline.ending.is_some_and(|ending| ending != Ending::Saved);
    if is_over || conclusion.observed_ns >= cx.stall.saturating_add(PATIENCE) {
        return false;
    }
    let (observed, began) = (&cx.process.observed, cx.now.saturating_sub(conclusion.observed_ns));
    let is_host_wait = conclusion.cause == Cause::HostWait;
    let has_two_snapshots = observed.previous_time.is_some_and(|time| time >= began);
    // cuspy holds a process in the loader while it places probes, which is no stall of the process's own.
    let was_held = observed.at_gate.is_some_and(|time| cx.seen_for(time) < cx.stall && time >= began);
    !has_two_snapshots
        || was_held
        || cx.is_being_probed()
        || deadlock::is_forming(cx)
        || leads_to_unwatched(cx, is_host_wait)
        || is_host_wait && (may_poll_a_file(cx) || may_prove_endless(cx))
}

/// Whether nobody is left who could end the wait, and some of those who could have been watched for less than a stall's
/// length. Workers get their first snapshots later than their parent.
fn may_prove_endless(cx: &ProcessContext) -> bool {
    let chain = cx.key_thread().map(|view| cx.chain(view.tid()));
    chain.is_some_and(|chain| chain.outlook == Outlook::Nobody && cx.seen_for(chain.since) < cx.stall)
}

/// Whether the wait leads to a followed process that has no snapshot yet, or, if that process `needs_verdict`, whose
/// wait has been watched for less than a stall's length.
fn leads_to_unwatched(cx: &ProcessContext, needs_verdict: bool) -> bool {
    let Some(chain) = cx.key_thread().map(|view| cx.chain(view.tid())) else { return false };
    if let End::Outside(peer) = &chain.end {
        return cx.other(Pid(peer.pid)).is_some_and(|other| other.snapshot().is_none());
    }
    let last = chain.last();
    let Some(other) = cx.other(last.pid).filter(|_| needs_verdict && last.pid != cx.pid()) else {
        return false;
    };
    // A process's probes may be placed after its first snapshot, and its silence counts only from then.
    let since =
        other.thread(last.tid).map(|view| view.history.waiting_since.max(other.process.sighted_since));
    since.is_some_and(|since| other.seen_for(since) < cx.stall)
}

/// Whether the process sleeps in a loop, and has been watched too briefly to tell whether the loop looks for a file.
pub fn may_poll_a_file(cx: &ProcessContext) -> bool {
    let since = cx.quiet_since().max(cx.process.observed.first_time);
    let loops = cx.key_thread().is_some_and(|view| {
        view.wait_class() == WaitClass::Sleeping
            && view.history.asleep_since != Some(view.history.waiting_since)
    });
    cx.sees_calls && loops && cx.seen_for(since) < PATH_WATCH
}
