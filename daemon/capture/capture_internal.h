/* The inside of a `struct capture`, shared by the file that opens events and the one that keeps them. */
#pragma once

#include "capture/capture.h"

#define RETIRED_MAX 16384U
#define SIDE_BAND_EVENT UINT32_MAX

struct capture_state {
	/* Indexed by CPU + 1; index 0 is for events that follow a thread to any CPU. An event is current if
	 * its tag has this generation, and a candidate has the next. So one increment replaces all events of
	 * a CPU. */
	uint32_t generations[CPU_SET_MAX + 1];
	struct ring_state ring_states[CPU_SET_MAX][RING_KINDS];
	/* The ids of replaced events, whose records may still be in the rings. The oldest are overwritten. */
	uint64_t retired_count;
	struct retired {
		uint64_t id;
		uint32_t event;
	} retired[RETIRED_MAX];
};

struct capture {
	struct capture_setup setup;
	const struct producer_plan *plan;
	struct capture_state *state;
	struct id_table ids;
	struct event_table events;
	size_t first_running; /* the threads of the events before it have exited */
	struct capture_ring **rings;
	size_t ring_count;
	struct capture_ring *by_cpu[CPU_SET_MAX][RING_KINDS];
};

/* Maps the ring of the table's last item. On failure it closes that event, and returns a negative errno. */
int capture_map_ring(struct capture *capture);
