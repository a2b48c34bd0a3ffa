//! Workers that outlive their parent, whenever the snapshots happen to catch them.

use cuspy::diagnose::Verdict::{Failing, Finished};
use cuspy::units::MILLISECOND;
use cuspy_analysis::diagnosis::awaits_orphans;
use serde_json::{Value, json};

use crate::process::{PID, ProcessScript, STALL, asleep};

const WORKER: u32 = PID + 1;

/// A parent that has used CUDA, has forked a worker and has exited.
pub fn after_the_exit() -> ProcessScript {
    let mut job = ProcessScript::new("launched");
    job.call("cuInit").fork(WORKER).exit(0);
    job
}

/// The worker, asleep after this many page faults.
fn worker(faults: u64) -> Value {
    let mut thread = asleep(WORKER, &["/app work"]);
    thread["minor_faults"] = faults.into();
    json!({"threads": [thread], "gpu_files": ["/dev/nvidia0"]})
}

/// Takes a snapshot every half second for as long as a capture would, which is at most ten seconds. Gives their number.
pub fn capture(job: &mut ProcessScript, faults: impl Fn(u64) -> u64) -> u64 {
    let mut snapshots = 0;
    while awaits_orphans(job.timeline(), STALL) && snapshots < 20 {
        job.pass(500 * MILLISECOND).snapshot(WORKER, worker(faults(snapshots)));
        snapshots += 1;
    }
    snapshots
}

#[test]
fn a_worker_that_sleeps_from_the_first_snapshot_is_an_orphan_after_the_grace_period() {
    let mut job = after_the_exit();
    assert_eq!(capture(&mut job, |_| 0), 2);
    job.is(Failing, "orphan");
}

#[test]
fn a_worker_that_was_still_starting_when_its_parent_exited_is_an_orphan_too() {
    let mut job = after_the_exit();
    assert_eq!(capture(&mut job, |snapshot| snapshot.min(1) * 500), 3);
    job.is(Failing, "orphan");
}

#[test]
fn a_worker_that_keeps_working_is_no_orphan_and_does_not_hold_the_capture_up() {
    let mut job = after_the_exit();
    assert_eq!(capture(&mut job, |snapshot| snapshot * 500), 3);
    job.is(Finished, "exited");
}

#[test]
fn a_worker_that_follows_its_parent_ends_the_capture() {
    let mut job = after_the_exit();
    assert!(awaits_orphans(job.timeline(), STALL));
    job.fact_of(WORKER, json!({"exited": {"status": 0}}));
    assert!(!awaits_orphans(job.timeline(), STALL));
}
