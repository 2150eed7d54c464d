/* The producer of a live session's hardware trace: the one event of kind EVENT_AUX, the members of its group,
 * and on each CPU a ring and an AUX area (the buffer that the processor writes the trace to). live.c opens
 * and switches the events, and live_read.c reads them.
 *
 * Intel PT becomes `branch` lines, and any other trace `aux` lines. Intel PT's events run on perf's default
 * clock, and their times are converted here. Task names and mappings come from the session's side-band,
 * through the pipeline. Under a recorder the areas overwrite their oldest bytes, and only a snapshot reads
 * them. */
#pragma once

#include "capture/event_table.h"
#include "producer/hwtrace/aux_ring.h"
#include "producer/hwtrace/aux_sink.h"
#include "producer/hwtrace/perf_clock.h"

#include <pthread.h>

/* In place of an event's index: a dummy event that records context switches. The trace's own event could, but
 * would miss those that happen while a pause, a snapshot or a full area has it disabled. */
#define HWTRACE_SWITCH_EVENT UINT32_MAX

struct hwtrace_cpu {
	struct aux_ring *ring;
	int fd;	       /* of the event that the ring belongs to */
	uint64_t base; /* is added to the area's offsets, to continue those of the area it replaced */
	bool was_read;
	bool stopped;	   /* the kernel disabled the events; they are enabled again once the area is read */
	uint64_t last_cut; /* the offset of the last break that was reported, plus 1 */
};

struct hwtrace {
	struct producer producer;
	struct producer_plan plan;
	uint32_t leader; /* the trace's index among the plan's events */
	char pmu[32];
	bool decodes; /* the trace becomes `branch` lines */
	struct aux_setup setup;
	struct aux_sink *sink; /* NULL under a recorder */
	struct switch_log *switches;
	struct perf_clock clock;
	char *filter;		 /* the address filter as the kernel takes it; NULL until the first `open` */
	bool restarted;		 /* see `take_restart` in pipeline/producer.h */
	uint64_t adopted_at;	 /* context switches before this time were lost with the last worker */
	bool restart_unreported; /* the next drain writes a `lost` line for that */
	uint64_t members_missed_at; /* if not 0, the next drain reports that a task may lack group members */

	struct event_table events;
	struct hwtrace_cpu *cpus;
	size_t cpu_count, cpu_room;
	uint64_t next_base;

	pthread_mutex_t lock; /* held to switch the events, so that a reader cannot undo a pause */
	bool enabled;
};

/* These are `drain` and `snapshot` of pipeline/producer.h. A snapshot stops the trace while it copies. */
bool hwtrace_drain(struct producer *producer, struct pipeline *pipeline, uint64_t until);
struct producer_snapshot *hwtrace_snapshot(struct producer *producer, uint64_t from, uint64_t until);
