/* Which call each number stands for on an architecture, and which register holds each of its arguments. */
#pragma once

#include "decode/syscall/calls.h"

struct call_number {
	const struct system_call *call; /* NULL for socketcall, whose entry has SYSCALL_CALL_SOCKETCALL */
	struct syscall_call entry;	/* its `flags` and `arguments` */
};

/* Fills in every number, for the 64-bit or the 32-bit programs of `arch`, which is spelled as by `uname -m`.
 * A number without a row in the table of calls gets the row "unknown". Returns 0 or -ENOMEM. */
int call_numbers(const char *arch, enum syscall_abi abi, struct call_number numbers[SYSCALL_NUMBERS]);

/* The call under which a 32-bit form is shown, such as stat for "stat64". NULL for any other name. */
const struct system_call *call_find_by_form(const char *name);
