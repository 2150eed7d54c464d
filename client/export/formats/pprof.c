/* pprof's profile.proto, gzipped. Field numbers are those of that file. */
#include "client/export/export.h"
#include "client/lib/escape.h"
#include "client/lib/read/times.h"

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
	PROFILE_DEFAULT_SAMPLE_TYPE = 14,
};

/* An encoded message. */
struct message {
	unsigned char *bytes;
	size_t size, capacity;
};

/* One of the values that each sample has. Samples and waits have theirs apart, and 0 in the others. */
struct column {
	enum profile_kind kind;
	bool is_amount;
	struct text type;
	const char *unit;
};

/* Each table's key is the encoded message without its id or its weights, so equal ones are stored once. */
struct pprof {
	struct export *export;
	struct table strings, mappings, functions, locations, samples;
	struct message sample, path, part, inner;
	struct column columns[2 * PROFILE_KINDS];
	size_t column_count;
	uint32_t program; /* the mapping that is written first, which pprof takes for the profile's subject */
	int64_t first_time;
	uint64_t first_ts, last_ts, duration; /* `duration` is that of earlier sessions */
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
	pprof->samples.value_size = sizeof(struct weight[PROFILE_KINDS]);
	pprof_string(pprof, text_of("")); /* must have the index 0 */
	return pprof;
}

static bool path_is_program(struct text path)
{
	struct text name = path_basename(path);

	return path.size && path.at[0] == '/' && !memmem(name.at, name.size, ".so.", 4) &&
	       !(name.size >= 3 && memcmp(name.at + name.size - 3, ".so", 3) == 0);
}

static void pprof_add_line(struct pprof *pprof, const struct frame *frame)
{
	char scratch[FRAME_SCRATCH];
	uint32_t function;

	/* With no system name, pprof neither demangles nor shortens this one. */
	message_integer(&pprof->inner, 2, pprof_string(pprof, frame_name(frame, scratch)));
	if (frame->file.size)
		message_integer(&pprof->inner, 4, pprof_string(pprof, frame->file));
	function = message_intern(&pprof->inner, &pprof->functions);
	message_integer(&pprof->inner, 1, function);
	if (frame->line)
		message_integer(&pprof->inner, 2, frame->line);
	message_nest(&pprof->part, 4, &pprof->inner);
}

/* A location has a line for each inlined function from `frame` on, and one for the function that holds them.
 */
