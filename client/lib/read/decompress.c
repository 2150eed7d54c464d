#include "client/lib/read/decompress.h"

#include <endian.h>
#include <stdlib.h>
#include <zstd.h>
#define ZLIB_CONST
#include <zlib.h>

#define GZIP_WINDOW (MAX_WBITS + 16) /* how zlib is told to expect gzip's header */

struct decompressor {
	ZSTD_DCtx *zstd; /* NULL for gzip */
	z_stream gzip;
	bool is_whole;
};

struct decompressor *decompressor_new(struct text start)
{
	struct decompressor *decompressor;
	uint32_t mark;
	bool is_zstd;

	if (start.size < sizeof(mark))
		return NULL;
	memcpy(&mark, start.at, sizeof(mark));
	mark = le32toh(mark);
	is_zstd =
		mark == ZSTD_MAGICNUMBER || (mark & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
	if (!is_zstd && memcmp(start.at, "\x1f\x8b", 2) != 0)
		return NULL;
	decompressor = memory_zeroed(sizeof(*decompressor));
	if (is_zstd)
		decompressor->zstd = memory_check(ZSTD_createDCtx());
	else if (inflateInit2(&decompressor->gzip, GZIP_WINDOW) != Z_OK)
		memory_check(NULL);
	return decompressor;
}

void decompressor_free(struct decompressor *decompressor)
{
	if (decompressor && decompressor->zstd)
		ZSTD_freeDCtx(decompressor->zstd);
	else if (decompressor)
		inflateEnd(&decompressor->gzip);
	free(decompressor);
}

static ssize_t zstd_run(struct decompressor *decompressor, struct text *packed, ZSTD_outBuffer out,
			const char **fault)
{
	ZSTD_inBuffer in = { packed->at, packed->size };
	size_t result = ZSTD_decompressStream(decompressor->zstd, &out, &in);

	if (ZSTD_isError(result)) {
		*fault = ZSTD_getErrorName(result);
		return -1;
	}
	*packed = (struct text){ packed->at + in.pos, in.size - in.pos };
	decompressor->is_whole = result == 0;
	return (ssize_t)out.pos;
}

ssize_t decompressor_run(struct decompressor *decompressor, struct text *packed, char *out, size_t room,
			 const char **fault)
{
	z_stream *gzip = &decompressor->gzip;
	int result;

	if (decompressor->is_whole && !packed->size)
		return 0;
	if (decompressor->zstd)
		return zstd_run(decompressor, packed, (ZSTD_outBuffer){ out, room }, fault);
	if (decompressor->is_whole)
		inflateReset(gzip);
	gzip->next_in = (const Bytef *)packed->at;
	gzip->avail_in = (uInt)packed->size;
	gzip->next_out = (Bytef *)out;
	gzip->avail_out = (uInt)room;
	result = inflate(gzip, Z_NO_FLUSH);
	if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
		*fault = gzip->msg ?: zError(result);
		return -1;
	}
	*packed = (struct text){ (const char *)gzip->next_in, gzip->avail_in };
	decompressor->is_whole = result == Z_STREAM_END;
	return (ssize_t)(room - gzip->avail_out);
}

bool decompressor_is_whole(const struct decompressor *decompressor)
{
	return decompressor->is_whole;
}
