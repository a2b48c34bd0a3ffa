//! Values that are not arguments but follow from them, so that `Bytes` always counts bytes and
//! `Direction` is numbered one way, however a call spells them.

use zerocopy::IntoBytes;

use super::arrays::{self, Shape};
use super::{Args, RawEntry, Role, collectives, images};

/// A field that is read only to work out a [`Derived`] value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Hint {
    SourceType,
    SourceHost,
    SourceDevice,
    SourceArray,
    DestinationType,
    DestinationHost,
    DestinationDevice,
    DestinationArray,
    Format,
    Channels,
    BitsX,
    BitsY,
    BitsZ,
    BitsW,
    ImageType,
    Layers,
    LocationId,
}

pub(super) type Hints = [Option<u64>; Hint::LocationId as usize + 1];

/// A rule that gives one more role its value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Derived {
    Constant(Role, u64),
    /// `Bytes`: `Count` elements of this size.
    Elements(u64),
    /// `Bytes`: `Width` by `Height` by `Depth` elements of this size.
    Extent(u64),
    /// `Bytes`: the extent, and once `Pitch` is known, the extent with its padding.
    Padded,
    /// `Bytes`: the extent, unless it counts the elements of an array, whose size is not known here.
    ExtentWithoutArrays,
    /// The same, for a copy whose two ends each carry a `CUmemcpy3DOperandType`.
    ExtentOfPointers,
    /// `Bytes` of an array with a `CUarray_format`.
    DriverArray,
    /// `Bytes` of an array with a `cudaChannelFormatDesc`.
    RuntimeArray,
    /// `Source`: the one of its hints that is in use.
    ChosenSource,
    /// `Destination`: the one of its hints that is in use.
    ChosenDestination,
    /// `Direction`, from the `CUmemorytype` of each end.
    DirectionOfTypes,
    /// `Device`, when `Location` is one.
    LocatedDevice,
    /// `Bytes`: `Count` elements of `DataType`.
    Typed,
    /// `UniqueId`, of an id that is the first thing on the stack.
    IdOnStack,
    /// `UniqueId`, of an id that is the call's structure.
    IdInBlock,
    /// `Bytes` of an OpenCL image, which are 0 if it has a `Parent`.
    Image,
    /// `Flags`, from a list of an OpenCL queue's properties.
    QueueFlags,
    /// `Bytes`: `Count` packets of `Width` bytes.
    Packets,
}

// cudaMemcpyKind
const HOST_TO_HOST: u64 = 0;
const HOST_TO_DEVICE: u64 = 1;
const DEVICE_TO_HOST: u64 = 2;
const DEVICE_TO_DEVICE: u64 = 3;
const INFERRED: u64 = 4;

pub(super) const H_TO_D: Derived = Derived::Constant(Role::Direction, HOST_TO_DEVICE);
pub(super) const D_TO_H: Derived = Derived::Constant(Role::Direction, DEVICE_TO_HOST);
pub(super) const D_TO_D: Derived = Derived::Constant(Role::Direction, DEVICE_TO_DEVICE);
pub(super) const UNIFIED: Derived = Derived::Constant(Role::Direction, INFERRED);

// CUmemorytype
const TYPE_HOST: u64 = 1;
const TYPE_DEVICE: u64 = 2;
const TYPE_ARRAY: u64 = 3;
const TYPE_UNIFIED: u64 = 4;

const QUEUE_PROPERTIES: u64 = 0x1093;

const OPERAND_POINTER: u64 = 1;
const LOCATION_DEVICE: u64 = 1;

/// The values of a call so far, by role.
pub(super) struct Known<'a> {
    pub roles: &'a [Role],
    pub args: &'a Args,
}

impl Known<'_> {
    fn position(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|&other| other == role)
    }

    fn get(&self, role: Role) -> Option<u64> {
        self.args.get(self.position(role)?)
    }

    /// `fallback` if the call has no such role. One that it has, but that could not be read, stays unknown.
    fn get_or(&self, role: Role, fallback: u64) -> Option<u64> {
        self.position(role).map_or(Some(fallback), |index| self.args.get(index))
    }

    fn extent(&self, row: Role) -> Option<u64> {
        let rows = self.get(Role::Height)?.saturating_mul(self.get_or(Role::Depth, 1)?);
        Some(self.get(row)?.saturating_mul(rows))
    }

    fn array(&self, element_bytes: u64) -> Option<u64> {
        let shape = Shape {
            width: self.get(Role::Width)?,
            height: self.get(Role::Height)?,
            depth: self.get_or(Role::Depth, 0)?,
            levels: self.get_or(Role::Levels, 1)?,
            flags: self.get_or(Role::Flags, 0)?,
        };
        Some(shape.elements().saturating_mul(element_bytes))
    }
}

