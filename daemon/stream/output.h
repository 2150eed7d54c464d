/* Where the stages of a pipeline put their lines.
 *
 *	struct json *json = output_begin(output, "span");	// {"type":"span","seq":41
 *	... append ,"key":value pairs ...
 *	output_end(output, NULL);				// } and a newline
 *
 * A line that outgrows OUTPUT_LINE_MAX is replaced by a `lost` line. */
#pragma once

#include <stdint.h>

#define OUTPUT_LINE_MAX (1U << 20)

struct event;
struct json;
struct output;

struct json *output_begin(struct output *output, const char *type);

/* A line with an `event` goes only to the subscribers whose filter takes that event; one without goes to all.
 */
void output_end(struct output *output, const struct event *event);

#define LOST_UNKNOWN UINT64_MAX

struct loss {
	const char *where;
	uint64_t count;	    /* samples, or LOST_UNKNOWN */
	int cpu;	    /* or -1 */
	uint64_t ts;	    /* or 0 */
	uint64_t until;	    /* the `ts` at which a gap ended, or 0 */
	const char *reason; /* or NULL */
};

void output_lost(struct output *output, const struct loss *loss);
