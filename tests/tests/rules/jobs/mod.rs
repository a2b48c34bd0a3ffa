//! Jobs given as lists of events.

mod counted;
mod innocent;
pub mod script;
mod uncertain;

use std::ops::Range;

use cuspy_format::catalogue::IN_PROGRESS;
use cuspy_format::catalogue::Role::*;
use cuspy_format::recording::Origin;

use self::script::{FLOAT, JobScript, STREAM, WORLD};
use cuspy::diagnose::Confidence;
use cuspy::diagnose::Verdict::*;
use cuspy::event::{Ending, Fact};
use cuspy::timeline::Timeline;

const OTHER: u64 = 0xc1;

#[test]
fn a_dead_rank_comes_first_and_the_rest_only_wait() {
    let mut ranks = JobScript::training(4);
    ranks.0[2].exit(libc::SIGKILL);
    let words =
        ["rank 2 was killed by SIGKILL", "reached by ranks 0, 1, 3; rank 2 got as far as ncclAllReduce #3"];
    let job = ranks.step_without(2).pass(30).is(Blocked, "rank-dead", &[2], &words);
    assert_eq!(job.groups.iter().map(|group| &group.ranks[..]).collect::<Vec<_>>(), [&[2][..], &[0, 1, 3]]);
    let processes = ranks.judge().processes;
    let causes: Vec<_> = processes.iter().map(|it| (it.rank.unwrap(), it.findings[0].cause)).collect();
    assert_eq!(
        causes,
        [(2, "rank-dead"), (0, "waits-for-rank"), (1, "waits-for-rank"), (3, "waits-for-rank")]
    );
}

#[test]
fn a_rank_that_dies_after_issuing_the_collective_is_dead_too() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(9).0[1].exit(libc::SIGSEGV);
    ranks.pass(30).is(Blocked, "rank-dead", &[1], &["SIGSEGV", "has issued it"]);
}

#[test]
fn a_rank_that_was_ended_with_the_rest_is_absent_and_not_dead() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(0).pass(30).is(Blocked, "rank-absent", &[0], &["never arrived at ncclAllReduce #4"]);
    ranks.0[0].exit(libc::SIGTERM);
    ranks.pass(30).each(|_, script| _ = script.exit(libc::SIGKILL));
    ranks.is(Blocked, "rank-absent", &[0], &[]);
}

#[test]
fn the_first_to_fail_is_named_when_the_launcher_ends_the_rest_at_once() {
    for (status, verdict, cause, odd) in
        [(1 << 8, Failing, "rank-dead", &[1][..]), (libc::SIGTERM, Unknown, "too-short", &[])]
    {
        let mut ranks = JobScript::training(3);
        ranks.0[1].exit(status);
        ranks.step_without(1).pass(1).each(|_, script| _ = script.exit(libc::SIGTERM));
        ranks.is(verdict, cause, odd, &[]);
    }
}

#[test]
fn each_kind_of_mismatch_is_named() {
    for (symbol, count, data_type, word) in [
        ("ncclAllReduce", 50, FLOAT, "another count"),
        ("ncclAllReduce", 100, 2, "another data type"),
        ("ncclReduceScatter", 100, FLOAT, "another operation"),
    ] {
        let mut ranks = JobScript::training(4);
        ranks.step_without(3).0[3].reduce_as(symbol, WORLD, count, data_type).hang();
        let words = [word, "ranks 0-2: ncclAllReduce(count 100, float32, sum)"];
        let job = ranks.pass(30).is(Blocked, "collective-mismatch", &[3], &words);
        assert_eq!(job.finding.confidence, Confidence::Proven);
    }
}

#[test]
fn without_a_majority_no_one_rank_is_blamed() {
    let mut ranks = JobScript::training(2);
    ranks.each(|rank, script| _ = script.all_reduce(WORLD, 100 + rank).hang());
    ranks.pass(30).is(Blocked, "collective-mismatch", &[0, 1], &["no majority"]);
}

