/* The walk over a recording's records, in the order they were written. */
#include "decode/reader.h"
#include "source/perfdata/perfdata_internal.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

#define HEADER_BYTES sizeof(struct perf_event_header)
#define TRACING_RECORD_BYTES 16U
#define AUXTRACE_RECORD_BYTES 48U
#define MMAP_PATH_OFFSET 40U
#define MMAP2_PATH_OFFSET 72U
/* How much may wait in the spool, so that a small compressed file cannot fill a disk. */
#define SPOOL_FREE_BYTES (256U << 20)
#define SPOOL_RATIO_MAX 256U
#define SPOOL_CHECK_BYTES (1U << 20)

/* All compressed records of a file are one zstd stream, and a record in it may span several of them. */
struct inflater {
	ZSTD_DStream *stream;
	ZSTD_inBuffer in; /* points into the input's window, which stays still until this is used up */
	bool has_more;
	uint64_t offset;
	struct window window;
	unsigned char bytes[WINDOW_BYTES];
};

/* One record of the scan. */
struct scanned {
	struct perf_event_header header;
	const unsigned char *bytes;
	uint64_t offset; /* in the file; of the compressed record that it ends in, if it was inflated */
	bool inflated;
};

static void window_compact(struct window *window)
{
	memmove(window->bytes, window->bytes + window->at, window->size - window->at);
	window->size -= window->at;
	window->at = 0;
}

static ssize_t input_read(struct perfdata *data)
{
	struct input *input = &data->input;
	struct window *window = &input->window;
	struct pollfd ready = { .fd = input->fd, .events = POLLIN };
	uint64_t offset = input->offset + window->size;
	size_t room = MIN(WINDOW_BYTES - window->size, input->end - offset);

	if (input->seekable)
		return pread(input->fd, window->bytes + window->size, room, (off_t)offset);
	if (!poll(&ready, 1, 0)) {
		if (data->on_wait)
			data->on_wait(data->context);
		poll(&ready, 1, -1);
	}
	return read(input->fd, window->bytes + window->size, room);
}

size_t input_fill(struct perfdata *data, size_t size)
{
	struct window *window = &data->input.window;

	while (window->size - window->at < size) {
		ssize_t got;

		window_compact(window);
		got = input_read(data);
		if (got < 0 && (errno == EINTR || errno == EAGAIN))
			continue;
		if (got < 0)
			damage_set_errno(data, -errno);
		if (got <= 0)
			break;
		window->size += (size_t)got;
	}
	return window->size - window->at;
}

void input_skip(struct perfdata *data, size_t size)
{
	data->input.window.at += size;
	data->input.offset += size;
	data->bytes_scanned += size;
}

static int header_check(struct perfdata *data, const struct scanned *record)
{
	const struct perf_event_header *header = &record->header;

	if (header->type && header->type <= UINT16_MAX && header->size >= HEADER_BYTES &&
	    (header->type >= TYPE_ATTR || header->size % 8 == 0))
		return 0;
	if (!record->inflated && !memcmp(header, MAGIC, MAGIC_BYTES))
		return header_explain_second(data, record->offset);
	return damage_set(data, "corrupt at offset %" PRIu64 ": no record has the type %u and the size %u%s",
			  record->offset, header->type, header->size,
			  record->inflated ? " (once decompressed)" : "");
}

static int truncation_set(struct perfdata *data, uint64_t offset)
{
	if (data->unfinished)
		return damage_set(data,
				  "unfinished: it ends at offset %" PRIu64
				  " without the event names and formats that "
				  "perf record writes last; was that killed, or is it still running?",
				  offset);
	return damage_set(data, "truncated: the record at offset %" PRIu64 " is cut short", offset);
}

