//! Driver calls that copy and set memory.

use crate::catalogue::tables::notation::*;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("cuMemcpy", Copy(Blocking), &[ptr(Destination), ptr(Source), size(Bytes)]).with(&[UNIFIED]),
    row("cuMemcpyAsync", Copy(Async), &[ptr(Destination), ptr(Source), size(Bytes), ptr(Stream)]).with(&[UNIFIED]),
    row("cuMemcpyWithAttributesAsync", Copy(Async), &[ptr(Destination), ptr(Source), size(Bytes), PTR, ptr(Stream)]).with(&[UNIFIED]),
    row("cuMemcpyPeer", Copy(Blocking), &[ptr(Destination), PTR, ptr(Source), PTR, size(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyPeerAsync", Copy(Async), &[ptr(Destination), PTR, ptr(Source), PTR, size(Bytes), ptr(Stream)]).with(&[D_TO_D]),

    // Linear memory
    row("cuMemcpyHtoD", Copy(Blocking), &[uint(Destination), ptr(Source), uint(Bytes)]).with(&[H_TO_D]),
    row("cuMemcpyHtoD_v2", Copy(Blocking), &[ptr(Destination), ptr(Source), size(Bytes)]).with(&[H_TO_D]),
    row("cuMemcpyHtoDAsync", Copy(Async), &[uint(Destination), ptr(Source), uint(Bytes), ptr(Stream)]).with(&[H_TO_D]),
    row("cuMemcpyHtoDAsync_v2", Copy(Async), &[ptr(Destination), ptr(Source), size(Bytes), ptr(Stream)]).with(&[H_TO_D]),
    row("cuMemcpyDtoH", Copy(Blocking), &[ptr(Destination), uint(Source), uint(Bytes)]).with(&[D_TO_H]),
    row("cuMemcpyDtoH_v2", Copy(Blocking), &[ptr(Destination), ptr(Source), size(Bytes)]).with(&[D_TO_H]),
    row("cuMemcpyDtoHAsync", Copy(Async), &[ptr(Destination), uint(Source), uint(Bytes), ptr(Stream)]).with(&[D_TO_H]),
    row("cuMemcpyDtoHAsync_v2", Copy(Async), &[ptr(Destination), ptr(Source), size(Bytes), ptr(Stream)]).with(&[D_TO_H]),
    row("cuMemcpyDtoD", Copy(Blocking), &[uint(Destination), uint(Source), uint(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyDtoD_v2", Copy(Blocking), &[ptr(Destination), ptr(Source), size(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyDtoDAsync", Copy(Async), &[uint(Destination), uint(Source), uint(Bytes), ptr(Stream)]).with(&[D_TO_D]),
    row("cuMemcpyDtoDAsync_v2", Copy(Async), &[ptr(Destination), ptr(Source), size(Bytes), ptr(Stream)]).with(&[D_TO_D]),

    // Arrays
    row("cuMemcpyHtoA", Copy(Blocking), &[ptr(Destination), INT, ptr(Source), uint(Bytes)]).with(&[H_TO_D]),
    row("cuMemcpyHtoA_v2", Copy(Blocking), &[ptr(Destination), SIZE, ptr(Source), size(Bytes)]).with(&[H_TO_D]),
    row("cuMemcpyHtoAAsync", Copy(Async), &[ptr(Destination), INT, ptr(Source), uint(Bytes), ptr(Stream)]).with(&[H_TO_D]),
    row("cuMemcpyHtoAAsync_v2", Copy(Async), &[ptr(Destination), SIZE, ptr(Source), size(Bytes), ptr(Stream)]).with(&[H_TO_D]),
    row("cuMemcpyAtoH", Copy(Blocking), &[ptr(Destination), ptr(Source), INT, uint(Bytes)]).with(&[D_TO_H]),
    row("cuMemcpyAtoH_v2", Copy(Blocking), &[ptr(Destination), ptr(Source), SIZE, size(Bytes)]).with(&[D_TO_H]),
    row("cuMemcpyAtoHAsync", Copy(Async), &[ptr(Destination), ptr(Source), INT, uint(Bytes), ptr(Stream)]).with(&[D_TO_H]),
    row("cuMemcpyAtoHAsync_v2", Copy(Async), &[ptr(Destination), ptr(Source), SIZE, size(Bytes), ptr(Stream)]).with(&[D_TO_H]),
    row("cuMemcpyDtoA", Copy(Blocking), &[ptr(Destination), INT, uint(Source), uint(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyDtoA_v2", Copy(Blocking), &[ptr(Destination), SIZE, ptr(Source), size(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyAtoD", Copy(Blocking), &[uint(Destination), ptr(Source), INT, uint(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyAtoD_v2", Copy(Blocking), &[ptr(Destination), ptr(Source), SIZE, size(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyAtoA", Copy(Blocking), &[ptr(Destination), INT, ptr(Source), INT, uint(Bytes)]).with(&[D_TO_D]),
    row("cuMemcpyAtoA_v2", Copy(Blocking), &[ptr(Destination), SIZE, ptr(Source), SIZE, size(Bytes)]).with(&[D_TO_D]),

    // Two and three dimensions
    row("cuMemcpy2D", Copy(Blocking), &[COPY_2D_V1]).with(DESCRIBED),
    row("cuMemcpy2D_v2", Copy(Blocking), &[COPY_2D]).with(DESCRIBED),
    row("cuMemcpy2DUnaligned", Copy(Blocking), &[COPY_2D_V1]).with(DESCRIBED),
    row("cuMemcpy2DUnaligned_v2", Copy(Blocking), &[COPY_2D]).with(DESCRIBED),
    row("cuMemcpy2DAsync", Copy(Async), &[COPY_2D_V1, ptr(Stream)]).with(DESCRIBED),
    row("cuMemcpy2DAsync_v2", Copy(Async), &[COPY_2D, ptr(Stream)]).with(DESCRIBED),
    row("cuMemcpy3D", Copy(Blocking), &[COPY_3D_V1]).with(DESCRIBED),
    row("cuMemcpy3D_v2", Copy(Blocking), &[COPY_3D]).with(DESCRIBED),
    row("cuMemcpy3DAsync", Copy(Async), &[COPY_3D_V1, ptr(Stream)]).with(DESCRIBED),
    row("cuMemcpy3DAsync_v2", Copy(Async), &[COPY_3D, ptr(Stream)]).with(DESCRIBED),
    row("cuMemcpy3DPeer", Copy(Blocking), &[COPY_3D]).with(DESCRIBED),
    row("cuMemcpy3DPeerAsync", Copy(Async), &[COPY_3D, ptr(Stream)]).with(DESCRIBED),
    row("cuMemcpy3DWithAttributesAsync", Copy(Async), &[OPERATION, size(Flags), ptr(Stream)]).with(&[ExtentOfPointers, UNIFIED]),

    // Batches, whose sizes lie in arrays of any length
    row("cuMemcpyBatchAsync", Copy(Async), &[PTR, PTR, PTR, size(Count), PTR, PTR, SIZE, PTR, ptr(Stream)]).with(&[UNIFIED]),
    row("cuMemcpyBatchAsync_v2", Copy(Async), &[PTR, PTR, PTR, size(Count), PTR, PTR, SIZE, ptr(Stream)]).with(&[UNIFIED]),
    row("cuMemcpy3DBatchAsync", Copy(Async), &[size(Count), PTR, PTR, size(Flags), ptr(Stream)]).with(&[UNIFIED]),
    row("cuMemcpy3DBatchAsync_v2", Copy(Async), &[size(Count), PTR, size(Flags), ptr(Stream)]).with(&[UNIFIED]),

    // Memsets
    row("cuMemsetD8", Memset(Blocking), &[uint(Destination), uchar(Value), uint(Count)]).with(&[Elements(1)]),
    row("cuMemsetD8_v2", Memset(Blocking), &[ptr(Destination), uchar(Value), size(Count)]).with(&[Elements(1)]),
    row("cuMemsetD8Async", Memset(Async), &[ptr(Destination), uchar(Value), size(Count), ptr(Stream)]).with(&[Elements(1)]),
    row("cuMemsetD16", Memset(Blocking), &[uint(Destination), ushort(Value), uint(Count)]).with(&[Elements(2)]),
    row("cuMemsetD16_v2", Memset(Blocking), &[ptr(Destination), ushort(Value), size(Count)]).with(&[Elements(2)]),
    row("cuMemsetD16Async", Memset(Async), &[ptr(Destination), ushort(Value), size(Count), ptr(Stream)]).with(&[Elements(2)]),
    row("cuMemsetD32", Memset(Blocking), &[uint(Destination), uint(Value), uint(Count)]).with(&[Elements(4)]),
    row("cuMemsetD32_v2", Memset(Blocking), &[ptr(Destination), uint(Value), size(Count)]).with(&[Elements(4)]),
    row("cuMemsetD32Async", Memset(Async), &[ptr(Destination), uint(Value), size(Count), ptr(Stream)]).with(&[Elements(4)]),
    row("cuMemsetD2D8", Memset(Blocking), &[uint(Destination), uint(Pitch), uchar(Value), uint(Width), uint(Height)]).with(&[Extent(1)]),
    row("cuMemsetD2D8_v2", Memset(Blocking), &[ptr(Destination), size(Pitch), uchar(Value), size(Width), size(Height)]).with(&[Extent(1)]),
    row("cuMemsetD2D8Async", Memset(Async), &[ptr(Destination), size(Pitch), uchar(Value), size(Width), size(Height), ptr(Stream)]).with(&[Extent(1)]),
    row("cuMemsetD2D16", Memset(Blocking), &[uint(Destination), uint(Pitch), ushort(Value), uint(Width), uint(Height)]).with(&[Extent(2)]),
    row("cuMemsetD2D16_v2", Memset(Blocking), &[ptr(Destination), size(Pitch), ushort(Value), size(Width), size(Height)]).with(&[Extent(2)]),
    row("cuMemsetD2D16Async", Memset(Async), &[ptr(Destination), size(Pitch), ushort(Value), size(Width), size(Height), ptr(Stream)]).with(&[Extent(2)]),
    row("cuMemsetD2D32", Memset(Blocking), &[uint(Destination), uint(Pitch), uint(Value), uint(Width), uint(Height)]).with(&[Extent(4)]),
    row("cuMemsetD2D32_v2", Memset(Blocking), &[ptr(Destination), size(Pitch), uint(Value), size(Width), size(Height)]).with(&[Extent(4)]),
    row("cuMemsetD2D32Async", Memset(Async), &[ptr(Destination), size(Pitch), uint(Value), size(Width), size(Height), ptr(Stream)]).with(&[Extent(4)]),
];

/// What follows from each of the `COPY_*` structures.
const DESCRIBED: &[Derived] = &[ChosenDestination, ChosenSource, Extent(1), DirectionOfTypes];

const COPY_2D_V1: Param = In(&[
    field("srcMemoryType", 8, hint(4, Hint::SourceType)),
    field("srcHost", 16, hint(8, Hint::SourceHost)),
    field("srcDevice", 24, hint(4, Hint::SourceDevice)),
    field("srcArray", 32, hint(8, Hint::SourceArray)),
    field("dstMemoryType", 52, hint(4, Hint::DestinationType)),
    field("dstHost", 56, hint(8, Hint::DestinationHost)),
    field("dstDevice", 64, hint(4, Hint::DestinationDevice)),
    field("dstArray", 72, hint(8, Hint::DestinationArray)),
    field("WidthInBytes", 84, uint(Width)),
    field("Height", 88, uint(Height)),
]);

const COPY_2D: Param = In(&[
    field("srcMemoryType", 16, hint(4, Hint::SourceType)),
    field("srcHost", 24, hint(8, Hint::SourceHost)),
    field("srcDevice", 32, hint(8, Hint::SourceDevice)),
    field("srcArray", 40, hint(8, Hint::SourceArray)),
    field("dstMemoryType", 72, hint(4, Hint::DestinationType)),
    field("dstHost", 80, hint(8, Hint::DestinationHost)),
    field("dstDevice", 88, hint(8, Hint::DestinationDevice)),
    field("dstArray", 96, hint(8, Hint::DestinationArray)),
    field("WidthInBytes", 112, size(Width)),
    field("Height", 120, size(Height)),
]);

const COPY_3D_V1: Param = In(&[
    field("srcMemoryType", 16, hint(4, Hint::SourceType)),
    field("srcHost", 24, hint(8, Hint::SourceHost)),
    field("srcDevice", 32, hint(4, Hint::SourceDevice)),
    field("srcArray", 40, hint(8, Hint::SourceArray)),
    field("dstMemoryType", 80, hint(4, Hint::DestinationType)),
    field("dstHost", 88, hint(8, Hint::DestinationHost)),
    field("dstDevice", 96, hint(4, Hint::DestinationDevice)),
    field("dstArray", 104, hint(8, Hint::DestinationArray)),
    field("WidthInBytes", 128, uint(Width)),
    field("Height", 132, uint(Height)),
    field("Depth", 136, uint(Depth)),
]);

const COPY_3D: Param = In(&[
    field("srcMemoryType", 32, hint(4, Hint::SourceType)),
    field("srcHost", 40, hint(8, Hint::SourceHost)),
    field("srcDevice", 48, hint(8, Hint::SourceDevice)),
    field("srcArray", 56, hint(8, Hint::SourceArray)),
    field("dstMemoryType", 120, hint(4, Hint::DestinationType)),
    field("dstHost", 128, hint(8, Hint::DestinationHost)),
    field("dstDevice", 136, hint(8, Hint::DestinationDevice)),
    field("dstArray", 144, hint(8, Hint::DestinationArray)),
    field("WidthInBytes", 176, size(Width)),
    field("Height", 184, size(Height)),
    field("Depth", 192, size(Depth)),
]);
