//! Copies and memsets, by direction and size.

use std::cmp::Reverse;

use cuspy_format::catalogue::{Op, Transfer};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::functions::Taken;
use super::pinned::HostMemory;
use super::times::{Durations, Times};

/// Copies or memsets of one kind, whose sizes lie between the same two powers of 16.
#[derive(Clone, Debug, Serialize)]
pub struct CopyRow {
    /// `host_to_device`, `device_to_host`, `device_to_device`, `host_to_host`, `unknown` or `memset`.
    pub direction: &'static str,
    /// Whether the call was one that waits, rather than one that queues.
    pub blocking: bool,
    /// `pageable`, `pinned`, `managed` or `unknown`, for a CUDA copy between the host and a device.
    pub host_memory: Option<&'static str>,
    /// The bytes of all together, if they are known.
    pub bytes: Option<u64>,
    /// The smallest.
    pub min_bytes: Option<u64>,
    /// The largest.
    pub max_bytes: Option<u64>,
    /// The calls. How long the transfers took is not known.
    #[serde(flatten)]
    pub durations: Durations,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Direction {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    /// The driver tells it from the addresses.
    Unknown,
    Memset,
}

/// There are about a thousand of these at most, so the table needs no limit.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    pub direction: Direction,
    pub is_blocking: bool,
    pub host_memory: Option<HostMemory>,
    magnitude: Option<u8>,
}

impl Kind {
    /// `memory_at` says what a host address is.
    #[inline]
    pub fn of(&Taken { call, function, .. }: &Taken, memory_at: impl FnOnce(u64) -> HostMemory) -> Self {
        let (direction, host) = match function.direction.of(call) {
            _ if matches!(function.op, Op::Memset(_)) => (Direction::Memset, None),
            Some(0) => (Direction::HostToHost, None),
            Some(1) => (Direction::HostToDevice, Some(function.source)),
            Some(2) => (Direction::DeviceToHost, Some(function.destination)),
            Some(3) => (Direction::DeviceToDevice, None),
            _ => (Direction::Unknown, None),
        };
        let host = host.filter(|_| function.api.is_cuda());
        Kind {
            direction,
            is_blocking: matches!(function.op, Op::Copy(Transfer::Blocking) | Op::Memset(Transfer::Blocking))
                || function.blocking.of(call) > Some(0),
            host_memory: host.map(|host| host.of(call).map_or(HostMemory::Unknown, memory_at)),
            magnitude: function.bytes.of(call).map(|bytes| (bytes.max(1).ilog2() / 4) as u8),
        }
    }
}

#[derive(Default)]
struct Sums {
    times: Times,
    /// All together, the least and the most.
    bytes: Option<(u64, u64, u64)>,
}

#[derive(Default)]
pub struct Copies(FxHashMap<Kind, Sums>);

impl Copies {
    #[inline]
    pub fn add(&mut self, taken: &Taken, kind: Kind) {
        let sums = self.0.entry(kind).or_default();
        sums.times.add(taken.duration);
        if let Some(bytes) = taken.function.bytes.of(taken.call) {
            let (total, min, max) = sums.bytes.unwrap_or((0, bytes, bytes));
            sums.bytes = Some((total.saturating_add(bytes), min.min(bytes), max.max(bytes)));
        }
    }

    pub fn finish(self) -> Vec<CopyRow> {
        let mut rows: Vec<_> = self.0.into_iter().collect();
        rows.sort_by_key(|(kind, sums)| (Reverse(sums.bytes), *kind));
        let row = |(kind, Sums { times, bytes }): (Kind, Sums)| CopyRow {
            direction: match kind.direction {
                Direction::HostToHost => "host_to_host",
                Direction::HostToDevice => "host_to_device",
                Direction::DeviceToHost => "device_to_host",
                Direction::DeviceToDevice => "device_to_device",
                Direction::Unknown => "unknown",
                Direction::Memset => "memset",
            },
            blocking: kind.is_blocking,
            host_memory: kind.host_memory.map(|memory| match memory {
                HostMemory::Pageable => "pageable",
                HostMemory::Pinned => "pinned",
                HostMemory::Managed => "managed",
                HostMemory::Unknown => "unknown",
            }),
            bytes: bytes.map(|(total, ..)| total),
            min_bytes: bytes.map(|(_, min, _)| min),
            max_bytes: bytes.map(|(.., max)| max),
            durations: times.finish(),
        };
        rows.into_iter().map(row).collect()
    }
}
