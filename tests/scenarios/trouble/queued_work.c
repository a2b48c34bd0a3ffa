/* queued_work MODE: queues work ahead of the device, so that only the device can tell which of it runs.
 *
 *   stuck     20 launches of before, one of culprit that never ends, and 20 of after; then it waits for the stream
 *   joined    the same, but culprit is on a second stream, for whose event the first one waits
 *   copy      the same as stuck, with copies in between, on the thread's own default stream, and waited for by polling
 *   value     20 launches of before, a wait for a value that nothing writes, and 20 of after
 *   draining  30 launches of 100 ms each, and a wait for them
 *   deep      as draining, but on a second stream, which gets 5,000 more launches after the event that is waited for
 *   beside    culprit and then 5,000 memsets, while another thread keeps finishing work on a second stream
 *   graph     captures a graph in global mode while another thread makes the context's first launch, and replays it
 *   reset     launches, resets the device, and launches again; then the same in 3 contexts of its own
 *   fault     a kernel faults, and the next calls report that */
#include "kernels.h"

KERNEL(before_kernel, "_Z6beforemPf")
KERNEL(culprit_kernel, "_Z7culpritmPf")
KERNEL(after_kernel, "_Z5aftermPf")

static void *memory;

static void launch_many(int (*kernel)(uint64_t, void *), CUstream stream, _Bool with_copies) {
    for (int i = 0; i < 20; i++) {
        CHECK(LAUNCH(kernel, 1, 1, stream, SIM_MS(2), NULL));
        if (with_copies)
            CHECK(cudaMemsetAsync(memory, 0, 4, stream));
    }
}

static void *launch_once(void *stream) {
    CHECK(LAUNCH(before_kernel, 1, 1, stream, SIM_MS(1), NULL));
    return NULL;
}

/* A kernel's first launch loads its code, which waits for all running work. */
static void load_kernels(CUstream stream) {
    CHECK(LAUNCH(before_kernel, 1, 1, stream, 0, NULL) || LAUNCH(culprit_kernel, 1, 1, stream, 0, NULL));
    CHECK(LAUNCH(after_kernel, 1, 1, stream, 0, NULL) || cudaStreamSynchronize(stream));
}

static void capture_and_replay(CUstream stream, CUstream other) {
    CUgraph graph;
    CUgraphExec replay;
    CHECK(cudaStreamBeginCapture(stream, 0));
    CHECK(pthread_join(start_thread(launch_once, other), NULL));
    launch_many(after_kernel, stream, 1);
    CHECK(cudaStreamEndCapture(stream, &graph) || cuGraphInstantiateWithFlags(&replay, graph, 0));
    CHECK(cudaGraphLaunch(replay, stream) || cudaDeviceSynchronize());
}

static void reset_and_recreate(void) {
    CUcontext context;
    CUmodule module;
    CUfunction function;
    for (int i = 0; i < 2; i++) {
        launch_many(before_kernel, NULL, 0);
        CHECK(cudaDeviceSynchronize() || cudaDeviceReset());
    }
    for (int i = 0; i < 3; i++) {
        CHECK(cuCtxCreate_v2(&context, 0, 0) || cuModuleLoadData(&module, "image"));
        CHECK(cuModuleGetFunction(&function, module, "own") || cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        CHECK(cuCtxSynchronize() || cuCtxDestroy_v2(context));
    }
}

static void drain_behind_event(CUstream stream, CUstream other) {
    CUevent event;
    load_kernels(stream);
    for (int i = 0; i < 30; i++)
        CHECK(LAUNCH(before_kernel, 1, 1, other, SIM_MS(100), NULL));
    CHECK(cudaEventCreate(&event) || cudaEventRecord(event, other));
    for (int i = 0; i < 5000; i++)
        CHECK(LAUNCH(before_kernel, 1, 1, other, 1, NULL));
    CHECK(cudaStreamWaitEvent(stream, event, 0) || LAUNCH(after_kernel, 1, 1, stream, 1, NULL));
    CHECK(cudaStreamSynchronize(stream));
}

static void *keep_busy(void *stream) {
    for (;; sleep_ms(20))
        CHECK(LAUNCH(before_kernel, 1, 1, stream, 1, NULL) || cudaStreamSynchronize(stream));
    return NULL;
}

static void hang_beside_busy_stream(CUstream stream, CUstream other) {
    load_kernels(stream);
    CHECK(LAUNCH(culprit_kernel, 1, 1, stream, SIM_FOREVER, NULL));
    for (int i = 0; i < 5000; i++)
        CHECK(cudaMemsetAsync(memory, 0, 4, stream));
    start_thread(keep_busy, other);
    ready_to_hang();
    CHECK(cudaStreamSynchronize(stream));
}

static void hang(int argc, char **argv, CUstream stream, CUstream other) {
    _Bool polls = mode_is(argc, argv, "copy");
    CUevent event;
    stream = polls ? CU_STREAM_PER_THREAD : stream;
    load_kernels(stream);
    launch_many(before_kernel, stream, polls);
    if (mode_is(argc, argv, "joined")) {
        CHECK(LAUNCH(culprit_kernel, 1, 1, other, SIM_FOREVER, NULL) || cudaEventCreate(&event));
        CHECK(cudaEventRecord(event, other) || cudaStreamWaitEvent(stream, event, 0));
    } else if (mode_is(argc, argv, "value")) {
        CHECK(cudaMemset(memory, 0, 4) || cuStreamWaitValue32_v2(stream, (CUdeviceptr)memory, 1, 0));
    } else {
        CHECK(LAUNCH(culprit_kernel, 1, 1, stream, SIM_FOREVER, NULL));
    }
    launch_many(after_kernel, stream, polls);
    ready_to_hang();
    while (polls && cudaStreamQuery(stream) == CU_NOT_READY)
        sleep_ms(1);
    CHECK(cudaStreamSynchronize(stream));
}

int main(int argc, char **argv) {
    CUstream stream, other;
    if (argc != 2)
        return usage("MODE");
    CHECK(cudaMalloc(&memory, MIB) || cudaStreamCreateWithFlags(&stream, 1) || cudaStreamCreateWithFlags(&other, 1));
    if (mode_is(argc, argv, "draining")) {
        for (int i = 0; i < 30; i++)
            CHECK(LAUNCH(before_kernel, 1, 1, stream, SIM_MS(100), NULL));
        CHECK(cudaStreamSynchronize(stream));
    } else if (mode_is(argc, argv, "deep")) {
        drain_behind_event(stream, other);
    } else if (mode_is(argc, argv, "beside")) {
        hang_beside_busy_stream(stream, other);
    } else if (mode_is(argc, argv, "graph")) {
        capture_and_replay(stream, other);
    } else if (mode_is(argc, argv, "reset")) {
        reset_and_recreate();
    } else if (mode_is(argc, argv, "fault")) {
        CHECK(LAUNCH(culprit_kernel, 1, 1, stream, SIM_FAULT(CU_ILLEGAL_ADDRESS), NULL));
        EXPECT(cudaStreamSynchronize(stream), CU_ILLEGAL_ADDRESS);
        EXPECT(LAUNCH(after_kernel, 1, 1, stream, 0, NULL), CU_ILLEGAL_ADDRESS);
        return 0;
    } else {
        hang(argc, argv, stream, other);
    }
    CHECK(cudaGetLastError());
    return 0;
}
