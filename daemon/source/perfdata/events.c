/* A recording's events: which one a record belongs to, and what it is called. */
#include "catalog/catalog.h"
#include "decode/reader.h"
#include "proto/util/array.h"
#include "source/perfdata/perfdata_internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define EVENTS_MAX 16384U
#define NAME_BYTES_MAX 511U
#define EVENT_TYPE_NAME_BYTES 64U
#define UPDATE_NAME 2

static inline struct id_entry *id_find(const struct perfdata *data, uint64_t id)
{
	struct id_entry *entry = data->ids.slots ? id_table_slot(&data->ids, id) : NULL;

	return entry && entry->event ? entry : NULL;
}

static int id_add(struct perfdata *data, uint64_t id, struct traced_event *event)
{
	if (!id || id_find(data, id))
		return 0;
	if ((!data->ids.slots && id_table_reset(&data->ids, 1) < 0) ||
	    id_table_put(&data->ids, (struct id_entry){ .id = id, .event = event, .cpu = -1 }) < 0)
		return damage_set_errno(data, -ENOMEM);
	return 0;
}

/* All events of a recording keep their id in the same place, or else no reader could tell them apart. */
static void id_place_find(struct perfdata *data, const struct perf_event_attr *attr)
{
	uint64_t before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
	uint64_t after = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;

	if (attr->sample_type & PERF_SAMPLE_IDENTIFIER)
		before = after = 0;
	else if (!(attr->sample_type & PERF_SAMPLE_ID))
		return;
	data->sample_id_word = 1 + (unsigned int)__builtin_popcountll(attr->sample_type & before);
	if (attr->sample_id_all)
		data->record_id_word = 1 + (unsigned int)__builtin_popcountll(attr->sample_type & after);
}

int events_add(struct perfdata *data, struct bytes bytes, struct bytes ids)
{
	struct perf_event_attr attr = { 0 };
	struct traced_event *event;
	size_t count = data->attr_count;

	if (count == EVENTS_MAX)
		return damage_set(data, "it describes more than %u events, which is the limit", EVENTS_MAX);
	memcpy(&attr, bytes.data, MIN(bytes.size, sizeof(attr)));
	if (attr.size >= PERF_ATTR_SIZE_VER0 && attr.size < sizeof(attr))
		memset((char *)&attr + attr.size, 0, sizeof(attr) - attr.size);
	data->info.long_attrs += bytes.size > sizeof(attr);
	if (ARRAY_RESERVE(data->info.events, data->event_room, count + 1) < 0)
		return damage_set_errno(data, -ENOMEM);
	event = event_create("", (uint32_t)count, &attr, NULL);
	if (!event)
		return damage_set_errno(data, -ENOMEM);
	data->info.events[data->attr_count++] = event;
	if (!count)
		id_place_find(data, &attr);
	for (size_t i = 0; i < ids.size / sizeof(uint64_t); i++)
		if (id_add(data, word_at(ids.data, i), event) < 0)
			return -1;
	return 0;
}

void events_identify(const struct perfdata *data, const unsigned char *bytes, struct source_record *record)
{
	const struct id_entry *entry = NULL;
	struct perf_event_header header;
	size_t words, at;
	uint64_t id = 0;
	bool sample;

	memcpy(&header, bytes, sizeof(header));
	sample = header.type == PERF_RECORD_SAMPLE;
	words = header.size / sizeof(id);
	at = sample ? data->sample_id_word : words - data->record_id_word;
	if (at && at < words) {
		id = word_at(bytes, at);
		entry = id_find(data, id);
	}
	record->cpu = entry ? entry->cpu : -1;
	record->time = 0;
	/* The records that perf makes up have the first event's layout, and no id. */
	record->event = entry ? entry->event : !sample || data->attr_count == 1 ? data->info.events[0] : NULL;
	if (!record->event)
		return;
	at = sample ? record->event->sample_time_offset / sizeof(id)
		    : words - record->event->record_time_offset / sizeof(id);
	if (at && at < words && word_at(bytes, at) != UINT64_MAX)
		record->time = word_at(bytes, at);
}

