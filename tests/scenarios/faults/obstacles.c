/* obstacles MODE: gets in a tracer's way. After "ready" each step waits for a line, and it exits when stdin closes. Its
 * last step is to call cuDriverGetVersion and two functions of a static runtime of its own, for x86-64, of which
 * cudaStreamQuery begins with an instruction that the kernel refuses to probe.
 *
 *   plain
 *   mapped FILE...  has these files mapped as code from the start
 *   closed          makes itself unreadable, loads the driver and prints "loaded"; a step later, is readable again
 *   reloaded        the same, but it had the driver before, and unloads it first
 *   moved           copies the driver's code onto anonymous pages, as for huge pages, and loads another library
 *   stalled-stack   a thread keeps calling cudaDeviceSynchronize on a stack whose top can never be read. The last step
 *                   waits for that to move on. It exits with 77 where it cannot have a userfaultfd */
#include <dlfcn.h>
#include <linux/userfaultfd.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "process.h"
#include "static_runtime.h"

FUNCTION(cudaDeviceSynchronize, "push %rbx\n mov $41, %eax\n pop %rbx\n ret");
FUNCTION(cudaStreamQuery, "lock incl (%rdi)\n mov (%rdi), %eax\n ret");

static atomic_ulong turns;

static void *load_driver(void) { return dlopen("libcuda.so.1", RTLD_NOW) ?: (FAIL("%s", dlerror()), NULL); }

static void map_as_code(const char *path) {
    struct stat file;
    int fd = open(path, O_RDONLY);
    CHECK(fstat(fd, &file));
    REQUIRE(mmap(NULL, file.st_size, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED);
    CHECK(close(fd));
}

static void move_code(void *inside) {
    FILE *map = fopen("/proc/self/maps", "r");
    void *start, *end;
    do
        REQUIRE(fscanf(map, "%p-%p%*[^\n]", &start, &end) == 2);
    while (end <= inside);
    size_t size = (char *)end - (char *)start;
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memcpy(copy, start, size), size, PROT_READ | PROT_EXEC));
    REQUIRE(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
    REQUIRE(dlopen("libresolv.so.2", RTLD_NOW));
    sleep_ms(2000); /* A tracer may read the whole memory map some time after a load. */
}

static void load_while_closed(void *earlier) {
    getchar();
    CHECK(prctl(PR_SET_DUMPABLE, 0));
    if (earlier)
        CHECK(dlclose(earlier));
    load_driver();
    say("loaded");
    getchar();
    CHECK(prctl(PR_SET_DUMPABLE, 1));
}

static void keep_calling(void) {
    for (;; turns++) {
        EXPECT(cudaDeviceSynchronize(), 41);
        sleep_ms(5);
    }
}

/* Nobody answers the faults, so whoever reads there waits for good. */
static void *call_below_a_stall(void *faults) {
    static ucontext_t context;
    char *stack = mmap(NULL, 128 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register top = {{(uintptr_t)stack + 64 * KIB, 64 * KIB}, UFFDIO_REGISTER_MODE_MISSING, 0};
    CHECK(ioctl((long)faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
    CHECK(ioctl((long)faults, UFFDIO_REGISTER, &top));
    CHECK(getcontext(&context));
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 64 * KIB};
    makecontext(&context, keep_calling, 0);
    FAIL("setcontext gave %d", setcontext(&context));
}

static void wait_for_a_turn(void) {
    for (unsigned long before = turns; turns == before;)
        sleep_ms(1);
}

int main(int argc, char **argv) {
    _Bool closed = mode_is(argc, argv, "closed"), stalled = mode_is(argc, argv, "stalled-stack");
    int version;
    void *driver = closed ? NULL : load_driver();
    for (int i = 2; i < argc; i++)
        map_as_code(argv[i]);
    if (stalled) {
        long faults = syscall(SYS_userfaultfd, O_CLOEXEC);
        if (faults < 0)
            return 77;
        start_thread(call_below_a_stall, (void *)faults);
        wait_for_a_turn();
    }
    ready_to_hang();
    if (closed || mode_is(argc, argv, "reloaded"))
        load_while_closed(driver);
    getchar();
    if (mode_is(argc, argv, "moved"))
        move_code(dlsym(driver, "cuDriverGetVersion"));
    if (stalled)
        wait_for_a_turn();
    CHECK(((__typeof__(cuDriverGetVersion) *)dlsym(load_driver(), "cuDriverGetVersion"))(&version));
    EXPECT(cudaDeviceSynchronize(), 41);
    EXPECT(cudaStreamQuery((void *)&(int){41}), 42);
    wait_for_stdin_to_close();
    return 0;
}
