//! OpenCL's calls that queue commands, order them and wait for them.

use crate::catalogue::tables::notation::*;

const CL_EVENT_COMMAND_EXECUTION_STATUS: u64 = 0x11d3;

const QUEUE: Param = ptr(Stream);
const BLOCKING: Param = uint(IsBlocking);
const FROM: Param = ptr(Source);
const TO: Param = ptr(Destination);
/// Its width counts bytes in a buffer, and pixels in an image.
const REGION: Param = List(&[Width, Height, Depth]);

// Nearly every command ends with the events that it waits for, and the one that it makes.
const N: Param = length(uint(Waits));
const AFTER: Param = List(&[After, After2, After3, After4]);
/// For a call that has no room for more.
const AFTER_TWO: Param = List(&[After, After2]);
const EVENT: Param = out(ptr(Event));

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    row("clEnqueueNDRangeKernel", Launch, &[
        QUEUE, ptr(Kernel), length(INT), PTR, List(&[GlobalX, GlobalY, GlobalZ]), List(&[LocalX, LocalY, LocalZ]),
        N, AFTER_TWO, EVENT,
    ]),
    row("clEnqueueTask", Launch, &[QUEUE, ptr(Kernel), N, AFTER, EVENT]).with(&[Constant(GlobalX, 1), Constant(LocalX, 1)]),
    row("clEnqueueNativeKernel", LaunchHost, &[QUEUE, ptr(Callback), PTR, SIZE, INT, PTR, PTR, N, AFTER, EVENT]),

    // Buffers
    row("clEnqueueReadBuffer", Copy(Async), &[QUEUE, FROM, BLOCKING, SIZE, size(Bytes), TO, N, AFTER, EVENT]).with(&[D_TO_H]),
    row("clEnqueueWriteBuffer", Copy(Async), &[QUEUE, TO, BLOCKING, SIZE, size(Bytes), FROM, N, AFTER, EVENT]).with(&[H_TO_D]),
    row("clEnqueueCopyBuffer", Copy(Async), &[QUEUE, FROM, TO, SIZE, SIZE, size(Bytes), N, AFTER, EVENT]).with(&[D_TO_D]),
    row("clEnqueueFillBuffer", Memset(Async), &[QUEUE, TO, PTR, SIZE, SIZE, size(Bytes), N, AFTER, EVENT]),
    row("clEnqueueReadBufferRect", Copy(Async), &[
        QUEUE, FROM, BLOCKING, PTR, PTR, REGION, SIZE, SIZE, SIZE, SIZE, PTR, N, AFTER_TWO, EVENT,
    ]).with(&[Extent(1), D_TO_H]),
    row("clEnqueueWriteBufferRect", Copy(Async), &[
        QUEUE, TO, BLOCKING, PTR, PTR, REGION, SIZE, SIZE, SIZE, SIZE, PTR, N, AFTER_TWO, EVENT,
    ]).with(&[Extent(1), H_TO_D]),
    row("clEnqueueCopyBufferRect", Copy(Async), &[
        QUEUE, FROM, TO, PTR, PTR, REGION, SIZE, SIZE, SIZE, SIZE, N, AFTER_TWO, EVENT,
    ]).with(&[Extent(1), D_TO_D]),
    row("clEnqueueMapBuffer", MapToHost, &[QUEUE, FROM, BLOCKING, size(Flags), SIZE, size(Bytes), N, AFTER, EVENT, ErrorCode])
        .gives(Address),

    // Images. Their calls do not say how large a pixel is.
    row("clEnqueueReadImage", Copy(Async), &[QUEUE, FROM, BLOCKING, PTR, REGION, SIZE, SIZE, TO, N, AFTER_TWO, EVENT])
        .with(&[D_TO_H]),
    row("clEnqueueWriteImage", Copy(Async), &[QUEUE, TO, BLOCKING, PTR, REGION, SIZE, SIZE, FROM, N, AFTER_TWO, EVENT])
        .with(&[H_TO_D]),
    row("clEnqueueCopyImage", Copy(Async), &[QUEUE, FROM, TO, PTR, PTR, REGION, N, AFTER_TWO, EVENT]).with(&[D_TO_D]),
    row("clEnqueueCopyImageToBuffer", Copy(Async), &[QUEUE, FROM, TO, PTR, REGION, SIZE, N, AFTER_TWO, EVENT]).with(&[D_TO_D]),
    row("clEnqueueCopyBufferToImage", Copy(Async), &[QUEUE, FROM, TO, SIZE, PTR, REGION, N, AFTER_TWO, EVENT]).with(&[D_TO_D]),
    row("clEnqueueFillImage", Enqueue, &[QUEUE, TO, PTR, PTR, REGION, N, AFTER, EVENT]),
    row("clEnqueueMapImage", MapToHost, &[QUEUE, FROM, BLOCKING, size(Flags), PTR, REGION, PTR, PTR, N, AFTER_TWO, EVENT, ErrorCode])
        .gives(Address),

    // Shared virtual memory
    row("clEnqueueSVMMemcpy", Copy(Async), &[QUEUE, BLOCKING, TO, FROM, size(Bytes), N, AFTER, EVENT]).with(&[UNIFIED]),
    row("clEnqueueSVMMemFill", Memset(Async), &[QUEUE, TO, PTR, SIZE, size(Bytes), N, AFTER, EVENT]),
    row("clEnqueueSVMMap", MapToHost, &[QUEUE, BLOCKING, size(Flags), ptr(Address), size(Bytes), N, AFTER, EVENT]),
    row("clEnqueueSVMUnmap", Enqueue, &[QUEUE, ptr(Address), N, AFTER, EVENT]),
    row("clEnqueueSVMMigrateMem", Enqueue, &[QUEUE, uint(Count), PTR, PTR, size(Flags), N, AFTER, EVENT]),
    row("clEnqueueSVMFree", Free(Kind::Shared), &[QUEUE, length(uint(Count)), List(&[Address]), ptr(Callback), PTR, N, AFTER, EVENT]),

    // Any memory object
    row("clEnqueueUnmapMemObject", Enqueue, &[QUEUE, TO, ptr(Address), N, AFTER, EVENT]),
    row("clEnqueueMigrateMemObjects", Enqueue, &[QUEUE, uint(Count), PTR, size(Flags), N, AFTER, EVENT]),
    row("clEnqueueAcquireGLObjects", Enqueue, &[QUEUE, uint(Count), PTR, N, AFTER, EVENT]),
    row("clEnqueueReleaseGLObjects", Enqueue, &[QUEUE, uint(Count), PTR, N, AFTER, EVENT]),
    row("clEnqueueAcquireEGLObjectsKHR", Enqueue, &[QUEUE, uint(Count), PTR, N, AFTER, EVENT]),
    row("clEnqueueReleaseEGLObjectsKHR", Enqueue, &[QUEUE, uint(Count), PTR, N, AFTER, EVENT]),
];

