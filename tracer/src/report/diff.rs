//! What has changed between two runs, as docs/report.md describes it.

use std::collections::BTreeMap;

use cuspy_analysis::sums::{CallSite, Loop, RowKey, Summary};
use cuspy_symbols::demangle;
use serde::Serialize;

use super::profile::{RangeRow, StepRow};
use super::wording::{OTHERS, function_name, kernel_symbol, site_or_others};
use crate::event::Nanos;
use crate::snapshot::StackFrame;

/// The sums of one run.
#[doc(hidden)]
pub struct Run {
    pub name: String,
    pub whole: Summary,
    /// Over the measured steps of the main loop alone.
    pub in_steps: Option<Summary>,
}

#[derive(Debug, Serialize)]
#[doc(hidden)]
#[non_exhaustive]
pub struct Diff {
    pub schema: u32,
    /// Whether the counts and times are for one step. Memory never is.
    pub per_step: bool,
    pub a: Side,
    pub b: Side,
    pub lines: Vec<Change>,
    pub ranges: Vec<Change>,
    pub calls: Vec<Change>,
    pub kernels: Vec<Change>,
    pub memory: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub path: String,
    pub duration_ns: Nanos,
    pub steps: Option<u64>,
    pub step_ns: Option<Nanos>,
    /// How many of its steps count as one in the comparison.
    pub steps_compared: u64,
    pub lost_events: u64,
}

/// One row in both runs. A run that lacks it has zeros.
#[derive(Debug, Serialize)]
pub struct Change {
    /// As B has it, or else as A has.
    pub name: String,
    pub a: Amount,
    pub b: Amount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amount {
    /// Calls, launches, ranges, a line's waits, or allocations.
    pub count: f64,
    /// Nanoseconds or, for memory, the bytes held at the peak.
    pub value: f64,
}

/// A row of one run. Of two rows with a line, the first of their keys that is equal makes them a pair.
struct Row {
    name: String,
    keys: [Option<String>; KEYS],
    amount: Amount,
}

const KEYS: usize = 5;

impl Row {
    fn named(name: String, count: u64, value: u64) -> Self {
        let mut keys = [const { None }; KEYS];
        keys[0] = Some(name.clone());
        Row { name, keys, amount: Amount { count: count as f64, value: value as f64 } }
    }

    /// A line is still the same one after it has moved, after it has been edited, and in a copy of its file.
    fn at(site: Option<&RowKey<CallSite>>, count: u64, value: u64) -> Self {
        let mut row = Row::named(site.map_or("(no line)".into(), site_or_others), count, value);
        let (file, function, line, text) =
            match site.and_then(RowKey::own).and_then(|site| site.frames().first()) {
                Some(StackFrame::Python(it)) => {
                    (Some(&it.file), Some(&it.function), Some(it.line), it.text.as_ref())
                }
                Some(StackFrame::Native(it)) if it.function.is_some() => {
                    (it.file.as_ref(), it.function.as_ref(), it.line, None)
                }
                _ => return row,
            };
        row.keys[1] = text.map(|text| format!("{:?}", (function, text)));
        row.keys[2] = Some(format!("{:?}", (file, function, line)));
        row.keys[3] = Some(format!("{:?}", (function, line)));
        row.keys[4] = Some(format!("{function:?}"));
        row
    }
}

/// Adds up the rows that have one name, and divides them by `steps`.
fn merged(rows: impl Iterator<Item = Row>, steps: f64) -> Vec<Row> {
    let mut by_name = BTreeMap::new();
    for row in rows {
        let Amount { count, value } = row.amount;
        let sum =
            &mut by_name.entry(row.name.clone()).or_insert(Row { amount: Amount::default(), ..row }).amount;
        sum.count += count / steps;
        sum.value += value / steps;
    }
    by_name.into_values().collect()
}

/// The pairs, and the rows that have no partner. A key pairs two rows only if no other row that is left has it.
fn pair(sides: [Vec<Row>; 2]) -> Vec<Change> {
    let mut sides = sides.map(|rows| rows.into_iter().map(Some).collect::<Vec<_>>());
    let mut changes = Vec::new();
    for level in 0..KEYS {
        let mut by_key = BTreeMap::<String, [Vec<usize>; 2]>::new();
        for (side, rows) in sides.iter().enumerate() {
            let keys = rows
                .iter()
                .enumerate()
                .filter_map(|(index, row)| Some((index, row.as_ref()?.keys[level].clone()?)));
            keys.for_each(|(index, key)| by_key.entry(key).or_default()[side].push(index));
        }
        for [a, b] in by_key.values() {
            if let ([a], [b]) = (&a[..], &b[..])
                && let Some((a, b)) = sides[0][*a].take().zip(sides[1][*b].take())
            {
                // If the two are different lines of one function, the heavier is the one to look at.
                let weight = |row: &Row| (row.amount.count, row.amount.value);
                let name = if level == KEYS - 1 && weight(&a) > weight(&b) { a.name } else { b.name };
                changes.push(Change { name, a: a.amount, b: b.amount });
            }
        }
    }
    let ([only_a, only_b], none) = (sides.map(|rows| rows.into_iter().flatten()), Amount::default());
    changes.extend(only_a.map(|row| Change { name: row.name, a: row.amount, b: none }));
    changes.extend(only_b.map(|row| Change { name: row.name, a: none, b: row.amount }));
    changes
}

impl Diff {
    pub fn new<'a>(a: &'a Run, b: &'a Run) -> Self {
        let per_step = a.in_steps.is_some() && b.in_steps.is_some();
        let side = |run: &'a Run, other: &Run| match (&run.in_steps, run.main_loop()) {
            (Some(in_steps), Some(found)) if per_step => {
                let together = run.steps_in_one_of(other);
                (Side::of(run, together), (in_steps, found.measured_steps() as f64 / together as f64))
            }
            _ => (Side::of(run, 1), (&run.whole, 1.0)),
        };
        let ((side_a, first), (side_b, second)) = (side(a, b), side(b, a));
        let compare = |sides: [(&Summary, f64); 2],
                       rows: fn(&Summary) -> Vec<Row>,
                       size: fn(&Amount) -> f64| {
            let mut changes = pair(sides.map(|(sums, steps)| merged(rows(sums).into_iter(), steps)));
            let change = |it: &Change| ((size(&it.b) - size(&it.a)).abs(), (it.b.value - it.a.value).abs());
            changes.sort_by(|x, y| change(y).partial_cmp(&change(x)).unwrap_or(std::cmp::Ordering::Equal));
            changes
        };
        Diff {
            schema: 1,
            per_step,
            a: side_a,
            b: side_b,
            lines: compare([first, second], lines, |it| it.value),
            ranges: compare([first, second], ranges, |it| it.value),
            calls: compare([first, second], calls, |it| it.value),
            kernels: compare([first, second], kernels, |it| it.count),
            memory: compare([(&a.whole, 1.0), (&b.whole, 1.0)], memory, |it| it.value),
        }
    }
}

