/* This host's CPUs, boot id and pid namespace. Any user may read these. */
#pragma once

#include "proto/util/cpu_set.h"

#include <stdbool.h>
#include <stdint.h>

#define HOST_BOOT_ID_BYTES 37

/* Both return a negative errno. A present CPU may be offline. */
int host_cpus_online(struct cpu_set *cpus);
int host_cpus_present(struct cpu_set *cpus);

/* Empty where it cannot be read. */
void host_boot_id(char id[HOST_BOOT_ID_BYTES]);

/* Whether this process sees every task, under the ids that tracepoints hold. */
bool host_has_global_tids(void);

/* Changes whenever a CPU may have gone offline or come back, however briefly: on any device event, and after
 * a suspend. It is cheap enough to ask often. */
uint64_t host_change_count(void);
