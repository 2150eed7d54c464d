/* The notes of static probes, their operands as each processor's, and the variables that those name. */
#include "elf/arguments/usdt_operand.h"
#include "elf/arguments/variables.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int find_variable(void *context, const char *name, uint64_t *address)
{
	return variables_find(context, name, address);
}

static void operands_read(const struct usdt_site *site, struct variables *variables)
{
	static const struct usdt_notes files[] = {
		{ .machine = EM_X86_64 },
		{ .machine = EM_386, .fixed_addresses = true },
		{ .machine = EM_AARCH64 },
	};

	for (size_t i = 0; i < sizeof(files) / sizeof(*files); i++) {
		struct usdt_scope scope = { &files[i], site, find_variable, variables };
		const char *list = site->operands;
		struct usdt_operand operand;

		while (usdt_operand_next(&scope, &list, &operand))
			if (operand.text + operand.text_size != list || operand.source.loads > 1 ||
			    (!operand.obstacle && operand.source.base == FETCH_REGISTER &&
			     (uint64_t)operand.source.number > 31))
				abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC);
	char *text = strndup((const char *)data, size);
	struct variables *variables;
	struct usdt_notes notes;

	if (!text || write(fd, data, size) != (ssize_t)size || !(variables = variables_read(fd, fd)))
		abort();
	usdt_notes_read(fd, &notes);
	for (size_t i = 0; i < notes.count; i++) {
		if ((!notes.sites[i].damage && notes.sites[i].offset >= size) ||
		    usdt_notes_probe_size(&notes, i) > notes.count - i)
			abort();
		operands_read(&notes.sites[i], variables);
	}
	operands_read(&(struct usdt_site){ .operands = text }, variables);
	usdt_notes_free(&notes);
	variables_free(variables);
	free(text);
	close(fd);
	return 0;
}
