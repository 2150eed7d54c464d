/* The value of --since, and after a newline that of --until. The same bytes are also taken for a line. */
#include "proto/util/moment.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const int64_t now = 1792890000000000000;
	char *text = strndup((const char *)data, size), *until = text, *since = strsep(&until, "\n");
	struct time_window window;
	struct error error;
	int64_t again;

	setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
	if (time_window_parse(since, until, now, &window, &error) == 0 && window.since >= 0 &&
	    moment_parse_portable(window.portable_since.text, now, &again, &error) == 0 &&
	    again != window.since)
		abort();
	moment_of_line((const char *)data, size, &again);
	free(text);
	return 0;
}
