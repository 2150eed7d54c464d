/* Reads an ELF file's type and build id. The keeper does this as root on untrusted files, so it uses no
 * library and no heap, and reads only headers and notes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The kernel and perf record no more of a build id than this. */
#define BUILD_ID_MAX 20

/* Padded with zeros. */
struct build_id {
	uint8_t bytes[BUILD_ID_MAX];
	uint32_t size;
};

/* Whether it is an executable or a shared object in this machine's byte order. */
bool mapped_is_program(int fd);

/* Each returns false where there is no build id. */
bool build_id_from_file(int fd, struct build_id *id);
bool build_id_from_notes(const void *notes, size_t size, size_t align, struct build_id *id);

/* Cuts a longer one to BUILD_ID_MAX. */
struct build_id build_id_from_bytes(const void *bytes, size_t size);

/* Ignores the sizes, because perf once padded short build ids without saying so. Empty ones equal nothing. */
bool build_id_equal(const struct build_id *a, const struct build_id *b);
