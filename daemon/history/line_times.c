#include "history/line_times.h"

#include "base/clock.h"
#include "proto/util/moment.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define KEY ",\"time\":\""
#define KEY_SIZE (sizeof(KEY) - 1)
#define DATE_SIZE (sizeof("2026-12-31") - 1)
#define TIME_SIZE (sizeof("2026-12-31T02:37:59.032835121Z") - 1)

/* The "T" of its time is a line's first capital, as a rule, and memchr finds that soonest. */
static const char *time_find(const char *line, size_t size)
{
	const char *at = memchr(line, 'T', size);

	if (at && (size_t)(at - line) >= KEY_SIZE + DATE_SIZE &&
	    !memcmp(at - DATE_SIZE - KEY_SIZE, KEY, KEY_SIZE))
		at -= DATE_SIZE;
	else if ((at = memmem(line, size, KEY, KEY_SIZE)))
		at += KEY_SIZE;
	return at && (size_t)(line + size - at) > TIME_SIZE && at[TIME_SIZE - 1] == 'Z' ? at : NULL;
}

void line_times_add(struct line_times *times, const char *line, size_t size)
{
	const char *time = time_find(line, size);

	if (!time)
		return;
	if (!times->first)
		times->first = times->last = time;
	else if (memcmp(time, times->last, TIME_SIZE) >= 0)
		times->last = time;
	else if (memcmp(time, times->first, TIME_SIZE) < 0)
		times->first = time;
}

static void wall_add(struct line_times *times, int64_t wall)
{
	times->earliest = times->earliest ? MIN(times->earliest, wall) : wall;
	times->latest = MAX(times->latest, wall);
}

static int64_t number_find(const char *line, size_t size, const char *key)
{
	const char *at = memmem(line, size, key, strlen(key));

	return at ? strtoll(at + strlen(key), NULL, 10) : 0;
}

void line_times_add_gap(struct line_times *times, const char *line, size_t size)
{
	int64_t ts = number_find(line, size, ",\"ts\":"), until = number_find(line, size, ",\"until\":");

	if (ts)
		wall_add(times, ts + times->wall_offset);
	if (until) {
		wall_add(times, until + times->wall_offset);
		wall_add(times, until + times->wall_offset - number_find(line, size, ",\"duration\":"));
	}
}

void line_times_add_now(struct line_times *times)
{
	wall_add(times, (int64_t)clock_read(CLOCK_REALTIME));
}

static void text_add(struct line_times *times, const char *time)
{
	int64_t wall;

	if (time && moment_of_line(time - KEY_SIZE, KEY_SIZE + TIME_SIZE + 1, &wall))
		wall_add(times, wall);
}

void line_times_range(struct line_times *times, int64_t *earliest, int64_t *latest)
{
	text_add(times, times->first);
	text_add(times, times->last);
	if (!times->earliest)
		line_times_add_now(times);
	*earliest = times->earliest;
	*latest = times->latest;
}
