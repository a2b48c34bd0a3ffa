//! Jobs that were attached late, whose snapshots hold NCCL's own state.

use std::cell::Cell;
use std::sync::Arc;

use cuspy::diagnose::Confidence::*;
use cuspy::diagnose::Verdict::{self, *};
use cuspy::event::{Addition, Event, Fact};
use cuspy::snapshot::fixtures::thread;
use cuspy::snapshot::{Identity, Snapshot, State, Thread, Wait, WaitOn};
use cuspy_analysis::timeline::script::PID;
use cuspy_format::recording::{Backend, Origin};
use serde_json::{Value, json};

use super::script::JobScript;

const WAITS: &[&str] = &["libcuda.so.1 cuStreamSynchronize", "train.py step"];
const WAITS_ELSEWHERE: &[&str] = &["libcuda.so.1 cuStreamSynchronize", "train.py log"];
const SLEEPS: &[&str] = &["libc.so.6 pause", "train.py load"];

const NAPS: &[&str] = &["libc.so.6 nanosleep", "train.py validate"];

/// A rank's main thread, and its NCCL's state.
type Seen = (&'static [&'static str], Value);

fn side(hash: u64, rank: u64, size: u64, all_gathers: u64, all_reduces: u64) -> Value {
    let launched =
        json!({"total": all_gathers + all_reduces, "by_kind": [0, 0, all_gathers, 0, all_reduces]});
    json!({"hash": hash, "rank": rank, "size": size, "launched": launched})
}

/// The state of a rank that has only the job's communicator.
fn world(rank: u64, all_reduces: u64) -> Value {
    json!({"version": 22800, "machine": "x86_64", "communicators": [side(7, rank, 4, 0, all_reduces)]})
}

fn with(mut state: Value, pointer: &str, name: &str, value: Value) -> Value {
    state.pointer_mut(pointer).unwrap()[name] = value;
    state
}

fn watched(seen: impl Fn(u64) -> Seen) -> JobScript {
    let mut ranks = JobScript::new(4, Origin::Attached);
    watch(&mut ranks, seen);
    ranks
}

fn watch(ranks: &mut JobScript, seen: impl Fn(u64) -> Seen) {
    for _ in 0..22 {
        ranks.pass(1).each(|rank, script| {
            let ((frames, state), now) = (seen(rank), script.timeline.now);
            let mut main = thread(PID, frames);
            if frames == SLEEPS {
                main.wait = Some(Wait { on: WaitOn::Signal, ..Wait::default() });
            } else if frames[0].ends_with("nanosleep") {
                (main.wait, main.voluntary_switches) =
                    (Some(Wait { on: WaitOn::Sleep, ..Wait::default() }), now);
            } else {
                (main.state, main.user_ns) = (State::Running, now);
            }
            let mut threads =
                vec![main, thread(PID + 1, &["libc.so.6 poll", "libnccl.so.2 rasThreadMain", "libc.so.6"])];
            threads.extend(state.get("has_heartbeat").map(|_| Thread {
                voluntary_switches: now,
                ..thread(PID + 2, &["libc.so.6 nanosleep", "train.py report"])
            }));
            let snapshot = Arc::new(Snapshot { time_ns: now, threads, ..Snapshot::default() });
            let event =
                Event::fact(now, PID, 0, Fact::Snapshot { snapshot, unstoppable: Vec::new(), refused: None });
            let details = Addition::Details(serde_json::from_value(json!({"nccl": state})).unwrap());
            script.timeline.apply_with(&event, Some(&details));
        });
    }
}

fn absent(rank: u64) -> Seen {
    if rank == 2 { (SLEEPS, world(rank, 5)) } else { (WAITS, world(rank, 6)) }
}

#[test]
fn counts_name_the_collective_and_prove_nothing() {
    let job = watched(absent).is(Blocked, "rank-absent", &[2], &["never arrived at ncclAllReduce #6"]);
    assert_eq!(job.finding.confidence, Likely);
}

#[test]
fn of_two_ranks_that_do_not_wait_only_the_one_that_is_behind_is_blamed() {
    let seen = |rank| if rank == 0 { (SLEEPS, world(rank, 6)) } else { absent(rank) };
    watched(seen).is(Blocked, "rank-absent", &[2], &[]);
}

#[test]
fn hosts_that_have_run_ahead_unequally_are_no_mismatch() {
    let seen = |rank| match rank {
        2 => absent(rank),
        _ => (WAITS, json!({"communicators": [side(7, rank, 4, rank, 6 + rank)]})),
    };
    watched(seen).is(Blocked, "rank-absent", &[2], &["ncclAllReduce #6"]);
}

#[test]
fn a_rank_that_is_behind_and_waits_on_another_line_is_only_possibly_at_fault() {
    for (frames, confidence) in [(WAITS, Likely), (WAITS_ELSEWHERE, Possible)] {
        let ranks =
            watched(|rank| if rank == 0 { (frames, world(rank, 5)) } else { (WAITS, world(rank, 6)) });
        let job = ranks.is(Blocked, "rank-elsewhere", &[0], &["1 ncclAllReduce fewer"]);
        assert_eq!(job.finding.confidence, confidence);
    }
}

