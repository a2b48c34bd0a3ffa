//! A parent that waits for its child, around the moment at which the child ends.

use cuspy::diagnose::Verdict;
use serde_json::{Value, json};

use crate::process::{PID, ProcessScript, asleep};

const CHILD: u32 = PID + 1;

fn parent() -> Value {
    let mut thread = asleep(PID, &["libc.so.6 wait4", "/app/train.py main"]);
    thread["wait"] = json!({"on": {"kind": "child", "pids": [CHILD]}});
    json!({"threads": [thread], "children": [{"pid": CHILD, "name": "python", "state": "running"}]})
}

/// The child has been reading for three times `--stall`.
fn after_a_long_join() -> ProcessScript {
    let mut job = ProcessScript::new("launched");
    job.fork(CHILD);
    for second in 1..=30u64 {
        let mut thread = asleep(CHILD, &["libc.so.6 read", "/app/train.py work"]);
        thread["read_bytes"] = (second << 24).into();
        job.watch_all(1, &[(PID, parent()), (CHILD, json!({"threads": [thread]}))]);
    }
    job.is(Verdict::Progressing, "host-progress");
    job
}

#[test]
fn a_child_that_is_losing_its_threads_is_no_reason_to_call_its_parent_blocked() {
    let mut job = after_a_long_join();
    job.snapshot(CHILD, json!({"threads": [{"tid": CHILD, "state": "zombie"}]}));
    job.is(Verdict::Progressing, "host-progress");
    job.fact_of(CHILD, json!({"exited": {"status": 0}}));
    job.is(Verdict::Progressing, "host-progress");
}

#[test]
fn a_wait_that_outlasts_the_child_s_end_by_a_stall_is_trouble() {
    let mut job = after_a_long_join();
    job.fact_of(CHILD, json!({"exited": {"status": 0}})).watch(25, parent());
    job.is(Verdict::Blocked, "host-wait");
}

#[test]
fn a_child_that_is_too_busy_to_get_a_snapshot_is_seen_to_work_by_its_calls() {
    let mut job = ProcessScript::new("launched");
    job.call("cuLaunchKernel").fork(CHILD).watch(30, parent()).call_again_in(CHILD, "cuLaunchKernel");
    assert!(job.judge().processes.iter().all(|process| process.verdict == Verdict::Progressing));
}
