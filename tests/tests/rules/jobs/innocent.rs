//! Ranks that look guilty and are not.

use cuspy_format::recording::Origin;

use super::script::{JobScript, WORLD};
use cuspy::diagnose::Verdict::*;

#[test]
fn a_rank_that_its_watchdog_ended_while_it_waited_is_a_victim() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(2).pass(30).0[0].exit(libc::SIGABRT);
    ranks.pass(30).is(Blocked, "rank-absent", &[2], &[]);
}

#[test]
fn a_slow_rank_that_has_just_arrived_is_given_time() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(0).pass(30).0[0].all_reduce(WORLD, 100).hang();
    ranks.is(Progressing, "rank-slow", &[0], &[]);
    ranks.pass(30).is(Blocked, "collective-stuck", &[], &[]);
}

#[test]
fn a_receiver_waits_for_a_dead_sender_however_many_sends_that_queued() {
    let mut ranks = JobScript::training(2);
    (0..100).for_each(|_| _ = ranks.0[0].transfer("ncclSend", WORLD, 1, 8));
    ranks.0[0].exit(libc::SIGKILL);
    ranks.0[1].transfer("ncclRecv", WORLD, 0, 8).hang();
    ranks.pass(30).is(Blocked, "rank-dead", &[0], &[]);
}

#[test]
fn workers_that_share_their_tasks_rank_are_all_kept() {
    let mut ranks = JobScript::new(2, Origin::Attached);
    ranks.0.append(&mut JobScript::new(2, Origin::Attached).0);
    ranks.watch(25, |at| match at {
        3 => &["libc.so.6 pause", "/app load", "/app main"],
        _ => &["libcuda.so.1 cuStreamSynchronize", "/app step", "/app main"],
    });
    let job = ranks.is(Blocked, "rank-absent", &[], &["load"]);
    assert_eq!(job.groups.iter().map(|group| group.pids.len()).collect::<Vec<_>>(), [1, 3]);
}
