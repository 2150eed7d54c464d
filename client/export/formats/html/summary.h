/* All that a page shows of a stream, in memory that does not grow with the stream.
 *
 * Time is cut into at most SUMMARY_BINS_MAX bins, which widen as lines come. A bin begins at a multiple of
 * its width, and each width is a multiple of the one before, so widening only adds up neighbours. */
#pragma once

#include "client/export/formats/html/breakdown.h"
#include "client/export/formats/html/coverage.h"
#include "client/export/formats/html/floods.h"
#include "client/export/formats/html/histograms.h"
#include "client/export/formats/html/slowest.h"

#define SUMMARY_BINS_MAX 400
#define SUMMARY_UNITS_MAX 4096

/* The parts of the page's data, each of which can be made smaller on its own. */
enum summary_part {
	PART_FAILURES, /* event, cause, task, object */
	PART_COMMANDS, /* event, program, command line */
	PART_RUNNING,
	PART_WAITING,
	PART_BREAKDOWNS,
	PART_SLOWEST = PART_BREAKDOWNS,
	PART_TIMELINE,
	PART_COUNT,
};

/* Zeroed, it is empty. */
struct summary {
	struct coverage coverage;

	size_t width_step;
	int64_t width; /* of a bin, in nanoseconds; 0 before the first line that is drawn */
	int64_t earliest, latest;
	int64_t bin, bin_start; /* of the last line */

	/* Each with the number of its lines. Where a line has no unit, its cgroup stands in. */
	struct table units;
	bool is_folded[SUMMARY_UNITS_MAX + 1];
	uint32_t last_unit;
	struct table subjects; /* the events and the spans' names */

	struct cells events; /* by subject */
	struct cells
		latency; /* by group and power of two. A group is a span's subject, or 0 for the calls. */
	struct histograms histograms;
	struct floods floods;
	struct slowest slowest;
	struct breakdown breakdowns[PART_BREAKDOWNS];
};

/* False for a line that is counted nowhere. */
bool summary_add(struct summary *summary, const struct line *line);

/* Where the first bin begins. */
int64_t summary_origin(const struct summary *summary);

/* Members of a JSON object, each followed by a comma. */
void summary_write(const struct summary *summary, enum summary_part part, FILE *file);
/* Gives up some detail. False if the part has none left. */
bool summary_shrink(struct summary *summary, enum summary_part part);
void summary_release(struct summary *summary);