/* These return 1 for a record, 0 where there is none, and -1 for damage. */
static int input_next(struct perfdata *data, struct scanned *record)
{
	struct input *input = &data->input;
	size_t size = input_fill(data, HEADER_BYTES);

	*record = (struct scanned){ .offset = input->offset };
	if (!size && !data->unfinished && (input->end == UINT64_MAX || input->offset == input->end))
		return 0;
	if (size < HEADER_BYTES)
		return truncation_set(data, input->offset);
	memcpy(&record->header, input->window.bytes + input->window.at, HEADER_BYTES);
	if (header_check(data, record) < 0)
		return -1;
	if (size < record->header.size && input_fill(data, record->header.size) < record->header.size)
		return truncation_set(data, input->offset);
	record->bytes = input->window.bytes + input->window.at;
	input_skip(data, record->header.size);
	return 1;
}

static int inflater_next(struct perfdata *data, struct scanned *record)
{
	struct inflater *inflater = data->inflater;
	struct window *window = &inflater->window;

	*record = (struct scanned){ .offset = inflater->offset, .inflated = true };
	for (;;) {
		ZSTD_outBuffer out;
		size_t result;

		if (window->size - window->at >= HEADER_BYTES) {
			record->bytes = window->bytes + window->at;
			memcpy(&record->header, record->bytes, HEADER_BYTES);
			if (header_check(data, record) < 0)
				return -1;
			if (window->size - window->at >= record->header.size) {
				window->at += record->header.size;
				return 1;
			}
		}
		if (!inflater->has_more)
			return 0;
		window_compact(window);
		out = (ZSTD_outBuffer){ window->bytes, WINDOW_BYTES, window->size };
		result = ZSTD_decompressStream(inflater->stream, &out, &inflater->in);
		if (ZSTD_isError(result))
			return damage_set(data,
					  "corrupt at offset %" PRIu64 ": cannot decompress the record: %s",
					  inflater->offset, ZSTD_getErrorName(result));
		window->size = out.pos;
		inflater->has_more = inflater->in.pos < inflater->in.size || out.pos == out.size;
	}
}

static int record_explain_malformed(struct perfdata *data, const struct scanned *record)
{
	return damage_set(data, "corrupt at offset %" PRIu64 ": a record of type %u is malformed",
			  record->offset, record->header.type);
}

static int inflater_start(struct perfdata *data, const struct scanned *record, struct bytes body)
{
	struct reader reader = reader_of(body);

	if (record->header.type == TYPE_COMPRESSED2)
		body = reader_bytes(&reader, reader_u64(&reader));
	if (reader.overrun || record->inflated)
		return record_explain_malformed(data, record);
	if (!data->inflater) {
		data->inflater = calloc(1, sizeof(*data->inflater));
		if (!data->inflater)
			return damage_set_errno(data, -ENOMEM);
		data->inflater->window.bytes = data->inflater->bytes;
		data->inflater->stream = ZSTD_createDStream();
		if (!data->inflater->stream)
			return damage_set_errno(data, -ENOMEM);
	}
	data->inflater->in = (ZSTD_inBuffer){ body.data, body.size, 0 };
	data->inflater->has_more = body.size;
	data->inflater->offset = record->offset;
	return 0;
}

void scan_free(struct perfdata *data)
{
	if (data->inflater)
		ZSTD_freeDStream(data->inflater->stream);
	free(data->inflater);
	data->inflater = NULL;
}

static int spool_take(struct perfdata *data, const void *bytes, size_t size)
{
	int code = spool_append(&data->spool, bytes, size);

	if (code == -ENOMEM)
		return damage_set_errno(data, code);
	if (code < 0)
		return damage_set(
			data, "cannot keep records in a temporary file to put them in order: %s; set TMPDIR",
			strerror(-code));
	return 0;
}

/* Passes over what follows a record, into `copy` or the spool. Nothing is allocated for bytes that never
 * come. */
