//! Runtime calls that copy and set memory.

use super::memory::EXTENT;
use crate::catalogue::tables::notation::*;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("cudaMemcpy", Copy(Blocking), &[TO, FROM, size(Bytes), KIND]),
    row("cudaMemcpyAsync", Copy(Async), &[TO, FROM, size(Bytes), KIND, ptr(Stream)]),
    row("cudaMemcpyWithAttributesAsync", Copy(Async), &[TO, FROM, size(Bytes), PTR, ptr(Stream)]).with(&[UNIFIED]),
    row("cudaMemcpyPeer", Copy(Blocking), &[TO, int(DestinationDevice), FROM, int(SourceDevice), size(Bytes)]).with(&[D_TO_D]),
    row("cudaMemcpyPeerAsync", Copy(Async), &[TO, int(DestinationDevice), FROM, int(SourceDevice), size(Bytes), ptr(Stream)]).with(&[D_TO_D]),
    row("cudaMemcpyToSymbol", Copy(Blocking), &[TO, FROM, size(Bytes), size(Offset), KIND]),
    row("cudaMemcpyToSymbolAsync", Copy(Async), &[TO, FROM, size(Bytes), size(Offset), KIND, ptr(Stream)]),
    row("cudaMemcpyFromSymbol", Copy(Blocking), &[TO, FROM, size(Bytes), size(Offset), KIND]),
    row("cudaMemcpyFromSymbolAsync", Copy(Async), &[TO, FROM, size(Bytes), size(Offset), KIND, ptr(Stream)]),

    // Arrays
    row("cudaMemcpyToArray", Copy(Blocking), &[TO, SIZE, SIZE, FROM, size(Bytes), KIND]),
    row("cudaMemcpyToArrayAsync", Copy(Async), &[TO, SIZE, SIZE, FROM, size(Bytes), KIND, ptr(Stream)]),
    row("cudaMemcpyFromArray", Copy(Blocking), &[TO, FROM, SIZE, SIZE, size(Bytes), KIND]),
    row("cudaMemcpyFromArrayAsync", Copy(Async), &[TO, FROM, SIZE, SIZE, size(Bytes), KIND, ptr(Stream)]),
    row("cudaMemcpyArrayToArray", Copy(Blocking), &[TO, SIZE, SIZE, FROM, SIZE, SIZE, size(Bytes), KIND]),

    // Two dimensions, whose width is always in bytes
    row("cudaMemcpy2D", Copy(Blocking), &[TO, SIZE, FROM, SIZE, size(Width), size(Height), KIND]).with(&[Extent(1)]),
    row("cudaMemcpy2DAsync", Copy(Async), &[TO, SIZE, FROM, SIZE, size(Width), size(Height), KIND, ptr(Stream)]).with(&[Extent(1)]),
    row("cudaMemcpy2DToArray", Copy(Blocking), &[TO, SIZE, SIZE, FROM, SIZE, size(Width), size(Height), KIND]).with(&[Extent(1)]),
    row("cudaMemcpy2DToArrayAsync", Copy(Async), &[TO, SIZE, SIZE, FROM, SIZE, size(Width), size(Height), KIND, ptr(Stream)]).with(&[Extent(1)]),
    row("cudaMemcpy2DFromArray", Copy(Blocking), &[TO, SIZE, FROM, SIZE, SIZE, size(Width), size(Height), KIND]).with(&[Extent(1)]),
    row("cudaMemcpy2DFromArrayAsync", Copy(Async), &[TO, SIZE, FROM, SIZE, SIZE, size(Width), size(Height), KIND, ptr(Stream)]).with(&[Extent(1)]),
    row("cudaMemcpy2DArrayToArray", Copy(Blocking), &[TO, SIZE, SIZE, FROM, SIZE, SIZE, size(Width), size(Height), KIND]).with(&[Extent(1)]),

    // Three dimensions
    row("cudaMemcpy3D", Copy(Blocking), &[COPY_3D]).with(DESCRIBED),
    row("cudaMemcpy3DAsync", Copy(Async), &[COPY_3D, ptr(Stream)]).with(DESCRIBED),
    row("cudaMemcpy3DPeer", Copy(Blocking), &[COPY_3D_PEER]).with(DESCRIBED_PEER),
    row("cudaMemcpy3DPeerAsync", Copy(Async), &[COPY_3D_PEER, ptr(Stream)]).with(DESCRIBED_PEER),
    row("cudaMemcpy3DWithAttributesAsync", Copy(Async), &[OPERATION, size(Flags), ptr(Stream)]).with(&[ExtentOfPointers, UNIFIED]),

    // The stream of a batch moved between runtimes 12 and 13. The driver call beneath has it.
    row("cudaMemcpyBatchAsync", Other, &[PTR, PTR, PTR, size(Count), Varies]),
    row("cudaMemcpy3DBatchAsync", Other, &[size(Count), Varies]),

    // Memsets
    row("cudaMemset", Memset(Blocking), &[TO, uint(Value), size(Bytes)]),
    row("cudaMemsetAsync", Memset(Async), &[TO, uint(Value), size(Bytes), ptr(Stream)]),
    row("cudaMemset2D", Memset(Blocking), &[TO, size(Pitch), uint(Value), size(Width), size(Height)]).with(&[Extent(1)]),
    row("cudaMemset2DAsync", Memset(Async), &[TO, size(Pitch), uint(Value), size(Width), size(Height), ptr(Stream)]).with(&[Extent(1)]),
    row("cudaMemset3D", Memset(Blocking), &[PITCHED, uint(Value), EXTENT]).with(&[Extent(1)]),
    row("cudaMemset3DAsync", Memset(Async), &[PITCHED, uint(Value), EXTENT, ptr(Stream)]).with(&[Extent(1)]),
];

const TO: Param = ptr(Destination);
const FROM: Param = ptr(Source);
const KIND: Param = uint(Direction);

const PITCHED: Param = ByValue(32, &[field("ptr", 0, TO), field("pitch", 8, size(Pitch))]);

const DESCRIBED: &[Derived] = &[ChosenDestination, ChosenSource, ExtentWithoutArrays];
const COPY_3D: Param = In(&[
    field("srcArray", 0, hint(8, Hint::SourceArray)),
    field("srcPtr.ptr", 32, hint(8, Hint::SourceDevice)),
    field("dstArray", 64, hint(8, Hint::DestinationArray)),
    field("dstPtr.ptr", 96, hint(8, Hint::DestinationDevice)),
    field("extent.width", 128, size(Width)),
    field("extent.height", 136, size(Height)),
    field("extent.depth", 144, size(Depth)),
    field("kind", 152, KIND),
]);

const DESCRIBED_PEER: &[Derived] = &[ChosenDestination, ChosenSource, ExtentWithoutArrays, D_TO_D];
const COPY_3D_PEER: Param = In(&[
    field("srcArray", 0, hint(8, Hint::SourceArray)),
    field("srcPtr.ptr", 32, hint(8, Hint::SourceDevice)),
    field("srcDevice", 64, int(SourceDevice)),
    field("dstArray", 72, hint(8, Hint::DestinationArray)),
    field("dstPtr.ptr", 104, hint(8, Hint::DestinationDevice)),
    field("dstDevice", 136, int(DestinationDevice)),
    field("extent.width", 144, size(Width)),
    field("extent.height", 152, size(Height)),
    field("extent.depth", 160, size(Depth)),
]);
