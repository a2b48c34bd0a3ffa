//! Jobs of which something was not seen.

use cuspy_format::catalogue::Api;
use cuspy_format::catalogue::Role::*;
use cuspy_format::recording::{Blindness, Origin};

use super::script::{JobScript, STALL, STREAM, WORLD};
use cuspy::diagnose::Verdict::*;
use cuspy::diagnose::{Confidence, diagnose};
use cuspy::event::{Ending, Fact};
use cuspy::snapshot::Identity;
use cuspy::units::{MILLISECOND, SECOND};
use cuspy_analysis::timeline::script::{PID, Script};

const IN_STEP: &[&str] = &["libcuda.so.1 cuStreamSynchronize", "/app step", "/app main"];

fn attached(size: usize) -> JobScript {
    let mut ranks = JobScript::new(size, Origin::Attached);
    let (why, detail) = (Blindness::BeforeAttach, String::new);
    ranks
        .each(|_, script| _ = script.fact(Fact::Blind { from: None, until: Some(1), why, detail: detail() }));
    ranks
}

#[test]
fn one_ranks_trace_names_the_collective_and_no_kernel() {
    let mut ranks = JobScript::training(4);
    ranks.step_without(9).pass(30).0.drain(..3);
    let job =
        ranks.is(Blocked, "rank-unseen", &[], &["ncclAllReduce #4", "as rank 3 of 4", "[collective-wait]"]);
    assert_eq!(job.ranks_not_seen, [0, 1, 2]);
    assert!(!ranks.text().contains("kernel"), "{}", ranks.text());
}

#[test]
fn a_collective_that_has_finished_or_has_no_peer_explains_no_wait() {
    let mut ranks = JobScript::training(2);
    ranks.0[0].call("cuLaunchKernel", &[(Stream, STREAM)]).hang();
    ranks.0[1].join(0xc1, 0, 1).all_reduce(0xc1, 1).call("cuLaunchKernel", &[(Stream, STREAM)]).hang();
    let cause = |script: &Script| diagnose(&script.timeline, STALL).processes[0].findings[0].cause;
    assert_eq!(ranks.pass(30).0.iter().map(cause).collect::<Vec<_>>(), ["device-work"; 2]);
}

#[test]
fn ranks_that_agree_are_not_cleared_while_one_is_unseen() {
    let mut ranks = JobScript::training(4);
    ranks.step_without(9).pass(30).0.remove(1);
    assert_eq!(ranks.is(Blocked, "rank-unseen", &[], &["not seen        rank 1"]).ranks_not_seen, [1]);
}

#[test]
fn lost_events_give_neither_a_mismatch_nor_an_absence() {
    for loss in [Fact::Lost { count: 2 }, Fact::Damaged { bytes: 9 }] {
        let mut ranks = JobScript::training(3);
        ranks.each(|rank, script| match rank {
            1 => _ = script.fact(loss.clone()),
            _ => _ = script.all_reduce(WORLD, 7),
        });
        let job = ranks.step_without(9).pass(30).is(Blocked, "collective-wait", &[], &["not all counted"]);
        assert_eq!(job.finding.confidence, Confidence::Possible);
    }
}

#[test]
fn a_loss_on_one_rank_does_not_hide_a_mismatch_between_the_others() {
    let mut ranks = JobScript::training(4);
    ranks.0[0].fact(Fact::Lost { count: 1 });
    ranks.step_without(2).0[2].all_reduce(WORLD, 1).hang();
    ranks.pass(30).is(Blocked, "collective-mismatch", &[2], &[]);
}

#[test]
fn collectives_counted_from_a_late_attach_are_not_compared() {
    let mut ranks = attached(3);
    ranks.0[0].all_reduce(WORLD, 7);
    ranks.step_without(9).pass(30).is(Blocked, "collective-wait", &[], &[]);
    assert!(!ranks.text().contains('#'), "{}", ranks.text());
}

#[test]
fn an_id_that_is_used_twice_is_not_compared() {
    let mut ranks = JobScript::training(2);
    ranks.each(|rank, script| _ = script.join(WORLD, rank, 2).all_reduce(WORLD, rank).hang());
    ranks.pass(30).is(Blocked, "collective-wait", &[], &[]);
}

#[test]
fn after_a_late_attach_stacks_find_the_odd_rank() {
    let mut ranks = attached(4);
    ranks.watch(25, |rank| if rank == 2 { &["libc.so.6 pause", "/app load", "/app main"] } else { IN_STEP });
    assert_eq!(ranks.is(Blocked, "rank-absent", &[2], &["load"]).finding.confidence, Confidence::Likely);

    let mut ranks = attached(4);
    ranks.watch(25, |rank| {
        if rank == 0 { &["libcuda.so.1 cuStreamSynchronize", "/app save", "/app main"] } else { IN_STEP }
    });
    ranks.is(Blocked, "rank-elsewhere", &[0], &["save", "ranks 1-3"]);
}

#[test]
fn one_rank_that_waits_for_the_gpu_while_the_rest_do_not_is_the_odd_one() {
    let mut ranks = attached(4);
    ranks.watch(25, |rank| if rank == 1 { IN_STEP } else { &["/app barrier", "/app main"] });
    ranks.is(Blocked, "device-work", &[1], &[]);
}

#[test]
fn a_trace_that_ends_early_blames_its_rank_only_if_it_broke_off() {
    for (ending, cause, odd) in [(Ending::Cut, "rank-dead", &[1][..]), (Ending::Duration, "rank-unseen", &[])]
    {
        let mut ranks = JobScript::training(3);
        ranks.0[1].fact(Fact::End(ending));
        let job = ranks.step_without(1).pass(30).is(Blocked, cause, odd, &["ends before the stall"]);
        assert_eq!(job.finding.confidence, Confidence::Possible);
    }
}

