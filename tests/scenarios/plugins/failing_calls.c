/* Makes the system calls of cuspy's ptrace helper fail. Preload it into cuspy: in any other process it does nothing.
 * A seccomp filter hands each call to a thread of this library, which either fails the call or lets it run.
 *
 *   CUSPY_TEST_FAULT_TABLE=FILE       a `struct table`, which is carried over from one helper to the next
 *   CUSPY_TEST_FAULTS=each            fails each kind of call once with each error, unless the table has that already
 *   CUSPY_TEST_FAULTS="SEED N BURST"  from the first seize on, one call in N begins a burst of up to BURST failures,
 *                                     either of that kind of call or of all calls
 *
 * Each ptrace request is a kind of its own. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "scenario.h"

enum { ERRORS = 5, CALLS = 512, REQUESTS = 128, KINDS = CALLS + REQUESTS, NO_FAULT = -1 };

static const int errors[ERRORS] = {EMFILE, ENOMEM, EPERM, ESRCH, EIO};

static struct table {
    uint32_t helper;
    uint32_t failed[KINDS][ERRORS];
} *table;

static struct burst {
    int left, error;
} bursts[KINDS], burst_of_all;

static unsigned seed, one_in, longest_burst;
static atomic_int listener = -1;

static int kind_of(const struct seccomp_data *call) {
    if (call->nr != SYS_ptrace)
        return call->nr % CALLS;
    return CALLS + call->args[0] % 64 + (call->args[0] >= PTRACE_SETOPTIONS ? 64 : 0);
}

static int untried_error(int kind) {
    for (int error = 0; error < ERRORS; error++)
        if (!table->failed[kind][error])
            return error;
    return NO_FAULT;
}

static int random_error(const struct seccomp_data *call) {
    static _Bool has_seized;
    struct burst *burst = burst_of_all.left ? &burst_of_all : &bursts[kind_of(call)];
    has_seized |= call->nr == SYS_ptrace && call->args[0] == PTRACE_SEIZE;
    if (has_seized && !burst->left && rand_r(&seed) % one_in == 0) {
        burst = rand_r(&seed) % 3 ? burst : &burst_of_all;
        *burst = (struct burst){1 + rand_r(&seed) % longest_burst, rand_r(&seed) % ERRORS};
    }
    if (!burst->left)
        return NO_FAULT;
    burst->left--;
    return burst->error;
}

static void *supervise(void *unused) {
    while (listener < 0)
        sleep_ms(1);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
            continue;
        int kind = kind_of(&call.data), error = one_in ? random_error(&call.data) : untried_error(kind);
        struct seccomp_notif_resp answer = {.id = call.id};
        if (error == NO_FAULT)
            answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        else if (call.data.nr == SYS_brk)
            answer.val = syscall(SYS_brk, 0); /* it fails by returning the old end of the heap */
        else
            answer.error = -errors[error];
        /* Counted first, because the helper may exit as soon as it has the answer. No signal withdraws a call. */
        if (error != NO_FAULT)
            table->failed[kind][error]++;
        CHECK(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer));
    }
    return unused;
}

#define SPARE(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

static int install_filter(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        /* The kernel never gives these errors for these calls, and the C library relies on that. */
        SPARE(futex), SPARE(rt_sigprocmask), SPARE(rt_sigreturn), SPARE(clock_gettime), SPARE(sched_yield),
        SPARE(getpid), SPARE(gettid), SPARE(exit), SPARE(exit_group),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
}

__attribute__((constructor)) static void start(int argc, char **argv) {
    sigset_t all, before;
    if (argc != 3 || strcmp(argv[1], "helper") || (strcmp(argv[2], "ptrace") && strcmp(argv[2], "keeper")))
        return;
    int file = open(getenv("CUSPY_TEST_FAULT_TABLE"), O_RDWR);
    table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(table != MAP_FAILED && !close(file));
    table->helper = getpid();
    sscanf(getenv("CUSPY_TEST_FAULTS"), "%u %u %u", &seed, &one_in, &longest_burst);
    /* A failure in the start-up of the C library or of Rust's runtime aborts the helper. */
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));

    /* The thread must take none of the helper's signals. It starts before the filter, and so is not under it. */
    sigfillset(&all);
    CHECK(pthread_sigmask(SIG_BLOCK, &all, &before));
    start_thread(supervise, NULL);
    CHECK(pthread_sigmask(SIG_SETMASK, &before, NULL));
    REQUIRE((listener = install_filter()) >= 0);
}
