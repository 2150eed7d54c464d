/* The part of moment.h that reads times as people type them. */
#include "proto/util/moment.h"

#include "proto/util/array.h"
#include "proto/util/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>

#define SECOND ((int64_t)NS_PER_SECOND)
#define DAY_SECONDS 86400L
#define YEAR_MAX 2261 /* the last whose nanoseconds fit in 63 bits */
#define TEXT_MAX 100
#define EXAMPLES "-10m, \"10 min ago\", 02:00, yesterday, \"2026-12-31 02:00\" or 2026-12-31T02:00:00Z"

/* A time as it was typed, before a zone gives it a meaning. */
struct typed_time {
	enum {
		TYPED_RELATIVE,
		TYPED_EPOCH,
		TYPED_DATE,
		TYPED_DAY_WORD,
		TYPED_CLOCK
	} form;
	int64_t ns;   /* from now, from 1970, or for the other forms the fraction of the second */
	int64_t day;  /* since 1970, or for a word from today */
	long seconds; /* of the day */
	bool has_clock, has_offset;
	long offset;		 /* seconds east of UTC */
	char zone[TEXT_MAX + 1]; /* a name, or empty */
};

static const char *const weekdays[] = { "Sunday",   "Monday", "Tuesday", "Wednesday",
					"Thursday", "Friday", "Saturday" };

/* systemd's units. Its month is a twelfth of a year of 365.25 days. */
static const struct span_unit {
	const char *names;
	int64_t ns;
} span_units[] = {
	{ " ns nsec ", 1 },
	{ " us usec µs ", 1000 },
	{ " ms msec ", SECOND / 1000 },
	{ " s sec secs second seconds ", SECOND },
	{ " m min mins minute minutes ", 60 * SECOND },
	{ " h hr hrs hour hours ", 3600 * SECOND },
	{ " d day days ", SECOND *DAY_SECONDS },
	{ " w week weeks ", SECOND * 7 * DAY_SECONDS },
	{ " month months ", 2629800 * SECOND },
	{ " y year years ", 31557600 * SECOND },
};

static bool char_take(const char **at, const char *any_of)
{
	if (!**at || !strchr(any_of, **at))
		return false;
	++*at;
	return true;
}

static void blanks_skip(const char **at)
{
	*at += strspn(*at, " \t\r\n");
}

static bool word_take(const char **at, const char *word, size_t size)
{
	if (strncasecmp(*at, word, size) != 0 || isalpha((unsigned char)(*at)[size]))
		return false;
	*at += size;
	blanks_skip(at);
	return true;
}

#define WORD_TAKE(at, word) word_take(at, word, sizeof(word) - 1)

static bool digits_take(const char **at, int least, int most, int64_t *value)
{
	int count = 0;

	for (*value = 0; count < most && isdigit((unsigned char)**at); count++)
		*value = *value * 10 + (*(*at)++ - '0');
	return count >= least;
}

/* In nanoseconds; 0 if there is none. */
static int64_t fraction_take(const char **at)
{
	int64_t ns = 0;

	if (**at != '.' || !isdigit((unsigned char)(*at)[1]))
		return 0;
	++*at;
	for (int64_t worth = SECOND / 10; isdigit((unsigned char)**at); worth /= 10)
		ns += worth * (*(*at)++ - '0');
	return ns;
}

static int64_t unit_take(const char **at)
{
	size_t size = strcspn(*at, " \t\r\n0123456789");
	char name[16];

	if (!size || size > sizeof(name) - 3)
		return 0;
	snprintf(name, sizeof(name), " %.*s ", (int)size, *at);
	if (strcmp(name, " M ") == 0)
		strcpy(name, " month ");
	for (size_t i = 0; i < ARRAY_LENGTH(span_units); i++)
		if (strcasestr(span_units[i].names, name)) {
			*at += size;
			return span_units[i].ns;
		}
	return 0;
}

