/* Two bytes that pick a call, a filter up to a NUL, and then a record of that call. */
#include "analyze/call_filter.h"
#include "enrich/sample_context.h"
#include "stream/encode/encode.h"
#include "tests/support/call_record.h"

#include <json.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void line_check(const struct sample *sample)
{
	static char line[1 << 18];
	struct json json = { line, line + sizeof(line) - 2 };
	struct encoder *encoder = encoder_new(0);
	struct json_object *parsed;

	if (encoder_add_event(encoder, sample->event) < 0)
		abort();
	json_literal(&json, "{\"seq\":1");
	encode_sample(encoder, &json, sample, &(struct sample_context){ 0 });
	memcpy(json.at, "}", 2);
	parsed = json_tokener_parse(line);
	if (!parsed && !json.full)
		abort();
	json_object_put(parsed);
	encoder_free(encoder);
}

static void filter_check(struct traced_event *event, const char *text, const struct sample *sample)
{
	static struct syscall_test tests[SYSCALL_TESTS];
	struct call_filters *filters = NULL;
	struct error error;

	if (call_filters_new(&event, (const char *[]){ text, text }, 1, NULL, &filters, &error) == 0) {
		call_filters_copy_tests(filters, tests);
		call_tests_accept(tests, call_filters_first_test(filters, 0), &(struct syscall_record){ 0 },
				  0);
		call_filters_pass(filters, sample, &(struct sample_context){ 0 });
	}
	call_filters_free(filters);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *nul = size > 2 ? memchr(data + 2, 0, size - 2) : NULL;
	struct traced_event *event;
	struct sample sample;

	if (!nul)
		return 0;
	event = call_event_new(calls[(size_t)(data[0] | data[1] << 8) % call_count].name, 0);
	sample = (struct sample){ event, .raw = { nul + 1, (size_t)(data + size - nul - 1) } };
	line_check(&sample);
	filter_check(event, (const char *)data + 2, &sample);
	event_destroy(event);
	return 0;
}
