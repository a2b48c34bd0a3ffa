/* many_libraries LIBRARY...: loads them all, starts a child and a thread that holds a mutex, prints "ready", and waits
 * for that mutex. */
#include <dlfcn.h>
#include <semaphore.h>

#include "scenario.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t held;

static void *hold_the_mutex(void *unused) {
    CHECK(pthread_mutex_lock(&mutex));
    CHECK(sem_post(&held));
    wait_for_stdin_to_close();
    exit(0);
    return unused;
}

FRAME static void wait_for_the_mutex(void) { CHECK(pthread_mutex_lock(&mutex)); }

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        REQUIRE(dlopen(argv[i], RTLD_NOW));
    if (!fork()) {
        wait_for_stdin_to_close();
        return 0;
    }
    CHECK(sem_init(&held, 0, 0));
    start_thread(hold_the_mutex, NULL);
    CHECK(sem_wait(&held));
    ready_to_hang();
    wait_for_the_mutex();
}
