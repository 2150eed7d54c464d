#include "stream/output.h"

#include "decode/event.h"
#include "proto/stream/stream_version.h"
#include "stream/encode/digits.h"
#include "stream/encode/writer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_BATCH (128U << 10)

struct output {
	struct json json;
	char *line;
	uint64_t seq;
	struct backlog *backlog;
	struct output_totals totals;

	char *buffer;
	size_t buffered;
	uint64_t flushed;
	int fd, error;
};

struct output *output_new_backlog(struct backlog *backlog)
{
	struct output *output = calloc(1, sizeof(*output));

	if (output) {
		output->backlog = backlog;
		output->seq = backlog_next_seq(backlog);
	}
	return output;
}

struct output *output_new_file(int fd)
{
	struct output *output = calloc(1, sizeof(*output) + FILE_BATCH + OUTPUT_LINE_MAX);

	if (output) {
		output->buffer = (char *)(output + 1);
		output->fd = fd;
		output->seq = 1;
	}
	return output;
}

void output_free(struct output *output)
{
	free(output);
}

int output_flush(struct output *output)
{
	for (size_t done = 0; done < output->buffered && !output->error;) {
		ssize_t wrote = write(output->fd, output->buffer + done, output->buffered - done);

		if (wrote >= 0)
			done += (size_t)wrote;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){ .fd = output->fd, .events = POLLOUT }, 1, -1);
		else if (errno != EINTR)
			output->error = -errno;
	}
	output->flushed += output->buffered;
	output->buffered = 0;
	return output->error;
}

int output_error(const struct output *output)
{
	return output->error;
}

uint64_t output_size(const struct output *output)
{
	return output->flushed + output->buffered;
}

struct output_totals *output_totals(struct output *output)
{
	return &output->totals;
}

static inline struct json *line_open(struct output *output)
{
	output->line = output->backlog ? backlog_reserve(output->backlog) : output->buffer + output->buffered;
	output->json = (struct json){ .at = output->line, .end = output->line + OUTPUT_LINE_MAX };
	return &output->json;
}

/* Returns false, and adds nothing, where the line did not fit. */
static inline bool line_close(struct output *output, const struct traced_event *event, uint64_t weight)
{
	size_t size;

	json_literal(&output->json, "}\n");
	if (output->json.full)
		return false;
	size = (size_t)(output->json.at - output->line);
	output->seq++;
	if (output->backlog) {
		backlog_append(output->backlog, size, event ? (uint16_t)event->index : BACKLOG_TAG_ALL,
			       weight);
	} else {
		output->buffered += size;
		if (output->buffered >= FILE_BATCH)
			output_flush(output);
	}
	return true;
}

static __attribute__((noinline)) void line_replace(struct output *output, uint64_t samples)
{
	output_lost(output, &(struct loss){ .where = LOSS_DECODER,
					    .count = samples,
					    .cpu = -1,
					    .reason = "a line was longer than 1 MiB" });
}

struct json *output_begin(struct output *output, const char *type)
{
	struct json *json = line_open(output);

	json_literal(json, "{\"type\":\"");
	json_raw(json, type, strlen(type));
	json_literal(json, "\",\"seq\":");
	json_bare(json, output->seq);
	return json;
}

void output_end(struct output *output, const struct traced_event *event)
{
	if (!line_close(output, event, 0))
		line_replace(output, 0);
}

struct json *output_begin_sample(struct output *output)
{
	struct json *json = line_open(output);
	static const char start[] = "{\"type\":\"sample\",\"seq\":";

	json->at = digits_bare(mempcpy(json->at, start, sizeof(start) - 1), output->seq);
	return json;
}

void output_end_sample(struct output *output, const struct traced_event *event)
{
	if (line_close(output, event, 1))
		output->totals.samples++;
	else
		line_replace(output, 1);
}

static void totals_add_loss(struct output_totals *totals, const struct loss *loss)
{
	uint64_t samples = loss->count == LOST_UNKNOWN ? 0 : loss->count;
	struct loss_totals *kind = &totals->losses[loss->where];

	totals->lost += samples;
	totals->uncounted += loss->count == LOST_UNKNOWN;
	kind->samples += samples;
	kind->gaps++;
	kind->uncounted += loss->count == LOST_UNKNOWN;
	kind->lasting += loss_lasts(loss);
	if (loss->duration)
		kind->gap_ns += loss->duration;
	else if (loss->ts && loss->until > loss->ts && !loss->thinned)
		kind->gap_ns += loss->until - loss->ts;
}

static void text_member(struct json *json, const char *key, const char *value)
{
	if (!*value)
		return;
	json_literal(json, ",");
	json_text(json, key);
	json_literal(json, ":");
	json_string(json, value, strlen(value));
}

void output_lost(struct output *output, const struct loss *loss)
{
	struct json *json = output_begin(output, "lost");

	json_member(json, "where", json_text, loss_kind_names[loss->where]);
	json_literal(json, ",\"count\":");
	if (loss->count == LOST_UNKNOWN)
		json_literal(json, "null");
	else
		json_bare(json, loss->count);
	if (loss->cpu >= 0)
		json_member(json, "cpu", json_bare, (uint64_t)loss->cpu);
	if (loss->tid > 0)
		json_member(json, "tid", json_bare, (uint64_t)loss->tid);
	if (loss->ts)
		json_member(json, "ts", json_bare, loss->ts);
	if (loss->until)
		json_member(json, "until", json_bare, loss->until);
	if (loss->duration)
		json_member(json, "duration", json_bare, loss->duration);
	if (loss->thinned) {
		text_member(json, loss->thinned->name_key, loss->thinned->name);
		text_member(json, loss->thinned->group_key, loss->thinned->group);
	}
	if (loss->reason)
		json_member(json, "reason", json_string, loss->reason, strnlen(loss->reason, 4096));
	line_close(output, NULL, loss->count);
	totals_add_loss(&output->totals, loss);
}

struct json *output_begin_session(struct output *output)
{
	struct json *json = line_open(output);

	json_literal(json, "{\"type\":\"session\",\"version\":");
	json_bare(json, STREAM_VERSION);
	return json;
}

void output_end_session(struct output *output)
{
	/* This line has no number of its own. */
	if (line_close(output, NULL, 0))
		output->seq--;
	else
		output->error = -EMSGSIZE;
}

void output_finish(struct output *output, const char *reason)
{
	struct json *json = output_begin(output, "end");

	json_member(json, "samples", json_bare, output->totals.samples);
	json_member(json, "lost", json_bare, output->totals.lost);
	if (output->totals.uncounted)
		json_member(json, "uncounted", json_bare, output->totals.uncounted);
	if (output->totals.unknown_records)
		json_member(json, "unknown_records", json_bare, output->totals.unknown_records);
	json_member(json, "reason", json_text, reason);
	output_end(output, NULL);
}
