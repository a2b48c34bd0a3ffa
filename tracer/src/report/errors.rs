//! The calls that failed.

use cuspy_format::catalogue::result_name;
use serde::Serialize;

use super::OTHERS;
use super::bounded::Rows;
use super::calls::{Calls, Row};
use super::functions::Taken;
use super::sites::{SiteCount, Sites, Tally};
use crate::event::Nanos;
use crate::results;

const MAX_ROWS: usize = 1024;

/// The outermost calls of one function that gave one error.
#[derive(Clone, Debug, Serialize)]
pub struct ErrorRow {
    /// The function.
    pub name: String,
    /// The error code.
    pub result: Option<i32>,
    /// Its name, if it is known.
    pub result_name: Option<&'static str>,
    /// How many calls gave it.
    pub count: u64,
    /// When the first began.
    pub first_ns: Nanos,
    /// When the last did.
    pub last_ns: Nanos,
    /// Where they were made.
    pub sites: Vec<SiteCount>,
}

#[derive(Default)]
struct Sums {
    count: u64,
    first: Nanos,
    last: Nanos,
    sites: Tally,
}

#[derive(Default)]
pub struct Errors(Rows<(Row, i32), Sums, MAX_ROWS>);

impl Errors {
    /// An inner call's error is either passed on by the outer one or dealt with.
    #[inline]
    pub fn add(&mut self, taken: &Taken, result: i32) {
        if !taken.is_outermost || result == results::NOT_READY {
            return;
        }
        let sums = self.0.row((taken.function.row, result));
        sums.first = if sums.count == 0 { taken.start } else { sums.first.min(taken.start) };
        sums.last = sums.last.max(taken.start);
        sums.count += 1;
        sums.sites.add(taken.site);
    }

    pub fn finish(self, calls: &Calls, sites: &Sites, notes: &mut Vec<String>) -> Vec<ErrorRow> {
        let row = |(key, sums): (Option<(Row, i32)>, Sums)| ErrorRow {
            name: key.map_or(OTHERS, |(function, _)| calls.name(function)).into(),
            result: key.map(|(_, result)| result),
            result_name: key.and_then(|(function, result)| result_name(calls.api(function)?, result)),
            count: sums.count,
            first_ns: sums.first,
            last_ns: sums.last,
            sites: sums.sites.finish(sites),
        };
        let mut rows: Vec<_> = self.0.finish("errors", notes).map(row).collect();
        rows.sort_by_key(|row| row.first_ns);
        rows
    }
}
