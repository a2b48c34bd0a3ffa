//! A checkpoint restores what it did in the release, as far as the library's public fields and methods show.
//!
//! The private state shows through the calls after the checkpoint, which free, pop, end and wait for what came before.

use std::path::Path;

use cuspy::event::{Event, Fact};
use cuspy::timeline::{Outstanding, Process, Timeline, Wanted, Work};
use serde_json::{Value, json};

use crate::pinned::Tables;
use crate::{read, traces};

/// An object of the named fields.
macro_rules! fields {
    ($value:expr; $($field:ident)*) => { json!({ $(stringify!($field): $value.$field),* }) };
}

/// Rows, each with the name of its table.
type Rows = Vec<(&'static str, Value)>;

fn with(mut row: Value, more: Value) -> Value {
    row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    row
}

fn sorted<T: serde::Serialize>(values: impl IntoIterator<Item = T>) -> Vec<Value> {
    let mut values: Vec<_> = values.into_iter().map(|value| json!(value)).collect();
    values.sort_by_cached_key(Value::to_string);
    values
}

fn work(work: &Work) -> Value {
    fields!(work; function name handle stream time is_launch serial)
}

fn serials(outstanding: &Outstanding) -> Value {
    let serials: Vec<_> = outstanding.work.iter().map(|work| work.serial).collect();
    json!({"serials": serials, "forgotten": outstanding.forgotten})
}

fn threads(timeline: &Timeline, process: &Process, rows: &mut Rows) {
    for (&tid, thread) in &process.threads {
        rows.push((
            "threads",
            with(json!({"tid": tid}), fields!(thread; name last_call last_activity ended)),
        ));
        for frame in &thread.frames {
            let waits_for = process.waited_for(tid, frame, timeline.dictionary.function(frame.function));
            let more = json!({"tid": tid, "waits_for": serials(&waits_for), "nccl": process.collectives.in_call(tid)});
            rows.push((
                "calls in flight",
                with(fields!(frame; function start args name counted doubtful), more),
            ));
        }
        if let Some(poll) = &thread.poll {
            let more = json!({"tid": tid, "waits_for": serials(&process.streams.pending(poll.wanted))});
            rows.push(("polls", with(fields!(poll; since last count function args), more)));
        }
    }
}

fn memory(process: &Process, rows: &mut Rows) {
    let ledger = &process.ledger;
    let more = json!({
        "held": ledger.held(), "uncertain": ledger.uncertain(), "by_device": sorted(ledger.held_by_device()),
        "at_peak": sorted(ledger.held_at_peak()), "history": ledger.history(),
        "last": ledger.last.as_ref().map(|block| block.time),
    });
    rows.push((
        "ledgers",
        with(fields!(ledger; peak host_bytes unknown_frees double_frees invalid_frees), more),
    ));
    rows.extend(ledger.blocks().map(|block| ("blocks", fields!(block; bytes kind scope time site))));
}

fn queues(process: &Process, rows: &mut Rows) {
    let (streams, collectives) = (&process.streams, &process.collectives);
    let pending = streams.pending(Wanted::EVERYTHING);
    rows.extend(pending.work.iter().map(|queued| ("queued work", work(queued))));
    let more = json!({
        "last_launch": streams.last_launch.as_ref().map(work), "forgotten": pending.forgotten,
        "queued_collectives": sorted(collectives.among(&pending)), "grouped": sorted(collectives.held_back()),
        "user_events": sorted(pending.work.iter().filter_map(|work| process.opencl.creator_of(work.handle))),
    });
    rows.push(("streams", with(fields!(streams; launches last_progress), more)));
    for (key, communicator) in &collectives.communicators {
        let row = fields!(communicator; handle id rank size order is_counted);
        rows.push(("communicators", with(row, json!({"key": key}))));
        for (lane, operations) in communicator.lanes() {
            let place = json!({"communicator": key, "lane": lane});
            let row = |operation| ("NCCL operations", with(json!(operation), place.clone()));
            rows.extend(operations.iter().map(row));
        }
    }
}

fn errors(process: &Process, rows: &mut Rows) {
    let troubles = &process.troubles;
    let fatal =
        troubles.fatal.as_ref().map(|(call, pending)| (call, pending.iter().map(work).collect::<Vec<_>>()));
    let more = json!({"counts": sorted(&troubles.counts), "fatal": fatal, "struggle": process.struggle});
    rows.push(("errors", with(fields!(troubles; no_driver allocations failed_allocations), more)));
    rows.push(("loader", fields!(process; libraries setup failed_loads failed_opens)));
}

fn snapshots(process: &Process, rows: &mut Rows) {
    let observed = &process.observed;
    let row = fields!(observed; latest first_time previous_time at_gate count unstoppable refused reaped_busy
        frozen_since path_checks);
    rows.push(("snapshots", with(row, json!({"busy_children": sorted(&observed.busy_children)}))));
    for (tid, watch) in &observed.threads {
        let row = fields!(watch; still_since last_io last_move waiting_since asleep_since in_call last_in_call
            last_query cpu);
        rows.push(("threads in snapshots", with(row, json!({"tid": tid}))));
    }
}

fn state(timeline: &Timeline) -> Rows {
    let mut all = vec![("timeline", fields!(timeline; now gpu calls lost blind_spots))];
    for process in timeline.processes() {
        let row = fields!(process; origin since generation identity exit blind_spots entry_only sighted_since has_losses
            has_called has_used_api has_initialised forked_after_init last_activity longest_pause runtime_calls
            driver_work);
        let mut rows = vec![("processes", with(row, json!({"uses_opencl": process.opencl.is_used})))];
        threads(timeline, process, &mut rows);
        [memory, queues, errors, snapshots].iter().for_each(|add| add(process, &mut rows));
        all.extend(rows.into_iter().map(|(table, row)| (table, with(row, json!({"pid": process.pid})))));
    }
    // The order must not depend on fields that a later release adds.
    let keys = ["pid", "since", "tid", "key", "communicator", "lane", "sequence", "serial", "start", "time"];
    all.sort_by_cached_key(|(table, row)| (*table, keys.map(|key| format!("{:>20}", row[key].to_string()))));
    all
}

fn play(trace: &Path, is_last: impl Fn(&Event) -> bool) -> Timeline {
    let (header, events) = read(trace);
    let mut timeline = Timeline::new(header);
    let last = events.iter().position(is_last).unwrap();
    events[..=last].iter().for_each(|event| timeline.apply(event));
    timeline
}

fn ends_checkpoint(event: &Event) -> bool {
    matches!(event.as_fact(), Some(Fact::Checkpoint { part, parts, .. }) if part == parts)
}

fn ends_trace(event: &Event) -> bool {
    matches!(event.as_fact(), Some(Fact::End(_)))
}

/// The state at the end of a trace.
pub fn final_state(trace: &str) -> Timeline {
    play(Path::new(trace), ends_trace)
}

#[test]
fn checkpoints_restore_the_released_state() {
    for name in ["checkpoint", "checkpoint-attached"] {
        let (trace, mut tables) = (format!("{name}.cuspy"), Tables::default());
        for (table, row) in state(&play(Path::new(&trace), ends_checkpoint)) {
            tables.add(&format!("restored: {table}"), 2, [row]);
        }
        for (table, row) in state(&final_state(&trace)) {
            tables.add(&format!("at the end: {table}"), 0, [row]);
        }
        tables.check(&format!("{name}-state"));
    }
}

/// A recording that missed its cue would pin less, and still pass.
#[test]
fn the_checkpoint_holds_every_kind_of_state() {
    let timeline = play(Path::new("checkpoint.cuspy"), ends_checkpoint);
    let mut tables: Vec<_> = state(&timeline).into_iter().map(|(table, _)| table).collect();
    tables.dedup();
    for table in
        ["calls in flight", "polls", "blocks", "queued work", "NCCL operations", "threads in snapshots"]
    {
        assert!(tables.contains(&table), "{table}");
    }
    let any = |has: &dyn Fn(&Process) -> bool| timeline.processes().any(has);
    assert!(timeline.gpu.is_some());
    assert!(any(&|process| process.opencl.is_used));
    assert!(any(&|process| process.troubles.fatal.is_some()));
    assert!(any(&|process| !process.blind_spots.is_empty()));
    assert!(any(&|process| process.collectives.held_back().next().is_some()));
    let is_displaced = |process: &Process| timeline.process(process.pid).unwrap().since != process.since;
    assert!(any(&|process| process.exit.is_some() && is_displaced(process)));
}

#[test]
fn a_checkpoint_of_this_build_keeps_the_state_of_every_released_trace() {
    for trace in traces() {
        let (header, events) = read(&trace);
        let (before, after) = events.split_at(events.len() - events.len().div_ceil(4));
        let (mut whole, mut restored) = (Timeline::new(header.clone()), Timeline::new(header));
        before.iter().for_each(|event| whole.apply(event));
        let restore = |event| {
            restored.apply(&event);
            Ok(())
        };
        whole.checkpoint(restore).unwrap();
        for event in after {
            whole.apply(event);
            restored.apply(event);
        }
        let (whole, restored) = (state(&whole), state(&restored));
        whole.iter().zip(&restored).for_each(|(whole, restored)| assert_eq!(whole, restored, "{trace:?}"));
        assert_eq!(whole.len(), restored.len(), "{trace:?}");
    }
}
