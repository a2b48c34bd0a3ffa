/* large MODE N: does something N times, prints "ready", and then waits for ever for the kernel "culprit".
 *
 *   sites        allocates and frees from N different stacks, and then leaks 8 GiB in `leak_at_the_end`
 *   deep-sites   the same, with stacks of more than 64 frames whose functions have names of 120 characters
 *   streams      creates N streams and destroys none. It launches on each, and waits for the whole device
 *   allocations  keeps N blocks of 512 bytes, and then works normally until SIGUSR2
 *   names        loads N kernels with different names, and launches each once */
#include <signal.h>

#include "scenario.h"

#define NAME(name) \
    name##_with_as_long_a_name_as_a_template_has_once_all_of_its_namespaces_and_its_parameters_are_spelled_out_in_full

/* Each bit of a number chooses one of two functions, so there are this many different stacks at most. */
enum { BITS = 18, OUTER_FRAMES = 46 };

static CUmodule module;
static CUfunction fine, culprit;
static volatile sig_atomic_t told_to_hang;

static void launch(CUfunction kernel, uint64_t work, CUstream stream) {
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&work}, NULL));
}

FRAME static void allocate_and_free(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, 512));
    CHECK(cuMemFree_v2(block));
}

FRAME static void NAME(descend_right)(unsigned path, int depth);

FRAME static void NAME(descend_left_)(unsigned path, int depth) {
    if (!depth)
        allocate_and_free();
    else
        (path & 1 ? NAME(descend_left_) : NAME(descend_right))(path >> 1, depth - 1);
}

FRAME static void NAME(descend_right)(unsigned path, int depth) {
    if (!depth)
        allocate_and_free();
    else
        (path & 1 ? NAME(descend_left_) : NAME(descend_right))(path >> 1, depth - 1);
}

/* The pause lets the recorder keep up, so that no stack is lost to a full buffer. */
FRAME static void NAME(visit_stacks_)(long count, int outer_frames, int pause_us) {
    if (outer_frames)
        NAME(visit_stacks_)(count, outer_frames - 1, pause_us);
    else
        for (long path = 0; path < count; path++) {
            NAME(descend_left_)(path, BITS);
            usleep(pause_us);
        }
}

FRAME static void leak_at_the_end(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, 8 * GIB));
}

static void create_streams(long count) {
    for (long i = 0; i < count; i++) {
        CUstream stream;
        CHECK(cuStreamCreate(&stream, 1));
        launch(fine, 0, stream);
        CHECK(cuCtxSynchronize());
    }
}

static void note_signal(int signal __attribute__((unused))) { told_to_hang = 1; }

FRAME static void keep_blocks(long count) {
    signal(SIGUSR2, note_signal);
    for (long i = 0; i < count; i++) {
        CUdeviceptr block;
        CHECK(cuMemAlloc_v2(&block, 512));
    }
    printf("allocated by %d\n", getpid());
    for (fflush(stdout); !told_to_hang; sleep_ms(20)) {
        launch(fine, 0, NULL);
        CHECK(cuCtxSynchronize());
    }
}

static void load_kernels(long count) {
    for (long i = 0; i < count; i++) {
        char name[80];
        CUfunction kernel;
        snprintf(name, sizeof name, "triton_poi_fused_add_mul_native_layer_norm_%ld", i);
        CHECK(cuModuleLoadData(&module, SIM_IMAGE));
        CHECK(cuModuleGetFunction(&kernel, module, name));
        launch(kernel, 0, NULL);
        CHECK(cuCtxSynchronize());
    }
}

int main(int argc, char **argv) {
    if (argc != 3)
        return usage("sites|deep-sites|streams|allocations|names N");
    long count = atol(argv[2]);
    CUcontext context;
    alarm(900);
    CHECK(cuInit(0));
    CHECK(cuCtxCreate_v2(&context, 4, 0));
    CHECK(cuModuleLoadData(&module, SIM_IMAGE));
    CHECK(cuModuleGetFunction(&fine, module, "fine"));
    CHECK(cuModuleGetFunction(&culprit, module, "culprit"));

    _Bool is_deep = mode_is(argc, argv, "deep-sites");
    if (is_deep || mode_is(argc, argv, "sites")) {
        NAME(visit_stacks_)(count, is_deep ? OUTER_FRAMES : 0, is_deep ? 1000 : 300);
        leak_at_the_end();
    } else if (mode_is(argc, argv, "streams")) {
        create_streams(count);
    } else if (mode_is(argc, argv, "allocations")) {
        keep_blocks(count);
    } else {
        REQUIRE(mode_is(argc, argv, "names"));
        load_kernels(count);
    }
    launch(culprit, SIM_FOREVER, NULL);
    ready_to_hang();
    return cuCtxSynchronize();
}
