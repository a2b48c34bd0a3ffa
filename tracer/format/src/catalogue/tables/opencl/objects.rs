//! OpenCL's calls that make, keep and release objects.

use crate::catalogue::tables::notation::*;

const CL_KERNEL_FUNCTION_NAME: u64 = 0x1190;

const CONTEXT: Param = ptr(Context);
const FLAGS: Param = size(Flags);
const FORMAT: Param = Listed(&[
    field("image_channel_order", 0, hint(4, Hint::Channels)),
    field("image_channel_data_type", 4, hint(4, Hint::Format)),
]);
const DESCRIPTION: Param = Listed(&[
    field("image_type", 0, hint(4, Hint::ImageType)),
    field("image_width", 8, size(Width)),
    field("image_height", 16, size(Height)),
    field("image_depth", 24, size(Depth)),
    field("image_array_size", 32, hint(8, Hint::Layers)),
    field("buffer", 64, ptr(Parent)),
]);
const REGION: Param = Listed(&[field("origin", 0, size(Offset)), field("size", 8, size(Bytes))]);

const fn memory(symbol: &'static str, params: &'static [Param]) -> Row {
    row(symbol, Allocate(Kind::Buffer), params).gives(Address)
}

#[rustfmt::skip]
pub(super) const MEMORY: &[Row] = &[
    memory("clCreateBuffer", &[CONTEXT, FLAGS, size(Bytes), PTR, ErrorCode]),
    memory("clCreateBufferWithProperties", &[CONTEXT, PTR, FLAGS, size(Bytes), PTR, ErrorCode]),
    memory("clCreateImage", &[CONTEXT, FLAGS, FORMAT, DESCRIPTION, PTR, ErrorCode]).with(&[Image]),
    memory("clCreateImageWithProperties", &[CONTEXT, PTR, FLAGS, FORMAT, DESCRIPTION, PTR, ErrorCode]).with(&[Image]),
    memory("clCreateImage2D", &[CONTEXT, FLAGS, FORMAT, size(Width), size(Height), SIZE, PTR, ErrorCode]).with(&[Image]),
    memory("clCreateImage3D", &[CONTEXT, FLAGS, FORMAT, size(Width), size(Height), size(Depth), SIZE, SIZE, PTR, ErrorCode])
        .with(&[Image]),
    memory("clCreatePipe", &[CONTEXT, FLAGS, uint(Width), uint(Count), PTR, ErrorCode]).with(&[Packets]),
    row("clCreateSubBuffer", ViewMemory, &[ptr(Parent), FLAGS, INT, REGION, ErrorCode]).gives(Address),
    row("clCreateFromGLBuffer", ViewMemory, &[CONTEXT, FLAGS, INT, ErrorCode]).gives(Address),
    row("clCreateFromGLRenderbuffer", ViewMemory, &[CONTEXT, FLAGS, INT, ErrorCode]).gives(Address),
    row("clCreateFromGLTexture", ViewMemory, &[CONTEXT, FLAGS, INT, INT, INT, ErrorCode]).gives(Address),
    row("clRetainMemObject", RetainMemory, &[ptr(Address)]),
    row("clReleaseMemObject", Free(Kind::Buffer), &[ptr(Address)]),
    row("clSVMAlloc", Allocate(Kind::Shared), &[CONTEXT, FLAGS, size(Bytes), INT]).gives(Address),
    row("clSVMFree", Free(Kind::Shared), &[CONTEXT, ptr(Address)]),
];

#[rustfmt::skip]
pub(super) const CODE: &[Row] = &[
    row("clCreateProgramWithSource", Other, &[CONTEXT, INT, PTR, PTR, ErrorCode]).gives(Module),
    row("clCreateProgramWithIL", Other, &[CONTEXT, PTR, size(Bytes), ErrorCode]).gives(Module),
    row("clCreateProgramWithBinary", Other, &[CONTEXT, INT, PTR, PTR, PTR, PTR, ErrorCode]).gives(Module),
    row("clCreateProgramWithBuiltInKernels", Other, &[CONTEXT, INT, PTR, ptr(Text), ErrorCode]).gives(Module),
    row("clBuildProgram", LoadCode, &[ptr(Module), INT, PTR, ptr(Text), Notify, PTR]),
    row("clCompileProgram", LoadCode, &[ptr(Module), INT, PTR, ptr(Text), INT, PTR, PTR, Notify, PTR]),
    row("clLinkProgram", LoadCode, &[CONTEXT, INT, PTR, ptr(Text), INT, PTR, Notify, PTR, ErrorCode]).gives(Module),
    row("clRetainProgram", Other, &[ptr(Module)]).chatty(),
    row("clReleaseProgram", Other, &[ptr(Module)]).chatty(),

    row("clCreateKernel", NameKernel, &[ptr(Module), ptr(Text), ErrorCode]).gives(Kernel),
    row("clCloneKernel", AliasKernel, &[ptr(Original), ErrorCode]).gives(Kernel),
    // This says nothing of names. A program that wants to tell these kernels apart asks for them.
    row("clCreateKernelsInProgram", Other, &[ptr(Module), INT, PTR, out(uint(Count))]),
    row("clGetKernelInfo", NameKernel, &[ptr(Kernel), uint(Attribute), SIZE, OutText, PTR])
        .asked_for(CL_KERNEL_FUNCTION_NAME).chatty(),
    row("clRetainKernel", RetainKernel, &[ptr(Kernel)]).chatty(),
    row("clReleaseKernel", ReleaseKernel, &[ptr(Kernel)]).chatty(),
    row("clSetKernelArg", Other, &[ptr(Kernel), uint(Attribute), size(Bytes), PTR]).chatty(),
];

#[rustfmt::skip]
pub(super) const SET_UP: &[Row] = &[
    row("clGetPlatformIDs", CountDevices, &[INT, PTR, out(uint(Count))]),
    row("clGetDeviceIDs", CountDevices, &[PTR, FLAGS, INT, PTR, out(uint(Count))]),
    row("clCreateContext", Init, &[PTR, uint(Count), PTR, PTR, PTR, ErrorCode]).gives(Context),
    row("clCreateContextFromType", Init, &[PTR, FLAGS, PTR, PTR, ErrorCode]).gives(Context),
    row("clRetainContext", Other, &[CONTEXT]).chatty(),
    row("clReleaseContext", Other, &[CONTEXT]).chatty(),
    row("clCreateCommandQueue", CreateStream, &[CONTEXT, PTR, FLAGS, ErrorCode]).gives(Stream),
    row("clCreateCommandQueueWithProperties", CreateStream, &[CONTEXT, PTR, List(&[]), ErrorCode])
        .gives(Stream).with(&[QueueFlags]),
    row("clRetainCommandQueue", Other, &[ptr(Stream)]).chatty(),
    row("clReleaseCommandQueue", DestroyStream, &[ptr(Stream)]),
    row("clCreateSampler", Other, &[CONTEXT, INT, INT, INT, ErrorCode]).gives(Handle).chatty(),
    row("clCreateSamplerWithProperties", Other, &[CONTEXT, PTR, ErrorCode]).gives(Handle).chatty(),
];
