/* A file's statically defined (USDT) probes. Each use of a macro from <sys/sdt.h> leaves a no-op in the code,
 * called a site, and a note that gives the probe's name, the site's address and where its arguments are. */
#pragma once

#include <gelf.h>
#include <stdbool.h>

#define USDT_NOTES_BYTES_MAX (4U << 20)

struct usdt_site {
	const char *provider, *name;
	const char *operands; /* for `usdt_operand_next` */
	const char *damage;   /* why the note cannot be trusted, or NULL. The numbers need it to be NULL. */
	uint64_t address, offset; /* of the no-op: as symbols count, and in the file */
	/* The file offset of the counter that tells the program that somebody is tracing, or 0. */
	uint64_t semaphore;
	/* An earlier writable segment maps the semaphore's page of the file too. In a process that starts
	 * while the probe is set, the kernel then counts in that copy, which the program does not read. */
	bool semaphore_mapped_twice;
};

struct usdt_notes {
	struct usdt_site *sites; /* sorted, so that those of one probe are neighbours */
	size_t count, capacity;
	size_t nameless;      /* notes so damaged that it is unknown which probe they are for */
	GElf_Half machine;    /* EM_X86_64, EM_386 or EM_AARCH64 */
	bool fixed_addresses; /* the file is always loaded at the addresses of its symbols */
	char *bytes;	      /* what the sites' strings point into */
};

/* A file without notes has no sites. Fails with -ENOEXEC (no ELF file), -EOPNOTSUPP (for another processor),
 * -EFBIG, -EIO or -ENOMEM. Call `usdt_notes_free` either way. */
int usdt_notes_read(int fd, struct usdt_notes *notes);
void usdt_notes_free(struct usdt_notes *notes);

/* How many sites, from `first` on, belong to the same probe. */
size_t usdt_notes_probe_size(const struct usdt_notes *notes, size_t first);

/* The order of the sites: by provider, then by name. 0 for two sites of one probe. */
int usdt_probe_compare(const struct usdt_site *a, const struct usdt_site *b);
