/* The inside of a `struct capture`, shared by the file that opens events and the one that keeps them. */
#pragma once

#include "producer/perf/capture.h"

#define RETIRED_MAX 16384U
#define SIDE_BAND_EVENT UINT32_MAX

/* What a descriptor is for. It is also its keeper tag. */
struct held_tag {
	uint32_t role;
	uint16_t ring_kind;
	uint8_t newborn;
	uint8_t member; /* of a group: it is always enabled, and runs whenever its leader does */
	uint32_t event; /* its index, or SIDE_BAND_EVENT */
	int32_t cpu, root;
	uint32_t generation;
};

struct held {
	struct held_tag tag;
	uint32_t handle;
	int fd;
	uint64_t id;
	size_t next_in_ring;
};

struct capture_state {
	/* By CPU + 1. Events count only if theirs matches, so one store replaces all of a CPU's. */
	uint32_t generations[CPU_SET_MAX + 1];
	struct ring_book books[CPU_SET_MAX][RING_KINDS];
	/* Rings still hold records of events that were replaced. */
	uint64_t retired_count;
	struct retired {
		uint64_t id;
		uint32_t event;
	} retired[RETIRED_MAX];
};

struct capture {
	struct capture_plan plan;
	struct durable *durable;
	struct capture_state *state;
	struct bindings bindings;
	struct held *held;
	size_t held_count, held_room;
	size_t first_running; /* the threads of the entries before it have exited */
	struct capture_ring **rings;
	size_t ring_count;
	struct capture_ring *by_cpu[CPU_SET_MAX][RING_KINDS];
};

/* Takes over the item's descriptor, also when it fails, and maps it if it is a ring's. */
int capture_hold(struct capture *capture, const struct keeper_item *item);
