//! The ledger and the streams, from lists of calls.

use std::collections::BTreeMap;

use cuspy_format::catalogue::Role::*;
use cuspy_format::checkpoint::{StreamKey, WaitTarget};
use cuspy_format::recording::Origin;
use proptest::prelude::*;

use super::Wanted;
use super::script::{PID, Script};
use cuspy_format::event::Fact;

fn launched() -> Script {
    Script::new(Origin::Launched)
}

impl Script {
    fn malloc(&mut self, address: u64, bytes: u64) -> &mut Self {
        self.call("cudaMalloc", &[(Address, address), (Bytes, bytes)])
    }

    fn launch(&mut self, kernel: u64, stream: u64) -> &mut Self {
        self.call("cudaLaunchKernel", &[(Kernel, kernel), (Stream, stream)])
    }

    fn stream(&mut self, stream: u64, flags: u64) -> &mut Self {
        self.call("cudaStreamCreateWithFlags", &[(Stream, stream), (Flags, flags)])
    }

    fn sync(&mut self, stream: u64) -> &mut Self {
        self.call("cudaStreamSynchronize", &[(Stream, stream)])
    }

    fn held(&self) -> u64 {
        self.process().ledger.held()
    }

    fn pending(&self) -> Vec<u64> {
        self.process().streams.pending(Wanted::EVERYTHING).work.iter().map(|work| work.handle).collect()
    }

    fn awaited(&self) -> Vec<u64> {
        let frame = &self.process().threads[&self.tid].frames[0];
        let waited =
            self.process().waited_for(self.tid, frame, self.timeline.dictionary.function(frame.function));
        waited.work.iter().map(|work| work.handle).collect()
    }
}

#[test]
fn a_runtime_call_and_the_driver_call_beneath_it_count_once() {
    let mut script = launched();
    script
        .enter("cudaMalloc", &[(Address, 16), (Bytes, 100)])
        .call("cuMemAlloc_v2", &[(Address, 16), (Bytes, 128)])
        .leave("cudaMalloc", 0);
    script
        .enter("cudaLaunchKernel", &[(Kernel, 1)])
        .call("cuLaunchKernel", &[(Kernel, 2)])
        .leave("cudaLaunchKernel", 0);
    assert_eq!((script.held(), script.process().streams.launches, script.pending()), (100, 1, vec![1]));
    script.enter("cudaFree", &[(Address, 16)]).call("cuMemFree_v2", &[(Address, 16)]).leave("cudaFree", 0);
    assert_eq!((script.held(), script.process().ledger.unknown_frees), (0, 0));
}

#[test]
fn an_address_reused_before_its_free_returns_stays_held() {
    let mut script = launched();
    script.malloc(16, 100).enter("cudaFree", &[(Address, 16)]);
    assert_eq!(script.held(), 100);
    script.on(2).malloc(16, 7).on(PID).leave("cudaFree", 0);
    assert_eq!(script.held(), 7);
}

#[test]
fn an_address_reused_and_freed_again_before_its_first_free_returns_is_no_unknown_free() {
    let mut script = launched();
    script.malloc(16, 100).enter("cudaFree", &[(Address, 16)]);
    script.on(2).malloc(16, 7).call("cudaFree", &[(Address, 16)]).on(PID).leave("cudaFree", 0);
    assert_eq!((script.held(), script.process().ledger.unknown_frees), (0, 0));
}

#[test]
fn a_stream_or_event_handle_reused_before_its_destruction_returns_keeps_its_state() {
    let mut script = launched();
    script
        .stream(10, 1)
        .enter("cudaStreamDestroy", &[(Stream, 10)])
        .on(3)
        .enter("cudaEventDestroy", &[(Event, 5)]);
    script.on(2).stream(10, 0).on(PID).leave("cudaStreamDestroy", 0).on(2).launch(1, 10);
    script.call("cudaEventRecord", &[(Event, 5), (Stream, 10)]).on(3).leave("cudaEventDestroy", 0).on(2);
    assert_eq!(script.call("cudaEventSynchronize", &[(Event, 5)]).pending(), [0; 0]);
    // The new stream is a blocking one.
    assert_eq!(script.launch(2, 10).launch(3, 0).sync(0).pending(), [0; 0]);
}

