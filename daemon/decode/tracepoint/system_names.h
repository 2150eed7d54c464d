/* The names of errno values, signals and system calls. An architecture is spelled as by `uname -m`. */
#pragma once

#include "decode/tracepoint/text_buffer.h"

/* Whether errno values and signals have this program's numbers there. NULL counts as an ordinary one. */
bool system_numbers_are_generic(const char *arch);

/* These append nothing for a number without a name. */
void system_name_errno(struct text *text, int64_t result); /* "ENOENT" for -2 */
void system_name_signal(struct text *text, int64_t number);

#define SYSTEM_CALLS_MAX 1024 /* above the number of every call */

struct system_calls;

/* Gives NULL for an unknown architecture. Returns 0 or -ENOMEM. */
int system_calls_new(const char *arch, struct system_calls **calls);
void system_calls_free(struct system_calls *calls);

/* `narrow` says that a 32-bit program made the call. On a 64-bit kernel, those have numbers of their own.
 * Returns NULL for a number without a name. */
const char *system_call_name(const struct system_calls *calls, bool narrow, int64_t number);
