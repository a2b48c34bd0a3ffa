/* What is particular to x86-64: system calls, the clock, the jump that patches a function, and the wrapper's frame. */
#pragma once

/* The most that a function takes on the stack is a cudaEglFrame, of 35 words. */
enum { PAGE = 4096, LARGEST_PAGE = PAGE, REGISTER_WORDS = 6, PASSED_WORDS = 36, OWN_MACHINE = EM_X86_64 };

/* Where glibc's descriptor of a thread has the first keys of pthread_setspecific. */
enum { KEYS_OFFSET = 0x310 };

static inline long system_call(long number, long a, long b, long c, long d, long e, long f)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}

/* The reading may run ahead of earlier loads. A later store becomes visible only after it. */
static inline u64 cycles(void)
{
	u32 low, high;

	__asm__ volatile("rdtsc" : "=a"(low), "=d"(high) : : "memory");
	return (u64)high << 32 | low;
}

static inline void wait_for_earlier_instructions(void)
{
	__asm__ volatile("lfence" : : : "memory");
}

/* Atomic against this thread's own signal handlers only, and so much cheaper than a locked instruction. */
static inline bool replace_own(u64 *word, u64 expected, u64 value)
{
	bool is_replaced;

	__asm__ volatile("cmpxchgq %3, %1" : "=@ccz"(is_replaced), "+m"(*word), "+a"(expected) : "r"(value) : "memory");
	return is_replaced;
}

static inline u64 thread_pointer(void)
{
	u64 pointer;

	__asm__("mov %%fs:0, %0" : "=r"(pointer));
	return pointer;
}

static inline void increment_own(u32 *word)
{
	__asm__ volatile("incl %0" : "+m"(*word));
}

static inline void prefetch_for_writing(const void *address)
{
	__asm__ volatile("prefetchw (%0)" : : "r"(address));
}

static inline void copy(void *to, const void *from, size_t len)
{
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(len) : : "memory");
}

/* Makes `at` refer to `target`, by its distance from `next`. False if that is too far. */
static bool put_reference(u8 *at, u64 next, u64 target)
{
	int32_t distance = target - next;

	__builtin_memcpy(at, &distance, sizeof(distance));
	return next + distance == target;
}

/* Writes the jump that covers the patch's bytes and leads to `target`. Returns its length, or 0 if that is too far. */
static u32 make_jump(u8 to[MAX_JUMP_BYTES], const struct patch *patch, u64 target)
{
	to[0] = 0xe9;
	return put_reference(to + 1, patch->address + 5, target) ? 5 : 0;
}

/* The processor notices by itself that code has been written. */
static void publish_code(const u8 *code, u64 len)
{
}

/* The wrapper's frame. Everything that a call needs in order to return is here, and none of it in the thread's state,
 * so a program may jump out of a call, or switch stacks inside it. */
struct frame {
	u64 passed[PASSED_WORDS]; /* the arguments that the function finds on the stack */
	u64 arguments[REGISTER_WORDS];
	u64 result, r10;
	u64 rbx, r12, r13, r14, r15;
	const struct site *site;
	CALL_STATE;
	u64 spare[2];
	const void *displaced;
	u64 r11, rbp, return_address;
	u64 caller_words[];
};

enum { SAVED_REGISTERS = 8 };

/* The caller's registers, in the order that src/x86_64.rs expects. */
static void copy_saved_registers(u64 *to, const struct frame *frame)
{
	to[0] = frame->return_address;
	to[1] = (u64)frame->caller_words;
	to[2] = frame->rbx;
	to[3] = frame->rbp;
	to[4] = frame->r12;
	to[5] = frame->r13;
	to[6] = frame->r14;
	to[7] = frame->r15;
}

/* `call_foreign` of base.h. */
__asm__(".pushsection .text.hot, \"ax\"\n"
	".balign 4096\n"
	".type call_foreign, @function\n"
	"call_foreign:\n"
	"	.cfi_startproc\n"
	"	sub $136, %rsp\n"
	"	.cfi_def_cfa_offset 144\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movups %xmm\\n, 16 * \\n(%rsp)\n .endr\n"
	"	call *%r8\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movups 16 * \\n(%rsp), %xmm\\n\n .endr\n"
	"	add $136, %rsp\n"
	"	.cfi_def_cfa_offset 8\n"
	"	ret\n"
	"	.cfi_endproc\n"
	".size call_foreign, . - call_foreign\n"
	".popsection\n");
