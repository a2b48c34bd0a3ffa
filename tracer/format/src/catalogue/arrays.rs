//! How many bytes a CUDA array holds. Its layout is the driver's secret, so padding is not counted.

// These flags have the same values in both APIs.
const LAYERED: u64 = 0x01;
const CUBEMAP: u64 = 0x04;
const SPARSE: u64 = 0x40;
const DEFERRED_MAPPING: u64 = 0x80;

/// An array's size in elements. A dimension that it does not have is 0.
pub(super) struct Shape {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub levels: u64,
    pub flags: u64,
}

impl Shape {
    /// How many elements are given memory when the array is created, over all its levels.
    pub(super) fn elements(&self) -> u64 {
        if self.width == 0 || self.flags & (SPARSE | DEFERRED_MAPPING) != 0 {
            return 0;
        }
        // Layers and a cube's faces do not shrink from one level to the next.
        let (depth, layers) =
            if self.flags & (LAYERED | CUBEMAP) == 0 { (self.depth, 1) } else { (1, self.depth.max(1)) };
        let most_levels = u64::from(self.width.max(self.height).max(depth).ilog2()) + 1;
        (0..self.levels.clamp(1, most_levels))
            .map(|level| [self.width, self.height, depth].map(|side| (side >> level).max(1)))
            .map(|sides| sides.into_iter().fold(layers, u64::saturating_mul))
            .fold(0, u64::saturating_add)
    }
}

/// The size of an element of a `CUarray_format`. Compressed and video formats have none.
pub(super) fn driver_element(format: u64, channels: u64) -> Option<u64> {
    match format {
        // Integers and floats.
        0x01 | 0x08 => Some(channels),
        0x02 | 0x09 | 0x10 => Some(2 * channels),
        0x03 | 0x0a | 0x20 => Some(4 * channels),
        // Normalised integers, whose format includes the number of channels.
        0xc0 | 0xc6 => Some(1),
        0xc1 | 0xc3 | 0xc7 | 0xc9 => Some(2),
        0xc2 | 0xc4 | 0xc8 | 0xca | 0x50 => Some(4),
        0xc5 | 0xcb => Some(8),
        _ => None,
    }
}

/// The same for a `cudaChannelFormatKind` whose channels add up to `bits`.
pub(super) fn runtime_element(kind: u64, bits: u64) -> Option<u64> {
    matches!(kind, 0..=2 | 5..=16 | 31).then_some(bits / 8)
}
