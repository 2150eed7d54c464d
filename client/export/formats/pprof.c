/* pprof's profile.proto, gzipped. Field numbers are those of that file. */
#include "client/lib/escape.h"
#include "client/export/export.h"

#include <stdlib.h>
#include <time.h>
#include <zlib.h>

enum profile_field {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE = 2,
	PROFILE_MAPPING = 3,
	PROFILE_LOCATION = 4,
	PROFILE_FUNCTION = 5,
	PROFILE_STRING = 6,
	PROFILE_TIME = 9,
	PROFILE_DURATION = 10,
	PROFILE_PERIOD_TYPE = 11,
	PROFILE_PERIOD = 12,
	PROFILE_COMMENT = 13,
};

/* An encoded message. */
struct message {
	unsigned char *bytes;
	size_t size, capacity;
};

struct weights {
	uint64_t samples, period;
};

/* Each table's key is the encoded message without its id or its weights, so equal ones are stored once. */
struct pprof {
	struct export *export;
	struct table strings, mappings, functions, locations, samples, events;
	struct message sample, path, part, inner;
	struct weights total;
	bool lacks_period; /* a clock's sample does not say how much time it stands for */
	uint32_t program; /* the mapping that is written first, which pprof takes for the profile's subject */
	uint64_t first_time, first_ts, last_ts, duration; /* `duration` is that of earlier sessions */
};

