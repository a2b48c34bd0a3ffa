//! The time in each function.

use cuspy_format::catalogue::Api;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::OTHERS;
use super::bounded::{Strings, merged};
use super::functions::Taken;
use super::times::{Durations, Times};
use crate::event::{Function, Nanos};
use crate::timeline::Outcome;

/// More than all the APIs have together.
const MAX_FUNCTIONS: usize = 2048;
/// A histogram then has 128 buckets for each power of two, and a bucket's middle is within 0.4% of all in it.
const DIGITS: u8 = 2;
/// The longest duration that a histogram tells from longer ones: 146 years.
const LONGEST: Nanos = 1 << 62;

/// One function, with its variants such as `_v2` and `_ptsz`.
#[derive(Clone, Debug, Serialize)]
pub struct CallRow {
    /// Its name.
    pub name: String,
    /// Its family.
    pub api: Option<Api>,
    /// Its part of the time in outermost calls, from 0 to 1. Time that it spent inside another call is that one's.
    pub share: f64,
    /// All its calls, nested or not.
    #[serde(flatten)]
    pub durations: Durations,
    /// The median, to within 0.4%.
    pub median_ns: Option<Nanos>,
    /// The 99th percentile, likewise.
    pub p99_ns: Option<Nanos>,
    /// How many of its calls were made inside another.
    pub nested: u64,
    /// Their part of `total_ns`.
    pub nested_ns: Nanos,
    /// How many never returned.
    pub unfinished: u64,
    /// Their part of `total_ns`.
    pub unfinished_ns: Nanos,
}

/// Stands for a function in every table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Row(u32);

struct Sums {
    api: Option<Api>,
    all: Times,
    nested: Times,
    unfinished: Times,
    histogram: Histogram<u64>,
}

#[derive(Default)]
pub struct Calls {
    names: Strings<MAX_FUNCTIONS>,
    rows: Vec<Sums>,
}

impl Calls {
    pub fn row_of(&mut self, function: &Function) -> Row {
        let own = self.names.number(&function.name);
        let number = own.unwrap_or(MAX_FUNCTIONS as u32);
        if number as usize == self.rows.len() {
            let histogram = Histogram::new(DIGITS).expect("up to 5 digits are allowed");
            let [all, nested, unfinished] = Default::default();
            self.rows.push(Sums { api: own.map(|_| function.api), all, nested, unfinished, histogram });
        }
        Row(number)
    }

    pub fn name(&self, Row(number): Row) -> &str {
        if (number as usize) < MAX_FUNCTIONS { self.names.text(number) } else { OTHERS }
    }

    pub fn api(&self, Row(number): Row) -> Option<Api> {
        self.rows[number as usize].api
    }

    #[inline]
    pub fn add(&mut self, taken: &Taken) {
        let sums = &mut self.rows[taken.function.row.0 as usize];
        sums.all.add(taken.duration);
        if !taken.is_outermost {
            sums.nested.add(taken.duration);
        }
        if taken.call.outcome == Outcome::Unfinished {
            sums.unfinished.add(taken.duration);
        }
        if let Some(duration) = taken.duration {
            // It grows to take any value up to that.
            let _ = sums.histogram.record(duration.min(LONGEST));
        }
    }

    /// The rows, and the time that their shares are of.
    pub fn finish(&self, notes: &mut Vec<String>) -> (Vec<CallRow>, Nanos) {
        notes.extend((self.rows.len() > MAX_FUNCTIONS).then(|| merged(MAX_FUNCTIONS, "functions")));
        let rows = self.rows.iter().zip(0..).map(|(sums, number)| sums.finish(self.name(Row(number))));
        let mut rows: Vec<_> = rows.filter(|row| row.durations.count > 0).collect();
        let own = |row: &CallRow| row.durations.total_ns - row.nested_ns;
        let total = rows.iter().map(own).fold(0, Nanos::saturating_add);
        rows.iter_mut().for_each(|row| row.share = own(row) as f64 / total.max(1) as f64);
        let weight = |row: &CallRow| (own(row), row.durations.total_ns, row.durations.count);
        rows.sort_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.name.cmp(&b.name)));
        (rows, total)
    }
}

impl Sums {
    fn finish(&self, name: &str) -> CallRow {
        let [durations, nested, unfinished] = [self.all, self.nested, self.unfinished].map(Times::finish);
        let timed = durations.count - durations.untimed;
        // The least duration that this many in a hundred do not exceed.
        let percentile = |percent: u64| match (timed * percent).div_ceil(100) {
            rank if rank == timed => durations.max_ns,
            1 => durations.min_ns,
            rank => {
                let bucket = self.histogram.value_at_quantile((rank as f64 - 0.5) / timed as f64);
                Some(self.histogram.median_equivalent(bucket).clamp(durations.min_ns?, durations.max_ns?))
            }
        };
        CallRow {
            name: name.into(),
            api: self.api,
            share: 0.0,
            durations,
            median_ns: percentile(50),
            p99_ns: percentile(99),
            nested: nested.count,
            nested_ns: nested.total_ns,
            unfinished: unfinished.count,
            unfinished_ns: unfinished.total_ns,
        }
    }
}
