/* A live session's real drain, pipeline and backlog, over rings that a simulated kernel fills.
 *
 * Its one event has the format of syscalls:sys_enter_lseek, and each sample's `offset` is the number it was
 * given. The functions abort where the machine fails them. */
#pragma once

#include "capture/drain.h"
#include "stream/backlog.h"

#define RING_RIG_SAMPLE_BYTES 96 /* without padding */

struct simulated_cpu {
	struct capture_ring samples, side_band;
	uint64_t lost, unannounced;
};

struct ring_rig {
	int cpu_count, state_fd, backlog_fd;
	uint64_t backlog_bytes;
	bool counts_lost; /* as Linux 6.0 and later do */
	struct simulated_cpu *cpus;
	struct traced_event *event, *side_band;
	struct id_table ids;

	/* A worker's own. */
	struct durable *durable;
	struct backlog *backlog;
	struct pipeline pipeline;
	struct drain *drain;
};

struct ring_rig *ring_rig_new(int cpus, uint64_t ring_bytes, uint64_t backlog_bytes);
void ring_rig_free(struct ring_rig *rig);

/* Drops all that the worker had, uncommitted changes included, and goes on as the next one. */
void ring_rig_restart(struct ring_rig *rig, bool after_crash);

/* As the kernel does, it returns false, and counts a loss, where the ring is full. `padding` is up to 64
 * words. */
bool ring_rig_sample(struct ring_rig *rig, int cpu, uint64_t ts, int32_t tid, uint64_t number,
		     unsigned int padding);
void ring_rig_rename(struct ring_rig *rig, int cpu, uint64_t ts, int32_t tid, const char *name);

/* Runs passes until the rings are empty. */
void ring_rig_drain(struct ring_rig *rig);