impl Run {
    fn main_loop(&self) -> Option<&Loop> {
        self.whole.profile.loops.first()
    }

    /// How many of its steps make one step of `other`. With nested loops, such as micro-batches and updates, one run's
    /// step may be the inner loop and the other's the outer. It then has several times as many steps, though most of its
    /// kernels are launched equally often in both runs.
    fn steps_in_one_of(&self, other: &Run) -> u64 {
        let Some((own, others)) = self.main_loop().zip(other.main_loop()) else { return 1 };
        let are_close = |a: f64, b: f64| (a - b).abs() <= a / 10.0;
        let launches = pair([self, other].map(|run| merged(kernels(&run.whole).into_iter(), 1.0)));
        let shared: f64 =
            launches.iter().filter(|it| are_close(it.a.count, it.b.count)).map(|it| it.a.count).sum();
        let all: f64 = launches.iter().map(|it| it.a.count).sum();
        let ratio = own.steps as f64 / others.steps as f64;
        if shared > 0.75 * all && are_close(ratio, ratio.round()) { ratio.round() as u64 } else { 1 }
    }
}

impl Side {
    fn of(run: &Run, steps_compared: u64) -> Self {
        let found = run.main_loop().map(StepRow::new);
        Side {
            path: run.name.clone(),
            duration_ns: run.whole.to.since(run.whole.from),
            steps: found.as_ref().map(|it| it.steps),
            step_ns: found.map(|it| it.step_ns),
            steps_compared,
            lost_events: run.whole.lost_events,
        }
    }
}

fn lines(sums: &Summary) -> Vec<Row> {
    sums.profile.lines.iter().map(|it| Row::at(it.site.as_ref(), it.all.waits, it.all.total())).collect()
}

fn ranges(sums: &Summary) -> Vec<Row> {
    let rows = sums.profile.ranges.iter().map(RangeRow::new);
    rows.map(|it| Row::named(it.name, it.durations.count, it.durations.total_ns)).collect()
}

/// Nested calls would only repeat the calls around them.
fn calls(sums: &Summary) -> Vec<Row> {
    let outermost = sums.calls.iter().filter(|it| it.all.count > it.nested.count);
    outermost
        .map(|it| Row::named(function_name(&it.function), it.all.count - it.nested.count, it.outermost_ns()))
        .collect()
}

/// Handles differ from run to run, so graphs share a row, and so do kernels without a name.
fn kernels(sums: &Summary) -> Vec<Row> {
    use cuspy_analysis::sums::KernelName::{Graph, Symbol, UnnamedKernel};
    let name = |name: &RowKey<_>| match name.own() {
        Some(symbol @ Symbol(_)) => demangle::short(&kernel_symbol(symbol)),
        Some(UnnamedKernel(_)) => "(kernels without a name)".into(),
        Some(Graph(_)) => "(graphs)".into(),
        None => OTHERS.into(),
    };
    sums.kernels
        .iter()
        .map(|it| Row::named(name(&it.name), it.durations.count, it.durations.total_ns))
        .collect()
}

/// The host's pinned memory has no peak, and counts as it was at the end.
fn memory(sums: &Summary) -> Vec<Row> {
    let row = |it: &cuspy_analysis::sums::MemorySums| {
        let site = it.key.own().map_or(Some(&RowKey::Others), |key| key.site.as_ref());
        Row::at(site, it.totals.allocations, it.totals.at_peak_bytes.unwrap_or(it.totals.held_bytes))
    };
    sums.memory.iter().map(row).collect()
}