/* "-1h30m", "90 min ago", "+5s" or "5s left". With neither sign nor word, "10m" lies in the past. */
static bool relative_read(const char *at, struct typed_time *typed)
{
	bool future = *at == '+', has_sign = char_take(&at, "+-");
	__int128 total = 0;
	int64_t whole;

	blanks_skip(&at);
	if (!isdigit((unsigned char)*at))
		return false;
	while (digits_take(&at, 1, 18, &whole)) {
		int64_t fraction = fraction_take(&at), unit;

		blanks_skip(&at);
		unit = has_sign && !*at && !total ? SECOND : unit_take(&at);
		if (!unit)
			return false;
		total += (__int128)whole * unit + (__int128)fraction * unit / SECOND;
		blanks_skip(&at);
	}
	if (!has_sign && !WORD_TAKE(&at, "ago"))
		future = WORD_TAKE(&at, "left");
	total = MIN(total, INT64_MAX);
	*typed = (struct typed_time){ .form = TYPED_RELATIVE, .ns = (int64_t)(future ? total : -total) };
	return !*at;
}

static int no_time(struct error *error)
{
	return error_set(error, ERROR_PARAMS, "is not a time; write one such as " EXAMPLES);
}

static int epoch_read(const char *at, struct typed_time *typed, struct error *error)
{
	int64_t seconds, fraction;

	if (!digits_take(&at, 1, 18, &seconds))
		return no_time(error);
	fraction = fraction_take(&at);
	blanks_skip(&at);
	if (*at)
		return no_time(error);
	if (seconds >= INT64_MAX / SECOND)
		return error_set(error, ERROR_PARAMS,
				 "lies beyond the year %d; after @ come seconds, not milliseconds", YEAR_MAX);
	*typed = (struct typed_time){ .form = TYPED_EPOCH, .ns = seconds * SECOND + fraction };
	return 0;
}

/* Returns 1 for a date, and 0 if the text does not begin with one. */
static int date_take(const char **text, struct typed_time *typed, struct error *error)
{
	const char *at = *text;
	int64_t year, month, day;
	int weekday = -1;
	struct tm date;

	for (int i = 0; i < 7 && weekday < 0; i++)
		if (word_take(&at, weekdays[i], 3) || word_take(&at, weekdays[i], strlen(weekdays[i])))
			weekday = i;
	if (!digits_take(&at, 4, 4, &year) || !char_take(&at, "-") || !digits_take(&at, 1, 2, &month) ||
	    !char_take(&at, "-") || !digits_take(&at, 1, 2, &day) || isdigit((unsigned char)*at))
		return 0;
	if (year < 1970 || year > YEAR_MAX)
		return error_set(error, ERROR_PARAMS, "lies outside the years 1970 to %d", YEAR_MAX);
	date = (struct tm){ .tm_year = (int)year - 1900, .tm_mon = (int)month - 1, .tm_mday = (int)day };
	typed->day = timegm(&date) / DAY_SECONDS;
	if (month < 1 || month > 12)
		return error_set(error, ERROR_PARAMS, "has no month %d; a date is YEAR-MONTH-DAY",
				 (int)month);
	if (date.tm_mday != day)
		return error_set(error, ERROR_PARAMS, "does not exist: that month has no day %d", (int)day);
	if (weekday >= 0 && weekday != date.tm_wday)
		return error_set(error, ERROR_PARAMS, "does not exist: that date is a %s",
				 weekdays[date.tm_wday]);
	if (!isdigit((unsigned char)at[*at != 0]) || !char_take(&at, "Tt"))
		blanks_skip(&at);
	*text = at;
	return 1;
}

