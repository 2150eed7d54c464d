/* The stages between a source and the output: decode, enrich, encode, analyze. Live sessions, snapshots and
 * replays all go through it. It is synchronous, and belongs to one thread at a time. */
#pragma once

#include "decode/secrets.h"
#include "enrich/tasks.h"
#include "source/source.h"
#include "stream/output.h"

struct analysis;
struct call_filters;
struct cgroup;
struct cgroups;
struct durable;
struct encoder;
struct loss_log;
struct masking;
struct record;
struct sample;
struct stacks;
struct thinning;

/* It owns its stages, also those that are set after `pipeline_init`. */
struct pipeline {
	struct output *output;
	struct tasks *tasks;
	struct encoder *encoder;
	struct masking *masking;	    /* or NULL */
	struct cgroups *cgroups;	    /* or NULL */
	struct stacks *stacks;		    /* or NULL */
	struct analysis *analysis;	    /* or NULL */
	struct call_filters *filters;	    /* or NULL */
	struct thinning *thinning;	    /* or NULL */
	struct loss_log *losses;	    /* a recorder's, in `durable`; or NULL */
	struct durable *durable;	    /* borrowed */
	struct traced_event *const *events; /* borrowed */
	size_t event_count;
	struct task caller;   /* the task of the last `syscall:` sample */
	bool shares_stages;   /* it is a snapshot's, and owns only `output` */
	uint64_t records;     /* bit N is set if records of type N become lines */
	bool quiet;	      /* samples are counted and analysed, but become no lines */
	const bool *hidden;   /* by an event's index: the same for that event alone; or NULL */
	const bool *of_spans; /* see `kernel_replaced_events` */
	bool follows_threads; /* the session traces live threads, rather than CPUs, a cgroup or a recording */
	bool follows_set_id; /* its events stay with a task that runs a set-id program; its side-band does not
			      */
	bool global_tids;    /* tids are those of the first pid namespace, as in tracepoints */

	/* Says whether a pid is the daemon's or the client's, whose samples are left out. May be NULL. */
	bool (*is_own)(void *context, int32_t pid, uint64_t ts);
	/* Says whether a cgroup's samples belong to the session. NULL if the kernel filters by cgroup. */
	bool (*is_targeted)(void *context, const struct cgroup *cgroup);
	/* Is told of each FORK and EXIT record of a process. It is set if `is_own` is. */
	void (*process_changed)(void *context, const struct record *record);
	/* Are told of each MMAP2 and each FORK record. May be NULL. */
	void (*mapped)(void *context, const struct record *record);
	void (*forked)(void *context, const struct record *record);
	void *context;
};

struct pipeline_setup {
	struct output *output; /* is taken over; NULL counts as a lack of memory */
	struct durable *durable;
	enum tasks_mode tasks_mode;	/* TASKS_HISTORY, a recorder's, also keeps a log of losses */
	uint64_t show;			/* the PERF_SAMPLE_* fields that lines show */
	bool live_cgroups, live_stacks; /* name the cgroups, and resolve the stacks, of this host */
	bool hides_kernel_addresses;
	bool shows_secrets;
	struct secret_patterns secret_patterns;
	struct traced_event *const *events;
	size_t event_count;
};

/* Makes the stages, and leaves the other members as they are. Returns 0 or -ENOMEM. In both cases, call
 * `pipeline_release` later; that also accepts a zeroed pipeline. */
int pipeline_init(struct pipeline *pipeline, const struct pipeline_setup *setup);
void pipeline_release(struct pipeline *pipeline);

/* Makes a pipeline that writes a snapshot's samples to `fd`. It shares the task names, cgroups, stacks and
 * encoder of `live`, and analyses nothing: metrics and triggers have seen these samples before. */
int pipeline_init_snapshot(struct pipeline *pipeline, const struct pipeline *live, int fd);

/* Handles one record. LOST and LOST_SAMPLES records become `lost` lines, so a source that counts its losses
 * in another way must not pass them in. */
void pipeline_feed(struct pipeline *pipeline, const struct source_record *record);

/* Handles a sample that a producer has made itself, and that has no stack. */
void pipeline_feed_sample(struct pipeline *pipeline, const struct sample *sample);
/* The same, with the stack of `stacked`. */
void pipeline_feed_with_stack(struct pipeline *pipeline, const struct sample *sample,
			      const struct sample *stacked);

/* Counts calls that the BPF programs have thinned out between two times. `key` is their allowance's. */
void pipeline_count_thinned(struct pipeline *pipeline, uint64_t key, uint64_t count, uint64_t from,
			    uint64_t until);

/* Reports samples that are missing, and tells the stages that need to know. */
void pipeline_lost(struct pipeline *pipeline, const struct loss *loss);
/* A part of the target is untraced from `ts` on. `tid` is the task, or 0 where that is not known. */
void pipeline_lost_target(struct pipeline *pipeline, uint64_t ts, int32_t tid, const char *reason);

/* Tells the stages that side-band records (forks, exits, names, mappings) were lost between two times. It
 * writes no line. */
void pipeline_lost_side_band(struct pipeline *pipeline, uint64_t from, uint64_t until);

/* The kernel detaches our events from a task that runs a set-id program, and only side-band records show
 * that. Call this when some were dropped after `from`. If the session traces threads, it writes a `lost`
 * line, because such a task may have left unnoticed. */
void pipeline_doubt_execs(struct pipeline *pipeline, uint64_t from);

/* Reports a record as lost in the decoder. */
void pipeline_skip(struct pipeline *pipeline, const struct source_record *record, const char *reason);
