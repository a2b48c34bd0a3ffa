//! The flight recorder, left on jobs that work, hang, fail and end.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use cuspy::file::Reader;
use cuspy::timeline::Timeline;
use serde_json::Value;

use crate::support::*;

const TRACES: &str = "cuspy_traces_total";
const STALLED: &str = "cuspy_process_stalled_seconds";
/// Appends the hook's variables to a file, in one write.
const NOTE_VARIABLES: &str = "env | grep ^CUSPY_ > hook.$$ && cat hook.$$ >> hook";

fn variables(scene: &Scene) -> BTreeMap<String, String> {
    let text = wait_for("the hook", || Some(scene.read("hook")).filter(|text| text.ends_with('\n')));
    text.lines()
        .map(|line| line.split_once('=').unwrap())
        .map(|(name, it)| (name.into(), it.into()))
        .collect()
}

fn play(trace: &Path) -> Timeline {
    let mut reader = Reader::new(File::open(trace).unwrap()).unwrap();
    let mut timeline = Timeline::new(reader.header().clone());
    while let Some(event) = reader.next_event().unwrap() {
        timeline.apply(&event);
    }
    timeline
}

/// Asks for a trace, and plays it.
fn request(scene: &Scene, recorder: &Recorder) -> Timeline {
    let before = recorder.value(TRACES);
    recorder.running.signal(Signal::SIGUSR1);
    recorder.wait_for_value(TRACES, before + 1.0);
    play(scene.stored("cuspy").last().unwrap())
}

