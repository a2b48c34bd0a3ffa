//! One file for each rule. A rule is a pure function of a [`ProcessContext`], and the first rule that applies gives
//! the verdict.

mod collective_wait;
mod compiling;
mod data_worker;
mod dead_context;
mod deadlock;
mod debugger;
mod device_work;
mod draining;
mod ended;
mod endless_wait;
mod failed_calls;
mod fork_after_init;
mod halted;
mod healthy;
mod hidden_sync;
mod host_wait;
mod no_driver;
mod orphan;
mod out_of_memory;
mod polling;
mod premature;
mod remarks;
mod stale_lock;
mod starved;
mod stuck_call;
mod thrashing;
mod undecided;
mod unset_event;

use cuspy_format::event::Nanos;
use cuspy_format::{Instant, Tid};

pub use collective_wait::without_peers;
pub use orphan::{ORPHAN_GRACE, awaits_orphans};
pub use premature::{PATIENCE, may_poll_a_file};

use super::finding::{Doubt, Evidence, Finding, Reason};
use super::model::{Load, OpenCall, ProcessContext};
use super::{Cause, Confidence, Verdict};

type Rule = for<'a> fn(&ProcessContext<'a>) -> Option<Finding<'a>>;

/// The rules that judge a process by its own state. The more specific explanation comes first.
const OWN_STATE: &[Rule] = &[
    halted::check,
    deadlock::check,
    dead_context::check,
    fork_after_init::check,
    no_driver::check,
    thrashing::check,
    out_of_memory::check,
    failed_calls::check_launches,
    failed_calls::check_builds,
    failed_calls::check_nccl,
    compiling::check,
    starved::check,
    debugger::check,
    stuck_call::while_initialising,
    unset_event::check,
    collective_wait::check,
    hidden_sync::check,
    device_work::check,
    stuck_call::check,
    polling::check,
    stale_lock::check,
    orphan::check,
    orphan::check_spawned,
    data_worker::check_worker,
];
/// The rules that are tried when none of those applies. Two of them judge other processes by [`own_trouble`].
const OTHERWISE: &[Rule] =
    &[data_worker::check_trainer, endless_wait::check, host_wait::check, ended::check, healthy::check];

/// The finding that gives the verdict, and then the remarks.
pub fn apply<'a>(cx: &ProcessContext<'a>) -> Vec<Finding<'a>> {
    let first = match OWN_STATE.iter().chain(OTHERWISE).find_map(|rule| rule(cx)) {
        Some(finding) if premature::applies(cx, &finding.conclusion) => undecided::awaiting(finding),
        Some(finding) => finding,
        None => undecided::explain(cx),
    };
    let remarks = remarks::all(cx, &first.conclusion);
    std::iter::once(first).chain(remarks).collect()
}

/// The trouble that a process is in by its own state, and not by waiting for another process.
fn own_trouble<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let finding = OWN_STATE.iter().find_map(|rule| rule(cx)).or_else(|| endless_wait::find(cx));
    finding.filter(|finding| finding.conclusion.is_trouble())
}

/// A finding about a call that does not return, with the doubts that every such finding shares.
fn blocked_in<'a>(
    cx: &ProcessContext<'a>,
    call: &OpenCall,
    cause: Cause,
    confidence: Confidence,
    reason: Reason<'a>,
) -> Finding<'a> {
    let chain = cx.chain(call.tid);
    let mut finding = Finding::new(Verdict::Blocked, cause, confidence, reason)
        .lasting(call.length, call.frame().is_none())
        .with([Evidence::Chain(chain.clone())]);
    if !call.is_one_call {
        let snapshots =
            cx.thread(call.tid).and_then(|view| view.history.in_call).map_or(0, |(_, count)| count);
        finding = finding.doubted(Doubt::MayBeLoop { snapshots });
        // Other threads that wait all the while, or a GPU that runs nothing, speak against such a loop. Low power
        // does not, since a loop of small kernels draws little too.
        let is_confirmed =
            cx.open_calls().iter().any(|other| other.is_one_call && other.length >= cx.stall / 2)
                || chain.through_stream && cx.seen_for(chain.since) >= cx.stall / 2
                || cx.load(call.since) == Some(Load::Idle);
        if !is_confirmed {
            finding = finding.judged(Verdict::Unknown);
        }
    }
    if cx.completed_call_within(cx.stall / 2) {
        finding = finding.doubted(Doubt::OtherThreadsProgress);
    }
    finding
}

/// The other threads that have long been in a call too.
fn stuck_beside(cx: &ProcessContext, call: &OpenCall) -> Vec<Tid> {
    let others = cx.open_calls().iter().filter(|other| other.tid != call.tid && other.length >= cx.stall / 2);
    others.map(|other| other.tid).collect()
}

fn background(stall_began: Nanos) -> Evidence<'static> {
    Evidence::Background(Instant(stall_began))
}
