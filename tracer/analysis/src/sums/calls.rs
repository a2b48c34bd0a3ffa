//! The time in each function.

use std::sync::Arc;

use cuspy_format::catalogue::Api;
use cuspy_format::event::{Function, Nanos};
use hdrhistogram::Histogram;

use super::bounded::{Interner, RowKey};
use super::functions::SelectedCall;
use super::times::{Durations, Times};
use super::{Keys, Note};
use crate::timeline::Outcome;

/// More than all the APIs have together.
const MAX_FUNCTIONS: usize = 2048;
/// A histogram then has 128 buckets for each power of two, and a bucket's middle is within 0.4% of its values.
const DIGITS: u8 = 2;
/// The longest duration that a histogram tells apart from longer ones: 146 years.
const LONGEST: Nanos = 1 << 62;

/// A function, together with its variants such as `_v2` and `_ptsz`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FunctionName {
    /// Its name without a variant's suffix.
    pub name: Arc<str>,
    /// Its family.
    pub api: Api,
}

/// The calls of one function.
#[derive(Clone, Debug)]
pub struct CallSums {
    /// The function.
    pub function: RowKey<FunctionName>,
    /// All its calls, nested or not.
    pub all: Durations,
    /// The calls that were made inside another call.
    pub nested: Durations,
    /// The calls that never returned.
    pub unfinished: Durations,
    /// The median duration, to within 0.4%.
    pub median_ns: Option<Nanos>,
    /// The 99th percentile, to within 0.4%.
    pub p99_ns: Option<Nanos>,
}

impl CallSums {
    /// The time in the calls that no other call encloses.
    pub fn outermost_ns(&self) -> Nanos {
        self.all.total_ns - self.nested.total_ns
    }
}

/// The position of a function in [`Calls`]. The other tables refer to functions by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionIndex(pub u32);

struct Row {
    function: RowKey<FunctionName>,
    all: Times,
    nested: Times,
    unfinished: Times,
    histogram: Histogram<u64>,
}

#[derive(Default)]
pub struct Calls {
    names: Interner<Arc<str>, MAX_FUNCTIONS>,
    rows: Vec<Row>,
}

impl Calls {
    pub fn index_of(&mut self, function: &Function) -> FunctionIndex {
        let name = Arc::from(function.name.as_str());
        let number = self.names.number(&name);
        let index = number.own().copied().unwrap_or(MAX_FUNCTIONS as u32);
        if index as usize == self.rows.len() {
            self.rows.push(Row {
                function: number.map(|_| FunctionName { name, api: function.api }),
                all: Times::default(),
                nested: Times::default(),
                unfinished: Times::default(),
                histogram: Histogram::new(DIGITS).expect("up to 5 digits are allowed"),
            });
        }
        FunctionIndex(index)
    }

    pub fn function(&self, index: FunctionIndex) -> RowKey<FunctionName> {
        self.rows[index.0 as usize].function.clone()
    }

    #[inline]
    pub fn add(&mut self, selected: &SelectedCall) {
        let row = &mut self.rows[selected.function.index.0 as usize];
        row.all.add(selected.duration);
        if !selected.is_outermost {
            row.nested.add(selected.duration);
        }
        if selected.call.outcome == Outcome::Unfinished {
            row.unfinished.add(selected.duration);
        }
        if let Some(duration) = selected.duration {
            // Recording cannot fail, because the histogram grows to take any value up to `LONGEST`.
            let _ = row.histogram.record(duration.min(LONGEST));
        }
    }

    pub fn finish(&self, notes: &mut Vec<Note>) -> Vec<CallSums> {
        if self.names.has_overflowed() {
            notes.push(Note::Merged { keys: Keys::Functions, limit: MAX_FUNCTIONS });
        }
        let mut rows: Vec<_> = self.rows.iter().map(Row::finish).filter(|row| row.all.count > 0).collect();
        let weight = |row: &CallSums| (row.outermost_ns(), row.all.total_ns, row.all.count);
        rows.sort_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.function.cmp(&b.function)));
        rows
    }
}

impl Row {
    fn finish(&self) -> CallSums {
        let all = self.all.finish();
        let timed = all.count - all.untimed;
        // The least duration that `percent` of the timed calls do not exceed.
        let percentile = |percent: u64| match (timed * percent).div_ceil(100) {
            rank if rank == timed => all.max_ns,
            1 => all.min_ns,
            rank => {
                let bucket = self.histogram.value_at_quantile((rank as f64 - 0.5) / timed as f64);
                Some(self.histogram.median_equivalent(bucket).clamp(all.min_ns?, all.max_ns?))
            }
        };
        CallSums {
            function: self.function.clone(),
            all,
            nested: self.nested.finish(),
            unfinished: self.unfinished.finish(),
            median_ns: percentile(50),
            p99_ns: percentile(99),
        }
    }
}
