//! What was not seen is no evidence: not a call that has yet to return, not a lost event, and not what a limit cut off.

use cuspy::diagnose::Confidence;
use cuspy::diagnose::Verdict::{Blocked, Progressing, Unknown};
use cuspy::event::Fact;
use cuspy::units::MILLISECOND;
use cuspy_format::catalogue::Role::Stream;
use cuspy_format::recording::{Blindness, Origin};
use serde_json::{Value, json};

use crate::jobs::script::{JobScript, STREAM, WORLD};
use crate::process::{PID, ProcessScript, asleep};

const WAIT: &str = "cuStreamSynchronize";

/// Does `turn` four times a second for half a minute, with the thread spinning in the wait. It must never be progress.
fn spin(process: &mut ProcessScript, turn: impl Fn(&mut ProcessScript)) {
    let mut thread = asleep(PID, &["libcuda.so.1 cuStreamSynchronize", "/app main"]);
    thread["state"] = "running".into();
    for _ in 0..120 {
        turn(process);
        process.pass(250 * MILLISECOND).snapshot(PID, json!({"threads": [thread]}));
        let answer = process.answer();
        assert!(
            !answer.text.contains("PROGRESSING") && !answer.text.contains("completing"),
            "{}",
            answer.text
        );
    }
}

/// A process that has launched a kernel a while ago, and has just begun to wait.
fn waiting() -> ProcessScript {
    let mut process = ProcessScript::new("launched");
    process.call("cuLaunchKernel").wait(1).enter(WAIT);
    process
}

#[test]
fn a_wait_that_keeps_reentering_itself_is_blocked() {
    for returns in [true, false] {
        let mut process = waiting();
        spin(&mut process, |process| _ = process.enter_again(WAIT, returns));
        process.is(Blocked, "device-work");
    }
}

#[test]
fn lost_events_are_no_progress() {
    spin(&mut waiting(), |process| _ = process.fact(json!({"lost": {"count": 9000}})));
    spin(&mut waiting(), |process| {
        _ = process.enter_again(WAIT, false).fact(json!({"lost": {"count": 9000}}))
    });
}

#[test]
fn where_no_return_is_probed_a_waits_entries_are_no_progress_but_launches_are() {
    let mut process = ProcessScript::new("launched");
    process.call("cuLaunchKernel").call(WAIT).wait(1);
    process.0.fact(Fact::Blind { from: None, until: None, why: Blindness::EntryOnly, detail: String::new() });
    spin(&mut process, |process| _ = process.enter_again(WAIT, false));
    process.enter_again("cuLaunchKernel", false).is(Progressing, "cuda-progress");
}

#[test]
fn a_rank_whose_wait_keeps_reentering_itself_is_not_slow() {
    let mut ranks = JobScript::training(3);
    ranks.step_without(0).0[0].call("cuLaunchKernel", &[(Stream, STREAM)]);
    for _ in 0..30 {
        (0..10).for_each(|_| _ = ranks.0[0].hang());
        ranks.pass(1);
    }
    ranks.is(Blocked, "rank-absent", &[0], &["a kernel that never ends"]);
}

#[test]
fn a_slow_rank_is_not_said_to_make_cuda_calls_if_it_uses_opencl() {
    let mut ranks = JobScript::new(3, Origin::Launched);
    ranks.each(|rank, script| _ = script.join(WORLD, rank, 3)).step_without(0).pass(30);
    ranks.0[0].call("clEnqueueNDRangeKernel", &[(Stream, STREAM)]);
    ranks.is(Progressing, "rank-slow", &[0], &["its OpenCL calls are completing"]);
}

/// The main thread waits for a mutex, whose owner waits for another, and so on through `length` threads.
fn chain_of_mutexes(length: u32) -> ProcessScript {
    let thread = |tid: u32| -> Value {
        let on = json!({"kind": "mutex", "address": tid, "owner": {"kind": "thread", "tid": tid + 1}});
        let on = if tid == PID + length { json!({"kind": "sleep"}) } else { on };
        json!({"tid": tid, "state": "sleeping", "wait": {"syscall": "futex", "on": on}})
    };
    let mut process = ProcessScript::new("launched");
    let snapshot = json!({"threads": (PID..=PID + length).map(thread).collect::<Vec<_>>()});
    process.call("cuInit").watch(1, snapshot.clone()).wait(30).watch(1, snapshot);
    process
}

#[test]
fn a_chain_of_waits_that_is_too_long_to_follow_proves_nothing() {
    assert_eq!(chain_of_mutexes(5).is(Blocked, "host-wait").confidence, Confidence::Proven);
    assert_eq!(chain_of_mutexes(260).is(Unknown, "host-wait").confidence, Confidence::Possible);
}

#[test]
fn forgotten_work_may_be_a_kernel() {
    for (launches, waits, is_known) in [(0, 5, true), (1, 5, false), (1, 20_000, false)] {
        let mut process = ProcessScript::new("launched");
        (0..launches).for_each(|_| _ = process.call("cuLaunchKernel"));
        (0..waits).for_each(|_| _ = process.call("cuStreamWaitValue32"));
        let summary = process.enter(WAIT).wait(30).is(Blocked, "device-work").summary;
        assert_eq!(summary.contains("no kernel is running"), is_known, "{summary}");
    }
}