fn a_late_hang_gives_one_trace(backend: Backend) {
    let scene = Scene::new();
    let mut command = watch(backend, "--stall 2s --keep 1s");
    let job = Sim::get().bin("long_job");
    let mut recorder = scene.record(command.args(["--on-stall", NOTE_VARIABLES, "--"]).arg(job));
    let pid = recorder.progressing(1)[0];
    // A step takes 20 ms or more, so the allocation is then older than the 5 s that are kept.
    recorder.wait_for_value("cuspy_process_launches_total", 250.0);
    assert!(scene.stored("cuspy").is_empty());

    signal(pid, TOGGLE_HANG);
    recorder.wait_for_value(TRACES, 1.0);
    recorder.wait_for_value(STALLED, recorder.value(STALLED) + 5.0);
    let hook = variables(&scene);
    let [trace] = &scene.stored("cuspy")[..] else { panic!("{:?}", scene.stored("cuspy")) };
    assert_eq!(scene.read("hook").matches("CUSPY_TRACE=").count(), 1);
    assert_eq!(trace.metadata().unwrap().mode() & 0o777, 0o600);

    let calls = cli::calls(trace);
    assert!(
        calls.iter().any(|call| call["name"] == "cudaLaunchKernel" && call["args"]["kernel"].is_string())
    );
    assert!(calls.iter().all(|call| call["name"] != "cudaMalloc"));
    let (verdict, status) = cli::why(trace);
    let process = &verdict["processes"][0];
    assert_eq!(
        (status, &process["verdict"], &process["held_bytes"]),
        (3, &"blocked".into(), &(3u64 << 30).into())
    );
    let text = fs::read_to_string(&hook["CUSPY_VERDICT_FILE"]).unwrap();
    for part in ["BLOCKED", "after allocating 3.0 GiB", "load_model", "cudaEventSynchronize", "update"] {
        assert!(text.contains(part) && recorder.running.stdout().contains(part), "{part}: {text}");
    }
    let live: Value = serde_json::from_slice(&fs::read(&hook["CUSPY_JSON_FILE"]).unwrap()).unwrap();
    assert_eq!(live, verdict);
    let told =
        ["TRIGGER", "VERDICT", "PID", "CAUSE", "TRACE"].map(|name| &hook[&format!("CUSPY_{name}")][..]);
    let cause = process["findings"][0]["cause"].as_str().unwrap();
    assert_eq!(told, ["stall", "blocked", &pid.to_string(), cause, trace.to_str().unwrap()]);

    let run = |arguments: &str| {
        cli::shown(&Command::new(cli::binary()).args(arguments.split(' ')).arg(trace).output().unwrap())
    };
    assert!(run("report --table memory").contains("load_model"));
    assert!(run("export -o -").contains(r#""name":"cudaEventSynchronize (never returned)""#));
    assert!(run("replay").contains("the trace starts from a checkpoint"));
    assert!(run("replay --at 1ms").contains("only the time after"));

    // Once it has recovered, the next hang is another incident.
    signal(pid, TOGGLE_HANG);
    recorder.progressing(1);
    signal(pid, TOGGLE_HANG);
    recorder.wait_for_value(TRACES, 2.0);
    signal(pid, TOGGLE_HANG);
    recorder.running.finish();
    assert_eq!(["cuspy", "txt", "json", "part"].map(|it| scene.stored(it).len()), [2, 2, 2, 0]);
}

#[test]
fn a_late_hang_gives_one_trace_with_ebpf() {
    if Backend::Ebpf.is_available() {
        a_late_hang_gives_one_trace(Backend::Ebpf);
    }
}

#[test]
fn a_late_hang_gives_one_trace_with_ptrace() {
    a_late_hang_gives_one_trace(Backend::Ptrace);
}

#[test]
fn a_stall_that_may_be_healthy_gives_a_trace_and_no_hook() {
    let scene = Scene::new();
    let mut command = watch(Backend::Ptrace, "--stall 1s --kill");
    command.args(["--on-stall", NOTE_VARIABLES, "--"]);
    let recorder =
        scene.record(command.args(Sim::get().scenario("trouble/python_wait.py")).arg("endless_regex"));
    recorder.wait_for_value(TRACES, 1.0);
    let (verdict, status) = cli::why(&scene.stored("cuspy")[0]);
    assert_eq!((status, &verdict["processes"][0]["findings"][0]["cause"]), (4, &"host-spin".into()));
    assert_eq!((recorder.value("cuspy_incidents_total"), &scene.read("hook")[..]), (0.0, ""));
}

#[test]
fn a_traces_checkpoint_keeps_what_was_read_from_python() {
    let scene = Scene::new();
    let mut command = watch(Backend::Ptrace, "--stall 1s --keep 1s --kill --");
    let recorder =
        scene.record(command.args(Sim::get().scenario("trouble/python_wait.py")).arg("rlock_cycle"));
    recorder.wait_for_value(STALLED, 8.0);
    request(&scene, &recorder);
    let (verdict, _) = cli::why(scene.stored("cuspy").last().unwrap());
    let process = &verdict["processes"][0];
    assert_eq!([&process["verdict"], &process["threads"][1]["name"]], ["deadlocked", "compactor"]);
}

#[test]
fn a_fatal_error_gives_a_trace_and_odd_names_stay_text() {
    let scene = Scene::new();
    let hook = format!(r#"echo $CUSPY_NAME "$CUSPY_SUMMARY" $CUSPY_NEXT_STEP; {NOTE_VARIABLES}"#);
    let mut command = watch(Backend::Ptrace, "--stall 1m");
    let mut recorder =
        scene.record(command.args(["--on-stall", &hook, "--"]).arg(scene.odd_job()).arg(ODD_KERNEL));
    let pid = recorder.progressing(1)[0];
    let label = ODD_NAME_SHOWN.replace('\\', r"\\").replace('"', "\\\"");
    let series = format!("cuspy_process_held_bytes{{pid=\"{pid}\",name=\"{label}\"}}");
    assert_eq!(recorder.value(&series), (3u64 << 30) as f64, "{}", recorder.metrics());

    signal(pid, RUIN_CONTEXT);
    recorder.running.exits_with(1);
    let (hook, traces) = (variables(&scene), scene.stored("cuspy"));
    let told = ["TRIGGER", "CAUSE", "NAME"].map(|name| &hook[&format!("CUSPY_{name}")][..]);
    assert_eq!((told, traces.len()), (["error", "dead-context", ODD_NAME_SHOWN], 1));
    assert!(traces[0].to_str().unwrap().ends_with(&format!("-error-{pid}.cuspy")));
    let text = fs::read_to_string(&hook["CUSPY_VERDICT_FILE"]).unwrap();
    assert!(text.starts_with(ODD_NAME_SHOWN) && text.contains(ODD_KERNEL_SHOWN), "{text}");
    let all = [text, scene.read("hook"), recorder.running.stdout(), recorder.running.stderr()].concat();
    assert!(!all.contains('\x1b') && !scene.path("x").exists());
}

#[test]
fn a_crash_loop_is_counted_and_does_not_fill_the_quota() {
    let scene = Scene::new();
    let mut command = watch(Backend::Ptrace, "--stall 2s --");
    command.args(["sh", "-c", r#"while read -r line; do "$0" illegal exit; done; true"#]);
    let mut recorder = scene.record(command.arg(Sim::get().bin("trouble/dead_context")));
    for crashes in 1..=12 {
        recorder.running.send("\n");
        recorder.wait_for_value(r#"cuspy_incidents_total{trigger="error"}"#, crashes.into());
    }
    recorder.running.finish();
    assert!(
        (10..12).contains(&scene.stored("cuspy").len())
            && recorder.running.stderr().contains("gets no trace")
    );
}

#[test]
fn requests_give_traces_with_stacks_within_the_quota() {
    let scene = Scene::new();
    let mut command = watch(Backend::Ptrace, "--stall 1m --quota 48KiB --on-stall false --");
    let mut recorder = scene.record(command.arg(Sim::get().bin("long_job")));
    let pid = recorder.progressing(1)[0];
    fs::write(scene.path("traces/mine.txt"), [0; 100_000]).unwrap();
    while !recorder.running.stderr().contains("to stay within --quota") {
        let timeline = request(&scene, &recorder);
        assert_eq!(timeline.process(pid).unwrap().ledger.held(), 3 << 30);
        let files = ["cuspy", "txt", "json"].map(|extension| scene.stored(extension)).concat();
        let used: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
        assert!((100_001..=100_000 + (48 << 10)).contains(&used), "{used}");
    }
    wait_until("a trace with stacks", || {
        let latest = request(&scene, &recorder).process(pid).unwrap().observed.latest.clone();
        latest.is_some_and(|snapshot| snapshot.threads.iter().any(|thread| thread.stack.is_some()))
    });
    // SIGUSR1 would have killed the job, and a request is not a stall.
    recorder.running.finish();
    assert!(!recorder.running.stderr().contains("--on-stall"));
}

#[test]
fn ranks_that_hang_together_share_a_trace_and_a_slow_hook_is_killed() {
    let scene = Scene::new();
    let script = r#"exec 3<&0; for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 "$0" <&3 & done; wait"#;
    let mut command = watch(Backend::Ptrace, "--stall 2s --hook-timeout 5s --json");
    command.args(["--on-stall", &format!("{NOTE_VARIABLES}; sleep 300"), "--", "sh", "-c", script]);
    let recorder = scene.record(command.arg(Sim::get().bin("long_job")));
    let pids = recorder.progressing(3);
    pids.iter().for_each(|&pid| signal(pid, TOGGLE_HANG));
    recorder.wait_for_value(r#"cuspy_processes{verdict="blocked"}"#, 3.0);
    recorder.wait_for_value("cuspy_hook_failures_total", 1.0);
    recorder.wait_for_value(TRACES, 1.0);
    assert!(recorder.metrics().contains(r#"name="long_job",rank="2""#));
    assert_eq!(scene.stored("cuspy").len(), 1);
    let hook = variables(&scene);
    assert!(hook["CUSPY_PIDS"].starts_with(&hook["CUSPY_PID"]) && !hook["CUSPY_RANK"].is_empty());
    wait_until("the warning", || recorder.running.stderr().contains("the command was killed after 5.0 s"));
    assert_eq!(recorder.running.stdout().matches(r#"{"schema":1,"#).count(), 1);
}

#[test]
fn a_collective_that_waits_for_one_rank_is_blamed_on_that_from_the_checkpoint() {
    let scene = Scene::new();
    let script = r#"for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 "$0" absent 1 & done; wait"#;
    let mut command = watch(Backend::Ptrace, "--stall 3s --keep-bytes 4KiB");
    command.env("CUSPY_SIM_JOB", scene.path("job")).env(cuspy_tests::sim::DEVICES_ENV, "3");
    command.args(["--on-stall", NOTE_VARIABLES, "--", "sh", "-c", script]).arg(Sim::get().bin("job"));
    let recorder = scene.record(&mut command);
    let hook = variables(&scene);
    recorder.wait_for_value(r#"cuspy_processes{verdict="blocked"}"#, 3.0);
    assert_eq!((recorder.value("cuspy_incidents_total"), &hook["CUSPY_RANK"][..]), (1.0, "1"));
    drop(recorder);

    let trace = Path::new(&hook["CUSPY_TRACE"]);
    assert!(cli::calls(trace).iter().all(|call| call["name"] != "ncclCommInitRank"));
    assert_eq!(cli::why(trace).0["jobs"][0]["odd_ranks"], serde_json::json!([1]));
}

/// The namespace keeps cuspy to this test's own processes.
#[test]
fn on_a_node_only_the_job_that_hangs_is_an_incident() {
    if !Backend::Ebpf.is_available() {
        return;
    }
    let scene = Scene::new();
    let script = r#"exec 3<&0
        "$BIN/healthy/idle_server" accept 300 &
        { read -r line; exec "$BIN/long_job"; } <&3 & job=$!
        { until [ -e hang ]; do sleep 0.1; done; kill -USR2 $job; } &
        exec "$@""#;
    let (inner, mut command) = (watch(Backend::Ebpf, "--all --stall 2s"), Backend::Ebpf.command("unshare"));
    command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"]);
    command.arg(inner.get_program()).args(inner.get_args()).env("BIN", Sim::get().root().join("bin"));
    let mut recorder = scene.record(&mut command);
    recorder.wait_for_value(r#"cuspy_processes{verdict="idle"}"#, 1.0);
    recorder.running.send("\n");
    let pid = recorder.progressing(1)[0];
    fs::write(scene.path("hang"), "").unwrap();
    recorder.wait_for_value(TRACES, 1.0);
    recorder.wait_for_value(STALLED, recorder.value(STALLED) + 2.0);
    let [trace] = &scene.stored("cuspy")[..] else { panic!("{:?}", scene.stored("cuspy")) };
    assert!(trace.to_str().unwrap().ends_with(&format!("-stall-{pid}.cuspy")));
    let verdict = cli::why(trace).0;
    let verdicts: Vec<_> = verdict["processes"].as_array().unwrap().iter().map(|it| &it["verdict"]).collect();
    assert_eq!(verdicts, ["blocked", "idle"]);
}

#[test]
fn ended_processes_are_forgotten_with_their_names_and_sites() {
    let scene = Scene::new();
    let script = r#"while read -r n; do cp "$0" job$n; ./job$n && echo "done $n"; done"#;
    let mut command = watch(Backend::Ptrace, "--stall 1s --keep 1s");
    let mut recorder =
        scene.record(command.args(["--", "sh", "-c", script]).arg(Sim::get().bin("brief_job")));
    recorder.running.send("1\n2\n3\n4\n5\n");
    recorder.running.wait_for_output("done 5");
    // A trace has what the live timeline has. Once the window has passed, that also goes for the checkpoint.
    let mut last = 0.0;
    wait_until("all to be forgotten", || {
        let now = recorder.value("cuspy_judged_timestamp_seconds");
        std::mem::replace(&mut last, now) != now && {
            let timeline = request(&scene, &recorder);
            let (names, sites) = timeline.dictionary.ids();
            timeline.calls > 0 && timeline.processes().count() == 1 && names.count() + sites.count() == 0
        }
    });
    assert!(!recorder.metrics().contains("name=\"job"));

    // The same program gets its call site back.
    recorder.running.send("5\n");
    wait_until("a new name and site", || {
        let timeline = request(&scene, &recorder);
        let is_named = |process: &cuspy::timeline::Process| {
            let site = timeline.dictionary.site(process.ledger.last.as_ref()?.site);
            site.and(timeline.dictionary.name(process.streams.last_launch.as_ref()?.name)).map(drop)
        };
        timeline.processes().any(|process| is_named(process).is_some())
    });
}

#[test]
fn a_folder_that_is_lost_is_a_warning_and_bad_settings_start_nothing() {
    let scene = Scene::new();
    let mut recorder = scene.record(watch(Backend::Ptrace, "--stall 1m --").arg(Sim::get().bin("long_job")));
    fs::remove_dir(scene.path("traces")).unwrap();
    fs::write(scene.path("traces"), "").unwrap();
    recorder.running.signal(Signal::SIGUSR1);
    recorder.running.wait_for_output("it is a file. Name a folder. Still watching");
    assert_eq!(recorder.value("cuspy_trace_failures_total"), 1.0);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (flags, status, message) in [
        (["-o", "traces"], 1, "cannot write traces to traces: it is a file"),
        (["--listen", &port], 1, "cannot listen on 127.0.0.1:"),
        (["--listen", "node7"], 2, "expected a port"),
        (["--quota", "1"], 2, "at least 4KiB"),
    ] {
        let mut refused =
            scene.start(Command::new(cli::binary()).arg("watch").args(flags).args(["--", "touch", "x"]));
        refused.exits_with(status);
        assert!(refused.stderr().contains(message) && !scene.path("x").exists());
    }

    fs::remove_file(scene.path("traces")).unwrap();
    request(&scene, &recorder);
    recorder.running.finish();
}

#[test]
fn an_output_that_nobody_reads_holds_up_no_trace() {
    use std::io::Write;
    use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

    let (scene, plain) = (Scene::new(), watch(Backend::Ptrace, "-- sh -c"));
    nix::unistd::mkfifo(&scene.path("full"), nix::sys::stat::Mode::empty()).unwrap();
    std::fs::set_permissions(scene.path("full"), PermissionsExt::from_mode(0o666)).unwrap();
    let mut options = std::fs::OpenOptions::new();
    let mut pipe =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(scene.path("full")).unwrap();
    while pipe.write(&[0; 4096]).is_ok() {}

    let mut command = Backend::Ptrace.command("sh");
    command.args(["-c", r#"exec "$@" >full"#, "sh"]).arg(plain.get_program()).args(plain.get_args());
    let recorder = scene.record(command.arg(r#"exec "$0" >/dev/null"#).arg(Sim::get().bin("long_job")));
    recorder.progressing(1);
    for traces in 1..=4 {
        recorder.running.signal(Signal::SIGUSR1);
        recorder.wait_for_value(TRACES, traces.into());
    }
}