static int payload_read(struct perfdata *data, const struct scanned *record, uint64_t size, FILE *copy)
{
	struct window *window = &data->input.window;

	for (size_t part; size; size -= part) {
		part = input_fill(data, 1);
		part = MIN(part, size);
		if (!part)
			return truncation_set(data, record->offset);
		if (copy && fwrite(window->bytes + window->at, 1, part, copy) != part)
			return damage_set_errno(data, -ENOMEM);
		if (!copy && !data->input.seekable && spool_take(data, window->bytes + window->at, part) < 0)
			return -1;
		input_skip(data, part);
	}
	return 0;
}

static int tracing_read(struct perfdata *data, const struct scanned *record, struct bytes body)
{
	struct reader reader = reader_of(body);
	uint32_t size = reader_u32(&reader);
	size_t copied = 0;
	char *bytes = NULL;
	FILE *copy;
	int result;

	if (record->header.size > TRACING_RECORD_BYTES)
		return damage_set(data,
				  "the tracing data at offset %" PRIu64
				  " is in simpleperf's dialect of perf.data, which "
				  "is not supported",
				  record->offset);
	if (reader.overrun || record->inflated)
		return record_explain_malformed(data, record);
	copy = open_memstream(&bytes, &copied);
	if (!copy)
		return damage_set_errno(data, -ENOMEM);
	result = payload_read(data, record, size, copy);
	fclose(copy);
	if (!result)
		result =
			header_take_feature(data, FEATURE_TRACING_DATA,
					    (struct bytes){ (unsigned char *)bytes, copied }, record->offset);
	free(bytes);
	return result;
}

static inline int record_queue(struct perfdata *data, const struct scanned *record, uint64_t time,
			       uint64_t payload)
{
	bool in_file = data->input.seekable && !record->inflated;
	uint64_t position = in_file ? record->offset : data->spool.head;

	if (!in_file && spool_take(data, record->bytes, record->header.size) < 0)
		return -1;
	if (payload && payload_read(data, record, payload, NULL) < 0)
		return -1;
	if (runs_add(data->runs, in_file ? data->input.fd : -1, position, record->header.size + payload, time,
		     record->header.type >= TYPE_ATTR) < 0)
		return damage_set_errno(data, -ENOMEM);
	return 0;
}

