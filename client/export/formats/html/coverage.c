#include "client/export/formats/html/coverage.h"

#include "client/export/formats/html/words.h"
#include "proto/util/moment.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

/* In the year 2116. It leaves room for sums of times. */
#define TIME_MAX (INT64_MAX / 2)
#define NAMES_MAX 8

/* From a session's first time to its last. Both are 0 until it has one. */
struct stretch {
	int64_t since, until;
};

int64_t coverage_clamp(__int128 time)
{
	return (int64_t)MIN(MAX(time, 0), TIME_MAX);
}

static int64_t time_of_member(struct coverage *coverage, const struct line *line, const char *key,
			      int64_t otherwise)
{
	int64_t time;

	return time_read(&coverage->times, line_string(line, key), &time) ? coverage_clamp(time) : otherwise;
}

static int hole_compare(const void *left, const void *right)
{
	const struct hole *a = left, *b = right;

	return strcmp(a->where, b->where) ?: a->since < b->since ? -1 : a->since > b->since;
}

/* Joins the holes of one cause that lie at most `distance` apart, and any two neighbours if that is -1. */
static void holes_join(struct coverage *coverage, int64_t distance)
{
	size_t count = 0;

	for (size_t i = 0; i < coverage->hole_count; i++) {
		struct hole hole = coverage->holes[i], *last = &coverage->holes[count ? count - 1 : 0];
		bool is_same = strcmp(last->where, hole.where) == 0;

		if (distance < 0 ? i % 2 == 0
				 : !count || !is_same || (__int128)hole.since - last->until > distance) {
			coverage->holes[count++] = hole;
			continue;
		}
		last->since = MIN(last->since, hole.since);
		last->until = MAX(last->until, hole.until);
		last->lost += hole.lost;
		last->is_uncounted |= hole.is_uncounted;
		last->is_loss &= hole.is_loss;
		if (!is_same)
			strcpy(last->where, "several");
	}
	coverage->hole_count = count;
}

/* The closest go first. More time is then marked than is missing, and never less. */
static void holes_halve(struct coverage *coverage)
{
	qsort(coverage->holes, coverage->hole_count, sizeof(*coverage->holes), hole_compare);
	for (int64_t distance = 1; distance < TIME_MAX && coverage->hole_count > COVERAGE_HOLES_MAX / 2;
	     distance *= 2)
		holes_join(coverage, distance);
	if (coverage->hole_count > COVERAGE_HOLES_MAX / 2)
		holes_join(coverage, -1);
	coverage->has_merged_holes = true;
}

static void hole_add(struct coverage *coverage, struct hole hole, struct text where)
{
	where = text_beginning(where, sizeof(hole.where) - 1);
	memcpy(hole.where, where.at ?: "", where.size);
	if (coverage->hole_count == COVERAGE_HOLES_MAX)
		holes_halve(coverage);
	coverage->holes[coverage->hole_count++] = hole;
}

/* A loss lies where its `ts` and `until` say, and else between the lines around it. */
static void lost_add(struct coverage *coverage, const struct line *line)
{
	int64_t count = line_integer(line, "count", -1), until = line_integer(line, "until", 0);
	struct hole hole = { .since = coverage->now ?: MOMENT_MIN,
			     .until = MOMENT_MAX,
			     .lost = (uint64_t)MAX(count, 0),
			     .is_uncounted = count < 0 || line_flag(line, "uncounted"),
			     .is_loss = true };

	if (line->ts && coverage->now) {
		int64_t time = coverage_clamp((__int128)line->ts + coverage->wall_offset);

		hole.since = until ? time : MIN(time, hole.since);
	}
	if (until && coverage->now)
		hole.until = MAX(coverage_clamp((__int128)until + coverage->wall_offset), hole.since);
	coverage->open_count += hole.until == MOMENT_MAX;
	hole_add(coverage, hole, line_string(line, "where"));
}

static void holes_close(struct coverage *coverage)
{
	for (size_t i = coverage->hole_count; i-- && coverage->open_count;) {
		struct hole *hole = &coverage->holes[i];

		if (hole->is_loss && hole->until == MOMENT_MAX) {
			hole->until = MAX(hole->since, coverage->now);
			coverage->open_count--;
		}
	}
	coverage->open_count = 0;
}

static void name_add(struct table *names, struct text name)
{
	if (name.size && names->count < NAMES_MAX)
		table_add_text(names, text_beginning(name, PAGE_TEXT_MAX), NULL);
}

static void session_add(struct coverage *coverage, const struct line *line)
{
	struct text source = line_string(line, "source");

	name_add(&coverage->names, line_string(line, "name"));
	name_add(&coverage->hosts, line_string(line, "host"));
	coverage->is_saved |= text_is(source, "replay") || text_is(source, "snapshot");
	coverage->started = text_is(source, "snapshot") ? 0 : time_of_member(coverage, line, "started", 0);
}

