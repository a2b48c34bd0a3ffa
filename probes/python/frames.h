/* Reads one of CPython's frames. The BPF programs and the agent share this, and src/python/walk.rs does the same in Rust.
 *
 * Whoever includes it provides `python_word`, which reads eight bytes of the process, and the types u8, u32 and u64. */
#pragma once

enum { MAX_PYTHON_FRAMES = 160, MAX_FILE_BYTES = 1024, MAX_NAME_BYTES = 256, MAX_TABLE_BYTES = 65536 };
enum { NO_FIELD = 255, OBJECT_TYPE = 8, OBJECT_LENGTH = 16, STRING_STATE = 32, BYTES_DATA = 32, FIRST_SHIM_OWNER = 3 };

/* How many keys of pthread_setspecific glibc's descriptor of a thread holds. Each has a counter and a value. */
enum { FIRST_KEYS = 32 };

/* From 3.14, these bits of a frame's pointer to its code are a tag. */
enum { CODE_TAG = 3 };

/* A shim stands for native code that has called the frame before it. */
enum { CALLED_FROM_NATIVE = 1, SHIM = 2, DEFINES = 4 };

/* Offsets in one version's structures. src/python/layout.rs has the values, and says what each is. */
struct python_layout {
	u8 minor, thread_id, frame, inner_frame;
	u8 previous, code, instruction, owner;
	u8 first_line, file, line_table, stamp;
	u8 bytecode, unused[3];
};

struct python_frame {
	/* Stands for the code and the place in it. */
	u64 key;
	u64 file, name, line_table;
	u32 first_line, offset;
	u8 flags;
};

/* What a record says about a frame. If it DEFINES the key, the file's name, the function's and the line table follow. */
struct python_frame_record {
	u64 key;
	u32 first_line, offset;
	u32 lens[3];
	u8 minor, flags, unused[2];
};

/* It ends a thread's frames. A stack that has been recorded before has its token alone. */
struct python_stack_record {
	u64 token, thread_pointer;
	u32 frames;
	u8 minor, is_cut, unused[2];
};

#define PYTHON_INLINE static inline __attribute__((always_inline))

PYTHON_INLINE u64 mix(u64 hash, u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

PYTHON_INLINE u64 innermost_python_frame(const struct python_layout *layout, u64 state)
{
	u64 found = python_word(state + layout->frame);

	return found && layout->inner_frame != NO_FIELD ? python_word(found + layout->inner_frame) : found;
}

/* How many bytes of a string object hold its header and its characters. */
PYTHON_INLINE u64 python_string_len(const struct python_layout *layout, u64 string)
{
	u64 state = python_word(string + STRING_STATE), is_compact = state >> 5 & 1, is_ascii = state >> 6 & 1;
	u64 header = layout->minor < 12 ? 72 - 24 * is_ascii : 56 - 16 * is_ascii;

	return is_compact * (header + python_word(string + OBJECT_LENGTH) * (state >> 2 & 7));
}

/* Returns the frame's caller. Code is freed and its address used again, so the key also covers what the code points to. */
PYTHON_INLINE u64 read_python_frame(const struct python_layout *layout, u64 at, u64 seed, struct python_frame *frame)
{
	u64 owner = layout->owner == NO_FIELD ? 1 : python_word(at + layout->owner) & 0xff;
	u64 code, instruction;

	if (layout->minor >= 12 && owner >= FIRST_SHIM_OWNER) {
		frame->key = 0;
		frame->flags = SHIM;
		return python_word(at + layout->previous);
	}
	code = python_word(at + layout->code) & ~(u64)CODE_TAG;
	instruction = python_word(at + layout->instruction);
	frame->flags = layout->minor < 12 && owner ? CALLED_FROM_NATIVE : 0;
	frame->offset = layout->bytecode == NO_FIELD ? 2 * instruction : instruction - code - layout->bytecode;
	frame->first_line = python_word(code + layout->first_line);
	frame->file = python_word(code + layout->file);
	frame->name = python_word(code + layout->file + 8);
	frame->line_table = python_word(code + layout->line_table);
	seed = mix(seed + python_word(code + layout->stamp), code + ((u64)frame->offset << 48));
	seed ^= mix(frame->file + ((u64)frame->first_line << 48), frame->name * 3 + (frame->line_table << 20));
	/* All modules begin at line 1 and have one name, and each is freed just before the next is loaded. */
	if (frame->first_line == 1 && layout->minor < 12) {
		u64 len = python_string_len(layout, frame->file);

		if (len)
			seed = mix(mix(seed, python_word(frame->file + len - 8)), python_word(frame->file + len - 16));
	}
	frame->key = seed | 1;
	return python_word(at + layout->previous);
}

/* How much to copy of the two names and the line table. */
PYTHON_INLINE void measure_python_frame(const struct python_layout *layout, const struct python_frame *frame, u32 lens[3])
{
	u64 file = python_string_len(layout, frame->file), name = python_string_len(layout, frame->name);
	u64 table = python_word(frame->line_table + OBJECT_LENGTH);

	lens[0] = file < MAX_FILE_BYTES ? file : MAX_FILE_BYTES;
	lens[1] = name < MAX_NAME_BYTES ? name : MAX_NAME_BYTES;
	lens[2] = table < MAX_TABLE_BYTES ? table : MAX_TABLE_BYTES;
}
