//! Building device code can take many minutes with memory held and the GPU at 0%. It is not a hang.

use cuspy_format::catalogue::Op;

use crate::diagnose::case::{Case, Seen};
use crate::diagnose::{Confidence, Evidence, Finding, Verdict};
use crate::snapshot::{Child, Peer, State};

const LIBRARIES: [&str; 6] = [
    "libnvidia-ptxjitcompiler",
    "libnvidia-nvvm",
    "libnvidia-gpucomp",
    "libnvrtc",
    "libnvJitLink",
    "libnvvm",
];
const PROGRAMS: [&str; 11] = [
    "nvcc",
    "ptxas",
    "cicc",
    "cudafe++",
    "nvlink",
    "fatbinary",
    "ninja",
    "cc1plus",
    "cc1",
    "clang",
    "clang++",
];

pub fn check(case: &Case) -> Option<Finding> {
    let snapshot = case
        .snapshot()
        .filter(|_| case.process.exit.is_none() && case.snapshot_time() >= case.quiet_since())?;
    let finding = |confidence, summary: String| {
        Finding::new(Verdict::Compiling, "compiling", confidence, summary)
            .lasting(case.age(case.quiet_since()), case.was_quiet_before())
    };
    // One that sleeps inside the compiler is waiting for something else.
    let is_at_work = |seen: &Seen| {
        seen.thread.state == State::Running
            || seen.watch.is_busy()
            || case.age(seen.watch.still_since) < case.stall
    };
    let in_compiler = |seen: &Seen| {
        LIBRARIES
            .into_iter()
            .find(|library| seen.thread.stack.as_ref().is_some_and(|stack| stack.passes_through(library)))
    };
    if let Some(finding) = case.working_threads().filter(is_at_work).find_map(|seen| {
        let inside = opencl_build(case, seen)?;
        let finding =
            finding(Confidence::Proven, format!("it is building an OpenCL program, inside {inside}"));
        Some(finding.with(case.thread_evidence(seen.thread.tid)))
    }) {
        let next = "wait; keeping the built program's binary, or the OpenCL library's own cache, spares later runs the time";
        return Some(finding.with(case.background(case.quiet_since())).next(next));
    }
    let working = case
        .working_threads()
        .filter(is_at_work)
        .find_map(|seen| Some((seen.thread.tid, in_compiler(&seen)?)));
    if let Some((tid, library)) = working {
        let next = "wait; building for this GPU's architecture, or a larger CUDA_CACHE_MAXSIZE, spares later runs the time";
        let finding = finding(Confidence::Proven, format!("it is compiling device code, inside {library}"));
        return Some(
            finding.with(case.thread_evidence(tid)).with(case.background(case.quiet_since())).next(next),
        );
    }

    // A build in the background does not explain a call that hangs.
    let is_busy = |child: &&Child| {
        case.process.observed.busy_children.get(&child.pid).is_some_and(|&time| case.age(time) < case.stall)
    };
    let compiler = snapshot
        .children
        .iter()
        .filter(is_busy)
        .find_map(find_compiler)
        .filter(|_| case.stuck_calls().next().is_none())?;
    let finding = finding(Confidence::Likely, format!("it is waiting for a compiler, {compiler}"))
        .with([Evidence::new("child", format!("{compiler} is using a CPU"))])
        .with(case.lead().into_iter().flat_map(|seen| case.thread_evidence(seen.thread.tid)));
    Some(finding.with(case.background(case.quiet_since())).next("wait for the build to finish"))
}

/// The call or the compiler in which a thread builds a program. PoCL leaves part of that to a kernel's first launch.
fn opencl_build(case: &Case, seen: Seen) -> Option<String> {
    let stack = seen.thread.stack.as_ref().filter(|stack| !stack.is_in_callback())?;
    // Every thread is new to the first snapshots, so one that sleeps in a build would pass for being at work.
    let call =
        case.call_of(seen.thread.tid).filter(|call| call.is_opencl() && call.does(|op| op == Op::LoadCode));
    let call = call.filter(|_| seen.thread.state == State::Running || seen.watch.is_busy());
    call.map(|call| call.name()).or(stack.opencl_compiler()).map(str::to_owned)
}

fn find_compiler(child: &Child) -> Option<Peer> {
    let itself =
        || PROGRAMS.contains(&child.name.as_str()).then(|| Peer { pid: child.pid, name: child.name.clone() });
    child.children.iter().find_map(find_compiler).or_else(itself)
}
