//! CUDA could not start, so the program gave up or fell back to the CPU.

use cuspy_format::event::Nanos;

use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::loader::{self, Fault, Symptoms};
use crate::results;
use crate::timeline::{Call, Outcome};

/// A program may get past these errors by trying again, or by calling `cuInit` first.
const TRANSIENT: [i32; 4] =
    [results::NOT_INITIALISED, loader::DEVICE_UNAVAILABLE, loader::OPERATING_SYSTEM, loader::UNKNOWN];

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    match &cx.process.troubles.no_driver {
        Some(call) => after_failed_call(cx, call),
        None => after_failed_load(cx),
    }
}

/// CUDA has started, and the program also asked for the driver by a name that does not work.
pub fn remark<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let fault = fault(cx, Some(0)).filter(|fault| cx.process.has_initialised && fault.cause.is_harmless())?;
    Some(from_fault(None, fault, None))
}

fn is_final(cx: &ProcessContext, failure: Nanos) -> bool {
    cx.process.exit.is_some() || cx.age(failure) >= cx.stall
}

fn after_failed_call<'a>(cx: &ProcessContext<'a>, call: &'a Call) -> Option<Finding<'a>> {
    let Outcome::Returned(result) = call.outcome else { return None };
    if TRANSIENT.contains(&result) && (!is_final(cx, call.end) || cx.process.forked_after_init) {
        return None;
    }
    let finding = match fault(cx, Some(result)) {
        Some(fault) => from_fault(Some(Verdict::Failing), fault, Some(call)),
        None => {
            Finding::new(Verdict::Failing, Cause::InitFailed, Confidence::Proven, Reason::InitFailed(call))
                .with([Evidence::FailedCall(call), Evidence::FailedOpens])
        }
    };
    Some(finding.lasting(cx.age(call.end), false))
}

fn after_failed_load<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    // Healthy programs try several names before a library loads.
    let &(time, _) = cx.process.failed_loads.first()?;
    if cx.process.has_initialised || !is_final(cx, time) {
        return None;
    }
    let finding = match fault(cx, None).filter(|fault| !fault.cause.is_harmless()) {
        Some(fault) => from_fault(Some(Verdict::Failing), fault, None),
        None => missing_library(cx)?,
    };
    Some(finding.lasting(cx.age(time), false))
}

/// A GPU library other than the driver was not found, and the program then failed without using CUDA.
fn missing_library<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let (_, search) = cx.process.failed_loads.iter().rfind(|(_, search)| search.found.is_none())?;
    let finding = Finding::new(
        Verdict::Failing,
        Cause::LibraryMissing,
        Confidence::Likely,
        Reason::LibraryMissing(search),
    );
    cx.exit_status()?.is_failure().then(|| finding.with([Evidence::Search(search)]))
}

/// What is wrong with the installation, given that starting CUDA gave `error`.
fn fault<'a>(cx: &ProcessContext<'a>, error: Option<i32>) -> Option<Fault<'a>> {
    let (process, setup) = (cx.process, cx.process.setup.as_ref()?);
    // A probe sees only that `open` failed, and the node's state says why.
    let errno = |path: &str| match setup.node(path) {
        None => loader::ENOENT,
        Some(node) if node.denied => loader::EACCES,
        Some(_) if setup.module.is_none() => loader::ENXIO,
        Some(_) => loader::EPERM,
    };
    let failed_searches = process.failed_loads.iter().map(|(_, search)| search).collect();
    let failed_opens = process.failed_opens.iter().map(|path| (path.as_str(), errno(path))).collect();
    Symptoms { setup, error, failed_searches, failed_opens }.explain()
}

fn from_fault<'a>(verdict: Option<Verdict>, fault: Fault<'a>, failed_call: Option<&'a Call>) -> Finding<'a> {
    let confidence = if fault.is_proven { Confidence::Proven } else { Confidence::Likely };
    let finding = Finding::new(verdict, fault.cause.into(), confidence, Reason::Loader(fault.clone()));
    finding.with(failed_call.map(Evidence::FailedCall)).with([Evidence::Loader(fault)])
}
