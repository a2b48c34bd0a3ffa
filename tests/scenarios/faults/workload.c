/* workload: keeps doing everything that a ptrace tracer has to serve, and exits with 1 as soon as a result is wrong, a
 * wait is interrupted, or a child fails. For each line on stdin it prints "sound" once every thread has made a further
 * whole round. It exits with 0 when stdin closes. Its own map of code never changes. */
#include <dlfcn.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "process.h"
#include "static_runtime.h"

int (*pointer)(void) = libcudart_static_0;

/* A tracer can emulate the first instruction of the first function, and has to step those of the next two. */
FUNCTION(cudaDeviceSynchronize, "push %rbx\n mov $41, %eax\n pop %rbx\n ret");
FUNCTION(cudaStreamSynchronize, "call *pointer(%rip)\n inc %eax\n ret");
FUNCTION(cudaStreamQuery, "incl (%rdi)\n mov (%rdi), %eax\n ret");
/* Calls its argument. */
FUNCTION(cudaEventSynchronize, "push %rbx\n call *%rdi\n pop %rbx\n ret");

static atomic_bool stop;
static atomic_int signals;

static void call(void) {
    EXPECT(cudaDeviceSynchronize(), 41);
    EXPECT(cudaStreamSynchronize(NULL), 43);
    EXPECT(cudaStreamQuery((void *)&(int){44}), 45);
}

static void call_often(void) {
    for (int i = 0; i < 5; i++)
        call();
}

static void on_signal(int signal) {
    (void)signal;
    call();
    signals++;
}

static void *call_and_signal(void *unused) {
    int before = signals;
    call();
    CHECK(raise(SIGRTMIN));
    REQUIRE(signals == before + 1);
    return unused;
}

static void call_from_a_new_thread(void) { CHECK(pthread_join(start_thread(call_and_signal, NULL), NULL)); }

/* The kernel does not repeat this system call after a stop. */
static int wait_in_epoll(void) {
    static int epoll;
    epoll = epoll ?: epoll_create1(EPOLL_CLOEXEC);
    return epoll_wait(epoll, &(struct epoll_event){0}, 1, 20);
}

static void sleep_inside_a_call(void) { CHECK(cudaEventSynchronize((void *)wait_in_epoll)); }

/* The fork is inside a call, so the child inherits a replaced return address too. */
static pid_t start_child(void (*task)(void)) {
    pid_t child = cudaEventSynchronize((void *)fork);
    REQUIRE(child >= 0);
    if (!child) {
        safety_alarm();
        task();
        call();
        _exit(0);
    }
    return child;
}

static void load_and_unload(void) {
    int version;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW) ?: (FAIL("%s", dlerror()), NULL);
    CHECK(((__typeof__(cuDriverGetVersion) *)dlsym(driver, "cuDriverGetVersion"))(&version));
    CHECK(dlclose(driver));
}

static void fork_while_closed(void) {
    load_and_unload();
    CHECK(prctl(PR_SET_DUMPABLE, 0));
    REQUIRE(reap(start_child(load_and_unload)));
}

static void call_for_ever(void) {
    for (;;)
        call();
}

static void run_children(void) {
    pid_t spawned, victim = start_child(call_for_ever);
    int status;
    sleep_ms(2);
    CHECK(kill(victim, SIGKILL));
    REQUIRE(waitpid(victim, &status, 0) == victim && status == SIGKILL);
    REQUIRE(reap(start_child(fork_while_closed)));
    CHECK(posix_spawn(&spawned, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ));
    REQUIRE(reap(spawned));
}

static struct worker {
    void (*round)(void);
    pthread_t thread;
    atomic_long rounds;
} workers[] = {{.round = call_often}, {.round = call_often}, {.round = call_from_a_new_thread},
               {.round = sleep_inside_a_call}, {.round = run_children}};

enum { WORKERS = sizeof workers / sizeof *workers };

static void *work(void *argument) {
    for (struct worker *worker = argument; !stop; worker->rounds++) {
        worker->round();
        sleep_ms(4);
    }
    return NULL;
}

static void wait_for_whole_rounds(void) {
    long before[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        before[i] = workers[i].rounds;
    for (int i = 0; i < WORKERS; i++)
        while (workers[i].rounds < before[i] + 2)
            sleep_ms(1);
}

int main(void) {
    /* Even untraced, a SIGCHLD that comes while posix_spawn blocks signals would wake the thread in epoll_wait. */
    sigset_t blocked;
    CHECK(sigemptyset(&blocked) || sigaddset(&blocked, SIGCHLD) || sigprocmask(SIG_BLOCK, &blocked, NULL));
    signal(SIGRTMIN, on_signal);
    for (int i = 0; i < WORKERS; i++)
        workers[i].thread = start_thread(work, &workers[i]);
    for (ready(); getchar() != EOF; say("sound")) {
        safety_alarm();
        wait_for_whole_rounds();
    }
    stop = 1;
    for (int i = 0; i < WORKERS; i++)
        CHECK(pthread_join(workers[i].thread, NULL));
    return 0;
}
