/* The table of system calls. It drives all that differs between `syscall:` events: what the BPF programs
 * read, the fields of a line, the names of their values, and the classes.
 *
 * To add a call, give it a row in calls.c. If libseccomp may be too old to know its number, add that in
 * numbers.c. A call without a row is traced as `syscall:unknown`. */
#pragma once

#include "decode/syscall/types.h"

#define CALL_PREFIX "syscall:"

enum call_flag {
	CALL_CLASS_FILE = 1,
	CALL_CLASS_DESC = 2,
	CALL_CLASS_NET = 4,
	CALL_CLASS_PROCESS = 8,
	CALL_EXECS = 16,
	CALL_FORKS = 32,
	CALL_EXITS = 64,
	CALL_MAPS = 128, /* it returns an address */
	CALL_ONLY_32_BIT = 256,
	CALL_IS_END =
		512, /* it is no call, but the end of a process: it has no `ret`, and no glob selects it */
};

struct system_call {
	const char *name;
	const char *arguments; /* "TYPE NAME, ...", with the types of types.c and the kernel's names */
	unsigned int flags;
};

/* Sorted by name. */
extern const struct system_call calls[];
extern const size_t call_count;

/* Takes a name without CALL_PREFIX. NULL if there is no such call. */
const struct system_call *call_find(const char *name);

static inline bool call_is_unknown(const struct system_call *call)
{
	return !strcmp(call->name, "unknown");
}

struct call_argument {
	char name[24];
	const struct call_type *type;
};

/* Returns their number. */
size_t call_arguments(const struct system_call *call, struct call_argument arguments[SYSCALL_ARGUMENTS]);

/* Whether the name of any kind of event matches a glob, or is that of a call in a class. */
bool event_name_matches(const char *pattern, const char *name);
