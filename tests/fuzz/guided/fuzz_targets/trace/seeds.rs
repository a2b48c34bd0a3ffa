//! Cuts the traces in `tests/fixtures` into small inputs, because the fuzzer's speed falls with an input's size.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use cuspy_analysis::timeline::Timeline;
use cuspy_format::checkpoint::Assembler;
use cuspy_format::event::{Event, Fact, Header, Kind};
use cuspy_format::file::{Reader, Writer};

use crate::unpacked;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures");
const MAX_SEED: usize = 48 << 10;
/// A seed keeps this many of the first calls' events, and as many of the last.
const CALL_EVENTS: usize = 60;
/// A seed keeps this many of the last events of each bulky kind.
const BULKY_EVENTS: usize = 4;

/// Writes the seeds into the folder that `CUSPY_FUZZ_SEEDS` names, if that is set.
pub fn write() {
    let Some(seeds) = std::env::var_os("CUSPY_FUZZ_SEEDS") else { return };
    let mut inputs = Vec::new();
    for path in glob::glob(&format!("{}/**/*.cuspy", glob::Pattern::escape(FIXTURES))).unwrap() {
        let (header, events) = read(&fs::read(path.unwrap()).unwrap());
        let mut whole = Timeline::new(header.clone());
        events.iter().for_each(|event| whole.apply(event));
        let pids = Vec::from_iter(BTreeSet::from_iter(whole.processes().map(|process| process.pid)));
        // Pairs of processes reach the rules that compare ranks.
        for pids in pids.chunks(1).chain(pids.chunks_exact(2)) {
            let events = thin_out(of_processes(&events, pids));
            inputs
                .extend([to_input(&header, &from_checkpoint(&header, &events)), to_input(&header, &events)]);
        }
    }
    inputs.retain(|input| input.len() <= MAX_SEED);
    assert!(!inputs.is_empty(), "no trace in {FIXTURES} gives a seed");
    for (index, input) in inputs.iter().enumerate() {
        fs::write(Path::new(&seeds).join(format!("trace-{index}")), input).unwrap();
    }
}

fn read(file: &[u8]) -> (Header, Vec<Event>) {
    let mut reader = Reader::new(file).unwrap();
    (reader.header().clone(), std::iter::from_fn(|| reader.next_event().unwrap()).collect())
}

fn to_input(header: &Header, events: &[Event]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, header).unwrap();
    events.iter().for_each(|event| writer.write(event).unwrap());
    drop(writer);
    let input = unpacked::from_file(&file);
    assert!(read(&unpacked::to_file(&input)) == read(&file), "the harness and the writer pack differently");
    input
}

/// Leaves every other process out of the events and of their checkpoint.
fn of_processes(events: &[Event], pids: &[u32]) -> Vec<Event> {
    let (mut kept, mut assembler) = (Vec::new(), Assembler::default());
    for event in events {
        match event.as_fact() {
            Some(Fact::Checkpoint { part, parts, data }) => {
                let Some(Ok(mut checkpoint)) = assembler.add(*part, *parts, data) else { continue };
                checkpoint.processes.retain(|pid, _| pids.contains(pid));
                kept.extend(checkpoint.to_facts().unwrap().map(|fact| Event::fact(event.time, 0, 0, fact)));
            }
            Some(Fact::Function(_) | Fact::Name { .. } | Fact::Site { .. }) => kept.push(event.clone()),
            _ if event.pid == 0 || pids.contains(&event.pid) => kept.push(event.clone()),
            _ => {}
        }
    }
    kept
}

fn thin_out(mut events: Vec<Event>) -> Vec<Event> {
    let mut keep_ends = |first: usize, last: usize, is_of_kind: fn(&Event) -> bool| {
        let (count, mut seen) = (events.iter().filter(|event| is_of_kind(event)).count(), 0);
        events.retain(|event| {
            seen += usize::from(is_of_kind(event));
            !is_of_kind(event) || seen <= first || seen + last > count
        });
    };
    keep_ends(CALL_EVENTS, CALL_EVENTS, |event| {
        matches!(event.kind, Kind::Enter { .. } | Kind::Return { .. })
    });
    keep_ends(0, BULKY_EVENTS, |event| event.kind == Kind::Tick);
    keep_ends(0, BULKY_EVENTS, |event| matches!(event.as_fact(), Some(Fact::Snapshot { .. })));
    keep_ends(0, BULKY_EVENTS, |event| matches!(event.as_fact(), Some(Fact::Site { .. })));
    keep_ends(0, BULKY_EVENTS, |event| matches!(event.as_fact(), Some(Fact::Name { .. })));
    keep_ends(0, BULKY_EVENTS, |event| matches!(event.as_fact(), Some(Fact::Gpu(_))));
    let called: BTreeSet<_> = (events.iter())
        .filter_map(|event| if let Kind::Enter { function, .. } = event.kind { Some(function) } else { None })
        .collect();
    let has_checkpoint = events.iter().any(|event| matches!(event.as_fact(), Some(Fact::Checkpoint { .. })));
    events.retain(|event| match event.as_fact() {
        Some(Fact::Function(function)) => has_checkpoint || called.contains(&function.id),
        _ => true,
    });
    events
}

/// Replaces the first three quarters of `events` by their checkpoint.
fn from_checkpoint(header: &Header, events: &[Event]) -> Vec<Event> {
    let (first, rest) = events.split_at(events.len() * 3 / 4);
    let (mut timeline, mut replaced) = (Timeline::new(header.clone()), Vec::new());
    first.iter().for_each(|event| timeline.apply(event));
    let keep = |event| {
        replaced.push(event);
        Ok(())
    };
    timeline.checkpoint(keep).unwrap();
    [&replaced, rest].concat()
}
