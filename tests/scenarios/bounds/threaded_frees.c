/* threaded_frees N: a correct program, in which four threads each allocate and free a block N times. One thread often
 * gets an address back from the driver before the free of another thread has returned. */
#include "scenario.h"

enum { THREADS = 4 };

static void *allocate_and_free(void *rounds) {
    for (long i = 0; i < (long)rounds; i++) {
        void *block;
        CHECK(cudaMalloc(&block, MIB));
        CHECK(cudaFree(block));
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    if (argc != 2)
        return usage("N");
    CHECK(cudaFree(NULL));
    for (int i = 0; i < THREADS; i++)
        threads[i] = start_thread(allocate_and_free, (void *)atol(argv[1]));
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL));
    return 0;
}
