//! Runtime calls that set up devices and load code.

use crate::catalogue::tables::notation::*;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("cudaInitDevice", Init, &[int(Device), uint(Flags), INT]),
    row("cudaDriverGetVersion", DriverVersion, &[out(uint(Version))]),
    row("cudaGetDeviceCount", CountDevices, &[out(uint(Count))]),
    row("cudaSetDevice", SetDevice, &[int(Device)]),
    row("cudaSetDeviceFlags", Other, &[uint(Flags)]),
    row("cudaDeviceSetLimit", Other, &[uint(Attribute), size(Value)]),
    row("cudaDeviceEnablePeerAccess", Other, &[int(Device), uint(Flags)]),
    row("cudaDeviceDisablePeerAccess", Other, &[int(Device)]),
    row("cudaDeviceReset", ResetDevice, &[]),
    row("cudaThreadExit", ResetDevice, &[]),
    row("cudaGreenCtxCreate", Other, &[out(ptr(Context)), PTR, int(Device), uint(Flags)]),
    row("cudaExecutionCtxDestroy", Other, &[ptr(Context)]),
    row("cudaRuntimeGetVersion", Other, &[out(uint(Version))]).chatty(),
    row("cudaGetDevice", Other, &[out(int(Device))]).chatty(),
    row("cudaGetDeviceProperties", Other, &[PTR, int(Device)]).and_v2().chatty(),
    row("cudaDeviceGetAttribute", Other, &[out(uint(Value)), uint(Attribute), int(Device)]).chatty(),
    row("cudaGetDriverEntryPoint", Other, &[ptr(Text), PTR, size(Flags), Varies]).chatty(),
    row("cudaGetDriverEntryPointByVersion", Other, &[ptr(Text), PTR, uint(Version), size(Flags), PTR]).chatty(),

    // Libraries
    row("cudaLibraryLoadData", LoadCode, &[out(ptr(Module)), PTR, PTR, PTR, INT, PTR, PTR, INT]),
    row("cudaLibraryLoadFromFile", LoadCode, &[out(ptr(Module)), ptr(Text), PTR, PTR, INT, PTR, PTR, INT]),
    row("cudaLibraryUnload", Other, &[ptr(Module)]),

    // Kernel names
    row("__cudaRegisterFunction", NameKernel, &[PTR, ptr(Kernel), PTR, ptr(Text), INT, PTR, PTR, PTR, PTR, PTR]).chatty(),
    row("__cudaGetKernel", AliasKernel, &[out(ptr(Kernel)), ptr(Original)]).chatty(),
    row("cudaGetKernel", AliasKernel, &[out(ptr(Kernel)), ptr(Original)]),
    row("cudaGetFuncBySymbol", AliasKernel, &[out(ptr(Kernel)), ptr(Original)]),
    row("cudaLibraryGetKernel", NameKernel, &[out(ptr(Kernel)), ptr(Module), ptr(Text)]),
];
