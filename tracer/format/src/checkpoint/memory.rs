//! A process's allocations and contexts in a checkpoint.

#![allow(missing_docs, reason = "the timeline documents the fields that it has too")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalogue::MemoryKind;
use crate::event::{Nanos, SiteId};
use crate::file::unknown::Stored;

/// The owner of memory and streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// The device, unless it was chosen before cuspy came.
    pub device: Option<u32>,
    /// The context, or 0 for the device's primary one.
    pub context: u64,
}

impl Scope {
    /// The primary context of `device`.
    pub fn primary(device: u64) -> Self {
        Scope { device: device.try_into().ok(), context: 0 }
    }
}

/// Some blocks, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    /// Their size.
    pub bytes: u64,
    /// Their number.
    pub blocks: u64,
    /// When the oldest was allocated.
    pub oldest: Nanos,
    /// How much of it lost events may have freed.
    pub uncertain: u64,
}

/// What identifies a block. Handles and addresses can have the same value without being the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BlockKey {
    Address(u64),
    Registered(u64),
    Array(u64),
    Physical(u64),
    /// Stands for many small blocks of one call site, which are not followed one by one.
    Summed(u64),
}

impl BlockKey {
    #[inline]
    pub fn new(kind: MemoryKind, address: u64) -> Self {
        match kind {
            MemoryKind::Array => Self::Array(address),
            MemoryKind::Physical => Self::Physical(address),
            MemoryKind::Registered => Self::Registered(address),
            _ => Self::Address(address),
        }
    }
}

/// One live allocation.
#[derive(Debug, Serialize, Deserialize)]
pub struct Block {
    pub bytes: u64,
    pub kind: Stored<MemoryKind>,
    pub scope: Scope,
    pub time: Nanos,
    pub site: Option<SiteId>,
    pub serial: u64,
    pub references: u32,
}

/// A block with its key, in a tenth of the space. A step is the difference from the row before, or from 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockRow(
    /// The key's position in `KEYS`, and the step of its address.
    u8,
    i64,
    /// The kind's position in `KINDS`, and the bytes.
    u8,
    u64,
    /// The device and the context.
    Option<u32>,
    u64,
    /// The steps of the time and of the serial number.
    i64,
    i64,
    /// The site and the references.
    Option<SiteId>,
    u32,
);

/// Files store positions in these two lists, so add to their ends only.
const KEYS: [fn(u64) -> BlockKey; 5] =
    [BlockKey::Address, BlockKey::Registered, BlockKey::Array, BlockKey::Physical, BlockKey::Summed];
const KINDS: [MemoryKind; 10] = {
    use MemoryKind::*;
    [Device, Pitched, Managed, Pinned, Registered, Pool, Array, Physical, Buffer, Shared]
};

impl BlockRow {
    pub fn pack(blocks: impl Iterator<Item = (BlockKey, Block)>) -> Vec<BlockRow> {
        use BlockKey::*;
        let step =
            |last: &mut u64, value: u64| value.wrapping_sub(std::mem::replace(last, value)).cast_signed();
        let (mut last_address, mut last_time, mut last_serial) = (0, 0, 0);
        let row = |(key, block): (BlockKey, Block)| {
            let (Address(address) | Registered(address) | Array(address) | Physical(address)
            | Summed(address)) = key;
            let kind = block.kind.known();
            BlockRow(
                KEYS.iter().position(|make| make(address) == key).unwrap_or(0) as u8,
                step(&mut last_address, address),
                KINDS.iter().position(|&known| Some(known) == kind).unwrap_or(0) as u8,
                block.bytes,
                block.scope.device,
                block.scope.context,
                step(&mut last_time, block.time),
                step(&mut last_serial, block.serial),
                block.site,
                block.references,
            )
        };
        blocks.map(row).collect()
    }

    pub fn unpack(rows: Vec<BlockRow>) -> impl ExactSizeIterator<Item = (BlockKey, Block)> {
        let (mut address, mut time, mut serial) = (0u64, 0u64, 0u64);
        rows.into_iter().map(move |row| {
            let BlockRow(
                key,
                address_step,
                kind,
                bytes,
                device,
                context,
                time_step,
                serial_step,
                site,
                references,
            ) = row;
            address = address.wrapping_add_signed(address_step);
            time = time.wrapping_add_signed(time_step);
            serial = serial.wrapping_add_signed(serial_step);
            let kind = KINDS.get(usize::from(kind)).copied().into();
            let key = KEYS.get(usize::from(key)).unwrap_or(&KEYS[0])(address);
            (key, Block { bytes, kind, scope: Scope { device, context }, time, site, serial, references })
        })
    }
}

/// A process's allocations.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub blocks: BTreeMap<BlockKey, Block>,
    /// In place of `blocks`, when there are many.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub block_rows: Vec<BlockRow>,
    pub mappings: BTreeMap<u64, BlockKey>,
    pub recently_freed: Vec<BlockKey>,
    pub serial: u64,
    /// By device.
    pub held: BTreeMap<Option<u32>, u64>,
    /// The serial number of the last block from before the latest loss of events.
    pub doubted: u64,
    pub uncertain: u64,
    pub history: Vec<(Nanos, u64)>,
    /// The least time between two points of `history`.
    pub spacing: Nanos,
    pub at_peak: AtPeak,
    pub peak: u64,
    pub host_bytes: u64,
    pub last: Option<Block>,
    pub unknown_frees: u64,
    pub double_frees: u64,
    pub invalid_frees: u64,
}

/// What is needed, with the live blocks, to tell who held the memory at its peak.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AtPeak {
    pub serial: u64,
    pub freed_since: BTreeMap<(Option<SiteId>, MemoryKind), u64>,
}

/// The contexts that a process is known to have.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Contexts {
    pub from_start: bool,
    pub known: BTreeMap<u64, Scope>,
    pub retained: BTreeMap<Scope, u64>,
}

/// A process's OpenCL objects.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenCl {
    pub is_used: bool,
    pub out_of_order: Vec<u64>,
    pub views: BTreeMap<u64, MemoryView>,
    pub retained_events: BTreeMap<u64, u64>,
    pub unset: BTreeMap<u64, Option<SiteId>>,
}

/// An OpenCL sub-buffer, an image over a buffer, or an object whose creation was not seen.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MemoryView {
    pub parent: Option<u64>,
    pub references: u64,
}
