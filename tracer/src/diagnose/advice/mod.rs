//! The summary and the next step for each reason of a process's.

mod failures;
mod host;
mod waits;

use cuspy_analysis::diagnosis::ExitStatus;
use cuspy_analysis::diagnosis::finding::{Builder, Evidence, Finding, Reason};
use cuspy_analysis::diagnosis::model::Load;
use cuspy_analysis::diagnosis::model::ProcessContext;
use cuspy_format::Pid;

pub use waits::hidden_sync;

use super::finding::{Advice, NOTHING_TO_DO};
use super::memory::out_of_memory;
use super::phrases::{a_call, call_name, error, how_it_ended, progress, signal_name, thread_name};
use super::threads::work_name;
use crate::loader;
use crate::snapshot::Peer;
use crate::timeline::Running;
use crate::units::{count, duration};

const START_WORKERS_BY_EXEC: &str = "start workers by exec (in Python, the `spawn` or `forkserver` start method), or \
    fork them before the first CUDA call";
const WATCH_LONGER: &str = "watch the process for longer";

/// `reduce_kernel has been running for 12 s`, if markers show which of the awaited work is next.
fn running(cx: &ProcessContext, finding: &Finding) -> Option<String> {
    let Running { work, since, .. } = finding.evidence.iter().find_map(|evidence| match evidence {
        Evidence::Awaited(awaited) => awaited.running(),
        _ => None,
    })?;
    let runs = work.is_launch && cx.load(since) != Some(Load::Idle);
    let state = if runs { "running" } else { "next on its stream" };
    Some(format!("{} has been {state} for {}", work_name(cx, work), duration(cx.age(since))))
}

