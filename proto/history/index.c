#include "proto/history/index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define SKIPPABLE_MAGIC 0x184d2a5bU /* one of the sixteen that zstd leaves to applications */
#define SKIPPABLE_HEADER 8U
#define SIGNATURE 0x49485350U /* "PSHI" */
#define STORED_FLAGS 0xffffU

static void put(unsigned char **at, uint64_t value, size_t size)
{
	for (size_t i = 0; i < size; i++)
		*(*at)++ = (unsigned char)(value >> 8 * i);
}

static uint64_t take(const unsigned char **at, size_t size)
{
	uint64_t value = 0;

	for (size_t i = 0; i < size; i++)
		value |= (uint64_t)(*at)[i] << 8 * i;
	*at += size;
	return value;
}

static uint32_t word_at(const unsigned char *at)
{
	return (uint32_t)take(&at, 4);
}

/* FNV-1a. */
static uint32_t checksum(const unsigned char *bytes, size_t size)
{
	uint32_t hash = 2166136261U;

	for (size_t i = 0; i < size; i++)
		hash = (hash ^ bytes[i]) * 16777619U;
	return hash;
}

void history_index_write(const struct history_frame *frame, unsigned char *index)
{
	size_t size = history_index_size(frame);
	unsigned char *at = index;

	put(&at, SKIPPABLE_MAGIC, 4);
	put(&at, size - SKIPPABLE_HEADER, 4);
	put(&at, SIGNATURE, 4);
	put(&at, HISTORY_VERSION, 2);
	put(&at, frame->flags & STORED_FLAGS, 2);
	put(&at, frame->id, 8);
	put(&at, frame->first_seq, 8);
	put(&at, frame->end_seq, 8);
	put(&at, frame->accounted_before, 8);
	put(&at, frame->accounted_after, 8);
	put(&at, (uint64_t)frame->earliest, 8);
	put(&at, (uint64_t)frame->latest, 8);
	put(&at, (uint64_t)frame->wall_offset, 8);
	put(&at, frame->packed_size, 8);
	put(&at, frame->text_size, 4);
	if (frame->events_size)
		at = mempcpy(at, frame->events, frame->events_size);
	put(&at, size, 4);
	put(&at, checksum(index, size - 4), 4);
}

bool history_index_begins(const unsigned char *bytes, size_t size)
{
	return size >= HISTORY_MARK_SIZE && word_at(bytes) == SKIPPABLE_MAGIC &&
	       word_at(bytes + SKIPPABLE_HEADER) == SIGNATURE;
}

static bool frame_is_possible(const struct history_frame *frame)
{
	return frame->first_seq && frame->first_seq <= frame->end_seq && frame->earliest <= frame->latest &&
	       (!frame->events_size || !frame->events[frame->events_size - 1]) &&
	       frame->text_size <= HISTORY_TEXT_MAX &&
	       (frame->flags & HISTORY_SUMMARY || frame->packed_size <= HISTORY_PACKED_MAX);
}

int history_index_read(const unsigned char *bytes, size_t size, struct history_frame *frame)
{
	struct history_frame read = { 0 };
	const unsigned char *at;
	uint64_t whole;

	if (!history_index_begins(bytes, size))
		return -EBADMSG;
	whole = (uint64_t)word_at(bytes + 4) + SKIPPABLE_HEADER;
	if (whole < HISTORY_INDEX_MIN || whole > HISTORY_INDEX_MAX || whole > size ||
	    word_at(bytes + whole - 4) != checksum(bytes, whole - 4))
		return -EBADMSG;
	at = bytes + HISTORY_MARK_SIZE;
	if (take(&at, 2) != HISTORY_VERSION)
		return -EPROTONOSUPPORT;
	read.flags = (uint32_t)take(&at, 2);
	read.id = take(&at, 8);
	read.first_seq = take(&at, 8);
	read.end_seq = take(&at, 8);
	read.accounted_before = take(&at, 8);
	read.accounted_after = take(&at, 8);
	read.earliest = (int64_t)take(&at, 8);
	read.latest = (int64_t)take(&at, 8);
	read.wall_offset = (int64_t)take(&at, 8);
	read.packed_size = take(&at, 8);
	read.text_size = (uint32_t)take(&at, 4);
	read.events = (const char *)at;
	read.events_size = (uint32_t)(whole - HISTORY_INDEX_MIN);
	if (!frame_is_possible(&read))
		return -EBADMSG;
	*frame = read;
	return 0;
}

const char *history_frame_next_event(const struct history_frame *frame, const char *name)
{
	size_t offset = name ? (size_t)(name - frame->events) + strlen(name) + 1 : 0;

	return offset < frame->events_size ? frame->events + offset : NULL;
}

static char *member_print(char *at, const char *key, uint64_t value)
{
	return at + sprintf(at, ",\"%s\":%" PRIu64, key, value);
}

/* A time before the host booted has no `ts`, so a gap that began then is told by its end and its duration. */
static char *times_print(char *at, const struct history_frame *frame)
{
	int64_t ts, until;

	if (!frame->wall_offset || frame->earliest == INT64_MIN || frame->latest == INT64_MAX ||
	    __builtin_sub_overflow(frame->earliest, frame->wall_offset, &ts) ||
	    __builtin_sub_overflow(frame->latest, frame->wall_offset, &until))
		return at;
	if (ts > 0)
		at = member_print(at, "ts", (uint64_t)ts);
	if (until > 0)
		at = member_print(at, "until", (uint64_t)until);
	if (ts <= 0 && until > ts)
		at = member_print(at, "duration", (uint64_t)until - (uint64_t)ts);
	return at;
}

size_t history_lost_line(const struct history_frame *frame, const char *reason, char line[HISTORY_LOST_MAX])
{
	bool counted = frame->accounted_before <= frame->accounted_after &&
		       frame->accounted_after != HISTORY_UNKNOWN;
	char *at = stpcpy(line, "{\"type\":\"lost\",\"where\":\"history\"");

	if (counted)
		at = member_print(at, "count", frame->accounted_after - frame->accounted_before);
	else
		at = stpcpy(at, ",\"count\":null");
	if (frame->first_seq < frame->end_seq)
		at = member_print(at, "from_seq", frame->first_seq);
	if (frame->first_seq < frame->end_seq && frame->end_seq != HISTORY_UNKNOWN)
		at = member_print(at, "to_seq", frame->end_seq - 1);
	at = times_print(at, frame);
	if (counted && frame->flags & HISTORY_HAS_UNCOUNTED)
		at = stpcpy(at, ",\"uncounted\":true");
	return (size_t)(at + sprintf(at, ",\"reason\":\"%.200s\"}\n", reason) - line);
}
