/* Loads the built-in BPF programs for a session. The worker never sends code: it gets the map that steers the
 * programs, described in privsep/syscall_abi.h, and iterators to read.
 *
 * Nothing is pinned, so the kernel unloads programs and maps when the keeper lets go of them or dies. Only
 * the thread that serves the events channel calls these. */
#pragma once

#include "privsep/request.h"

#include <stdbool.h>

struct bpf_programs;

/* For `perfstreamd --no-bpf`: every load fails from now on. */
void bpf_programs_forbid(void);

/* Loads and attaches a copy, which does nothing yet. Returns the descriptor of the map that steers it, which
 * stays the copy's own, or a negative errno. */
int bpf_programs_load(struct keeper_programs wanted, struct bpf_programs **programs,
		      enum keeper_obstacle *obstacle);
void bpf_programs_free(struct bpf_programs *programs);

/* The next two take unchecked numbers, and fail with a negative errno, also for NULL `programs`. */

/* Makes a perf event an output of the programs. */
int bpf_programs_set_output(const struct bpf_programs *programs, uint32_t slot, int event_fd);

/* Returns a descriptor for an `enum keeper_part`. */
int bpf_programs_open_part(const struct bpf_programs *programs, uint32_t part);
