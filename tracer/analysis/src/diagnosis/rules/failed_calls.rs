//! Launches were refused, an OpenCL program was not built, or NCCL gave an error.

use cuspy_format::catalogue::{Api, Op};

use crate::diagnosis::finding::{ErrorCount, Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::results;

/// Failed launches are trouble if no launch ever worked, and the program has ended or has stopped trying.
pub fn check_launches<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let (process, quiet) = (cx.process, cx.age(cx.quiet_since()));
    let is_final = process.exit.is_some() || quiet >= cx.stall;
    let none_worked = process.streams.launches == 0 && !process.has_losses && !process.predates_trace();
    Some(
        launches_remark(cx)
            .filter(|_| is_final && none_worked)?
            .judged(Verdict::Failing)
            .lasting(quiet, false),
    )
}

pub fn launches_remark<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let errors: Vec<_> =
        errors(cx).filter(|error| matches!(error.function.op, Op::Launch | Op::LaunchGraph)).collect();
    let commonest = *errors.iter().max_by_key(|error| error.times)?;
    let reason = Reason::LaunchesFailed { total: errors.iter().map(|error| error.times).sum(), commonest };
    Some(
        Finding::new(None, Cause::LaunchFailed, Confidence::Proven, reason)
            .with(errors.into_iter().map(Evidence::ErrorCount)),
    )
}

/// Programs try options that a compiler may lack. So a failed build is trouble only if the program then failed too,
/// and launched nothing.
pub fn check_builds<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    if !cx.exit_status()?.is_failure() || cx.process.streams.launches > 0 {
        return None;
    }
    let mut finding = builds_remark(cx)?.judged(Verdict::Failing);
    finding.conclusion.confidence = Confidence::Likely;
    Some(finding)
}

pub fn builds_remark<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let errors = errors(cx)
        .filter(|error| error.function.api == Api::OpenCl && results::opencl::means_not_built(error.result));
    let finding = Finding::new(None, Cause::BuildFailed, Confidence::Proven, Reason::BuildFailed)
        .with(errors.map(Evidence::ErrorCount));
    (!finding.evidence.is_empty()).then_some(finding)
}

/// A program may get past an error of NCCL's by making a new communicator, so it is trouble only if the program failed.
pub fn check_nccl<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    cx.exit_status().filter(|status| status.is_failure() && !status.is_cancellation())?;
    let errors =
        || errors(cx).filter(|error| error.function.api == Api::Nccl && !Api::Nccl.is_success(error.result));
    let reason = Reason::NcclFailed(errors().max_by_key(|error| error.times)?);
    let finding = Finding::new(Verdict::Failing, Cause::NcclError, Confidence::Likely, reason);
    Some(finding.with(errors().map(Evidence::ErrorCount)))
}

fn errors<'a>(cx: &ProcessContext<'a>) -> impl Iterator<Item = ErrorCount<'a>> {
    let counts = cx.process.troubles.counts.iter();
    counts.map(|(&(id, result), &times)| ErrorCount { function: cx.function(id), result, times })
}