pub fn advise(cx: &ProcessContext, finding: &Finding) -> Advice {
    let platform = || cx.main_api().family().platform;
    let parent = |parent: &Option<Peer>| parent.as_ref().map_or("its parent".into(), Peer::to_string);
    let advise_on = |peer: &Peer, finding| advise(cx.other(Pid(peer.pid)).as_ref().unwrap_or(cx), finding);
    match &finding.reason {
        Reason::CgroupFrozen { cgroup } => Advice::new(
            "the process's cgroup is frozen, as by `docker pause` or a scheduler's suspend",
            format!(
                "have whatever froze the cgroup thaw it, or write 0 to cgroup.freeze (version 1: THAWED to \
                 freezer.state) in {cgroup}"
            ),
        ),
        Reason::Stopped { debugger: Some(debugger) } => Advice::new(
            format!("the debugger {debugger} has stopped the process"),
            "let the process continue in that debugger, or detach",
        ),
        Reason::Stopped { debugger: None } => Advice::new(
            "the process was stopped by a signal: Ctrl-Z, SIGSTOP, or using the terminal from the background",
            format!("resume the process with `fg` or `kill -CONT {}`", cx.pid()),
        ),
        Reason::Uninterruptible { nvidia_device } => waits::uninterruptible(*nvidia_device),
        Reason::LockCycle { threads, is_exact } => waits::lock_cycle(*threads, *is_exact),
        Reason::FullPipe { writer, reader } => host::full_pipe(writer, reader),
        Reason::SilentPeers => Advice::new(
            "these processes wait for each other's messages or exits in a circle",
            "this run cannot go on; see which message was never sent, such as the one that tells a worker to stop",
        ),
        Reason::Starved(thread) => Advice::new(
            format!(
                "{} is runnable and gets next to no CPU, so the process is starved and may not be stuck",
                thread_name(thread)
            ),
            "see what else uses this host's CPUs, and check the job's nice value, CPU affinity and cgroup's cpu.max",
        ),
        Reason::AtDebugger => Advice::new(
            "the process is at a debugger's prompt, and waits for its standard input",
            "type `continue` there if you can reach that input; otherwise remove the breakpoint and restart",
        ),
        Reason::EndlessWait { wait, lack } => host::endless_wait(wait, lack),
        Reason::ProducerDied { wait, child, exit } => host::producer_died(wait, child, *exit),
        Reason::CannotExit { holdout, exception } => host::cannot_exit(cx, holdout.as_ref(), *exception),
        Reason::OpenMpAfterFork => Advice::new(
            "the process was forked after OpenMP had started, and waits in OpenMP for threads that the fork left behind",
            "start workers with the `spawn` or `forkserver` method, or set OMP_NUM_THREADS=1 for the job",
        ),
        Reason::Abandoned { parent, exit } => Advice::new(
            format!(
                "its parent {parent} {}, and the process waits for work and keeps its GPU memory",
                how_it_ended(*exit)
            ),
            format!("if nothing needs the process, end it with `kill {}`", cx.pid()),
        ),
        Reason::NcclFailed(failure) => Advice::new(
            format!(
                "{} returned {}, and the process then failed",
                failure.function.name,
                error(failure.function.api, failure.result)
            ),
            "run again with NCCL_DEBUG=WARN, which prints the reason. A remote error means that another rank failed first",
        ),
        Reason::CallbackDeadlock { needs_gil } => waits::callback_deadlock(cx, *needs_gil),
        Reason::DeadContext { call, suspect } => failures::dead_context(cx, call, suspect),
        Reason::ForkedAfterInit { parent: peer } => Advice::new(
            format!(
                "the process was forked from {} after CUDA had been initialised there, and such a child can never use CUDA",
                parent(peer)
            ),
            START_WORKERS_BY_EXEC,
        ),
        Reason::InheritedLock { parent: peer } => Advice::new(
            format!(
                "the process waits for a lock that a thread of {} held at the fork, and nothing will ever unlock this copy",
                parent(peer)
            ),
            START_WORKERS_BY_EXEC,
        ),
        Reason::ChildInheritedLock { child } => Advice::new(
            format!(
                "the process waits for its forked child {child}, whose only thread waits for a lock; a lock that was \
                 held at the fork stays locked in the child"
            ),
            START_WORKERS_BY_EXEC,
        ),
        Reason::Loader(fault) => {
            let (summary, fix) = loader::advice(fault);
            Advice::new(summary, fix)
        }
        Reason::InitFailed(call) => failures::init_failed(cx, call),
        Reason::LibraryMissing(search) => Advice::new(
            format!("the loader could not find {}, and the program ended without using CUDA", search.name),
            "install that library, or add its folder to LD_LIBRARY_PATH",
        ),
        Reason::Thrashing { evicts } => failures::thrashing(*evicts),
        Reason::OutOfMemory { failed, shortage } => out_of_memory(cx, failed, shortage),
        Reason::LaunchesFailed { total, commonest } => failures::launches_failed(*total, commonest),
        Reason::BuildFailed => Advice::new(
            "an OpenCL program was not built",
            "read the compiler's messages, which clGetProgramBuildInfo gives for CL_PROGRAM_BUILD_LOG",
        ),
        Reason::BuildsOpenCl(builder) => {
            let inside = match builder {
                Builder::Call(call) => &call_name(call),
                Builder::Compiler(name) => *name,
            };
            Advice::new(
                format!("the process is building an OpenCL program, inside {inside}"),
                "wait; keeping the built program's binary, or the OpenCL library's own cache, spares later runs the time",
            )
        }
        Reason::CompilesInPackage(compiler) => Advice::new(
            format!("the process is compiling a kernel with {}", compiler.name),
            format!("wait; keeping the folder that {} names spares later runs the time", compiler.cache),
        ),
        Reason::CompilesInLibrary(library) => Advice::new(
            format!("the process is compiling device code, inside {library}"),
            "wait; building for this GPU's architecture, or a larger CUDA_CACHE_MAXSIZE, spares later runs the time",
        ),
        Reason::AwaitsCompiler(compiler) => Advice::new(
            format!("the process is waiting for a compiler, {compiler}"),
            "wait for the build to finish",
        ),
        Reason::StuckInInit { call, under, wait, lead } => {
            let under =
                under.as_ref().map(|outer| format!(", under {},", call_name(outer))).unwrap_or_default();
            let how = wait.map_or("does not return".into(), |on| format!("waits for {on}"));
            let summary = format!("{} is stuck starting up: {}{under} {how}", platform(), call_name(call));
            Advice::new(summary, waits::after_stuck_call(call.api, lead))
        }
        Reason::StuckCall { call, lead } => Advice::new(
            format!("{} does not return: {}", a_call(call.api), call_name(call)),
            waits::after_stuck_call(call.api, lead),
        ),
        Reason::UnsetEvent { call, is_traced } => waits::unset_event(call, *is_traced),
        Reason::CollectiveWait { call, stage } => waits::collective(call, stage),
        Reason::BehindGraphs { call, operations } => {
            super::nccl::behind_graphs(&super::phrases::blocker_name(call), *operations)
        }
        Reason::HiddenSync(sync) => hidden_sync(sync).led_by(running(cx, finding)),
        Reason::DeviceWork(wait) => waits::device_work(wait, running(cx, finding)),
        Reason::Polling { function, for_user_event } => {
            waits::polling(function, *for_user_event).led_by(running(cx, finding))
        }
        Reason::PollsFile(check) => waits::file(check),
        Reason::Orphan => Advice::new(
            "the process's parent has died, and the process keeps the GPU's device files open, so the parent's memory \
             is not given back",
            format!("if nothing needs the process, end it with `kill {}`", cx.pid()),
        ),
        Reason::DataWorker { trainer } => Advice::new(
            format!("this DataLoader worker does not finish a batch, and {trainer} waits"),
            "see why that line does not return. If it waits for a lock from before the fork, give the DataLoader \
             multiprocessing_context=\"spawn\". The DataLoader's timeout= turns such a hang into an error",
        ),
        Reason::WaitsForWorkers { first, count, trouble } => {
            let culprits = match count {
                1 => format!("its DataLoader worker {first}, which is the culprit"),
                _ => format!("{count} of its DataLoader workers, such as {first}, which are the culprits"),
            };
            let next_step =
                trouble.as_deref().map_or(WATCH_LONGER.into(), |trouble| advise_on(first, trouble).next_step);
            Advice::new(format!("the process only waits for {culprits}"), next_step)
        }
        Reason::WaitsForProcess { culprit, trouble } => {
            let Advice { summary, next_step } = advise_on(culprit, trouble);
            Advice::new(
                format!(
                    "the process only waits for {culprit}, which is the culprit. In {culprit}: {summary}"
                ),
                next_step,
            )
        }
        Reason::HostWait { after_allocating, object, lead } => {
            host::wait(cx, *after_allocating, object, lead)
        }
        Reason::Crashed { signal } => Advice::new(
            format!("the process crashed with {}", signal_name(*signal)),
            format!(
                "see the program's own output and its core dump; no {} call reported a fatal error first",
                platform()
            ),
        ),
        Reason::Exited(status) => healthy(match status {
            ExitStatus::Signal(number) => format!("the process was ended by {}", signal_name(*number)),
            ExitStatus::Code(code) => format!("the process exited with status {code}"),
            ExitStatus::Unknown => "the process exited".into(),
        }),
        Reason::CallsComplete { last } => healthy(format!(
            "its {} calls are completing; the last did {} ago",
            platform(),
            duration(cx.age(last.0))
        )),
        Reason::HostProgress(cuspy_analysis::diagnosis::model::Progress::LaunchesCollectives) => {
            healthy("the process keeps launching collectives, as NCCL's own counts show")
        }
        Reason::HostProgress(sign) => {
            healthy(format!("the process is working on the host: {}", progress(sign)))
        }
        Reason::AwaitsInput => healthy("the process is waiting for a request or for input"),
        Reason::OtherThreadAwaitsInput => healthy(
            "the process has nothing to do until a request or input comes to another thread or process",
        ),
        Reason::SleepsAfterWork => healthy("the process has used the GPU, and now sleeps"),
        Reason::AwaitsTask => healthy("the process is a pool's worker, and waits for its next task"),
        Reason::RunsInPlace { polls } => host::runs_in_place(*polls),
        Reason::HostSpin => Advice::new(
            "the process runs in a tight loop on the CPU and asks nothing of the GPU, as a server that spins for \
             requests does",
            "if that loop should have finished by now, the line above is where the process spins",
        ),
        Reason::AwaitsEvidence => Advice::new(
            format!(
                "the process has shown no progress for {}, and cuspy is still looking for the reason",
                duration(finding.conclusion.observed_ns)
            ),
            WATCH_LONGER,
        ),
        Reason::Refused { cause, remedy } => no_access(cause, remedy),
        Reason::OutOfReach(spot) => {
            // The recorder's note gives the cause, and then any remedy in a sentence of its own.
            let (cause, remedy) =
                spot.detail.split_once(". ").unwrap_or((&spot.detail, "run `cuspy doctor`"));
            no_access(cause, remedy)
        }
        Reason::NoGpuUse { .. } if let Some(child) = surviving_child(cx) => Advice::new(
            format!("the process ended without loading CUDA, and left its child {child} running"),
            format!("look at the child with `cuspy why -p {child}`, or launch it in the foreground"),
        ),
        Reason::NoGpuUse { has_loaded_opencl } => Advice::new(
            match cx.process.exit {
                _ if *has_loaded_opencl => "the process has loaded OpenCL, but was not seen to use a device",
                Some(_) => "the process ended without loading CUDA: no libcuda, libcudart or static runtime",
                None => {
                    "the process does not use CUDA: it has loaded no libcuda, libcudart or static runtime"
                }
            },
            "check that this is the process that uses the GPU: `nvidia-smi` lists those, and `cuspy why --all` looks at each",
        ),
        Reason::EventsJustLost => Advice::new(
            "events were lost just now, so the process's state is not known",
            format!("{WATCH_LONGER}, or with a larger --buffer"),
        ),
        Reason::TooFewCallsTraced => Advice::new(
            "snapshots show neither progress nor a stall, and not all of the process's calls were traced",
            "trace the process with the default calls, as root or with `--backend ptrace`",
        ),
        Reason::TooShort { length } => Advice::new(
            format!(
                "the process has shown no progress for {}, which is too short to call a stall ({})",
                duration(*length),
                duration(cx.stall)
            ),
            format!("{WATCH_LONGER}, or lower --stall"),
        ),
        Reason::FailedAllocations(number) => Advice::new(
            format!("{} failed for want of memory", count(*number, "allocation")),
            "nothing, if a pool then emptied its cache; but the job runs close to the limit",
        ),
        Reason::UnmatchedFrees { is_fault } => Advice::new(
            "some frees match no live allocation that cuspy saw",
            match is_fault {
                true => {
                    "find the second owner of that memory: had the address been reused, the free would have succeeded"
                }
                false => NOTHING_TO_DO,
            },
        ),
        Reason::DriverCallsHidden => Advice::new(
            "runtime calls succeed with no driver call seen beneath them, so this driver is reached through private \
             entry points",
            "rely on the runtime's calls; a runtime that is linked statically and stripped would be invisible here",
        ),
    }
}

fn healthy(summary: impl Into<String>) -> Advice {
    Advice::new(summary, NOTHING_TO_DO)
}

fn no_access(cause: &str, remedy: &str) -> Advice {
    Advice::new(format!("cuspy cannot see inside the process: {cause}"), remedy)
}

/// A command that puts itself in the background ends the capture, though its work goes on.
fn surviving_child(cx: &ProcessContext) -> Option<u32> {
    cx.process.exit?;
    let children =
        cx.timeline.processes().filter(|it| it.parent() == Some(cx.process.pid) && it.exit.is_none());
    children.map(|child| child.pid).min()
}
