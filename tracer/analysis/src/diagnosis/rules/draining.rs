//! Probes on the host do not see kernels finish, so a deep queue that is still draining looks like an endless kernel.
//! A wait behind such a queue is no trouble until it has lasted longer than the queue could take.

use cuspy_format::event::Nanos;

use crate::MILLISECOND;
use crate::diagnosis::Verdict;
use crate::diagnosis::finding::{Doubt, Evidence, Finding};
use crate::diagnosis::model::{Load, ProcessContext};
use crate::timeline::{MAX_QUEUED, Outstanding, Wanted};

/// `--stall` alone judges a wait behind fewer launches than this.
const DEEP: u64 = 16;
/// The most time that is allowed for each launch of a deep queue.
const PER_LAUNCH: Nanos = 250 * MILLISECOND;

/// Makes a finding about a wait `unknown`, if the work that it waits for may still be draining.
pub fn allow_for<'a>(cx: &ProcessContext<'a>, finding: Finding<'a>) -> Finding<'a> {
    let length = finding.conclusion.observed_ns;
    let allowance = finding.evidence.iter().find_map(|evidence| match evidence {
        Evidence::Awaited(awaited) => allowance(cx, awaited),
        _ => None,
    });
    match allowance {
        Some(allowed) if length < allowed && cx.load(cx.now.saturating_sub(length)) != Some(Load::Idle) => {
            finding.judged(Verdict::Unknown).doubted(Doubt::MayDrain { allowed })
        }
        _ => finding,
    }
}

/// How long a deep queue may take. A queue with a collective in it is left to the rules about jobs, and markers
/// leave no doubt.
fn allowance(cx: &ProcessContext, awaited: &Outstanding) -> Option<Nanos> {
    let launches = || awaited.work.iter().filter(|work| work.is_launch);
    let remembered = launches().count() as u64;
    // Work that is only counted may be launches, but a device's queue holds no more than is remembered of a stream.
    let most = cx.process.streams.launches.min(MAX_QUEUED as u64);
    let depth = remembered.saturating_add(awaited.forgotten).min(most).max(remembered);
    if depth < DEEP || awaited.running().is_some() || launches().any(|work| cx.is_nccl_work(work)) {
        return None;
    }
    // If as many launches have finished before, the process's age bounds how long they took.
    let Outstanding { work, forgotten } = cx.process.streams.pending(Wanted::EVERYTHING);
    let unfinished = forgotten.saturating_add(work.iter().filter(|work| work.is_launch).count() as u64);
    let finished = cx.process.streams.launches.saturating_sub(unfinished);
    let took = launches().next()?.time.saturating_sub(cx.process.since);
    let per_launch =
        if finished >= depth { PER_LAUNCH.min((took / finished).saturating_mul(2)) } else { PER_LAUNCH };
    Some(depth.saturating_mul(per_launch))
}
