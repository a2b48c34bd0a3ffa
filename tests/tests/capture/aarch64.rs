//! What only tests/arm64/run.sh runs, in its emulated machine, besides the other capture tests.

use cuspy_tests::cli;
use serde_json::Value;

use crate::stacks::wait_for_hang;
use crate::support::*;

const ROOT: Backend = Backend::Ebpf;
const NOBODY: Backend = Backend::Ptrace;
/// Programs that hang, and their places.
const ENDLESS: [(&str, &str); 2] = [
    ("trouble/endless_work stream", "endless_work.c:"),
    ("trouble/endless_work.py stream", "endless_work.py:"),
];

/// Runs `cuspy why --json` with the back end left to it, and gives the first process and all that was printed.
fn why(run: &Run, words: &[std::ffi::OsString]) -> (Value, String) {
    let mut command = run.backend.command(cli::binary());
    let output = command
        .args(["why", "--json", "--stall", "8s", "-o"])
        .arg(&run.trace.0)
        .args(words)
        .output()
        .unwrap();
    let said = cli::shown(&output);
    (cli::json_lines(&output).pop().unwrap_or_else(|| panic!("{said}"))["processes"][0].take(), said)
}

#[track_caller]
fn assert_waits_for_the_device((process, said): (Value, String), place: &str) {
    let finding = &process["findings"][0];
    assert!(process["verdict"] == "blocked" && finding["cause"] == "device-work", "{said}");
    assert!(process["threads"][0]["stack"].to_string().contains(place), "{said}");
}

#[test]
#[ignore = "needs aarch64: make test-arm64"]
fn a_hung_program_gets_its_verdict_and_its_line_by_late_attach() {
    for (scenario, place) in ENDLESS {
        let run = Run::new(ROOT);
        let target = run.target(&mut run.scenario(scenario));
        wait_for_hang(&run);
        assert_waits_for_the_device(why(&run, &["-p".into(), target.pid().to_string().into()]), place);
        // run.sh opens it on the host.
        std::fs::copy(&run.trace.0, "/tmp/aarch64.cuspy").unwrap();
    }
}

#[test]
#[ignore = "needs aarch64: make test-arm64"]
fn without_root_a_process_is_judged_by_snapshots_that_reach_through_every_sleep() {
    let run = Run::new(NOBODY);
    let target = run.target(&mut run.scenario("trouble/lock_cycle plain"));
    let (process, said) = why(&run, &["-p".into(), target.pid().to_string().into()]);
    assert!(said.contains("using snapshots alone") && process["verdict"] == "deadlocked", "{said}");
    let snapshots = run.trace.so_far("snapshot");
    let threads = snapshots.iter().flat_map(|it| it["snapshot"]["threads"].as_array().unwrap());
    let stacks: Vec<_> = threads.map(|it| &it["stack"]).filter(|it| it.is_object()).collect();
    assert!(stacks.len() > 2 && stacks.iter().all(|it| it["complete"] == true), "{stacks:#?}");
    assert!(said.contains("lock_cycle.c:"), "{said}");
}

#[test]
#[ignore = "needs aarch64: make test-arm64"]
fn without_root_a_command_is_traced_in_process_down_to_the_running_kernel() {
    for (scenario, place) in ENDLESS {
        let flags = ["--kill", "--device-progress", "--"].map(Into::into);
        let (process, said) = why(&Run::new(NOBODY), &[&flags[..], &argv(scenario)].concat());
        assert!(said.contains(" has been running for "), "{said}");
        assert!(!process["threads"].to_string().contains("libcuspy"), "{said}");
        assert_waits_for_the_device((process, said), place);
    }
}

#[test]
#[ignore = "needs aarch64: make test-arm64"]
fn the_ptrace_back_end_declines_by_name() {
    let output = Run::new(Backend::Ptrace).launch("", "many_calls 1 1").output().unwrap();
    let said = cli::shown(&output);
    assert!(said.contains("the ptrace back end has not been ported to aarch64"), "{said}");
    assert!(!output.status.success(), "{said}");
}

