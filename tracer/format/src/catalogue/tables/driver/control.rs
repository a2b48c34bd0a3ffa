//! Driver calls that set up devices and contexts, and load code.

use crate::catalogue::tables::notation::*;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row("cuInit", Init, &[uint(Flags)]),
    row("cuDriverGetVersion", DriverVersion, &[out(uint(Version))]),
    row("cuDeviceGetCount", CountDevices, &[out(uint(Count))]),
    row("cuDeviceGet", Other, &[out(int(Device)), INT]).chatty(),
    row("cuDeviceGetAttribute", Other, &[out(uint(Value)), uint(Attribute), int(Device)]).chatty(),
    row("cuDeviceTotalMem", Other, &[out(uint(TotalBytes)), int(Device)]).chatty(),
    row("cuDeviceTotalMem_v2", Other, &[out(size(TotalBytes)), int(Device)]).chatty(),
    row("cuGetProcAddress", Other, &[ptr(Text), PTR, uint(Version), size(Flags)]).chatty(),
    row("cuGetProcAddress_v2", Other, &[ptr(Text), PTR, uint(Version), size(Flags), PTR]).chatty(),

    // Contexts
    row("cuCtxCreate", CreateContext, &[out(ptr(Context)), uint(Flags), int(Device)]).and_v2(),
    row("cuCtxCreate_v3", CreateContext, &[out(ptr(Context)), PTR, INT, uint(Flags), int(Device)]),
    row("cuCtxCreate_v4", CreateContext, &[out(ptr(Context)), PTR, uint(Flags), int(Device)]),
    row("cuCtxDestroy", DestroyContext, &[ptr(Context)]).and_v2(),
    row("cuCtxSetCurrent", SetContext, &[ptr(Context)]),
    row("cuCtxPushCurrent", PushContext, &[ptr(Context)]).and_v2(),
    row("cuCtxPopCurrent", PopContext, &[out(ptr(Context))]).and_v2(),
    row("cuCtxAttach", Other, &[out(ptr(Context)), uint(Flags)]),
    row("cuCtxDetach", Other, &[ptr(Context)]),
    row("cuCtxSetFlags", Other, &[uint(Flags)]),
    row("cuCtxSetLimit", Other, &[uint(Attribute), size(Value)]),
    row("cuCtxEnablePeerAccess", Other, &[ptr(Context), uint(Flags)]),
    row("cuCtxDisablePeerAccess", Other, &[ptr(Context)]),
    row("cuCtxGetCurrent", Other, &[out(ptr(Context))]).chatty(),
    row("cuCtxGetDevice", Other, &[out(int(Device))]).chatty(),
    row("cuCtxGetDevice_v2", Other, &[out(int(Device)), ptr(Context)]).chatty(),
    row("cuDevicePrimaryCtxRetain", RetainPrimary, &[out(ptr(Context)), int(Device)]),
    row("cuDevicePrimaryCtxRelease", ReleasePrimary, &[int(Device)]).and_v2(),
    row("cuDevicePrimaryCtxReset", ResetDevice, &[int(Device)]).and_v2(),
    row("cuDevicePrimaryCtxSetFlags", Other, &[int(Device), uint(Flags)]).and_v2(),
    row("cuGreenCtxCreate", Other, &[out(ptr(Handle)), PTR, int(Device), uint(Flags)]),
    row("cuGreenCtxDestroy", Other, &[ptr(Handle)]),
    row("cuCtxFromGreenCtx", Other, &[out(ptr(Context)), ptr(Handle)]),

    // Modules, libraries and the linker
    row("cuModuleLoad", LoadCode, &[out(ptr(Module)), ptr(Text)]),
    row("cuModuleLoadData", LoadCode, &[out(ptr(Module)), PTR]),
    row("cuModuleLoadDataEx", LoadCode, &[out(ptr(Module)), PTR, INT, PTR, PTR]),
    row("cuModuleLoadFatBinary", LoadCode, &[out(ptr(Module)), PTR]),
    row("cuModuleUnload", Other, &[ptr(Module)]),
    row("cuLibraryLoadData", LoadCode, &[out(ptr(Module)), PTR, PTR, PTR, INT, PTR, PTR, INT]),
    row("cuLibraryLoadFromFile", LoadCode, &[out(ptr(Module)), ptr(Text), PTR, PTR, INT, PTR, PTR, INT]),
    row("cuLibraryGetModule", LoadCode, &[out(ptr(Module)), ptr(Original)]),
    row("cuLibraryUnload", Other, &[ptr(Module)]),
    row("cuFuncLoad", LoadCode, &[ptr(Kernel)]),
    row("cuLinkCreate", Other, &[INT, PTR, PTR, out(ptr(Handle))]).and_v2(),
    row("cuLinkAddData", LoadCode, &[ptr(Handle), INT, PTR, size(Bytes), ptr(Text), INT, PTR, PTR]).and_v2(),
    row("cuLinkAddFile", LoadCode, &[ptr(Handle), INT, ptr(Text), INT, PTR, PTR]).and_v2(),
    row("cuLinkComplete", LoadCode, &[ptr(Handle), PTR, out(size(Bytes))]),
    row("cuLinkDestroy", Other, &[ptr(Handle)]),

    // Kernel names
    row("cuModuleGetFunction", NameKernel, &[out(ptr(Kernel)), ptr(Module), ptr(Text)]),
    row("cuLibraryGetKernel", NameKernel, &[out(ptr(Kernel)), ptr(Module), ptr(Text)]),
    row("cuKernelGetFunction", AliasKernel, &[out(ptr(Kernel)), ptr(Original)]),
];
