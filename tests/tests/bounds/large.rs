//! Very many call sites, names, streams and allocations. The trace must open, and still show what matters.

use std::fs;
use std::path::Path;
use std::process::Command;

use cuspy_tests::stress::{self, size};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

/// ptrace needs no privileges, but is too slow for the full size.
fn backend() -> Option<Backend> {
    Some(size(Backend::Ptrace, Backend::Ebpf)).filter(|backend| backend.is_available())
}

fn last_json(cuspy: &Running) -> Value {
    let output = cuspy.stdout();
    serde_json::from_str(output.lines().rfind(|line| line.starts_with('{')).expect("a line of JSON")).unwrap()
}

/// What `cuspy COMMAND --json TRACE` prints.
fn read(folder: &Folder, command: &str, trace: &Path, status: i32) -> Value {
    let mut cuspy = folder.start(Command::new(cli::binary()).args([command, "--json"]).arg(trace));
    assert_eq!(measured(&format!("{command} on the trace"), &mut cuspy), Some(status));
    assert_eq!(cuspy.stderr(), "");
    last_json(&cuspy)
}

#[track_caller]
fn assert_waits_for_the_culprit(diagnosis: &Value) {
    let process = &diagnosis["processes"][0];
    assert_eq!(process["verdict"], "blocked", "{process}");
    assert!(process["findings"][0].to_string().contains("culprit"), "{process}");
    assert_eq!(diagnosis["lost_events"], 0);
}

/// Runs `why` on `large MODE COUNT` until the hang, and checks its verdict and that of its trace. Gives the warnings,
/// and the trace's report.
fn diagnose(backend: Backend, flags: &[&str], mode: &str, count: u64) -> (String, Value) {
    let folder = Folder::new();
    let mut why = backend.cuspy("why");
    why.args(["--json", "--quiet", "--kill", "--stall", "2s", "-o", "trace"]).args(flags);
    let mut why =
        folder.start(why.arg("--").arg(Sim::get().bin("bounds/large")).args([mode, &count.to_string()]));
    assert_eq!(measured("the recorder", &mut why), Some(3));
    assert_waits_for_the_culprit(&last_json(&why));
    assert_waits_for_the_culprit(&read(&folder, "why", &folder.path("trace"), 3));
    (why.stderr(), read(&folder, "report", &folder.path("trace"), 0))
}

fn launches(report: &Value) -> u64 {
    let mut functions = report["calls"].as_array().unwrap().iter();
    functions.find(|row| row["name"] == "cuLaunchKernel").unwrap()["count"].as_u64().unwrap()
}

fn many_call_sites(mode: &str, count: u64) {
    let Some(backend) = backend() else { return };
    let (warnings, report) = diagnose(backend, &["--stacks", "all"], mode, count);
    assert!(report["memory"].to_string().contains("leak_at_the_end"), "{}", report["memory"]);
    let notices =
        warnings.matches("65536 call sites, so further ones are summed up by their innermost 8 frames");
    assert_eq!(notices.count(), usize::from(stress::is_on()), "{warnings}");
}

#[test]
fn a_leak_after_many_call_sites_has_its_site() {
    many_call_sites("sites", size(300, 50_000));
}

#[test]
fn a_leak_after_many_deep_call_sites_has_its_site() {
    many_call_sites("deep-sites", size(300, 36_000));
}

#[test]
fn streams_that_are_never_destroyed() {
    let Some(backend) = backend() else { return };
    let count = size(1000, 40_000);
    let (warnings, report) = diagnose(backend, &[], "streams", count);
    assert_eq!((&*warnings, launches(&report)), ("", count + 1));
}

#[test]
fn kernels_that_all_have_different_names() {
    let Some(backend) = backend() else { return };
    let count = size(500, 100_000);
    let (warnings, report) = diagnose(backend, &[], "names", count);
    assert_eq!((&*warnings, launches(&report)), ("", count + 1));
}

#[test]
fn a_checkpoint_of_many_allocations_opens() {
    let Some(backend) = backend() else { return };
    let (folder, count) = (Folder::new(), size(2000, 600_000));
    let mut watch = backend.cuspy("watch");
    watch.args(["--kill", "--stall", "1s", "--keep", "1s", "--keep-bytes", "4KiB", "-o", "traces", "--"]);
    let mut watch =
        folder.start(watch.arg(Sim::get().bin("bounds/large")).args(["allocations", &count.to_string()]));
    watch.wait_for_output("allocated by ");
    let pid = watch.stdout().split_whitespace().last().unwrap().parse().unwrap();
    // By the time of the stall, every allocation is older than what is kept in full.
    std::thread::sleep(std::time::Duration::from_secs(4));
    signal(pid, Signal::SIGUSR2);
    watch.wait_for_output("cuspy: wrote ");
    // The simulated GPU keeps its blocks in the target's own memory.
    measured_alone("the recorder", &watch);
    watch.signal(Signal::SIGINT);
    watch.wait();

    let files = fs::read_dir(folder.path("traces")).unwrap().map(|entry| entry.unwrap().path());
    let trace = files.filter(|path| path.extension().unwrap() == "cuspy").min().unwrap();
    assert!(cli::calls(&trace).iter().all(|call| call["name"] != "cuMemAlloc"));
    let diagnosis = read(&folder, "why", &trace, 3);
    assert_waits_for_the_culprit(&diagnosis);
    assert_eq!(diagnosis["processes"][0]["held_bytes"], count * 512);
}

#[test]
fn frees_from_several_threads_all_match() {
    let Some(backend) = backend() else { return };
    let (folder, rounds) = (Folder::new(), size("500", "5000"));
    let mut why = backend.cuspy("why");
    let mut why =
        folder.start(why.args(["--json", "--"]).arg(Sim::get().bin("bounds/threaded_frees")).arg(rounds));
    assert_eq!(measured("the recorder", &mut why), Some(0));
    let process = &last_json(&why)["processes"][0];
    assert_eq!((&process["verdict"], &process["held_bytes"]), (&"finished".into(), &0.into()));
    assert_eq!(process["findings"].as_array().unwrap().len(), 1, "{process}");
}
