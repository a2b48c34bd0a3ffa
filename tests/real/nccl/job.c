/* job MODE [ODD]: one rank of a job on NVIDIA's NCCL, which goes wrong after some good steps. docs/dev/simulator.md
 * lists the modes.
 *
 * JOB_RANK and JOB_SIZE give its place. cuspy knows neither variable. The ranks share the folder CUSPY_SIM_FABRIC. Each
 * prints `ready` just before the trouble. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

#include "kernels.h"
#include "sim_nccl.h"

KERNEL(backward, "_Z8backwardIfEvmPT_")

/* Only NCCL 2.27 and later have this. */
__attribute__((weak)) ncclResult_t ncclCommShrink(ncclComm_t, int *, int, ncclComm_t *, ncclConfig_t *, int);

enum { GOOD_STEPS = 37, COUNT = 1024 };

static int rank, size;
static _Bool is_odd;
static const char *mode;
static CUstream stream;
static void *data;

#define MODE(name) !strcmp(mode, name)

FRAME static void compute(void) { CHECK(LAUNCH(backward, 256, 256, stream, SIM_MS(1), data)); }

FRAME static void finish_step(void) { CHECK(cudaStreamSynchronize(stream)); }

FRAME static void all_reduce(ncclComm_t comm) { CHECK(ncclAllReduce(data, data, COUNT, ncclFloat32, ncclSum, comm, stream)); }

FRAME static void all_gather(ncclComm_t comm) { CHECK(ncclAllGather(data, data, COUNT, ncclFloat32, comm, stream)); }

FRAME static void wait_for_data(void) {
    for (;;)
        pause();
}

FRAME static void serve(void) {
    char request;
    while (read(STDIN_FILENO, &request, 1) > 0)
        continue;
}

/* Reads a file between its kernels, as an evaluation does. */
FRAME static void evaluate(void) {
    static char batch[1 << 20];
    for (int file = open("/dev/zero", O_RDONLY); read(file, batch, sizeof batch) > 0; finish_step())
        compute();
}

FRAME static void await_ready(ncclComm_t comm) {
    ncclResult_t state;
    do {
        MODE("join-yielding") ? (void)sched_yield() : sleep_ms(2);
        CHECK(ncclCommGetAsyncError(comm, &state));
    } while (state == ncclInProgress);
    CHECK(state);
}

/* The configuration as NCCL 2.14 had it, which every later release accepts. */
static ncclConfig_t *configuration(_Bool blocks) {
    static ncclConfig_t config;
    config = (ncclConfig_t){sizeof config, 0xcafebeef, 21400, blocks};
    return &config;
}

/* Rank 0 passes the id on in a file. */
static ncclUniqueId share_id(void) {
    ncclUniqueId id;
    CHECK(chdir(getenv("CUSPY_SIM_FABRIC")));
    if (rank == 0)
        CHECK(ncclGetUniqueId(&id));
    FILE *file;
    while (!(file = fopen(rank ? "id" : "id.partial", rank ? "r" : "w")))
        sleep_ms(10);
    CHECK(!(rank ? fread(&id, sizeof id, 1, file) : fwrite(&id, sizeof id, 1, file)) || fclose(file));
    CHECK(rank == 0 && rename("id.partial", "id"));
    return id;
}

FRAME static ncclComm_t join(void) {
    ncclUniqueId id = share_id();
    ncclComm_t comm;
    _Bool goes_wrong = !strncmp(mode, "join", 4);
    _Bool blocks = !MODE("join-sleeping") && !MODE("join-yielding") && !MODE("split-sleeping");
    if (goes_wrong)
        ready();
    if (goes_wrong && is_odd)
        wait_for_data();
    ncclResult_t result = ncclCommInitRankConfig(&comm, size, id, rank, configuration(blocks));
    REQUIRE(result == ncclSuccess || result == ncclInProgress);
    await_ready(comm);
    return comm;
}

FRAME static ncclComm_t split(ncclComm_t comm, int color) {
    static ncclComm_t part;
    ncclResult_t result = ncclCommSplit(comm, color, rank, &part, NULL);
    REQUIRE(result == ncclSuccess || result == ncclInProgress);
    await_ready(comm);
    return part;
}

