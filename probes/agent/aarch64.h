/* What is particular to aarch64: system calls, the clock, the jump that patches a function, and the wrapper's frame. */
#pragma once

/* PAGE is the smallest that a page may be. A large structure is passed by a pointer, so few words are on the stack. */
enum { PAGE = 4096, LARGEST_PAGE = 65536, REGISTER_WORDS = 8, PASSED_WORDS = 16, OWN_MACHINE = EM_AARCH64 };
/* Where glibc's descriptor of a thread has the first keys of pthread_setspecific. */
enum { KEYS_OFFSET = 0x110 };

static inline long system_call(long number, long a, long b, long c, long d, long e, long f)
{
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;

	__asm__ volatile("svc #0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
	return x0;
}

/* The reading may run ahead of earlier loads. A later store becomes visible only after it. */
static inline u64 cycles(void)
{
	u64 time;

	__asm__ volatile("mrs %0, cntvct_el0\n isb" : "=r"(time) : : "memory");
	return time;
}

static inline void wait_for_earlier_instructions(void)
{
	__asm__ volatile("dsb ish\n isb" : : : "memory");
}

/* Only this thread's own signal handlers compete, so no order is needed. */
static inline bool replace_own(u64 *word, u64 expected, u64 value)
{
	bool is_replaced;

	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	is_replaced = __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return is_replaced;
}

static inline u64 thread_pointer(void)
{
	return (u64)__builtin_thread_pointer();
}

static inline void increment_own(u32 *word)
{
	__atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
}

static inline void prefetch_for_writing(const void *address)
{
	__builtin_prefetch(address, 1);
}

static void copy(void *to, const void *from, size_t len)
{
	size_t at = 0;

	for (; at + sizeof(u64) <= len; at += sizeof(u64))
		*(volatile u64 *)((u8 *)to + at) = *(const u64 *)((const u8 *)from + at);
	for (; at < len; at++)
		((volatile u8 *)to)[at] = ((const u8 *)from)[at];
}

/* Makes `at` refer to `target`, by its whole address. */
static bool put_reference(u8 *at, u64 next, u64 target)
{
	copy(at, &target, sizeof(target));
	return true;
}

/* Writes the jump that covers the patch's bytes and leads to `target`. Returns its length, or 0 if that is too far. */
static u32 make_jump(u8 to[MAX_JUMP_BYTES], const struct patch *patch, u64 target)
{
	int64_t words = (int64_t)(target - patch->address) >> 2, pages = (target >> 12) - (patch->address >> 12);
	u32 near[] = { 0x14000000 | (words & 0x3ffffff) };
	/* adrp x17; add x17, x17; br x17 */
	u32 far[] = { 0x90000011 | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5, 0x91000231 | (target & 0xfff) << 10, 0xd61f0220 };

	if (patch->len == sizeof(near)) {
		copy(to, near, sizeof(near));
		return words >= -(1 << 25) && words < 1 << 25 ? sizeof(near) : 0;
	}
	copy(to, far, sizeof(far));
	return pages >= -(1 << 20) && pages < 1 << 20 ? sizeof(far) : 0;
}

/* Has every processor fetch code that has just been written. No cache line is shorter than the step. */
static void publish_code(const u8 *code, u64 len)
{
	enum { STEP = 16 };

	for (u64 at = (u64)code / STEP * STEP; at < (u64)code + len; at += STEP)
		__asm__ volatile("dc cvau, %0" : : "r"(at) : "memory");
	__asm__ volatile("dsb ish" : : : "memory");
	for (u64 at = (u64)code / STEP * STEP; at < (u64)code + len; at += STEP)
		__asm__ volatile("ic ivau, %0" : : "r"(at) : "memory");
	wait_for_earlier_instructions();
}

/* The wrapper's frame. Everything that a call needs in order to return is here, and none of it in the thread's state,
 * so a program may jump out of a call, or switch stacks inside it. */
struct frame {
	u64 passed[PASSED_WORDS]; /* the arguments that the function finds on the stack */
	union {
		u64 arguments[REGISTER_WORDS];
		u64 result;
	};
	u64 x8_to_x15[8], x18;
	const struct site *site;
	u64 x19_to_x28[10];
	CALL_STATE;
	u64 x29, return_address;
	u64 caller_words[];
};

enum { SAVED_REGISTERS = 14 };

/* The caller's registers, in the order that src/aarch64.rs expects. */
static void copy_saved_registers(u64 *to, const struct frame *frame)
{
	to[0] = to[13] = frame->return_address;
	to[1] = (u64)frame->caller_words;
	copy(&to[2], frame->x19_to_x28, sizeof(frame->x19_to_x28));
	to[12] = frame->x29;
}

/* `call_foreign` of base.h. */
__asm__(".pushsection .text.hot, \"ax\"\n"
	".balign 4096\n"
	".type call_foreign, %function\n"
	"call_foreign:\n"
	"	.cfi_startproc\n"
	"	stp x29, x30, [sp, #-144]!\n"
	"	.cfi_def_cfa_offset 144\n .cfi_offset x29, -144\n .cfi_offset x30, -136\n"
	"	mov x29, sp\n"
	"	stp q0, q1, [sp, #16]\n stp q2, q3, [sp, #48]\n stp q4, q5, [sp, #80]\n stp q6, q7, [sp, #112]\n"
	"	blr x4\n"
	"	ldp q0, q1, [sp, #16]\n ldp q2, q3, [sp, #48]\n ldp q4, q5, [sp, #80]\n ldp q6, q7, [sp, #112]\n"
	"	ldp x29, x30, [sp], #144\n"
	"	.cfi_def_cfa_offset 0\n .cfi_restore x29\n .cfi_restore x30\n"
	"	ret\n"
	"	.cfi_endproc\n"
	".size call_foreign, . - call_foreign\n"
	".popsection\n");
