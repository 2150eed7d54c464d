#include "elf/source/table.h"

#include "base/address_search.h"
#include "elf/demangle.h"
#include "proto/util/array.h"
#include "proto/util/hash.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC 0x656372756f736670ULL
#define TEXT_SLOT_BITS 16
/* How many later runs may lie inside a run before it is no longer found. */
#define NESTED_MAX 8U
#define CALLS_FOLLOWED_MAX 1024U
#define ROW_BYTES_MAX 20U
/* A look-up decodes a run from its start, so a longer one is split. */
#define RUN_ROWS_MAX 128U

struct call {
	uint32_t name;
	struct source_position site;
};

/* Each row is four numbers of variable length: how its address, file, line and call differ from those of the
 * row before. That takes a third of the room. */
struct run {
	uint64_t address; /* first, for `address_search` */
	uint32_t size, rows, row_bytes, unused;
};

/* The end of the table. The runs come before it, sorted. */
struct trailer {
	uint64_t run_count, magic;
};

struct source_table {
	const unsigned char *bytes;
	size_t size, run_count;
	const struct run *runs;
};

struct source_writer {
	FILE *file;
	uint32_t size, limit;
	int error;
	struct run *runs;
	size_t run_count, run_capacity;

	/* The open run, if it has rows. */
	uint64_t start, address;
	struct source_position position;
	uint32_t row_count, row_bytes;
	unsigned char rows[RUN_ROWS_MAX * ROW_BYTES_MAX];

	/* A text that was pushed out of here is merely stored again. */
	struct text {
		uint64_t hash;
		uint32_t offset;
	} texts[1U << TEXT_SLOT_BITS];
};

struct source_table *source_table_open(int fd)
{
	struct source_table *table;
	struct trailer trailer;
	struct stat file;
	size_t size;

	if (fstat(fd, &file) < 0 || file.st_size % 8 || file.st_size < (off_t)sizeof(trailer))
		return NULL;
	size = (size_t)file.st_size - sizeof(trailer);
	if (pread(fd, &trailer, sizeof(trailer), (off_t)size) != sizeof(trailer) || trailer.magic != MAGIC ||
	    trailer.run_count > size / sizeof(struct run) || !(table = malloc(sizeof(*table))))
		return NULL;
	table->size = (size_t)file.st_size;
	table->bytes = mmap(NULL, table->size, PROT_READ, MAP_SHARED, fd, 0);
	if (table->bytes == MAP_FAILED) {
		free(table);
		return NULL;
	}
	table->run_count = trailer.run_count;
	table->runs = (const struct run *)(table->bytes + size) - table->run_count;
	return table;
}

void source_table_free(struct source_table *table)
{
	if (table)
		munmap((void *)table->bytes, table->size);
	free(table);
}

size_t source_table_memory(const struct source_table *table)
{
	return table ? table->size : 0;
}

static const char *table_text(const struct source_table *table, uint32_t offset)
{
	if (!offset || offset >= table->size ||
	    !memchr(table->bytes + offset, '\0', MIN(table->size - offset, SYMBOL_NAME_MAX)))
		return NULL;
	return (const char *)table->bytes + offset;
}

static uint32_t difference_take(const unsigned char **at, const unsigned char *end)
{
	uint32_t value = 0;

	for (unsigned int shift = 0; *at < end && shift < 32; shift += 7) {
		value |= (**at & 0x7fU) << shift;
		if (*(*at)++ < 0x80)
			break;
	}
	return -(value & 1) ^ value >> 1;
}

static struct source_position run_search(const struct source_table *table, const struct run *run,
					 uint64_t address)
{
	const unsigned char *at = table->bytes + MIN(run->rows, table->size);
	const unsigned char *end = table->bytes + MIN((size_t)run->rows + run->row_bytes, table->size);
	struct source_position position = { 0 };

	for (uint64_t row = run->address; at < end && (row += difference_take(&at, end)) <= address;) {
		position.file += difference_take(&at, end);
		position.line += difference_take(&at, end);
		position.call += difference_take(&at, end);
	}
	return position;
}

static size_t places_list(const struct source_table *table, struct source_position position,
			  struct source_place places[SOURCE_PLACES_MAX])
{
	size_t count = 0;
	struct call call;

	if (!position.file && !position.call)
		return 0;
	for (size_t i = 0; position.call; i++, position = call.site) {
		if (i == CALLS_FOLLOWED_MAX || position.call + sizeof(call) > table->size)
			return 0;
		memcpy(&call, table->bytes + position.call, sizeof(call));
		if (count < SOURCE_PLACES_MAX - 1)
			places[count++] =
				(struct source_place){ table_text(table, call.name),
						       table_text(table, position.file), position.line };
	}
	places[count] = (struct source_place){ NULL, table_text(table, position.file), position.line };
	return count + 1;
}

size_t source_table_find(const struct source_table *table, uint64_t address,
			 struct source_place places[SOURCE_PLACES_MAX])
{
	size_t count = table ? address_search(table->runs, table->run_count, sizeof(struct run), address) : 0;

	for (size_t back = 1; back <= MIN(count, NESTED_MAX); back++) {
		const struct run *run = &table->runs[count - back];

		if (address - run->address < run->size)
			return places_list(table, run_search(table, run, address), places);
	}
	return 0;
}

