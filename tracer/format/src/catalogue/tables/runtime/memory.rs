//! Runtime calls that take and give back memory.

use crate::catalogue::tables::notation::*;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("cudaMalloc", Allocate(Kind::Device), &[out(ptr(Address)), size(Bytes)]),
    row("cudaMallocPitch", Allocate(Kind::Pitched), &[out(ptr(Address)), out(size(Pitch)), size(Width), size(Height)]).with(&[Padded]),
    row("cudaMalloc3D", Allocate(Kind::Pitched), &[PITCHED_OUT, EXTENT]).with(&[Padded]),
    row("cudaMallocManaged", Allocate(Kind::Managed), &[out(ptr(Address)), size(Bytes), uint(Flags)]),
    row("cudaFree", Free(Kind::Device), &[ptr(Address)]),
    row("cudaMemGetInfo", MemoryInfo, &[out(size(FreeBytes)), out(size(TotalBytes))]),

    // Host memory
    row("cudaMallocHost", Allocate(Kind::Pinned), &[out(ptr(Address)), size(Bytes)]),
    row("cudaHostAlloc", Allocate(Kind::Pinned), &[out(ptr(Address)), size(Bytes), uint(Flags)]),
    row("cudaFreeHost", Free(Kind::Pinned), &[ptr(Address)]),
    row("cudaHostRegister", Allocate(Kind::Registered), &[ptr(Address), size(Bytes), uint(Flags)]),
    row("cudaHostUnregister", Free(Kind::Registered), &[ptr(Address)]),

    // Stream-ordered memory and pools
    row("cudaMallocAsync", Allocate(Kind::Pool), &[out(ptr(Address)), size(Bytes), ptr(Stream)]),
    row("cudaMallocFromPoolAsync", Allocate(Kind::Pool), &[out(ptr(Address)), size(Bytes), ptr(Pool), ptr(Stream)]),
    row("cudaFreeAsync", Free(Kind::Device), &[ptr(Address), ptr(Stream)]),
    row("cudaMemPoolCreate", Other, &[out(ptr(Pool)), PROPERTIES]).with(&[LocatedDevice]),
    row("cudaMemPoolDestroy", Other, &[ptr(Pool)]),
    row("cudaMemPoolTrimTo", Other, &[ptr(Pool), size(Bytes)]),
    row("cudaMemPoolImportPointer", Other, &[out(ptr(Address)), ptr(Pool), PTR]),
    row("cudaDeviceSetMemPool", Other, &[int(Device), ptr(Pool)]),
    row("cudaDeviceGraphMemTrim", Other, &[int(Device)]),

    // Arrays
    row("cudaMallocArray", Allocate(Kind::Array), &[out(ptr(Address)), CHANNELS, size(Width), size(Height), uint(Flags)]).with(&[RuntimeArray]),
    row("cudaMalloc3DArray", Allocate(Kind::Array), &[out(ptr(Address)), CHANNELS, EXTENT, uint(Flags)]).with(&[RuntimeArray]),
    row("cudaMallocMipmappedArray", Allocate(Kind::Array), &[out(ptr(Address)), CHANNELS, EXTENT, uint(Levels), uint(Flags)]).with(&[RuntimeArray]),
    row("cudaFreeArray", Free(Kind::Array), &[ptr(Address)]),
    row("cudaFreeMipmappedArray", Free(Kind::Array), &[ptr(Address)]),

    // Memory that another process owns
    row("cudaIpcOpenMemHandle", Other, &[out(ptr(Address)), ByValue(64, &[]), uint(Flags)]),
    row("cudaIpcCloseMemHandle", Other, &[ptr(Address)]),

    // Moving managed memory
    row("cudaMemPrefetchAsync", Other, &[ptr(Address), size(Bytes), Varies]),
    row("cudaMemPrefetchAsync_v2", Other, &[ptr(Address), size(Bytes), ByValue(8, &[]), uint(Flags), ptr(Stream)]),
    row("cudaStreamAttachMemAsync", Other, &[ptr(Stream), ptr(Address), size(Bytes), uint(Flags)]),
];

pub(super) const EXTENT: Param = ByValue(
    24,
    &[field("width", 0, size(Width)), field("height", 8, size(Height)), field("depth", 16, size(Depth))],
);

const PITCHED_OUT: Param = OutFields(&[field("ptr", 0, ptr(Address)), field("pitch", 8, size(Pitch))]);

const CHANNELS: Param = In(&[
    field("x", 0, hint(4, Hint::BitsX)),
    field("y", 4, hint(4, Hint::BitsY)),
    field("z", 8, hint(4, Hint::BitsZ)),
    field("w", 12, hint(4, Hint::BitsW)),
    field("f", 16, hint(4, Hint::Format)),
]);
