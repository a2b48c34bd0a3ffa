/* What the agent and the recorder exchange. src/inprocess/wire.rs declares the same layouts. */
#pragma once

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

/* ---- On the socket: a request, an answer that is followed by modules, and an outcome for each module. ---- */

enum { STARTED = 1, FORKED, LOADED };

struct request {
	u64 password[2];
	u32 kind;
	u32 parent;  /* as the recorder numbers it */
	u32 own_pid; /* as this process's PID namespace numbers it */
	u32 unused;
};

/* The answer to STARTED and FORKED comes with the descriptor of a region. */
struct answer {
	u64 proof[2]; /* that the socket is still the recorder's */
	u32 pid;
	u32 tracer; /* the recorder, unless it is in another PID namespace */
	u64 modules;
	u64 bytes; /* of the modules together */
};

/* Followed by the patches, the references and the image. Addresses are run-time ones. */
struct module {
	u64 bias;
	u64 free_end;             /* the end of memory nearby that seemed to be free */
	u64 code_start, code_end; /* the mapping that holds the patched functions */
	u32 patches, references, image_bytes;
	u32 protection; /* of that mapping */
};

enum { MAX_JUMP_BYTES = 19 };

struct patch {
	u64 address;
	u32 stub; /* the offset in the image to jump to */
	u8 len;
	u8 original[MAX_JUMP_BYTES];
};

/* A place in the image that refers to an address in the module, and the end of its instruction. */
struct reference {
	u64 target;
	u32 at, next;
};

/* `error` is an error number. ESTALE means that the module's code may already have run. */
struct outcome {
	u32 error;
	u32 changed; /* how many functions were left alone because their code is not the file's */
};

enum { CALL, PATH_CHECK, LOADER, EXEC, EXIT, WAIT_FOR_STATUS, WAIT_FOR_INFO };
enum { NO_WORD = 255, OUT_TEXT = 255, MAX_TEXT = 8191, MAX_LISTS = 3, LIST_BYTES = 72 };
enum {
	RETURNS = 1,
	GIVES_HANDLE = 2,
	STACK_ALWAYS = 4,
	STACK_IF_SLOW = 8,
	STACK_IF_FAILED = 16,
	HAS_POINTEES = 32,
	PER_THREAD_STREAM = 64,
	/* A call whose return is probed, with no pointees, out-parameters or marker, and at most PLAIN_WORDS on the stack. */
	PLAIN = 128,
};
enum { PLAIN_WORDS = 6 };
enum { PYTHON_IF_FAILED = 1, PYTHON_ALWAYS };

/* An image begins with the wrapper's address, then those of these functions of the driver, and then Python's layout. */
enum {
	EXCHANGE_CAPTURE_MODE,
	GET_CURRENT_CONTEXT,
	GET_CONTEXT_ID,
	REGISTER_HOST,
	GET_DEVICE_POINTER,
	IS_CAPTURING,
	GET_STREAM_CONTEXT,
	GET_STREAM_ID,
	WRITE_VALUE,
	DRIVER_FUNCTIONS,
};
enum { PYTHON_LAYOUT = 8 * (1 + DRIVER_FUNCTIONS) };

/* All that the agent knows about a patched function. It lies in the image, just before the function's displaced code.
 * Arguments are numbered by word: first the registers, then the stack. */
struct site {
	u16 call;
	u8 purpose;
	u8 flags;
	u8 recorded_words; /* how many words a record holds */
	u8 text;
	u8 block, block_len;
	u8 lists[MAX_LISTS];
	u8 outs[2], out_len[2];
	u8 callback;
	u8 stream, stream_offset; /* of a call that gets a marker; the offset is into a structure */
	u8 stack_words; /* how many a plain call has */
	u8 python; /* 0, or when the call gets a Python stack */
	u32 image_offset;
};

/* ---- In a process's region of shared memory: the header, the list of free blocks, and the blocks. ---- */

enum { MAX_THREADS = 4096, MAX_REAPED = 256, MAX_ESCAPED = 64, BLOCK_BYTES = 16384 };
enum { MAX_CONTEXTS = 64, CELLS_PER_CONTEXT = 1024 };
enum { SLOT_FREE, SLOT_CLAIMED, SLOT_LIVE };

/* One thread's queue. */
struct slot {
	u64 cursor; /* see `union cursor` */
	u32 state;
	u32 tid;
	u32 first_block;
	u32 lost;
	/* Set when the thread ends. */
	char name[16];
	u64 ended;
	u8 unused[16];
};

/* It is one word, so that one instruction moves it, and a signal handler never sees half a move. */
union cursor {
	u64 word;
	struct {
		u32 position; /* in words from the first block */
		u32 depth : 8;
		u32 serial : 24; /* how many records have been begun */
	};
};

/* Where a stream writes its markers. */
struct cell {
	u64 claim; /* its owner in the upper half, and the last value that was queued in the lower */
	u32 arrived;
	u32 unused;
};

struct region {
	/* These come first, since the driver registers whole pages. */
	struct cell cells[MAX_CONTEXTS][CELLS_PER_CONTEXT];

	/* Written by the recorder. */
	u64 heartbeat; /* the wall clock's second at which it last looked for requests, or 0 once it has finished */
	u64 slow_ticks, stack_interval_ticks, stack_burst_ticks;
	u32 blocks;
	u32 blocks_offset;
	u32 max_waiting; /* how many full blocks may wait to be read */
	u32 counts_cycles; /* whether ticks are the processor's, and not nanoseconds of CLOCK_MONOTONIC */
	u32 watches_paths;
	u32 unused;
	u64 freed; /* how many blocks it has put on the free list */

	/* Written by the agent. */
	u64 reused; /* how many blocks have been taken from the free list */
	u32 touched; /* how many blocks have ever been used */
	u32 waiting; /* the recorder counts it down */
	u32 slots_used;
	u32 unattributed; /* records of threads that have no slot */
	u32 is_loading;
	u32 missed_loads;
	u32 is_in_exec;
	u32 exit_code; /* plus 1 */
	u32 reaped_count;
	u32 refusal; /* a driver function plus 1 in the upper half, and its error in the lower */
	u32 escaped_count;
	u32 spare[3];
	u32 escaped[MAX_ESCAPED]; /* the process itself or a child, which has gone on without an agent */
	u64 reaped[MAX_REAPED]; /* a child's pid in the upper half, and its wait status in the lower */

	struct slot slots[MAX_THREADS];
	u32 free_list[];
};

enum { ENTRY = 1, UNPAIRED_ENTRY, RETURN, UNWOUND, STACK, PART, THREAD_EXIT, NEXT_BLOCK, MARKER };
enum { PYTHON_FRAME = MARKER + 1, PYTHON_STACK, PYTHON_TOKEN };

/* A block begins with a word that holds its slot's index plus 1, and is all zeros after its last record. */
struct record {
	/* Written last, which completes the record. THREAD_EXIT has this word alone, and so has NEXT_BLOCK, with a
	 * block in its upper half. */
	union head {
		u64 word;
		struct {
			u8 kind;
			u8 depth;
			u16 bytes;
			u16 call;
			u16 serial; /* of the entry, in a return too */
		};
	} head;
	u64 time;
	u32 lost; /* how many records this thread has lost so far */
	union {
		int32_t result;
		struct {
			u16 words, extra_len;
		};
	};
	/* An entry has its words, and then a string, a structure or the lists. A return may have a word with the lengths
	 * of the two out-parameters, and then those. A marker has its stream, and then its cell and value. STACK,
	 * PYTHON_FRAME and PYTHON_STACK end with the number of bytes that follow in PART records. */
	u64 body[];
};
