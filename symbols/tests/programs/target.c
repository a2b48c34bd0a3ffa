/* Gets into the state that its argument names, prints a thread id and two numbers, and stays there. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
#define AFTER() __asm__ volatile("" ::: "memory")

void enter_library(void (*then)(void));
void fixed_frame(void (*then)(void));
void variable_frame(void (*then)(void), size_t size);

static uintptr_t first, second;

static FRAME void announce(void) {
    printf("%ld %lu %lu\n", syscall(SYS_gettid), first, second);
    fflush(stdout);
}

/* Leaves rbp alone, so that no frame below its caller's has saved it. */
FRAME void sleeper(void) {
    announce();
    for (;;) {
        long call = SYS_pause;
        __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
    }
}

FRAME void in_libc(void) {
    announce();
    for (;;) pause();
}

static inline __attribute__((always_inline)) void inlined_helper(void) {
    enter_library(in_libc); /* line: helper */
    AFTER();
}

FRAME void plain(void) {
    inlined_helper(); /* line: plain */
    AFTER();
}

FRAME void recurse(int depth, void (*then)(void)) {
    if (depth > 0) recurse(depth - 1, then);
    else then();
    AFTER();
}

static void nothing(void) {}

FRAME void over_stale_frames(void) {
    recurse(40, nothing);
    variable_frame(sleeper, 2048);
    AFTER();
}

FRAME void handler(int number) {
    (void)number;
    in_libc();
    AFTER();
}

FRAME void interrupted(void) {
    static char own_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    AFTER();
}

/* The vDSO faults on the bad pointer, which leaves the thread inside it. */
FRAME void in_vdso(void) {
    struct timespec *volatile nowhere = (struct timespec *)8;
    signal(SIGSEGV, handler);
    clock_gettime(CLOCK_MONOTONIC_COARSE, nowhere);
    AFTER();
}

/* Overwrites its return address as a return probe does, and prints the slot and what it held. */
FRAME void hijacked(void) {
    volatile uintptr_t *slot = (uintptr_t *)__builtin_frame_address(0) + 1;
    first = (uintptr_t)slot;
    second = *slot;
    *slot = 0x7fffffffe000;
    sleeper();
    AFTER();
}

FRAME void calls_hijacked(void) {
    recurse(40, nothing);
    hijacked(); /* line: hijacked */
    AFTER();
}

FRAME void probed_inner(void) {
    sleeper();
    AFTER();
}

FRAME void between_probes(void) {
    char unused[2048];
    __asm__ volatile("" : : "r"(unused) : "memory");
    probed_inner();
    AFTER();
}

static FRAME void litter_deeper(void) {
    recurse(0, nothing);
    AFTER();
}

/* Leaves a chain of return addresses where between_probes will not overwrite it, which leads up to the slot
 * that probed_outer will use. */
static FRAME void litter(void) {
    char gap[256];
    __asm__ volatile("" : : "r"(gap) : "memory");
    fixed_frame(litter_deeper);
    AFTER();
}

FRAME void probed_outer(void) {
    between_probes();
    AFTER();
}

/* Puts a real return probe on one of this thread's own functions. */
static int probe_return(void (*function)(void)) {
    extern char __executable_start[];
    struct perf_event_attr probe = {.size = sizeof probe, .config = 1};
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    if (!type || fscanf(type, "%u", &probe.type) != 1) return 0;
    probe.config1 = (uintptr_t) "/proc/self/exe";
    probe.config2 = (uintptr_t)function - (uintptr_t)__executable_start;
    return syscall(SYS_perf_event_open, &probe, 0, -1, -1, 0) >= 0;
}

FRAME void *thread_start(void *unused) {
    plain();
    AFTER();
    return unused;
}

/* Maps code that is no loaded ELF file, and loads a library a second time. */
static void map_oddities(const char *library) {
    int scratch = memfd_create("generated", 0);
    if (ftruncate(scratch, 4096) != 0) abort();
    first = (uintptr_t)mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, scratch, 0);
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("/dev/zero", O_RDONLY), 0);
#ifndef STATIC
    second = (uintptr_t)dlsym(dlmopen(LM_ID_NEWLM, library, RTLD_NOW), "greeting");
#endif
    (void)library;
}

int main(int argc, char **argv) {
    const char *state = argc > 1 ? argv[1] : "";
    pthread_t thread;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!strcmp(state, "fixed")) fixed_frame(sleeper);
    if (!strcmp(state, "variable")) over_stale_frames();
    if (!strcmp(state, "deep")) recurse(atoi(argv[2]), in_libc);
    if (!strcmp(state, "signal")) interrupted();
    if (!strcmp(state, "vdso")) in_vdso();
    if (!strcmp(state, "hijacked")) calls_hijacked();
    if (!strcmp(state, "oddities")) map_oddities(argv[2]);
    if (!strcmp(state, "probed")) {
        first = probe_return(probed_inner) && probe_return(probed_outer);
        litter();
        probed_outer();
    }
    if (!strcmp(state, "leaderless")) {
        pthread_create(&thread, NULL, thread_start, NULL);
        pthread_exit(NULL);
    }
    plain();
    AFTER();
    return 0;
}