#[test]
fn ranks_that_agree_point_at_the_transport_even_if_some_hosts_ran_ahead() {
    let mut ranks = JobScript::training(3);
    ranks.0[0].all_reduce(WORLD, 100);
    ranks.step_without(9).pass(30).is(
        Blocked,
        "collective-stuck",
        &[],
        &["ncclAllReduce #4", "NCCL_P2P_DISABLE"],
    );
}

#[test]
fn a_rank_whose_collective_has_finished_elsewhere_is_stuck_in_its_own_kernel() {
    let mut ranks = JobScript::training(3);
    ranks.each(|rank, script| match rank {
        1 => _ = script.all_reduce(WORLD, 100).call("cuLaunchKernel", &[(Stream, STREAM)]).hang(),
        _ => _ = script.all_reduce(WORLD, 100).call("cuStreamSynchronize", &[(Stream, STREAM)]),
    });
    ranks.step_without(1).pass(30).is(Blocked, "rank-absent", &[1], &["a kernel that never ends", "#5"]);
    assert_eq!(ranks.judge().processes[0].findings[0].cause, "device-work");
}

#[test]
fn a_slow_rank_is_no_trouble_until_it_stops() {
    let mut ranks = JobScript::training(4);
    ranks.step_without(1).pass(60).0[1].call("cuLaunchKernel", &[]).call("cuCtxSynchronize", &[]);
    ranks.is(Progressing, "rank-slow", &[1], &["rank 1, which is slow"]);
    assert_eq!(ranks.judge().exit_code(), 0);
    ranks.pass(9).is(Progressing, "rank-slow", &[1], &[]);
    ranks.pass(30).is(Blocked, "rank-absent", &[1], &[]);
}

#[test]
fn blame_follows_the_waits_through_split_communicators() {
    let mut ranks = JobScript::training(4);
    ranks.each(|rank, script| {
        // The keys reverse the order, so that rank 3 is rank 0 of its half.
        script.call(
            "ncclCommSplit",
            &[(Parent, WORLD), (Color, rank / 2), (Key, 9 - rank), (Communicator, OTHER)],
        );
        match rank {
            0 | 1 => _ = script.all_reduce(OTHER, 5).all_reduce(WORLD, 100).hang(),
            2 => _ = script.transfer("ncclRecv", OTHER, 0, 8).hang(),
            _ => {}
        }
    });
    ranks.pass(30).is(Blocked, "rank-absent", &[3], &[]);
}

#[test]
fn a_send_is_matched_with_its_receive() {
    for (count, cause, odd) in [(8, "collective-stuck", &[][..]), (9, "collective-mismatch", &[0, 1])] {
        let mut ranks = JobScript::training(2);
        ranks.0[0].transfer("ncclSend", WORLD, 1, 8).hang();
        ranks.0[1].transfer("ncclRecv", WORLD, 0, count).hang();
        ranks.pass(30).is(Blocked, cause, odd, &["ncclSend #1 to rank 1"]);
    }
}

#[test]
fn communicators_used_in_different_orders_make_a_cycle() {
    let mut ranks = JobScript::training(3);
    ranks.each(|rank, script| _ = script.join(OTHER, rank, 3)).step_without(2).0[2]
        .all_reduce(OTHER, 1)
        .hang();
    ranks.pass(30).is(
        Blocked,
        "collective-order",
        &[2],
        &["not reached by rank 2", "not reached by ranks 0, 1"],
    );
}

#[test]
fn a_group_that_is_never_ended_has_not_arrived() {
    let mut ranks = JobScript::training(3);
    ranks.each(|rank, script| {
        script.call("ncclGroupStart", &[]).all_reduce(WORLD, 100);
        if rank != 0 {
            script.enter("ncclGroupEnd", &[]);
        }
    });
    ranks.pass(30).is(Blocked, "rank-absent", &[0], &["has not called ncclGroupEnd"]);
}