static uint32_t writer_append(struct source_writer *writer, const void *bytes, size_t size)
{
	if (!writer->error && size > writer->limit - writer->size)
		writer->error = -EFBIG;
	if (writer->error)
		return 0;
	fwrite_unlocked(bytes, 1, size, writer->file);
	writer->size += (uint32_t)size;
	return writer->size - (uint32_t)size;
}

struct source_writer *source_writer_new(int fd, uint32_t limit)
{
	struct source_writer *writer = calloc(1, sizeof(*writer));

	if (!writer || !(writer->file = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "w"))) {
		free(writer);
		return NULL;
	}
	writer->limit = limit;
	writer_append(writer, "", 1);
	return writer;
}

void source_writer_give_up(struct source_writer *writer)
{
	writer->error = -ENOMEM;
}

bool source_writer_failed(const struct source_writer *writer)
{
	return writer->error;
}

/* The slot's offset is 0 if the text is yet to be stored. */
static struct text *writer_text(struct source_writer *writer, uint64_t seed, const char *text)
{
	uint64_t hash = hash_bytes(seed, text, strnlen(text, SYMBOL_NAME_MAX));
	struct text *slot = &writer->texts[hash_index(hash, TEXT_SLOT_BITS)];

	if (slot->hash != hash)
		*slot = (struct text){ hash };
	return slot;
}

uint32_t source_writer_file(struct source_writer *writer, const char *folder, const char *path)
{
	size_t length = folder ? strnlen(folder, PATH_MAX) : 0;
	char whole[2 * PATH_MAX + 2];
	struct text *slot;

	if (!path || !path[0])
		return 0;
	/* A folder that is relative itself, as in Debian's packages, may be part of the path already. */
	if (path[0] == '/' || (length && strncmp(path, folder, length) == 0 && path[length] == '/'))
		length = 0;
	slot = writer_text(writer, length ? hash_bytes(0, folder, length) : 1, path);
	if (!slot->offset) {
		snprintf(whole, sizeof(whole), "%.*s%s%.*s", (int)length, length ? folder : "",
			 length ? "/" : "", PATH_MAX, path);
		whole[SYMBOL_NAME_MAX - 1] = '\0';
		slot->offset = writer_append(writer, whole, strlen(whole) + 1);
	}
	return slot->offset;
}

uint32_t source_writer_call(struct source_writer *writer, const char *name, struct source_position site)
{
	struct text *slot = name && name[0] ? writer_text(writer, 0, name) : NULL;
	char shown[SYMBOL_NAME_MAX];

	if (slot && !slot->offset)
		slot->offset = writer_append(writer, shown, demangle(name, shown) + 1);
	return writer_append(writer, &(struct call){ slot ? slot->offset : 0, site }, sizeof(struct call));
}

static void difference_put(struct source_writer *writer, uint32_t difference)
{
	uint32_t value = difference << 1 ^ -(difference >> 31);

	for (; value >= 0x80; value >>= 7)
		writer->rows[writer->row_bytes++] = (unsigned char)(value | 0x80);
	writer->rows[writer->row_bytes++] = (unsigned char)value;
}

void source_writer_row(struct source_writer *writer, uint64_t address, struct source_position position)
{
	if (writer->row_count && memcmp(&position, &writer->position, sizeof(position)) == 0)
		return;
	if (writer->row_count == RUN_ROWS_MAX || address - writer->start > INT32_MAX)
		source_writer_end(writer, address);
	if (!writer->row_count++) {
		writer->start = writer->address = address;
		writer->position = (struct source_position){ 0 };
	}
	difference_put(writer, (uint32_t)(address - writer->address));
	difference_put(writer, position.file - writer->position.file);
	difference_put(writer, position.line - writer->position.line);
	difference_put(writer, position.call - writer->position.call);
	writer->address = address;
	writer->position = position;
}

void source_writer_end(struct source_writer *writer, uint64_t address)
{
	if (writer->row_count && address > writer->start && !writer->error) {
		if (ARRAY_RESERVE(writer->runs, writer->run_capacity, writer->run_count + 1) < 0)
			writer->error = -ENOMEM;
		else
			writer->runs[writer->run_count++] = (struct run){
				writer->start, (uint32_t)MIN(address - writer->start, UINT32_MAX),
				writer_append(writer, writer->rows, writer->row_bytes), writer->row_bytes
			};
	}
	writer->row_count = writer->row_bytes = 0;
}

static int run_compare(const void *left, const void *right)
{
	const struct run *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return a->rows < b->rows ? -1 : a->rows > b->rows;
}

int source_writer_finish(struct source_writer *writer)
{
	struct trailer trailer = { .magic = MAGIC };
	int result;

	if (writer->run_count)
		qsort(writer->runs, writer->run_count, sizeof(struct run), run_compare);
	else if (!writer->error)
		writer->error = -ENOENT;
	writer_append(writer, &trailer.run_count, -writer->size % 8);
	for (size_t i = 0; i < writer->run_count; i++)
		if (!i || writer->runs[i].address != writer->runs[i - 1].address) {
			writer_append(writer, &writer->runs[i], sizeof(struct run));
			trailer.run_count++;
		}
	if (ferror(writer->file) && !writer->error)
		writer->error = -EIO;
	writer_append(writer, &trailer, sizeof(trailer));
	result = fclose(writer->file) == 0 || writer->error ? writer->error : -EIO;
	free(writer->runs);
	free(writer);
	return result;
}
