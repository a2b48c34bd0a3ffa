/* Records the calling thread's Python stack. The thread is inside a call, so its frames stand still, GIL or no GIL.
 *
 * A stack that has been recorded before takes one small record, and a frame is described only the first time. */
#pragma once

/* Only an interpreter that was loaded with the program is read, since that one cannot be unloaded. */
void *PyGILState_GetThisThreadState(void);
int Py_IsInitialized(void);
extern const char PyCode_Type[], PyUnicode_Type[];
#pragma weak PyGILState_GetThisThreadState
#pragma weak Py_IsInitialized
#pragma weak PyCode_Type
#pragma weak PyUnicode_Type

static bool is_layout_proven;

/* One of the first keys of pthread_setspecific, in glibc's descriptor of a thread. A key gets a new sequence each time
 * that it is created. */
struct specific {
	u64 sequence, value;
};

HOT u64 python_word(u64 address)
{
	u64 word;

	__builtin_memcpy(&word, (const void *)address, sizeof(word));
	return word;
}

#include "../python/frames.h"

/* The keys and tokens that the recorder knows. It remembers more than this many of the latest. */
enum { KNOWN_SLOTS = 16384, MAX_KNOWN = KNOWN_SLOTS / 2, MAX_PROBES = 8 };
static u64 known[KNOWN_SLOTS];
static u32 known_count;

/* The slot that holds `key`, or else the one to put it in. Threads that race lose a key, which is then recorded again. */
HOT u64 *known_slot(u64 key)
{
	u64 *slot = NULL;

#pragma nounroll
	for (u64 step = 0; step < MAX_PROBES; step++) {
		slot = &known[((key >> 16) + step) % KNOWN_SLOTS];
		if (*slot == key || !*slot)
			break;
	}
	return slot;
}

static void remember(u64 key)
{
	if (ADD(known_count, 1) % MAX_KNOWN == MAX_KNOWN - 1)
		memset(known, 0, sizeof(known));
	*known_slot(key) = key;
}

static bool record_python_frame(const struct python_layout *layout, const struct python_frame *frame, struct slot *slot,
				u64 time)
{
	struct python_frame_record head = { frame->key, frame->first_line, frame->offset, {}, layout->minor, frame->flags };
	u64 parts[3] = { frame->file, frame->name, frame->line_table + BYTES_DATA }, len = 0;
	bool defines = frame->key && *known_slot(frame->key) != frame->key;

	if (defines) {
		head.flags |= DEFINES;
		measure_python_frame(layout, frame, head.lens);
		for (int i = 0; i < 3; i++)
			len += whole_words(head.lens[i]);
	}
	if (!record_long(slot, PYTHON_FRAME, &head, sizeof(head), len, time))
		return false;
	for (int i = 0; defines && i < 3; i++) {
		if (!record_parts(slot, parts[i], head.lens[i], time))
			return false;
	}
	if (defines)
		remember(frame->key);
	return true;
}

static COLD void record_new_python_stack(const struct python_layout *layout, u64 at, u64 seed, u64 token, struct slot *slot,
					 u64 time)
{
	struct python_stack_record stack = { token, own_descriptor(), 0, layout->minor };
	struct python_frame frame;

	for (; at && stack.frames < MAX_PYTHON_FRAMES; stack.frames++) {
		at = read_python_frame(layout, at, seed, &frame);
		if (!record_python_frame(layout, &frame, slot, time))
			return;
	}
	stack.is_cut = at != 0;
	if (record_long(slot, PYTHON_STACK, &stack, sizeof(stack), 0, time))
		remember(token);
}

/* A word of memory that may not be mapped, or 0. */
static u64 doubtful_word(u64 address)
{
	return is_page_readable(page_of(address)) && is_page_readable(page_of(address + 7)) ? python_word(address) : 0;
}

