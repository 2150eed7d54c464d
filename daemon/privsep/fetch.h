/* What a probe records at each hit, as the worker tells the keeper. It is data, which the keeper checks and
 * alone turns into the commands of tracefs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FETCHES_MAX 26
#define FETCH_NAME_MAX 32 /* with its NUL */
#define FETCH_LOADS_MAX 2
#define PROBE_SYMBOL_MAX 512

/* The kernel's name for a fetch that has none, and for each part of a FETCH_WORDS. It takes the offset in
 * the record. */
#define FETCH_UNNAMED_FORMAT "__at%u"

enum fetch_base {
	FETCH_CONSTANT, /* `number` itself */
	FETCH_REGISTER, /* the register that DWARF calls `number` on this machine: 5 is rdi, or x5 */
	/* The memory at a fixed distance from the site: `number` is the site's offset in its file plus that
	 * distance. So for a variable it is site.offset + (variable's address - site.address). */
	FETCH_NEAR_SITE,
};

/* A value begins as its base. Each load then replaces it with the memory at value + offset. So
 * -20(%rbp) is the register rbp with one load at -20. */
struct fetch_source {
	int64_t number;
	int32_t offsets[FETCH_LOADS_MAX];
	uint32_t base, loads;
};

enum fetch_type {
	FETCH_S8,
	FETCH_S16,
	FETCH_S32,
	FETCH_S64,
	FETCH_U8,
	FETCH_U16,
	FETCH_U32,
	FETCH_U64,
	/* For the rest, the value is an address. */
	FETCH_STRING,	  /* for a kernel probe: user memory up to a NUL, as a __data_loc */
	FETCH_ANY_STRING, /* the same, in user or kernel memory */
	FETCH_WORDS,	  /* a fixed amount of a program's memory, with zeroes for what cannot be read */
	FETCH_TYPES,
};

struct fetch {
	char name[FETCH_NAME_MAX]; /* a C identifier, or empty */
	struct fetch_source source;
	uint32_t type;
	/* For FETCH_WORDS: how many of 8 bytes, and how many of the first are fields that a filter can test.
	 */
	uint16_t words, single_words;
};

/* One place at which an event fires. All sites of an event have the same `hooks_return`, and fetches of the
 * same names and types. Their sources may differ. */
struct fetch_site {
	uint64_t offset;       /* of the instruction, in the file */
	uint64_t semaphore;    /* the offset in the file of a static probe's counter, or 0 */
	uint32_t hooks_return; /* the kernel replaces the return address, and fires when that is reached */
	uint32_t fetch_count;
	struct fetch fetches[FETCHES_MAX];
	char symbol[PROBE_SYMBOL_MAX]; /* of a kernel probe, which has no file */
};

/* A record has the common fields and one or two addresses, and then the fetches without padding. */
static inline unsigned int fetch_first_offset(bool hooks_return)
{
	return hooks_return ? 24 : 16;
}

static inline unsigned int fetch_size(const struct fetch *fetch)
{
	if (fetch->type <= FETCH_U64)
		return 1U << fetch->type % 4;
	return fetch->type == FETCH_WORDS ? 8U * fetch->words : 4;
}

/* The most that the fetches of a site may take together on the running kernel, without their strings. */
unsigned int fetch_bytes_max(void);

/* How many strings of any length fit into a kernel probe's record on the running kernel. */
unsigned int fetch_kernel_strings_max(void);

/* Whether the kernel would take `name` for a field, and it cannot be mistaken for another. */
bool fetch_name_is_valid(const char *name);

/* Writes the fetches of `site` as tracefs takes them, each behind a space. Returns -EINVAL if one is not
 * valid, or -E2BIG. */
int fetches_write(const struct fetch_site *site, bool in_kernel, char *text, size_t size);
