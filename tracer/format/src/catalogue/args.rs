//! What a call's arguments are, and their values.
//!
//! Traces store roles by their serialised names: add variants freely, and never rename or remove one.

use serde::{Deserialize, Serialize};

/// What an argument or an out-parameter is. The serialised name is its key in exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs, reason = "most names say it all, and `Op` says how they are used")]
pub enum Role {
    Address,
    Bytes,
    Handle,
    /// 0 is the default stream, 1 the legacy one and 2 the per-thread one.
    Stream,
    Event,
    Context,
    Device,
    Pool,
    Module,
    Graph,
    Callback,
    /// A host stub, function handle or kernel handle.
    Kernel,
    Original,
    /// The address of the string that [`super::Plan::text`] fetches.
    Text,
    GridX,
    GridY,
    GridZ,
    BlockX,
    BlockY,
    BlockZ,
    SharedBytes,
    Destination,
    Source,
    /// Numbered as `cudaMemcpyKind` in both APIs.
    Direction,
    Value,
    Width,
    Height,
    Depth,
    Pitch,
    Flags,
    Priority,
    Count,
    Version,
    FreeBytes,
    TotalBytes,
    Offset,
    /// How many levels a mipmapped array has.
    Levels,
    /// Numbered as `CUmemLocationType`: 1 is a device, and the rest are on the host.
    Location,
    Attribute,
    /// The earlier of two events.
    StartEvent,
    SourceDevice,
    DestinationDevice,
    /// An NCCL communicator's handle, which means something in its own process only.
    Communicator,
    /// The communicator or the buffer that a new one is part of.
    Parent,
    /// The caller's place in a communicator.
    Rank,
    /// How many ranks a communicator has.
    Size,
    /// A hash of an `ncclUniqueId`, the same on all ranks. The id itself holds an address and a secret.
    UniqueId,
    /// Ranks that split a communicator with the same colour stay together. -1 leaves.
    Color,
    /// What orders the ranks after a split.
    Key,
    /// Numbered as `ncclDataType_t`: see [`super::data_type_name`].
    DataType,
    /// Numbered as `ncclRedOp_t`: see [`super::reduction_name`].
    Reduction,
    /// The rank that a collective sends from or gathers at.
    Root,
    /// The other rank of a transfer.
    Peer,
    /// An operation's place among its communicator's, from 1. No probe reads it: the analysis counts it.
    Sequence,
    /// Whether an OpenCL command is waited for before the call returns.
    IsBlocking,
    /// How many events an OpenCL command or wait depends on. The first few are `After` and so on.
    Waits,
    After,
    After2,
    After3,
    After4,
    /// How many work items an OpenCL launch has in all, and in one group.
    GlobalX,
    GlobalY,
    GlobalZ,
    LocalX,
    LocalY,
    LocalZ,
    /// Where an OpenCL event stands: 0 is complete, more is not yet, and less is the error that ended it.
    Status,
}

impl Role {
    /// The events that an OpenCL command or wait depends on, as far as they are decoded.
    pub const AFTER: [Role; 4] = [Role::After, Role::After2, Role::After3, Role::After4];
}

/// The values of one call, by position in its list of roles. A value is absent until it is known: an
/// out-parameter before the return, or anything behind a pointer that could not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Option<u64>>", into = "Vec<Option<u64>>")]
pub struct Args {
    /// A whole word, since a copy that reads more than was just written stalls the processor.
    present: u64,
    values: [u64; Self::CAPACITY],
}

impl Args {
    /// The most roles that a call can have.
    pub const CAPACITY: usize = 12;
    /// The default, as a constant.
    pub(crate) const NONE: Args = Args { present: 0, values: [0; _] };

    /// The value at `index`, if it is known.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        (index < Self::CAPACITY && self.present & (1 << index) != 0).then(|| self.values[index])
    }

    /// Sets the value at `index`, which must be below [`Self::CAPACITY`].
    #[inline]
    pub fn set(&mut self, index: usize, value: u64) {
        self.values[index] = value;
        self.present |= 1 << index;
    }

    /// Makes known the values whose bits are set in `present`, and no others. Gives up where `value` does.
    #[inline(always)]
    pub fn fill(&mut self, present: u16, mut value: impl FnMut(usize) -> Option<u64>) -> Option<()> {
        let mut left = present;
        while left != 0 {
            let index = left.trailing_zeros() as usize;
            *self.values.get_mut(index)? = value(index)?;
            left &= left - 1;
        }
        self.present = present.into();
        Some(())
    }

    /// A bit for each value that is known.
    #[inline]
    pub fn present(&self) -> u16 {
        self.present as u16
    }

    /// The known values with their positions, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        let mut left = self.present;
        std::iter::from_fn(move || {
            let index = left.trailing_zeros() as usize;
            left &= left.checked_sub(1)?;
            Some((index, self.values[index]))
        })
    }

    /// Takes over every value that `other` knows.
    #[inline]
    pub fn merge(&mut self, other: &Args) {
        other.iter().for_each(|(index, value)| self.set(index, value));
    }
}

impl From<Vec<Option<u64>>> for Args {
    fn from(values: Vec<Option<u64>>) -> Self {
        let mut args = Args::default();
        let known =
            values.into_iter().take(Self::CAPACITY).enumerate().filter_map(|(at, it)| Some((at, it?)));
        known.for_each(|(index, value)| args.set(index, value));
        args
    }
}

impl From<Args> for Vec<Option<u64>> {
    fn from(args: Args) -> Self {
        (0..args.iter().last().map_or(0, |(index, _)| index + 1)).map(|index| args.get(index)).collect()
    }
}
