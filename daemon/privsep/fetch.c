#include "privsep/fetch.h"

#include "base/kernel_version.h"
#include "proto/util/array.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
/* The kernel's MAX_TRACE_ARGS, MAX_ARRAY_LEN and MAX_ARGSTR_LEN. */
#define KERNEL_FIELDS_MAX 128
#define KERNEL_ARRAY_MAX 64U
#define KERNEL_OPERAND_MAX 63
/* How far from a register a kernel probe may read. It is enough for the arguments on the stack. */
#define KERNEL_REACH 1024

/* By their numbers in DWARF. */
static const char *const registers[] = {
#if defined(__aarch64__)
	"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",	 "x7",	"x8",  "x9",  "x10",
	"x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21",
	"x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp",
#else
	"ax", "dx",  "cx",  "bx",  "si",  "di",	 "bp",	"sp", "r8",
	"r9", "r10", "r11", "r12", "r13", "r14", "r15", "ip",
#endif
};

struct writer {
	char *at, *end;
	unsigned int offset, field_count;
};

/* Linux 5.16 raised PERF_MAX_TRACE_SIZE from 2,048 bytes, of which headers and padding take up to 32. Later
 * kernels have MAX_PROBE_EVENT_SIZE. */
unsigned int fetch_bytes_max(void)
{
	return kernel_is_at_least("5.16") ? 3072 : 2016;
}

/* A string takes up to PATH_MAX bytes, and PERF_MAX_TRACE_SIZE has room for one such, or for none before
 * Linux 5.16. The kernel drops a larger record with a warning. A copy of a fixed size is no way out: in a
 * kernel probe, what cannot be read keeps the bytes of an earlier record. */
unsigned int fetch_kernel_strings_max(void)
{
	return kernel_is_at_least("5.16") ? 1 : 0;
}

bool fetch_name_is_valid(const char *name)
{
	size_t size = strnlen(name, FETCH_NAME_MAX);

	return size && size < FETCH_NAME_MAX && strspn(name, NAME_CHARACTERS) == size &&
	       !isdigit((unsigned char)*name) && strncmp(name, "__", 2) != 0 &&
	       strncmp(name, "common_", strlen("common_")) != 0;
}

/* A kernel probe reads only what its function was given, and no address of the worker's choice. */
static bool suits_kernel(const struct fetch *fetch)
{
	const struct fetch_source *source = &fetch->source;

	return source->base == FETCH_REGISTER && fetch->type != FETCH_WORDS &&
	       (!source->loads ||
		(source->loads == 1 && source->offsets[0] >= 0 && source->offsets[0] <= KERNEL_REACH));
}

static bool is_string(const struct fetch *fetch)
{
	return fetch->type == FETCH_STRING || fetch->type == FETCH_ANY_STRING;
}

static bool is_valid(const struct fetch *fetch, bool in_kernel)
{
	const struct fetch_source *source = &fetch->source;

	if (fetch->type >= FETCH_TYPES || source->base > FETCH_NEAR_SITE || source->loads > FETCH_LOADS_MAX)
		return false;
	if (source->base == FETCH_REGISTER && (uint64_t)source->number >= ARRAY_LENGTH(registers))
		return false;
	if (fetch->name[0] && (fetch->type == FETCH_WORDS || !fetch_name_is_valid(fetch->name)))
		return false;
	/* In a user probe, a string of nearly a page makes the kernel warn, or overrun its buffer
	 * (CVE-2024-50067). */
	return in_kernel ? suits_kernel(fetch) : !is_string(fetch);
}

static void load_wrap(char operand[static 128], int32_t offset)
{
	char inner[96];

	snprintf(inner, sizeof(inner), "%.95s", operand);
	snprintf(operand, 128, "%c%" PRId64 "(%s)", offset < 0 ? '-' : '+', imaxabs(offset), inner);
}

/* Writes one field of the kernel's. Unless the fetch is an integer, that lies `skip` bytes behind the
 * address that the source gives. */
static int field_write(struct writer *writer, const struct fetch *fetch, const char *type, unsigned int skip)
{
	const struct fetch_source *source = &fetch->source;
	char operand[128], name[FETCH_NAME_MAX];
	int size;

	if (source->base == FETCH_REGISTER)
		snprintf(operand, sizeof(operand), "%%%s", registers[source->number]);
	else
		snprintf(operand, sizeof(operand), "%s%" PRId64, source->base == FETCH_CONSTANT ? "\\" : "@+",
			 source->number);
	for (uint32_t i = 0; i < source->loads; i++)
		load_wrap(operand, source->offsets[i]);
	if (fetch->type > FETCH_U64)
		load_wrap(operand, (int32_t)skip);
	snprintf(name, sizeof(name), FETCH_UNNAMED_FORMAT, writer->offset + skip);
	size = snprintf(writer->at, (size_t)(writer->end - writer->at), " %s=%s:%s",
			fetch->name[0] ? fetch->name : name, operand, type);
	if (size >= writer->end - writer->at || ++writer->field_count > KERNEL_FIELDS_MAX ||
	    strlen(operand) + 1 + strlen(type) > KERNEL_OPERAND_MAX)
		return -E2BIG;
	writer->at += size;
	return 0;
}

static int words_write(struct writer *writer, const struct fetch *fetch)
{
	int result = 0;

	for (unsigned int word = 0, count; word < fetch->words && !result; word += count) {
		char type[16] = "x64";

		count = word < fetch->single_words ? 1 : MIN(fetch->words - word, KERNEL_ARRAY_MAX);
		if (count > 1)
			snprintf(type, sizeof(type), "x64[%u]", count);
		result = field_write(writer, fetch, type, 8 * word);
	}
	return result;
}

int fetches_write(const struct fetch_site *site, bool in_kernel, char *text, size_t size)
{
	/* On x86-64 and arm64 a "string" may be in user memory too. */
	static const char *const types[FETCH_TYPES] = { "s8",  "s16", "s32", "s64",	"u8",
							"u16", "u32", "u64", "ustring", "string" };
	const unsigned int first = fetch_first_offset(site->hooks_return);
	struct writer writer = { text, text + size, first };
	unsigned int strings = 0;

	*text = '\0';
	if (site->fetch_count > FETCHES_MAX)
		return -EINVAL;
	for (uint32_t i = 0; i < site->fetch_count; i++) {
		const struct fetch *fetch = &site->fetches[i];
		int result;

		if (!is_valid(fetch, in_kernel))
			return -EINVAL;
		if (is_string(fetch) && ++strings > fetch_kernel_strings_max())
			return -E2BIG;
		result = fetch->type == FETCH_WORDS ? words_write(&writer, fetch)
						    : field_write(&writer, fetch, types[fetch->type], 0);
		if (result < 0)
			return result;
		writer.offset += fetch_size(fetch);
	}
	return writer.offset - first > fetch_bytes_max() ? -E2BIG : 0;
}
