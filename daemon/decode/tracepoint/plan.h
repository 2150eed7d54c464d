/* A plan is a tracepoint's format file, compiled once into what it takes to read its fields and name their
 * values. This is the way into this folder: the other files are the steps of that compiler. */
#pragma once

#include "decode/tracepoint/field.h"
#include "decode/tracepoint/kernel_info.h"
#include "decode/tracepoint/value_names.h"

struct system_call;
struct plan;

/* How the systems of the probes that the keeper registers begin. Their fields are the arguments alone. */
#define PLAN_OWN_PROBES "perfstream_"

/* Returns -EBADMSG where the fields cannot be read. If only the print format cannot be understood it
 * succeeds, and values lack their symbolic names. */
int plan_compile(const char *system, const char *format, size_t size, const struct plan_kernel *kernel,
		 struct plan **plan);
/* The plan of a `syscall:` event. Returns 0 or -ENOMEM. */
int plan_compile_call(const struct system_call *call, struct plan **plan);
void plan_free(struct plan *plan);

/* Marks as `guarded` the fields that can hold a kernel address; see decode/kernel_address.h. Call it
 * before any other use of the plan. */
void plan_hide_kernel_addresses(struct plan *plan);

/* NULL unless it is the plan of a `syscall:` event. `plan` may be NULL. */
const struct system_call *plan_call(const struct plan *plan);

/* The name that the format gives itself. */
const char *plan_name(const struct plan *plan);

/* Whether every flag and symbol table over the event's own fields was understood, with all its entries. */
bool plan_has_all_names(const struct plan *plan);

/* The fields that a line shows, without the common ones. `plan_field_find` returns -1 for an unknown name. */
size_t plan_field_count(const struct plan *plan);
const struct field_info *plan_field_info(const struct plan *plan, size_t field);
int plan_field_find(const struct plan *plan, const char *name);

/* The field itself, to read its values with the functions of field.h. */
const struct field *plan_field(const struct plan *plan, size_t field);
/* For whoever compiled the plan, to set what a format cannot say. */
struct field *plan_field_to_adjust(struct plan *plan, size_t field);

/* The longest text of a value, which is a command line. */
#define PLAN_TEXT_MAX (17U << 10)

/* The symbolic name of a field's value in one sample's raw data, such as "ENOENT", or false where it has
 * none. `narrow` says that the task runs a 32-bit program. `text` points into `scratch`. */
bool plan_read_name(const struct plan *plan, size_t field, struct bytes raw, bool narrow,
		    char scratch[PLAN_TEXT_MAX], struct bytes *text);

/* Visits the names that `plan_read_name` can give. */
enum name_list plan_list_names(const struct plan *plan, const struct field *field,
			       struct name_visitor *visitor);

/* The global thread id in `common_pid`, or -1. */
int32_t plan_read_common_pid(const struct plan *plan, struct bytes raw);
