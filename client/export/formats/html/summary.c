#include "client/export/formats/html/summary.h"

#include "client/export/formats/html/facts.h"
#include "proto/util/array.h"
#include "proto/util/moment.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define FIRST_WIDTH_NS 1000
/* With more bins than this, it is time that loses detail, and with fewer the units. */
#define BINS_ENOUGH 100
#define TIMELINE_CELLS_MAX 300000
#define UNIT_NAME_MAX 256
#define SUBJECTS_MAX 2048
#define SUBJECT_NAME_MAX 128
#define BUCKET_BITS 7

/* A subject's key begins with one of these. */
#define MARK_SAMPLE 'e'
#define MARK_SPAN 's'

struct subject {
	enum event_role role;
	bool is_clock;
};

static int64_t first_bin(const struct summary *summary)
{
	return summary->width ? summary->earliest / summary->width : 0;
}

static int64_t bin_count(const struct summary *summary)
{
	return summary->width ? summary->latest / summary->width - first_bin(summary) + 1 : 0;
}

int64_t summary_origin(const struct summary *summary)
{
	return first_bin(summary) * summary->width;
}

static void summary_regroup(struct summary *summary, int64_t factor)
{
	const struct regrouping regrouping = { first_bin(summary), factor, summary->is_folded };

	cells_regroup(&summary->events, &regrouping);
	cells_regroup(&summary->latency, &regrouping);
	cells_regroup(&summary->histograms.cells, &regrouping);
	slowest_regroup(&summary->slowest, &regrouping);
	for (enum summary_part part = 0; part < PART_BREAKDOWNS; part++)
		cells_regroup(&summary->breakdowns[part].cells, &regrouping);
	summary->width *= factor;
	summary->bin = summary->bin_start = 0;
}

/* The widths are 1, 5, 10, 50, 100 and 500 us and ms; 1, 5, 10 and 30 s; 1, 5, 10 and 30 min; 1, 3, 6 and 12
 * h; and then 1, 2, 4 days and so on. */
static void bins_widen(struct summary *summary)
{
	static const uint8_t factors[] = { 5, 2, 5, 2, 5, 2, 5, 2, 5, 2, 5, 2, 5, 2, 3, 2, 5, 2, 3, 2, 3 };
	size_t step = summary->width_step++;

	summary_regroup(summary, step < ARRAY_LENGTH(factors) ? factors[step] : 2);
}

static uint16_t bin_find(struct summary *summary, int64_t time)
{
	if (!summary->width) {
		summary->width = FIRST_WIDTH_NS;
		summary->earliest = summary->latest = time;
	}
	if (time < summary->bin_start || time - summary->bin_start >= summary->width || !summary->bin) {
		while (MAX(summary->latest, time) / summary->width -
			       MIN(summary->earliest, time) / summary->width >=
		       SUMMARY_BINS_MAX)
			bins_widen(summary);
		summary->bin = time / summary->width;
		summary->bin_start = summary->bin * summary->width;
	}
	summary->earliest = MIN(summary->earliest, time);
	summary->latest = MAX(summary->latest, time);
	return (uint16_t)summary->bin;
}

static uint64_t *unit_lines(const struct summary *summary, uint32_t id)
{
	return table_value(&summary->units, id);
}

static uint16_t unit_find(struct summary *summary, struct text name)
{
	struct table *units = &summary->units;
	uint32_t id = summary->last_unit;

	name = text_beginning(name, UNIT_NAME_MAX);
	units->value_size = sizeof(uint64_t);
	if (!id || !text_equal(table_key(units, id), name))
		id = units->count < SUMMARY_UNITS_MAX ? table_add_text(units, name, NULL)
						      : table_find(units, name.at ?: "", name.size);
	summary->last_unit = id;
	if (!id || summary->is_folded[id])
		return UNIT_OTHERS;
	++*unit_lines(summary, id);
	return (uint16_t)id;
}

static int unit_compare(const void *left, const void *right, void *summary)
{
	uint64_t a = *unit_lines(summary, *(const uint32_t *)left);
	uint64_t b = *unit_lines(summary, *(const uint32_t *)right);

	return a < b ? -1 : a > b;
}

/* Gathers the half of the units that has the fewest lines. */
static bool units_fold(struct summary *summary)
{
	uint32_t ids[SUMMARY_UNITS_MAX];
	size_t count = 0;

	for (uint32_t id = 1; id <= summary->units.count; id++)
		if (!summary->is_folded[id])
			ids[count++] = id;
	if (count < 2)
		return false;
	qsort_r(ids, count, sizeof(*ids), unit_compare, summary);
	for (size_t i = 0; i < count / 2; i++)
		summary->is_folded[ids[i]] = true;
	summary_regroup(summary, 1);
	return true;
}

