/* The `names` of a system call's values. Both append nothing for a value without a name. */
#pragma once

#include "decode/tracepoint/field.h"

/* For NAMING_CALL: flags, modes and the like. */
void call_name_value(struct text *text, const struct field *field, struct bytes raw);

/* For NAMING_DESCRIPTOR: the path, the socket's peer, or AT_FDCWD. */
void call_name_descriptor(struct text *text, const struct field *field, struct bytes raw);
