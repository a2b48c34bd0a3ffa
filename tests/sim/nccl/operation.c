/* Collectives and transfers. Each is a kernel that ends once all its parties have issued the same thing. */
#include "internal.h"

#define KERNEL(length, name) "_Z" #length "ncclDevKernel_" name "24ncclDevKernelArgsStorageILm4096EE"

static const char *const kernel_names[KINDS] = {
    [ALL_REDUCE] = KERNEL(39, "AllReduce_Sum_f32_RING_LL"),
    [BROADCAST] = KERNEL(31, "Broadcast_RING_LL"),
    [REDUCE] = KERNEL(36, "Reduce_Sum_f32_RING_LL"),
    [ALL_GATHER] = KERNEL(31, "AllGather_RING_LL"),
    [REDUCE_SCATTER] = KERNEL(43, "ReduceScatter_Sum_f32_RING_LL"),
    [SEND] = KERNEL(22, "SendRecv"),
    [RECEIVE] = KERNEL(22, "SendRecv"),
};

/* 0 for a type that does not exist. The last two are 8-bit floats. */
size_t type_bytes(ncclDataType_t type) {
    static const unsigned char sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return type < sizeof sizes ? sizes[type] : 0;
}

/* Up front, since a lazy load would wait for kernels that are waiting for this one. */
int load_kernels(ncclComm_t comm) {
    CUmodule module;
    int error = cuModuleLoadData(&module, SIM_GATED_IMAGE);
    for (int kind = 0; kind < KINDS && !error; kind++)
        if (kernel_names[kind])
            error = cuModuleGetFunction(&comm->kernels[kind], module, kernel_names[kind]);
    return error;
}

int operation_check(const struct operation *operation) {
    int error = usable(operation->comm);
    if (error)
        return error;
    struct arguments it = operation->arguments;
    _Bool sound = type_bytes(it.type) && it.reduction <= ncclAvg && it.partner >= 0 && it.partner < operation->comm->size;
    return sound ? ncclSuccess : ncclInvalidArgument;
}

struct sim_gate operation_post(const struct operation *operation) {
    ncclComm_t comm = operation->comm;
    return post((struct party){&comm->shared->matching, comm->rank, comm->size, &comm->aborted}, operation->arguments);
}

int operation_launch(const struct operation *operation, struct sim_gate gate) {
    ncclComm_t comm = operation->comm;
    uint64_t work = SIM_MS(0.02);
    void *parameters[] = {&work, &gate};
    CUlaunchConfig config = {.grid = {2, 1, 1}, .block = {640, 1, 1}, .stream = operation->stream};
    if (cuCtxPushCurrent_v2(comm->context))
        return ncclUnhandledCudaError;
    int error = cuLaunchKernelEx(&config, comm->kernels[operation->arguments.kind], parameters, NULL)
                    ?: cuEventRecord(comm->last_launch, operation->stream);
    cuCtxPopCurrent_v2(NULL);
    return error ? ncclUnhandledCudaError : ncclSuccess;
}