static bool places_shrink(struct summary *summary)
{
	if (bin_count(summary) <= BINS_ENOUGH && units_fold(summary))
		return true;
	if (bin_count(summary) <= 2)
		return false;
	bins_widen(summary);
	return true;
}

static uint32_t subject_find(struct summary *summary, char mark, struct text name)
{
	struct table *subjects = &summary->subjects;
	char key[1 + SUBJECT_NAME_MAX];
	bool added;
	uint32_t id;

	name = text_beginning(name, SUBJECT_NAME_MAX);
	key[0] = mark;
	memcpy(key + 1, name.at ?: "", name.size);
	subjects->value_size = sizeof(struct subject);
	/* The subject without a name gathers those that find no room. */
	if (subjects->count >= SUBJECTS_MAX && !table_find(subjects, key, 1 + name.size))
		name.size = 0;
	id = table_add(subjects, key, 1 + name.size, &added);
	if (added && mark == MARK_SAMPLE)
		*(struct subject *)table_value(subjects, id) =
			(struct subject){ event_role_of(name), event_is_clock(name) };
	return id;
}

static void facts_add(struct summary *summary, const struct line *line, enum event_role role,
		      struct place place)
{
	struct text event = text_beginning(line->event, SUBJECT_NAME_MAX), comm;
	struct phrase cause, object;

	if (fact_failure(line, role, &cause, &comm)) {
		fact_object(line, &object);
		fact_gather_locales(phrase_text(&cause), &object);
		breakdown_add_path(&summary->breakdowns[PART_FAILURES],
				   (struct text[]){ event, phrase_text(&cause), comm, phrase_text(&object) },
				   4, place);
	} else if (fact_command(line, role, &object)) {
		struct text program = path_basename(token_string(token_member(line->fields, "filename")));

		breakdown_add_path(&summary->breakdowns[PART_COMMANDS],
				   (struct text[]){ event, text_beginning(program, PAGE_TEXT_MAX),
						    phrase_text(&object) },
				   3, place);
	}
}

static void wait_add(struct summary *summary, const struct line *line, struct wait wait, struct place place)
{
	uint32_t bucket = wait.duration ? 64 - (uint32_t)__builtin_clzll(wait.duration) : 0;

	cells_add(&summary->latency, wait.group << BUCKET_BITS | bucket, place,
		  (struct weight){ 1, wait.duration });
	slowest_add(&summary->slowest, line, wait, place);
}

static void stack_add(struct summary *summary, const struct line *line, struct place place)
{
	struct breakdown *breakdown;
	struct profile_item item;

	if (!profile_item_read(line, &item))
		return;
	breakdown = &summary->breakdowns[item.kind == PROFILE_WAITS ? PART_WAITING : PART_RUNNING];
	breakdown->by_amount = item.kind == PROFILE_WAITS;
	breakdown_add_stack(breakdown, line, &item, place);
}

static void room_make(struct summary *summary)
{
	while (summary->events.count + summary->latency.count + summary->histograms.cells.count +
			       summary->slowest.lists.count >
		       TIMELINE_CELLS_MAX &&
	       places_shrink(summary))
		continue;
	for (enum summary_part part = 0; part < PART_BREAKDOWNS; part++) {
		struct breakdown *breakdown = &summary->breakdowns[part];

		if (!breakdown->is_full)
			continue;
		while (!breakdown_has_room(breakdown) && summary_shrink(summary, part))
			continue;
		breakdown->is_full = false;
	}
}

static uint16_t unit_of(struct summary *summary, const struct line *line)
{
	return unit_find(summary, line->unit.size ? line->unit : line_string(line, "cgroup"));
}

static void flood_add(struct summary *summary, const struct line *line)
{
	const struct coverage *coverage = &summary->coverage;
	int64_t until = line_integer(line, "until", 0);
	struct flood flood = {
		.subject = line->event.size ? subject_find(summary, MARK_SAMPLE, line->event)
					    : subject_find(summary, MARK_SPAN, line_string(line, "name")),
		.unit = unit_of(summary, line),
		.since =
			line->ts ? coverage_clamp((__int128)line->ts + coverage->wall_offset) : coverage->now,
		.count = (uint64_t)line_integer(line, "count", 0),
	};

	flood.until = until ? MAX(coverage_clamp((__int128)until + coverage->wall_offset), flood.since)
			    : flood.since;
	floods_add(&summary->floods, flood);
}

static void histogram_line_add(struct summary *summary, const struct line *line, int64_t time)
{
	const struct series_list *series = &summary->histograms.series;

	room_make(summary);
	/* The first totals cover the time since the session began, of which no other line may tell. */
	if (series->origin == SERIES_FROM_START && !series->first_ts && summary->coverage.started)
		bin_find(summary, summary->coverage.started);
	histograms_add(&summary->histograms, line, bin_find(summary, time));
}

