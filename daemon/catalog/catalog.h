/* Event names to attrs: what this host can trace, and how to ask the kernel for it. A new kind of event
 * starts at the table `catalog_kinds` in catalog.c.
 *
 * Everything here reads files and may block, so it must not run on the event loop. It is safe from any
 * thread. */
#pragma once

#include "catalog/probe/layout.h"
#include "decode/event.h"
#include "host/file_stamp.h"
#include "proto/error.h"
#include "proto/util/cpu_set.h"

#include <errno.h>
#include <stdbool.h>

struct json_object;
struct spec;

#define CATALOG_EVENTS_MAX 4096

enum event_kind {
	EVENT_TRACEPOINT,
	EVENT_PROBE, /* a tracepoint that the keeper made for this session */
	EVENT_SOFTWARE,
	EVENT_HARDWARE, /* cache and raw events too */
	EVENT_PMU,
	EVENT_BREAKPOINT,
	EVENT_AUX,     /* of a PMU that writes to an AUX area */
	EVENT_SYSCALL, /* a whole system call, from the BPF programs */
};

#define PROBED_FILES_MAX 32

enum probed_state {
	PROBED_NONE,
	PROBED_ACTIVE,
	PROBED_REFUSED, /* it cannot be probed, and the stream has said so */
	/* These two last only while session/probe_watch.c changes the session's events. */
	PROBED_OPENING,
	PROBED_CLOSING,
};

/* One of the files that a user probe's path means. Each has an event of its own in tracefs. */
struct probed_file {
	struct file_stamp stamp;
	uint32_t tracepoint_id;
	uint32_t number; /* the keeper's name for that event, or 0 */
	enum probed_state state;
	bool on_host; /* the daemon saw the same file at the path */
};

/* One event of a session. It holds no pointers, so that it can be kept in durable memory for the next
 * worker. */
struct event_def {
	char name[512];	      /* as lines show it */
	char tracepoint[192]; /* its folder under tracefs's events/, or empty */
	enum event_kind kind;
	uint32_t origin;      /* which of spec->events named it, and so which filter it has */
	int32_t leader;	      /* the index of its group's leader, or -1; a leader comes before its members */
	uint32_t group_start; /* if it is `grouped`: the index of the first event between its braces */
	bool has_cpus;	      /* it is opened once on each of `cpus`, and on no other */
	bool spans_cores;     /* `cpus` are those of several PMUs, and together all that a task can run on */
	bool cpu_wide;	      /* its PMU cannot follow a task */
	bool chose_mode;      /* the name had a modifier such as :u */
	bool chose_guest;     /* the name had :G or :H */
	bool renamed;	      /* by a name= term */
	bool grouped;	      /* it was named between braces */
	bool in_kernel;	      /* BPF programs stand in for this tracepoint; see analyze/kernel/kernel.h */
	struct cpu_set cpus;
	/* What the name itself says: type, config, modifiers, and any period or frequency from a term. */
	struct perf_event_attr attr;
	double scale; /* of a counter's value, or 0 */
	char unit[32];
	/* The events that one glob matched share a number here, from 1; it is 0 for an event that was
	 * named in full. If the kernel refuses one of a glob's events, the session goes on without it, and
	 * `refusal` keeps the negative errno. */
	uint32_t glob;
	int refusal;
	bool has_files;	   /* it is a user probe */
	bool hooks_return; /* it is one that replaces a return address */
	/* Nobody named it. It is a probe on the entry of such a function, and shows the unwinder the address
	 * before it is replaced. Its `origin` is that of the return probe. */
	bool only_marks;
	struct probed_file files[PROBED_FILES_MAX];
	struct probe_layout probe;
	uint32_t inlined_copies; /* of a probe's function, in which it does not fire */
	uint32_t
		caller_bytes; /* STACK_BYTES_AT_ENTRY or STACK_BYTES_AT_RETURN for a user probe there, or 0 */
};

/* The filter of `def` as it was typed, or NULL. */
const char *catalog_filter_of(const struct spec *spec, const struct event_def *def);

/* Expands the lists, globs and groups of `spec->events`. An event that is named twice appears once, and one
 * that matches a !GLOB not at all. Probes are registered with the keeper for `session`. The caller frees
 * `*defs`. */
int catalog_resolve(const struct spec *spec, uint32_t session, struct event_def **defs, size_t *count,
		    struct error *error);

/* Reads and compiles the format of `def`, if it has one, into an event with the attr that `def` holds. Call
 * `btf_trim` after the last one. */
int catalog_load(const struct event_def *def, uint32_t index, struct traced_event **event,
		 struct error *error);

/* For an EVENT_SYSCALL: what to trace instead where BPF is missing, such as "syscalls:sys_enter_openat". */
void catalog_nearest_tracepoint(const struct event_def *def, char *name, size_t size);

/* The results of `event.list` and `event.describe`. `args` may be NULL. */
int catalog_list(const char *glob, struct json_object **result, struct error *error);
int catalog_describe(const char *name, const char *args, struct json_object **result, struct error *error);

/* The message for an event with a `refusal`. It takes the event's name and the errno's text. */
#define CATALOG_SKIPPED_FORMAT "skipped \"%s\", which the kernel refuses to open: %s"

/* The `refusal` of a static probe that its note rules out, and its message, which takes the event's name. */
#define CATALOG_BAD_NOTE (-EBADMSG)
#define CATALOG_BAD_NOTE_FORMAT "skipped \"%s\", which cannot be probed; perfstream describe says why"

/* Says why the kernel refused to open `def` with the negative errno `code`, and what to do. Returns -1. */
int catalog_explain_open(const struct event_def *def, int code, struct error *error);

/* perf's name for a software, hardware, cache or raw event. False for any other. */
bool catalog_name_builtin(uint32_t type, uint64_t config, char *name, size_t size);

/* Reads a decimal number, or a hex one if it begins with 0, as 0x1f and the padded addresses of nm do. */
bool catalog_parse_address(const char *text, uint64_t *value);

/* The offset of a function in the ELF file `fd`, which messages call `path`. `name` is a symbol, or an
 * address as nm shows it. `*size` is set only for a symbol. */
int catalog_find_function(int fd, const char *path, const char *name, uint64_t *offset, uint64_t *size,
			  struct error *error);