/* perf describes the kernel as a mapping named after one symbol, with that symbol's address as its offset. */
static void kernel_anchor_note(struct perfdata *data, const struct scanned *record)
{
	size_t at = record->header.type == PERF_RECORD_MMAP ? MMAP_PATH_OFFSET : MMAP2_PATH_OFFSET;
	size_t name = at + strlen(KERNEL_MAP_NAME);

	if ((record->header.misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_KERNEL ||
	    record->header.size <= name || memcmp(record->bytes + at, KERNEL_MAP_NAME, name - at) != 0)
		return;
	snprintf(data->kernel_anchor, sizeof(data->kernel_anchor), "%.*s", (int)(record->header.size - name),
		 record->bytes + name);
	data->kernel_anchor_address = word_at(record->bytes, 4);
}

static int kernel_record_take(struct perfdata *data, const struct scanned *record)
{
	struct source_record identity;

	if (!data->attr_count)
		return damage_set(
			data, "corrupt at offset %" PRIu64 ": a record comes before any event is described",
			record->offset);
	if (record->header.type == PERF_RECORD_MMAP || record->header.type == PERF_RECORD_MMAP2)
		kernel_anchor_note(data, record);
	events_identify(data, record->bytes, &identity);
	return record_queue(data, record, identity.time, 0);
}

static int attr_take(struct perfdata *data, const struct scanned *record, struct bytes body)
{
	struct reader reader = reader_of(body), sizes = reader;
	uint32_t size = (uint32_t)(reader_u64(&sizes) >> 32);
	struct bytes attr = reader_bytes(&reader, size ? size : PERF_ATTR_SIZE_VER0);

	if (attr.size < PERF_ATTR_SIZE_VER0)
		return record_explain_malformed(data, record);
	return events_add(data, attr, reader_bytes(&reader, reader_left(&reader)));
}

/* perf writes FINISHED_ROUND each time it has read all rings. Whatever follows is newer than all that came
 * before the previous FINISHED_ROUND, so those records are due. */
static int round_finish(struct perfdata *data)
{
	uint64_t due = data->round_time;

	if (data->folder_fd >= 0)
		return 0;
	data->round_time = runs_latest(data->runs);
	return runs_release(data->runs, due) < 0 ? damage_set_errno(data, -ENOMEM) : 1;
}

/* Returns 1 where records may be due now. */
static int perf_record_take(struct perfdata *data, const struct scanned *record)
{
	struct bytes body = { record->bytes + HEADER_BYTES, record->header.size - HEADER_BYTES };

	switch (record->header.type) {
	case TYPE_ATTR:
		return attr_take(data, record, body);
	case TYPE_EVENT_TYPE:
		events_take_types(data, body);
		return 0;
	case TYPE_TRACING_DATA:
		return tracing_read(data, record, body);
	case TYPE_BUILD_ID:
		return header_take_build_ids(data, (struct bytes){ record->bytes, record->header.size },
					     record->offset);
	case TYPE_FINISHED_ROUND:
		return round_finish(data);
	case TYPE_ID_INDEX:
		events_take_id_index(data, body);
		return 0;
	case TYPE_EVENT_UPDATE:
		events_take_update(data, body);
		return 0;
	case TYPE_FEATURE:
		if (body.size < 8)
			return record_explain_malformed(data, record);
		return header_take_feature(data, word_at(body.data, 0),
					   (struct bytes){ body.data + 8, body.size - 8 }, record->offset);
	case TYPE_COMPRESSED:
	case TYPE_COMPRESSED2:
		return inflater_start(data, record, body);
	case PERFDATA_AUXTRACE:
		if (record->header.size < AUXTRACE_RECORD_BYTES || record->inflated)
			return record_explain_malformed(data, record);
		return record_queue(data, record, 0, word_at(body.data, 0));
	case PERFDATA_AUXTRACE_INFO:
	case PERFDATA_TIME_CONV:
		return record_queue(data, record, 0, 0);
	case TYPE_STAT_CONFIG:
		return damage_set(
			data,
			"this holds the counts of perf stat record, not samples; perf stat report reads it");
	case TYPE_THREAD_MAP:
	case TYPE_CPU_MAP:
	case TYPE_FINISHED_INIT:
		return 0;
	default:
		data->info.unknown_records++;
		return 0;
	}
}

static int record_next(struct perfdata *data, struct scanned *record)
{
	for (;;) {
		int result = data->inflater ? inflater_next(data, record) : 0;

		if (!result)
			result = input_next(data, record);
		if (result)
			return result;
		if (data->inflater && data->inflater->window.at < data->inflater->window.size)
			return truncation_set(data, data->inflater->offset);
		scan_free(data);
		if (!header_open_part(data))
			return 0;
	}
}

void scan_continue(struct perfdata *data)
{
	struct scanned record;

	/* Freeing spool space looks at every run, so it is done only when the spool has grown enough. */
	if (data->spool.head - data->spool_checked >= SPOOL_CHECK_BYTES) {
		spool_release(&data->spool, runs_spool_start(data->runs, data->spool.head));
		data->spool_checked = data->spool.head;
	}
	while (record_next(data, &record) > 0) {
		int result = record.header.type < TYPE_ATTR ? kernel_record_take(data, &record)
							    : perf_record_take(data, &record);
		uint64_t waiting = record.inflated ? runs_waiting_bytes(data->runs) : 0;

		if (result < 0)
			break;
		if ((result && runs_has_due(data->runs)) ||
		    runs_relieve(data->runs,
				 waiting > SPOOL_FREE_BYTES + SPOOL_RATIO_MAX * data->bytes_scanned))
			return;
	}
	data->scanned = true;
	if (runs_release(data->runs, UINT64_MAX) < 0)
		damage_set_errno(data, -ENOMEM);
}
