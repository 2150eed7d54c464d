#include "proto/util/moment.h"

#include "proto/util/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define SECOND ((int64_t)NS_PER_SECOND)
#define DAY_SECONDS 86400L
#define YEAR_MAX 2261 /* the last whose nanoseconds fit in 63 bits */

/* Counts in years that begin in March, so that the leap day is a year's last. timegm would take longer than
 * all else that is done with a line. */
static int64_t days_since_1970(int64_t year, int64_t month, int64_t day)
{
	year -= month < 3;
	month = (month + 9) % 12;
	return 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719469;
}

/* A line's own `time` precedes its nested objects, in which a field may have that name too. */
bool moment_of_line(const char *line, size_t size, int64_t *moment)
{
	static const char key[] = ",\"time\":\"", shape[] = "0000-00-00T00:00:00.000000000Z";
	const char *at = memmem(line, size, key, sizeof(key) - 1);
	int64_t parts[7] = { 0 }, *part = parts;

	if (!at || memmem(line, (size_t)(at - line), "\":{", 3))
		return false;
	at += sizeof(key) - 1;
	if ((size_t)(line + size - at) < sizeof(shape))
		return false;
	for (size_t i = 0; i < sizeof(shape) - 1; i++)
		if (shape[i] == '0' && isdigit((unsigned char)at[i]))
			*part = *part * 10 + (at[i] - '0');
		else if (shape[i] == at[i])
			part++;
		else
			return false;
	if (parts[0] < 1970 || parts[0] > YEAR_MAX)
		return false;
	*moment = (days_since_1970(parts[0], parts[1], parts[2]) * DAY_SECONDS + parts[3] * 3600 +
		   parts[4] * 60 + parts[5]) *
			  SECOND +
		  parts[6];
	return true;
}

int64_t moment_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

struct moment_text moment_text(int64_t moment)
{
	time_t seconds = MAX(moment, 0) / SECOND;
	struct moment_text result;
	struct tm utc;
	size_t size =
		strftime(result.text, sizeof(result.text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));

	snprintf(result.text + size, sizeof(result.text) - size, ".%09" PRId64 "Z", MAX(moment, 0) % SECOND);
	return result;
}

struct moment_text moment_local_text(int64_t moment)
{
	time_t seconds = moment / SECOND;
	struct moment_text result = { "" };
	struct tm local = { 0 };

	localtime_r(&seconds, &local);
	strftime(result.text, sizeof(result.text), "%Y-%m-%d %H:%M:%S %Z", &local);
	return result;
}
