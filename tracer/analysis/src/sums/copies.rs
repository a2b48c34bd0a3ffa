//! Copies and memsets, by direction and size.

use std::cmp::Reverse;

use cuspy_format::catalogue::{Op, Transfer};
use rustc_hash::FxHashMap;

use super::functions::SelectedCall;
use super::pinned::HostMemory;
use super::times::{Durations, Times};

/// The copies or memsets of one kind.
#[derive(Clone, Debug)]
pub struct CopySums {
    /// What the calls have in common.
    pub kind: CopyKind,
    /// Their sizes, if the calls give them.
    pub bytes: Option<ByteSums>,
    /// The calls. How long the transfers took is not known.
    pub durations: Durations,
}

/// The sizes of some copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSums {
    /// All together.
    pub total: u64,
    /// The smallest.
    pub min: u64,
    /// The largest.
    pub max: u64,
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    /// The call leaves the driver to work the direction out from the addresses.
    Unknown,
    Memset,
}

/// What the copies of one row have in common. There are at most about a thousand kinds, so the table needs no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CopyKind {
    /// Which way the copies go.
    pub direction: Direction,
    /// Whether the call waits for the copy, rather than queueing it.
    pub is_blocking: bool,
    /// The host's end of a CUDA copy between the host and a device.
    pub host_memory: Option<HostMemory>,
    /// The size's logarithm to base 16, rounded down.
    magnitude: Option<u8>,
}

impl CopyKind {
    /// `memory_at` says what kind of memory a host address is in.
    #[inline]
    pub(super) fn of(selected: &SelectedCall, memory_at: impl FnOnce(u64) -> HostMemory) -> Self {
        let SelectedCall { call, function, .. } = *selected;
        let (direction, host) = match function.direction.of(call) {
            _ if matches!(function.op, Op::Memset(_)) => (Direction::Memset, None),
            Some(0) => (Direction::HostToHost, None),
            Some(1) => (Direction::HostToDevice, Some(function.source)),
            Some(2) => (Direction::DeviceToHost, Some(function.destination)),
            Some(3) => (Direction::DeviceToDevice, None),
            _ => (Direction::Unknown, None),
        };
        let host = host.filter(|_| function.api.is_cuda());
        CopyKind {
            direction,
            is_blocking: matches!(function.op, Op::Copy(Transfer::Blocking) | Op::Memset(Transfer::Blocking))
                || function.blocking.of(call) > Some(0),
            host_memory: host.map(|host| host.of(call).map_or(HostMemory::Unknown, memory_at)),
            magnitude: function.bytes.of(call).map(|bytes| (bytes.max(1).ilog2() / 4) as u8),
        }
    }
}

#[derive(Default)]
struct Row {
    times: Times,
    bytes: Option<ByteSums>,
}

#[derive(Default)]
pub struct Copies(FxHashMap<CopyKind, Row>);

impl Copies {
    #[inline]
    pub fn add(&mut self, selected: &SelectedCall, kind: CopyKind) {
        let row = self.0.entry(kind).or_default();
        row.times.add(selected.duration);
        if let Some(bytes) = selected.function.bytes.of(selected.call) {
            let sums = row.bytes.get_or_insert(ByteSums { total: 0, min: bytes, max: bytes });
            sums.total = sums.total.saturating_add(bytes);
            sums.min = sums.min.min(bytes);
            sums.max = sums.max.max(bytes);
        }
    }

    pub fn finish(self) -> Vec<CopySums> {
        let sums = |(kind, row): (_, Row)| CopySums { kind, bytes: row.bytes, durations: row.times.finish() };
        let mut rows: Vec<_> = self.0.into_iter().map(sums).collect();
        rows.sort_by_key(|row| (Reverse(row.bytes), row.kind));
        rows
    }
}
