/* Streams, and the order that the legacy default stream imposes on them. */
#include "driver.h"

/* Null for a handle that names no stream. */
struct stream *stream_of(CUstream handle) {
    /* The streams are on the heap, because their work may outlast the thread. */
    static __thread struct stream *per_thread[SIM_MAX_DEVICES];
    struct context *context = current();
    if (!handle || handle == CU_STREAM_LEGACY)
        return &context->legacy;
    if (handle != CU_STREAM_PER_THREAD)
        return IS(handle, STREAM) ? handle : NULL;
    struct stream **stream = &per_thread[context->device];
    if (!*stream || (*stream)->context != context)
        *stream = NEW(stream, .tag = STREAM, .context = context);
    return *stream;
}

/* What a synchronise waits for. The legacy stream is not done until every blocking stream is. */
static struct mark stream_end(struct stream *stream) {
    return stream == &stream->context->legacy ? stream->context->blocking_end : stream->end;
}

/* When work queued now can start. */
struct mark stream_front(struct stream *stream) {
    struct mark front = later(stream_end(stream), (struct mark){.time = now_ns()});
    return stream->flags & CU_STREAM_NON_BLOCKING ? front : later(front, stream->context->legacy.end);
}

void stream_extend(struct stream *stream, struct mark end) {
    struct context *context = stream->context;
    stream->end = end;
    context->end = later(context->end, end);
    if (!(stream->flags & CU_STREAM_NON_BLOCKING))
        context->blocking_end = later(context->blocking_end, end);
}

static uint64_t saturating_add(uint64_t a, uint64_t b) { return a > NEVER - b ? NEVER : a + b; }

int enqueue(CUstream handle, struct work work) {
    struct stream *stream = stream_of(handle);
    if (!stream)
        return CU_INVALID_HANDLE;
    if (stream->capture) {
        struct work *captured = &stream->capture->work;
        if (!captured->fault)
            *captured = (struct work){saturating_add(captured->duration, work.duration), work.fault,
                                      captured->endless + work.endless};
        stream->capture->nodes++;
        return CU_OK;
    }
    work.duration = running_time(work);
    struct context *context = stream->context;
    struct mark end = stream_front(stream);
    _Bool runs = work.duration && end.time != NEVER;
    end.time = saturating_add(end.time, work.duration);
    stream_extend(stream, end);
    if (work.fault && (!context->fault || end.time < context->fault_time)) {
        context->fault_time = end.time;
        context->fault = work.fault;
    }
    struct device_use *use = device_use(context->device);
    uint64_t busy_until = context->fault && context->fault_time < end.time ? context->fault_time : end.time;
    if (runs && busy_until > use->busy_until)
        use->busy_until = busy_until;
    return CU_OK;
}

int stream_create(CUstream *out, unsigned flags) {
    return PUT(out, NEW(stream, .tag = STREAM, .context = current(), .flags = flags));
}

int stream_destroy(CUstream handle) {
    if (!IS(handle, STREAM))
        return CU_INVALID_HANDLE;
    handle->tag = DESTROYED;
    return CU_OK;
}

static int runs_work(struct stream *stream) {
    return !stream ? CU_INVALID_HANDLE : stream->capture ? CU_CAPTURE_UNSUPPORTED : CU_OK;
}

int enqueue_gated(CUstream handle, struct work work, struct sim_gate gate) {
    struct stream *stream = stream_of(handle);
    int error = runs_work(stream) ?: enqueue(handle, work);
    if (error)
        return error;
    struct mark opened = {.gates = queue_gate(gate, device_use(stream->context->device))};
    stream_extend(stream, later(stream->end, opened));
    return CU_OK;
}

int stream_synchronize(CUstream handle) {
    struct stream *stream = stream_of(handle);
    return runs_work(stream)
               ?: wait_unlocked(stream->context, stream_end(stream), stream->context->flags & CU_CTX_BLOCKING_SYNC);
}

int stream_query(CUstream handle) {
    struct stream *stream = stream_of(handle);
    return runs_work(stream) ?: mark_status(stream->context, stream_end(stream));
}

/* The value is looked at once: if it is too small now, the stream never moves again, and the device sits idle. */
int stream_wait_value(CUstream handle, CUdeviceptr address, uint32_t value) {
    struct stream *stream = stream_of(handle);
    int error = runs_work(stream) ?: allocated(address, sizeof value);
    if (!error && (int32_t)(*(uint32_t *)address - value) < 0)
        stream_extend(stream, (struct mark){.time = NEVER});
    return error;
}

int launch_host(CUstream handle, CUhostFn function, void *data) {
    struct stream *stream = stream_of(handle);
    int error = function ? runs_work(stream) : CU_INVALID_VALUE;
    if (error)
        return error;
    struct mark front = stream_front(stream);
    front.callbacks = queue_callback(stream->context, front, function, data);
    stream_extend(stream, front);
    return CU_OK;
}

/* No two streams ever have the same id. */
int stream_id(CUstream handle, uint64_t *id) {
    static uint64_t last;
    struct stream *stream = stream_of(handle);
    return stream ? PUT(id, stream->id = stream->id ?: ++last) : CU_INVALID_HANDLE;
}
