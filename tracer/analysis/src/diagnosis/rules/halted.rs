//! The kernel does not let the process run: the process is frozen, stopped, or in an uninterruptible sleep.

use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{Object, State};

use super::background;
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::{ProcessContext, ThreadView};
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::libraries::NVIDIA_DEVICES;

/// Whether the latest snapshot has the whole process frozen or stopped, for however short a time.
pub fn holds_every_thread(cx: &ProcessContext) -> bool {
    let is_stopped = |view: ThreadView| matches!(view.thread.state, State::Stopped | State::Traced);
    cx.snapshot().is_some_and(|snapshot| snapshot.frozen.is_some())
        || cx.threads().next().is_some() && cx.threads().all(is_stopped)
}

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let snapshot = cx.snapshot().filter(|_| cx.is_current() && cx.snapshot_time() >= cx.quiet_since())?;
    let blocked = |cause, reason, since, evidence: Vec<Evidence<'a>>| {
        let finding = Finding::new(Verdict::Blocked, cause, Confidence::Proven, reason);
        finding.lasting(cx.seen_for(since), cx.was_quiet_before()).with(evidence).with([background(since)])
    };
    if let Some((cgroup, since)) = snapshot.frozen.as_deref().zip(cx.process.observed.frozen_since) {
        // Version 1 of cgroups shows frozen threads as uninterruptible, which must not pass for the cause meanwhile.
        return (cx.seen_for(since) >= cx.stall).then(|| {
            blocked(
                Cause::CgroupFrozen,
                Reason::CgroupFrozen { cgroup },
                since,
                vec![Evidence::Cgroup(cgroup)],
            )
        });
    }
    let (view, since) = cx.threads().find_map(|view| Some((view, long_halted_since(cx, view)?)))?;
    if view.thread.state == State::Uninterruptible {
        let reason = Reason::Uninterruptible { nvidia_device: nvidia_device(view) };
        let evidence = vec![
            Evidence::Chain(cx.chain(view.tid())),
            Evidence::KernelStack(view.thread),
            Evidence::KernelLog(&snapshot.xid_lines),
        ];
        return Some(blocked(Cause::UninterruptibleSleep, reason, since, evidence));
    }
    let debugger = snapshot.tracer.as_ref().filter(|_| view.thread.state == State::Traced);
    Some(blocked(
        Cause::ProcessStopped,
        Reason::Stopped { debugger },
        since,
        vec![Evidence::Thread(view.tid())],
    ))
}

/// Since when a thread has been halted, if that is long enough to count.
fn long_halted_since(cx: &ProcessContext, view: ThreadView) -> Option<Nanos> {
    if !matches!(view.thread.state, State::Stopped | State::Traced | State::Uninterruptible) {
        return None;
    }
    let since = view.history.asleep_since?.max(view.history.waiting_since);
    // A halt explains a stuck call better than the other rules do, so this rule must not apply later than they do.
    let is_in_stuck_call = cx.stuck_calls().any(|call| call.tid == view.tid());
    let needed = if is_in_stuck_call { cx.stall / 2 } else { cx.stall };
    (cx.seen_for(since) >= needed).then_some(since)
}

fn nvidia_device<'a>(view: ThreadView<'a>) -> Option<&'a str> {
    view.descriptors().iter().find_map(|descriptor| match &descriptor.object {
        Object::Device { path } if path.starts_with(NVIDIA_DEVICES) => Some(path.as_str()),
        _ => None,
    })
}
