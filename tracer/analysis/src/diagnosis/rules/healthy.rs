//! The healthy states of a running process. Each needs evidence: the absence of trouble is not enough.

use cuspy_format::Instant;

use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::{ProcessContext, Progress, ThreadView, WaitClass};
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::libraries::WaitKind;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    if !cx.uses_gpu() || cx.process.exit.is_some() {
        return None;
    }
    Some(on_device(cx).or_else(|| on_host(cx))?.with([Evidence::MemoryHeld, Evidence::Gpu]))
}

fn on_device<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let last = Instant(cx.last_activity().filter(|_| cx.is_ordinary_pause())?);
    let finding = Finding::new(
        Verdict::Progressing,
        Cause::CudaProgress,
        Confidence::Proven,
        Reason::CallsComplete { last },
    );
    Some(finding.lasting(cx.age(cx.process.since), false).with([Evidence::LastLaunch]))
}

fn on_host<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let is_in_long_call = cx.open_calls().iter().any(|call| call.is_one_call && call.length > 0);
    let key = cx.key_thread().filter(|_| cx.snapshot_time() >= cx.quiet_since() && !is_in_long_call)?;
    let chain = cx.chain_since(key.tid(), cx.snapshot_time().saturating_sub(cx.stall / 2));
    let has_stalled = cx.seen_for(cx.still_since()) >= cx.stall;
    let polls = cx.polls().next().is_some() || key.history.last_query.is_some();
    let likely_if = |condition| if condition { Confidence::Likely } else { Confidence::Possible };
    let awaits_input =
        |confidence, reason| Finding::new(Verdict::Idle, Cause::WaitingForInput, confidence, reason);
    let class = cx.wait_class_behind_join(key);

    let finding = if let Some(progress) = cx.recent_host_progress(cx.stall / 2) {
        let (cause, confidence) = match progress {
            Progress::LaunchesCollectives => (Cause::CudaProgress, Confidence::Likely),
            _ => (Cause::HostProgress, likely_if(cx.sees_calls)),
        };
        Finding::new(Verdict::Progressing, cause, confidence, Reason::HostProgress(progress))
    } else if !cx.open_calls().is_empty() {
        return None;
    } else if cx.awaits_input(key, &chain) {
        let reason = if chain.is_named { Reason::AwaitsInput } else { Reason::OtherThreadAwaitsInput };
        awaits_input(likely_if(chain.is_named), reason)
    } else if key.wait_kind() == Some(WaitKind::Task) {
        awaits_input(Confidence::Likely, Reason::AwaitsTask)
    } else if !has_stalled || polls || cx.keeps_trying() {
        return None;
    } else if key.wait_class() == WaitClass::Running {
        in_place(cx, key)?
    } else if key.wait_kind().is_some() || cx.busy_child().is_some() {
        return None;
    } else if cx.has_server_thread() && matches!(class, WaitClass::Anonymous | WaitClass::Sleeping) {
        awaits_input(Confidence::Possible, Reason::OtherThreadAwaitsInput)
    } else if class == WaitClass::Sleeping && cx.process.streams.last_progress.is_some() {
        awaits_input(Confidence::Possible, Reason::SleepsAfterWork)
    } else {
        return None;
    };
    Some(finding.lasting(cx.age(cx.quiet_since()), cx.was_quiet_before()).with([Evidence::Chain(chain)]))
}

/// A thread runs, and gets nowhere that snapshots can show. Only a program that also listens is taken to be at rest.
fn in_place<'a>(cx: &ProcessContext<'a>, key: ThreadView) -> Option<Finding<'a>> {
    let (line, polls) = (key.python_frames().next(), key.history.is_polling());
    let is_in_one_call = line.is_some_and(|frame| frame.text.as_ref().is_none_or(|text| text.contains('(')))
        && cx.seen_for(key.history.placed_since()) >= cx.stall;
    // Python's frameworks listen in any job, and so does NCCL.
    let listens =
        cx.has_server_thread() || line.is_none() && !cx.uses_nccl() && !cx.snapshot()?.listening.is_empty();
    if listens && (polls || !is_in_one_call) {
        return Some(Finding::new(Verdict::Idle, Cause::HostSpin, Confidence::Likely, Reason::HostSpin));
    }
    let finding =
        Finding::new(Verdict::Unknown, Cause::HostSpin, Confidence::Possible, Reason::RunsInPlace { polls });
    (cx.sees_calls || line.is_some()).then_some(finding)
}
