//! Tells pinned host memory from pageable. Memory is known to be pageable only if no pinning can have been missed.

use std::collections::BTreeMap;

use cuspy_format::Pid;
use cuspy_format::catalogue::{Api, Layer, MemoryKind, Op};
use cuspy_format::recording::Blindness;

use super::functions::FunctionInfo;
use crate::timeline::{Call, Process, Timeline};

/// Destroying a context frees its ranges without a call for each, so stale ranges may pile up here.
const MAX_RANGES: usize = 1 << 18;

/// The kind of memory at the host's end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum HostMemory {
    Pageable,
    Pinned,
    Managed,
    Unknown,
}

/// The addresses of one process that are not pageable.
#[derive(Default)]
pub struct PinnedRanges {
    /// The end and kind of each range, by its start.
    ranges: BTreeMap<u64, (u64, HostMemory)>,
    has_overflowed: bool,
    /// Whether no pinning can have been missed. None until a copy needs the answer.
    is_complete: Option<bool>,
}

impl PinnedRanges {
    /// Something has happened that may change whether every pinning is seen.
    pub fn recheck_completeness(&mut self) {
        self.is_complete = None;
    }

    /// Takes in a call that succeeded.
    pub fn add(&mut self, call: &Call, function: &FunctionInfo) {
        let Some(start) = function.address.of(call) else { return };
        let end = start.saturating_add(function.bytes.of(call).unwrap_or(0));
        let memory = match function.op {
            Op::Allocate(MemoryKind::Pinned | MemoryKind::Registered) => HostMemory::Pinned,
            Op::Allocate(MemoryKind::Managed) => HostMemory::Managed,
            // What is mapped may be the host's memory.
            Op::Map => HostMemory::Unknown,
            Op::Free(_) => {
                self.ranges.remove(&start);
                return;
            }
            Op::Unmap => return self.ranges.extract_if(start..end, |_, _| true).for_each(drop),
            _ => return,
        };
        // An older range that starts inside the new range was freed unseen, and would shadow the new range.
        self.ranges.extract_if(start..end, |_, _| true).for_each(drop);
        self.has_overflowed |= self.ranges.len() >= MAX_RANGES;
        if !self.has_overflowed {
            self.ranges.insert(start, (end, memory));
        }
    }

    #[inline]
    pub fn memory_at(&mut self, address: u64, timeline: &Timeline, Pid(pid): Pid) -> HostMemory {
        let sees_all = || timeline.process(pid).is_some_and(|process| sees_all_pinning(timeline, process));
        match self.ranges.range(..=address).next_back() {
            Some((_, &(end, memory))) if address < end => memory,
            _ if !self.has_overflowed && *self.is_complete.get_or_insert_with(sees_all) => {
                HostMemory::Pageable
            }
            _ => HostMemory::Unknown,
        }
    }
}

fn sees_all_pinning(timeline: &Timeline, process: &Process) -> bool {
    let is_probed = |api| process.libraries.iter().any(|library| library.api == api && library.probed > 0);
    let had_no_probes = process.blind_spots.iter().any(|spot| spot.why == Some(Blindness::ProbesLate));
    timeline.sees_all_calls(process)
        && timeline.header.layer != Layer::Runtime
        && is_probed(Api::Driver)
        && !(process.predates_trace() || process.forked_after_init)
        && !(had_no_probes || process.has_losses || process.entry_only)
}
