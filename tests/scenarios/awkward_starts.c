/* awkward_starts THREADS ROUNDS: a static runtime of its own, for x86-64, whose functions begin with instructions
 * that a tracer can only step. Each round calls all five, under a storm of signals whose handler makes a round too.
 * It prints the number of rounds, and exits with 1 if a result is wrong or a signal is lost. */
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

#include "scenario.h"
#include "static_runtime.h"

const int answer = 41;
int (*pointer)(void) = libcudart_static_0;

FUNCTION(cudaDeviceSynchronize, "mov answer(%rip), %eax\n ret");
FUNCTION(cudaEventQuery, "jmp *pointer(%rip)");
FUNCTION(cudaStreamSynchronize, "call *pointer(%rip)\n inc %eax\n ret");
FUNCTION(cudaStreamQuery, "sub $24, %rsp\n mov %edi, (%rsp)\n mov (%rsp), %eax\n add $24, %rsp\n ret");
FUNCTION(cudaEventSynchronize, "incl (%rdi)\n mov (%rdi), %eax\n ret");

enum { MAX_THREADS = 64 };

static atomic_long rounds, working;
static sem_t handled, storm_is_over;

static void one_round(void) {
    EXPECT(cudaDeviceSynchronize(), 41);
    EXPECT(cudaEventQuery(NULL), 42);
    EXPECT(cudaStreamSynchronize(NULL), 43);
    EXPECT(cudaStreamQuery((void *)44), 44);
    EXPECT(cudaEventSynchronize((void *)&(int){44}), 45);
    rounds++;
}

static void on_signal(int signal) {
    (void)signal;
    one_round();
    sem_post(&handled);
}

static void *worker(void *count) {
    for (long left = (long)count; left; left--)
        one_round();
    working--;
    TEMP_FAILURE_RETRY(sem_wait(&storm_is_over));
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t workers[MAX_THREADS];
    long threads = argc == 3 ? atol(argv[1]) : 0;
    if (threads < 1 || threads > MAX_THREADS)
        return usage("THREADS ROUNDS");
    sem_init(&handled, 0, 0);
    sem_init(&storm_is_over, 0, 0);
    signal(SIGRTMIN, on_signal);
    ready_to_hang();
    working = threads;
    for (long i = 0; i < threads; i++)
        workers[i] = start_thread(worker, (void *)atol(argv[2]));
    while (working) {
        for (long i = 0; i < threads; i++)
            CHECK(pthread_kill(workers[i], SIGRTMIN));
        for (long i = 0; i < threads; i++)
            CHECK(sem_wait(&handled));
        sleep_ms(1);
    }
    for (long i = 0; i < threads; i++)
        sem_post(&storm_is_over);
    for (long i = 0; i < threads; i++)
        pthread_join(workers[i], NULL);
    printf("%ld\n", (long)rounds);
    return 0;
}
