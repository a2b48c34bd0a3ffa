//! Allocations by call site: what was asked for, what is still held, and what was held at the peak.

use std::cmp::Reverse;

use cuspy_format::catalogue::MemoryKind;

use super::bounded::{RowKey, Rows};
use super::functions::SelectedCall;
use super::sites::{CallSite, SiteIndex, Sites};
use super::{Keys, Note};
use crate::timeline::{Dictionary, Ledger};

const MAX_ROWS: usize = 4096;

/// The memory of one kind that one call site allocated.
#[derive(Clone, Debug)]
pub struct MemorySums {
    /// The call site and the kind.
    pub key: RowKey<MemoryKey>,
    /// The figures.
    pub totals: MemoryTotals,
}

/// What the allocations of one row have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct MemoryKey {
    /// The call site, unless the calls carry no stack.
    pub site: Option<RowKey<CallSite>>,
    /// The kind of memory.
    pub kind: MemoryKind,
}

/// The figures of one row.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryTotals {
    /// How many allocations succeeded.
    pub allocations: u64,
    /// Their bytes together.
    pub allocated_bytes: u64,
    /// The bytes held when the process ended, or when the time that is covered ended.
    pub held_bytes: u64,
    /// The blocks held then.
    pub held_blocks: u64,
    /// The bytes held when the process held most on the devices. Unknown for the host's memory, and if a process's
    /// peak was before the time that is covered.
    pub at_peak_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Memory {
    rows: Rows<(Option<SiteIndex>, MemoryKind), MemoryTotals, MAX_ROWS>,
    is_a_peak_unknown: bool,
}

impl Memory {
    pub fn add(&mut self, selected: &SelectedCall, kind: MemoryKind) {
        let row = self.rows.row(&(selected.site, kind));
        let bytes = selected.function.bytes.of(selected.call).unwrap_or(0);
        row.allocations += 1;
        row.allocated_bytes = row.allocated_bytes.saturating_add(bytes);
    }

    /// Adds what a process holds at the end. `peak` is the most that the process held in the time that is covered.
    pub fn add_holdings(&mut self, ledger: &Ledger, peak: u64, dictionary: &Dictionary, sites: &mut Sites) {
        for block in ledger.blocks() {
            let row = self.rows.row(&(sites.of_id(dictionary, block.site), block.kind));
            row.held_bytes = row.held_bytes.saturating_add(block.bytes);
            row.held_blocks += 1;
        }
        if peak != ledger.peak {
            self.is_a_peak_unknown = true;
            return;
        }
        for (site, kind, bytes) in ledger.held_at_peak() {
            let sum = self.rows.row(&(sites.of_id(dictionary, site), kind)).at_peak_bytes.get_or_insert(0);
            *sum = sum.saturating_add(bytes);
        }
    }

    pub fn finish(self, sites: &Sites, notes: &mut Vec<Note>) -> Vec<MemorySums> {
        if self.rows.has_overflowed() {
            notes.push(Note::Merged { keys: Keys::MemoryRows, limit: MAX_ROWS });
        }
        let rows = self.rows.finish().map(|(key, totals)| {
            let is_on_host = matches!(key, RowKey::Own((_, MemoryKind::Pinned | MemoryKind::Registered)));
            let is_peak_known = !is_on_host && !self.is_a_peak_unknown;
            MemorySums {
                key: key.map(|(site, kind)| MemoryKey { site: site.map(|site| sites.get(site)), kind }),
                totals: MemoryTotals {
                    at_peak_bytes: is_peak_known.then(|| totals.at_peak_bytes.unwrap_or(0)),
                    ..totals
                },
            }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|MemorySums { totals, .. }| {
            Reverse((totals.held_bytes, totals.at_peak_bytes, totals.allocated_bytes))
        });
        rows
    }
}
