/* A read position in one record. Reads past the end yield zero and set `overrun`, so a decoder checks once,
 * after its last field. Nothing needs to be aligned. */
#pragma once

#include "decode/event.h"

#include <stdbool.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are read as little-endian");

struct reader {
	const unsigned char *at, *end;
	bool overrun;
};

static inline struct reader reader_of(struct bytes bytes)
{
	return (struct reader){ bytes.data, bytes.data + bytes.size, false };
}

static inline size_t reader_left(const struct reader *reader)
{
	return (size_t)(reader->end - reader->at);
}

static inline struct bytes reader_bytes(struct reader *reader, uint64_t size)
{
	struct bytes bytes = { reader->at, size };

	if (__builtin_expect(size > reader_left(reader), 0)) {
		reader->at = reader->end;
		reader->overrun = true;
		return (struct bytes){ reader->end, 0 };
	}
	reader->at += size;
	return bytes;
}

/* `count` comes from the record, so the product may overflow. */
static inline struct bytes reader_array(struct reader *reader, uint64_t count, size_t element_size)
{
	uint64_t size;

	return reader_bytes(reader, __builtin_mul_overflow(count, element_size, &size) ? UINT64_MAX : size);
}

static inline uint64_t reader_integer(struct reader *reader, size_t size)
{
	struct bytes bytes = reader_bytes(reader, size);
	uint64_t value = 0;

	if (bytes.size)
		memcpy(&value, bytes.data, size);
	return value;
}

static inline uint64_t reader_u64(struct reader *reader)
{
	return reader_integer(reader, 8);
}

static inline uint32_t reader_u32(struct reader *reader)
{
	return (uint32_t)reader_integer(reader, 4);
}

static inline int32_t reader_s32(struct reader *reader)
{
	return (int32_t)reader_u32(reader);
}

static inline uint16_t reader_u16(struct reader *reader)
{
	return (uint16_t)reader_integer(reader, 2);
}

/* A string that ends in NUL. Its padding is left unread. */
static inline const char *reader_string(struct reader *reader)
{
	size_t length = strnlen((const char *)reader->at, reader_left(reader));
	struct bytes bytes = reader_bytes(reader, length + 1);

	return bytes.size ? (const char *)bytes.data : "";
}
