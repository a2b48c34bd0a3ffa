/* A data-parallel job: MPI hands out NCCL's id, and each step computes gradients, all-reduces them and waits.
 *
 * Every rank prints `rank R pid P`. Rank 0 prints `ready` after three good steps, or in `absent-init` before NCCL
 * starts. The trouble comes next. docs/dev/simulator.md lists the modes. */
#include <mpi.h>
#include <signal.h>

#include "kernels.h"
#include "sim_nccl.h"

KERNEL(backward, "_Z8backwardIfEvmPT_")

enum { GOOD_STEPS = 3, COUNT = 1 << 20 };

static int rank, size;
static ncclComm_t comm;
static CUstream stream;
static void *gradients;

FRAME static void compute(void) { CHECK(LAUNCH(backward, 256, 256, stream, SIM_MS(10), gradients)); }

FRAME static void exchange(size_t count) {
    CHECK(ncclAllReduce(gradients, gradients, count, ncclFloat32, ncclSum, comm, stream));
    CHECK(cudaStreamSynchronize(stream));
}

FRAME static void train_step(size_t count) {
    compute();
    exchange(count);
}

FRAME static void wait_for_data(void) {
    for (;;)
        pause();
}

FRAME static void evaluate(double deadline) {
    while (seconds_now() < deadline) {
        compute();
        CHECK(cudaStreamSynchronize(stream));
    }
}

/* Rank 0's clock decides for all, so that they make the same number of steps. */
static int all_before(double deadline) {
    int more = seconds_now() < deadline;
    MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return more;
}

static void all_ready(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        ready();
}

static ncclUniqueId share_id(void) {
    ncclUniqueId id;
    if (rank == 0)
        CHECK(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    return id;
}

static void prepare_device(void) {
    int devices;
    CHECK(cudaGetDeviceCount(&devices));
    CHECK(cudaSetDevice(rank % devices));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&gradients, COUNT * sizeof(float)));
}

#define MODE(name) mode_is(argc, argv, name)

int main(int argc, char **argv) {
    _Bool has_odd_rank = MODE("killed") || MODE("absent") || MODE("absent-init") || MODE("mismatch") ||
                         MODE("slow") || MODE("exit-hang");
    if (has_odd_rank ? argc < 3 : !MODE("healthy"))
        return usage("healthy [SECONDS] | slow RANK [SECONDS] | {killed|absent|absent-init|mismatch|exit-hang} RANK");
    safety_alarm();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("rank %d pid %d\n", rank, getpid());
    fflush(stdout);
    _Bool odd = has_odd_rank && atoi(argv[2]) == rank;

    prepare_device();
    ncclUniqueId id = share_id();
    if (MODE("absent-init"))
        all_ready();
    if (MODE("absent-init") && odd)
        wait_for_data();
    CHECK(ncclCommInitRank(&comm, size, id, rank));
    for (int step = 0; step < GOOD_STEPS; step++)
        train_step(COUNT);
    all_ready();

    if (MODE("healthy"))
        for (double deadline = deadline_from(argc, argv, 2) ?: seconds_now() + 5; all_before(deadline);)
            train_step(COUNT);
    if (MODE("killed") && odd)
        raise(SIGKILL);
    if (MODE("absent") && odd)
        wait_for_data();
    if (MODE("slow") && odd)
        evaluate(deadline_from(argc, argv, 3) ?: seconds_now() + 30);
    train_step(MODE("mismatch") && odd ? COUNT / 2 : COUNT);

    /* Not through MPI_Finalize, which would wait for the others. */
    if (MODE("exit-hang") && odd)
        return 0;
    CHECK(ncclCommDestroy(comm));
    MPI_Finalize();
    return 0;
}
