//! `--device-progress`: the verdict names the work that runs, and the program notices nothing.

use std::process::Command;

use cuspy_tests::call_log;
use cuspy_tests::cli::{self, Backend, shown};

use crate::support::{Answer, Trial, Way};

const FLAGS: [&str; 2] = ["--device-progress", "--kill"];

fn trial(mode: &str) -> Trial {
    let trial = Trial::new(Way::Launch(Backend::InProcess), &format!("trouble/queued_work {mode}"));
    let log = trial.expand("@/log");
    trial.env(call_log::ENV, log)
}

fn summary(answer: &Answer) -> &str {
    answer.json["processes"][0]["findings"][0]["summary"].as_str().unwrap()
}

#[test]
fn the_summary_names_what_runs_and_not_the_oldest_launch() {
    let cases = [
        ("stuck", ("blocked", "device-work"), "culprit has been running for", "and then 20 later operations"),
        (
            "joined",
            ("blocked", "device-work"),
            "culprit has been running for",
            "and then 20 later operations",
        ),
        ("copy", ("livelocked", "polling"), "culprit has been running for", "and then 40 later operations"),
        (
            "value",
            ("blocked", "device-work"),
            "cuStreamWaitValue32 has been next on its stream",
            "no kernel is running",
        ),
    ];
    std::thread::scope(|scope| {
        for (mode, (verdict, cause), lead, detail) in cases {
            scope.spawn(move || {
                let answer = trial(mode).launch(&FLAGS);
                answer.is(verdict, cause, &[detail]);
                assert!(summary(&answer).starts_with(lead), "{mode}: {}", answer.text);
            });
        }
    });
}

#[test]
fn a_wait_behind_more_work_than_is_remembered_is_left_to_finish() {
    for flags in [&FLAGS[..], &["--kill"]] {
        trial("deep").launch(flags).is("finished", "exited", &["status 0"]);
    }
}

#[test]
fn another_stream_s_markers_do_not_hide_a_hang_in_work_that_is_only_counted() {
    trial("beside").launch(&FLAGS).is("blocked", "device-work", &["not known to have finished"]);
}

#[test]
fn a_queue_that_drains_is_progressing_and_its_timeline_shows_when_work_finished() {
    let trial = trial("draining");
    trial.launch(&FLAGS).is("finished", "exited", &["status 0"]);
    let exported =
        Command::new(cli::binary()).args(["export", "-o", "-"]).arg(trial.trace()).output().unwrap();
    let events: Vec<serde_json::Value> = serde_json::from_slice::<serde_json::Value>(&exported.stdout)
        .map(|json| json.get("traceEvents").unwrap_or(&json).as_array().unwrap().clone())
        .unwrap();
    let spans: Vec<_> = events.iter().filter(|event| event["args"]["proven_by"] == "the device").collect();
    // A busy machine may see several launches finish at once.
    assert!(
        spans.len() >= 10 && spans.iter().all(|span| span["name"].as_str().unwrap().starts_with("before")),
        "{spans:?}"
    );

    let mut early = Backend::InProcess.cuspy("why");
    early.args(FLAGS).args(["--json", "--stall", "1", "--duration", "2", "--force", "-o"]).arg(trial.trace());
    let output = early.arg("--").args(&trial.argv).output().unwrap();
    trial.answer(output).is("progressing", "cuda-progress", &["before"]);
}

#[test]
fn captures_resets_and_faults_go_as_they_would_and_the_agent_s_calls_are_not_traced() {
    for (mode, markers) in [("graph", 2), ("reset", 43), ("fault", 0)] {
        let trial = trial(mode);
        let mut record = Backend::InProcess.cuspy("record");
        record.args(["--device-progress", "--calls", "all", "--quiet", "-o"]).arg(trial.trace());
        let output =
            record.arg("--").args(&trial.argv).env(call_log::ENV, trial.expand("@/log")).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{mode}: {}", shown(&output));
        let log = call_log::read(trial.expand("@/log"));
        let written =
            log.iter().filter(|call| (call.symbol, call.result) == ("cuStreamWriteValue32_v2", Some(0)));
        assert_eq!(written.count(), markers, "{mode}");
        let position = |symbol| log.iter().position(|call| call.symbol == symbol).unwrap();
        assert!(position("cuMemHostRegister_v2") < position("cuLaunchKernel"));
        let own =
            ["cuStreamWriteValue32", "cuMemHostRegister", "cuCtxGetId", "cuThreadExchangeStreamCaptureMode"];
        assert!(cli::calls(&trial.trace()).iter().all(|call| own.iter().all(|name| call["name"] != *name)));
    }
}

#[test]
fn a_driver_that_refuses_turns_it_off_and_the_verdict_says_so() {
    let answer = trial("stuck").env("CUSPY_SIM_NO_STREAM_WRITES", "1").launch(&FLAGS);
    let why = "--device-progress is off, as the driver refused cuStreamWriteValue32_v2 with error 801";
    answer.is("blocked", "device-work", &["41 launches not known to have finished", why]);
}

#[test]
fn nothing_is_called_running_if_a_wait_or_a_marker_may_have_been_missed() {
    let narrowed = trial("joined").launch(&[FLAGS[0], FLAGS[1], "--calls", "cu*Launch*,cu*Synchronize"]);
    for answer in [narrowed, trial("fault").launch(&FLAGS)] {
        assert!(
            answer.text.contains("not known to have finished") && !answer.text.contains("at its head"),
            "{}",
            answer.text
        );
    }
}

#[test]
fn it_needs_the_agent_and_the_driver_s_calls() {
    for (flags, why) in [
        ("--backend ptrace -- true", "needs --backend inprocess"),
        ("--layer runtime -- true", "--layer runtime leaves out"),
        ("--entry-only -- true", "cannot be used with"),
        ("-p 1", "cannot be used with"),
    ] {
        let output = Command::new(cli::binary())
            .args(["why", "--device-progress"])
            .args(flags.split(' '))
            .output()
            .unwrap();
        assert!(output.status.code() == Some(2) && shown(&output).contains(why), "{}", shown(&output));
    }
}