/* The last rank leaves, and the others go on without it. */
static ncclComm_t shrink(ncclComm_t comm) {
    ncclComm_t rest;
    int last = size - 1;
    if (rank == last) {
        ready();
        _exit(0);
    }
    CHECK(ncclCommShrink(comm, &last, 1, &rest, NULL, 0));
    return rest;
}

static CUgraphExec capture(ncclComm_t comm) {
    CUgraph graph;
    CUgraphExec replayable;
    CHECK(cudaStreamBeginCapture(stream, 0));
    all_reduce(comm);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&replayable, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return replayable;
}

/* Each kind gets another count. */
static void launch_every_kind(ncclComm_t comm, int times) {
    for (int i = 0; i < times; i++)
        CHECK(ncclBroadcast(data, data, COUNT, ncclFloat32, 0, comm, stream));
    for (int i = 0; i < times * 2; i++)
        CHECK(ncclReduce(data, data, COUNT, ncclFloat32, ncclSum, 0, comm, stream));
    for (int i = 0; i < times * 3; i++)
        all_gather(comm);
    for (int i = 0; i < times * 4; i++)
        CHECK(ncclReduceScatter(data, data, COUNT, ncclFloat32, ncclSum, comm, stream));
}

/* Every rank that does not stay away waits on the last line. */
FRAME static void last_step(ncclComm_t world, ncclComm_t other) {
    if (is_odd && MODE("dead"))
        raise(SIGKILL);
    _Bool splits = MODE("split") || MODE("split-sleeping");
    if (is_odd && (MODE("absent") || MODE("ahead") || MODE("chain") || MODE("shrink") || MODE("transfer") || splits))
        wait_for_data();
    if (is_odd && MODE("server"))
        serve();
    if (is_odd && MODE("slow"))
        evaluate();
    if (splits)
        split(world, 0);

    if (MODE("chain") && rank / 2 == size / 2 - 1) {
        all_reduce(other);
    } else if (MODE("shrink") || (MODE("order") && is_odd)) {
        all_reduce(other);
    } else if (MODE("kind") && is_odd) {
        all_gather(world);
    } else if (MODE("size") && is_odd) {
        CHECK(ncclAllReduce(data, data, COUNT / 2, ncclFloat32, ncclSum, world, stream));
    } else if (MODE("transfer")) {
        CHECK(ncclRecv(data, COUNT, ncclFloat32, (rank + 1) % size, world, stream));
    } else if (!(MODE("skip") && is_odd)) {
        all_reduce(world);
    }
    if (MODE("skip"))
        all_gather(world);
    if (MODE("ahead"))
        launch_every_kind(world, 2);
    finish_step();
}

static void pass_round_the_ring(ncclComm_t comm) {
    CHECK(ncclGroupStart());
    CHECK(ncclSend(data, COUNT, ncclFloat32, (rank + size - 1) % size, comm, stream));
    CHECK(ncclRecv(data, COUNT, ncclFloat32, (rank + 1) % size, comm, stream));
    CHECK(ncclGroupEnd());
}

int main(int argc, char **argv) {
    if (argc < 2)
        return usage("MODE [ODD]");
    safety_alarm();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    mode = argv[1], rank = atoi(getenv("JOB_RANK")), size = atoi(getenv("JOB_SIZE"));
    is_odd = argc > 2 && atoi(argv[2]) == rank;
    CHECK(cudaSetDevice(rank));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&data, size * COUNT * sizeof(float)));
    compute();

    ncclComm_t world = join(), other = NULL;
    if (MODE("chain") || MODE("order"))
        other = split(world, MODE("chain") ? rank / 2 : 0);
    for (int step = 0; step < GOOD_STEPS && !MODE("split-sleeping"); step++) {
        compute();
        all_reduce(world);
        if (step % 10 == 0)
            all_gather(other ?: world);
    }
    if (MODE("ahead"))
        launch_every_kind(world, 1);
    if (MODE("transfer"))
        pass_round_the_ring(world);
    finish_step();
    if (MODE("shrink"))
        other = shrink(world);
    CUgraphExec graph = !strncmp(mode, "graph", 5) ? capture(world) : NULL;
    if (MODE("graph-destroyed"))
        CHECK(cudaGraphExecDestroy(graph));
    ready();

    do {
        compute();
        last_step(world, other);
    } while (MODE("train"));
    CHECK(MODE("graph-aborted") ? ncclCommAbort(world) : ncclCommDestroy(world));
    return 0;
}
