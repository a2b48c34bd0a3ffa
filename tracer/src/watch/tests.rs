//! A saved trace must lead to the same state as the live events did, wherever its checkpoint falls.

use cuspy_format::catalogue::{Api, Args, Call, Op, Role, known_names};
use cuspy_format::recording::Origin;
use proptest::prelude::*;

use super::{Limits, Recent};
use crate::diagnose::diagnose;
use crate::event::{Ending, Event, Fact, Function, FunctionId, Header, Kind, NameId, SiteId};
use crate::file::Reader;
use crate::snapshot::Stack;
use crate::timeline::Timeline;
use crate::units::SECOND;

fn play(bytes: &[u8]) -> Timeline {
    let mut reader = Reader::new(bytes).unwrap();
    let mut timeline = Timeline::new(reader.header().clone());
    while let Some(event) = reader.next_event().unwrap() {
        timeline.apply(&event);
    }
    timeline
}

/// The live timeline, and the trace that is saved after the last event.
fn record(header: &Header, events: &[Event], limits: Limits) -> (Timeline, Vec<u8>) {
    let (mut live, mut recent) = (Timeline::new(header.clone()), Recent::new(header, limits).unwrap());
    for event in events {
        live.apply(event);
        recent.push(event).unwrap();
    }
    let mut bytes = Vec::new();
    recent.save().unwrap().write_to(&mut bytes).unwrap();
    live.apply(&Event::fact(live.now, 0, 0, Fact::End(live.ending.unwrap_or(Ending::Saved))));
    (live, bytes)
}

/// The timeline as sorted `Debug` lines, which include any field that the checkpoint leaves out, and its diagnosis.
fn state(timeline: &Timeline) -> (Vec<String>, String) {
    let Timeline { now, gpu, calls, lost, blind_spots, ending, .. } = timeline;
    let processes = timeline.processes().map(|process| format!("{process:#?}"));
    let all = processes.chain([format!("{now} {gpu:?} {calls} {lost} {blind_spots:?} {ending:?}")]);
    let mut lines: Vec<_> = all.flat_map(|text| text.lines().map(String::from).collect::<Vec<_>>()).collect();
    lines.sort();
    (lines, serde_json::to_string(&diagnose(timeline, timeline.header.stall_ns)).unwrap())
}

/// Every call that the analysis follows, of every API.
fn catalogue() -> Vec<Function> {
    let calls =
        known_names().flat_map(|name| [Api::Driver, Api::Runtime].map(|api| Call::without_layout(api, name)));
    let followed = calls.filter(|call| call.op != Op::Other);
    followed.zip(0..).map(|(call, id)| Function::new(FunctionId(id), &call)).collect()
}

/// Random calls with few distinct handles and sizes, so that calls often refer to the same object.
fn any_run() -> impl Strategy<Value = Vec<Event>> {
    let functions = catalogue();
    let result = prop_oneof![30 => Just(Some(0)), 1 => Just(None), 3 => proptest::sample::select(&[1, 2, 600, 700][..]).prop_map(Some)];
    let step = (0..functions.len(), proptest::array::uniform12(0..4u64), result, 1..3u32, 0..60u32);
    proptest::collection::vec(step, 1..300).prop_map(move |steps| {
        let mut events = vec![
            Event::fact(0, 1, 0, Fact::Started(Origin::Launched)),
            Event::fact(0, 2, 0, Fact::Started(Origin::Attached)),
            Event::fact(0, 0, 0, Fact::Name { id: NameId(1), text: "kernel".into(), inferred: false }),
            Event::fact(0, 0, 0, Fact::Site { id: SiteId(1), stack: Stack::default() }),
        ];
        for ((index, values, result, pid, aside), time) in
            steps.into_iter().zip((1..).map(|n| n * SECOND / 8))
        {
            let mut add = |kind| events.push(Event { time, pid, tid: 10 * pid + aside % 2, kind });
            let (function, mut args) = (functions[index].id, Args::default());
            (0..functions[index].roles.len()).for_each(|at| args.set(at, values[at]));
            add(Kind::Fact(Box::new(Fact::Function(functions[index].clone()))));
            add(Kind::Enter { function, args, name: Some(NameId(1)), returns: true });
            if let Some(result) = result {
                add(Kind::Return { function, result, outs: Args::default(), site: Some(SiteId(1)) });
            }
            add(match aside {
                0 => Kind::Fact(Box::new(Fact::Lost { count: 1 })),
                1 => Kind::Fact(Box::new(Fact::ThreadExited)),
                2 if pid == 2 => Kind::Fact(Box::new(Fact::Exited { status: Some(9) })),
                3..6 if pid == 2 => Kind::Fact(Box::new(Fact::Started(Origin::Discovered))),
                _ => Kind::Tick,
            });
        }
        events
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(3), ..ProptestConfig::default() })]

    #[test]
    fn any_calls_lead_to_the_same_state(events in any_run(), age in 0..10 * SECOND) {
        let (live, bytes) = record(&Header::default(), &events, Limits { age, ..Limits::default() });
        prop_assert_eq!(state(&play(&bytes)), state(&live));
    }
}

