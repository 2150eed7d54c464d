/* The fields of a `syscall:` event, as they lie in a `struct syscall_record`. plan.c makes a plan of them. */
#pragma once

#include "decode/syscall/calls.h"
#include "decode/tracepoint/format.h"

/* Returns 0 or -ENOMEM. Clear `format` in both cases. */
int call_fields_make(const struct system_call *call, struct format *format);

/* What filters can test, and lines do not show: the task's name and global id as the kernel had them. */
extern const struct field call_field_comm, call_field_global_tid;

/* The integer of the argument that `field` belongs to. For a string, that is its address. */
const struct field *call_field_address(const struct field *field);
