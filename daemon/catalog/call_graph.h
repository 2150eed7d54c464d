/* How each event takes its stacks, and how much ring that needs.
 *
 * With "auto", a sample has both the kernel's chain of frame pointers and a copy of the top of the user
 * stack. The copy is unwound with the program's tables, and the chain goes on where the copy ends. Only the
 * size of the copy differs between events: it is as large as their rate lets the ring hold. */
#pragma once

#include "catalog/catalog.h"

/* The copy for `syscall:` calls while they come too fast for the whole one. */
#define CALL_GRAPH_BRIEF_BYTES 1024U

/* Adds the sample fields of the event's call graph, if it has one. */
void call_graph_configure(const struct spec *spec, struct event_def *def);

/* Fails where `syscall:` events differ in their call graphs. */
int call_graph_check(const struct spec *spec, const struct event_def *defs, size_t count,
		     struct error *error);

/* The ring for samples that suits these events, between `most` and a size that a slow profile gets by with.
 * It is `usual` unless the size of a copy is left to `call_graph_fit`. */
uint64_t call_graph_ring(const struct spec *spec, const struct event_def *defs, size_t count, uint64_t usual,
			 uint64_t most);

/* Chooses the size of each copy that the spec leaves open. Periods and frequencies must be set by now. */
void call_graph_fit(const struct spec *spec, struct event_def *defs, size_t count, uint64_t ring_bytes);

/* How often a CPU may give a `syscall:` call the whole copy: `burst` times at once, and then once in
 * `interval_ns`. Both are 0 where every call gets it. */
struct call_graph_pace {
	uint32_t burst, interval_ns;
};

struct call_graph_pace call_graph_pace(const struct spec *spec, const struct event_def *def,
				       uint64_t ring_bytes);
