/* The stages between a source and the output: decode, enrich, analyze, encode. Live sessions, snapshots and
 * replays all go through it. It is synchronous, and belongs to one thread at a time. */
#pragma once

#include "source/source.h"
#include "stream/output.h"

struct analysis;
struct cgroup;
struct cgroups;
struct durable;
struct encoder;
struct loss_log;
struct stacks;
struct tasks;

/* It borrows all of these. */
struct pipeline {
	struct output *output;
	struct tasks *tasks;
	struct encoder *encoder;
	struct cgroups *cgroups;   /* or NULL */
	struct stacks *stacks;	   /* or NULL */
	struct analysis *analysis; /* or NULL */
	struct loss_log *losses;   /* a recorder's, in `durable`; or NULL */
	struct durable *durable;
	uint64_t records;     /* the record types that become lines, as bits */
	bool quiet;	      /* samples are counted and analysed, but become no lines */
	bool follows_threads; /* its events are on running threads of this host */
	bool global_tids;     /* tids are those of the first pid namespace, as in tracepoints */

	/* Says whether a pid is the daemon's or the client's. May be NULL. */
	bool (*is_own)(void *context, int32_t pid, uint64_t ts);
	/* Says whether a cgroup's samples belong to the session. NULL where the kernel has seen to that. */
	bool (*is_targeted)(void *context, const struct cgroup *cgroup);
	void *context;
};

/* Handles one record. LOST and LOST_SAMPLES records become `lost` lines, so a source that accounts for loss
 * by other means keeps them to itself. */
void pipeline_feed(struct pipeline *pipeline, const struct source_record *record);

/* Reports samples that are missing, and tells the stages that need to know. */
void pipeline_lost(struct pipeline *pipeline, const struct loss *loss);

/* The same for side-band records that went missing between two times. It writes no line. */
void pipeline_lost_side_band(struct pipeline *pipeline, uint64_t from, uint64_t until);

/* Side-band records are the only evidence that the kernel took its events off a task. Where that can happen,
 * this tells that some were dropped after `from`, so that samples may be missing from then on. */
void pipeline_doubt_execs(struct pipeline *pipeline, uint64_t from);

/* Reports a record as lost in the decoder. */
void pipeline_skip(struct pipeline *pipeline, const struct source_record *record, const char *reason);
