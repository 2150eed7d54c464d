/* places PROGRAM: reads addresses in hex, one a line, and writes a line for each: the symbol that a stack
 * would show, and then "FUNCTION FILE:LINE" for each place in the source, innermost first, all between tabs.
 */
#include "elf/debug_file.h"
#include "elf/elf_open.h"
#include "elf/image.h"
#include "elf/source/reader.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int open_debug(void *context)
{
	(void)context;
	return -ENOENT;
}

static int reserve(void *context, uint64_t bytes)
{
	(void)context;
	(void)bytes;
	return 0;
}

static struct source_table *table_read(int fd)
{
	struct source_files files = { fd, debug_file_search_shared(fd, &(int32_t){ 0 }, 1) };
	struct source_reader *reader;
	struct source_table *table;
	const char *problem;

	if (source_reader_start(files, source_reader_memory(files).ample, &reader) < 0)
		errx(1, "cannot start a reader");
	source_reader_wait(reader, -1);
	table = source_reader_finish(reader, &problem);
	if (problem)
		errx(1, "its debug information %s", problem);
	return table;
}

static uint64_t offset_of(Elf *elf, uint64_t address)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return address - segment.p_vaddr + segment.p_offset;
	return 0;
}

int main(int argc, char **argv)
{
	struct source_place places[SOURCE_PLACES_MAX];
	struct image *image;
	char line[64];
	Elf *elf;
	int fd;

	source_reader_main(argc, argv);
	if (argc != 2 || (fd = open(argv[1], O_RDONLY)) < 0 ||
	    image_load(&(struct image_source){ .fd = fd, .open_debug = open_debug, .reserve = reserve },
		       &image) < 0)
		errx(2, "usage: places PROGRAM");
	image_set_source(image, table_read(fd));
	elf = elf_open(fd);
	while (fgets(line, sizeof(line), stdin)) {
		uint64_t offset = offset_of(elf, strtoull(line, NULL, 16));
		size_t count = image_find_source(image, offset, places);
		struct symbol symbol;

		fputs(image_find_symbol(image, offset, &symbol) ? symbol.name : "", stdout);
		for (size_t i = 0; i < count; i++)
			printf("\t%s %s:%u", places[i].symbol ?: "", places[i].file ?: "", places[i].line);
		putchar('\n');
	}
	elf_end(elf);
	image_free(image);
	close(fd);
	return 0;
}
