//! Traces as a later version might write them.

use serde_json::{Value, json};

use super::Reader;
use super::tests::raw_file;
use crate::catalogue::{Op, Role};
use crate::event::{Ending, Event, Fact, Header, Kind};
use crate::recording::{Blindness, Origin};
use crate::snapshot::{Object, WaitOn};

const TICK: [u8; 2] = [3, 2];

/// A fact of thread 1 of process 1.
fn fact(json: Value) -> Vec<u8> {
    let json = json.to_string();
    [&[4 | 1 << 3, 0, 1, 1, json.len() as u8 | 0x80, (json.len() >> 7) as u8], json.as_bytes()].concat()
}

/// The header, the events before the end, and what was skipped.
fn read(header: Value, events: &[&[u8]]) -> (Header, Vec<Event>, Vec<String>) {
    let file = raw_file(header.to_string().as_bytes(), &events.concat());
    let mut reader = Reader::new(&file[..]).unwrap();
    let mut events: Vec<_> = std::iter::from_fn(|| reader.next_event().unwrap()).collect();
    events.pop_if(|last| last.as_fact() == Some(&Fact::End(Ending::Cut)));
    let skipped = reader.skipped().iter().map(|(unknown, count)| format!("{count} {unknown}")).collect();
    (reader.header().clone(), events, skipped)
}

fn read_fact(json: Value) -> (Option<Fact>, Vec<String>) {
    let (_, events, skipped) = read(json!({}), &[&fact(json)]);
    (events.first().and_then(Event::as_fact).cloned(), skipped)
}

#[test]
fn an_unknown_header_value_costs_only_its_own_field() {
    let stored = json!({"stall_ns": 60, "roots": [7], "backend": "new", "calls": {"new": 1}, "extra": true});
    let (header, _, skipped) = read(stored, &[]);
    assert_eq!((header.stall_ns, header.roots, header.calls.covers_default()), (60, vec![7], false));
    assert_eq!(
        skipped,
        ["1 the field `header.calls.new`", "1 the field `header.extra`", "1 a value of `header.backend`"]
    );
}

#[test]
fn an_unknown_fact_is_skipped_and_is_no_damage() {
    let (novel, bare) = (fact(json!({"novel": {"a": 1}})), fact(json!("bare\u{1b}")));
    let (_, events, skipped) = read(json!({}), &[&novel, &novel, &bare, &TICK]);
    assert_eq!(events.iter().map(|event| &event.kind).collect::<Vec<_>>(), [&Kind::Tick]);
    assert_eq!(skipped, ["1 the fact `bare\\x1b`", "2 the fact `novel`"]);
}

#[test]
fn extension_events_and_attachments_are_skipped_by_their_length() {
    let (extension, tick_with_attachment) = ([5, 2, 9, 3, 0xff, 0xff, 0xff], [3 | 1 << 7, 2, 2, 0xff, 0xff]);
    let (_, events, skipped) = read(json!({}), &[&extension, &tick_with_attachment, &TICK]);
    assert_eq!(
        events.iter().map(|event| (event.time, &event.kind)).collect::<Vec<_>>(),
        [(2, &Kind::Tick), (3, &Kind::Tick)]
    );
    assert_eq!(skipped, ["1 events of type 9", "1 data attached to calls"]);
}

#[test]
fn an_unknown_value_becomes_the_known_one_that_claims_least() {
    let blind = Fact::Blind { from: None, until: None, why: Blindness::OutOfReach, detail: "x".into() };
    for (json, expected, path) in [
        (json!({"started": {"how": "new"}}), Fact::Started(Origin::Attached), "started.how"),
        (json!({"blind": {"why": "new", "detail": "x"}}), blind, "blind.why"),
        (json!({"end": "new"}), Fact::End(Ending::Answered), "end"),
    ] {
        assert_eq!(read_fact(json), (Some(expected), vec![format!("1 a value of `{path}`")]));
    }
    assert_eq!(read_fact(json!({"execed": {"path": "/new"}})).0, Some(Fact::Execed));
}

#[test]
fn a_snapshot_keeps_all_but_what_is_unknown_in_it() {
    let socket = json!({"kind": "inet", "protocol": "new", "local": "127.0.0.1:1"});
    let waits = [
        json!({"kind": "file_lock", "path": "/a", "lock": "new"}),
        json!({"kind": "descriptors", "descriptors": [{"fd": 4, "object": socket}]}),
    ];
    let threads = waits.map(|on| json!({"tid": 1, "priority": 5, "wait": {"syscall": "x", "on": on}}));
    let stored = json!({"snapshot": {"unstoppable": [], "snapshot": {"detail": "new", "threads": threads}}});
    let (Some(Fact::Snapshot { snapshot, .. }), skipped) = read_fact(stored) else { panic!("no snapshot") };
    let on = |index: usize| &snapshot.threads[index].wait.as_ref().unwrap().on;
    assert_eq!(on(0), &WaitOn::Other);
    assert!(
        matches!(on(1), WaitOn::Descriptors { descriptors, .. } if descriptors[0].fd == 4 && descriptors[0].object == Object::Unknown)
    );
    assert!(skipped.contains(&"2 the field `snapshot.snapshot.threads.priority`".into()), "{skipped:?}");
}

#[test]
fn a_report_of_losses_that_cannot_be_read_is_damage() {
    assert!(matches!(read_fact(json!({"lost": {"count": "many"}})).0, Some(Fact::Damaged { .. })));
}

fn definition(api: &str, op: &str) -> Vec<u8> {
    fact(json!({"function": {"id": 0, "name": "cuNew", "symbol": "cuNew", "api": api, "op": op,
        "roles": ["new", "stream"], "per_thread_stream": false, "has_status": true}}))
}

/// An entry of function 0 with the arguments 1 and 2.
const CALL: [u8; 6] = [1 << 4, 0, 0, 0b11, 2, 4];

#[test]
fn an_argument_with_an_unknown_role_is_left_out() {
    let (_, events, skipped) = read(json!({}), &[&definition("driver", "sync_stream"), &CALL]);
    let (Some(Fact::Function(function)), Kind::Enter { args, .. }) = (events[0].as_fact(), &events[1].kind)
    else {
        panic!("{events:?}")
    };
    assert_eq!(
        (function.op, function.arg(args, Role::Stream), args.iter().count()),
        (Op::SyncStream, Some(2), 1)
    );
    assert_eq!(skipped, ["1 a value of `function.roles`"]);
}

#[test]
fn calls_whose_effect_is_unknown_are_a_blind_spot() {
    for (api, op) in [("driver", "new"), ("new", "launch")] {
        let (_, events, _) = read(json!({}), &[&definition(api, op), &CALL, &CALL]);
        let [.., blind, first, second] = &events[..] else { panic!("{events:?}") };
        assert!(matches!(blind.as_fact(), Some(Fact::Blind { why: Blindness::NotProbed, until: None, .. })));
        assert!([first, second].iter().all(|call| matches!(call.kind, Kind::Enter { .. })));
    }
}

#[test]
fn the_list_of_what_was_skipped_is_bounded() {
    let facts: Vec<_> = (0..100).flat_map(|number| fact(json!(format!("new{number}")))).collect();
    let (.., skipped) = read(json!({}), &[&facts]);
    assert_eq!((skipped.len(), skipped.last().unwrap().as_str()), (33, "68 other additions"));
}
