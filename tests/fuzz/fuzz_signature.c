/* The DWARF of a probed file: a function's signature, and where each calling convention puts its values. */
#include "catalog/probe/convention.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The function is the one at the file's entry point. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct place places[SIGNATURE_PARAMETERS_MAX], result;
	struct signature signature;
	Elf64_Ehdr header;
	int fd, code;

	if (size < sizeof(header))
		return 0;
	memcpy(&header, data, sizeof(header));
	fd = memfd_create("input", MFD_CLOEXEC);
	if (write(fd, data, size) != (ssize_t)size)
		abort();
	code = signature_read(fd, header.e_entry, &signature);
	close(fd);
	for (int machine = 0; machine <= MACHINE_ARM64 && !code; machine++)
		for (int kind = 0; kind <= CONVENTION_GO_STACK; kind++)
			convention_place(
				&(struct convention){ machine, kind, machine == MACHINE_I386 ? 4 : 8 },
				&signature, places, &result);
	return 0;
}
