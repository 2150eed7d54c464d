/* The wall-clock times that a run of stream lines spans. It reads only lines that this daemon wrote. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Zero but for `wall_offset`, which is `time` minus `ts`. The lines must stay in place while it is used. */
struct line_times {
	int64_t wall_offset;
	const char *first, *last; /* the least and the greatest `time`, which sort as text */
	int64_t earliest, latest; /* of the other times, or 0 */
};

void line_times_add(struct line_times *times, const char *line, size_t size);

/* For a `lost` line, which has `ts`, `until` and `duration` instead of `time`. */
void line_times_add_gap(struct line_times *times, const char *line, size_t size);

void line_times_add_now(struct line_times *times);

/* Gives the present if no line had a time. */
void line_times_range(struct line_times *times, int64_t *earliest, int64_t *latest);
