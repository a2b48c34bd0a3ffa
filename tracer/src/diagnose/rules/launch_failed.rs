//! Launches were refused, as when the program has no code for this GPU.

use cuspy_format::catalogue::{Api, Op};

use crate::diagnose::case::Case;
use crate::diagnose::{Confidence, Evidence, Finding, Verdict};
use crate::results;
use crate::units::count;

/// It is trouble if no launch ever worked, and the program has ended or stopped trying anything else.
pub fn check(case: &Case) -> Option<Finding> {
    let process = case.process;
    let is_final = process.exit.is_some() || case.age(case.quiet_since()) >= case.stall;
    let none_worked = process.streams.launches == 0 && !process.has_losses && !process.predates_trace();
    let finding = remark(case).filter(|_| is_final && none_worked)?;
    Some(Finding { verdict: Some(Verdict::Failing), ..finding }.lasting(case.age(case.quiet_since()), false))
}

pub fn remark(case: &Case) -> Option<Finding> {
    let counts =
        case.process.troubles.counts.iter().map(|(&(id, result), &times)| (case.function(id), result, times));
    let failures: Vec<_> =
        counts.filter(|(function, ..)| matches!(function.op, Op::Launch | Op::LaunchGraph)).collect();
    let &(function, commonest, _) = failures.iter().max_by_key(|(.., times)| *times)?;
    let total = count(failures.iter().map(|(.., times)| times).sum(), "launch");
    let summary = format!("{total} failed, most with {}", results::name(function.api, commonest));
    let evidence = failures.iter().map(|(function, result, times)| {
        Evidence::new(
            "error",
            format!(
                "{} returned {} ({result}), {}",
                function.name,
                results::name(function.api, *result),
                count(*times, "time")
            ),
        )
    });
    let next = match commonest {
        results::NO_KERNEL_IMAGE | results::UNSUPPORTED_PTX => {
            "build the program for this GPU's architecture, with a toolkit that the driver supports"
        }
        _ if function.api == Api::OpenCl => {
            "check the kernel's arguments and work sizes; `cuspy trace` shows the sizes beside each result"
        }
        _ => "check the kernel's grid, block and shared memory; `cuspy trace` shows them beside each result",
    };
    Some(Finding::new(None, "launch-failed", Confidence::Proven, summary).with(evidence).next(next))
}