static int clock_take(const char **at, struct typed_time *typed, struct error *error)
{
	int64_t hour, minute, second = 0;

	if (!digits_take(at, 1, 2, &hour) || !char_take(at, ":") || !digits_take(at, 2, 2, &minute))
		return no_time(error);
	if (char_take(at, ":")) {
		if (!digits_take(at, 2, 2, &second))
			return no_time(error);
		typed->ns = fraction_take(at);
	}
	/* RFC 3339 allows a leap second. */
	if (hour > 23 || minute > 59 || second > (minute == 59 ? 60 : 59))
		return error_set(error, ERROR_PARAMS, "does not exist: a day runs from 00:00:00 to 23:59:59");
	typed->seconds = hour * 3600 + minute * 60 + second;
	typed->has_clock = true;
	blanks_skip(at);
	return 0;
}

static int zone_read(const char *at, struct typed_time *typed, struct error *error)
{
	long sign = *at == '-' ? -1 : 1;
	int64_t hours, minutes = 0;

	if (char_take(&at, "+-")) {
		if (!digits_take(&at, 2, 2, &hours) ||
		    ((char_take(&at, ":") || isdigit((unsigned char)*at)) &&
		     !digits_take(&at, 2, 2, &minutes)) ||
		    hours > 23 || minutes > 59)
			return error_set(error, ERROR_PARAMS,
					 "has a bad offset from UTC; write one such as +02:00");
		typed->has_offset = true;
		typed->offset = sign * (hours * 3600 + minutes * 60);
	} else if (WORD_TAKE(&at, "Z") || WORD_TAKE(&at, "UTC") || WORD_TAKE(&at, "GMT")) {
		typed->has_offset = true;
	} else if (isalpha((unsigned char)*at)) {
		size_t size = strcspn(at, " \t\r\n.");

		snprintf(typed->zone, sizeof(typed->zone), "%.*s", (int)size, at);
		at += size;
	}
	blanks_skip(&at);
	return *at ? no_time(error) : 0;
}

/* The error is the rest of a sentence that begins with the text. */
static int typed_read(const char *at, struct typed_time *typed, struct error *error)
{
	const char *rest;
	int64_t number;
	int dated;

	if (strlen(at) > TEXT_MAX)
		return no_time(error);
	blanks_skip(&at);
	if (*at == '@')
		return epoch_read(at + 1, typed, error);
	if (relative_read(at, typed))
		return 0;
	*typed = (struct typed_time){ .form = TYPED_RELATIVE };
	if (WORD_TAKE(&at, "now"))
		return *at ? no_time(error) : 0;
	dated = date_take(&at, typed, error);
	if (dated < 0)
		return -1;
	typed->form = dated ? TYPED_DATE : TYPED_DAY_WORD;
	if (!dated && WORD_TAKE(&at, "yesterday"))
		typed->day = -1;
	else if (!dated && WORD_TAKE(&at, "tomorrow"))
		typed->day = 1;
	else if (!dated && !WORD_TAKE(&at, "today"))
		typed->form = TYPED_CLOCK;

	rest = at;
	if (typed->form == TYPED_CLOCK && digits_take(&rest, 1, 18, &number) && !*rest)
		return error_set(
			error, ERROR_PARAMS,
			"is ambiguous; write -10m for ten minutes ago, 10:00 for a time of day, or @%s for seconds since 1970",
			at);
	if (typed->form == TYPED_CLOCK && rest > at && char_take(&rest, "/.-") &&
	    digits_take(&rest, 1, 2, &number) && (!*rest || strchr("/.- ", *rest)))
		return error_set(error, ERROR_PARAMS,
				 "is ambiguous; write a date as YEAR-MONTH-DAY, such as 2026-12-31");
	if ((typed->form == TYPED_CLOCK || isdigit((unsigned char)*at)) && clock_take(&at, typed, error) < 0)
		return -1;
	return zone_read(at, typed, error);
}

static struct tm local_at(time_t seconds)
{
	struct tm local = { 0 };

	localtime_r(&seconds, &local);
	return local;
}

/* The instants at which the zone's clocks show `shown`, earliest first: two where they were set back over it,
 * and none where they skipped it. mktime would pick one in silence. */
