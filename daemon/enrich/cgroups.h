/* The cgroup, systemd unit and container that a sample ran in, also when they are gone by now. */
#pragma once

#include "decode/record.h"
#include "decode/sample.h"
#include "enrich/sample_context.h"

#define CGROUPS_HELD 32

struct cgroups;
struct durable;

size_t cgroups_durable_size(void);

/* Takes one part of the durable memory. With `live`, ids that no record named are looked up on this host,
 * and this call may block. */
int cgroups_new(struct durable *durable, bool live, struct cgroups **cgroups);
void cgroups_free(struct cgroups *cgroups);

/* Takes every record that is no sample. */
void cgroups_record(struct cgroups *cgroups, const struct record *record);

/* Makes a cgroup known that may be gone before its first sample is read: the one that a session follows. */
void cgroups_add(struct cgroups *cgroups, uint64_t id, const char *path);

/* NULL in the root cgroup and where it is unknown. A result outlasts the next CGROUPS_HELD calls. */
const struct cgroup *cgroups_find(struct cgroups *cgroups, const struct sample *sample);
/* The same for a thread that was not running, by its id in a tracepoint's field. It asks /proc, so a thread
 * that is gone by now may be unknown. */
const struct cgroup *cgroups_find_thread(struct cgroups *cgroups, int32_t global_tid, uint64_t ts);
/* The same for the `serial` of an earlier result, or for 0. */
const struct cgroup *cgroups_find_again(struct cgroups *cgroups, uint64_t serial);
