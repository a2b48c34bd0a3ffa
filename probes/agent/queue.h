/* Each thread's queue of records: a chain of blocks, which come from a pool that the process's threads share.
 *
 * A record is begun by moving the thread's cursor past it, and completed by writing its first word. A signal handler
 * that makes a call in between therefore writes after it, and needs no lock. */
#pragma once

enum { BLOCK_WORDS = BLOCK_BYTES / 8, NO_BLOCK = -1u };

/* The recorder was the last to touch a block, perhaps on another core, so this much is fetched ahead. */
enum { PREFETCHED_BYTES = 1024 };

static unsigned exit_key;
static bool has_exit_key;

/* The program can overwrite the region by mistake, so a block's number is checked before it is used. */
static u32 take_block(const struct slot *slot)
{
	struct region *region = process.region;
	u32 block;

	for (;;) {
		u64 reused = LOAD(region->reused);

		if (reused >= LOAD(region->freed)) {
			block = LOAD(region->touched) < process.block_count ? ADD(region->touched, 1) : NO_BLOCK;
			break;
		}
		block = region->free_list[reused % process.block_count];
		if (REPLACE(region->reused, reused, reused + 1))
			break;
	}
	if (block >= process.block_count)
		return NO_BLOCK;
	for (int at = 0; at < PREFETCHED_BYTES; at += 64)
		prefetch_for_writing(process.blocks + (u64)block * BLOCK_BYTES + at);
	*(u64 *)(process.blocks + (u64)block * BLOCK_BYTES) = slot - region->slots + 1;
	return block;
}

static COLD u32 take_further_block(const struct slot *slot)
{
	struct region *region = process.region;
	u32 block;

	if (!LOAD(region->heartbeat))
		process.generation = 0;
	if (LOAD(region->waiting) >= region->max_waiting)
		return NO_BLOCK;
	block = take_block(slot);
	if (block != NO_BLOCK)
		ADD(region->waiting, 1);
	return block;
}

HOT u64 *word_at(u32 position)
{
	return (u64 *)process.blocks + position;
}

/* Whether a record fits after the cursor, with a word to spare for the link to the next block. */
HOT bool has_room(union cursor cursor, u32 bytes)
{
	return cursor.position % BLOCK_WORDS + bytes / 8 < BLOCK_WORDS && cursor.position < process.block_words;
}

/* Moves the cursor to a new block, if there is one. */
static COLD bool grow(struct slot *slot)
{
	u32 block = take_further_block(slot);
	union cursor from, to;

	if (block == NO_BLOCK)
		return false;
	do {
		to.word = from.word = LOAD(slot->cursor);
		to.position = block * BLOCK_WORDS + 1;
	} while (!replace_own(&slot->cursor, from.word, to.word));
	if (has_room(from, 0))
		STORE(*word_at(from.position), (u64)block << 32 | NEXT_BLOCK);
	return true;
}

/* The record that has just been begun at `cursor`. */
HOT struct record *record_at(const struct slot *slot, union cursor cursor)
{
	struct record *record = (struct record *)word_at(cursor.position);

	record->lost = slot->lost;
	prefetch_for_writing((u8 *)record + PREFETCHED_BYTES);
	return record;
}

enum begun { BEGUN, DROPPED, INTERRUPTED };

/* Begins a record of `bytes` and sets the thread's depth, unless the cursor has moved since it was read as `from`. */
HOT enum begun begin_record(struct slot *slot, union cursor from, u32 bytes, u32 depth, struct record **record)
{
	union cursor to = from;

	to.depth = depth;
	if (unlikely(!has_room(from, bytes))) {
		if (grow(slot) || !replace_own(&slot->cursor, from.word, to.word))
			return INTERRUPTED;
		return DROPPED;
	}
	to.position += bytes / 8;
	to.serial++;
	if (unlikely(!replace_own(&slot->cursor, from.word, to.word)))
		return INTERRUPTED;
	*record = record_at(slot, from);
	return BEGUN;
}

HOT void complete(struct record *record, u64 time, union head head)
{
	record->time = time;
	STORE(record->head.word, head.word);
}

/* Begins a record that leaves the depth as it is. Null if there is no room. */
HOT struct record *begin_aside(struct slot *slot, u32 bytes)
{
	for (;;) {
		union cursor cursor = { LOAD(slot->cursor) };
		struct record *record = NULL;

		if (begin_record(slot, cursor, bytes, cursor.depth, &record) != INTERRUPTED)
			return record;
	}
}

