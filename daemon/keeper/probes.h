/* Registers uprobes and kprobes in tracefs, where they outlive the process unless somebody removes them.
 *
 * A daemon's probes are in a group of its own, named by a random number. While it lives it holds a lock on
 * the byte of that number in the root of tracefs. Unlike a pid, that is right across namespaces and reuse. */
#pragma once

#include "privsep/wire.h"

/* 0 is no probe. */
struct tracefs_probe {
	uint32_t number;
	bool in_kernel;
};

/* Claims a group, and removes the probes of dead daemons. Call it first. */
void probes_init(void);

/* As `keeper_add_probe`. `probe->number` is 0 unless this made a new event, which the caller must then see
 * removed. This and `probes_note_open` are for one thread only. */
int probe_add(uint32_t session, int file_fd, const struct wire_probe *request, struct tracefs_probe *probe,
	      char tracepoint[WIRE_TRACEPOINT_MAX]);

/* Tells that a perf event was opened on the tracepoint with this id. */
void probes_note_open(uint16_t id);

/* -EBUSY while an event is open on it. */
int probe_remove(struct tracefs_probe probe);
