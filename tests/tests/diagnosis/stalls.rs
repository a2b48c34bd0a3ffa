//! A launched command's stall is reported as it begins, and taken back when it ends.

use std::process::Command;

use cuspy_tests::cli::{self, Backend};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{LAUNCHED, Target, Trial, Way, each};

#[test]
fn a_slow_synchronise_is_reported_and_taken_back() {
    each(&LAUNCHED, |way| {
        let trial = Trial::new(way, "slow_sync 6");
        let output = trial.why().arg("--").args(&trial.argv).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let at = |word| text.find(word).unwrap_or_else(|| panic!("no {word}: {}", cli::shown(&output)));
        assert!([at("BLOCKED"), at("solve"), at("RESUMED"), at("FINISHED")].is_sorted(), "{text}");
        assert_eq!((text.matches("BLOCKED").count(), output.status.code()), (1, Some(0)), "{text}");
    });
}

#[test]
fn in_json_each_change_is_a_line() {
    each(&LAUNCHED, |way| {
        let trial = Trial::new(way, "slow_sync 6");
        let output = trial.why().args(["--json", "--"]).args(&trial.argv).output().unwrap();
        let lines = cli::json_lines(&output);
        let verdicts: Vec<_> = lines.iter().map(|line| &line["processes"][0]["verdict"]).collect();
        // On a slow machine the program may be over before cuspy has seen it resume.
        assert!(
            verdicts == ["blocked", "progressing", "finished"] || verdicts == ["blocked", "finished"],
            "{verdicts:?}"
        );
        assert_eq!(trial.answer(output).status, 0);
    });
}

#[test]
fn a_stalled_process_that_is_killed_has_not_resumed() {
    each(&LAUNCHED, |way| {
        let trial = Trial::new(way, "trouble/endless_work stream");
        let mut why = trial.why();
        why.args(["--json", "--"]).args(&trial.argv);
        let mut running = Target::spawn(why);
        let mut report = || {
            let line = std::iter::repeat_with(|| running.line()).find(|line| line.starts_with('{')).unwrap();
            serde_json::from_str::<serde_json::Value>(&line).unwrap()["processes"][0].take()
        };
        kill(Pid::from_raw(report()["pid"].as_i64().unwrap() as i32), Signal::SIGKILL).unwrap();
        let last = report();
        assert_eq!((&last["verdict"], &last["exited"]), (&"blocked".into(), &true.into()), "{last}");
        assert_eq!(running.child.wait().unwrap().code(), Some(3));
    });
}

#[test]
fn a_stall_that_cannot_be_told_from_work_gets_one_notice() {
    let trial = Trial::new(Way::Launch(Backend::Ptrace), "trouble/python_wait.py endless_regex");
    let answer = trial.why().args(["--json", "--kill", "--duration", "10", "--"]).args(&trial.argv).output();
    let lines = cli::json_lines(&answer.unwrap());
    let causes: Vec<_> = lines.iter().map(|line| &line["processes"][0]["findings"][0]["cause"]).collect();
    // The second line is the report at the end.
    assert_eq!(causes, ["host-spin", "host-spin"]);
}

#[test]
fn the_exit_status_can_be_the_commands() {
    let status = |flags: &[&str], line| {
        let trial = Trial::new(Way::Launch(Backend::Ptrace), line);
        trial.why().args(flags).arg("--").args(&trial.argv).output().unwrap().status.code().unwrap()
    };
    let (crash, hang) = ("trouble/dead_context illegal exit", "trouble/endless_work stream");
    assert_eq!(status(&[], crash), 3);
    assert_eq!(status(&["--exit-status", "command"], crash), 1);
    assert_eq!(status(&["--exit-status", "command", "--kill"], hang), 3);

    let without = Command::new(cli::binary()).args(["why", "--exit-status", "command", "a.cuspy"]).output();
    let without = without.unwrap();
    assert!(without.status.code() == Some(2) && cli::shown(&without).contains("needs a command"));
}
