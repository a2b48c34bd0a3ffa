//! A child that was forked after CUDA had started cannot use CUDA, and may have inherited a held lock.

use cuspy_format::Pid;
use cuspy_format::catalogue::{Api, Op};
use cuspy_format::snapshot::{Owner, Peer, WaitOn};

use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, ExitStatus, Verdict};
use crate::results;
use crate::timeline::Outcome;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    refused(cx).or_else(|| inherited_lock(cx))
}

fn refused<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let call = cx.process.troubles.no_driver.as_ref()?;
    // A worker that goes on may only have asked whether there is a GPU.
    if call.outcome != Outcome::Returned(results::NOT_INITIALISED)
        || cx.carries_on()
        || cx.exit_status() == Some(ExitStatus::Code(0))
    {
        return None;
    }
    let function = cx.function(call.function);
    // Any other driver call gives the same error if it merely comes before `cuInit`.
    let initialises = function.op == Op::Init || function.api == Api::Runtime;
    let parent_uses_gpu =
        cx.process.parent().and_then(|pid| cx.other(Pid(pid))).is_some_and(|it| it.uses_gpu());
    let confidence = match cx.process.forked_after_init {
        true => Confidence::Proven,
        false if (initialises || parent_uses_gpu) && cx.process.predates_trace() => Confidence::Likely,
        false => return None,
    };
    let reason = Reason::ForkedAfterInit { parent: parent(cx) };
    let finding = Finding::new(Verdict::Failing, Cause::ForkAfterInit, confidence, reason);
    Some(finding.lasting(cx.age(call.end), cx.was_quiet_before()).with([Evidence::FailedCall(call)]))
}

fn inherited_lock<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let mut threads = cx.application_threads();
    let view = threads
        .find(|view| matches!(view.wait_on(), Some(WaitOn::Mutex { owner: Owner::Parent { .. }, .. })))?;
    let length = cx.seen_for(view.history.waiting_since);
    if length < cx.stall || !cx.is_current() {
        return None;
    }
    let reason = Reason::InheritedLock { parent: parent(cx) };
    let finding = Finding::new(Verdict::Blocked, Cause::ForkAfterInit, Confidence::Proven, reason);
    Some(finding.lasting(length, cx.was_quiet_before()).with([Evidence::Thread(view.tid())]))
}

/// The parent, even if it has ended.
fn parent(cx: &ProcessContext) -> Option<Peer> {
    cx.ancestors().next().map(|parent| ProcessContext::new(cx.timeline, parent, cx.stall).peer())
}
