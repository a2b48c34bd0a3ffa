//! Jobs of four ranks on the simulated NCCL, with no MPI.

use std::process::Command;

use cuspy_tests::cli::{self, shown};
use cuspy_tests::job::{Job, Launcher::Shell, Tracing};
use serde_json::json;

#[test]
fn a_killed_rank_is_named_and_a_lone_trace_says_what_it_cannot_see() {
    let mut job = Job::start(Shell, Tracing::EachRank, &["killed", "2"]);
    assert_eq!(job.comes_to("blocked", "rank-dead", &[2]).status, 3);
    job.leaves("blocked", "rank-dead", &[2], &["rank 2 was killed by SIGKILL", "ncclAllReduce #4"]);

    let numbers = |rank: u32| -> Vec<_> {
        let calls = cli::calls(&job.folder().join(format!("job.{rank}.cuspy")));
        let collectives = calls.iter().filter(|call| call["name"] == "ncclAllReduce");
        collectives.map(|call| call["args"]["sequence"].as_u64().unwrap()).collect()
    };
    assert_eq!((numbers(2), numbers(3)), (vec![1, 2, 3], vec![1, 2, 3, 4]));

    // Each rank came to the stall in its own time, and the first of them decided the verdict.
    let alone = [0, 1, 3].map(|rank| (rank, cli::why(&job.folder().join(format!("job.{rank}.cuspy")))));
    let (rank, (json, _)) = alone.into_iter().find(|(_, (_, status))| *status == 3).unwrap();
    let finding = &json["processes"][0]["findings"][0];
    assert_eq!(finding["cause"], "collective-wait");
    assert!(finding.to_string().contains("ncclAllReduce #4") && !finding.to_string().contains("never ends"));
    let others: Vec<_> = (0..4).filter(|&other| other != rank).collect();
    assert_eq!(json["jobs"][0]["ranks_not_seen"], json!(others));
}

#[test]
fn a_rank_that_never_joins_is_named() {
    let mut job = Job::start(Shell, Tracing::EachRank, &["absent-init", "1"]);
    job.comes_to("blocked", "rank-absent", &[1]);
    job.leaves("blocked", "rank-absent", &[1], &["has not joined", "ncclCommInitRank"]);
}

#[test]
fn a_rank_that_left_without_destroying_its_communicator_is_named() {
    let mut job = Job::start(Shell, Tracing::EachRank, &["exit-hang", "3"]);
    job.comes_to("blocked", "stuck-at-exit", &[3]);
    job.leaves("blocked", "stuck-at-exit", &[3], &["rank 3 exited with status 0", "ncclCommDestroy"]);
}

#[test]
fn a_launcher_under_why_gets_one_verdict_for_its_job() {
    let mut job = Job::start(Shell, Tracing::Launcher, &["mismatch", "0"]);
    job.comes_to("blocked", "collective-mismatch", &[0]);
    let text = job.cancel();
    for word in
        ["job of 4 ranks  BLOCKED", "rank 0 passed another count", "ranks 1-3: ncclAllReduce(count 1048576"]
    {
        assert!(text.contains(word), "no `{word}` in:\n{text}");
    }
}

#[test]
fn a_slow_rank_is_no_trouble() {
    let job = Job::start(Shell, Tracing::EachRank, &["slow", "2", "250"]);
    assert_eq!(job.comes_to("progressing", "rank-slow", &[2]).job()["confidence"], "likely");
}

#[test]
fn a_late_attach_notices_that_a_rank_has_gone() {
    if cli::needs_root("eBPF") {
        let job = Job::start(Shell, Tracing::None, &["killed", "3"]);
        let answer = job.is_found("blocked", "rank-dead", &[3]);
        assert_eq!((answer.status, &answer.job()["ranks_not_seen"]), (3, &json!([3])));
    }
}

#[test]
fn a_late_attach_does_not_guess_who_passed_the_wrong_count() {
    if cli::needs_root("eBPF") {
        let job = Job::start(Shell, Tracing::None, &["mismatch", "3"]);
        assert_eq!(job.is_found("blocked", "collective-wait", &[]).job()["confidence"], "possible");
    }
}

#[test]
fn a_name_with_the_rank_needs_a_launcher() {
    let folder = cli::scratch();
    let record = |name: &str, rank: Option<&str>| {
        let mut command = Command::new(cli::binary());
        command.env_clear().envs(rank.map(|rank| ("SLURM_PROCID", rank))).current_dir(folder.path());
        shown(&command.args(["record", "-o", name, "--", "/bin/true"]).output().unwrap())
    };
    let refusal = record("job.%r.cuspy", None);
    assert!(refusal.starts_with("exit status: 1") && refusal.contains("Put the launcher first"), "{refusal}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert!(!record("job.%r.%%", Some("7")).contains("replace each other"));
    assert!(folder.path().join("job.7.%").is_file());
    assert!(record("job.cuspy", Some("7")).contains("replace each other"));
}
