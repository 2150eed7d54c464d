/* What the metrics that are histograms of durations gained, by bucket and bin. They also count the waits that
 * were too short to become spans. All series of a metric are added up. */
#pragma once

#include "client/export/formats/html/cells.h"
#include "client/lib/read/series.h"

/* Zeroed, it is empty. */
struct histograms {
	struct series_list series;
	bool has_begun; /* a numbered line has come */
	/* The cells' items. A key is "LOW HIGH NAME", with the bounds in nanoseconds; HIGH may be "inf". */
	struct table buckets;
	struct cells cells;
	uint64_t crowded_out; /* lines of which some bucket found no room */
};

/* Takes every line, to learn whether a series' first total is all that it gained. */
void histograms_follow(struct histograms *histograms, const struct line *line);

bool line_is_histogram_of_durations(const struct line *line);
void histograms_add(struct histograms *histograms, const struct line *line, uint16_t bin);

/* A JSON object of `buckets`, `cells`, and the number of lines that are `leftOut`. */
void histograms_write(const struct histograms *histograms, FILE *file, int64_t first_bin);
void histograms_release(struct histograms *histograms);
