/* agent MODE: checks from the inside that a call comes through a wrapper untouched. It has a static runtime of its own,
 * and exits with 1 if a check fails.
 *
 *   state        errno, floating-point arguments and results, registers that the function leaves alone, and as many
 *                arguments on the stack as any call has
 *   small-stack  calls, an allocation and a library load on the least stack that a thread can have
 *   coroutines   two stacks take turns inside calls, and one ends at the edge of unreadable memory
 *   neighbour    allocates on a thread, before and after the memory just above that thread's stack is unmapped
 *   pointers     arguments that point nowhere, which the function does not follow
 *   quiet COUNT  COUNT calls under a seccomp filter that kills for any system call but exit
 *   relay COUNT  two threads pass a number back and forth COUNT times, and each makes a call with it
 *   scribble     calls, while it overwrites the recorder's memory with noise
 *   jumps        a timer's handler jumps out of a loop of calls, again and again; then it calls until stdin closes
 *   unpatchable  calls a function with a branch into its first bytes, and one that is too short for a jump
 *   crowd COUNT  COUNT threads make calls, and stay until stdin closes */
#include <dlfcn.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "process.h"
#include "static_runtime.h"

#ifdef __aarch64__
#include "agent_aarch64.h"
#else
#include "agent_x86_64.h"
#endif

/* The same functions with the types that they really have here. */
double add_numbers(double, double) __asm__("cudaEventQuery");
int count_down(int) __asm__("cudaEventRecord");

static void *check_state(void *unused) {
    errno = ENOTTY;
    REQUIRE(add_numbers(1.5, 2.25) == 3.75);
    EXPECT(last_stack_word(), 29);
    CHECK(cudaMalloc(malloc(8), 1));
    REQUIRE(errno == ENOTTY);
    REQUIRE(keeps_registers());
    return unused;
}

static void *on_small_stack(void *unused) {
    REQUIRE(dlopen("libcuda.so.1", RTLD_NOW));
    return check_state(unused);
}

static ucontext_t main_context, other_context;

static void to_main(void) { swapcontext(&other_context, &main_context); }
static void to_other(void) { swapcontext(&main_context, &other_context); }

static void coroutine(void) {
    CHECK(cudaMalloc(&(void *){0}, 1));
    for (;;)
        CHECK(cudaEventSynchronize((void *)to_main));
}

static void run_coroutines(void) {
    char *stack = mmap(NULL, 68 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(stack + 64 * KIB, 4 * KIB, PROT_NONE) || getcontext(&other_context));
    other_context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 64 * KIB};
    makecontext(&other_context, coroutine, 0);
    for (int i = 0; i < 100; i++)
        CHECK(cudaEventSynchronize((void *)to_other));
    CHECK(munmap(stack, 68 * KIB));
    CHECK(cudaStreamQuery(NULL));
}

static void *outlive_neighbour(void *neighbour) {
    CHECK(cudaMalloc(&(void *){0}, 1) || munmap(neighbour, 64 * KIB) || cudaMalloc(&(void *){0}, 1));
    return NULL;
}

static void run_beside_neighbour(void) {
    char *stack = mmap(NULL, 192 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) || pthread_attr_setstack(&attributes, stack, 128 * KIB));
    CHECK(pthread_create(&thread, &attributes, outlive_neighbour, stack + 128 * KIB) || pthread_join(thread, NULL));
}

static void pass_bad_pointers(void) {
    size_t size = getpagesize();
    char *page = mmap(NULL, 2 * size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(munmap(page + size, size));
    void *pointers[] = {NULL, (void *)8, page + size, page + size - 4, (void *)-4, (void *)((uintptr_t)&page + 16 * MIB)};
    for (size_t i = 0; i < sizeof pointers / sizeof *pointers; i++) {
        EXPECT(cudaLaunchKernelExC(pointers[i], NULL, NULL), 1);
        CHECK(cudaMemGetInfo(pointers[i], pointers[i]));
    }
}

static void call_quietly(long count) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    for (long i = 0; i <= count; i++) {
        CHECK(cudaStreamQuery(NULL));
        EXPECT(cudaLaunchKernelExC(&(cudaLaunchConfig_t){.stream = NULL}, NULL, NULL), 1);
        /* A thread's first call takes a queue, and finds out where its stack is. */
        if (!i)
            CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}));
    }
    _exit(0);
}