#[test]
fn frees_that_match_nothing_are_told_apart() {
    let mut script = launched();
    script
        .malloc(16, 1)
        .call("cudaFree", &[(Address, 16)])
        .call("cudaFree", &[(Address, 0)])
        .call("cudaFree", &[(Address, 48)]);
    script
        .enter("cudaFree", &[(Address, 16)])
        .leave("cudaFree", 1)
        .enter("cudaFree", &[(Address, 32)])
        .leave("cudaFree", 1);
    let ledger = &script.process().ledger;
    assert_eq!((ledger.double_frees, ledger.invalid_frees, ledger.unknown_frees), (1, 1, 1));
}

#[test]
fn memory_belongs_to_the_device_that_its_thread_chose() {
    let by_device = |script: &Script| script.process().ledger.held_by_device().collect::<Vec<_>>();
    let calls = |script: &mut Script| {
        script.malloc(16, 1).call("cudaSetDevice", &[(Device, 3)]).malloc(32, 2).on(2).malloc(48, 4);
        script.call("cudaMallocHost", &[(Address, 64), (Bytes, 8)]);
    };
    let (mut from_start, mut late) = (launched(), Script::new(Origin::Attached));
    calls(&mut from_start);
    calls(&mut late);
    assert_eq!(by_device(&from_start), [(Some(0), 5), (Some(3), 2)]);
    assert_eq!(by_device(&late), [(None, 5), (Some(3), 2)]);
    assert_eq!(late.process().ledger.host_bytes, 8);
}

#[test]
fn a_context_or_a_reset_releases_what_it_owns() {
    let mut script = launched();
    script.malloc(16, 1).call("cudaMallocAsync", &[(Address, 32), (Bytes, 2)]).launch(9, 0);
    script
        .call("cuCtxCreate_v2", &[(Context, 77), (Device, 0)])
        .call("cuMemAlloc_v2", &[(Address, 48), (Bytes, 4)]);
    script.call("cuCtxDestroy_v2", &[(Context, 77)]);
    assert_eq!((script.held(), script.pending()), (3, vec![9]));
    // Pool memory outlives the context.
    script.call("cudaDeviceReset", &[]);
    assert_eq!((script.held(), script.pending(), script.process().ledger.peak), (2, vec![], 7));
}

#[test]
fn physical_memory_counts_once_and_lives_while_it_is_mapped() {
    let mut script = launched();
    script.call("cuMemCreate", &[(Address, 5), (Bytes, 4096), (Location, 1), (Device, 0)]);
    for address in [0x1000, 0x2000] {
        script.call("cuMemMap", &[(Address, address), (Bytes, 4096), (Handle, 5)]);
    }
    script.call("cuMemRelease", &[(Address, 5)]).call("cuMemUnmap", &[(Address, 0x1000), (Bytes, 4096)]);
    assert_eq!(script.held(), 4096);
    assert_eq!(script.call("cuMemUnmap", &[(Address, 0x2000), (Bytes, 4096)]).held(), 0);
}

#[test]
fn a_synchronise_proves_only_what_was_queued_on_its_stream_before_it_began() {
    let mut script = launched();
    script
        .stream(10, 1)
        .stream(20, 1)
        .launch(1, 10)
        .launch(2, 20)
        .enter("cudaStreamSynchronize", &[(Stream, 10)]);
    script.on(2).launch(3, 10).on(PID);
    assert_eq!(script.awaited(), [1]);
    assert_eq!(script.leave("cudaStreamSynchronize", 0).pending(), [2, 3]);
    assert_eq!(
        script.enter("cudaStreamQuery", &[(Stream, 20)]).leave("cudaStreamQuery", 600).pending(),
        [2, 3]
    );
    assert_eq!(script.call("cudaStreamQuery", &[(Stream, 20)]).pending(), [3]);
    assert_eq!(script.call("cudaDeviceSynchronize", &[]).pending(), [0; 0]);
}

