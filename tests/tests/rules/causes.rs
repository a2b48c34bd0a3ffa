//! One example of every cause that a report can give.

use std::collections::BTreeSet;

use cuspy::loader::{KernelModule, Library, Node, Runtime, Search, Setup};
use cuspy_analysis::diagnosis::Cause;
use cuspy_format::catalogue::Role::{Address, After, Communicator, Event};
use cuspy_format::recording::Origin;
use serde_json::json;

use crate::jobs::script::{JobScript, WORLD};
use crate::process::{PID, ProcessScript, asleep, in_state};
use crate::{Answer, orphans, recorded};

const CHILD: u32 = PID + 1;

fn trace(name: &str) -> Answer {
    recorded::answer(&recorded::folder().join(format!("{name}.cuspy")))
}

/// A launched process that has loaded the driver, after `events`.
fn process(events: impl FnOnce(&mut ProcessScript) -> &mut ProcessScript) -> Answer {
    events(&mut ProcessScript::new("launched")).answer()
}

/// Three ranks that have trained for a while, half a minute after `events`.
fn job(events: impl FnOnce(&mut JobScript)) -> Answer {
    let mut ranks = JobScript::training(3);
    events(&mut ranks);
    ranks.pass(30).answer()
}

/// A process whose `cuInit` gave `error`, on a working host after `change`.
fn init(error: i32, change: impl FnOnce(&mut Setup)) -> Answer {
    let version = Some("575.57.08".to_owned());
    let driver = Library { version: version.clone(), cuda_version: Some(12090), ..Library::default() };
    let node = |name| Node { path: format!("/dev/nvidia{name}"), ..Node::default() };
    let mut setup = Setup {
        driver: Search { name: "libcuda.so.1".into(), found: Some(driver), ..Search::default() },
        module: Some(KernelModule { version }),
        nodes: ["ctl", "-uvm", "0"].map(node).into(),
        ..Setup::default()
    };
    change(&mut setup);
    process(|it| it.fact(json!({"setup": setup})).fail("cuInit", error).wait(11))
}

fn data_loader() -> Answer {
    let trainer = asleep(PID, &["/lib/torch/utils/data/dataloader.py _try_get_data", "/app/train.py main"]);
    let worker =
        asleep(CHILD, &["/app/train.py decode", "/lib/torch/utils/data/_utils/worker.py _worker_loop"]);
    let snapshots = [(PID, json!({"threads": [trainer]})), (CHILD, json!({"threads": [worker]}))];
    process(|it| it.call("cuLaunchKernel").fork(CHILD).watch_all(25, &snapshots))
}

#[test]
fn a_wait_for_a_dropped_batch_is_not_judged_before_its_worker_has_been_watched() {
    let waiting = |tid, frames: &[&str], writer: u32| {
        let mut thread = asleep(tid, frames);
        let pipe = json!({"fd": 5, "direction": "read", "object": {"kind": "pipe", "inode": tid}, "peers": [{"pid": writer, "name": "app"}]});
        thread["wait"] = json!({"syscall": "poll", "on": {"kind": "descriptors", "descriptors": [pipe]}});
        json!({"threads": [thread]})
    };
    let trainer =
        waiting(PID, &["/lib/torch/utils/data/dataloader.py _try_get_data", "/app/train.py main"], CHILD);
    let mut worker = waiting(CHILD, &["/lib/torch/utils/data/_utils/worker.py _worker_loop"], PID);
    let mut feeder =
        asleep(CHILD + 1, &["/lib/threading.py Condition.wait", "/lib/multiprocessing/queues.py _feed"]);
    feeder["wait"] =
        json!({"syscall": "futex", "on": {"kind": "futex", "address": 8, "role": {"kind": "semaphore"}}});
    worker["threads"].as_array_mut().unwrap().push(feeder);
    let (mut process, both) = (ProcessScript::new("launched"), [(PID, trainer.clone()), (CHILD, worker)]);
    process.call("cuInit").fork(CHILD).watch(5, trainer).watch_all(7, &both);
    process.answer().is("unknown", "too-short", &[""; 0]);
    process.watch_all(5, &both).answer().is("blocked", "host-wait", &["nothing can end"]);
}

/// A process whose only thread sleeps on a semaphore with these Python frames, after `events`.
fn in_python(frames: &[&str], events: impl FnOnce(&mut ProcessScript)) -> Answer {
    let (mut process, mut thread) = (ProcessScript::new("launched"), asleep(PID, frames));
    thread["wait"] =
        json!({"syscall": "futex", "on": {"kind": "futex", "address": 8, "role": {"kind": "semaphore"}}});
    events(process.call("cuLaunchKernel"));
    process.watch(25, json!({"threads": [thread]})).answer()
}