static void event_add(struct summary *summary, const struct line *line, int64_t time)
{
	struct wait wait = { .time = time };
	bool is_span = line->type == LINE_SPAN, is_wait;
	const struct subject *subject;
	struct place place;

	room_make(summary);
	place.bin = bin_find(summary, wait.time);
	place.unit = unit_of(summary, line);
	wait.subject = is_span ? subject_find(summary, MARK_SPAN, line_string(line, "name"))
			       : subject_find(summary, MARK_SAMPLE, line->event);
	wait.group = is_span ? wait.subject : 0;
	subject = table_value(&summary->subjects, wait.subject);
	cells_add(&summary->events, wait.subject, place, (struct weight){ 1, 0 });

	is_wait = is_span ? token_integer(token_member(line->root, "duration"), &wait.duration)
			  : line_call_duration(line, &wait.duration);
	if (is_wait)
		wait_add(summary, line, wait, place);
	if (subject->is_clock || (line->depth && (is_wait || !line_is_call(line))))
		stack_add(summary, line, place);
	if (line->type == LINE_SAMPLE)
		facts_add(summary, line, subject->role, place);
}

bool summary_add(struct summary *summary, const struct line *line)
{
	bool had_clock = summary->coverage.now;
	int64_t time = coverage_add(&summary->coverage, line);

	if (!had_clock && time)
		floods_shift(&summary->floods, summary->coverage.wall_offset);
	histograms_follow(&summary->histograms, line);
	if (line->type == LINE_SAMPLE || line->type == LINE_SPAN || line->type == LINE_BRANCH) {
		event_add(summary, line, time);
		return true;
	}
	if (line_is_thinning(line))
		flood_add(summary, line);
	if (!line_is_histogram_of_durations(line))
		return false;
	histogram_line_add(summary, line, time);
	return true;
}

static void timeline_write(const struct summary *summary, FILE *file)
{
	coverage_write(&summary->coverage, file, summary_origin(summary));
	floods_write(&summary->floods, file, summary_origin(summary));
	fprintf(file, "\"since\":\"%s\",\"until\":\"%s\",", moment_text(summary->earliest).text,
		moment_text(summary->latest + 1).text);
	fprintf(file, "\"origin\":\"%" PRId64 "\",\"width\":%" PRId64 ",\"bins\":%" PRId64 ",\"units\":[null",
		summary_origin(summary), summary->width, bin_count(summary));
	for (uint32_t id = 1; id <= summary->units.count; id++) {
		fputs(summary->is_folded[id] ? ",null" : ",", file);
		if (!summary->is_folded[id])
			string_write(file, table_key(&summary->units, id));
	}
	fputs("],\"subjects\":", file);
	strings_write(file, &summary->subjects);
	fputs(",\"events\":", file);
	cells_write(&summary->events, file, first_bin(summary));
	fputs(",\"latency\":", file);
	cells_write(&summary->latency, file, first_bin(summary));
	fputs(",\"histograms\":", file);
	histograms_write(&summary->histograms, file, first_bin(summary));
}

void summary_write(const struct summary *summary, enum summary_part part, FILE *file)
{
	static const char *const keys[] = { [PART_FAILURES] = "failures",
					    [PART_COMMANDS] = "commands",
					    [PART_RUNNING] = "running",
					    [PART_WAITING] = "waiting" };

	if (part == PART_TIMELINE) {
		timeline_write(summary, file);
	} else if (part == PART_SLOWEST) {
		fputs("\"slowest\":", file);
		slowest_write(&summary->slowest, file, first_bin(summary), summary_origin(summary));
	} else {
		fprintf(file, "\"%s\":", keys[part]);
		breakdown_write(&summary->breakdowns[part], file, first_bin(summary));
	}
	fputs(",\n", file);
}

bool summary_shrink(struct summary *summary, enum summary_part part)
{
	if (part == PART_SLOWEST && slowest_prune(&summary->slowest))
		return true;
	if (part < PART_BREAKDOWNS && !breakdown_is_spread(&summary->breakdowns[part]) &&
	    breakdown_prune(&summary->breakdowns[part]))
		return true;
	return places_shrink(summary);
}

void summary_release(struct summary *summary)
{
	coverage_release(&summary->coverage);
	table_release(&summary->units);
	table_release(&summary->subjects);
	cells_release(&summary->events);
	cells_release(&summary->latency);
	histograms_release(&summary->histograms);
	floods_release(&summary->floods);
	slowest_release(&summary->slowest);
	for (enum summary_part part = 0; part < PART_BREAKDOWNS; part++)
		breakdown_release(&summary->breakdowns[part]);
}
