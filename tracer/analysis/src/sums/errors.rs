//! The calls that failed.

use cuspy_format::Instant;

use super::bounded::{RowKey, Rows};
use super::calls::{Calls, FunctionIndex, FunctionName};
use super::functions::SelectedCall;
use super::sites::{SiteCounts, SiteSums, Sites};
use super::{Keys, Note};
use crate::results;

const MAX_ROWS: usize = 1024;

/// One error of one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorKey {
    /// The function.
    pub function: RowKey<FunctionName>,
    /// The error code.
    pub result: i32,
}

/// The outermost calls that gave one error.
#[derive(Clone, Debug)]
pub struct ErrorSums {
    /// The function and the error.
    pub key: RowKey<ErrorKey>,
    /// How many calls gave the error.
    pub count: u64,
    /// When the first call began.
    pub first: Instant,
    /// When the last call began.
    pub last: Instant,
    /// Where the calls were made.
    pub sites: Vec<SiteSums>,
}

#[derive(Default)]
struct Row {
    count: u64,
    first: Instant,
    last: Instant,
    sites: SiteCounts,
}

#[derive(Default)]
pub struct Errors(Rows<(FunctionIndex, i32), Row, MAX_ROWS>);

impl Errors {
    /// A nested call's error is not counted, because the enclosing call either passes it on or deals with it.
    #[inline]
    pub fn add(&mut self, selected: &SelectedCall, result: i32) {
        if !selected.is_outermost || result == results::NOT_READY {
            return;
        }
        let row = self.0.row(&(selected.function.index, result));
        row.first = if row.count == 0 { selected.start } else { row.first.min(selected.start) };
        row.last = row.last.max(selected.start);
        row.count += 1;
        row.sites.add(selected.site);
    }

    pub fn finish(self, calls: &Calls, sites: &Sites, notes: &mut Vec<Note>) -> Vec<ErrorSums> {
        if self.0.has_overflowed() {
            notes.push(Note::Merged { keys: Keys::Errors, limit: MAX_ROWS });
        }
        let rows = self.0.finish().map(|(key, row)| ErrorSums {
            key: key.map(|(function, result)| ErrorKey { function: calls.function(function), result }),
            count: row.count,
            first: row.first,
            last: row.last,
            sites: row.sites.finish(sites),
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| row.first);
        rows
    }
}
