//! What the commands make of a trace to which a later version has added things.

use std::fs;

use cuspy::event::{Fact, Header};
use cuspy::timeline::{Limit, Timeline};
use cuspy_tests::cli::shown;
use serde_json::{Value, json};

use crate::checkpoints::carrying;
use crate::support::{READERS, fixture, pack, read, run_capped, unpack};

fn verdict(file: &[u8]) -> Value {
    serde_json::from_slice(&run_capped(file, 512, &["why", "--json"]).stdout).unwrap()
}

#[test]
fn additions_change_no_verdict_and_every_command_names_them() {
    let mut chunks = unpack(&fs::read(fixture("format-1.cuspy")).unwrap());
    let expected = verdict(&pack(&chunks));
    assert_eq!(expected["processes"][0]["verdict"], "blocked");

    let mut header: Value = serde_json::from_slice(&chunks[0]).unwrap();
    header["backend"] = json!("from-the-future");
    chunks[0] = header.to_string().into();
    // Before the last chunk, the call that hangs is in flight.
    let additions = [&[4, 0, 11][..], br#"{"novel":1}"#, &[5, 0, 9, 2, 0xff, 0xff]].concat();
    chunks.insert(chunks.len() - 1, additions);
    let file = pack(&chunks);
    assert_eq!(verdict(&file), expected);
    for command in READERS {
        let text = shown(&run_capped(&file, 512, command));
        assert!(["`novel`", "`header.backend`", "type 9"].iter().all(|name| text.contains(name)), "{text}");
    }
}

/// The timeline just after the fixture's checkpoint, in whose MessagePack each `from` has become `to`.
fn restored(changes: &[(&[u8], &[u8])]) -> Timeline {
    let (_, events) = read(&fixture("format-1-checkpoint.cuspy"));
    let hex = events.iter().filter_map(|event| match event.as_fact()? {
        Fact::Checkpoint { data, .. } => Some(data.as_str()),
        _ => None,
    });
    let hex: String = hex.collect();
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let mut bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
    for (from, to) in changes {
        let at = bytes.windows(from.len()).position(|window| window == *from).unwrap();
        bytes.splice(at..at + from.len(), to.iter().copied());
    }
    let mut timeline = Timeline::new(Header::default());
    carrying(0, &bytes).iter().for_each(|event| timeline.apply(event));
    timeline
}

#[test]
fn a_checkpoint_that_lacks_a_field_gets_the_value_that_it_implies() {
    let timeline = restored(&[]);
    assert!(timeline.processes().map(|process| process.has_used_api).eq([true]));
    assert_eq!(timeline.limits_reached().len(), 0);
}

#[test]
fn additions_to_a_checkpoint_are_skipped_with_a_notice() {
    let (field, origin, api) =
        ((b"longest_pause", b"longest_sleep"), (b"launched", b"conjured"), (b"\xa7runtime", b"\xa7mystery"));
    for change in [(&field.0[..], &field.1[..]), (origin.0, origin.1), (api.0, api.1)] {
        let timeline = restored(&[change]);
        assert!(
            timeline.blind_spots.is_empty() && timeline.limits_reached().eq([Limit::CheckpointAdditions])
        );
        assert!(timeline.processes().map(|process| process.ledger.held()).eq([3 << 30]));
    }
}

#[test]
fn a_checkpoint_of_a_later_version_is_not_guessed_at() {
    let timeline = restored(&[(b"\xa4lost\x00", b"\xa7version\x02")]);
    assert!(timeline.blind_spots[0].damaged > 0 && timeline.processes().next().is_none());
}