#[test]
fn a_rank_that_has_not_joined_or_gives_another_size_is_named() {
    let join = |rank, size| [(UniqueId, WORLD), (Rank, rank), (Size, size)];
    let mut ranks = JobScript::new(3, Origin::Launched);
    ranks
        .0
        .iter_mut()
        .zip(0..2)
        .for_each(|(script, rank)| _ = script.enter("ncclCommInitRank", &join(rank, 3)));
    ranks.pass(30).is(Blocked, "rank-absent", &[2], &["has not joined"]);
    ranks.0[2].enter("ncclCommInitRank", &join(2, 4));
    ranks.is(Blocked, "collective-mismatch", &[2], &["another number of ranks"]);
}

/// Each rank of `waiting` asks for its communicator's state once a second, for half a minute.
fn poll_state(ranks: &mut JobScript, waiting: Range<usize>, state: i32) {
    for _ in 0..30 {
        for script in &mut ranks.pass(1).0[waiting.clone()] {
            script.call("ncclCommGetAsyncError", &[(Communicator, WORLD), (Value, state as u64)]);
        }
    }
}

#[test]
fn ranks_that_poll_a_non_blocking_communicator_wait_for_the_rank_that_has_not_joined_or_left() {
    let mut ranks = JobScript::new(3, Origin::Launched);
    let join = |ranks: &mut JobScript, rank: usize| {
        let args = [(Communicator, WORLD), (UniqueId, WORLD), (Rank, rank as u64), (Size, 3)];
        ranks.0[rank].enter("ncclCommInitRankConfig", &args).leave("ncclCommInitRankConfig", IN_PROGRESS);
    };
    (0..2).for_each(|rank| join(&mut ranks, rank));
    poll_state(&mut ranks, 0..2, IN_PROGRESS);
    ranks.is(Blocked, "rank-absent", &[2], &["has not joined", "ncclCommGetAsyncError"]);

    join(&mut ranks, 2);
    ranks.each(|_, script| _ = script.call("ncclCommGetAsyncError", &[(Communicator, WORLD), (Value, 0)]));
    ranks.is(Progressing, "cuda-progress", &[], &[]);

    ranks.each(|rank, script| match rank {
        2 => _ = script.exit(0),
        _ => _ = script.call("ncclCommFinalize", &[(Communicator, WORLD)]),
    });
    poll_state(&mut ranks, 0..2, IN_PROGRESS);
    ranks.is(Blocked, "stuck-at-exit", &[2], &["rank 2 exited with status 0"]);
}

#[test]
fn a_communicator_whose_state_is_an_error_explains_its_ranks_failure() {
    let (mut ranks, system_error) = (JobScript::training(2), 2);
    poll_state(&mut ranks, 1..2, system_error);
    ranks.0[1].exit(1 << 8);
    ranks.0[0].exit(libc::SIGTERM);
    ranks.answer().has("nccl-error", &["ncclCommGetAsyncError", "ncclSystemError"]);
}

#[test]
fn at_exit_a_peer_that_left_is_named_and_one_that_left_early_is_absent() {
    let mut ranks = JobScript::training(3);
    ranks.each(|rank, script| match rank {
        0 => _ = script.exit(0),
        _ => _ = script.enter("ncclCommDestroy", &[(Communicator, WORLD)]),
    });
    ranks.pass(30).is(Blocked, "stuck-at-exit", &[0], &["rank 0 exited with status 0", "in ncclCommDestroy"]);

    let mut ranks = JobScript::training(3);
    ranks.step_without(0).0[0].enter("ncclCommDestroy", &[(Communicator, WORLD)]);
    ranks.pass(30).is(Blocked, "rank-absent", &[0], &["has gone on to destroy"]);
}

#[test]
fn a_healthy_job_is_one_group() {
    let mut ranks = JobScript::training(64);
    assert_eq!(ranks.is(Progressing, "cuda-progress", &[], &["ranks 0-63"]).groups.len(), 1);
    ranks.each(|_, script| _ = script.exit(0)).is(Finished, "exited", &[], &["exited with status 0"]);
}