/// A thread that spins in a synchronise, and is never given a CPU to see that its kernel has finished.
fn starved() -> Answer {
    let snapshot = json!({"threads": [{"tid": PID, "state": "running", "user_ns": 0}]});
    process(|it| it.call("cuLaunchKernel").enter("cuCtxSynchronize").watch(25, snapshot))
}

fn user_event() -> Answer {
    let mut process = ProcessScript::bare("launched");
    process.0.call("clCreateUserEvent", &[(Event, 7)]).enter("clWaitForEvents", &[(After, 7)]);
    process.wait(30).answer()
}

fn odd_stack() -> Answer {
    let mut ranks = JobScript::new(3, Origin::Attached);
    let stack = |rank| match rank {
        0 => &["libcuda.so.1 cuStreamSynchronize", "/app save"][..],
        _ => &["libcuda.so.1 cuStreamSynchronize", "/app step"],
    };
    ranks.watch(25, stack).answer()
}

fn slow_rank() -> Answer {
    let mut ranks = JobScript::training(3);
    ranks.step_without(1).pass(30).0[1].call("cuLaunchKernel", &[]);
    ranks.answer()
}

fn orphan_worker() -> Answer {
    let mut job = orphans::after_the_exit();
    orphans::capture(&mut job, |_| 0);
    job.answer()
}

fn refused() -> Answer {
    let refusal = json!({"cause": "Yama forbids it", "remedy": "use sudo"});
    process(|it| {
        it.wait(11).fact(json!({"snapshot": {"snapshot": {}, "unstoppable": [], "refused": refusal}}))
    })
}

fn missing_runtime() -> Answer {
    let failure = json!({"load_failed": {"name": "libcudart.so.13"}});
    ProcessScript::bare("launched").fact(failure).exit(127 << 8).answer()
}

/// Asserts that some process or job has a finding with this cause, and that the finding says `words`.
fn assert_gives(answer: &Answer, cause: &str, words: &str) {
    let of_job = answer.json["jobs"].as_array().unwrap().iter().find(|job| job["cause"] == cause);
    let finding = of_job.or_else(|| Some(answer.find(cause)?.1));
    let finding = finding.unwrap_or_else(|| panic!("no {cause} in:\n{}", answer.text));
    assert!(finding.to_string().contains(words), "{cause} does not say `{words}`: {finding}");
}

macro_rules! examples {
    ($($cause:ident: $answer:expr, $words:literal;)*) => {
        $(#[test]
        fn $cause() {
            assert_gives(&$answer, &stringify!($cause).replace('_', "-"), $words);
        })*

        #[test]
        fn every_cause_has_an_example() {
            let examples = [$(stringify!($cause)),*].map(|name| name.replace('_', "-"));
            assert_eq!(BTreeSet::from(examples), Cause::ALL.iter().map(|cause| cause.id().into()).collect());
        }
    };
}