#[test]
fn hosts_are_aligned_and_the_uncertainty_is_stated() {
    for (error, confidence, words) in [
        (Some(2 * MILLISECOND), Confidence::Proven, "b may be out by up to 5.0 ms"),
        (None, Confidence::Likely, "b may be out by any amount"),
    ] {
        let mut ranks = JobScript::training(2);
        // By its own clock it dies after the other's last moment, but it began 100 s sooner.
        ranks.0[1].timeline.now += 100 * SECOND;
        ranks.0[1].exit(libc::SIGKILL);
        let header = &mut ranks.0[0].timeline.header;
        (header.boot_id, header.host, header.clock_error_ns) = ("other".into(), "b".into(), error);
        header.realtime_ns += 100 * SECOND;
        ranks.0[1].timeline.header.clock_error_ns = Some(3 * MILLISECOND);
        let job = ranks.step_without(1).pass(30).is(Blocked, "rank-dead", &[1], &[words, "on 2 hosts"]);
        assert_eq!(job.finding.confidence, confidence);
        assert_eq!(job.clock_uncertainty_ns, error.map(|_| 5 * MILLISECOND));
    }
}

#[test]
fn processes_that_have_only_loaded_nccl_do_not_excuse_each_others_stalls() {
    let mut ranks = attached(2);
    ranks.watch_as(25, false, |rank| if rank == 0 { IN_STEP } else { &["/app main"] });
    ranks.0[1].call("cuLaunchKernel", &[]);
    ranks.is(Blocked, "device-work", &[0], &[]);
}

#[test]
fn an_absence_is_proven_only_once_snapshots_show_no_work_on_the_host() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(2).pass(11).each(|_, script| _ = script.fact(Fact::End(Ending::Cut)));
    ranks.is(Unknown, "too-short", &[2], &["too early to tell"]);

    let mut ranks = JobScript::training(3);
    let job = ranks.step_without(2).pass(30).is(Blocked, "rank-absent", &[2], &["too few snapshots"]);
    assert_eq!(job.finding.confidence, Confidence::Possible);
    ranks.watch(15, |rank| if rank == 2 { &["libc.so.6 pause", "/app rest"] } else { IN_STEP });
    assert_eq!(ranks.is(Blocked, "rank-absent", &[2], &["rest"]).finding.confidence, Confidence::Proven);
}

#[test]
fn a_rank_that_runs_in_one_place_may_be_computing() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(2).watch(25, |rank| if rank == 2 { &["/app solve"] } else { IN_STEP });
    ranks.is(Unknown, "rank-absent", &[2], &["solve", "looks the same as an endless loop"]);
}

#[test]
fn a_rank_in_a_barrier_on_the_host_has_not_arrived_at_the_others_collective() {
    let mut ranks = JobScript::training(3);
    ranks
        .step_without(0)
        .watch(25, |rank| if rank == 0 { &["libmpi.so.40 PMPI_Barrier", "/app save"] } else { IN_STEP });
    ranks.is(Blocked, "rank-absent", &[0], &["in MPI_Barrier", "never arrived at ncclAllReduce #4"]);
}

#[test]
fn ranks_that_wait_in_mpi_are_grouped_by_their_operation() {
    let mut ranks = JobScript::new(4, Origin::Launched);
    let stack = |rank| match rank {
        1 => &["libmpi.so.40 PMPI_Barrier", "/app save"][..],
        _ => &["libmpi.so.40 PMPI_Allreduce", "/app step"],
    };
    ranks.watch_as(25, false, stack);
    ranks.is(
        Blocked,
        "rank-elsewhere",
        &[1],
        &["rank 1 waits in MPI_Barrier, and the others in MPI_Allreduce"],
    );
}

#[test]
fn work_on_the_host_is_slowness_unless_it_is_a_wait_in_mpi() {
    let stacks: [(&[&str], _, _); 2] = [
        (&["/app decode", "/app load"], Progressing, "rank-slow"),
        (&["libmpi.so.40 PMPI_Barrier", "/app load"], Blocked, "rank-absent"),
    ];
    for (stack, verdict, cause) in stacks {
        let mut ranks = JobScript::training(3);
        ranks.step_without(0).watch(25, |rank| if rank == 0 { &["/app load"] } else { IN_STEP });
        ranks.watch(1, |rank| if rank == 0 { stack } else { IN_STEP }).is(verdict, cause, &[0], &[]);
    }
}

#[test]
fn a_launcher_that_has_only_looked_at_the_gpus_is_not_judged() {
    let mut script = Script::new(Origin::Launched);
    script.call("cuInit", &[]);
    let env = [("RANK", "0"), ("WORLD_SIZE", "2")].map(|(name, value)| (name.into(), value.into()));
    for fact in [
        Fact::Started(Origin::Forked { parent: PID, borrowed: false }),
        Fact::Execed,
        Fact::Identity(Identity { env: env.into(), ..Identity::default() }),
        Fact::Library { path: "/lib/libcuda.so.1".into(), api: Api::Driver, probed: 1, stepped: 0 },
    ] {
        script.timeline.apply(&cuspy::event::Event::fact(9, PID + 1, 0, fact));
    }
    let listed = |script: &Script| diagnose(&script.timeline, STALL).processes.len();
    assert_eq!(listed(&script), 1);
    assert_eq!(listed(script.call("cuLaunchKernel", &[])), 2);
}
