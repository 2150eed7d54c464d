/* What a session learns of its probed files between two looks: that one is being overwritten, or that the
 * target runs one that has no probe. session/probe_watch.c acts on both. */
#pragma once

#include "catalog/catalog.h"

struct probe_alarms;
struct record;
struct target_file;

/* `defs` is borrowed. Returns NULL for lack of memory. */
struct probe_alarms *probe_alarms_new(const struct event_def *defs, size_t count);
void probe_alarms_free(struct probe_alarms *alarms);

/* Readable from a write to a watched file until `probe_alarms_read`. It is -1 if inotify refused. */
int probe_alarms_fd(const struct probe_alarms *alarms);

/* Watches a file that the path of `def` means. */
void probe_alarms_watch(struct probe_alarms *alarms, const struct event_def *def,
			const struct target_file *file);

/* Takes in the writes since the last call, and forgets those that are older than `quiet_ns`. Returns whether
 * any is left. */
bool probe_alarms_read(struct probe_alarms *alarms, uint64_t quiet_ns);
/* Notes a write that was found in another way. */
void probe_alarms_set_written(struct probe_alarms *alarms, const struct file_stamp *stamp);
bool probe_alarms_is_written(const struct probe_alarms *alarms, const struct file_stamp *stamp);

/* Whether an MMAP2 record is of a file that a probe's path means, and that the probe does not know. */
bool probe_alarms_is_unprobed(const struct probe_alarms *alarms, const struct record *mapping);
