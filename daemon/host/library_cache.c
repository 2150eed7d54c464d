#include "host/library_cache.h"

#include "base/fd.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_BYTES_MAX (64U << 20)
#define MAGIC "glibc-ld.so.cache1.1"

/* An ELF library for glibc, and the architecture in the second byte. */
#if defined(__aarch64__)
#define OWN_FLAGS 0x0a03
#else
#define OWN_FLAGS 0x0303
#endif

struct header {
	char magic[sizeof(MAGIC) - 1];
	uint32_t count, unused[6];
};

struct entry {
	uint32_t flags, name, path; /* the offsets of strings, from the header's start */
	uint32_t unused[3];
};

void library_cache_visit(void (*visit)(void *context, const char *name, const char *path), void *context)
{
	struct header header = { 0 };
	struct entry entry;
	const char *start;
	char *file;
	size_t size;

	if (fd_read_all(open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC), CACHE_BYTES_MAX, &file, &size) < 0)
		return;
	/* Before glibc 2.32, a list in an older format comes first. */
	start = memmem(file, size, MAGIC, strlen(MAGIC));
	size = start ? size - (size_t)(start - file) : 0;
	if (size >= sizeof(header))
		memcpy(&header, start, sizeof(header));
	for (size_t i = 0; i < header.count && sizeof(header) + (i + 1) * sizeof(entry) <= size; i++) {
		memcpy(&entry, start + sizeof(header) + i * sizeof(entry), sizeof(entry));
		if (entry.flags == OWN_FLAGS && entry.name < size && entry.path < size)
			visit(context, start + entry.name, start + entry.path);
	}
	free(file);
}
