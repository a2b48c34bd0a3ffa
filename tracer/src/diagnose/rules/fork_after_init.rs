//! A child that was forked after CUDA had started: it cannot use CUDA, and may have inherited a held lock.

use cuspy_format::catalogue::Op;

use crate::diagnose::case::Case;
use crate::diagnose::{Confidence, Finding, Verdict};
use crate::results;
use crate::snapshot::{Owner, WaitOn};
use crate::timeline::Outcome;

pub const CAUSE: &str = "fork-after-init";
pub const NEXT: &str = "start workers by exec (in Python, the `spawn` or `forkserver` start method), or fork them before the first CUDA call";

pub fn check(case: &Case) -> Option<Finding> {
    let parent = case.process.parent().and_then(|pid| case.timeline.process(pid));
    let parent =
        parent.map_or("its parent".into(), |parent| Case::new(case.timeline, parent, case.stall).title());
    let finding = refused(case, &parent).or_else(|| inherited_lock(case, &parent))?;
    Some(finding.next(NEXT))
}

fn refused(case: &Case, parent: &str) -> Option<Finding> {
    let call = case
        .process
        .troubles
        .no_driver
        .as_ref()
        .filter(|call| call.outcome == Outcome::Returned(results::NOT_INITIALISED))?;
    // A worker may only be asking whether there is a GPU.
    if case.carries_on() || case.process.exit.is_some_and(|exit| exit.status == Some(0)) {
        return None;
    }
    let function = case.function(call.function);
    // Any other driver call gives the same error if it merely comes before `cuInit`.
    let initialises = function.op == Op::Init || function.api == cuspy_format::catalogue::Api::Runtime;
    let parent_uses_cuda =
        case.process.parent().and_then(|pid| case.other(pid)).is_some_and(|it| it.uses_cuda());
    let confidence = match case.process.forked_after_init {
        true => Confidence::Proven,
        false if (initialises || parent_uses_cuda) && case.process.predates_trace() => Confidence::Likely,
        false => return None,
    };
    let summary = format!(
        "it was forked from {parent} after CUDA had been initialised there, and such a child can never use CUDA"
    );
    let site = case.site(call.site).map(|site| format!(", at {site}")).unwrap_or_default();
    let error = format!(
        "{} returned {} (3){site}",
        function.name,
        results::name(function.api, results::NOT_INITIALISED)
    );
    Some(
        Finding::new(Verdict::Failing, CAUSE, confidence, summary)
            .lasting(case.age(call.end), case.was_quiet_before())
            .noting("error", error),
    )
}

fn inherited_lock(case: &Case, parent: &str) -> Option<Finding> {
    let seen = case
        .principals()
        .find(|seen| matches!(seen.wait_on(), Some(WaitOn::Mutex { owner: Owner::Parent { .. }, .. })))?;
    let length = Some(case.seen_for(seen.watch.waiting_since))
        .filter(|&length| length >= case.stall && case.is_current())?;
    let summary = format!(
        "it waits for a lock that a thread of {parent} held at the fork, and nothing will ever unlock this copy"
    );
    let finding = Finding::new(Verdict::Blocked, CAUSE, Confidence::Proven, summary)
        .lasting(length, case.was_quiet_before());
    Some(finding.with(case.thread_evidence(seen.thread.tid)))
}
