//! Allocations by call site: what was asked for, what is still held, and what was held at the peak.

use std::cmp::Reverse;

use cuspy_format::catalogue::MemoryKind;
use serde::Serialize;

use super::OTHERS;
use super::bounded::Rows;
use super::functions::Taken;
use super::sites::{Site, Sites};
use crate::timeline::{Dictionary, Ledger};

const MAX_ROWS: usize = 4096;

/// The memory of one kind that one place allocated. From outside, pools and garbage look like live data.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MemoryRow {
    /// The place, unless the calls carry no stack.
    pub site: Option<String>,
    /// What it is. Pinned and registered memory is the host's.
    pub kind: Option<MemoryKind>,
    /// How many allocations succeeded.
    pub allocations: u64,
    /// Their bytes together.
    pub allocated_bytes: u64,
    /// What was held when the process ended, or the time that is covered did. Any thread's memory counts.
    pub held_bytes: u64,
    /// In how many blocks.
    pub held_blocks: u64,
    /// What was held when its process held most on the devices. Unknown for the host's memory, and if a
    /// process's peak was before the time that is covered.
    pub at_peak_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Memory {
    rows: Rows<(Option<Site>, MemoryKind), MemoryRow, MAX_ROWS>,
    lacks_a_peak: bool,
}

impl Memory {
    pub fn add(&mut self, taken: &Taken, kind: MemoryKind) {
        let row = self.rows.row((taken.site, kind));
        row.allocations += 1;
        row.allocated_bytes =
            row.allocated_bytes.saturating_add(taken.function.bytes.of(taken.call).unwrap_or(0));
    }

    /// Adds what a process holds at the end. `peak` is the most that it held in the time that is covered.
    pub fn settle(&mut self, ledger: &Ledger, peak: u64, dictionary: &Dictionary, sites: &mut Sites) {
        for block in ledger.blocks() {
            let row = self.rows.row((sites.of_id(dictionary, block.site), block.kind));
            row.held_bytes = row.held_bytes.saturating_add(block.bytes);
            row.held_blocks += 1;
        }
        if peak != ledger.peak {
            return self.lacks_a_peak = true;
        }
        for (site, kind, bytes) in ledger.held_at_peak() {
            let sum = self.rows.row((sites.of_id(dictionary, site), kind)).at_peak_bytes.get_or_insert(0);
            *sum = sum.saturating_add(bytes);
        }
    }

    pub fn finish(self, sites: &Sites, notes: &mut Vec<String>) -> Vec<MemoryRow> {
        let row = |(key, row): (Option<(Option<Site>, MemoryKind)>, MemoryRow)| {
            let kind = key.map(|(_, kind)| kind);
            let is_on_host = matches!(kind, Some(MemoryKind::Pinned | MemoryKind::Registered));
            MemoryRow {
                site: key.map_or(Some(OTHERS.into()), |(site, _)| site.map(|site| sites.text(site))),
                kind,
                at_peak_bytes: (!is_on_host && !self.lacks_a_peak).then(|| row.at_peak_bytes.unwrap_or(0)),
                ..row
            }
        };
        let mut rows: Vec<_> = self.rows.finish("rows of memory", notes).map(row).collect();
        rows.sort_by_key(|row| Reverse((row.held_bytes, row.at_peak_bytes, row.allocated_bytes)));
        rows
    }
}