/* Whether the thread has frames, and each leads to code that names a file. The layout may be that of another build. */
static bool has_sensible_stack(const struct python_layout *layout, u64 state)
{
	u64 at = doubtful_word(state + layout->frame), file = 0;

	if (doubtful_word(state + layout->thread_id) != own_descriptor())
		return false;
	if (at && layout->inner_frame != NO_FIELD)
		at = doubtful_word(at + layout->inner_frame);
	for (int count = 0; at && count < MAX_PYTHON_FRAMES; count++, at = doubtful_word(at + layout->previous)) {
		u64 code = doubtful_word(at + layout->code) & ~(u64)CODE_TAG;

		if (layout->minor >= 12 && (u8)doubtful_word(at + layout->owner) >= FIRST_SHIM_OWNER)
			continue;
		file = doubtful_word(code + layout->file);
		if (doubtful_word(code + OBJECT_TYPE) != (u64)PyCode_Type || doubtful_word(file + OBJECT_TYPE) != (u64)PyUnicode_Type)
			return false;
	}
	return file;
}

HOT const struct specific *specific_at(u64 offset)
{
	return (const struct specific *)(own_descriptor() + offset);
}

/* Asks the interpreter for the thread's state. Once a stack has made sense, it notes which key of pthread_setspecific
 * holds the state, since the interpreter's own way to it leads through five more pages. */
static COLD u64 ask_for_python_state(const struct python_layout *layout)
{
	u64 state = FOREIGN(PyGILState_GetThisThreadState);

	if (!state || !(is_layout_proven || has_sensible_stack(layout, state)))
		return 0;
	is_layout_proven = true;
	for (u64 key = 0, offset = KEYS_OFFSET; key < FIRST_KEYS; key++, offset += sizeof(struct specific)) {
		if (specific_at(offset)->value == state) {
			STORE(process.python_key, specific_at(offset)->sequence << 16 | offset);
			break;
		}
	}
	return state;
}

/* The innermost frame of this thread, or 0. At its end the interpreter frees the states of daemon threads, though not
 * their frames, and it says beforehand that it is no longer initialised. */
HOT u64 own_python_frame(const struct python_layout *layout)
{
	u64 key = LOAD(process.python_key), state, found;
	const struct specific *specific = specific_at((u16)key);

	if (unlikely(!Py_IsInitialized || !(int)FOREIGN(Py_IsInitialized)))
		return 0;
	/* A thread that has never had a state has a sequence of 0. */
	if (likely(key && (specific->sequence == key >> 16 || !specific->sequence)))
		state = specific->value;
	else
		state = PyGILState_GetThisThreadState ? ask_for_python_state(layout) : 0;
	if (!state || python_word(state + layout->thread_id) != own_descriptor())
		return 0;
	found = python_word(state + layout->frame);
	if (!found || !(int)FOREIGN(Py_IsInitialized))
		return 0;
	return layout->inner_frame == NO_FIELD ? found : python_word(found + layout->inner_frame);
}

static BESIDE_WRAPPER void record_python_stack(const struct site *site, struct slot *slot, u64 time)
{
	const struct python_layout *layout = (const struct python_layout *)((const u8 *)site - site->image_offset + PYTHON_LAYOUT);
	u64 innermost = own_python_frame(layout), at = innermost, seed, token;
	struct python_frame frame;
	struct record *record;

	if (!innermost)
		return;
	/* Records are ordered only within a thread, so each thread describes its own frames. */
	token = seed = mix(mix(0, process.generation), slot->tid);
	for (int count = 0; at && count < MAX_PYTHON_FRAMES; count++) {
		at = read_python_frame(layout, at, seed, &frame);
		token = mix(token, frame.key + frame.flags);
	}
	token |= 1;
	if (unlikely(*known_slot(token) != token))
		return record_new_python_stack(layout, innermost, seed, token, slot, time);
	record = begin_aside(slot, sizeof(*record) + sizeof(token));
	if (likely(record)) {
		record->body[0] = token;
		complete(record, time, (union head){ .kind = PYTHON_TOKEN, .bytes = sizeof(*record) + sizeof(token) });
	}
}
