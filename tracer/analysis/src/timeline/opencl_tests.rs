//! What OpenCL's calls do to the timeline.

use cuspy_format::catalogue::Role::*;
use cuspy_format::recording::Origin;

use super::script::{PID, Script};
use super::{Outstanding, Wanted};

const QUEUE: (cuspy_format::catalogue::Role, u64) = (Stream, 0x90);

fn handles(outstanding: Outstanding) -> Vec<u64> {
    outstanding.work.iter().map(|work| work.handle).collect()
}

fn pending(script: &Script) -> Vec<u64> {
    handles(script.process().streams.pending(Wanted::EVERYTHING))
}

/// What the call in flight waits for.
fn awaited(script: &Script) -> Vec<u64> {
    let frame = &script.process().threads[&PID].frames[0];
    handles(script.process().waited_for(PID, frame, script.timeline.dictionary.function(frame.function)))
}

fn launch(script: &mut Script, kernel: u64, after: u64, event: u64) {
    script.call("clEnqueueNDRangeKernel", &[QUEUE, (Kernel, kernel), (After, after), (Event, event)]);
}

#[test]
fn a_buffer_is_held_until_its_last_reference_and_its_last_sub_buffer_go() {
    let mut script = Script::new(Origin::Launched);
    script.call("clCreateBuffer", &[(Address, 10), (Bytes, 100)]).call("clRetainMemObject", &[(Address, 10)]);
    script.call("clCreateSubBuffer", &[(Address, 11), (Parent, 10), (Bytes, 50)]);
    script.call("clCreateImage", &[(Address, 12), (Parent, 11)]).call("clRetainMemObject", &[(Address, 11)]);
    for handle in [10, 10, 11, 11, 12] {
        assert_eq!((script.process().ledger.held(), script.process().ledger.blocks().count()), (100, 1));
        script.call("clReleaseMemObject", &[(Address, handle)]);
    }
    assert_eq!((script.process().ledger.held(), script.process().ledger.unknown_frees), (0, 0));
    assert_eq!(script.process().struggle.frees, 1);
}

#[test]
fn a_reference_to_an_older_buffer_is_no_free() {
    let mut script = Script::new(Origin::Attached);
    script.call("clRetainMemObject", &[(Address, 10)]).call("clReleaseMemObject", &[(Address, 10)]);
    assert_eq!(script.process().ledger.unknown_frees, 0);
    script.call("clReleaseMemObject", &[(Address, 10)]);
    assert_eq!(script.process().ledger.unknown_frees, 1);
}

#[test]
fn an_event_proves_what_came_before_it_on_a_queue_in_order() {
    let mut script = Script::new(Origin::Launched);
    (1..=3).for_each(|kernel| launch(&mut script, kernel, 0, 20 + kernel));
    script.call("clRetainEvent", &[(Event, 22)]).call("clReleaseEvent", &[(Event, 22)]);
    script.call("clWaitForEvents", &[(After, 22)]);
    assert_eq!(pending(&script), [3]);
    script.call("clEnqueueWriteBuffer", &[QUEUE, (IsBlocking, 1), (Direction, 1)]);
    assert_eq!(pending(&script), [3, 0]);
    script.call("clEnqueueReadBuffer", &[QUEUE, (IsBlocking, 1), (Direction, 2)]);
    assert_eq!(pending(&script), [0; 0]);
}

#[test]
fn out_of_order_an_event_proves_only_its_own_command_and_what_that_waited_for() {
    let mut script = Script::new(Origin::Launched);
    script.call("clCreateCommandQueue", &[QUEUE, (Flags, 1)]);
    [(1, 0), (2, 0), (3, 22)]
        .into_iter()
        .for_each(|(kernel, after)| launch(&mut script, kernel, after, 20 + kernel));
    script.call("clWaitForEvents", &[(After, 23)]).call("clEnqueueMapBuffer", &[QUEUE, (IsBlocking, 1)]);
    assert_eq!((pending(&script), script.process().streams.launches), (vec![1], 3));
    script.call("clWaitForEvents", &[(After, 21)]);
    for _ in 0..5000 {
        launch(&mut script, 4, 0, 24);
        script.call("clWaitForEvents", &[(After, 24)]).call("clReleaseEvent", &[(Event, 24)]);
    }
    launch(&mut script, 5, 0, 25);
    assert_eq!(script.process().streams.pending(Wanted::EVERYTHING).forgotten, 0);
    assert_eq!(awaited(script.enter("clFinish", &[QUEUE])), [5]);
    assert_eq!(pending(script.leave("clFinish", 0)), [0; 0]);
}

#[test]
fn a_user_event_holds_up_what_waits_for_it_until_it_is_set() {
    let mut script = Script::new(Origin::Launched);
    script.call("clCreateUserEvent", &[(Event, 20)]).call("clCreateUserEvent", &[(Event, 30)]);
    launch(&mut script, 1, 20, 0);
    assert_eq!(awaited(script.enter("clFinish", &[QUEUE])), [20, 1]);
    script.on(PID + 1).call("clSetUserEventStatus", &[(Event, 20)]);
    assert_eq!(awaited(&script), [1]);
}

#[test]
fn asking_for_an_events_status_is_polling() {
    let mut script = Script::new(Origin::Launched);
    launch(&mut script, 1, 0, 21);
    script.call("clGetEventInfo", &[(Event, 21), (Status, 2)]).call("clGetEventInfo", &[(Event, 21)]);
    script.call("clGetEventInfo", &[(Event, 21), (Status, 1)]);
    assert_eq!(script.process().threads[&PID].poll.as_ref().map(|poll| poll.count), Some(2));
    script.call("clGetEventInfo", &[(Event, 21), (Status, 0)]);
    assert!(script.process().threads[&PID].poll.is_none() && pending(&script).is_empty());
}

#[test]
fn memory_can_run_out_at_a_launch_but_not_for_an_empty_buffer() {
    let mut script = Script::new(Origin::Launched);
    script.enter("clCreateBuffer", &[(Bytes, 0)]).leave("clCreateBuffer", -61);
    assert_eq!(script.process().troubles.failed_allocations, 0);
    script.enter("clEnqueueNDRangeKernel", &[QUEUE]).leave("clEnqueueNDRangeKernel", -4);
    assert_eq!(script.process().troubles.failed_allocations, 1);
}

#[test]
fn listing_devices_is_no_use_of_them() {
    let mut script = Script::new(Origin::Launched);
    script.call("clGetPlatformIDs", &[]).call("clGetDeviceIDs", &[]).call("clGetDeviceInfo", &[]);
    assert!(!script.process().has_used_api && !script.process().has_initialised);
    assert!(script.call("clCreateContext", &[]).process().opencl.is_used);
}
