/* Probes: from a name such as uprobe:/bin/bash:readline to an event in tracefs. probe.c takes these steps:
 *
 *   file.c       the path to the files that the target runs, for each of which the rest is done
 *   function.c   the name to a function in that file
 *   sites.c      the function to the instructions that get a probe
 *   usdt.c       in the place of those two: a static probe's name to its sites
 *   arguments.c  the sites and --args to the event's fields, and what each site fetches for them
 *   register.c   all of that to the keeper
 *
 * Each returns 0, or -1 with the error set. */
#pragma once

#include "catalog/catalog_internal.h"
#include "privsep/fetch.h"

#define PROBE_SITES_MAX 4096
#define PROBE_OPERANDS_MAX PROBE_ARGUMENTS_MAX /* as many as <sys/sdt.h> takes */

enum probe_kind {
	PROBE_KERNEL,
	PROBE_USER,
	PROBE_STATIC,
};

/* What the user asked for. */
struct probe_request {
	const char *text; /* the event's whole name */
	enum probe_kind kind;
	bool on_return;
	char path[EVENT_NAME_MAX]; /* empty for a kernel probe */
	char name[EVENT_NAME_MAX]; /* a function, an address or PROVIDER:NAME */
	const struct spec *spec;
	const char *args, *filter; /* or NULL */
	/* For a further file, whose records must be like those of the first. */
	bool ignores_debug_info;
	uint16_t first_offset;	/* its fields begin no earlier */
	struct usdt_file *usdt; /* the notes that a glob has read already, or NULL */
};

struct probe_file {
	int fd;			   /* -1 for a kernel probe */
	char path[EVENT_NAME_MAX]; /* for messages */
	int32_t pid;		   /* of a process in whose root directory it lies, or 0 */
};

/* An address is one that nm shows, and an offset counts from the start of the file. */
struct probe_function {
	uint64_t address, offset;
	uint64_t size;		     /* 0 where it is not known, as for an address */
	char symbol[EVENT_NAME_MAX]; /* as the symbol table has it, cut to fit; or empty */
	uint32_t inlined_copies;
};

/* It decides where a function's arguments are. */
enum probe_language {
	LANGUAGE_C, /* and whatever else follows the platform's convention, such as C++ */
	LANGUAGE_RUST,
	LANGUAGE_GO,	   /* with arguments in registers */
	LANGUAGE_GO_STACK, /* with arguments on the stack: older versions, 32 bits and assembly */
};

/* Where in its function a site is. All sites of an event agree. */
enum probe_position {
	POSITION_ENTRY,	      /* the arguments and the stack pointer are as the call left them */
	POSITION_RETURN_HOOK, /* the site is the entry, and the kernel replaces the return address */
	POSITION_RETURN,      /* a return instruction, which has not run yet */
	POSITION_INSIDE,      /* anywhere else, where nothing is known of the arguments */
	POSITION_STATIC,      /* a static probe, whose site lists its operands */
};

/* An argument of a static probe at one site. */
struct probe_operand {
	struct fetch_source source;
	uint8_t size; /* 1, 2, 4 or 8 */
	bool is_signed;
	/* Empty, or why it cannot be fetched, to follow "it is ": "the floating-point register %xmm0". */
	char obstacle[94];
};

struct probe_site {
	uint64_t address, offset;
	uint64_t semaphore; /* its offset in the file, or 0 */
	size_t operand_count;
	struct probe_operand operands[PROBE_OPERANDS_MAX];
};

/* The sites of one event in one file. It starts zeroed, and the caller frees `sites`. */
struct probe_sites {
	struct probe_site *sites;
	size_t count, capacity;
	enum probe_position position;
	enum probe_language language;
	struct probe_function function; /* zeroed for a static probe */
	struct fetch extra;		/* a field besides the arguments, if it has a name */
};

/* probe.c. Cuts up `text`, which begins with a probe's prefix. The caller sets `spec`, `args` and `filter`.
 */
int probe_request_parse(const char *text, struct probe_request *request, struct error *error);

/* Takes all steps, and adds one event. */
int probe_request_resolve(struct resolver *resolver, const struct probe_request *request);

/* Takes all steps after the first. It sets `def->probe`, and unless `session` is 0 it makes a new event in
 * tracefs and sets `def->tracepoint` and the attr's type and config. */
int probe_create(const struct probe_request *request, const struct probe_file *file, uint32_t session,
		 struct event_def *def, struct error *error);

/* file.c. Calls `probe_create` for each file of a user probe, and fills in `def->files`. */
int probe_files_create(struct resolver *resolver, const struct probe_request *request, struct event_def *def);

/* Opens the first of those files. The caller closes `file->fd`. */
int probe_file_open(const struct probe_request *request, struct probe_file *file, struct error *error);
/* Opens its separate debug file. Returns a descriptor or a negative errno. */
int probe_file_open_debug(const struct probe_file *file);

/* function.c */
int probe_function_find(const struct probe_file *file, const char *name, struct probe_function *function,
			struct error *error);

/* sites.c. `sites->function` is set, and this fills in the rest. */
int probe_sites_find(const struct probe_request *request, const struct probe_file *file,
		     struct probe_sites *sites, struct error *error);

/* Appends a site. NULL, with the error set, where it does not fit. Valid until the next call. */
struct probe_site *probe_sites_add(struct probe_sites *sites, uint64_t address, uint64_t offset,
				   struct error *error);

/* arguments.c. The event's fields, and where their values are. The caller frees `*arguments`. */
struct probe_arguments;
int probe_arguments_new(const struct probe_request *request, const struct probe_file *file,
			const struct probe_sites *sites, struct probe_arguments **arguments,
			struct error *error);
const struct probe_layout *probe_arguments_layout(const struct probe_arguments *arguments);
/* Sets the fetches of one of those sites. */
void probe_arguments_fetch(const struct probe_arguments *arguments, const struct probe_site *site,
			   struct fetch_site *fetches);

/* register.c. Adds the sites to the event `def->tracepoint`, or makes one if that is empty. The kernel arms
 * an event's sites only when it is first opened, so the keeper refuses to add any after that. A file that
 * turns up later needs an event of its own. Equal layouts let the two share a plan. */
int probe_register(const struct probe_request *request, const struct probe_file *file,
		   const struct probe_sites *sites, const struct probe_arguments *arguments, uint32_t session,
		   struct event_def *def, struct error *error);
