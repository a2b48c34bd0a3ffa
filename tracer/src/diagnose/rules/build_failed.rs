//! An OpenCL program did not compile or link.

use cuspy_format::catalogue::Api;

use crate::diagnose::case::Case;
use crate::diagnose::{Confidence, Evidence, Finding, Verdict};
use crate::results;
use crate::units::count;

/// Programs try options that a compiler may lack, so it is trouble only if this one then failed with no launch made.
pub fn check(case: &Case) -> Option<Finding> {
    case.process.exit?.status.filter(|&status| status != 0 && case.process.streams.launches == 0)?;
    Some(Finding { verdict: Some(Verdict::Failing), confidence: Confidence::Likely, ..remark(case)? })
}

pub fn remark(case: &Case) -> Option<Finding> {
    let errors = case.process.troubles.counts.iter().filter_map(|(&(id, result), &times)| {
        let function = case.function(id);
        (function.api == Api::OpenCl && results::opencl::means_not_built(result)).then(|| {
            let error = results::name(function.api, result);
            Evidence::new(
                "error",
                format!("{} returned {error} ({result}), {}", function.name, count(times, "time")),
            )
        })
    });
    let finding = Finding::new(None, "build-failed", Confidence::Proven, "an OpenCL program was not built")
        .with(errors);
    let next = "read the compiler's messages, which clGetProgramBuildInfo gives for CL_PROGRAM_BUILD_LOG";
    (!finding.evidence.is_empty()).then(|| finding.next(next))
}
