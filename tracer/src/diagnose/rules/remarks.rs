//! What is worth knowing and does not change the verdict.

use cuspy_format::catalogue::{Api, Layer};

use super::{build_failed, launch_failed, no_driver, out_of_memory};
use crate::diagnose::case::Case;
use crate::diagnose::{Confidence, Evidence, Finding, Verdict};
use crate::units::count;

pub fn all(case: &Case, verdict: &Finding) -> Vec<Finding> {
    let is_about_memory = matches!(verdict.cause, "out-of-memory" | "oom-livelock");
    let remarks = [
        unversioned_driver(case),
        failed_allocations(case).filter(|_| !is_about_memory),
        launch_failed::remark(case).filter(|_| verdict.verdict != Some(Verdict::Failing)),
        build_failed::remark(case).filter(|finding| finding.cause != verdict.cause),
        unmatched_frees(case),
        hidden_driver_calls(case),
    ];
    remarks.into_iter().flatten().collect()
}

fn unversioned_driver(case: &Case) -> Option<Finding> {
    let problem = no_driver::explain(case, Some(0))
        .filter(|problem| case.process.has_initialised && problem.cause.is_harmless())?;
    Some(no_driver::from_problem(None, problem))
}

fn failed_allocations(case: &Case) -> Option<Finding> {
    let troubles = &case.process.troubles;
    let last = troubles.allocations.last()?;
    let summary =
        format!("{} for want of memory", count(troubles.failed_allocations, "allocation") + " failed");
    let finding = Finding::new(None, "failed-allocation", Confidence::Proven, summary)
        .with(out_of_memory::evidence(case, last));
    Some(finding.next("nothing, if a pool then emptied its cache; but the job runs close to the limit"))
}

fn unmatched_frees(case: &Case) -> Option<Finding> {
    let (process, ledger) = (case.process, &case.process.ledger);
    let unseen = match (process.predates_trace(), process.has_losses) {
        (true, false) => "of memory allocated before cuspy attached",
        (false, true) => "of memory whose allocation was among the lost events",
        (true, true) => "of memory allocated before cuspy attached, or among the lost events",
        (false, false) => "of memory that no traced call allocated",
    };
    let kinds = [
        (ledger.double_frees, "double free", "of memory that had just been freed; the driver refused"),
        (ledger.invalid_frees, "invalid free", "of an address that is no allocation; the driver refused"),
        (ledger.unknown_frees, "unknown free", unseen),
    ];
    let is_fault = ledger.double_frees + ledger.invalid_frees > 0;
    let lines = kinds.into_iter().filter(|(number, ..)| *number > 0);
    let lines: Vec<_> = lines
        .map(|(number, label, what)| Evidence::new(label, format!("{} {what}", count(number, "free"))))
        .collect();
    let finding = Finding::new(
        None,
        "unmatched-free",
        Confidence::Proven,
        "some frees match no live allocation in the ledger",
    );
    let next = if is_fault {
        "find the second owner of that memory: had the address been reused, the free would have succeeded"
    } else {
        "nothing needs doing"
    };
    (!lines.is_empty() && case.sighted).then(|| finding.with(lines).next(next))
}

/// Some runtimes reach the driver through entry points that it does not export.
fn hidden_driver_calls(case: &Case) -> Option<Finding> {
    let (process, header) = (case.process, &case.timeline.header);
    let driver_is_probed =
        process.libraries.iter().any(|library| library.api == Api::Driver && library.probed > 0);
    let applies = driver_is_probed
        && header.layer == Layer::Both
        && header.calls.covers_default()
        && !process.has_losses;
    (applies && process.runtime_calls >= 8 && process.driver_work == 0).then(|| {
        let summary = "runtime calls succeed with no driver call seen beneath them, so this driver is reached through private entry points";
        Finding::new(None, "driver-calls-hidden", Confidence::Likely, summary)
            .noting("seen", format!("{} by the runtime, and none by the driver", count(process.runtime_calls, "allocation or launch")))
            .next("rely on the runtime's calls; a runtime that is linked statically and stripped would be invisible here")
    })
}
