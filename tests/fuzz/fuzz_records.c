/* One record under any attr: the first 40 bytes choose the attr, and the rest is the record. */
#include "stream/encode/encode.h"

#include <json.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void encode(struct encoder *encoder, const struct traced_event *event,
		   const struct perf_event_header *header)
{
	static char line[1 << 20];
	struct json json = { line, line + sizeof(line) - 2 };
	struct json_object *parsed;
	struct sample sample;
	struct record record;

	json_literal(&json, "{\"seq\":1");
	if (header->type == PERF_RECORD_SAMPLE && sample_decode(event, header, &sample) == 0)
		encode_sample(encoder, &json, &sample, &(struct sample_context){ 0 });
	else if (record_decode(event, header, &record) == 0)
		encode_record(encoder, &json, &record, &(struct sample_context){ 0 });
	if (json.full)
		return;
	memcpy(json.at, "}", 2);
	parsed = json_tokener_parse(line);
	if (!parsed)
		abort();
	json_object_put(parsed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct encoder *encoder;
	static struct traced_event *event;
	struct reader reader = reader_of((struct bytes){ data, size });
	struct perf_event_attr attr = { .sample_id_all = size % 2 };
	struct perf_event_header *header;
	struct traced_event *last = event;

	attr.sample_type = reader_u64(&reader);
	attr.read_format = reader_u64(&reader);
	attr.branch_sample_type = reader_u64(&reader);
	attr.sample_regs_user = reader_u64(&reader);
	attr.sample_regs_intr = reader_u64(&reader);
	size = reader_left(&reader);
	if (size < sizeof(*header) || size > UINT16_MAX)
		return 0;
	header = memcpy(malloc(size), reader.at, size);
	header->type %= 32;
	header->size = (uint16_t)size;
	encoder = encoder ?: encoder_new(UINT64_MAX);
	encoder_set_wall_offset(encoder, (int64_t)attr.sample_regs_intr);
	event = event_create("e", 0, &attr, NULL);
	if (encoder_add_event(encoder, event) < 0)
		abort();
	event_destroy(last);
	encode(encoder, event, header);
	free(header);
	return 0;
}
