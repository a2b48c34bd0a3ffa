//! NVTX's ranges and marks, by name.

use std::cmp::Reverse;
use std::sync::Arc;

use cuspy_format::event::Nanos;
use rustc_hash::FxHashMap;

use super::bounded::{RowKey, Rows};
use super::lines::Split;
use super::times::{Durations, Times};
use super::{Keys, Note};

const MAX_NAMES: usize = 4096;
/// Up to this many names such as `layer1` and `layer2` keep their own rows, even if each came only once.
const MAX_NUMBERED: usize = 8;
/// A process that never ends its ranges is forgiven this many at a time.
const MAX_OPEN: usize = 1 << 14;

/// What the ranges or marks of one row have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RangeKey {
    /// Whether they are marks, which have no length.
    pub is_mark: bool,
    /// The name of their domain.
    pub domain: Arc<str>,
    /// Their message.
    pub name: Arc<str>,
}

/// The ranges or marks with one name.
#[derive(Clone, Debug)]
pub struct RangeSums {
    /// The name.
    pub key: RowKey<RangeKey>,
    /// Their lengths. One that never ended counts up to the end of its process or trace.
    pub durations: Durations,
    /// How many never ended.
    pub unfinished: u64,
    /// What the GPU had to do during them.
    pub split: Split,
}

#[derive(Default)]
struct Row {
    times: Times,
    unfinished: u64,
    split: Split,
}

/// For each open range of a process, by its thread and its start: the process's time up to then.
#[derive(Default)]
pub struct RangeStarts(FxHashMap<(u32, Nanos), Split>);

impl RangeStarts {
    pub fn insert(&mut self, tid: u32, start: Nanos, split: Split) {
        if self.0.len() >= MAX_OPEN {
            self.0.clear();
        }
        self.0.insert((tid, start), split);
    }

    pub fn remove(&mut self, tid: u32, start: Nanos) -> Option<Split> {
        self.0.remove(&(tid, start))
    }
}

#[derive(Default)]
pub struct Ranges(Rows<RangeKey, Row, MAX_NAMES>);

/// `step 17` and `step 18` become `step N`.
fn without_numbers(key: &RangeKey) -> RangeKey {
    let characters: Vec<_> = key.name.chars().collect();
    let runs = characters.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let name: String = runs.map(|run| if run[0].is_ascii_digit() { 'N' } else { run[0] }).collect();
    RangeKey { name: name.into(), ..key.clone() }
}

impl Ranges {
    /// Names with numbers in them have rows of their own only while half of the table is free.
    pub fn add(&mut self, key: &RangeKey, length: Nanos, split: Split, is_unfinished: bool) {
        let has_own_row = self.0.len() < MAX_NAMES / 2 || self.0.contains(key);
        let row = if has_own_row { self.0.row(key) } else { self.0.row(&without_numbers(key)) };
        row.times.add((!key.is_mark).then_some(length));
        row.unfinished += u64::from(is_unfinished);
        row.split.add(split);
    }

    /// Many names that came once each, and differ only in their numbers, share a row.
    pub fn finish(self, notes: &mut Vec<Note>) -> Vec<RangeSums> {
        if self.0.has_overflowed() {
            notes.push(Note::Merged { keys: Keys::Ranges, limit: MAX_NAMES });
        }
        let rows: Vec<_> = self.0.finish().collect();
        let pattern = |(key, row): &(RowKey<RangeKey>, Row)| {
            key.own().filter(|_| row.times.finish().count == 1).map(without_numbers)
        };
        let mut counts = FxHashMap::<_, usize>::default();
        rows.iter().filter_map(pattern).for_each(|pattern| *counts.entry(pattern).or_default() += 1);
        let mut groups = FxHashMap::<_, Vec<_>>::default();
        for row in rows {
            let shared = pattern(&row).filter(|pattern| counts[pattern] > MAX_NUMBERED);
            groups.entry(shared.map_or_else(|| row.0.clone(), RowKey::Own)).or_default().push(row);
        }
        let sums = |(shared, rows): (_, Vec<(RowKey<RangeKey>, Row)>)| {
            let mut sum = Row::default();
            for (_, row) in &rows {
                sum.times.merge(row.times);
                sum.unfinished += row.unfinished;
                sum.split.add(row.split);
            }
            let key = if let [(own, _)] = &rows[..] { own.clone() } else { shared };
            RangeSums { key, durations: sum.times.finish(), unfinished: sum.unfinished, split: sum.split }
        };
        let mut rows: Vec<_> = groups.into_iter().map(sums).collect();
        rows.sort_by_key(|row| (Reverse((row.durations.total_ns, row.durations.count)), row.key.clone()));
        rows
    }
}
