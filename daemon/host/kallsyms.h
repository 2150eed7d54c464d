/* The kernel's symbols, in one table that everybody who needs them shares and that is freed with its last
 * user.
 *
 * Reading blocks, so it belongs off the loop. Every call is safe from any thread. */
#pragma once

#include "privsep/build_id.h"

#include <stdbool.h>
#include <stdint.h>

struct kernel_symbol {
	const char *name;
	const char *module; /* without brackets, "bpf" for a BPF program, or NULL for the kernel itself */
	uint64_t address;   /* where it begins */
};

/* The functions in a kallsyms file, by address. It never changes once it is made. */
struct kernel_symbols;

/* Reads this host's table, or shares the one that is in use already unless modules came or went since.
 * Fails with -EPERM where the kernel hides its addresses. Release it with `kernel_symbols_put`. */
int kernel_symbols_get(struct kernel_symbols **symbols);

/* The same, but it always reads: BPF programs come and go without a trace in the list of modules. */
int kernel_symbols_get_fresh(struct kernel_symbols **symbols);

/* Makes a private table from a file in the form of /proc/kallsyms, and closes `fd`. */
int kernel_symbols_read(int fd, struct kernel_symbols **symbols);

void kernel_symbols_put(struct kernel_symbols *symbols);

/* The function that holds `address`. The strings last as long as the table. It never blocks. */
bool kernel_symbols_find(const struct kernel_symbols *symbols, uint64_t address,
			 struct kernel_symbol *symbol);

/* Where the symbol `name` of the kernel itself, such as "_text", lies. It walks the whole table. */
bool kernel_symbols_address(const struct kernel_symbols *symbols, const char *name, uint64_t *address);

/* Whether the running kernel is that build, so that its symbols hold for a recording made with it. */
bool kernel_has_build_id(struct build_id wanted);
