//! Jobs of four ranks that were started with no tracer and no rank variable.

use std::process::Command;

use cuspy_tests::cli;
use cuspy_tests::nccl::Build;

use crate::support::{Answer, Job, Way, turn};

fn job(mode: &str, odd: &str) -> Job {
    Job::start(|| Build::newest().job(4, &[mode, odd]), 4)
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn an_absent_rank_is_named_with_the_operation_and_its_line() {
    let words = [
        "rank 2 never arrived at ncclAllReduce #42",
        "in wait_for_data",
        "rank 2: 4 ncclAllGather, 37 ncclAllReduce",
    ];
    job("absent", "2").is_found("blocked", "rank-absent", &[2], &words);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_dead_rank_is_named() {
    job("dead", "1").is_found("blocked", "rank-dead", &[1], &["of the peers that NCCL lists: process"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_rank_in_another_kind_of_collective_is_named_although_all_wait_on_one_line() {
    let words = ["rank 3 launched 1 ncclAllGather where the other ranks launched 1 ncclAllReduce"];
    job("kind", "3").is_found("blocked", "collective-mismatch", &[3], &words);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_rank_that_skipped_a_collective_is_named_although_all_wait_on_one_line() {
    job("skip", "0").is_found("blocked", "rank-elsewhere", &[0], &["rank 0 launched 1 ncclAllReduce fewer"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn blame_passes_through_a_rank_that_waits_on_a_second_communicator() {
    job("chain", "3").is_found("blocked", "rank-absent", &[3], &["waiting for ncclAllReduce #5"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_rank_that_uses_the_wrong_communicator_is_named() {
    job("order", "1").is_found("blocked", "collective-order", &[1], &["not reached by rank 1"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_slow_rank_is_no_trouble() {
    job("slow", "2").is_found("progressing", "rank-slow", &[2], &["ncclAllReduce #42"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn ranks_that_wait_for_a_listening_rank_are_idle() {
    job("server", "0").is_found("idle", "waiting-for-input", &[], &["rank 0 waits for a request"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn counts_that_move_show_progress_without_probes() {
    let answer = job("train", "-1").why(Way::Snapshots).unwrap();
    answer.assert_is("progressing", "cuda-progress", &[], &["NCCL's own counts"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn what_the_counts_do_not_show_is_not_guessed() {
    let words = ["do not show arguments"];
    let sizes = job("size", "1");
    sizes.why(Way::Snapshots).unwrap().assert_is("unknown", "collective-wait", &[], &words);
    sizes.why(Way::Probes).inspect(|answer| answer.assert_is("blocked", "collective-wait", &[], &words));
    drop(sizes);
    let answer = job("transfer", "1").why(Way::Probes);
    answer.inspect(|it| {
        it.assert_is("blocked", "rank-absent", &[1], &["leave out sends, receives and graph replays"])
    });
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn after_a_shrink_the_rank_that_left_is_not_blamed() {
    job("shrink", "1").is_found("blocked", "rank-absent", &[1], &["ncclAllReduce #1"]);
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_rank_that_stays_out_of_a_split_is_named() {
    job("split", "1").is_found("blocked", "rank-absent", &[1], &["never arrived at ncclCommSplit"]);
    job("split-sleeping", "2").is_found("blocked", "rank-absent", &[2], &["the set-up of a communicator"]);
}

/// NCCL lists a communicator only once it has reached its neighbours, so the rank goes by its process id.
#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_rank_that_never_joins_is_named() {
    for mode in ["join", "join-sleeping", "join-yielding"] {
        let job = job(mode, "2");
        for answer in Way::BOTH.into_iter().filter_map(|way| job.why(way)) {
            answer.assert_is("blocked", "rank-absent", &[], &["\"ranks_not_seen\": []"]);
            let odd = &answer.job()["groups"][0];
            assert!(
                odd["odd"] == true && odd["state"].to_string().contains("wait_for_data"),
                "{}",
                answer.text
            );
            assert_eq!(odd["pids"].as_array().unwrap().len(), 1, "{}", answer.text);
        }
    }
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn teardown_behind_a_graph_is_explained() {
    let words = ["ncclCommDestroy waits until the CUDA graphs", "destroy the graphs before"];
    job("graph", "-1").is_found("blocked", "stuck-at-exit", &[], &words);
    assert_eq!(job("graph-destroyed", "-1").running.exit_code(), Some(0));
}

#[test]
#[ignore = "needs NCCL: make test-real"]
fn without_its_list_of_communicators_nccl_is_judged_by_stacks() {
    let job = Job::start(|| Build::newest().job(4, &["absent", "2"]).env("NCCL_RAS_ENABLE", "0"), 4);
    let answer = job.why(Way::Snapshots).unwrap();
    answer.assert_is("unknown", "rank-absent", &[], &["NCCL_RAS_ENABLE is 0", "the ranks' stacks"]);
}

/// A launch numbers the operations from the traced calls, and falls back on NCCL's counts where it cannot.
#[test]
#[ignore = "needs NCCL: make test-real"]
fn a_launch_names_the_same_rank() {
    for (mode, cause, words) in [
        ("size", "collective-mismatch", "rank 1 passed another count"),
        ("split-sleeping", "rank-absent", "never arrived at ncclCommSplit #1"),
        ("shrink", "rank-absent", "never arrived at ncclAllReduce #1"),
    ] {
        let (_turn, folder) = (turn(), cli::scratch());
        let mut why = Command::new(cli::binary());
        why.args(["why", "--json", "--stall", "2s", "--kill", "--"])
            .args(Build::newest().job(4, &[mode, "1"]).argv());
        Answer::of(&why.current_dir(&folder).output().unwrap()).assert_is("blocked", cause, &[1], &[words]);
    }
}