examples! {
    build_failed: process(|it| it.fail("clBuildProgram", -11).exit(1 << 8)), "CL_BUILD_PROGRAM_FAILURE";
    callback_deadlock: trace("trouble/callback_mutex_c.launch"), "results_lock";
    cannot_exit: in_python(&["/lib/python3.11/threading.py _shutdown"], |_| {}), "cannot exit";
    cpu_starved: starved(), "gets next to no CPU";
    debugger_prompt: in_python(&["/lib/python3.11/pdb.py Pdb.interaction", "a.py train"], |_| {}), "debugger's prompt";
    nccl_error: process(|it| it.fail("ncclAllReduce", 6).exit(1 << 8)), "ncclRemoteError";
    producer_died: in_python(&["/lib/python3.11/queue.py get"], |it| _ = it.fork(CHILD).fact_of(CHILD, json!({"exited": {"status": 9}}))),
        "killed by SIGKILL";
    cgroup_frozen: process(|it| it.watch(12, json!({"threads": [{"tid": PID}], "frozen": "/job"}))), "freezer.state) in /job";
    collective_mismatch: job(|it| _ = it.step_without(0).0[0].all_reduce(WORLD, 7).hang()), "rank 0 passed another count";
    collective_order: job(|it| _ = it.each(|rank, it| _ = it.join(1, rank, 3)).step_without(2).0[2].all_reduce(1, 1).hang()),
        "rank 2 and the others wait for each other";
    collective_stuck: job(|it| _ = it.step_without(9)), "all ranks agree on ncclAllReduce #4";
    collective_wait: job(|it| it.step_without(9).0.truncate(1)), "as rank 0 of 3";
    compiling: trace("healthy/jit_py.attach"), "compiling device code";
    crashed: process(|it| it.enter("cuMemcpyHtoD_v2").exit(libc::SIGBUS)), "crashed with SIGBUS";
    cuda_progress: process(|it| it.call("cuLaunchKernel")), "CUDA calls are completing";
    data_worker: data_loader(), "train.py:7 in decode";
    dead_context: trace("trouble/illegal_c.launch"), "trace_rays failed";
    device_permission: init(304, |it| it.nodes[0].denied = true), "may not open /dev/nvidiactl";
    device_work: trace("trouble/endless_stream_c.launch"), "spin_on_flag";
    devices_hidden: init(100, |it| it.cuda_visible_devices = Some("".into())), "it is set and empty";
    driver_calls_hidden: process(|it| (0..8).fold(it, |it, _| it.call("cudaLaunchKernel"))), "none by the driver";
    driver_mismatch: init(803, |it| it.module = Some(KernelModule { version: Some("550.1".into()) })), "module is 550.1";
    driver_too_old: init(35, |it| it.runtimes = vec![Runtime { path: "/app".into(), major: Some(13) }]), "580 or later";
    exited: process(|it| it.call("cuInit").exit(3 << 8)), "exited with status 3";
    failed_allocation: process(|it| it.fail("cuMemAlloc_v2", 2).call("cuLaunchKernel")), "1 allocation failed";
    fork_after_init: trace("trouble/fork_error_py.launch"), "cuInit returned";
    hidden_sync: trace("trouble/hidden_free_c.launch"), "cudaFree is waiting";
    host_progress: trace("healthy/loading_data_c.attach"), "working on the host";
    host_spin: process(|it| it.call("cuLaunchKernel").watch(12, in_state("running"))), "runs in one place";
    host_wait: trace("trouble/host_mutex_c.launch"), "cache_lock";
    init_failed: init(46, |_| {}), "exclusive mode";
    launch_failed: process(|it| it.fail("cuLaunchKernel", 209).exit(0)), "this GPU's architecture";
    library_missing: missing_runtime(), "could not find libcudart.so.13";
    lock_cycle: trace("trouble/lock_cycle_c.launch"), "2 threads";
    no_access: refused(), "Yama forbids it";
    no_cuda: ProcessScript::bare("launched").fact(json!({"identity": {"start_ticks": 1}})).answer(), "does not use CUDA";
    no_device: init(100, |it| it.module = None), "no GPU";
    no_driver: init(35, |it| it.driver.found = None), "driver 575.57.08";
    oom_livelock: trace("trouble/retry_c.launch"), "keeps retrying";
    orphan: orphan_worker(), "`kill 101`";
    out_of_memory: trace("trouble/garbage_exit_c.launch"), "128.0 MiB failed";
    polling: trace("trouble/polling_event_py.launch"), "cuEventQuery";
    process_stopped: trace("trouble/stopped_c.launch"), "kill -CONT";
    rank_absent: job(|it| _ = it.step_without(1)), "rank 1 never arrived";
    rank_dead: job(|it| _ = it.step_without(1).0[1].exit(libc::SIGKILL)), "rank 1 was killed by SIGKILL";
    rank_elsewhere: odd_stack(), "rank 0 is at another place";
    rank_slow: slow_rank(), "rank 1, which is slow";
    rank_unseen: job(|it| it.step_without(9).0.truncate(1)), "ranks 1, 2 were not traced";
    stale_lock: trace("trouble/stale_after_py.launch"), "baton";
    stub_driver: init(34, |it| it.driver.found.as_mut().unwrap().stub = true), "toolkit's stub";
    stuck_at_exit: job(|it| _ = it.each(|rank, it| _ = match rank { 0 => it.exit(0), _ => it.enter("ncclCommDestroy", &[(Communicator, WORLD)]) })),
        "rank 0 exited with status 0";
    stuck_call: process(|it| it.enter("cuEventCreate").wait(30)), "does not return: cuEventCreate";
    stuck_in_init: trace("trouble/stuck_init_c.launch"), "MPS";
    too_short: process(|it| it.enter("cuInit").wait(2)), "too short to call a stall";
    uninterruptible_sleep: trace("trouble/uninterruptible_c.launch"), "vfork";
    unmatched_free: process(|it| { it.0.call("cuMemFree_v2", &[(Address, 8)]); it }), "no traced call allocated";
    unset_event: user_event(), "user event 0x7";
    unversioned_driver_missing: trace("healthy/unversioned_driver_c.launch"), "libcuda.so cannot be found";
    waiting_for_input: trace("healthy/accept_c.attach"), "waiting for a request";
    waits_for_process: data_loader(), "its DataLoader worker";
    waits_for_rank: job(|it| _ = it.step_without(1)), "only waits: rank 1 never arrived";
}
