//! How many bytes an OpenCL image holds. As with CUDA's arrays, padding is not counted.

/// How many pixels an image of a `cl_mem_object_type` has. The sides that the type lacks can hold anything.
/// The calls from before OpenCL 1.2 have no type, and only the sides that count.
pub(super) fn pixels(
    kind: Option<u64>,
    [width, height, depth]: [u64; 3],
    layers: Option<u64>,
) -> Option<u64> {
    let sides = match kind {
        None | Some(0x10f2) => [height, depth], // 3D
        Some(0x10f1) => [height, 1],            // 2D
        Some(0x10f3) => [height, layers?],      // an array of 2D
        Some(0x10f4 | 0x10f6) => [1, 1],        // 1D
        Some(0x10f5) => [1, layers?],           // an array of 1D
        Some(_) => return None,
    };
    Some(sides.into_iter().fold(width, u64::saturating_mul))
}

/// The size of a pixel with a `cl_channel_order` and a `cl_channel_type`. Vendors' own formats have none.
pub(super) fn pixel_bytes(order: u64, data_type: u64) -> Option<u64> {
    let channel = match data_type {
        0x10d0 | 0x10d2 | 0x10d7 | 0x10da => 1,
        0x10d1 | 0x10d3 | 0x10d8 | 0x10db | 0x10dd => 2,
        0x10d9 | 0x10dc | 0x10de => 4,
        // These pack all channels into one integer.
        0x10d4 | 0x10d5 => return Some(2),
        0x10d6 | 0x10e0 => return Some(4),
        _ => return None,
    };
    let channels = match order {
        0x10b0 | 0x10b1 | 0x10b8 | 0x10b9 | 0x10bd => 1,
        0x10b2 | 0x10b3 | 0x10ba => 2,
        0x10b4 | 0x10bb | 0x10bf => 3,
        0x10b5..=0x10b7 | 0x10bc | 0x10c0..=0x10c3 => 4,
        _ => return None,
    };
    Some(channel * channels)
}
