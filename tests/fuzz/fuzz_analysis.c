/* The input is the members of a spec, as the rig takes them. What it accepts is fed, finished and scraped. */
#include "server/prometheus/exposition.h"
#include "tests/support/analysis_rig.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void exercise(struct rig *rig)
{
	static const char *const texts[] = { "a", NULL, "\xff\"\n", "a" };
	struct metrics_session session = { "fuzz", rig->analysis };
	struct metrics_cursor cursor = { 0 };
	struct evbuffer *out = evbuffer_new();

	for (int i = 0; i < 24; i++) {
		const char *text = texts[i / 2 % 4];

		rig_feed(rig, &(struct rig_hit){ i % RIG_EVENTS,
						 1ULL << 2 * i,
						 i / 6,
						 i % 2,
						 i / 9,
						 i / 12,
						 i % 5 ? -i : INT64_MIN,
						 UINT64_MAX >> i,
						 { 1, 2 },
						 text,
						 text,
						 text,
						 text });
	}
	analysis_finish(rig->analysis, UINT64_MAX / 2);
	rig_lines(rig);
	while (metrics_text_write(&(struct metrics_view){ .sessions = &session, .session_count = 1 }, &cursor,
				  512, out) > 0)
		;
	evbuffer_free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *keys = strndup((const char *)data, size);
	struct error error;
	struct rig *rig = rig_new(keys, &error);

	if (rig && rig->analysis)
		exercise(rig);
	rig_free(rig);
	free(keys);
	return 0;
}