static int instants_find(const struct typed_time *typed, int64_t shown, int64_t instants[2])
{
	int count = 0;

	if (typed->has_offset) {
		instants[0] = shown - typed->offset;
		return 1;
	}
	for (int side = -1; side <= 1; side += 2) {
		long offset = local_at(shown + side * DAY_SECONDS).tm_gmtoff;

		if (local_at(shown - offset).tm_gmtoff == offset && (!count || instants[0] != shown - offset))
			instants[count++] = shown - offset;
	}
	return count;
}

/* With its offset, in a form that can be typed again. */
static struct moment_text instant_text(time_t instant)
{
	struct tm local = local_at(instant);
	struct moment_text result;

	strftime(result.text, sizeof(result.text), "%Y-%m-%dT%H:%M:%S%z", &local);
	return result;
}

/* Whether a time of day that is still to come today means today, given that yesterday's was at `earlier`. It
 * does where only that follows `after`, unless that makes more than half a day across midnight:
 * "--since 23:30 --until 23:00" is a slip. */
static bool is_next_after(int64_t earlier, int64_t after, int64_t midnight)
{
	return earlier <= after && (after >= midnight || after - earlier >= DAY_SECONDS / 2 * SECOND);
}

/* `after` is what a bare time of day should follow, if one that is still to come today would. */
static int calendar_resolve(const struct typed_time *typed, int64_t now, int64_t after, int64_t *moment,
			    struct error *error)
{
	int64_t present = now / SECOND, day = typed->day, shown, instants[2];
	int64_t shown_now = present + (typed->has_offset ? typed->offset : local_at(present).tm_gmtoff);
	int count;

	if (typed->form != TYPED_DATE)
		day += shown_now / DAY_SECONDS;
	shown = day * DAY_SECONDS + typed->seconds;
	count = instants_find(typed, shown, instants);
	if (typed->form == TYPED_CLOCK && (count ? instants[0] > present : shown > shown_now)) {
		int64_t earlier[2] = { shown - DAY_SECONDS - (shown_now - present) };

		instants_find(typed, shown - DAY_SECONDS, earlier);
		if (!is_next_after(earlier[0] * SECOND + typed->ns, after,
				   (present - shown_now % DAY_SECONDS) * SECOND)) {
			shown -= DAY_SECONDS;
			count = instants_find(typed, shown, instants);
		}
	} else if (typed->form == TYPED_CLOCK && count == 2 && instants[1] > present &&
		   instants[0] * SECOND + typed->ns > after) {
		count = 1; /* it has passed only once so far */
	}
	if (!count) {
		instants[0] = shown - local_at(shown - DAY_SECONDS).tm_gmtoff;
		/* A day without a midnight still has a beginning. */
		if (typed->has_clock)
			return error_set(
				error, ERROR_PARAMS,
				"does not exist: the clocks were put forward over it; had they not been, it would be %s",
				instant_text(instants[0]).text);
	}
	if (count == 2 && typed->has_clock)
		return error_set(
			error, ERROR_PARAMS,
			"is ambiguous: the clocks were put back, and showed it twice; write %s for the first or %s for the second",
			instant_text(instants[0]).text, instant_text(instants[1]).text);
	*moment = instants[0] * SECOND + typed->ns;
	return 0;
}

/* An abbreviation means different things around the world, so only those of the local zone are known. */
static bool abbreviation_resolve(struct typed_time *typed, int64_t now)
{
	int64_t around = typed->form == TYPED_DATE ? typed->day * DAY_SECONDS : now / SECOND;

	for (int months = 0; months < 12; months++) {
		struct tm local = local_at(around - 30 * DAY_SECONDS * months);

		if (local.tm_zone && strcasecmp(local.tm_zone, typed->zone) == 0) {
			typed->has_offset = true;
			typed->offset = local.tm_gmtoff;
			return true;
		}
	}
	return false;
}

static int zone_resolve(const struct typed_time *typed, int64_t now, int64_t after, int64_t *moment,
			struct error *error)
{
	const char *folder = getenv("TZDIR"), *own = getenv("TZ");
	char path[PATH_MAX], *saved;
	struct stat status;
	int result;

