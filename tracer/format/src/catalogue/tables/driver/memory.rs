//! Driver calls that take, map and give back memory.

use crate::catalogue::tables::notation::*;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("cuMemAlloc", Allocate(Kind::Device), &[out(uint(Address)), uint(Bytes)]),
    row("cuMemAlloc_v2", Allocate(Kind::Device), &[out(ptr(Address)), size(Bytes)]),
    row("cuMemAllocPitch", Allocate(Kind::Pitched), &[out(uint(Address)), out(uint(Pitch)), uint(Width), uint(Height), INT]).with(&[Padded]),
    row("cuMemAllocPitch_v2", Allocate(Kind::Pitched), &[out(ptr(Address)), out(size(Pitch)), size(Width), size(Height), INT]).with(&[Padded]),
    row("cuMemAllocManaged", Allocate(Kind::Managed), &[out(ptr(Address)), size(Bytes), uint(Flags)]),
    row("cuMemFree", Free(Kind::Device), &[uint(Address)]),
    row("cuMemFree_v2", Free(Kind::Device), &[ptr(Address)]),
    row("cuMemGetInfo", MemoryInfo, &[out(uint(FreeBytes)), out(uint(TotalBytes))]),
    row("cuMemGetInfo_v2", MemoryInfo, &[out(size(FreeBytes)), out(size(TotalBytes))]),

    // Host memory
    row("cuMemAllocHost", Allocate(Kind::Pinned), &[out(ptr(Address)), uint(Bytes)]),
    row("cuMemAllocHost_v2", Allocate(Kind::Pinned), &[out(ptr(Address)), size(Bytes)]),
    row("cuMemHostAlloc", Allocate(Kind::Pinned), &[out(ptr(Address)), size(Bytes), uint(Flags)]),
    row("cuMemFreeHost", Free(Kind::Pinned), &[ptr(Address)]),
    row("cuMemHostRegister", Allocate(Kind::Registered), &[ptr(Address), size(Bytes), uint(Flags)]).and_v2(),
    row("cuMemHostUnregister", Free(Kind::Registered), &[ptr(Address)]),

    // Stream-ordered memory and pools
    row("cuMemAllocAsync", Allocate(Kind::Pool), &[out(ptr(Address)), size(Bytes), ptr(Stream)]),
    row("cuMemAllocFromPoolAsync", Allocate(Kind::Pool), &[out(ptr(Address)), size(Bytes), ptr(Pool), ptr(Stream)]),
    row("cuMemFreeAsync", Free(Kind::Device), &[ptr(Address), ptr(Stream)]),
    row("cuMemPoolCreate", Other, &[out(ptr(Pool)), PROPERTIES]).with(&[LocatedDevice]),
    row("cuMemPoolDestroy", Other, &[ptr(Pool)]),
    row("cuMemPoolTrimTo", Other, &[ptr(Pool), size(Bytes)]),
    row("cuMemPoolImportPointer", Other, &[out(ptr(Address)), ptr(Pool), PTR]),
    row("cuDeviceSetMemPool", Other, &[int(Device), ptr(Pool)]),
    row("cuDeviceGraphMemTrim", Other, &[int(Device)]),

    // Arrays
    row("cuArrayCreate", Allocate(Kind::Array), &[out(ptr(Address)), ARRAY_2D_V1]).with(&[DriverArray]),
    row("cuArrayCreate_v2", Allocate(Kind::Array), &[out(ptr(Address)), ARRAY_2D]).with(&[DriverArray]),
    row("cuArray3DCreate", Allocate(Kind::Array), &[out(ptr(Address)), ARRAY_3D_V1]).with(&[DriverArray]),
    row("cuArray3DCreate_v2", Allocate(Kind::Array), &[out(ptr(Address)), ARRAY_3D]).with(&[DriverArray]),
    row("cuMipmappedArrayCreate", Allocate(Kind::Array), &[out(ptr(Address)), ARRAY_3D, uint(Levels)]).with(&[DriverArray]),
    row("cuArrayDestroy", Free(Kind::Array), &[ptr(Address)]),
    row("cuMipmappedArrayDestroy", Free(Kind::Array), &[ptr(Address)]),

    // Virtual memory
    row("cuMemAddressReserve", Other, &[out(ptr(Address)), size(Bytes), SIZE, PTR, size(Flags)]),
    row("cuMemAddressFree", Other, &[ptr(Address), size(Bytes)]),
    row("cuMemCreate", Allocate(Kind::Physical), &[out(ptr(Address)), size(Bytes), PROPERTIES, size(Flags)]).with(&[LocatedDevice]),
    row("cuMemRelease", Free(Kind::Physical), &[ptr(Address)]),
    row("cuMemMap", Map, &[ptr(Address), size(Bytes), size(Offset), ptr(Handle), size(Flags)]),
    row("cuMemUnmap", Unmap, &[ptr(Address), size(Bytes)]),
    row("cuMemRetainAllocationHandle", RetainHandle, &[out(ptr(Handle)), ptr(Address)]),
    row("cuMemSetAccess", Other, &[ptr(Address), size(Bytes), PTR, size(Count)]),
    row("cuMemMapArrayAsync", Other, &[PTR, uint(Count), ptr(Stream)]),

    // Memory that another process owns
    row("cuMemImportFromShareableHandle", Other, &[out(ptr(Handle)), PTR, INT]),
    row("cuIpcOpenMemHandle", Other, &[out(ptr(Address)), ByValue(64, &[]), uint(Flags)]).and_v2(),
    row("cuIpcCloseMemHandle", Other, &[ptr(Address)]),

    // Moving managed memory
    row("cuMemPrefetchAsync", Other, &[ptr(Address), size(Bytes), int(Device), ptr(Stream)]),
    row("cuMemPrefetchAsync_v2", Other, &[ptr(Address), size(Bytes), ByValue(8, &[]), uint(Flags), ptr(Stream)]),
    row("cuStreamAttachMemAsync", Other, &[ptr(Stream), ptr(Address), size(Bytes), uint(Flags)]),
];

const ARRAY_2D_V1: Param = In(&[
    field("Width", 0, uint(Width)),
    field("Height", 4, uint(Height)),
    field("Format", 8, hint(4, Hint::Format)),
    field("NumChannels", 12, hint(4, Hint::Channels)),
]);

const ARRAY_2D: Param = In(&[
    field("Width", 0, size(Width)),
    field("Height", 8, size(Height)),
    field("Format", 16, hint(4, Hint::Format)),
    field("NumChannels", 20, hint(4, Hint::Channels)),
]);

const ARRAY_3D_V1: Param = In(&[
    field("Width", 0, uint(Width)),
    field("Height", 4, uint(Height)),
    field("Depth", 8, uint(Depth)),
    field("Format", 12, hint(4, Hint::Format)),
    field("NumChannels", 16, hint(4, Hint::Channels)),
    field("Flags", 20, uint(Flags)),
]);

const ARRAY_3D: Param = In(&[
    field("Width", 0, size(Width)),
    field("Height", 8, size(Height)),
    field("Depth", 16, size(Depth)),
    field("Format", 24, hint(4, Hint::Format)),
    field("NumChannels", 28, hint(4, Hint::Channels)),
    field("Flags", 32, uint(Flags)),
]);
