#include "client/lib/stream_reader.h"

#include "proto/util/json_get.h"

#include <stdio.h>

/* A loss in the kernel has a reason only if it is not the plain overflow of a ring of samples. A count of 0
 * stands for the overflow of a ring of other records. */
static bool loss_is_overflow(struct json_object *line)
{
	return loss_kind_parse(member_string(line, "where")) == LOSS_KERNEL &&
	       (!member(line, "reason") || strstr(member_string(line, "reason"), " was full") ||
		(member(line, "count") && !member_unsigned(line, "count")));
}

static void loss_add(struct stream_totals *totals, struct json_object *line)
{
	struct stream_loss *loss = &totals->losses[loss_kind_parse(member_string(line, "where"))];
	bool unknown = !member(line, "count") || member_bool(line, "uncounted");

	totals->lost += member_unsigned(line, "count");
	totals->gaps += unknown;
	totals->loss_count++;
	totals->ring_was_full |= loss_is_overflow(line);
	loss->seen = true;
	loss->count += member_unsigned(line, "count");
	loss->gaps += unknown;
}

void stream_totals_add(struct stream_totals *totals, const char *lines, size_t size)
{
	for (size_t length; size; lines += length, size -= length) {
		struct json_object *line;

		length = stream_line_size(lines, size);
		if (stream_line_is(lines, length, "sample") || stream_line_is(lines, length, "branch")) {
			totals->samples++;
		} else if (stream_line_is(lines, length, "metric")) {
			totals->has_metrics = true;
		} else if (stream_line_is(lines, length, "span") ||
			   stream_line_is(lines, length, "snapshot")) {
			totals->has_results = true;
		} else if (stream_line_is(lines, length, "lost")) {
			line = json_parse_trusted(lines, length);
			loss_add(totals, line);
			json_object_put(line);
		} else if (stream_line_is(lines, length, "end")) {
			line = json_parse_trusted(lines, length);
			totals->ended = !member_bool(line, "continued");
			snprintf(totals->end_reason, sizeof(totals->end_reason), "%s",
				 totals->ended ? member_string(line, "reason") : "");
			json_object_put(line);
		} else if (stream_line_is(lines, length, "session")) {
			totals->sessions++;
		}
	}
}
