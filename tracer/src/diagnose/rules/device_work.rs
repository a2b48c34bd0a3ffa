//! A synchronise or a blocking copy waits for work on the device that does not end.

use cuspy_format::catalogue::Op;

use super::{also_stuck, blocked_in};
use crate::diagnose::case::Case;
use crate::diagnose::gpu::Load;
use crate::diagnose::{Confidence, Evidence, Finding};

pub fn check(case: &Case) -> Option<Finding> {
    let call = case.stuck_calls().find(|call| call.is_wait())?;
    let (outstanding, chain) = (case.waited_for(call), case.chain(call.tid));
    let has_nccl = case
        .snapshot()
        .is_some_and(|snapshot| snapshot.gpu_libraries.iter().any(|path| path.contains("libnccl")));
    // Frameworks load NCCL whether they use it or not. A communicator has a thread there.
    let uses_nccl = has_nccl
        && case
            .threads()
            .any(|seen| seen.thread.stack.as_ref().is_none_or(|it| it.passes_through("libnccl")));
    let has_collective = outstanding.work.iter().any(|work| case.work_name(work).starts_with("nccl"));
    let only_waits_for_a_value = case.saw_everything()
        && outstanding.work.iter().any(|work| case.function(work.function).op == Op::WaitValue)
        && !outstanding.work.iter().any(|work| case.is_launch(work));
    let load = case.load(call.since);
    let (summary, next) = if chain.through_stream {
        (
            "a host function on the stream does not return",
            "see why that thread does not move on; the stream resumes when it does",
        )
    } else if has_collective || uses_nccl && !call.is_opencl() && outstanding.work.is_empty() {
        (
            "work on the GPU does not finish: a collective that waits for another rank, or a kernel that never ends",
            "run `cuspy why` on the other ranks: one that is dead or somewhere else is the cause",
        )
    } else if only_waits_for_a_value {
        (
            "no kernel is running: the stream waits for a value in memory that nothing has written",
            "look for whatever should write that value; the stream resumes when it does",
        )
    } else {
        match load {
            Some(Load::Idle) => (
                "no kernel is running, and yet the stream does not finish: it waits for an event, a value in memory or a copy",
                "look for whatever should release the stream, and in `dmesg` for Xid lines",
            ),
            Some(Load::Spinning) => (
                "a kernel does not finish, and draws little power: it probably spins in a loop or on a flag",
                "if it waits for a flag from the host or another process, look there; otherwise only a restart helps",
            ),
            Some(Load::Computing) => (
                "a kernel does not finish, and the GPU is working hard: it may only be slow, or loop without end",
                "if the kernel can take this long, wait, or raise --stall; otherwise only a restart helps",
            ),
            None if call.is_opencl() && !case.saw_everything() => (
                "OpenCL commands do not finish: a kernel that never ends or is slower than --stall, or a user event that nothing sets",
                "if a kernel can take this long, wait, or raise --stall; if the device is idle, look for a missing clSetUserEventStatus",
            ),
            None if call.is_opencl() => (
                "OpenCL commands do not finish: a kernel that never ends, or one that is slower than --stall",
                "if the kernel can take this long, wait, or raise --stall; otherwise only a restart helps",
            ),
            None => (
                "work on the GPU does not finish: a kernel that never ends, or one that is slower than --stall",
                "if the kernel can take this long, wait, or raise --stall; in `nvidia-smi`, 100% utilisation at low power \
                 means that it spins in a loop or on a flag, and then only a restart helps",
            ),
        }
    };
    let label = if chain.through_stream { "queued" } else { "waits for" };
    let finding = blocked_in(case, call, "device-work", Confidence::Likely, summary.into())
        .with([Evidence::new(label, case.outstanding(&outstanding))])
        .with(also_stuck(case, call, "also stuck"));
    Some(finding.with(case.background(call.since)).next(next))
}
