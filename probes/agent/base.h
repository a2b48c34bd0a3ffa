/* The state of the process and of each thread, and the little that the agent needs of a C library. */
#pragma once

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define COLD __attribute__((cold, noinline))
#define HOT static inline __attribute__((always_inline))
#define EXPORTED __attribute__((visibility("default")))

/* These give C's constants to the wrapper's assembly. */
#define CONSTANT(name, value) __asm__(".set " #name ", %c0" : : "i"(value))
#define FIELD(type, name) CONSTANT(type.name, offsetof(struct type, name))

#define HIDDEN __attribute__((visibility("hidden")))

/* A busy program evicts the agent from the caches and the TLB between calls, so all that a launch runs is in one page. */
#define BESIDE_WRAPPER __attribute__((used, noinline, section(".text.hot")))

HIDDEN void wrapper(void);
HIDDEN extern const char wrapper_return[];

/* Calls another library's function, and keeps the vector registers that hold arguments and results. */
HIDDEN long call_foreign(long a, long b, long c, long d, const void *function);

_Static_assert(sizeof(struct frame) % 16 == 0, "the stack must stay aligned");

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_ACQ_REL)
#define REPLACE(place, expected, value) __sync_bool_compare_and_swap(&(place), expected, value)

/* A system call gives minus an error number if it fails. */
#define SYS(name, ...) SYS_PADDED(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(number, a, b, c, d, e, f, ...)                                                                      \
	system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define FOREIGN(function, ...) FOREIGN_PADDED(function, ##__VA_ARGS__, 0, 0, 0, 0, 0)
#define FOREIGN_PADDED(function, a, b, c, d, ...) call_foreign((long)(a), (long)(b), (long)(c), (long)(d), function)

/* These are weak, so that the agent loads beside any C library. It does nothing unless that is glibc. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);
int pthread_key_create(unsigned *key, void (*destructor)(void *));
int pthread_setspecific(unsigned key, const void *value);
u64 pthread_self(void);
extern void *__libc_stack_end;
#pragma weak __register_atfork
#pragma weak pthread_key_create
#pragma weak pthread_setspecific
#pragma weak pthread_self
#pragma weak _r_debug
#pragma weak __libc_stack_end

enum { MAX_DEPTH = 8 };

/* The kernel zeroes this in a child of any kind of fork, which must not write to its parent's queues. */
static struct __attribute__((aligned(LARGEST_PAGE))) process {
	/* Differs from that of every ancestor, and is 0 while nothing is recorded. */
	u64 generation;
	struct region *region;
	u8 *blocks;
	u32 block_count, block_words;
	bool counts_cycles;
	/* Whether the recorder has been told that this child does not record. */
	bool has_escaped;
	/* As the process's own PID namespace numbers it. */
	int own_pid;
	/* The slot of the one thread that is recording, if that is so: see clock.h. */
	const struct slot *only_slot;
	u64 slow_ticks, stack_due[4];
	/* How far glibc's descriptor of a thread lies below the thread pointer. */
	u64 descriptor_distance;
	/* The sequence of the key that holds a thread's Python state, and in the lowest 16 bits the key's offset. Or 0. */
	u64 python_key;
	/* The ids of the contexts that have cells, plus 1. */
	u64 contexts[MAX_CONTEXTS];
} process __attribute__((used));

static __thread __attribute__((tls_model("initial-exec"))) struct thread {
	/* The process's, if `slot` is valid. */
	u64 generation;
	struct slot *slot;
	struct frame *frames[MAX_DEPTH];
	/* The part of its own stack that has been seen to be mapped. */
	u64 stack_start, stack_end;
	bool is_first;
	/* The call on whose behalf the agent is calling the driver. */
	const struct frame *own_caller;
} thread __attribute__((used)) = { .generation = -1 };

/* What pthread_self gives. */
HOT u64 own_descriptor(void)
{
	return thread_pointer() - process.descriptor_distance;
}

/* The compiler may call these. */
HIDDEN void *memcpy(void *to, const void *from, size_t len)
{
	copy(to, from, len);
	return to;
}

HIDDEN void *memset(void *to, int byte, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((volatile u8 *)to)[i] = byte;
	return to;
}

static size_t length_of(const char *text)
{
	size_t len = 0;

	while (text[len])
		len++;
	return len;
}

static bool are_equal(const void *first, const void *second, size_t len)
{
	size_t same = 0;

	while (same < len && ((const u8 *)first)[same] == ((const u8 *)second)[same])
		same++;
	return same == len;
}

/* What follows `prefix` in `text`, or null. */
static char *after_prefix(const char *text, const char *prefix)
{
	size_t len = length_of(prefix);

	return are_equal(text, prefix, len) ? (char *)text + len : NULL;
}

/* Returns the end of the copy, where its terminator is. */
static char *append(char *to, const char *text)
{
	size_t len = length_of(text);

	copy(to, text, len + 1);
	return to + len;
}

/* Null if it fails. */
static void *map(u64 address, u64 len, int flags, int fd)
{
	long mapped = SYS(mmap, address, len, PROT_READ | PROT_WRITE, flags, fd, 0);

	return mapped < 0 ? NULL : (void *)mapped;
}

static u64 whole_words(u64 bytes)
{
	return (bytes + 7) & ~7ul;
}
