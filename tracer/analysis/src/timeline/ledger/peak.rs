//! Who held the memory at the peak, without adding up the ledger at each new one: it is the blocks that had been
//! allocated by then and either are still held or have been freed since.

use cuspy_format::catalogue::MemoryKind;
use rustc_hash::FxHashMap;

use super::Block;
use cuspy_format::event::SiteId;

#[derive(Debug, Default)]
pub(super) struct AtPeak {
    /// The serial number of the last block allocated before the peak.
    pub serial: u64,
    pub freed_since: FxHashMap<(Option<SiteId>, MemoryKind), u64>,
}

impl AtPeak {
    /// The peak is now.
    pub fn reach(&mut self, serial: u64) {
        self.serial = serial;
        self.freed_since.clear();
    }

    fn includes(&self, block: &Block) -> bool {
        block.serial <= self.serial && block.is_on_device()
    }

    pub fn remove(&mut self, block: &Block) {
        if self.includes(block) {
            let freed = self.freed_since.entry((block.site, block.kind)).or_default();
            *freed = freed.saturating_add(block.bytes);
        }
    }

    pub fn parts<'a>(
        &self,
        held: impl Iterator<Item = &'a Block>,
    ) -> impl Iterator<Item = (Option<SiteId>, MemoryKind, u64)> {
        let held =
            held.filter(|block| self.includes(block)).map(|block| (block.site, block.kind, block.bytes));
        held.chain(self.freed_since.iter().map(|(&(site, kind), &bytes)| (site, kind, bytes)))
    }
}