static void stretch_extend(struct coverage *coverage, const struct line *line)
{
	struct stretch *stretch;

	memory_reserve(coverage->sessions, coverage->session_capacity, (size_t)line->session + 1);
	coverage->session_count = MAX(coverage->session_count, (size_t)line->session + 1);
	stretch = &coverage->sessions[line->session];
	if (!stretch->until)
		stretch->since = line->seq == 1 && coverage->started ? coverage->started : coverage->now;
	stretch->since = MIN(stretch->since, coverage->now);
	stretch->until = MAX(stretch->until, coverage->now);
}

static bool now_advance(struct coverage *coverage, const struct line *line)
{
	int64_t time;

	if (time_read(&coverage->times, line->time, &time)) {
		coverage->has_wall_clock = true;
		coverage->now = coverage_clamp(time);
		if (line->ts)
			coverage->wall_offset = (int64_t)((uint64_t)coverage->now - line->ts);
	} else if (line->ts && line->type != LINE_LOST) {
		coverage->now = coverage_clamp((__int128)line->ts + coverage->wall_offset);
	} else {
		return false;
	}
	return true;
}

int64_t coverage_add(struct coverage *coverage, const struct line *line)
{
	if (line->type == LINE_SESSION) {
		session_add(coverage, line);
	} else if (line->type == LINE_LOST) {
		if (!coverage->now)
			now_advance(coverage, line);
		if (!line_is_thinning(line))
			lost_add(coverage, line);
	} else if (line->type == LINE_OTHER && text_is(line->type_name, "gap")) {
		hole_add(coverage,
			 (struct hole){ .since = time_of_member(coverage, line, "since", MOMENT_MIN),
					.until = time_of_member(coverage, line, "until", MOMENT_MAX),
					.is_uncounted = true },
			 line_string(line, "where"));
	} else if (now_advance(coverage, line)) {
		stretch_extend(coverage, line);
		if (coverage->open_count)
			holes_close(coverage);
	}
	return coverage->now;
}

static int stretch_compare(const void *left, const void *right)
{
	const struct stretch *a = left, *b = right;

	return a->since < b->since ? -1 : a->since > b->since;
}

static bool holes_cover(const struct coverage *coverage, int64_t time)
{
	for (size_t i = 0; i < coverage->hole_count; i++)
		if (coverage->holes[i].since <= time && time <= coverage->holes[i].until)
			return true;
	return false;
}

void coverage_finish(struct coverage *coverage, bool has_losses)
{
	int64_t until = 0;
	size_t count = 0;

	for (size_t i = 0; i < coverage->hole_count; i++)
		if (has_losses || !coverage->holes[i].is_loss)
			coverage->holes[count++] = coverage->holes[i];
	coverage->hole_count = count;
	if (coverage->session_count)
		qsort(coverage->sessions, coverage->session_count, sizeof(struct stretch), stretch_compare);
	/* No line need tell of the time between two sessions. */
	for (size_t i = 0; i < coverage->session_count; i++) {
		const struct stretch *stretch = &coverage->sessions[i];

		if (until && stretch->since > until &&
		    !holes_cover(coverage, until + (stretch->since - until) / 2))
			hole_add(coverage, (struct hole){ until, stretch->since, .is_uncounted = true },
				 text_of("unrecorded"));
		until = MAX(until, stretch->until);
	}
}

static void end_write(FILE *file, int64_t time, int64_t origin)
{
	if (time == MOMENT_MIN || time == MOMENT_MAX)
		fputs(",null", file);
	else
		fprintf(file, ",%" PRId64, time - origin);
}

void coverage_write(const struct coverage *coverage, FILE *file, int64_t origin)
{
	fputs("\"sessions\":", file);
	strings_write(file, &coverage->names);
	fputs(",\"hosts\":", file);
	strings_write(file, &coverage->hosts);
	fprintf(file, ",\"hasWallClock\":%d,\"isSaved\":%d,\"hasMergedHoles\":%d,\"holes\":[",
		coverage->has_wall_clock, coverage->is_saved, coverage->has_merged_holes);
	for (size_t i = 0; i < coverage->hole_count; i++) {
		const struct hole *hole = &coverage->holes[i];

		fputs(i ? ",[" : "[", file);
		string_write(file, text_of(hole->where));
		end_write(file, hole->since, origin);
		end_write(file, hole->until, origin);
		fprintf(file, ",%" PRIu64 ",%d]", hole->lost, hole->is_uncounted);
	}
	fputs("],\n", file);
}

void coverage_release(struct coverage *coverage)
{
	table_release(&coverage->names);
	table_release(&coverage->hosts);
	free(coverage->sessions);
}
