/* The members that each processor's `struct frame` has for calls.h and markers.h, between its saved registers. */
#pragma once

#define CALL_STATE \
	struct frame *self; /* while the call is in flight */ \
	u64 time, outs[2]; \
	u64 generation; \
	u32 serial; \
	/* For a call that gets a marker: its context's cells, by their index and the device's address, and its stream. */ \
	u32 context; \
	u64 device_cells, stream