/* Writes a record that has `len` more bytes in its parts. These use the first quarter of the buffer only, and so never
 * crowd out a call. */
static bool record_long(struct slot *slot, u8 kind, const void *start, u32 start_len, u64 len, u64 time)
{
	const struct region *region = process.region;
	u32 bytes = sizeof(struct record) + start_len + sizeof(len);
	struct record *record;

	if (LOAD(region->waiting) + len / BLOCK_BYTES + 1 > region->max_waiting / 4 || !(record = begin_aside(slot, bytes)))
		return false;
	copy(record->body, start, start_len);
	record->body[start_len / 8] = len;
	complete(record, time, (union head){ .kind = kind, .bytes = bytes });
	return true;
}

/* The last part is padded to whole words. */
static bool record_parts(struct slot *slot, u64 from, u64 left, u64 time)
{
	for (u64 len; left; from += len, left -= len) {
		u32 bytes = sizeof(struct record) + whole_words(len = left < BLOCK_BYTES / 8 ? left : BLOCK_BYTES / 8);
		struct record *record = begin_aside(slot, bytes);

		if (!record)
			return false;
		copy(record->body, (void *)from, len);
		complete(record, time, (union head){ .kind = PART, .bytes = bytes });
	}
	return true;
}

/* Signals are blocked while a thread takes or leaves its slot. */
static u64 block_signals(void)
{
	u64 all = -1, before = 0;

	SYS(rt_sigprocmask, SIG_BLOCK, &all, &before, sizeof(all));
	return before;
}

static void restore_signals(u64 mask)
{
	SYS(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

static struct slot *claim_slot(struct region *region)
{
	for (u32 index = 0; index < MAX_THREADS; index++) {
		struct slot *slot = &region->slots[index];
		u32 used;

		if (LOAD(slot->state) != SLOT_FREE || !REPLACE(slot->state, SLOT_FREE, SLOT_CLAIMED))
			continue;
		slot->first_block = take_block(slot);
		if (slot->first_block == NO_BLOCK) {
			STORE(slot->state, SLOT_FREE);
			return NULL;
		}
		slot->cursor = slot->first_block * BLOCK_WORDS + 1;
		slot->tid = SYS(gettid);
		slot->lost = 0;
		STORE(slot->state, SLOT_LIVE);
		while ((used = LOAD(region->slots_used)) <= index && !REPLACE(region->slots_used, used, index + 1))
			;
		return slot;
	}
	return NULL;
}

/* A thread's first call takes a slot. A child of vfork runs on its parent's thread, and must not take one for it. */
static COLD struct slot *open_queue(u32 records)
{
	struct slot *slot;
	u64 mask;

	if (!process.generation || SYS(getpid) != process.own_pid)
		return NULL;
	mask = block_signals();
	slot = thread.generation == process.generation ? thread.slot : claim_slot(process.region);
	if (slot) {
		/* glibc puts a thread's descriptor at the top of its stack. */
		if (!thread.stack_end)
			thread.stack_start = thread.stack_end = thread.is_first ? (u64)__libc_stack_end : thread_pointer();
		thread.slot = slot;
		thread.generation = process.generation;
		if (has_exit_key)
			FOREIGN(pthread_setspecific, exit_key, 1);
	} else {
		ADD(process.region->unattributed, records);
	}
	restore_signals(mask);
	return slot;
}

HOT bool has_queue(void)
{
	return likely(thread.generation == process.generation);
}

/* The C library runs each destructor again for as long as it sets a value. This one waits for the second round, since
 * the runtime's own destructors make calls. */
static void on_thread_exit(void *round)
{
	struct slot *slot = thread.slot;
	u64 mask;

	if (round == (void *)1) {
		pthread_setspecific(exit_key, (void *)2);
		return;
	}
	mask = block_signals();
	if (has_queue()) {
		union cursor cursor = { slot->cursor };

		thread.generation = -1;
		SYS(prctl, PR_GET_NAME, slot->name);
		/* Like a link, it takes the spare word, and so always fits. The time is in the slot. */
		slot->ended = ticks();
		STORE(process.only_slot, NULL);
		if (has_room(cursor, 0))
			STORE(*word_at(cursor.position), THREAD_EXIT);
	}
	restore_signals(mask);
}