static atomic_long baton;
static long relay_end;

/* Each thread keeps the baton for long enough to have the clock to itself. */
static void *relay(void *first) {
    enum { LEG = 50 };
    for (long next = (long)first * LEG; next < relay_end; next += 2 * LEG) {
        for (long spins = 1; baton != next; spins++)
            if (spins % 1000 == 0)
                sched_yield();
        for (long i = 0; i < LEG; i++)
            CHECK(cudaStreamQuery((void *)(next + i + 3)));
        baton = next + LEG;
    }
    return NULL;
}

static void scribble(unsigned seed) {
    char line[512];
    uintptr_t start = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "memfd:cuspy"))
            start = strtoul(line, NULL, 16);
    REQUIRE(start);
    for (int round = 0; round < 300; round++) {
        for (int i = 0; i < 200; i++)
            CHECK(cudaStreamQuery(NULL) || cudaMalloc(&(void *){0}, 1));
        /* The counters and slots follow the first MiB, and the first blocks come a little later. */
        for (int i = 0; i < 20; i++)
            ((char *)start)[MIB + rand_r(&seed) % (i ? 768 * KIB : 3 * KIB)] = rand_r(&seed);
        sleep_ms(1);
    }
}

static sigjmp_buf escape;

static void jump_out(int signal) { siglongjmp(escape, signal); }

static void jump_out_of_calls(void) {
    static volatile int jumps;
    signal(SIGALRM, jump_out);
    if (!sigsetjmp(escape, 1) || ++jumps < 200)
        for (ualarm(20, 0);;)
            CHECK(cudaStreamQuery(NULL));
    for (ready(); !stdin_closed(); sleep_ms(10))
        CHECK(cudaMalloc(&(void *){0}, 1));
}

static pthread_barrier_t all_done;

static void *call_and_stay(void *unused) {
    for (int i = 0; i < 3000; i++)
        CHECK(cudaStreamQuery(NULL));
    pthread_barrier_wait(&all_done);
    sleep_for_ever();
    return unused;
}

static pthread_t start_small_thread(void *(*run)(void *)) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
    CHECK(pthread_create(&thread, &attributes, run, NULL));
    return thread;
}

int main(int argc, char **argv) {
    long count = argc > 2 ? atol(argv[2]) : 0;
    if (mode_is(argc, argv, "state")) {
        check_state(NULL);
        check_state(NULL);
    } else if (mode_is(argc, argv, "small-stack")) {
        CHECK(pthread_join(start_small_thread(on_small_stack), NULL));
    } else if (mode_is(argc, argv, "coroutines")) {
        run_coroutines();
    } else if (mode_is(argc, argv, "neighbour")) {
        run_beside_neighbour();
    } else if (mode_is(argc, argv, "pointers")) {
        pass_bad_pointers();
    } else if (mode_is(argc, argv, "quiet")) {
        call_quietly(count);
    } else if (mode_is(argc, argv, "relay")) {
        relay_end = count;
        pthread_t other = start_thread(relay, (void *)1);
        relay(NULL);
        CHECK(pthread_join(other, NULL));
    } else if (mode_is(argc, argv, "scribble")) {
        scribble(count);
    } else if (mode_is(argc, argv, "jumps")) {
        jump_out_of_calls();
    } else if (mode_is(argc, argv, "unpatchable")) {
        CHECK(count_down(5) || cudaEventDestroy(NULL) || cudaStreamQuery(NULL));
    } else if (mode_is(argc, argv, "crowd")) {
        CHECK(pthread_barrier_init(&all_done, NULL, count + 1));
        while (count--)
            start_small_thread(call_and_stay);
        pthread_barrier_wait(&all_done);
        ready_to_hang();
        wait_for_stdin_to_close();
    } else {
        return usage("MODE");
    }
    return 0;
}
