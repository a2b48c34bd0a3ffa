//! A wait behind a deep queue of kernels.

use cuspy::diagnose::Verdict::*;

use crate::process::ProcessScript;

fn launch(process: &mut ProcessScript, count: usize) -> &mut ProcessScript {
    (0..count).fold(process, |process, _| process.call("cuLaunchKernel"))
}

#[test]
fn a_deep_queue_is_no_hang_until_it_has_had_time_to_drain() {
    for (call, cause) in [("cuCtxSynchronize", "device-work"), ("cuModuleLoadData", "hidden-sync")] {
        let mut process = ProcessScript::new("launched");
        launch(&mut process, 400).enter(call).wait(99).is(Unknown, cause);
        process.answer().has(cause, &["400 launches", "may still be draining"]);
        process.wait(2).is(Blocked, cause);
    }
}

#[test]
fn polling_a_deep_queue_is_no_livelock() {
    let mut process = ProcessScript::new("launched");
    launch(&mut process, 400);
    for (seconds, verdict) in [(30, Unknown), (80, Livelocked)] {
        (0..seconds).for_each(|_| _ = process.wait(1).fail("cuStreamQuery", 600));
        process.is(verdict, "polling");
    }
}

#[test]
fn a_step_that_used_to_be_quick_gets_no_more_time_for_its_depth() {
    let mut process = ProcessScript::new("launched");
    (0..3).for_each(|_| _ = launch(&mut process, 400).call("cuCtxSynchronize"));
    launch(&mut process, 400).enter("cuCtxSynchronize").wait(25).is(Blocked, "device-work");
}
