#include "source/perfdata/spool.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define RING_BYTES (8U << 20)
#define PIECE_BYTES (256U << 10) /* spilled at a time */

/* /var/tmp is meant for large files, while /tmp is often memory. */
int spool_create_file(void)
{
	const char *folder = getenv("TMPDIR");
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/perfstream-XXXXXX", folder && *folder ? folder : "/var/tmp");
	fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		return -errno;
	unlink(path);
	return fd;
}

void spool_clear(struct spool *spool)
{
	free(spool->ring);
	if (spool->fd >= 0)
		close(spool->fd);
	*spool = SPOOL_EMPTY;
}

/* Saves the oldest piece of the ring, if it is still needed, before the head writes over it. */
static int piece_spill(struct spool *spool)
{
	uint64_t start = spool->head - RING_BYTES;
	int code;

	if (spool->head < RING_BYTES || start + PIECE_BYTES <= spool->released)
		return 0;
	if (spool->fd < 0)
		spool->fd = spool_create_file();
	if (spool->fd < 0)
		return spool->fd;
	if (spool->spilled <= spool->released)
		spool->file_start = start;
	code = fd_write_at(spool->fd, start - spool->file_start, spool->ring + start % RING_BYTES,
			   PIECE_BYTES);
	if (!code)
		spool->spilled = start + PIECE_BYTES;
	return code;
}

int spool_append(struct spool *spool, const void *bytes, size_t size)
{
	if (!spool->ring)
		spool->ring = malloc(RING_BYTES);
	if (!spool->ring)
		return -ENOMEM;
	for (size_t done = 0, part; done < size; done += part) {
		int code = spool->head % PIECE_BYTES ? 0 : piece_spill(spool);

		if (code < 0)
			return code;
		part = MIN(size - done, PIECE_BYTES - spool->head % PIECE_BYTES);
		memcpy(spool->ring + spool->head % RING_BYTES, (const char *)bytes + done, part);
		spool->head += part;
	}
	return 0;
}

int spool_read(const struct spool *spool, uint64_t position, void *bytes, size_t size)
{
	size_t done = position < spool->spilled ? MIN(size, spool->spilled - position) : 0;
	int code = fd_read_at(spool->fd, position - spool->file_start, bytes, done);

	for (size_t part; done < size; done += part) {
		size_t at = (position + done) % RING_BYTES;

		part = MIN(size - done, RING_BYTES - at);
		memcpy((char *)bytes + done, spool->ring + at, part);
	}
	return code;
}

void spool_release(struct spool *spool, uint64_t position)
{
	uint64_t end = MIN(position, spool->spilled);

	/* Failure is harmless: the file just keeps the space. */
	if (end > spool->released && end > spool->file_start)
		(void)!fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
				 (off_t)(end - spool->file_start));
	spool->released = position;
}
