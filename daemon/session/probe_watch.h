/* Keeps a session's user probes on the files that its target runs, as upgrades and containers bring new ones.
 *
 * The kernel ties a probe to a file, and arms no site that is added to an event in use. So each file gets an
 * event of its own in tracefs, whose samples count as those of the one event that the user named. */
#pragma once

#include <stdbool.h>

struct record;
struct tracer;

enum probe_watch_result {
	PROBE_WATCH_DONE,
	PROBE_WATCH_NEW_CGROUP, /* nothing was done; call `targets_reopen` first */
};

/* Looks once, probes each new file, and marks the time since the last look with a `lost` line. In a session
 * that is `ending` it only does the latter. It blocks, and commits. */
enum probe_watch_result probe_watch_look(struct tracer *tracer, bool ending);

/* For `pipeline.mapped`. If the file should have a probe and has none, it sets `control.probes_missed`. */
void probe_watch_mapped(void *context, const struct record *record);

/* Writes the `lost` line for that, if one is still owed. The caller commits. */
void probe_watch_report_missed(struct tracer *tracer);

/* For `pipeline.forked`. It writes a `lost` line for the first task that may lose its probes. */
void probe_watch_forked(void *context, const struct record *record);
