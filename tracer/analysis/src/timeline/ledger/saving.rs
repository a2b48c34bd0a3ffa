//! The ledger in a checkpoint.

use cuspy_format::catalogue::MemoryKind;
use cuspy_format::checkpoint::{self as stored, BlockKey, BlockRow, Stored};
use indexmap::IndexMap;

use super::{AtPeak, Block, Ledger};
use crate::timeline::checkpoint::Checkpointed;

/// More blocks than this are stored as rows. The first release reads only the longer form.
const MAX_NAMED_BLOCKS: usize = 1 << 15;

impl Checkpointed for Block {
    type Stored = stored::Block;

    fn save(&self) -> Self::Stored {
        let Self { bytes, kind, scope, time, site, serial, references } = self;
        stored::Block {
            bytes: *bytes,
            kind: Stored::Known(*kind),
            scope: *scope,
            time: *time,
            site: *site,
            serial: *serial,
            references: *references,
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Block { bytes, kind, scope, time, site, serial, references } = saved;
        Self {
            bytes,
            kind: kind.known().unwrap_or(MemoryKind::Device),
            scope,
            time,
            site,
            serial,
            references: references.max(1),
        }
    }
}

impl Checkpointed for AtPeak {
    type Stored = stored::AtPeak;

    fn save(&self) -> Self::Stored {
        let Self { serial, freed_since } = self;
        stored::AtPeak {
            serial: *serial,
            freed_since: freed_since.iter().map(|(&key, &value)| (key, value)).collect(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::AtPeak { serial, freed_since } = saved;
        Self { serial, freed_since: freed_since.into_iter().collect() }
    }
}

impl Checkpointed for Ledger {
    type Stored = stored::Ledger;

    fn save(&self) -> Self::Stored {
        let Self {
            blocks,
            has_summed: _,
            mappings,
            recently_freed,
            serial,
            held,
            doubted,
            uncertain,
            history,
            spacing,
            at_peak,
            peak,
            host_bytes,
            last,
            unknown_frees,
            double_frees,
            invalid_frees,
        } = self;
        let saved = blocks.iter().map(|(&key, block)| (key, block.save()));
        let (blocks, block_rows) = if blocks.len() <= MAX_NAMED_BLOCKS {
            (saved.collect(), Vec::new())
        } else {
            (Default::default(), BlockRow::pack(saved))
        };
        stored::Ledger {
            blocks,
            block_rows,
            mappings: mappings.clone(),
            recently_freed: recently_freed.clone().into(),
            serial: *serial,
            held: held.clone(),
            doubted: *doubted,
            uncertain: *uncertain,
            history: history.clone(),
            spacing: *spacing,
            at_peak: at_peak.save(),
            peak: *peak,
            host_bytes: *host_bytes,
            last: last.as_ref().map(Block::save),
            unknown_frees: *unknown_frees,
            double_frees: *double_frees,
            invalid_frees: *invalid_frees,
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Ledger {
            blocks,
            block_rows,
            mappings,
            recently_freed,
            serial,
            held,
            doubted,
            uncertain,
            history,
            spacing,
            at_peak,
            peak,
            host_bytes,
            last,
            unknown_frees,
            double_frees,
            invalid_frees,
        } = saved;
        let saved = blocks.into_iter().chain(BlockRow::unpack(block_rows));
        let blocks: IndexMap<_, _, _> = saved.map(|(key, block)| (key, Block::restore(block))).collect();
        Self {
            has_summed: blocks.keys().any(|key| matches!(key, BlockKey::Summed(_))),
            blocks,
            mappings,
            recently_freed: recently_freed.into(),
            serial,
            held,
            doubted,
            uncertain,
            history,
            spacing,
            at_peak: AtPeak::restore(at_peak),
            peak,
            host_bytes,
            last: last.map(Block::restore),
            unknown_frees,
            double_frees,
            invalid_frees,
        }
    }
}
