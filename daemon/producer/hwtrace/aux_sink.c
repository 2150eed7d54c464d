/* The choice of a sink, and the one that passes a trace on as it is. */
#include "producer/hwtrace/aux_sink.h"

#include "decode/reader.h"
#include "stream/encode/writer.h"

#include <stdlib.h>
#include <sys/param.h>

#define LINE_DATA_BYTES (4U << 10)

struct raw_sink {
	struct aux_sink sink;
	struct aux_setup setup;
};

static void raw_add(struct aux_sink *sink, struct pipeline *pipeline, const struct aux_buffer *buffer)
{
	const struct aux_setup *setup = &((struct raw_sink *)sink)->setup;
	struct reader data = reader_of(buffer->data);

	for (uint64_t offset = buffer->offset; reader_left(&data); offset += LINE_DATA_BYTES) {
		struct bytes piece = reader_bytes(&data, MIN(reader_left(&data), LINE_DATA_BYTES));
		struct json *json = output_begin(pipeline->output, "aux");

		if (setup->trace) {
			json_literal(json, ",\"trace\":");
			json_text(json, setup->trace);
		}
		if (buffer->origin.cpu >= 0) {
			json_literal(json, ",\"cpu\":");
			json_signed(json, buffer->origin.cpu);
		}
		if (buffer->origin.tid >= 0) {
			json_literal(json, ",\"tid\":");
			json_signed(json, buffer->origin.tid);
		}
		json_literal(json, ",\"offset\":");
		json_unsigned(json, offset);
		json_literal(json, ",\"size\":");
		json_unsigned(json, piece.size);
		json_literal(json, ",\"data\":");
		json_hex(json, piece.data, piece.size);
		output_end(pipeline->output, setup->event);
	}
}

/* The raw sink writes everything in `add`, so the next four calls have nothing to do. */
static void raw_cut(struct aux_sink *sink, struct aux_origin origin, uint64_t offset)
{
	(void)sink, (void)origin, (void)offset;
}

static size_t raw_backlog(struct aux_sink *sink, const struct aux_origin *origin)
{
	(void)sink, (void)origin;
	return 0;
}

static void raw_release(struct aux_sink *sink, int32_t tid)
{
	(void)sink, (void)tid;
}

static bool raw_write(struct aux_sink *sink, struct pipeline *pipeline, uint64_t until)
{
	(void)sink, (void)pipeline, (void)until;
	return false;
}

static void raw_free(struct aux_sink *sink)
{
	free(sink);
}

void aux_report_loss(struct pipeline *pipeline, enum loss_kind where, int cpu, uint64_t ts,
		     const char *reason)
{
	output_lost(pipeline->output, &(struct loss){ where, LOST_UNKNOWN, cpu, ts, .reason = reason });
}

bool aux_sink_decodes(const char *trace)
{
#ifdef HAVE_LIBIPT
	return trace && !strcmp(trace, "intel_pt");
#else
	(void)trace;
	return false;
#endif
}

struct aux_sink *aux_sink_new(const struct aux_setup *setup)
{
	struct raw_sink *raw;

#ifdef HAVE_LIBIPT
	if (setup->event && aux_sink_decodes(setup->trace))
		return branch_sink_new(setup);
#endif
	raw = malloc(sizeof(*raw));
	if (raw)
		*raw = (struct raw_sink){ { raw_add, raw_cut, raw_backlog, raw_release, raw_write, raw_free },
					  *setup };
	return (struct aux_sink *)raw;
}