#[test]
fn two_runs_are_two_jobs() {
    let (mut ranks, mut second) = (JobScript::training(2), JobScript::new(2, Origin::Launched));
    second.each(|rank, script| _ = script.join(OTHER, rank, 2).fact(Fact::End(Ending::Duration)));
    ranks.step_without(1).pass(30).0.append(&mut second.0);
    let causes: Vec<_> = ranks.judge().jobs.iter().map(|job| job.finding.cause).collect();
    assert_eq!(causes, ["rank-absent", "cuda-progress"]);
}

#[test]
fn ranks_that_poll_an_event_behind_a_collective_wait_for_it_too() {
    let mut ranks = JobScript::training(3);
    for script in &mut ranks.0[1..] {
        script.all_reduce(WORLD, 100).call("cuEventRecord", &[(Event, 5), (Stream, STREAM)]);
    }
    for _ in 0..30 {
        for script in &mut ranks.pass(1).0[1..] {
            script.enter("cuEventQuery", &[(Event, 5)]).leave("cuEventQuery", 600);
        }
    }
    ranks.is(Blocked, "rank-absent", &[0], &["in cuEventQuery; waiting for ncclAllReduce #4"]);
}

#[test]
fn a_rank_that_has_lost_its_context_cannot_finish_what_it_issued() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(9).0[1].leave("cuStreamSynchronize", 700);
    ranks.pass(30).is(Blocked, "rank-absent", &[1], &["rank 1 cannot finish ncclAllReduce #4"]);
    assert_eq!(ranks.judge().processes[0].findings[0].cause, "dead-context");
}

#[test]
fn a_checkpoint_keeps_the_sequence_numbers() {
    let mut ranks = JobScript::training(2);
    ranks.0[0].transfer("ncclSend", WORLD, 1, 8);
    let before = ranks.step_without(1).pass(30).text();
    ranks.each(|_, script| {
        let mut restored = Timeline::new(script.timeline.header.clone());
        let mut events = Vec::new();
        script
            .timeline
            .checkpoint(|event| {
                events.push(event);
                Ok(())
            })
            .unwrap();
        events.iter().for_each(|event| restored.apply(event));
        script.timeline = restored;
    });
    assert!(before.contains("ncclSend #1 to rank 1"), "{before}");
    assert_eq!(ranks.text(), before);
}

#[test]
fn a_rank_with_a_second_trouble_is_shown_too() {
    let mut ranks = JobScript::training(3);
    ranks.0[0].enter("cuMemcpyHtoD_v2", &[]).exit(libc::SIGSEGV);
    ranks.0[1].enter("cuCtxSynchronize", &[]).leave("cuCtxSynchronize", 700);
    ranks.pass(30).is(Failing, "crashed", &[0], &["SIGSEGV", "[dead-context]"]);
}

#[test]
fn ranks_are_nccls_where_the_launcher_counts_hosts() {
    let mut ranks = JobScript::new(2, Origin::Launched);
    ranks.0.append(&mut JobScript::new(2, Origin::Launched).0);
    ranks.each(|rank, script| _ = script.join(WORLD, rank, 4)).step_without(3).pass(30);
    assert_eq!(ranks.is(Blocked, "rank-absent", &[3], &["ranks 0-2"]).size, Some(4));
}

#[test]
fn a_process_that_drives_several_gpus_is_one_rank() {
    let mut ranks = JobScript::new(2, Origin::Launched);
    ranks.each(|process, script| {
        for (handle, rank) in [(WORLD, 2 * process), (OTHER, 2 * process + 1)] {
            script
                .call("ncclCommInitRank", &[(Communicator, handle), (UniqueId, 1), (Rank, rank), (Size, 4)]);
        }
        script.all_reduce(WORLD, 100);
    });
    ranks.0[0].all_reduce(OTHER, 100).hang();
    assert!(ranks.pass(30).is(Blocked, "rank-absent", &[1], &[]).ranks_not_seen.is_empty());

    let mut alone = JobScript::new(1, Origin::Launched);
    alone.0[0].call("ncclCommInitAll", &[(Communicator, WORLD), (Rank, 0), (Size, 4)]);
    assert!(alone.step_without(9).pass(30).judge().jobs.is_empty());
}
