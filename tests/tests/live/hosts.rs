//! `--match`, and `why --on` through a launcher that stays on this host.

use std::process::{Command, Output, Stdio};

use cuspy_tests::cli::{self, json_lines, shown};
use cuspy_tests::sim::Sim;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::running::{Running, eventually};

/// A stuck process, and a word that only its command line has.
fn stuck() -> (Running, String) {
    let word =
        format!("marked-{}-{:?}", std::process::id(), std::thread::current().id()).replace(['(', ')'], "");
    let mut command = Sim::get().command("trouble/lock_cycle");
    command.args(["plain", &word]);
    let mut running = Running::spawn(command, |_| {});
    assert_eq!(running.line(), "ready");
    (running, word + "$")
}

fn why(arguments: &[&str]) -> Output {
    Command::new(cli::binary()).args(["why", "--json", "--stall", "1s"]).args(arguments).output().unwrap()
}

/// Each listed process with its verdict.
fn verdicts(output: &Output) -> Value {
    let report = json_lines(output).pop().unwrap_or_else(|| panic!("{}", shown(output)));
    report["processes"].as_array().unwrap().iter().map(|it| json!([it["pid"], it["verdict"]])).collect()
}

#[test]
fn a_pattern_finds_the_process_and_neither_the_asker_nor_a_bystander() {
    let (running, pattern) = stuck();
    let mut pager = Command::new("sh");
    pager.args(["-c", "echo ready; read line", pattern.trim_end_matches('$')]);
    let mut bystander = Running::spawn(pager, |_| {});
    assert_eq!(bystander.line(), "ready");
    assert_eq!(verdicts(&why(&["--match", &pattern])), json!([[running.child.id(), "deadlocked"]]));

    let unmatched = shown(&why(&["--match", &format!("no-{}", pattern.trim_end_matches('$'))]));
    assert!(
        unmatched.starts_with("exit status: 1") && unmatched.contains("no process's command line"),
        "{unmatched}"
    );
}

#[test]
fn each_host_that_fails_is_named_and_the_rest_are_judged() {
    let ((running, pattern), folder) = (stuck(), cli::scratch());
    let launcher = r#"sh -c 'case $0 in
        up) echo "Last login: today"; "$@"; exit 1 ;;
        alias) exec "$@" ;;
        short) "$@" | head -c -40 ;;
        down*) echo "Banner" >&2; echo "no route to $0" >&2; exit 255 ;;
        silent) exec sleep 60 ;;
        deaf) exec "$@" </dev/null ;;
        bare) sed "s|^cuspy=[^;]*|cuspy=/none; PATH=/none|" | "$@" ;;
        chatty) exec yes ;;
        cut) "$@" >/dev/null; echo "connection lost" >&2; exit 1 ;;
    esac' {}"#;
    let (hosts, kept) =
        ("down[1-3],silent,up,alias,short,deaf,bare,chatty,cut", folder.path().join("new/traces"));
    let output = why(&["--on", hosts, "--via", launcher, "--match", &pattern, "-o", kept.to_str().unwrap()]);
    assert_eq!(
        (verdicts(&output), output.status.code()),
        (json!([[running.child.id(), "deadlocked"]]), Some(3))
    );
    let report = json_lines(&output).remove(0);
    let spots =
        report["blind_spots"].as_array().unwrap().iter().filter(|spot| spot["cause"] == "host-unseen");
    let said: Vec<_> = spots.map(|spot| spot["summary"].as_str().unwrap()).collect();
    let expected = [
        "down1, down2, down3 were not seen: no route to down1",
        "silent was not seen: it did not answer within 5.0 s",
        "deaf was not seen: it sent no trace",
        "bare was not seen: cuspy is neither at",
        "chatty was not seen: it sent something that is no trace",
        "short was not seen: its trace is cut short",
        "cut was not seen: connection lost",
    ];
    assert_eq!(said.len(), expected.len(), "{said:#?}");
    expected
        .iter()
        .for_each(|start| assert!(said.iter().any(|it| it.starts_with(start)), "no `{start}` in {said:#?}"));

    let names: Vec<_> = kept.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names, ["up.cuspy"]);
    assert_eq!(verdicts(&why(&[kept.to_str().unwrap()])), verdicts(&output));
}

#[test]
fn ctrl_c_ends_the_look_and_the_hosts_that_have_answered_are_judged() {
    let ((running, pattern), folder) = (stuck(), cli::scratch());
    let launcher = r#"sh -c 'trap "" INT; [ $0 = up ] && exec "$@"; touch reached; exec sleep 600' {}"#;
    let mut why = Command::new(cli::binary());
    why.args([
        "why",
        "--json",
        "--stall=1s",
        "--on=up,slow,never",
        "--fan-out=1",
        "--via",
        launcher,
        "--match",
        &pattern,
    ]);
    let why = why.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the second host", || folder.path().join("reached").exists());
    kill(Pid::from_raw(why.id().cast_signed()), Signal::SIGINT).unwrap();
    let output = why.wait_with_output().unwrap();
    assert_eq!(verdicts(&output), json!([[running.child.id(), "deadlocked"]]));
    assert!(
        shown(&output).contains("slow, never were not seen: cuspy was interrupted"),
        "{}",
        shown(&output)
    );
}

#[test]
fn ptrace_is_refused_under_slurm_and_a_hosts_warning_is_passed_on() {
    let refusal = shown(&why(&["--slurm", "1", "--backend", "ptrace"]));
    assert!(refusal.starts_with("exit status: 1") && refusal.contains("not safe with --slurm"), "{refusal}");
    let (_running, pattern) = stuck();
    let said = shown(&why(&[
        "--on",
        "a",
        "--via",
        "env HOST={}",
        "--match",
        &pattern,
        "--calls",
        "default,cuNothing",
    ]));
    assert!(said.contains("cuspy: warning: a: --calls cuNothing matches no"), "{said}");
}

#[test]
fn no_more_hosts_than_the_fan_out_are_reached_at_once() {
    let folder = cli::scratch();
    let launcher = format!(
        "sh -c 'cd {} && mkdir turn || echo $0 >>overlaps; sleep 0.1; echo $0 >>reached; rmdir turn; exit 1' {{}}",
        folder.path().display()
    );
    let output = why(&["--on", "n[1-4]", "--via", &launcher, "--match", "unused", "--fan-out", "1"]);
    assert!(shown(&output).starts_with("exit status: 1") && shown(&output).contains("no host sent a trace"));
    assert_eq!(std::fs::read_to_string(folder.path().join("reached")).unwrap(), "n1\nn2\nn3\nn4\n");
    assert!(!folder.path().join("overlaps").exists());
}

#[test]
fn bad_flags_are_refused_before_any_host_is_reached() {
    for (arguments, words) in [
        (&["--on=-oProxyCommand=true", "--match", "x"][..], "not the name of a host"),
        (&["--on", "a"], "required"),
        (&["--on", "a", "-p", "1"], "cannot be used"),
        (&["--on", "a", "--match", "x", "--via", "true"], "put {}"),
        (&["--via", "true {}", "--match", "x"], "--on"),
        (&["--match", "("], "unclosed group"),
        (&["--match", ""], "the pattern is empty"),
        (&["--slurm", "1;id"], "a job's id"),
    ] {
        let said = shown(&why(arguments));
        assert!(said.starts_with("exit status: 2") && said.contains(words), "{arguments:?}: {said}");
    }
}
