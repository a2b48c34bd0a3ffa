/* Records the calling thread's Python stack, one record for each frame. A frame is described only the first time. */
#pragma once

typedef __u8 u8;
typedef __u32 u32;
typedef __u64 u64;

static __always_inline u64 python_word(u64 address)
{
	u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

#include "../python/frames.h"

/* `seed` differs for each program that the process runs. */
struct interpreter {
	struct python_layout layout;
	u64 seed;
};

/* By pid. User space fills it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, struct interpreter);
} interpreters SEC(".maps");

/* The keys of the frames that have been described. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, __u64);
	__type(value, __u8);
} python_keys SEC(".maps");

/* One that DEFINES is followed by room for the two names, and then by the line table. */
struct python_frame_entry {
	struct header header;
	struct python_frame_record frame;
};

struct python_stack_entry {
	struct header header;
	struct python_stack_record stack;
};

enum { SHORT_TABLE_BYTES = 2048, NAMES_BYTES = MAX_FILE_BYTES + MAX_NAME_BYTES };

static __always_inline bool submit_python_frame(const struct python_frame_entry *head, const struct python_frame *frame,
						const u64 table_room)
{
	struct python_frame_entry *entry =
		bpf_ringbuf_reserve(&records, sizeof(*entry) + (table_room ? NAMES_BYTES + table_room : 0), 0);
	const u32 *lens = head->frame.lens;
	char *parts;

	if (!entry)
		return 0;
	*entry = *head;
	parts = (char *)(entry + 1);
	if (table_room && !(copy_up_to(MAX_FILE_BYTES, parts, frame->file, lens[0]) &&
			    copy_up_to(MAX_NAME_BYTES, parts + MAX_FILE_BYTES, frame->name, lens[1]) &&
			    (!lens[2] || copy_up_to(table_room, parts + NAMES_BYTES, frame->line_table + BYTES_DATA, lens[2])))) {
		bpf_ringbuf_discard(entry, BPF_RB_NO_WAKEUP);
		return 0;
	}
	submit(entry);
	return 1;
}

enum { FRAME_NOT_RECORDED = 1 };

/* Returns the frame's caller. The function is global, so that the verifier checks it once and not for each frame. */
__noinline u64 record_python_frame(u64 at, u64 time)
{
	struct thread *thread = bpf_task_storage_get(&threads, bpf_get_current_task_btf(), 0, 0);
	struct interpreter *interpreter = thread ? bpf_map_lookup_elem(&interpreters, &thread->ids.pid) : 0;
	struct python_frame_entry head = {};
	struct python_frame frame = {};
	u8 yes = 1;

	if (!thread || !interpreter)
		return FRAME_NOT_RECORDED;
	at = read_python_frame(&interpreter->layout, at, interpreter->seed, &frame);
	fill_header(&head.header, thread, PYTHON_FRAME, 0, time);
	head.frame = (struct python_frame_record){ frame.key, frame.first_line, frame.offset, {}, interpreter->layout.minor, frame.flags };
	if (!frame.key || bpf_map_lookup_elem(&python_keys, &frame.key))
		return submit_python_frame(&head, &frame, 0) ? at : FRAME_NOT_RECORDED;

	head.frame.flags |= DEFINES;
	measure_python_frame(&interpreter->layout, &frame, head.frame.lens);
	if (head.frame.lens[2] <= SHORT_TABLE_BYTES ? !submit_python_frame(&head, &frame, SHORT_TABLE_BYTES) :
						      !(has_room_for_python() && submit_python_frame(&head, &frame, MAX_TABLE_BYTES)))
		return FRAME_NOT_RECORDED;
	bpf_map_update_elem(&python_keys, &frame.key, &yes, BPF_ANY);
	return at;
}

/* CPython keeps each thread's state under one of the first keys of pthread_setspecific, and the state names its thread. */
__noinline u64 find_python_state(u64 thread_pointer, u64 thread_id_offset)
{
	for (u64 key = 0; key < FIRST_KEYS; key++) {
		u64 value = python_word(thread_pointer + KEYS_OFFSET + 16 * key + 8);

		if (value && python_word(value + thread_id_offset) == thread_pointer)
			return value;
	}
	return 0;
}

static __always_inline void record_python_stack(const struct thread *thread, const struct interpreter *interpreter, u64 time)
{
	u64 thread_pointer = own_descriptor();
	u64 state = find_python_state(thread_pointer, interpreter->layout.thread_id);
	u64 at = state && has_room_for_python() ? innermost_python_frame(&interpreter->layout, state) : 0;
	struct python_stack_entry *entry;
	u32 frames = 0;

	for (; at > FRAME_NOT_RECORDED && frames < MAX_PYTHON_FRAMES; frames++)
		at = record_python_frame(at, time);
	if (!frames || at == FRAME_NOT_RECORDED)
		return;
	entry = bpf_ringbuf_reserve(&records, sizeof(*entry), 0);
	if (!entry)
		return;
	fill_header(&entry->header, thread, PYTHON_STACK, 0, time);
	entry->stack = (struct python_stack_record){ 0, thread_pointer, frames, interpreter->layout.minor, at != 0 };
	submit(entry);
}
