//! What the timeline does with a great many allocations, streams, sites and blind spots.

use cuspy_format::catalogue::Api;
use cuspy_format::catalogue::Role::*;
use cuspy_format::checkpoint::Summed;
use cuspy_format::event::{Fact, SiteId};
use cuspy_format::recording::{Blindness, Origin};
use cuspy_format::snapshot::fixtures::stack;

use super::script::{PID, Script};
use super::{Limit, Timeline, Wanted};

fn through_checkpoint(timeline: &Timeline) -> Timeline {
    let mut restored = Timeline::new(timeline.header.clone());
    let apply = |event| {
        restored.apply(&event);
        Ok(())
    };
    timeline.checkpoint(apply).unwrap();
    assert!(restored.blind_spots.is_empty(), "{:?}", restored.blind_spots);
    restored
}

fn with_allocations(count: u64) -> Script {
    let mut script = Script::new(Origin::Launched);
    script.timeline.header.frugal = true;
    script.call("cudaMalloc", &[(Address, 1), (Bytes, 8 << 30)]);
    (1..count).for_each(|block| _ = script.call("cudaMalloc", &[(Address, block << 9), (Bytes, 512)]));
    script
}

#[test]
fn a_checkpoint_holds_600_000_allocations_one_by_one() {
    let script = with_allocations(600_000);
    let restored = through_checkpoint(&script.timeline);
    let blocks = |timeline: &Timeline| -> Vec<_> {
        timeline
            .process(PID)
            .unwrap()
            .ledger
            .blocks()
            .map(|it| (it.bytes, it.kind, it.scope, it.time))
            .collect()
    };
    assert!(blocks(&restored) == blocks(&script.timeline) && restored.limits_reached().len() == 0);
    let mut script = Script { timeline: restored, ..script };
    script.call("cudaFree", &[(Address, 599_999 << 9)]);
    assert_eq!((script.process().ledger.block_count(), script.process().ledger.unknown_frees), (599_999, 0));
}

#[test]
fn past_its_limit_a_checkpoint_sums_up_the_smallest_allocations_and_says_so() {
    let script = with_allocations(1_100_000);
    assert!(script.timeline.limits_reached().eq([Limit::TooMuchToSave(Summed::Allocations)]));
    let restored = through_checkpoint(&script.timeline);
    assert!(restored.limits_reached().eq([Limit::Summed(Summed::Allocations)]));
    let held = script.process().ledger.held();
    let mut script = Script { timeline: restored, ..script };
    let ledger = &script.process().ledger;
    assert_eq!(
        (ledger.held(), ledger.holdings(|_| ())[0].1.bytes, ledger.uncertain()),
        (held, held, 550_000 * 512)
    );
    // The free of a block that was summed up is no fault of the program's.
    script.call("cudaFree", &[(Address, 1)]).call("cudaFree", &[(Address, 1 << 9)]);
    assert_eq!(
        (script.process().ledger.held(), script.process().ledger.unknown_frees),
        (held - (8 << 30), 0)
    );
}

#[test]
fn the_work_of_dropped_streams_stays_outstanding_until_the_context_is_waited_for() {
    let mut script = Script::new(Origin::Launched);
    (10..20).for_each(|stream| _ = script.call("cudaLaunchKernel", &[(Kernel, stream), (Stream, stream)]));
    script.timeline.sum_up(Summed::Streams);
    script.timeline = through_checkpoint(&script.timeline);
    let pending = script.process().streams.pending(Wanted::EVERYTHING);
    assert_eq!((pending.work[0].handle, pending.work.len(), pending.forgotten), (15, 5, 5));
    let pending = script.call("cudaDeviceSynchronize", &[]).process().streams.pending(Wanted::EVERYTHING);
    assert_eq!((pending.work.len(), pending.forgotten), (0, 0));
}

#[test]
fn a_wait_visits_only_the_streams_that_had_work_lately() {
    for (flags, wait, args) in
        [(1, "cudaDeviceSynchronize", &[][..]), (0, "cudaStreamSynchronize", &[(Stream, 0)])]
    {
        let mut script = Script::new(Origin::Launched);
        for stream in 10..5000 {
            script.call("cudaStreamCreateWithFlags", &[(Stream, stream), (Flags, flags)]);
            script
                .call("cudaLaunchKernel", &[(Stream, stream)])
                .call("cudaLaunchKernel", &[(Stream, 0)])
                .call(wait, args);
            assert!(script.process().streams.indexed_count() <= 3);
        }
        assert!(script.process().streams.pending(Wanted::EVERYTHING).work.is_empty());
    }
}

#[test]
fn no_number_of_blind_spots_hides_a_later_one() {
    let blind = |why, until, detail: String| Fact::Blind { from: Some(1), until, why, detail };
    let probed = || {
        let mut script = Script::new(Origin::Launched);
        script.fact(Fact::Library {
            path: "/lib/libcuda.so.1".into(),
            api: Api::Driver,
            probed: 9,
            stepped: 0,
        });
        for number in 0..64 {
            script.fact(blind(Blindness::NotProbed, None, format!("/plugins/{number}.so: unreadable")));
        }
        for number in 0..1000 {
            script.fact(blind(Blindness::ProbesLate, Some(number), format!("lib{number}.so")));
        }
        assert!(
            script.timeline.sees_all_calls(script.process()) && script.process().blind_spots.len() == 129
        );
        script
    };
    for (why, detail) in
        [(Blindness::NotProbed, "/lib/libcuda.so.1: no memory"), (Blindness::OutOfReach, "refused")]
    {
        let mut script = probed();
        script.fact(blind(why, None, detail.into()));
        assert!(!script.timeline.sees_all_calls(script.process()), "{detail}");
    }
    let script = probed();
    let merged = script.process().blind_spots.last().unwrap();
    assert!(merged.until == Some(999) && merged.may_concern(Api::Nccl));
}

#[test]
fn call_sites_share_their_frames_and_give_them_up_with_the_last_site() {
    let mut script = Script::new(Origin::Launched);
    let stacks = [stack(&["/app f", "/app f", "/app main"]), stack(&["/app g", "/app main"])];
    for (id, stack) in (0..).zip(&stacks) {
        script.fact(Fact::Site { id: SiteId(id), stack: stack.clone() });
    }
    assert_eq!(script.timeline.dictionary.frame_count(), 3);
    let dictionary =
        &script.fact(Fact::Expired { names: Vec::new(), sites: vec![SiteId(0)] }).timeline.dictionary;
    assert_eq!((dictionary.frame_count(), dictionary.site(Some(SiteId(1)))), (2, Some(&stacks[1])));
}
