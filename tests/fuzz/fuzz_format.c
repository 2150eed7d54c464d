/* A tracepoint's format, and then, behind a NUL, raw data to read by it. */
#include "decode/tracepoint/plan.h"
#include "stream/encode/encode.h"

#include <json.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool type_size(void *context, const char *type, uint64_t *size)
{
	(void)context;
	*size = strlen(type) / 2;
	return *type & 1;
}

static bool enum_value(void *context, const char *name, int64_t *value)
{
	(void)context;
	*value = (int64_t)(-(uint64_t)strlen(name) << (*name & 63));
	return *name & 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char line[1 << 18];
	const size_t text_size = strnlen((const char *)data, size);
	const struct plan_kernel kernel = { "x86_64", size % 2 ? 4 : 8, type_size, enum_value };
	struct json json = { line, line + sizeof(line) - 2 };
	struct sample sample = { .raw = { data + text_size, size - text_size } };
	struct json_object *parsed;
	struct encoder *encoder;
	struct traced_event *event;
	struct plan *plan;

	if (plan_compile(size % 3 ? "test" : "syscalls", (const char *)data, text_size, &kernel, &plan) < 0)
		return 0;
	sample.event = event = event_create(plan_name(plan), 0, &(struct perf_event_attr){ 0 }, plan);
	encoder = encoder_new(0);
	if (encoder_add_event(encoder, event) < 0)
		abort();
	plan_read_common_pid(plan, sample.raw);
	json_literal(&json, "{\"seq\":1");
	encode_sample(encoder, &json, &sample, &(struct sample_context){ 0 });
	memcpy(json.at, "}", 2);
	parsed = json_tokener_parse(line);
	if (!parsed && !json.full)
		abort();
	json_object_put(parsed);
	encoder_free(encoder);
	event_destroy(event);
	return 0;
}