static void message_append(struct message *message, const void *bytes, size_t size)
{
	memory_reserve(message->bytes, message->capacity, message->size + size + 1);
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

static void message_varint(struct message *message, uint64_t value)
{
	memory_reserve(message->bytes, message->capacity, message->size + 10);
	for (; value >= 0x80; value >>= 7)
		message->bytes[message->size++] = (unsigned char)(value | 0x80);
	message->bytes[message->size++] = (unsigned char)value;
}

static void message_integer(struct message *message, unsigned field, uint64_t value)
{
	message_varint(message, field << 3);
	message_varint(message, value);
}

static void message_bytes(struct message *message, unsigned field, const void *bytes, size_t size)
{
	message_varint(message, field << 3 | 2);
	message_varint(message, size);
	message_append(message, bytes, size);
}

/* Moves `inner` into a field of `message`. */
static void message_nest(struct message *message, unsigned field, struct message *inner)
{
	message_bytes(message, field, inner->bytes, inner->size);
	inner->size = 0;
}

/* Moves `message` into a table. */
static uint32_t message_intern(struct message *message, struct table *table)
{
	uint32_t id = table_add(table, message->bytes, message->size, NULL);

	message->size = 0;
	return id;
}

static uint64_t pprof_string(struct pprof *pprof, struct text text)
{
	return table_add_text(&pprof->strings, text, NULL) - 1;
}

static void *pprof_open(struct export *export)
{
	struct pprof *pprof = memory_zeroed(sizeof(*pprof));

	pprof->export = export;
	pprof->samples.value_size = sizeof(struct weights);
	pprof_string(pprof, text_of("")); /* must have the index 0 */
	return pprof;
}

static bool path_is_program(struct text path)
{
	struct text name = path_basename(path);

	return path.size && path.at[0] == '/' && !memmem(name.at, name.size, ".so.", 4) &&
	       !(name.size >= 3 && memcmp(name.at + name.size - 3, ".so", 3) == 0);
}

static uint32_t pprof_location(struct pprof *pprof, const struct frame *frame)
{
	char scratch[FRAME_SCRATCH];
	uint32_t function, mapping;

	/* With no system name, pprof neither demangles nor shortens this one. */
	message_integer(&pprof->part, 2, pprof_string(pprof, frame_name(frame, scratch)));
	function = message_intern(&pprof->part, &pprof->functions);

	/* A stream does not tell where a file was mapped. "Has functions" keeps pprof from looking for it. */
	message_integer(&pprof->part, 3, UINT64_MAX);
	message_integer(&pprof->part, 5, pprof_string(pprof, frame->dso));
	message_integer(&pprof->part, 7, true);
	mapping = message_intern(&pprof->part, &pprof->mappings);
	if (!pprof->program && path_is_program(frame->dso))
		pprof->program = mapping;

	message_integer(&pprof->part, 2, mapping);
	message_integer(&pprof->part, 3, frame->ip);
	message_integer(&pprof->inner, 1, function);
	message_nest(&pprof->part, 4, &pprof->inner);
	return message_intern(&pprof->part, &pprof->locations);
}

static void pprof_label(struct pprof *pprof, const char *key, struct text text, int64_t number)
{
	if (!text.size && number <= 0)
		return;
	message_integer(&pprof->part, 1, pprof_string(pprof, text_of(key)));
	message_integer(&pprof->part, text.size ? 2 : 3,
			text.size ? pprof_string(pprof, text) : (uint64_t)number);
	message_nest(&pprof->sample, 3, &pprof->part);
}

static uint64_t wall_time_ns(struct text text)
{
	char *copy = memory_format("%.*s", (int)text.size, text.at ?: "");
	struct tm parts = { 0 };
	const char *rest = strptime(copy, "%Y-%m-%dT%H:%M:%S", &parts);
	uint64_t time = rest ? (uint64_t)timegm(&parts) * 1000000000 : 0;

	if (rest && *rest == '.')
		for (uint64_t unit = 100000000; *++rest >= '0' && *rest <= '9'; unit /= 10)
			time += unit * (uint64_t)(*rest - '0');
	free(copy);
	return time;
}

static void pprof_note_time(struct pprof *pprof, const struct line *line)
{
	if (line->type == LINE_SESSION) {
		pprof->duration += pprof->last_ts - pprof->first_ts;
		pprof->first_ts = pprof->last_ts = 0;
	} else if (line->type == LINE_SAMPLE && line->ts) {
		/* Pieces may come in any order. */
		if (!pprof->total.samples || (!pprof->duration && line->ts < pprof->first_ts))
			pprof->first_time = wall_time_ns(line_string(line, "time"));
		if (!pprof->first_ts || line->ts < pprof->first_ts)
			pprof->first_ts = line->ts;
		if (line->ts > pprof->last_ts)
			pprof->last_ts = line->ts;
	}
}

static int pprof_add(void *state, const struct line *line, struct error *error)
{
	struct pprof *pprof = state;
	struct weights *weights;

	(void)error;
	pprof_note_time(pprof, line);
	if (line->type != LINE_SAMPLE)
		return 0;
	for (size_t i = 0; i < line->depth; i++)
		message_varint(&pprof->path, pprof_location(pprof, &line->stack[i]));
	if (!line->depth)
		message_varint(&pprof->path, pprof_location(pprof, &line->from));
	if (line->stack_truncated)
		message_varint(&pprof->path,
			       pprof_location(pprof, &(struct frame){ .symbol = text_of("[truncated]") }));
	message_nest(&pprof->sample, 1, &pprof->path);
	pprof_label(pprof, "event", line->event, 0);
	pprof_label(pprof, "comm", line->comm, 0);
	pprof_label(pprof, "unit", line_string(line, "unit"), 0);
	pprof_label(pprof, "pid", (struct text){ 0 }, line->pid);
	pprof_label(pprof, "tid", (struct text){ 0 }, line->tid);
	table_add_text(&pprof->events, line->event, NULL);

	weights = table_value(&pprof->samples, message_intern(&pprof->sample, &pprof->samples));
	weights->samples++;
	weights->period += line->period ?: 1;
	pprof->lacks_period |= !line->period && event_is_clock(line->event);
	pprof->total.samples++;
	pprof->total.period += line->period ?: 1;
	return 1;
}

/* The periods of different events have no common unit. */
static bool pprof_has_periods(const struct pprof *pprof)
{
	return pprof->events.count == 1 && !pprof->lacks_period;
}

static void pprof_value_type(struct pprof *pprof, struct message *out, unsigned field, struct text type,
			     const char *unit)
{
	message_integer(&pprof->part, 1, pprof_string(pprof, type));
	message_integer(&pprof->part, 2, pprof_string(pprof, text_of(unit)));
	message_nest(out, field, &pprof->part);
}

static void pprof_encode_table(struct pprof *pprof, struct message *out, unsigned field,
			       const struct table *table)
{
	uint32_t skipped = field == PROFILE_MAPPING && pprof->program ? pprof->program - 1 : 0;

	for (uint32_t i = 0; i < table->count; i++) {
		uint32_t id = (skipped + i) % table->count + 1;
		struct text key = table_key(table, id);
		const struct weights *weights = table_value(table, id);

		if (field != PROFILE_SAMPLE) {
			message_integer(&pprof->part, 1, id);
		} else {
			message_integer(&pprof->part, 2, weights->samples);
			if (pprof_has_periods(pprof))
				message_integer(&pprof->part, 2, weights->period);
		}
		message_append(&pprof->part, key.at, key.size);
		message_nest(out, field, &pprof->part);
	}
}

static void pprof_encode(struct pprof *pprof, struct message *out)
{
	pprof_value_type(pprof, out, PROFILE_SAMPLE_TYPE, text_of("samples"), "count");
	if (pprof_has_periods(pprof)) {
		struct text event = table_key(&pprof->events, 1);
		struct text type = event_is_clock(event) ? text_of("cpu") : event;
		const char *unit = event_is_clock(event) ? "nanoseconds" : "count";

		pprof_value_type(pprof, out, PROFILE_SAMPLE_TYPE, type, unit);
		pprof_value_type(pprof, out, PROFILE_PERIOD_TYPE, type, unit);
		message_integer(out, PROFILE_PERIOD, pprof->total.period / pprof->total.samples);
	}
	message_integer(out, PROFILE_TIME, pprof->first_time);
	message_integer(out, PROFILE_DURATION, pprof->duration + pprof->last_ts - pprof->first_ts);
	if (pprof->export->loss)
		message_integer(out, PROFILE_COMMENT, pprof_string(pprof, text_of(pprof->export->loss)));
	pprof_encode_table(pprof, out, PROFILE_SAMPLE, &pprof->samples);
	pprof_encode_table(pprof, out, PROFILE_MAPPING, &pprof->mappings);
	pprof_encode_table(pprof, out, PROFILE_LOCATION, &pprof->locations);
	pprof_encode_table(pprof, out, PROFILE_FUNCTION, &pprof->functions);
	for (uint32_t id = 1; id <= pprof->strings.count; id++) {
		/* pprof prints names to the terminal as they are. */
		char *plain = escape_plain(table_key(&pprof->strings, id));

		message_bytes(out, PROFILE_STRING, plain, strlen(plain));
		free(plain);
	}
}

static int pprof_finish(void *state, struct error *error)
{
	struct pprof *pprof = state;
	struct message out = { 0 };
	z_stream zip = { 0 };
	int result;

	/* Adding 16 to the window's size asks for the gzip header. */
	if (deflateInit2(&zip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) !=
	    Z_OK)
		return error_no_memory(error);
	pprof_encode(pprof, &out);
	zip.next_in = out.bytes;
	zip.avail_in = (unsigned)out.size;
	for (result = zip.avail_in == out.size ? Z_OK : Z_BUF_ERROR; result == Z_OK;) {
		unsigned char chunk[16384];

		zip.next_out = chunk;
		zip.avail_out = sizeof(chunk);
		result = deflate(&zip, Z_FINISH);
		fwrite(chunk, 1, sizeof(chunk) - zip.avail_out, pprof->export->output.file);
	}
	deflateEnd(&zip);
	free(out.bytes);
	return result == Z_STREAM_END ? 0 : error_set(error, ERROR_LIMIT, "the profile is larger than 4 GiB");
}

static void pprof_free(void *state)
{
	struct pprof *pprof = state;

	table_release(&pprof->strings);
	table_release(&pprof->mappings);
	table_release(&pprof->functions);
	table_release(&pprof->locations);
	table_release(&pprof->samples);
	table_release(&pprof->events);
	free(pprof->sample.bytes);
	free(pprof->path.bytes);
	free(pprof->part.bytes);
	free(pprof->inner.bytes);
	free(pprof);
}

const struct format format_pprof = {
	.name = "pprof",
	.takes = "samples",
	.binary = true,
	.wants_stacks = true,
	.open = pprof_open,
	.add = pprof_add,
	.finish = pprof_finish,
	.free = pprof_free,
};
