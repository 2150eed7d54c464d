/* Holds the records of a pipe, or decompressed ones, until they are due: the latest in memory, and any that
 * wait longer in an unnamed file in $TMPDIR. A position counts the bytes that were appended before it.
 *
 * Calls return 0 or a negative errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct spool {
	unsigned char *ring;
	uint64_t head, released; /* nothing before `released` is read again */
	uint64_t spilled;	 /* the file holds everything from `released` up to here */
	uint64_t file_start;	 /* the position of the file's first byte */
	int fd;
};

#define SPOOL_EMPTY ((struct spool){ .fd = -1 })

void spool_clear(struct spool *spool);
int spool_append(struct spool *spool, const void *bytes, size_t size);
int spool_read(const struct spool *spool, uint64_t position, void *bytes, size_t size);
void spool_release(struct spool *spool, uint64_t position);

/* An unnamed file in $TMPDIR, or a negative errno. */
int spool_create_file(void);
