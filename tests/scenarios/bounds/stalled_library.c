/* stalled_library FOLDER [FORKS]: mounts a FUSE file system on FOLDER, in a mount namespace of its own, and loads a
 * library from there. It prints "ready", and keeps launching kernels until stdin closes. It needs root, and exits with
 * 77 where there is no FUSE.
 *
 * After a line on stdin, the file system accepts other processes' requests and never answers them, which puts those
 * processes into a sleep that not even SIGKILL ends. The program then loads a kernel whose name is in a page of the
 * library that it has not touched, prints "stalled", and from then on also calls cuStreamQuery. With FORKS, it loads
 * no kernel, but a second library from there, and forks that many children, one after another. */
#include <dlfcn.h>
#include <linux/fuse.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "process.h"

enum { LIBRARY_NODE = 2, UNREAD_NODE };

static int device, library;
static volatile _Bool *is_stalled;

static void reply(const struct fuse_in_header *request, int error, const void *body, size_t size) {
    struct fuse_out_header header = {sizeof header + size, -error, request->unique};
    REQUIRE(writev(device, (struct iovec[]){{&header, sizeof header}, {(void *)body, size}}, 2) > 0 || errno == ENOENT);
}

#define REPLY(type, ...) reply(request, 0, &(struct type){__VA_ARGS__}, sizeof(struct type))

static struct fuse_attr attributes(uint64_t node) {
    struct stat file;
    CHECK(fstat(library, &file));
    mode_t kind = node >= LIBRARY_NODE ? S_IFREG : S_IFDIR;
    return (struct fuse_attr){.ino = node, .size = file.st_size, .mode = kind | 0755, .nlink = 1};
}

/* Every name in the folder has the library's contents. Nothing is cached, so every access comes here. */
static void answer(const struct fuse_in_header *request) {
    static char data[MIB];
    const struct fuse_read_in *range = (const void *)(request + 1);
    _Bool is_unread = request->opcode == FUSE_LOOKUP && !strcmp((const char *)(request + 1), "unread.so");
    uint64_t node = is_unread ? UNREAD_NODE : LIBRARY_NODE;
    switch (request->opcode) {
    case FUSE_INIT: return REPLY(fuse_init_out, .major = FUSE_KERNEL_VERSION, .minor = 31, .max_write = 4096);
    case FUSE_LOOKUP: return REPLY(fuse_entry_out, .nodeid = node, .attr = attributes(node));
    case FUSE_GETATTR: return REPLY(fuse_attr_out, .attr = attributes(request->nodeid));
    case FUSE_OPEN: return REPLY(fuse_open_out, .open_flags = FOPEN_DIRECT_IO);
    case FUSE_READ: return reply(request, 0, data, pread(library, data, range->size, range->offset));
    case FUSE_FLUSH:
    case FUSE_RELEASE: return reply(request, 0, NULL, 0);
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT: return;
    default: return reply(request, ENOSYS, NULL, 0);
    }
}

/* When the server ends, the kernel fails every request that waits. */
static void serve(pid_t program) {
    static union {
        struct fuse_in_header header;
        char bytes[64 * KIB];
    } request;
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    safety_alarm();
    while (read(device, &request, sizeof request) > 0 || errno == ENOENT || errno == EINTR)
        if (!*is_stalled || request.header.pid == (uint32_t)program)
            answer(&request.header);
    exit(0);
}

/* Says whether the kernel has FUSE. */
static _Bool mount_on(const char *folder) {
    char options[100];
    pid_t program = getpid();
    CHECK(unshare(CLONE_NEWNS));
    CHECK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    if ((device = open("/dev/fuse", O_RDWR)) < 0)
        return 0;
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    CHECK(mount("stalled", folder, "fuse", 0, options));
    if (!fork())
        serve(program);
    CHECK(close(device));
    return 1;
}

/* A tracer has not read the second library before the stall. */
static void load_and_fork(const char *folder, int forks) {
    char path[4096];
    snprintf(path, sizeof path, "%s/unread.so", folder);
    REQUIRE(dlopen(path, RTLD_NOW));
    while (forks--) {
        pid_t child = fork();
        if (!child)
            _exit(0);
        REQUIRE(reap(child));
    }
}

int main(int argc, char **argv) {
    char path[4096];
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    if (argc < 2)
        return usage("FOLDER [FORKS]");
    is_stalled = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE((library = open(beside_program("constants.so"), O_RDONLY)) >= 0);
    if (!mount_on(argv[1]))
        return 77;
    snprintf(path, sizeof path, "%s/constants.so", argv[1]);
    void *loaded = dlopen(path, RTLD_NOW) ?: (FAIL("%s", dlerror()), NULL);
    const char *untouched_name = (const char *)dlsym(loaded, "constants") + 256 * KIB;

    CHECK(cuInit(0));
    CHECK(cuCtxCreate_v2(&context, 4, 0));
    CHECK(cuModuleLoadData(&module, SIM_IMAGE));
    CHECK(cuModuleGetFunction(&kernel, module, "first_kernel"));
    for (ready_to_hang();; sleep_ms(20)) {
        if (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) > 0) {
            if (read(0, path, sizeof path) <= 0)
                return 0;
            *is_stalled = 1;
            if (argc > 2)
                load_and_fork(argv[1], atoi(argv[2]));
            else
                CHECK(cuModuleGetFunction(&kernel, module, untouched_name));
            say("stalled");
        }
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&(uint64_t){0}}, NULL));
        CHECK(cuCtxSynchronize());
        if (*is_stalled)
            CHECK(cuStreamQuery(NULL));
    }
}