/* u64 count, then for each an id, a ring's index, its CPU and its thread. */
void events_take_id_index(struct perfdata *data, struct bytes body)
{
	struct reader reader = reader_of(body);
	struct bytes entries = reader_array(&reader, reader_u64(&reader), 4 * sizeof(uint64_t));

	for (size_t i = 0; i < entries.size / sizeof(uint64_t); i += 4) {
		struct id_entry *entry = id_find(data, word_at(entries.data, i));

		if (entry && word_at(entries.data, i + 2) <= INT32_MAX)
			entry->cpu = (int)word_at(entries.data, i + 2);
	}
}

/* The first name wins, and an event that is in use keeps the one it has. */
static void event_name(struct traced_event *event, struct bytes name)
{
	char *copy;

	if (event->name[0] || !name.size)
		return;
	copy = strndup((const char *)name.data, MIN(name.size, NAME_BYTES_MAX));
	if (copy) {
		free(event->name);
		event->name = copy;
	}
}

void events_take_update(struct perfdata *data, struct bytes body)
{
	struct reader reader = reader_of(body);
	uint64_t kind = reader_u64(&reader);
	const struct id_entry *entry = id_find(data, reader_u64(&reader));

	if (kind == UPDATE_NAME && entry)
		event_name(data->info.events[entry->event->index],
			   reader_bytes(&reader, reader_left(&reader)));
}

/* Old files name events by their config alone. That identifies only tracepoints. */
void events_take_types(struct perfdata *data, struct bytes types)
{
	struct reader reader = reader_of(types);

	for (; reader_left(&reader) > sizeof(uint64_t) && data->type_count < EVENTS_MAX; data->type_count++) {
		uint64_t config = reader_u64(&reader);
		struct bytes name = reader_bytes(&reader, MIN(reader_left(&reader), EVENT_TYPE_NAME_BYTES));

		for (size_t i = 0; i < data->attr_count; i++)
			if (data->info.events[i]->attr.type == PERF_TYPE_TRACEPOINT &&
			    data->info.events[i]->attr.config == config)
				event_name(data->info.events[i], name);
	}
}

/* u32 count and attr size, then for each an attr, a number of ids, its name and those ids. */
static void descriptions_apply(struct perfdata *data)
{
	struct reader reader = reader_of(data->descriptions);
	uint32_t count = reader_u32(&reader), attr_size = reader_u32(&reader);

	for (uint32_t i = 0; i < count; i++) {
		const struct id_entry *entry;
		struct bytes name, ids;
		uint32_t id_count;

		reader_bytes(&reader, attr_size);
		id_count = reader_u32(&reader);
		name = reader_bytes(&reader, reader_u32(&reader));
		ids = reader_array(&reader, id_count, sizeof(uint64_t));
		if (reader.overrun)
			return;
		entry = ids.size ? id_find(data, word_at(ids.data, 0)) : NULL;
		if (entry)
			event_name(data->info.events[entry->event->index], name);
		else if (count == data->attr_count)
			event_name(data->info.events[i], name);
	}
}

void events_name_after(struct traced_event *event, const char *name)
{
	event_name(event, (struct bytes){ (const unsigned char *)name, strlen(name) });
}

static void event_name_by_attr(struct traced_event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	char name[96];

	if (attr->type == PERF_TYPE_TRACEPOINT)
		snprintf(name, sizeof(name), "tracepoint/config=%llu/", (unsigned long long)attr->config);
	else if (attr->type == PERF_TYPE_BREAKPOINT)
		snprintf(name, sizeof(name), "mem:0x%llx", (unsigned long long)attr->bp_addr);
	else if (!catalog_name_builtin(attr->type, attr->config, name, sizeof(name)))
		snprintf(name, sizeof(name), "pmu%u/config=0x%llx/", attr->type,
			 (unsigned long long)attr->config);
	events_name_after(event, name);
}

void events_complete(struct perfdata *data)
{
	size_t first = data->info.event_count;

	if (first == data->attr_count)
		return;
	if (!first)
		data->info.same_kernel = formats_kernel_is_same(&data->info);
	if (data->descriptions.size)
		descriptions_apply(data);
	data->descriptions.size = 0;
	formats_compile(data, first);
	for (size_t i = first; i < data->attr_count; i++)
		event_name_by_attr(data->info.events[i]);
	data->info.event_count = data->attr_count;
}

void events_free(struct perfdata *data)
{
	for (size_t i = 0; i < data->attr_count; i++)
		event_destroy(data->info.events[i]);
	free(data->info.events);
	id_table_release(&data->ids);
	free((void *)data->descriptions.data);
}
