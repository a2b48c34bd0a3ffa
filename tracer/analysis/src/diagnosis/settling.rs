//! Decides when a live look at a running process can stop.

use cuspy_format::Pid;
use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{Part, Reason};

use super::model::ProcessContext;
use super::{Cause, Conclusion, Verdict, rules};
use crate::timeline::Timeline;

/// Fewer snapshots than this show too little to stop watching, however long they took.
const FEWEST_SNAPSHOTS: u64 = 5;

/// Whether `conclusion`, about a process that has not exited, would stand if the process were watched for longer.
pub fn is_settled(timeline: &Timeline, pid: Pid, conclusion: &Conclusion, stall: Nanos) -> bool {
    let Some(process) = timeline.process(pid.0) else { return true };
    let cx = ProcessContext::new(timeline, process, stall);
    let watched = cx.seen_for(process.sighted_since.max(process.observed.first_time));
    let has_enough_snapshots = process.observed.count >= FEWEST_SNAPSHOTS;
    // The first reading of a program's symbols can take several snapshots.
    let awaits_stacks = cx
        .snapshot()
        .is_some_and(|snapshot| snapshot.why_unread(Part::NativeStacks) == Some(&Reason::TimedOut));
    match conclusion.state() {
        // A call from before the attach may be the one that hangs, however busy other threads are.
        Verdict::Progressing if process.streams.last_progress.is_some() && cx.snapshot().is_some() => {
            watched >= stall || cx.open_calls().iter().all(|call| call.frame().is_some())
        }
        Verdict::Unknown if conclusion.cause == Cause::NoAccess => true,
        verdict if verdict.is_trouble() => true,
        _ if cx.is_being_probed() => false,
        Verdict::Unknown if conclusion.cause == Cause::TooShort => {
            watched >= 2 * stall && has_enough_snapshots && !conclusion.awaits_evidence
        }
        _ => !awaits_stacks && watched >= stall && has_enough_snapshots && !rules::may_poll_a_file(&cx),
    }
}
