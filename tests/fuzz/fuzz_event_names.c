/* A list of events, and after a newline a filter, on the made-up host. */
#include "catalog/attrs.h"
#include "catalog/kernel_filter.h"
#include "proto/spec.h"
#include "tests/support/made_up_host.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void host_end(void)
{
	host_remove("");
}

static void defs_check(const struct spec *spec, struct event_def *defs, size_t count, const char *filter)
{
	struct sampling sampling;
	struct traced_event *event;
	struct error error;

	if (!count)
		abort();
	for (size_t i = 0; i < count; i++)
		if (!defs[i].name[0] || defs[i].leader >= (int32_t)i ||
		    (defs[i].leader >= 0 && defs[defs[i].leader].leader >= 0))
			abort();
	sampling_configure(spec, defs, count, &sampling, &error);
	catalog_explain_open(&defs[0], -EINVAL, &error);
	if (filter && !catalog_load(&defs[0], 0, &event, &error)) {
		char translated[KERNEL_FILTER_MAX];

		error.code = 0;
		if (event->plan && kernel_filter_translate(event, filter, translated, &error) < 0 &&
		    !error.code)
			abort();
		if (event->plan)
			kernel_filter_narrow(event, filter, NULL, translated);
		event_destroy(event);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), *filter = text;
	struct spec spec = { .events = &(struct spec_event){ strsep(&filter, "\n") }, .event_count = 1 };
	struct error error = { 0 };
	struct event_def *defs;
	size_t count;

	if (!host.root[0]) {
		host_make();
		host_add_events();
		atexit(host_end);
	}
	if (!catalog_resolve(&spec, 9, &defs, &count, &error)) {
		defs_check(&spec, defs, count, filter);
		free(defs);
	} else if (!error.code || !error.message[0]) {
		abort();
	}
	free(text);
	return 0;
}
