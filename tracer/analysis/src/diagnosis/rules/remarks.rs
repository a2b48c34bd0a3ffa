//! What is worth knowing and does not change the verdict.

use cuspy_format::catalogue::{Api, Layer};

use super::{failed_calls, no_driver};
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Conclusion, Confidence, Verdict};

/// The remarks that `main` does not make redundant.
pub fn all<'a>(cx: &ProcessContext<'a>, main: &Conclusion) -> Vec<Finding<'a>> {
    let remarks = [
        no_driver::remark(cx),
        failed_allocations(cx).filter(|_| !matches!(main.cause, Cause::OutOfMemory | Cause::OomLivelock)),
        failed_calls::launches_remark(cx).filter(|_| main.verdict != Some(Verdict::Failing)),
        failed_calls::builds_remark(cx).filter(|_| main.cause != Cause::BuildFailed),
        unmatched_frees(cx),
        hidden_driver_calls(cx),
    ];
    remarks.into_iter().flatten().collect()
}

fn failed_allocations<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let troubles = &cx.process.troubles;
    let last = troubles.allocations.last()?;
    let reason = Reason::FailedAllocations(troubles.failed_allocations);
    Some(
        Finding::new(None, Cause::FailedAllocation, Confidence::Proven, reason)
            .with([Evidence::FailedAllocation(last)]),
    )
}

fn unmatched_frees<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let ledger = &cx.process.ledger;
    let is_fault = ledger.double_frees > 0 || ledger.invalid_frees > 0;
    (cx.sees_calls && (is_fault || ledger.unknown_frees > 0)).then(|| {
        Finding::new(None, Cause::UnmatchedFree, Confidence::Proven, Reason::UnmatchedFrees { is_fault })
            .with([Evidence::UnmatchedFrees])
    })
}

/// Some runtimes reach the driver through entry points that the driver does not export.
fn hidden_driver_calls<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let (process, header) = (cx.process, &cx.timeline.header);
    let would_see_them =
        process.libraries.iter().any(|library| library.api == Api::Driver && library.probed > 0)
            && header.layer == Layer::Both
            && header.calls.covers_default()
            && !process.has_losses;
    (would_see_them && process.runtime_calls >= 8 && process.driver_work == 0).then(|| {
        Finding::new(None, Cause::DriverCallsHidden, Confidence::Likely, Reason::DriverCallsHidden)
            .with([Evidence::RuntimeCalls])
    })
}
