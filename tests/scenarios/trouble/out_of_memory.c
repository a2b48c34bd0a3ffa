/* out_of_memory exit|linger: on a 2 GiB card, each product makes a new 128 MiB matrix and drops the old one for a
 * collector that never runs. The 14th allocation fails. It then exits with 1, or stays and sleeps. */
#include "kernels.h"
#include "process.h"

KERNEL(matmul, "_Z6matmulmPd")

FRAME static void *new_matrix(void) {
    void *matrix;
    return cudaMalloc(&matrix, 128 * MIB) ? NULL : matrix;
}

int main(int argc, char **argv) {
    if (!mode_is(argc, argv, "exit") && !mode_is(argc, argv, "linger"))
        return usage("exit|linger");
    setenv("CUSPY_SIM_MEMORY_MIB", "2048", 1);
    for (void *product; (product = new_matrix());) {
        CHECK(LAUNCH(matmul, 1024, 256, NULL, SIM_MS(20), product));
        CHECK(cudaDeviceSynchronize());
    }
    fprintf(stderr, "cannot allocate a matrix: %s\n", cudaGetErrorString(cudaGetLastError()));
    ready_to_hang();
    if (mode_is(argc, argv, "linger"))
        sleep_for_ever();
    return 1;
}
