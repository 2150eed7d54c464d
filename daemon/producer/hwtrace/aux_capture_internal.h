/* The inside of a `struct aux_capture`, shared by the file that opens its events and the one that reads them.
 */
#pragma once

#include "producer/hwtrace/aux_capture.h"
#include "producer/hwtrace/aux_ring.h"
#include "producer/hwtrace/aux_sink.h"
#include "producer/hwtrace/perf_clock.h"

#include <pthread.h>

#define AUX_SWITCHES_KEPT 16384
/* In place of an event's index: a dummy event that records context switches. The trace's own event could, but
 * would miss those that happen while a pause, a snapshot or a full area has it disabled. */
#define AUX_SWITCH_EVENT UINT32_MAX

struct aux_event {
	uint32_t handle, event;
	int fd, cpu;
	uint64_t id;
};

struct aux_cpu {
	struct aux_ring *ring;
	int fd;	       /* of the event that the ring belongs to */
	uint64_t base; /* is added to its offsets, so that they go on from those of the area that it replaced
			*/
	bool was_read;
	bool stopped;	   /* the kernel disabled events, which are enabled again once the area is read */
	uint64_t last_cut; /* the offset of the last break that was reported, plus 1 */
};

struct aux_capture {
	struct capture_plan plan;
	uint32_t leader; /* among the plan's events */
	struct aux_setup setup;
	struct aux_sink *sink; /* NULL under a recorder */
	struct switch_log *running;
	struct perf_clock clock;
	char trace[32];
	char *filter;	  /* as the kernel takes it, once it was needed */
	bool was_adopted; /* and that loss is still to be reported */
	bool restarted;
	uint64_t adopted; /* when; the switches before that went with the last worker */

	struct aux_cpu *cpus;
	size_t cpu_count;
	uint64_t next_base;

	pthread_mutex_t lock; /* for the rest */
	struct aux_event *events;
	size_t event_count;
	bool enabled;
};

/* Enables or disables the events of one CPU, or with -1 of all. The caller holds the lock. */
void aux_capture_control(const struct aux_capture *aux, int cpu, bool enable);

uint64_t aux_capture_time_of(const void *clock, uint64_t tsc);