static uint32_t pprof_location(struct pprof *pprof, const struct frame *frame)
{
	uint32_t mapping;

	/* A stream does not tell where a file was mapped. Saying that it has functions, files, lines and
	 * inlined frames keeps pprof from looking for it. */
	message_integer(&pprof->part, 3, UINT64_MAX);
	message_integer(&pprof->part, 5, pprof_string(pprof, frame->dso));
	for (unsigned field = 7; field <= 10; field++)
		message_integer(&pprof->part, field, true);
	mapping = message_intern(&pprof->part, &pprof->mappings);
	if (!pprof->program && path_is_program(frame->dso))
		pprof->program = mapping;

	message_integer(&pprof->part, 2, mapping);
	message_integer(&pprof->part, 3, frame->ip);
	do
		pprof_add_line(pprof, frame);
	while (frame++->is_inlined);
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

static void pprof_note_time(struct pprof *pprof, const struct line *line)
{
	if (line->type == LINE_SESSION) {
		pprof->duration += pprof->last_ts - pprof->first_ts;
		pprof->first_ts = pprof->last_ts = 0;
	} else if ((line->type == LINE_SAMPLE || line->type == LINE_SPAN) && line->ts) {
		/* Pieces may come in any order. */
		if (!pprof->first_time || (!pprof->duration && line->ts < pprof->first_ts))
			time_parse(line_string(line, "time"), &pprof->first_time);
		if (!pprof->first_ts || line->ts < pprof->first_ts)
			pprof->first_ts = line->ts;
		if (line->ts > pprof->last_ts)
			pprof->last_ts = line->ts;
	}
}

static int pprof_add(void *state, const struct line *line, struct error *error)
{
	struct pprof *pprof = state;
	struct profile_item item;
	struct weight *weights;

	(void)error;
	pprof_note_time(pprof, line);
	if (!profile_item_read(line, &item))
		return 0;
	for (size_t i = 0; i < line->depth; i++)
		if (!i || !line->stack[i - 1].is_inlined)
			message_varint(&pprof->path, pprof_location(pprof, &line->stack[i]));
	if (!line->depth)
		message_varint(&pprof->path, pprof_location(pprof, &line->from));
	if (line->stack_truncated)
		message_varint(&pprof->path,
			       pprof_location(pprof, &(struct frame){ .symbol = text_of("[truncated]") }));
	message_nest(&pprof->sample, 1, &pprof->path);
	pprof_label(pprof, "event", item.subject, 0);
	pprof_label(pprof, "comm", line->comm, 0);
	pprof_label(pprof, "unit", line_string(line, "unit"), 0);
	pprof_label(pprof, "pid", (struct text){ 0 }, line->pid);
	pprof_label(pprof, "tid", (struct text){ 0 }, line->tid);

	weights = table_value(&pprof->samples, message_intern(&pprof->sample, &pprof->samples));
	weight_add(&weights[item.kind], item.weight);
	return 1;
}

static void pprof_choose_columns(struct pprof *pprof)
{
	const struct profile_part *parts = pprof->export->profile.parts, *samples = &parts[PROFILE_SAMPLES];
	struct column *column = pprof->columns;

	if (samples->subjects.count || !parts[PROFILE_WAITS].subjects.count)
		*column++ = (struct column){ PROFILE_SAMPLES, false, text_of("samples"), "count" };
	/* The periods of different events have no common unit. */
	if (samples->subjects.count == 1 && !samples->lacks_period && !samples->overflows) {
		struct text event = table_key(&samples->subjects, 1);

		*column++ = event_is_clock(event)
				    ? (struct column){ PROFILE_SAMPLES, true, text_of("cpu"), "nanoseconds" }
				    : (struct column){ PROFILE_SAMPLES, true, event, "count" };
	}
	if (parts[PROFILE_WAITS].subjects.count)
		*column++ = (struct column){ PROFILE_WAITS, false, text_of("waits"), "count" };
	if (parts[PROFILE_WAITS].subjects.count && !parts[PROFILE_WAITS].overflows)
		*column++ = (struct column){ PROFILE_WAITS, true, text_of("duration"), "nanoseconds" };
	pprof->column_count = (size_t)(column - pprof->columns);
}

static void pprof_value_type(struct pprof *pprof, struct message *out, unsigned field,
			     const struct column *column)
{
	message_integer(&pprof->part, 1, pprof_string(pprof, column->type));
	message_integer(&pprof->part, 2, pprof_string(pprof, text_of(column->unit)));
	message_nest(out, field, &pprof->part);
}

/* pprof opens with an amount if there is one, unless the user asked for counts. */
static void pprof_encode_columns(struct pprof *pprof, struct message *out)
{
	const struct profile *profile = &pprof->export->profile;
	const struct weight *total = &profile->parts[PROFILE_SAMPLES].totals[PROFILE_INPUT];
	const struct column *shown = pprof->columns;

	pprof_choose_columns(pprof);
	for (const struct column *column = shown; column < pprof->columns + pprof->column_count; column++) {
		pprof_value_type(pprof, out, PROFILE_SAMPLE_TYPE, column);
		if (column->kind == profile->kind &&
		    (!column->is_amount || profile->weight != WEIGHT_SAMPLES))
			shown = column;
		if (column->kind == PROFILE_SAMPLES && column->is_amount) {
			pprof_value_type(pprof, out, PROFILE_PERIOD_TYPE, column);
			message_integer(out, PROFILE_PERIOD, total->amount / total->count);
		}
	}
	message_integer(out, PROFILE_DEFAULT_SAMPLE_TYPE, pprof_string(pprof, shown->type));
}

static void pprof_encode_values(struct pprof *pprof, const struct weight weights[PROFILE_KINDS])
{
	for (const struct column *column = pprof->columns; column < pprof->columns + pprof->column_count;
	     column++)
		message_integer(&pprof->part, 2,
				column->is_amount ? weights[column->kind].amount
						  : weights[column->kind].count);
}

static void pprof_encode_table(struct pprof *pprof, struct message *out, unsigned field,
			       const struct table *table)
{
	uint32_t skipped = field == PROFILE_MAPPING && pprof->program ? pprof->program - 1 : 0;

	for (uint32_t i = 0; i < table->count; i++) {
		uint32_t id = (skipped + i) % table->count + 1;
		struct text key = table_key(table, id);

		if (field == PROFILE_SAMPLE)
			pprof_encode_values(pprof, table_value(table, id));
		else
			message_integer(&pprof->part, 1, id);
		message_append(&pprof->part, key.at, key.size);
		message_nest(out, field, &pprof->part);
	}
}

static void pprof_encode(struct pprof *pprof, struct message *out)
{
	pprof_encode_columns(pprof, out);
	message_integer(out, PROFILE_TIME, (uint64_t)pprof->first_time);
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
	free(pprof->sample.bytes);
	free(pprof->path.bytes);
	free(pprof->part.bytes);
	free(pprof->inner.bytes);
	free(pprof);
}

const struct format format_pprof = {
	.name = "pprof",
	.binary = true,
	.is_profile = true,
	.open = pprof_open,
	.add = pprof_add,
	.finish = pprof_finish,
	.free = pprof_free,
};
