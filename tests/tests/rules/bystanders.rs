//! Processes that have loaded CUDA and have never used it.

use cuspy::diagnose::Verdict;
use serde_json::{Value, json};

use crate::process::{PID, ProcessScript, asleep};

const HELPER: u32 = PID + 1;

fn runtime() -> Value {
    json!({"library": {"path": "/lib/libcudart.so.13", "api": "runtime", "probed": 1, "stepped": 0}})
}

/// A process whose child has loaded the runtime, and sleeps with these threads.
fn with_helper(has_launched: bool, threads: Value) -> ProcessScript {
    let mut process = ProcessScript::new("launched");
    process.fork(HELPER).fact_of(HELPER, json!("execed")).fact_of(HELPER, runtime());
    let main = json!({"threads": [asleep(PID, &["/app/serve.py main"])]});
    process.watch_all(25, &[(PID, main), (HELPER, json!({"threads": threads}))]);
    if has_launched {
        process.call("cuLaunchKernel");
    }
    process
}

fn listed(process: &ProcessScript) -> Vec<u32> {
    let mut pids: Vec<_> = process.judge().processes.iter().map(|process| process.pid).collect();
    pids.sort_unstable();
    pids
}

#[test]
fn a_helper_that_only_loaded_cuda_is_left_out_beside_a_process_that_uses_it() {
    let helper = asleep(HELPER, &["/app/helper.py main"]);
    let listed = |has_launched, threads| listed(&with_helper(has_launched, threads));
    assert_eq!(listed(true, json!([helper])), [PID]);
    assert_eq!(listed(false, json!([helper])), [PID, HELPER]);
    // A thread whose stack was not read may be the driver's.
    assert_eq!(listed(true, json!([helper, {"tid": HELPER + 1, "state": "sleeping"}])), [PID, HELPER]);
}

#[test]
fn a_process_whose_calls_were_all_lost_is_listed_while_it_runs_and_after_it_ends() {
    let (lost, exited) = (json!({"lost": {"count": 9000}}), json!({"exited": {"status": 0}}));
    let mut process = with_helper(true, json!([asleep(HELPER, &["/app/helper.py main"])]));
    assert_eq!(listed(process.fact_of(HELPER, lost.clone())), [PID, HELPER]);
    assert_eq!(listed(process.fact_of(HELPER, exited.clone())), [PID, HELPER]);

    // A forked worker has its parent's libraries, and a shell has none.
    let (worker, shell) = (HELPER + 1, HELPER + 2);
    process.fork(worker).fact_of(worker, runtime()).fork(shell);
    for pid in [worker, shell] {
        process.fact_of(pid, lost.clone()).fact_of(pid, exited.clone());
    }
    assert_eq!(listed(&process), [PID, HELPER, worker]);
}

#[test]
fn a_helper_that_has_ended_is_not_listed_for_losses_that_are_not_known_to_be_its_own() {
    let mut process = with_helper(true, json!([asleep(HELPER, &["/app/helper.py main"])]));
    process.fact_of(0, json!({"lost": {"count": 1}})).fact_of(HELPER, json!({"exited": {"status": 0}}));
    assert_eq!(listed(&process), [PID]);
}

#[test]
fn a_child_that_could_not_be_probed_is_a_blind_spot_if_no_other_process_used_the_gpu() {
    let blind_pids = |process: ProcessScript| {
        let mut process = process.of_command();
        let blind = json!({"blind": {"from": 0, "why": "out-of-reach", "detail": "it has no agent"}});
        process.fork(HELPER).fact_of(HELPER, blind).fact_of(HELPER, json!({"exited": {"status": 0}})).exit(0);
        assert_eq!(listed(&process), [PID]);
        process.judge().blind_spots.iter().filter_map(|spot| spot.pid).collect::<Vec<_>>()
    };
    assert_eq!(blind_pids(ProcessScript::bare("launched")), [HELPER]);
    assert_eq!(blind_pids(ProcessScript::new("launched")), [0; 0]);
}

#[test]
fn a_command_that_went_into_the_background_leads_to_its_child() {
    let mut process = ProcessScript::bare("launched");
    process.fact(json!({"identity": {"pid": PID, "name": "serve", "start_ticks": 1}})).fork(HELPER).exit(0);
    let finding = process.is(Verdict::Unknown, "no-cuda");
    assert!(finding.next_step.contains(&format!("cuspy why -p {HELPER}")), "{finding:?}");
}

#[test]
fn a_library_s_helper_process_is_never_blocked_for_having_cuda_preloaded() {
    let mut tracker =
        asleep(HELPER, &["libc.so.6 read", "/lib/python3/multiprocessing/resource_tracker.py main"]);
    let pipe = json!({"fd": 3, "direction": "read", "object": {"kind": "pipe"}, "peers": [{"pid": 1, "name": "init"}]});
    tracker["wait"] = json!({"on": {"kind": "descriptors", "descriptors": [pipe], "more": 0}});
    let mut process = with_helper(true, json!([tracker]));
    assert_eq!(listed(process.watch_all(25, &[(HELPER, json!({"threads": [tracker]}))])), [PID]);
}
