//! Jobs of four ranks under Open MPI, on the simulated NCCL.

use cuspy_tests::cli;
use cuspy_tests::job::{Answer, Job, Launcher::OpenMpi, Tracing};
use serde_json::json;

/// The verdict, in which the odd rank has `state` and the others are grouped together.
fn settled(job: &Job, verdict: &str, cause: &str, odd: u32, state: &str) -> Answer {
    let others: Vec<_> = (0..4).filter(|&rank| rank != odd).collect();
    let answer = job.comes_to(verdict, cause, &[odd]);
    let groups = answer.job()["groups"].as_array().unwrap().iter().map(|group| &group["ranks"]);
    assert_eq!(json!(groups.collect::<Vec<_>>()), json!([[odd], others]), "{}", job.text());
    assert!(answer.job()["groups"][0]["state"].as_str().unwrap().contains(state), "{}", job.text());
    answer
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn a_killed_rank_is_named() {
    let mut job = Job::start(OpenMpi, Tracing::EachRank, &["killed", "2"]);
    let answer = settled(&job, "blocked", "rank-dead", 2, "killed by SIGKILL");
    assert_eq!((answer.status, &answer.job()["confidence"]), (3, &json!("proven")));
    assert_eq!(answer.json["processes"][0]["rank"], 2);
    job.leaves("blocked", "rank-dead", &[2], &["rank 2 was killed by SIGKILL", "ncclAllReduce #4"]);
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn an_absent_rank_is_named_with_its_line() {
    let mut job = Job::start(OpenMpi, Tracing::EachRank, &["absent", "1"]);
    assert_eq!(settled(&job, "blocked", "rank-absent", 1, "in wait_for_data").status, 3);
    job.leaves("blocked", "rank-absent", &[1], &["got as far as ncclAllReduce #3"]);
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn a_mismatched_count_is_pinned_on_its_rank() {
    let mut job = Job::start(OpenMpi, Tracing::EachRank, &["mismatch", "3"]);
    assert_eq!(settled(&job, "blocked", "collective-mismatch", 3, "ncclAllReduce #4").status, 3);
    job.leaves("blocked", "collective-mismatch", &[3], &["rank 3: ncclAllReduce(count 524288"]);
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn a_slow_rank_is_no_trouble_and_neither_are_those_that_wait() {
    let job = Job::start(OpenMpi, Tracing::EachRank, &["slow", "0", "250"]);
    assert_eq!(settled(&job, "progressing", "rank-slow", 0, "making progress").status, 0);
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn a_late_attach_to_the_launcher_finds_the_odd_rank_by_its_stack() {
    if !cli::needs_root("eBPF") {
        return;
    }
    let job = Job::start(OpenMpi, Tracing::None, &["absent", "2"]);
    let answer = job.is_found("blocked", "rank-absent", &[2]);
    assert!(answer.job()["groups"][0]["state"].as_str().unwrap().contains("wait_for_data"), "{answer:?}");
    assert_eq!(answer.json["processes"].as_array().unwrap().len(), 4, "the launcher is listed: {answer:?}");
    assert_eq!((answer.status, job.judge().unwrap().json), (3, answer.json));
}

#[test]
#[ignore = "needs Open MPI: make test-real"]
fn a_late_attach_takes_a_slow_rank_for_no_trouble() {
    if cli::needs_root("eBPF") {
        let job = Job::start(OpenMpi, Tracing::None, &["slow", "1", "250"]);
        assert_ne!(job.is_found("progressing", "rank-slow", &[1]).status, 3);
    }
}