	/* libc takes a zone that it cannot find for UTC. */
	snprintf(path, sizeof(path), "%s/%s", folder ? folder : "/usr/share/zoneinfo", typed->zone);
	if (!strchr(typed->zone, '/') || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return error_set(
			error, ERROR_PARAMS,
			"has the unknown zone \"%s\"; write UTC, an offset such as +02:00, or a name such as Europe/Berlin",
			typed->zone);
	saved = own ? strdup(own) : NULL;
	if ((own && !saved) || setenv("TZ", typed->zone, 1) < 0) {
		free(saved);
		return error_no_memory(error);
	}
	tzset();
	result = calendar_resolve(typed, now, after, moment, error);
	if (saved)
		setenv("TZ", saved, 1);
	else
		unsetenv("TZ");
	tzset();
	free(saved);
	return result;
}

static int typed_resolve(struct typed_time *typed, int64_t now, int64_t after, int64_t *moment,
			 struct error *error)
{
	if (typed->form == TYPED_EPOCH) {
		*moment = typed->ns;
	} else if (typed->form == TYPED_RELATIVE) {
		*moment = typed->ns > MOMENT_MAX - now ? MOMENT_MAX : MAX(now + typed->ns, 0);
	} else if (typed->zone[0] && !abbreviation_resolve(typed, now)) {
		return zone_resolve(typed, now, after, moment, error);
	} else {
		return calendar_resolve(typed, now, after, moment, error);
	}
	return 0;
}

static int end_parse(const char *option, const char *text, int64_t now, int64_t after, int64_t *moment,
		     struct moment_text *portable, struct error *error)
{
	struct typed_time typed;
	struct error cause;

	if (typed_read(text, &typed, &cause) < 0 || typed_resolve(&typed, now, after, moment, &cause) < 0)
		return error_set(error, cause.code, "%s: \"%.100s\" %.1000s", option, text, cause.message);
	if (typed.form == TYPED_RELATIVE)
		snprintf(portable->text, sizeof(portable->text), "%c%" PRId64 ".%09" PRId64 "s",
			 typed.ns > 0 ? '+' : '-', imaxabs(typed.ns) / SECOND, imaxabs(typed.ns) % SECOND);
	else
		*portable = moment_text(MAX(*moment, 0));
	return 0;
}

int time_window_parse(const char *since, const char *until, int64_t now, struct time_window *window,
		      struct error *error)
{
	struct time_window result = { .since = MOMENT_MIN, .until = MOMENT_MAX };

	tzset();
	if ((since && end_parse("--since", since, now, MOMENT_MIN, &result.since, &result.portable_since,
				error) < 0) ||
	    (until && end_parse("--until", until, now, result.since, &result.until, &result.portable_until,
				error) < 0))
		return -1;
	if (until && result.since == result.until)
		return error_set(
			error, ERROR_PARAMS,
			"--since and --until are both %s, which leaves no time between them; --until is the first moment that is left out",
			moment_local_text(result.since).text);
	if (result.since > result.until)
		return error_set(error, ERROR_PARAMS,
				 "--since (%s) is after --until (%s); swap them, or give each its date",
				 moment_local_text(result.since).text, moment_local_text(result.until).text);
	*window = result;
	return 0;
}

int moment_parse_portable(const char *text, int64_t now, int64_t *moment, struct error *error)
{
	struct typed_time typed;
	struct error cause;

	if (typed_read(text, &typed, &cause) < 0)
		return error_set(error, cause.code, "\"%.100s\" %.1000s", text, cause.message);
	if (typed.form != TYPED_RELATIVE && typed.form != TYPED_EPOCH && !typed.has_offset)
		return error_set(
			error, ERROR_PARAMS,
			"\"%.100s\" needs its offset from UTC, as in 2026-12-31T02:00:00Z or 2026-12-31T03:00:00+01:00",
			text);
	return typed_resolve(&typed, now, MOMENT_MIN, moment, error);
}