#[test]
fn events_carry_proof_and_waiting_across_streams() {
    let mut script = launched();
    script
        .stream(10, 1)
        .stream(20, 1)
        .launch(1, 10)
        .call("cudaEventRecord", &[(Event, 5), (Stream, 10)])
        .launch(2, 10);
    script
        .call("cudaStreamWaitEvent", &[(Stream, 20), (Event, 5)])
        .launch(3, 20)
        .enter("cudaStreamSynchronize", &[(Stream, 20)]);
    assert_eq!(script.awaited(), [1, 3]);
    assert_eq!(script.leave("cudaStreamSynchronize", 0).pending(), [2]);
    script.call("cudaEventRecord", &[(Event, 5), (Stream, 10)]).launch(4, 10);
    assert_eq!(script.call("cudaEventSynchronize", &[(Event, 5)]).pending(), [4]);
}

#[test]
fn the_legacy_stream_takes_turns_with_blocking_streams_only() {
    let mut script = launched();
    script.stream(10, 0).stream(20, 1).launch(1, 10).launch(2, 20).launch(3, 0).launch(4, 10);
    assert_eq!(script.sync(0).pending(), [2, 4]);
    // `_ptsz` makes stream 0 the thread's own.
    script.call("cudaLaunchKernel_ptsz", &[(Kernel, 5), (Stream, 0)]).on(2).sync(2);
    assert_eq!((script.pending(), script.on(PID).sync(2).pending()), (vec![2, 4, 5], vec![2, 4]));
}

#[test]
fn only_a_copy_to_the_host_proves_work_finished() {
    let mut script = launched();
    assert_eq!(script.launch(1, 0).call("cudaMemcpy", &[(Bytes, 4), (Direction, 1)]).pending(), [1]);
    assert_eq!(script.call("cudaMemcpy", &[(Bytes, 4), (Direction, 2)]).pending(), [0; 0]);
}

#[test]
fn captured_launches_do_not_run() {
    let mut script = launched();
    script.stream(10, 1).stream(20, 1).call("cudaStreamBeginCapture", &[(Stream, 10)]).launch(1, 10);
    script
        .call("cudaEventRecord", &[(Event, 5), (Stream, 10)])
        .call("cudaStreamWaitEvent", &[(Stream, 20), (Event, 5)])
        .launch(2, 20);
    assert_eq!(script.call("cudaStreamEndCapture", &[(Stream, 10)]).launch(3, 20).pending(), [3]);
}

#[test]
fn a_wait_for_an_event_leads_to_work_that_is_only_counted() {
    let mut script = launched();
    script.stream(10, 1).stream(20, 1).launch(1, 10).call("cudaEventRecord", &[(Event, 5), (Stream, 10)]);
    (0..4096).for_each(|_| _ = script.launch(2, 10));
    script.call("cudaStreamWaitEvent", &[(Stream, 20), (Event, 5)]).launch(3, 20);
    let forgotten = |script: &Script| script.process().streams.pending(Wanted::EVERYTHING).forgotten;
    assert_eq!(forgotten(&script), 1);
    assert_eq!(forgotten(script.sync(20)), 0);
}

#[test]
fn an_event_that_has_finished_does_not_lead_to_later_work_that_is_only_counted() {
    let mut script = launched();
    script.stream(10, 1).stream(20, 1).launch(1, 10).call("cudaEventRecord", &[(Event, 5), (Stream, 10)]);
    script.call("cudaEventSynchronize", &[(Event, 5)]);
    (0..5000).for_each(|_| _ = script.launch(2, 10));
    script.call("cudaStreamWaitEvent", &[(Stream, 20), (Event, 5)]).launch(3, 20);
    let wanted = Wanted(WaitTarget::Stream(StreamKey::Created(20)));
    let pending = script.process().streams.pending(wanted);
    assert_eq!((pending.work.len(), pending.forgotten), (1, 0));
}

