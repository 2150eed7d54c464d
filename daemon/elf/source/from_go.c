#include "base/address_search.h"
#include "elf/elf_open.h"
#include "elf/go_table.h"
#include "elf/source/convert.h"
#include "proto/util/array.h"

#include <sys/param.h>

/* A stretch of a function's code in which nothing changes. */
struct stretch {
	uint64_t address; /* first, for `address_search` */
	uint32_t file, line;
	int32_t call;
	uint32_t written; /* the call in the source table, once it is there */
};

struct conversion {
	struct go_table table;
	struct go_function function;
	struct source_writer *writer;
	struct stretch *stretches;
	size_t count, capacity;
};

static bool stretches_read(struct conversion *self)
{
	const struct go_function *function = &self->function;
	struct go_values files = go_values_begin(&self->table, function, function->files),
			 lines = go_values_begin(&self->table, function, function->lines),
			 calls = go_values_begin(&self->table, function, function->calls);
	uint32_t file = 0;

	self->count = 0;
	for (uint64_t at = function->address; at < function->address + function->size;
	     at = MIN(files.end, MIN(lines.end, calls.end))) {
		if (files.end <= at) {
			go_values_seek(&files, at);
			file = source_writer_file(self->writer, NULL,
						  go_table_file(&self->table, function, files.value));
		}
		go_values_seek(&lines, at);
		go_values_seek(&calls, at);
		if (ARRAY_RESERVE(self->stretches, self->capacity, self->count + 1) < 0)
			return false;
		self->stretches[self->count++] =
			(struct stretch){ at, file, (uint32_t)MAX(lines.value, 0), calls.value };
	}
	return self->count;
}

/* The position is empty where a call cannot be read: its line alone would be taken for one of the caller. */
static struct source_position position_of(struct conversion *self, struct stretch *stretch,
					  unsigned int depth)
{
	struct source_position site;
	const char *name;
	uint64_t at;

	if (stretch->call >= 0 && !stretch->written) {
		if (depth == SOURCE_PLACES_MAX ||
		    !(name = go_table_call(&self->table, &self->function, stretch->call, &at)))
			return (struct source_position){ 0 };
		site = position_of(
			self,
			&self->stretches[address_search(self->stretches, self->count, sizeof(*stretch), at) -
					 1],
			depth + 1);
		if (!site.file)
			return site;
		stretch->written = source_writer_call(self->writer, name, site);
	}
	return (struct source_position){ stretch->file, stretch->line, stretch->written };
}

void source_from_go(int fd, struct source_writer *writer)
{
	struct conversion self = { .writer = writer };
	Elf *elf = elf_open(fd);

	if (go_table_open(elf, fd, &self.table))
		go_table_find_calls(&self.table);
	else
		self.table.count = 0;
	for (uint32_t index = 0; index < self.table.count && !source_writer_failed(writer); index++) {
		if (!go_table_function(&self.table, index, &self.function) || !stretches_read(&self))
			continue;
		for (struct stretch *stretch = self.stretches; stretch < self.stretches + self.count;
		     stretch++) {
			if (stretch > self.stretches && stretch->call == stretch[-1].call)
				stretch->written = stretch[-1].written;
			source_writer_row(writer, stretch->address, position_of(&self, stretch, 0));
		}
		source_writer_end(writer, self.function.address + self.function.size);
	}
	free(self.stretches);
	elf_end(elf);
}