#[test]
#[ignore = "needs aarch64: make test-arm64"]
fn nvidia_s_runtime_is_traced_with_its_arguments_and_python_s_line() {
    const SCRIPT: &str = "from ctypes import *\n\
        runtime = CDLL('/cuda/libcudart.so.13')\n\
        runtime.cudaMalloc(byref(c_void_p()), c_size_t(12345))\n";
    const INSUFFICIENT_DRIVER: i32 = 35;
    for backend in [ROOT, Backend::InProcess] {
        let run = Run::new(backend);
        let mut record = run.cuspy("record", "");
        run.start(record.args(["--", "python3", "-c", SCRIPT]).env_remove("LD_LIBRARY_PATH")).finish();
        let call = run.trace.calls().into_iter().find(|it| it.symbol == "cudaMalloc").unwrap();
        assert_eq!((call.args.bytes, call.result), (Some(12345), Some(INSUFFICIENT_DRIVER)));
        assert!(call.stack.iter().flatten().any(|it| it == "<string>:3 in <module>"), "{call:?}");
        assert_eq!(cli::why(&run.trace.0).0["processes"][0]["findings"][0]["cause"], "no-driver");
    }
}

#[test]
#[ignore = "needs aarch64: make test-arm64"]
fn nvidia_s_nccl_gives_its_counts_and_the_absent_rank() {
    const JOB: &str = "exec 3<&0; cd $CUSPY_SIM_FABRIC; for rank in 0 1 2; do \
        JOB_SIZE=3 JOB_RANK=$rank LD_PRELOAD=/sim/lib-full/libcudart.so.13:/cuda/libnccl.so.2 \
        LD_LIBRARY_PATH=/sim/lib-full:/sim/lib-nvml /sim/bin/nccl_job absent 1 <&3 & done; wait";
    let run = Run::new(ROOT);
    let mut launcher = ROOT.command("sh");
    launcher.args(["-c", JOB]).envs(cuspy_tests::nccl::SETTINGS).env("NCCL_SOCKET_IFNAME", "lo");
    let job = run.target(launcher.env("CUSPY_SIM_FABRIC", run.path("")));
    wait_until("every rank", || job.stdout().matches("ready").count() == 3);
    let (_, said) = why(&run, &["-p".into(), job.pid().to_string().into()]);
    let report = cli::why(&run.trace.0).0;
    assert!(report["jobs"][0]["cause"] == "rank-absent" && report["jobs"][0]["odd_ranks"][0] == 1, "{said}");
    let communicators = report["processes"].as_array().unwrap().iter().map(|it| &it["communicators"][0]);
    let counts =
        communicators.filter_map(|it| Some((it["rank"].as_u64()?, it["by_kind"]["ncclAllReduce"].as_u64()?)));
    let counts = Vec::from_iter(std::collections::BTreeMap::from_iter(counts).into_values());
    assert!(matches!(counts[..], [first, odd, last] if first == last && odd + 1 == first), "{said}");
}

#[test]
#[ignore = "needs aarch64: make test-arm64"]
fn nvidia_s_libraries_are_patched_whole() {
    const SCRIPT: &str = "from ctypes import *\n\
        CDLL('/cuda/libnccl-unchanged.so.2').ncclGroupStart()\n\
        CDLL('/cuda/libcudart.so.13').cudaDeviceSynchronize()\n";
    let run = Run::new(Backend::InProcess);
    let mut record = run.cuspy("record", "");
    run.start(record.args(["--", "python3", "-c", SCRIPT]).env("LD_LIBRARY_PATH", "/cuda")).finish();
    run.trace.facts().assert_nothing_missed();
    let symbols: Vec<_> = run.trace.calls().into_iter().map(|it| it.symbol).collect();
    assert!(
        ["ncclGroupStart", "cudaDeviceSynchronize"].iter().all(|it| symbols.contains(&it.to_string())),
        "{symbols:?}"
    );
}
