/* A live session's hardware trace: the one event of kind EVENT_AUX, the members of its group, and a ring and
 * an AUX area on each CPU.
 *
 * These events run on perf's default clock, and their times are converted here. Names and mappings come from
 * the session's own side-band, through the pipeline, which must have `stacks`. Intel PT becomes `branch`
 * lines and any other trace `aux` lines. Under a recorder the areas overwrite, and only a snapshot reads
 * them.
 *
 * Calls block. One thread at a time uses it, except that `aux_capture_switch` may run beside reading. */
#pragma once

#include "pipeline/pipeline.h"
#include "producer/perf/capture.h"

struct aux_capture;

/* What it locks on each CPU and what it may hold on the heap for that CPU, for the budget. */
uint64_t aux_capture_locked_size(const struct spec *spec);
uint64_t aux_capture_memory_size(const struct spec *spec);

/* Gives NULL, and succeeds, for a plan without such an event. It copies `plan` and opens nothing. */
int aux_capture_new(const struct capture_plan *plan, struct aux_capture **aux, struct error *error);

/* Closes this worker's copies; releasing the session makes the keeper let go of its own. Accepts NULL. */
void aux_capture_free(struct aux_capture *aux);

/* Takes over a descriptor with the role HELD_AUX. The next drain reports the restart as a loss. */
int aux_capture_adopt(struct aux_capture *aux, const struct keeper_item *item);

/* Like `capture_open_events`: returns 1, 0 if the thread has exited, or -1. Open the side-band first. */
int aux_capture_open_target(struct aux_capture *aux, const struct capture_target *target,
			    const struct cpu_set *cpus, bool enabled, struct error *error);

/* Closes the events on these CPUs, before they are opened there anew: after hotplug, or for a new cgroup. */
void aux_capture_close(struct aux_capture *aux, const struct cpu_set *cpus);

size_t aux_capture_descriptors(const struct aux_capture *aux);
void aux_capture_switch(struct aux_capture *aux, bool enabled);

/* Whether the trace has been enabled again, after a snapshot or a full area, since this was last asked. */
bool aux_capture_take_restart(struct aux_capture *aux);

/* Call it in every pass, once the pipeline has had the side-band up to `until`; with UINT64_MAX after the
 * events were disabled for good. It writes a few thousand lines at most, and returns whether more are due. */
bool aux_capture_drain(struct aux_capture *aux, struct pipeline *pipeline, uint64_t until);

/* For a recorder: copies what the areas hold now, which stops the trace for that long. Returns NULL for lack
 * of memory. The copy stands alone, so any thread may then write it out. It gives the branches between
 * `from` and `until`. */
struct aux_snapshot *aux_capture_snapshot(struct aux_capture *aux, uint64_t from, uint64_t until);

/* The time from which it has the whole trace of every CPU, or 0 where nothing is known to be missing. */
uint64_t aux_snapshot_complete_from(const struct aux_snapshot *snapshot);

/* Like `aux_capture_drain`. Call it before each sample of the snapshot with that sample's time, or just at
 * the end with UINT64_MAX, until it returns false. */
bool aux_snapshot_write(struct aux_snapshot *snapshot, struct pipeline *pipeline, uint64_t until);

/* Begins to write again, and leaves out what is before `from`. After a failure it can only be freed. */
int aux_snapshot_rewind(struct aux_snapshot *snapshot, uint64_t from);
void aux_snapshot_free(struct aux_snapshot *snapshot);