#[test]
fn a_recording_with_snapshots_leads_to_the_same_state_at_every_moment() {
    let mut reader = Reader::new(&include_bytes!("../../../tests/fixtures/format-1.cuspy")[..]).unwrap();
    let header = reader.header().clone();
    let mut events: Vec<_> = std::iter::from_fn(|| reader.next_event().unwrap()).collect();
    events.pop();
    assert!(events.iter().any(|event| matches!(event.as_fact(), Some(Fact::Snapshot { .. }))));
    let mut live = Timeline::new(header.clone());
    for event in &events {
        live.apply(event);
        let mut restored = Timeline::new(header.clone());
        let apply = |event| {
            restored.apply(&event);
            Ok(())
        };
        live.checkpoint(apply).unwrap();
        assert_eq!(state(&restored), state(&live));
    }
}

#[test]
fn the_checkpoint_of_format_1_is_still_read() {
    let timeline = play(include_bytes!("../../../tests/fixtures/format-1-checkpoint.cuspy"));
    assert!(timeline.blind_spots.is_empty(), "a new field of the timeline needs #[serde(default)]");
    let process = timeline.process(31722).unwrap();
    assert_eq!((process.ledger.held(), process.streams.launches), (3 << 30, 191));
    let block = process.ledger.blocks().next().unwrap();
    assert!(
        Some(block.time) < timeline.header.summarised_ns && timeline.dictionary.site(block.site).is_some()
    );
}

/// One allocation at each second, none of which is freed.
fn allocations(count: u64) -> Vec<Event> {
    let function = Function::new(FunctionId(0), &Call::without_layout(Api::Runtime, "cudaMalloc"));
    let position = |role| function.roles.iter().position(|&own| own == role).unwrap();
    let mut events = vec![
        Event::fact(0, 1, 0, Fact::Started(Origin::Launched)),
        Event::fact(0, 1, 1, Fact::Function(function.clone())),
    ];
    for number in 1..=count {
        let (function, mut args) = (function.id, Args::default());
        args.set(position(Role::Address), number << 12);
        args.set(position(Role::Bytes), 1);
        let kinds = [
            Kind::Enter { function, args, name: None, returns: true },
            Kind::Return { function, result: 0, outs: Args::default(), site: None },
            Kind::Tick,
        ];
        events.extend(kinds.map(|kind| Event { time: number * SECOND, pid: 1, tid: 1, kind }));
    }
    events
}

#[test]
fn the_past_is_bounded_by_age_and_by_bytes() {
    let events = allocations(400);
    for limits in [Limits { age: 20 * SECOND, bytes: u64::MAX }, Limits { age: u64::MAX, bytes: 2000 }] {
        let mut recent = Recent::new(&Header::default(), limits).unwrap();
        for event in &events {
            recent.push(event).unwrap();
            assert!(
                recent.bytes() <= limits.bytes && recent.reach().saturating_sub(4 * SECOND) <= limits.age
            );
        }
        assert!((4 * SECOND..100 * SECOND).contains(&recent.reach()));
        let mut bytes = Vec::new();
        recent.save().unwrap().write_to(&mut bytes).unwrap();
        let timeline = play(&bytes);
        assert_eq!(timeline.header.summarised_ns, Some(400 * SECOND - recent.reach()));
        let ledger = &timeline.process(1).unwrap().ledger;
        assert_eq!((ledger.held(), ledger.blocks().map(|block| block.time).min()), (400, Some(SECOND)));
    }
}

#[test]
fn a_short_past_needs_no_checkpoint() {
    let timeline = play(&record(&Header::default(), &allocations(5), Limits::default()).1);
    assert_eq!(
        (timeline.header.summarised_ns, timeline.calls, timeline.ending),
        (None, 5, Some(Ending::Saved))
    );
}

#[test]
fn a_checkpoint_that_lacks_a_part_or_makes_no_sense_is_damage() {
    let (live, _) = record(&Header::default(), &allocations(1000), Limits::default());
    let mut whole = Vec::new();
    let keep = |event| {
        whole.push(event);
        Ok(())
    };
    live.checkpoint(keep).unwrap();
    let mut lacking = whole.clone();
    assert!(matches!(lacking.remove(whole.len() - 2).as_fact(), Some(Fact::Checkpoint { part: 2.., .. })));
    let nonsense = ["c1", "01", "zz"].map(|data| {
        vec![
            whole[1].clone(),
            Event::fact(0, 0, 0, Fact::Checkpoint { part: 1, parts: 1, data: data.into() }),
        ]
    });
    for events in nonsense.iter().chain([&lacking]) {
        let mut timeline = Timeline::new(Header::default());
        events.iter().for_each(|event| timeline.apply(event));
        assert!(timeline.blind_spots[0].damaged > 0 && timeline.process(1).unwrap().has_losses);
    }
}
