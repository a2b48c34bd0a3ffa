/* children MODE: forks children that a tracer cannot reach. It exits with 1 if any of them fails.
 *
 * These modes close the process to a tracer without privileges, and then fork a child for each of `tasks`:
 *
 *   undumpable     by PR_SET_DUMPABLE
 *   other-user     by setuid, which needs root
 *   sandboxed      as undumpable, under a seccomp filter that kills whoever calls mprotect to make code writable
 *   sealed-code    as undumpable, where the kernel refuses to make code writable (from Linux 6.3)
 *   writable-code  as undumpable, with code that the program has made writable itself, and that must stay so
 *
 *   workers COUNT  starts COUNT children in turn, all alive at once. Each loads the driver and calls it twice */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "process.h"
#include "static_runtime.h"

enum { NOBODY = 65534, SET_MDWE = 65, REFUSE_EXEC_GAIN = 1, WRITABLE_CODE = PROT_READ | PROT_WRITE | PROT_EXEC };

FUNCTION(cudaDeviceSynchronize, "push %rbx\n mov $41, %eax\n pop %rbx\n ret");
/* Calls its argument. */
FUNCTION(cudaEventSynchronize, "push %rbx\n call *%rdi\n pop %rbx\n ret");

static _Bool has_writable_code;

static void call(void) { EXPECT(cudaDeviceSynchronize(), 41); }

static void load_and_call(void) {
    int version;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW) ?: (FAIL("%s", dlerror()), NULL);
    CHECK(((__typeof__(cuDriverGetVersion) *)dlsym(driver, "cuDriverGetVersion"))(&version));
}

static void exec(void) { FAIL("execl gave %d", execl("/bin/true", "true", NULL)); }

static void fork_again(void) {
    pid_t child = fork();
    if (child)
        REQUIRE(reap(child));
    call();
}

static void on_fault(int signal) { FAIL("signal %d arrived", signal); }

static void check_own_state(void) {
    sigset_t blocked;
    CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked));
    for (int number = 1; number < NSIG; number++)
        REQUIRE(sigismember(&blocked, number) == (number == SIGUSR1));
    REQUIRE(signal(SIGSEGV, SIG_DFL) == on_fault && signal(SIGTRAP, SIG_DFL) == on_fault);
    if (has_writable_code) {
        volatile char *code = (char *)cudaDeviceSynchronize;
        *code = *code;
    }
}

static void (*const tasks[])(void) = {call, load_and_call, exec, fork_again, check_own_state};

static void run_children(void) {
    for (size_t i = 0; i < sizeof tasks / sizeof *tasks; i++) {
        /* The fork is inside a call, so the child inherits a replaced return address too. */
        pid_t child = cudaEventSynchronize((void *)fork);
        if (!child) {
            tasks[i]();
            _exit(0);
        }
        if (!reap(child))
            FAIL("child %zu has failed", i);
    }
}

static void forbid_writable_code(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, WRITABLE_CODE, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}));
}

static void run_workers(int count) {
    int go[2], failed = 0, status;
    char byte;
    CHECK(pipe(go));
    for (int i = 0, started[2]; i < count; i++) {
        CHECK(pipe(started));
        if (!fork_tied()) {
            CHECK(close(go[1]));
            load_and_call();
            CHECK(close(started[1]));
            REQUIRE(read(go[0], &byte, 1) == 0);
            load_and_call();
            _exit(0);
        }
        CHECK(close(started[1]) || read(started[0], &byte, 1) || close(started[0]));
    }
    CHECK(close(go[1]));
    while (wait(&status) > 0)
        failed += status != 0;
    if (failed)
        FAIL("%d of %d workers have failed", failed, count);
}

int main(int argc, char **argv) {
    sigset_t blocked;
    ready_to_hang();
    call();
    if (mode_is(argc, argv, "workers") && argc == 3) {
        run_workers(atoi(argv[2]));
        return 0;
    }
    if (mode_is(argc, argv, "other-user"))
        CHECK(setuid(NOBODY));
    else if (mode_is(argc, argv, "sandboxed"))
        forbid_writable_code();
    else if (mode_is(argc, argv, "sealed-code"))
        REQUIRE(!prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) || errno == EINVAL);
    else if ((has_writable_code = mode_is(argc, argv, "writable-code")))
        CHECK(mprotect((void *)((uintptr_t)cudaDeviceSynchronize & -4096), 4096, WRITABLE_CODE));
    else if (!mode_is(argc, argv, "undumpable"))
        return usage("MODE");
    CHECK(prctl(PR_SET_DUMPABLE, 0));
    signal(SIGSEGV, on_fault);
    signal(SIGTRAP, on_fault);
    CHECK(sigemptyset(&blocked) || sigaddset(&blocked, SIGUSR1) || sigprocmask(SIG_SETMASK, &blocked, NULL));
    run_children();
    call();
    return 0;
}
