//! Jobs of three ranks under the real torchrun, with Gloo.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cuspy_tests::cli;
use cuspy_tests::frameworks::{self, Target};
use serde_json::json;

use crate::support::{Answer, cuspy, place, start};

const PROGRAM: &str = "torch_ranks.py";

/// Each job imports PyTorch four times, so jobs take turns.
fn job(mode: &str) -> (Target, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    (
        frameworks::on_sim(PROGRAM).arg(mode).under_torchrun(3),
        TURN.lock().unwrap_or_else(PoisonError::into_inner),
    )
}

#[track_caller]
fn assert_blames_the_last_rank(answer: &Answer, verdict: &str, cause: &str, words: &[&str]) {
    let job = &answer.report["jobs"][0];
    assert_eq!(
        json!([job["verdict"], job["cause"], job["odd_ranks"]]),
        json!([verdict, cause, [2]]),
        "{}",
        answer.text
    );
    assert_eq!(answer.process(0)["rank"], 2, "{}", answer.text);
    assert_eq!(
        answer.report["processes"].as_array().unwrap().len(),
        3,
        "the launcher is listed: {}",
        answer.text
    );
    words.iter().for_each(|word| assert!(job.to_string().contains(word), "no {word} in {}", answer.text));
}

#[test]
#[ignore = "needs PyTorch: make test-real"]
fn a_rank_in_another_operation_is_named_by_an_attach_and_by_a_recording_of_the_launcher() {
    let (target, _turn) = job("skips");
    let (running, _) = start(&target);
    let words = ["rank 2 waits in barrier, and the others in all_reduce", &place(PROGRAM, "dist.barrier()")];
    assert_blames_the_last_rank(&Answer::by_attach(&running), "blocked", "rank-elsewhere", &words);

    let (folder, launcher) = (cli::scratch(), running.child.id().to_string());
    let mut record = cuspy(&["record", "--stall", "2s", "--duration", "12s", "-p", &launcher, "-o"]);
    assert!(record.arg(folder.path().join("node")).status().unwrap().success());
    let judged = cuspy(&["why", "--json"]).arg(folder.path().join("node")).output().unwrap();
    assert_blames_the_last_rank(&Answer::of(&judged), "blocked", "rank-elsewhere", &words);
}

#[test]
#[ignore = "needs PyTorch: make test-real"]
fn a_rank_that_raised_makes_the_job_failing() {
    let (target, _turn) = job("raises");
    assert_blames_the_last_rank(
        &Answer::by_launch(&target),
        "failing",
        "rank-dead",
        &["rank 2 failed first"],
    );
}

#[test]
#[ignore = "needs PyTorch: make test-real"]
fn a_rank_that_raised_and_cannot_exit_is_named_with_its_error_and_its_thread() {
    let (target, _turn) = job("lingers");
    let answer = Answer::by_attach(&start(&target).0);
    assert_blames_the_last_rank(&answer, "failing", "rank-absent", &["ValueError", "(uploader)"]);
}

#[test]
#[ignore = "needs PyTorch: make test-real"]
fn a_rank_that_never_joins_is_named_and_not_the_launcher_that_hosts_the_store() {
    let (target, _turn) = job("absent");
    let words = ["never arrived at init_process_group", &place(PROGRAM, "time.sleep(300)")];
    assert_blames_the_last_rank(&Answer::by_launch(&target), "blocked", "rank-absent", &words);
}

#[test]
#[ignore = "needs PyTorch: make test-real"]
fn autograds_parked_thread_does_not_speak_for_the_process() {
    let program = "torch_after_backward.py";
    let answer = Answer::by_launch(&frameworks::on_sim(program));
    answer.assert_is(0, "blocked", "host-wait", &["nothing can end", &place(program, "queue.Queue().get()")]);
}