impl Derived {
    pub(super) fn role(self) -> Role {
        match self {
            Self::Constant(role, _) => role,
            Self::ChosenSource => Role::Source,
            Self::ChosenDestination => Role::Destination,
            Self::DirectionOfTypes => Role::Direction,
            Self::LocatedDevice => Role::Device,
            Self::IdOnStack | Self::IdInBlock => Role::UniqueId,
            Self::QueueFlags => Role::Flags,
            Self::Elements(_)
            | Self::Image
            | Self::Packets
            | Self::Typed
            | Self::Extent(_)
            | Self::Padded
            | Self::ExtentWithoutArrays
            | Self::ExtentOfPointers
            | Self::DriverArray
            | Self::RuntimeArray => Role::Bytes,
        }
    }

    /// The words of `raw` are the stack slots, without the registers.
    pub(super) fn at_entry(self, known: &Known, hints: &Hints, raw: &RawEntry) -> Option<u64> {
        use Hint::*;
        let hint = |hint: Hint| hints[hint as usize];
        // The driver says which address counts. The runtime does not: there, an array wins if it is set.
        let choose = |kind, host, device, array| match hint(kind) {
            Some(TYPE_HOST) => hint(host),
            Some(TYPE_DEVICE | TYPE_UNIFIED) => hint(device),
            Some(TYPE_ARRAY) => hint(array),
            Some(_) => None,
            None => hint(array).filter(|&array| array != 0).or(hint(device)),
        };
        match self {
            Self::Constant(_, value) => Some(value),
            Self::Elements(bytes) => Some(known.get(Role::Count)?.saturating_mul(bytes)),
            Self::Extent(bytes) => Some(known.extent(Role::Width)?.saturating_mul(bytes)),
            Self::Padded => known.extent(Role::Width),
            Self::ExtentWithoutArrays => known
                .extent(Role::Width)
                .filter(|_| [hint(SourceArray), hint(DestinationArray)] == [Some(0); 2]),
            Self::ExtentOfPointers => known
                .extent(Role::Width)
                .filter(|_| [hint(SourceType), hint(DestinationType)] == [Some(OPERAND_POINTER); 2]),
            Self::DriverArray => known.array(arrays::driver_element(hint(Format)?, hint(Channels)?)?),
            Self::RuntimeArray => {
                let bits = hint(BitsX)? + hint(BitsY)? + hint(BitsZ)? + hint(BitsW)?;
                known.array(arrays::runtime_element(hint(Format)?, bits)?)
            }
            Self::ChosenSource => choose(SourceType, SourceHost, SourceDevice, SourceArray),
            Self::ChosenDestination => {
                choose(DestinationType, DestinationHost, DestinationDevice, DestinationArray)
            }
            Self::DirectionOfTypes => Some(match (hint(SourceType)?, hint(DestinationType)?) {
                (TYPE_HOST, TYPE_HOST) => HOST_TO_HOST,
                (TYPE_HOST, TYPE_DEVICE | TYPE_ARRAY) => HOST_TO_DEVICE,
                (TYPE_DEVICE | TYPE_ARRAY, TYPE_HOST) => DEVICE_TO_HOST,
                (TYPE_DEVICE | TYPE_ARRAY, TYPE_DEVICE | TYPE_ARRAY) => DEVICE_TO_DEVICE,
                _ => INFERRED,
            }),
            Self::LocatedDevice => {
                hint(LocationId).filter(|_| known.get(Role::Location) == Some(LOCATION_DEVICE))
            }
            Self::Typed => Some(
                known
                    .get(Role::Count)?
                    .saturating_mul(collectives::element_bytes(known.get(Role::DataType)?)?),
            ),
            Self::IdOnStack => collectives::fingerprint(raw.words.as_bytes()),
            Self::IdInBlock => collectives::fingerprint(raw.block?),
            Self::Image if known.get_or(Role::Parent, 0)? != 0 => Some(0),
            Self::Image => {
                let sides = [Role::Width, Role::Height, Role::Depth].map(|role| known.get_or(role, 1));
                let pixels =
                    images::pixels(hint(ImageType), [sides[0]?, sides[1]?, sides[2]?], hint(Layers))?;
                Some(pixels.saturating_mul(images::pixel_bytes(hint(Channels)?, hint(Format)?)?))
            }
            Self::QueueFlags => {
                let (words, _) = raw.block?.as_chunks();
                let pairs = words.chunks_exact(2).map(|pair| [pair[0], pair[1]].map(u64::from_le_bytes));
                let mut pairs = pairs.take_while(|&[key, _]| key != 0);
                Some(pairs.find(|&[key, _]| key == QUEUE_PROPERTIES).map_or(0, |[_, flags]| flags))
            }
            Self::Packets => Some(known.get(Role::Count)?.saturating_mul(known.get(Role::Width)?)),
        }
    }

    pub(super) fn changes_at_return(self) -> bool {
        matches!(self, Self::Padded)
    }

    pub(super) fn at_return(self, known: &Known) -> Option<u64> {
        known.extent(Role::Pitch)
    }
}
