/* What the rows of full/runtime.def are made of. */
#pragma once

#include "describe.h"

/* Calls a driver function that the runtime's own table leaves out. */
#define DRIVER(name, suffix, ...)                                  \
    ({                                                             \
        static __typeof__(name##suffix) *_Atomic function;         \
        if (!function)                                             \
            function = driver_function(#name);                     \
        function ? function(__VA_ARGS__) : CU_INSUFFICIENT_DRIVER; \
    })

static int device_properties(void *out, int device) {
    size_t memory;
    return !out ? CU_INVALID_VALUE
                : DRIVER(cuDeviceTotalMem, _v2, &memory, device)
                      ?: describe_device(out, SIM_DEVICE_NAME, memory, device, cu.DeviceGetAttribute);
}

/* Memory that the driver does not know is ordinary host memory, which is type 0. */
static int pointer_attributes(void *out, void *address) {
    int type = 0;
    DRIVER(cuPointerGetAttribute, , &type, CU_POINTER_MEMORY_TYPE, (CUdeviceptr)address);
    return out ? describe_pointer(out, address, type, thread_device) : CU_INVALID_VALUE;
}

static int entry_point(const char *name, void **out, int version, uint64_t flags, int *status) {
    return DRIVER(cuGetProcAddress, _v2, name, out, version, flags, status);
}

/* NCCL loads all its kernels while a communicator is made, so none waits to be loaded by its first launch. */
static int function_of_symbol(CUfunction *out, const void *kernel) {
    static _Atomic(CUmodule) module;
    struct log_text *name = kernel_name(kernel);
    CUmodule loaded = module;
    int error = !name ? CU_INVALID_FUNCTION : loaded ? CU_OK : DRIVER(cuModuleLoadData, , &loaded, "");
    module = loaded;
    return error ?: DRIVER(cuModuleGetFunction, , out, loaded, name->text);
}