#[test]
fn a_lone_rank_that_is_ahead_is_only_possibly_at_fault() {
    let ranks = watched(|rank| (WAITS, world(rank, if rank == 1 { 7 } else { 6 })));
    let job = ranks.is(
        Blocked,
        "rank-elsewhere",
        &[1],
        &["rank 1 launched 1 ncclAllReduce more", "wait for a kernel"],
    );
    assert_eq!(job.finding.confidence, Possible);
}

#[test]
fn a_rank_that_is_behind_is_not_blamed_while_another_was_not_seen() {
    let mut ranks = watched(|rank| (WAITS, world(rank, if rank == 0 { 5 } else { 6 })));
    ranks.0.pop();
    ranks.is(Blocked, "rank-unseen", &[], &["rank 3 was not traced"]);
}

#[test]
fn different_kinds_with_no_majority_blame_all() {
    let ranks = watched(|rank| (WAITS, json!({"communicators": [side(7, rank, 4, rank / 2, 6 - rank / 2)]})));
    ranks.is(Blocked, "collective-mismatch", &[0, 1, 2, 3], &["with no majority"]);
}

#[test]
fn graphs_make_counts_doubtful() {
    let ranks =
        watched(|rank| (absent(rank).0, with(absent(rank).1, "/communicators/0", "captured", json!(3))));
    let job = ranks.is(Blocked, "rank-absent", &[2], &["does not count their replays"]);
    assert_eq!(job.finding.confidence, Possible);
}

#[test]
fn counts_that_cannot_be_trusted_are_not_compared() {
    let assert_by_place = |ranks: JobScript| {
        ranks.is(Blocked, "rank-absent", &[2], &["the ranks' stacks"]);
        assert!(!ranks.text().contains('#'), "{}", ranks.text());
    };
    // Two communicators that were made from one id.
    let twins = |rank| json!({"communicators": [side(7, rank, 4, 0, rank), side(7, rank, 4, 0, 9)]});
    assert_by_place(watched(|rank| (absent(rank).0, twins(rank))));
    // Ranks that disagree on the size.
    assert_by_place(watched(|rank| {
        (absent(rank).0, json!({"communicators": [side(7, rank, 4 - rank % 2 * rank / 3, 0, rank)]}))
    }));

    let mut ranks = JobScript::new(4, Origin::Attached);
    ranks.each(|_, script| {
        let mut identity: Identity = script.timeline.process(PID).unwrap().identity.clone();
        identity.env.insert("CUDA_LAUNCH_BLOCKING".into(), "1".into());
        script.fact(Fact::Identity(identity));
    });
    watch(&mut ranks, absent);
    assert_by_place(ranks);
}

#[test]
fn a_build_that_is_not_understood_is_named() {
    let ranks = watched(|rank| (absent(rank).0, json!({"version": 29901, "unread": "its code is new"})));
    ranks.is(Blocked, "rank-absent", &[2], &["the counts of NCCL 2.99.1 were not read: its code is new"]);
}

#[test]
fn a_communicators_error_is_the_cause_only_if_every_rank_was_seen() {
    let failed = |rank| with(world(rank, 6), "/communicators/0", "error", json!((rank == 1).then_some(2)));
    let mut ranks = watched(|rank| (WAITS, failed(rank)));
    ranks.is(Failing, "nccl-error", &[1], &["ncclSystemError (2)"]);
    ranks.0.pop();
    ranks.is(Blocked, "rank-unseen", &[], &["rank 1: ncclSystemError (2)"]);
}

#[test]
fn an_ended_peer_accounts_for_one_missing_rank_and_no_more() {
    let mut ranks = watched(|rank| (WAITS, with(world(rank, 6), "", "ended_peers", json!([4711]))));
    ranks.0.pop();
    ranks.is(Blocked, "rank-dead", &[3], &["process 4711 on a"]);
    ranks.0.pop();
    ranks.is(Blocked, "rank-unseen", &[], &["process 4711 on a"]);
}

#[test]
fn a_known_bug_needs_its_release_its_processor_and_its_stack() {
    const SPINS: &[&str] = &["libnccl.so.2 ncclLocalOpAppend", "libnccl.so.2 ncclAllReduce", "train.py step"];
    let job = |frames, version: u32, machine: &str| {
        let state =
            |rank| with(with(world(rank, 6), "", "version", json!(version)), "", "machine", json!(machine));
        watched(|rank| (if rank == 3 { frames } else { WAITS }, state(rank)))
    };
    job(SPINS, 22902, "aarch64").is(
        Blocked,
        "collective-stuck",
        &[3],
        &["known bug", "use NCCL 2.29.3 or later"],
    );
    for ranks in [job(SPINS, 22903, "aarch64"), job(SPINS, 22902, "x86_64"), job(WAITS, 22902, "aarch64")] {
        assert!(!ranks.text().contains("known bug"), "{}", ranks.text());
    }
}

