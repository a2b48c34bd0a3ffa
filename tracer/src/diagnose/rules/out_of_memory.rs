//! An allocation failed for want of memory, and nothing has worked since.

use cuspy_format::catalogue::{Api, MemoryKind, Op};

use crate::diagnose::case::Case;
use crate::diagnose::evidence::perhaps_freed;
use crate::diagnose::{Confidence, Evidence, Finding, Verdict};
use crate::results::{self, opencl};
use crate::timeline::{FailedAllocation, Outcome};
use crate::units::{bytes, duration};

pub fn check(case: &Case) -> Option<Finding> {
    let failed = case.process.troubles.allocations.last().filter(|failed| !failed.overcome)?;
    // The retry that worked may be among the lost events, and a program that exits with success has coped.
    let is_unknown = case.process.has_losses && case.process.sighted_since >= failed.call.end;
    if is_unknown || case.process.exit.is_some_and(|exit| exit.status == Some(0)) {
        return None;
    }
    // A pool frees its cache and tries again, so a failure proves nothing until that has had its time.
    let carried_on =
        case.process.last_activity > Some(failed.call.end) && case.age(case.quiet_since()) < case.stall;
    if case.process.exit.is_none()
        && (case.age(failed.call.end) < case.stall || carried_on || case.carries_on())
    {
        return None;
    }
    // The host's memory is what ran out.
    if matches!(
        case.function(failed.call.function).op,
        Op::Allocate(MemoryKind::Pinned | MemoryKind::Registered)
    ) {
        let summary = format!("the host could not pin {} more of its memory", bytes(failed.bytes));
        let finding = Finding::new(Verdict::Failing, "out-of-memory", Confidence::Likely, summary)
            .lasting(case.age(failed.call.end), false);
        return Some(
            finding
                .noting("pinned", bytes(case.process.ledger.host_bytes))
                .next("pin less at once, or free memory on the host"),
        );
    }
    let wanted = if failed.bytes > 0 {
        format!("an allocation of {}", bytes(failed.bytes))
    } else {
        "creating a context".into()
    };
    let worked_before = if failed.bytes > 0 && failed.largest_before >= failed.bytes {
        ", though one as large worked earlier"
    } else {
        ""
    };
    let summary = format!(
        "GPU memory is full: {wanted} failed while the process held {}{}{worked_before}",
        bytes(failed.held),
        perhaps_freed(failed.uncertain)
    );
    let next = if failed.held.saturating_sub(failed.uncertain) < failed.bytes && worked_before.is_empty() {
        "ask for less at once, or see in `nvidia-smi` who else holds memory on this GPU"
    } else {
        "free what the largest holder no longer needs; in R or Python, dropped objects keep their memory until the \
         garbage collector runs, which a full GPU does not trigger: call gc() or gc.collect(), and empty any pool"
    };

    let (confidence, summary, next) = match (case.function(failed.call.function).api, failed.call.outcome) {
        (Api::OpenCl, Outcome::Returned(result)) => in_opencl(case, failed, result),
        _ => (Confidence::Proven, summary, next),
    };

    let finding = Finding::new(Verdict::Failing, "out-of-memory", confidence, summary)
        .lasting(case.age(failed.call.end), false);
    Some(finding.with(evidence(case, failed)).with(trend(case, failed)).with(case.gpu()).next(next))
}

/// OpenCL has several ways to refuse memory.
fn in_opencl(case: &Case, failed: &FailedAllocation, result: i32) -> (Confidence, String, &'static str) {
    const RELEASE: &str =
        "release the buffers that the largest holder no longer needs, or ask for less at once";
    let (wanted, held) =
        (bytes(failed.bytes), format!("{}{}", bytes(failed.held), perhaps_freed(failed.uncertain)));
    match result {
        opencl::INVALID_BUFFER_SIZE => (
            Confidence::Proven,
            format!("a buffer of {wanted} is larger than the OpenCL device allows one to be"),
            "split it into buffers of at most CL_DEVICE_MAX_MEM_ALLOC_SIZE, which `clinfo` shows; freeing others does not help",
        ),
        opencl::OUT_OF_HOST_MEMORY => (
            Confidence::Proven,
            format!("the host had no memory for an OpenCL allocation of {wanted}"),
            RELEASE,
        ),
        _ if failed.bytes == 0 => (
            Confidence::Proven,
            format!(
                "device memory is full: buffers of {held} were accepted, but there was no room when {} needed one",
                case.function(failed.call.function).name
            ),
            RELEASE,
        ),
        _ => (
            if result == opencl::ALLOCATION_FAILURE { Confidence::Proven } else { Confidence::Likely },
            format!(
                "the OpenCL device had no room: an allocation of {wanted} failed while the process held {held}"
            ),
            RELEASE,
        ),
    }
}

/// The failed call, and who held memory then.
pub fn evidence(case: &Case, failed: &FailedAllocation) -> Vec<Evidence> {
    let site = case.site(failed.call.site).map(|site| format!(", at {site}")).unwrap_or_default();
    let unseen = if case.process.predates_trace() { " since cuspy attached" } else { "" };
    let function = case.function(failed.call.function);
    let size = if failed.bytes > 0 { format!(" for {}", bytes(failed.bytes)) } else { String::new() };
    let error = match failed.call.outcome {
        Outcome::Returned(result) if function.api == Api::OpenCl => {
            format!(" ({})", results::name(function.api, result))
        }
        _ => String::new(),
    };
    let call = format!(
        "{}{size}{error} with {} held{unseen}{}{site}",
        function.name,
        bytes(failed.held),
        perhaps_freed(failed.uncertain)
    );
    std::iter::once(Evidence::new("failed", call))
        .chain(case.holders(&failed.holders, failed.call.end))
        .collect()
}

fn trend(case: &Case, failed: &FailedAllocation) -> Option<Evidence> {
    // Lost frees would look like growth.
    if failed.uncertain > 0 {
        return None;
    }
    let history: Vec<_> =
        case.process.ledger.history().iter().filter(|(time, _)| *time <= failed.call.end).collect();
    let &&(began, first) = history.first().filter(|(_, first)| history.len() > 2 && *first < failed.held)?;
    let steadily =
        if history.windows(2).all(|pair| pair[0].1 <= pair[1].1) { ", and never fell" } else { "" };
    let length = duration(failed.call.end.saturating_sub(began));
    Some(Evidence::new(
        "trend",
        format!("grew from {} to {} in {length}{steadily}", bytes(first), bytes(failed.held)),
    ))
}
