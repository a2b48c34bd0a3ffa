//! Fuzzes the trace reader, and everything in `cuspy-analysis` that takes the reader's events.
//!
//! An input is a trace in the form that [`unpacked`] describes.

#![no_main]

mod seeds;
mod unpacked;

use cuspy_analysis::diagnosis::DiagnosisBuilder;
use cuspy_analysis::placement::Placement;
use cuspy_analysis::sums::{Filter, Fold, Window};
use cuspy_analysis::timeline::Timeline;
use cuspy_format::event::{Event, Fact};
use cuspy_format::file::Reader;

libfuzzer_sys::fuzz_target!(init: seeds::write(), |input: &[u8]| {
    check_trace(&unpacked::to_file(input), input.len().is_multiple_of(4));
});

fn check_trace(file: &[u8], skips_start: bool) {
    let Ok(mut reader) = Reader::new(file) else { return };
    let mut timeline = Timeline::new(reader.header().clone());
    let window = Window { from: if skips_start { 100_000_000 } else { 0 }, ..Window::WHOLE };
    let mut fold = Fold::new(Filter { window, ..Filter::default() });
    fold.begin_trace("fuzzed", reader.header(), Placement::default());

    let mut event = Event::default();
    loop {
        match reader.read_into(&mut event) {
            Ok(true) => timeline.apply_with(&event, reader.addition()),
            Ok(false) => break,
            Err(_) => return,
        }
        fold.add(&timeline, &event);
    }
    assert!(matches!(event.as_fact(), Some(Fact::End(_))), "the last event is the end");
    fold.finish();
    let mut diagnosis = DiagnosisBuilder::default();
    diagnosis.add(&timeline, 1_000_000_000, Placement::default());
    diagnosis.finish();
    check_checkpoint(&timeline);
}

/// A checkpoint must be readable, and must keep the blind spots.
fn check_checkpoint(timeline: &Timeline) {
    let mut restored = Timeline::new(timeline.header.clone());
    let apply = |event| {
        restored.apply(&event);
        Ok(())
    };
    timeline.checkpoint(apply).unwrap();
    assert_eq!(format!("{:?}", restored.blind_spots), format!("{:?}", timeline.blind_spots));
}