#[test]
fn a_process_with_several_gpus_forms_no_cycle_with_itself() {
    let state = |rank: u64| json!({"communicators": [side(7, 2 * rank, 8, 0, 6), side(7, 2 * rank + 1, 8, 0, 6 - rank / 3)]});
    watched(|rank| (WAITS, state(rank))).is(Blocked, "rank-elsewhere", &[3], &["1 ncclAllReduce fewer"]);
}

#[test]
fn nothing_is_concluded_from_counts_while_a_communicator_lacks_ranks() {
    let state = |rank| json!({"communicators": [side(7, rank, 8, 0, 6 - rank / 3)]});
    let mut ranks = JobScript::new(4, Origin::Attached);
    ranks.each(|_, script| _ = script.fact(Fact::Identity(Identity::default())));
    watch(&mut ranks, |rank| (WAITS, with(state(rank), "/communicators/0", "error", json!(6))));
    assert_eq!(ranks.judge().jobs[0].odd_ranks, [0; 0], "{}", ranks.text());
}

#[test]
fn an_abort_behind_graphs_does_not_hide_the_rank_that_led_to_it() {
    const ABORTS: &[&str] = &["libnccl.so.2 commDestroySync", "libnccl.so.2 ncclCommAbort", "train.py watch"];
    let aborting = |rank| {
        let state = with(world(rank, 6), "/communicators/0", "captured", json!(1));
        (ABORTS, with(state, "/communicators/0", "stage", json!("aborting")))
    };
    watched(aborting).is(Blocked, "stuck-at-exit", &[], &["ncclCommAbort waits until the CUDA graphs"]);
    watched(|rank| if rank == 2 { absent(rank) } else { aborting(rank) }).is(
        Blocked,
        "rank-absent",
        &[2],
        &[],
    );
}

fn without_probes(seen: impl Fn(u64) -> Seen) -> Verdict {
    let mut ranks = JobScript::new(1, Origin::Attached);
    ranks.0[0].timeline.header.backend = Backend::None;
    watch(&mut ranks, seen);
    ranks.judge().processes[0].verdict
}

#[test]
fn counts_that_grow_are_no_progress_if_another_thread_may_launch_them() {
    let count = Cell::new(0);
    let growing = || world(0, count.replace(count.get() + 1));
    assert_eq!(without_probes(|_| (WAITS, growing())), Progressing);
    assert_eq!(without_probes(|_| (WAITS, with(growing(), "", "has_heartbeat", json!(true)))), Unknown);
}

#[test]
fn still_counts_prove_a_barrier_stuck_only_if_it_would_raise_them() {
    const BARRIER: &[&str] = &[
        "libcuda.so.1 cuStreamSynchronize",
        "/site-packages/torch/distributed/distributed_c10d.py barrier",
        "train.py step",
    ];
    let state = |size| json!({"communicators": [side(7, 0, size, 0, 0)]});
    assert_eq!([2, 1].map(|size| without_probes(|_| (BARRIER, state(size)))), [Blocked, Unknown]);
}

fn watched_without_probes(seen: impl Fn(u64) -> Seen) -> JobScript {
    let mut ranks = JobScript::new(4, Origin::Attached);
    ranks.each(|_, script| script.timeline.header.backend = Backend::None);
    watch(&mut ranks, seen);
    ranks
}

#[test]
fn a_rank_that_wakes_between_sleeps_is_stuck_only_if_probes_show_no_work() {
    let seen = |rank| if rank == 2 { (NAPS, world(rank, 5)) } else { absent(rank) };
    watched(seen).is(Blocked, "rank-absent", &[2], &[]);
    watched_without_probes(seen).is(Unknown, "rank-absent", &[2], &["wakes between its sleeps"]);
    watched_without_probes(absent).is(Blocked, "rank-absent", &[2], &[]);
}

#[test]
fn ranks_that_wait_in_a_transfer_are_named_and_not_the_one_that_has_gone_on() {
    const RECEIVES: &[&str] = &["libnccl.so.2 ncclGroupEnd", "train.py exchange"];
    for (frames, words) in [(RECEIVES, "each send meets a receive"), (WAITS_ELSEWHERE, "a send or a receive")]
    {
        let ranks =
            watched(|rank| if rank == 0 { (WAITS, world(rank, 6)) } else { (frames, world(rank, 5)) });
        assert_eq!(ranks.is(Blocked, "rank-elsewhere", &[1, 2, 3], &[words]).finding.confidence, Possible);
    }
}

#[test]
fn a_rank_that_stays_out_of_a_split_is_told_to_take_part() {
    const SPLITS: &[&str] = &["libnccl.so.2 ncclCommSplit", "train.py set_up"];
    let ranks = watched(|rank| if rank == 3 { (WAITS, world(rank, 6)) } else { (SPLITS, json!({})) });
    ranks.is(
        Blocked,
        "rank-elsewhere",
        &[3],
        &["ncclCommSplit was called by ranks 0", "new_group on all ranks"],
    );
}
