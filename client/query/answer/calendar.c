#include "client/query/answer/calendar.h"

#include "client/lib/containers.h"
#include "proto/util/moment.h"
#include "proto/util/quantity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define SECOND ((int64_t)NS_PER_SECOND)
#define HOUR (3600 * SECOND)
/* Two years short of either end of the range, so that a length and an offset can be added. */
#define LOCAL_MAX (MOMENT_MAX - HOUR * 24 * 730)

bool calendar_is_local(int64_t every)
{
	return every > HOUR / 4;
}

static int64_t round_down(int64_t moment, int64_t step)
{
	int64_t start, into = moment % step;

	return __builtin_sub_overflow(moment - into, into < 0 ? step : 0, &start) ? moment - into : start;
}

static int64_t offset_at(int64_t moment)
{
	time_t seconds = round_down(moment, SECOND) / SECOND;
	struct tm local = { 0 };

	localtime_r(&seconds, &local);
	return local.tm_gmtoff * SECOND;
}

/* When the zone took the offset that it has at `after`, and did not have at `before`. */
static int64_t change_find(int64_t before, int64_t after)
{
	int64_t offset = offset_at(after);

	while (after - before > 1) {
		int64_t middle = before + (after - before) / 2;

		*(offset_at(middle) == offset ? &after : &before) = middle;
	}
	return after;
}

static bool goes_by_zone(int64_t moment, int64_t every, bool no_clock)
{
	return !no_clock && calendar_is_local(every) && moment > -LOCAL_MAX && moment < LOCAL_MAX;
}

/* An interval begins whenever the local clock shows a multiple of its length, or jumps over one. */
int64_t calendar_start(int64_t moment, int64_t every, bool no_clock)
{
	/* Weeks begin on Monday, and 1970 began three days after one. */
	int64_t shift = every % (HOUR * 24 * 7) ? 0 : HOUR * 24 * 3;

	while (goes_by_zone(moment, every, no_clock)) {
		int64_t offset = offset_at(moment),
			start = round_down(moment + offset + shift, every) - offset - shift, change;

		if (offset_at(start) == offset)
			return start;
		change = change_find(start, moment);
		if (start + offset >= change + offset_at(change - 1))
			return change;
		moment = change - 1;
	}
	return round_down(moment, every);
}

int64_t calendar_end(int64_t moment, int64_t every, bool no_clock)
{
	int64_t end, probe;

	if (__builtin_add_overflow(calendar_start(moment, every, no_clock), every, &probe))
		return MOMENT_MAX;
	if (!goes_by_zone(moment, every, no_clock))
		return probe;
	/* A change of the offset makes an interval longer or shorter. */
	while ((end = calendar_start(probe, every, false)) <= moment)
		probe += MIN(every, HOUR);
	while ((probe = calendar_start(end - 1, every, false)) > moment)
		end = probe;
	return end;
}

/* A zone's file ends in a line with its present rule (RFC 8536, section 3.3). Without such a file, libc takes
 * TZ itself for the rule. */
char *calendar_zone(void)
{
	const char *name = getenv("TZ") ?: "/etc/localtime",
		   *folder = getenv("TZDIR") ?: "/usr/share/zoneinfo";
	char tail[128] = "", *path, *rule;
	size_t size = 0;
	FILE *file;

	name += *name == ':';
	path = *name == '/' ? memory_format("%s", name) : memory_format("%s/%s", folder, name);
	file = fopen(path, "re");
	free(path);
	if (file) {
		fseek(file, -(long)sizeof(tail), SEEK_END);
		size = fread(tail, 1, sizeof(tail), file);
		fclose(file);
	}
	rule = size > 2 && tail[size - 1] == '\n' ? memrchr(tail, '\n', size - 2) : NULL;
	return rule ? memory_format("%.*s", (int)(tail + size - 2 - rule), rule + 1)
		    : memory_format("%s", *name == '/' ? "UTC0" : name);
}
