//! A free, an allocation or a first launch waits for all running work, and holds up other threads meanwhile.

use cuspy_format::catalogue::Op;

use super::{also_stuck, blocked_in};
use crate::diagnose::case::{Case, OpenCall};
use crate::diagnose::host::Posture;
use crate::diagnose::{Confidence, Finding};

pub fn check(case: &Case) -> Option<Finding> {
    // A thread that sleeps on a lock inside the driver is a victim, whatever it called.
    let is_victim = |call: &OpenCall| {
        case.seen_since(call.tid, call.since).is_some_and(|seen| seen.posture() == Posture::Held)
    };
    let (call, why) = case
        .stuck_calls()
        .filter(|call| !call.is_wait() && !call.is_opencl() && !is_victim(call))
        .find_map(|call| Some((call, reason(call)?)))?;
    let outstanding = case.waited_for(call);
    if outstanding.work.is_empty() && case.saw_everything() {
        return None;
    }
    let confidence = if outstanding.work.is_empty() { Confidence::Possible } else { Confidence::Likely };
    let summary = format!("{} is waiting for work that still runs on the GPU, because {why}", call.name());
    let next = if call.does(|op| matches!(op, Op::LoadCode | Op::Launch)) {
        "see why that work does not end; if it waits for this very launch, set CUDA_MODULE_LOADING=EAGER or launch each kernel once beforehand"
    } else {
        "see why that work does not end; if it waits for one of these threads, free and allocate outside that stretch, or use cudaMallocAsync and cudaFreeAsync"
    };
    let finding = blocked_in(case, call, "hidden-sync", confidence, summary)
        .noting("waits for", case.outstanding(&outstanding));
    Some(finding.with(also_stuck(case, call, "victim")).with(case.background(call.since)).next(next))
}

fn reason(call: &OpenCall) -> Option<&'static str> {
    call.calls.iter().rev().find_map(|(_, op)| match op {
        Op::LoadCode => Some("loading device code, which a first launch does, synchronises the context"),
        Op::Free(_) | Op::Unmap => Some("freeing memory synchronises the device"),
        Op::Allocate(_) => Some("allocating memory can synchronise the device"),
        Op::ResetDevice | Op::DestroyContext | Op::ReleasePrimary => {
            Some("a context cannot be torn down before its work is done")
        }
        Op::Launch | Op::LaunchGraph | Op::Memset(_) => {
            Some("a kernel's first launch loads its code, which synchronises the context, or else the stream's queue is full")
        }
        _ => None,
    })
}
