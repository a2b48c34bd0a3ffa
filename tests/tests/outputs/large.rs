//! Reports and exports of traces with very many streams, call sites, allocations or blind spots: the work is in
//! proportion to the trace, the memory is bounded, and whatever is merged is still counted.

use std::fs::File;
use std::io::sink;
use std::path::Path;

use cuspy::event::{Event, Fact, Header};
use cuspy::file::Reader;
use cuspy::output::chrome::Json;
use cuspy::output::drawing::Drawing;
use cuspy::output::export::{Export, InputTrace, Window};
use cuspy::output::folded::{Folded, Weight};
use cuspy::output::jsonl::Jsonl;
use cuspy::output::perfetto::Protobuf;
use cuspy::report::{Filter, Fold, Report};
use cuspy::timeline::Timeline;
use cuspy_probes::catalogue::Role;
use tempfile::TempDir;

use crate::bounded::{HeapUse, heap_use};
use crate::story::told;

const MIB: i64 = 1 << 20;

/// Plays the trace `t`. Gives the timeline, and what `each` has added to the heap.
fn play(folder: &Path, mut each: impl FnMut(&Timeline, &Event)) -> (Timeline, HeapUse) {
    let mut reader = Reader::new(File::open(folder.join("t")).unwrap()).unwrap();
    let (mut timeline, mut sum) = (Timeline::new(reader.header().clone()), HeapUse::default());
    while let Some(event) = reader.next_event().unwrap() {
        timeline.apply(&event);
        sum += heap_use(|| each(&timeline, &event));
    }
    (timeline, sum)
}

fn report(folder: &Path) -> (Report, HeapUse) {
    let mut fold = Fold::new(Filter::default());
    fold.begin_trace("t", &Header::default(), Default::default());
    let (_, used) = play(folder, |timeline, event| fold.add(timeline, event));
    (fold.finish(), used)
}

fn export(folder: &Path, export: &mut dyn Export) -> HeapUse {
    export.begin(&InputTrace { name: "t", header: &Header::default(), placement: None }).unwrap();
    let (timeline, mut used) = play(folder, |timeline, event| export.event(timeline, event).unwrap());
    used += heap_use(|| export.end(&timeline).and_then(|()| export.finish()).unwrap());
    used
}

/// What a report and each export add to the heap. Stacks that they make the timeline unpack count too.
fn heap_uses(folder: &Path) -> Vec<(&'static str, HeapUse)> {
    let window = Window::WHOLE;
    vec![
        ("report", report(folder).1),
        ("chrome", export(folder, &mut Drawing::new(Json::new(sink()), window))),
        ("perfetto", export(folder, &mut Drawing::new(Protobuf::new(sink()).unwrap(), window))),
        ("jsonl", export(folder, &mut Jsonl::within(sink(), window))),
        ("folded by time", export(folder, &mut Folded::new(sink(), Weight::Blocked, window))),
        ("folded by bytes", export(folder, &mut Folded::new(sink(), Weight::Held, window))),
    ]
}

/// Each of `sites` allocates a byte, under 64 frames with long names. Then a last site allocates 1 GiB.
fn deep_sites(sites: u64) -> TempDir {
    told(|story| {
        for site in 1..=sites {
            story.under(&format!("{site:x>1000}"), 62).allocate(site << 8, 1);
        }
        story.under("leak", 62).allocate(1 << 40, 1 << 30);
    })
}

#[test]
fn streams_that_are_never_destroyed_take_no_memory_and_equal_work_each() {
    let [few, many] = [1000, 4000].map(|streams| {
        let folder = told(|story| {
            for stream in (1..=streams).map(|index| index << 8) {
                story.call("cuStreamCreate", &[(Role::Stream, stream)]).launch("step", stream);
                story.call("cuCtxSynchronize", &[]);
            }
        });
        heap_uses(folder.path())
    });
    for ((name, few), (_, many)) in few.into_iter().zip(many) {
        assert!(many.allocations <= 4 * few.allocations, "{name}: {few:?} and {many:?}");
        assert!(many.bytes <= few.bytes + 1000, "{name}: {few:?} and {many:?}");
    }
}

#[test]
fn live_allocations_take_no_memory_beyond_the_timeline() {
    let [few, many] = [1000, 8000].map(|blocks| {
        let folder = told(|story| (1..=blocks).for_each(|block| _ = story.allocate(block << 8, 64)));
        heap_uses(folder.path())
    });
    for ((name, few), (_, many)) in few.into_iter().zip(many) {
        assert!(many.bytes <= few.bytes + 4000, "{name}: {few:?} and {many:?}");
    }
}

#[test]
fn no_output_keeps_every_deep_stack() {
    // The stacks have 120 MiB of text.
    for (name, used) in heap_uses(deep_sites(2000).path()) {
        assert!(used.bytes < 40 * MIB, "{name} kept {} MiB", used.bytes / MIB);
    }
}

#[test]
fn a_full_flame_graph_keeps_the_heaviest_stack_and_the_sum() {
    let mut text = Vec::new();
    export(deep_sites(600).path(), &mut Folded::new(&mut text, Weight::Held, Window::WHOLE));
    let text = String::from_utf8(text).unwrap();
    let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
    assert_eq!(text.lines().map(weight).sum::<u64>(), (1 << 30) + 600);
    assert_eq!(text.lines().find(|line| line.contains(" in leak;")).map(weight), Some(1 << 30));
    assert!(text.lines().any(|line| line.contains(";(others) ")));
}

#[test]
fn a_report_counts_the_blind_spots_that_it_does_not_list() {
    let folder = told(|story| _ = story.call("cuInit", &[]).fact(Fact::Lost { count: 1 }));
    let each = report(folder.path()).0.blind_spots.len();
    let mut fold = Fold::new(Filter::default());
    for _ in 0..300 {
        fold.begin_trace("t", &Header::default(), Default::default());
        play(folder.path(), |timeline, event| fold.add(timeline, event));
    }
    let report = fold.finish();
    assert_eq!(report.blind_spots.len(), 256);
    assert_eq!(report.notes, [format!("of {} blind spots, the first 256 are listed", 300 * each)]);
}
