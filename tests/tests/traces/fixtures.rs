//! Every release reads the traces in tests/fixtures whole.

use std::collections::BTreeMap;
use std::fs;

use cuspy::event::{Ending, Event, Fact, Kind};
use serde_json::{Value, json};

use crate::support::{fixture, read, unpack, write};

/// Whether all that `stored` says is in `read`, which may have gained fields.
fn is_kept(stored: &Value, read: &Value) -> bool {
    match (stored, read) {
        (Value::Object(stored), Value::Object(_)) => {
            stored.iter().all(|(key, value)| is_kept(value, &read[key]))
        }
        (Value::Array(stored), Value::Array(read)) => {
            stored.len() == read.len() && stored.iter().zip(read).all(|(stored, read)| is_kept(stored, read))
        }
        _ => stored == read,
    }
}

fn kind_of(event: &Event) -> String {
    match &event.kind {
        Kind::Enter { .. } => "enter".into(),
        Kind::Return { .. } => "return".into(),
        Kind::Abandon { .. } => "abandon".into(),
        Kind::Tick => "tick".into(),
        Kind::Fact(fact) => match json!(fact) {
            Value::Object(members) => members.keys().next().unwrap().clone(),
            name => name.as_str().unwrap().into(),
        },
    }
}

#[test]
fn format_1_gives_every_event() {
    let (header, events) = read(&fixture("format-1.cuspy"));
    let mut counts = BTreeMap::<_, u32>::new();
    events.iter().for_each(|event| *counts.entry(kind_of(event)).or_default() += 1);
    let counts: Vec<_> = counts.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
    assert_eq!(
        counts.join(", "),
        "end 1, enter 22, execed 1, function 13, identity 2, library 2, name 2, return 20, setup 2, site 4, \
         snapshot 5, started 1, thread_name 1, tick 24"
    );
    assert_eq!(header.stall_ns, 1_000_000_000);
    assert_ne!(events.last().unwrap().as_fact(), Some(&Fact::End(Ending::Cut)));

    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy.cuspy");
    fs::write(&copy, write(&header, events.clone())).unwrap();
    assert_eq!(read(&copy).1, events);
}

/// A reader passes over a field that it does not know, so renaming one would lose it in silence.
#[test]
fn format_1_loses_no_field() {
    let path = fixture("format-1.cuspy");
    let ((header, events), chunks) = (read(&path), unpack(&fs::read(&path).unwrap()));
    assert!(is_kept(&serde_json::from_slice(&chunks[0]).unwrap(), &json!(header)));

    let contents = chunks[1..].concat();
    let mut rest = &contents[..];
    for event in &events {
        let Some(fact @ Value::Object(_)) = event.as_fact().map(|fact| json!(fact)) else { continue };
        let start = format!(r#"{{"{}":"#, kind_of(event));
        rest = &rest[rest.windows(start.len()).position(|it| it == start.as_bytes()).expect(&start)..];
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<Value>();
        let stored = values.next().unwrap().unwrap();
        assert!(is_kept(&stored, &fact), "{stored}\nwas read as\n{fact}");
        rest = &rest[values.byte_offset()..];
    }
}

#[test]
fn a_trace_from_aarch64_gives_its_verdict_and_its_line() {
    let (report, _) = cuspy_tests::cli::why(&fixture("aarch64.cuspy"));
    let process = &report["processes"][0];
    assert_eq!(
        (&process["verdict"], &process["findings"][0]["cause"]),
        (&json!("blocked"), &json!("device-work"))
    );
    assert!(process["threads"][0]["stack"].to_string().contains("endless_work.py:"), "{process}");
}