#[rustfmt::skip]
pub(super) const WAITS: &[Row] = &[
    row("clEnqueueMarkerWithWaitList", Marker, &[QUEUE, N, AFTER, EVENT]),
    row("clEnqueueBarrierWithWaitList", Marker, &[QUEUE, N, AFTER, EVENT]),
    row("clEnqueueMarker", Marker, &[QUEUE, EVENT]),
    row("clEnqueueBarrier", Marker, &[QUEUE]),
    row("clEnqueueWaitForEvents", Marker, &[QUEUE, N, AFTER]),
    row("clFlush", Other, &[QUEUE]),
    row("clFinish", SyncStream, &[QUEUE]),
    row("clWaitForEvents", SyncEvent, &[N, AFTER]),
    row("clGetEventInfo", QueryEvent, &[ptr(Event), uint(Attribute), SIZE, out(int(Status)), PTR])
        .asked_for(CL_EVENT_COMMAND_EXECUTION_STATUS),
    row("clCreateUserEvent", CreateUserEvent, &[ptr(Context), ErrorCode]).gives(Event),
    row("clSetUserEventStatus", SetUserEvent, &[ptr(Event), int(Status)]),
    row("clSetEventCallback", Other, &[ptr(Event), int(Status), ptr(Callback), PTR]),
    row("clRetainEvent", RetainEvent, &[ptr(Event)]),
    row("clReleaseEvent", DestroyEvent, &[ptr(Event)]),
];