#[test]
fn a_stream_that_is_never_waited_for_takes_bounded_memory() {
    let mut script = launched();
    (0..10_000).for_each(|kernel| _ = script.launch(kernel, 0));
    let pending = script.process().streams.pending(Wanted::EVERYTHING);
    assert_eq!((pending.work.len(), pending.forgotten), (4096, 5904));
    assert_eq!(script.sync(0).process().streams.pending(Wanted::EVERYTHING).forgotten, 0);
}

#[test]
fn asking_again_about_finished_work_is_no_progress() {
    let mut script = launched();
    let done = script
        .stream(10, 1)
        .stream(20, 1)
        .launch(1, 10)
        .launch(2, 20)
        .call("cudaStreamQuery", &[(Stream, 20)])
        .process()
        .last_activity;
    for _ in 0..3 {
        script
            .call("cudaStreamQuery", &[(Stream, 20)])
            .enter("cudaStreamQuery", &[(Stream, 10)])
            .leave("cudaStreamQuery", 600);
    }
    assert_eq!(script.process().last_activity, done);
    assert_eq!(script.process().threads[&PID].poll.as_ref().unwrap().count, 3);
}

#[test]
fn a_loss_puts_the_threads_calls_in_doubt_and_an_exec_starts_afresh() {
    let mut script = launched();
    script
        .malloc(16, 1)
        .enter("cudaDeviceSynchronize", &[])
        .on(2)
        .enter("cudaDeviceSynchronize", &[])
        .fact(Fact::Lost { count: 3 });
    assert_eq!([PID, 2].map(|tid| script.process().threads[&tid].frames[0].doubtful), [false, true]);
    assert_eq!(script.fact(Fact::Execed).timeline.ended_calls().len(), 2);
    assert_eq!((script.held(), script.process().threads.len(), script.timeline.lost), (0, 0, 3));
}

#[test]
fn a_thread_that_moved_on_and_ended_is_not_where_the_last_snapshot_had_it() {
    let mut script = launched();
    let threads = [PID, 2].map(|tid| cuspy_format::snapshot::Thread { tid, ..Default::default() }).into();
    script.on(2).sync(0).on(PID).enter("cudaDeviceSynchronize", &[]);
    let snapshot = cuspy_format::snapshot::Snapshot {
        pid: PID,
        time_ns: script.timeline.now,
        threads,
        ..Default::default()
    };
    script.fact(Fact::Snapshot { snapshot: snapshot.into(), unstoppable: Vec::new(), refused: None });
    script.leave("cudaDeviceSynchronize", 0).fact(Fact::ThreadExited).on(2).fact(Fact::ThreadExited);
    assert_eq!(script.process().observed.threads.keys().collect::<Vec<_>>(), [&2]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn the_ledger_agrees_with_a_plain_map(steps in proptest::collection::vec((1..20u64, proptest::option::of(0..1u64 << 40)), 0..400)) {
        let (mut script, mut model, mut peak) = (launched(), BTreeMap::new(), 0);
        for (address, bytes) in steps {
            match bytes {
                Some(bytes) => (script.malloc(address, bytes), model.insert(address, bytes)),
                None => (script.call("cudaFree", &[(Address, address)]), model.remove(&address)),
            };
            peak = peak.max(model.values().sum());
            let ledger = &script.process().ledger;
            prop_assert_eq!((ledger.held(), ledger.blocks().count(), ledger.peak), (model.values().sum(), model.len(), peak));
            prop_assert!(ledger.history().len() <= 128 && ledger.history().last().map_or(0, |point| point.1) == ledger.held());
        }
    }
}

#[test]
fn threads_that_end_in_a_call_do_not_pile_up() {
    let mut script = Script::new(Origin::Launched);
    for tid in 100..10_000 {
        script.on(tid).enter("cuCtxSynchronize", &[]).fact(Fact::ThreadExited);
    }
    let threads = script.process().threads.len();
    assert!((1..=4096).contains(&threads), "{threads}");
}
