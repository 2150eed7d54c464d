/* A tracepoint's format, compiled once into what it takes to read its fields and name their values. */
#pragma once

#include "decode/event.h"

#include <stdbool.h>

/* What a format may need to know about the kernel that wrote it. Each callback may be NULL, and each may be
 * called from any thread. It must outlive the plans that were compiled with it. */
struct plan_kernel {
	const char *arch; /* as uname -m spells it; NULL leaves out system call names */
	unsigned int long_size;
	bool (*type_size)(void *context, const char *type, uint64_t *size);
	bool (*enum_value)(void *context, const char *name, int64_t *value);
	/* Called while compiling a plan that names functions, so that the slow part happens there. It gives
	 * the table for the next two, or NULL. */
	void *(*functions_load)(void *context);
	const char *(*function_name)(void *functions, uint64_t address);
	void (*functions_free)(void *functions);
	void *context;
	/* How much of a system call's string its event holds. It leaves `size` alone where that is unknown.
	 */
	void (*user_string_max)(void *context, uint64_t *size);
};

#define PLAN_FORMAT_MAX (256U << 10)
#define PLAN_FIELDS_MAX 1024

/* Returns -EBADMSG where the fields cannot be read. A print format that cannot be understood costs only
 * names. */
int plan_compile(const char *system, const char *format, size_t size, const struct plan_kernel *kernel,
		 struct plan **plan);
void plan_free(struct plan *plan);

/* Guards the fields that can hold one; see decode/kernel_address.h. It comes before any other use of the
 * plan. */
void plan_hide_kernel_addresses(struct plan *plan);

/* The name that the format gives itself. */
const char *plan_name(const struct plan *plan);

/* Whether every flag and symbol table over the event's own fields was understood, with all its entries. */
bool plan_has_all_names(const struct plan *plan);

enum value_kind {
	VALUE_SIGNED,
	VALUE_UNSIGNED,
	VALUE_POINTER,
	VALUE_STRING, /* also addresses and devices, in their usual notation */
	VALUE_ARRAY,
};

struct field_info {
	const char *name, *c_type;
	const char *json_type; /* for people: "integer", "string", "array of integer" and so on */
	enum value_kind kind;
	unsigned int offset, size;
	bool named; /* its values have symbolic forms */
};

/* The fields that a line shows, without the common ones. `plan_field_find` returns -1 for an unknown name. */
size_t plan_field_count(const struct plan *plan);
const struct field_info *plan_field_info(const struct plan *plan, size_t field);
int plan_field_find(const struct plan *plan, const char *name);

/* How a field is laid out, for a reader that cannot afford a call per value. See decode/tracepoint/field.h.
 */
struct field;
const struct field *plan_field(const struct plan *plan, size_t field);

#define PLAN_TEXT_MAX 1024

/* These read one field of one sample's raw data, and return false where it has no such value. An integer is
 * extended to 64 bits by its sign. A text points into `raw`, the plan or `scratch`, and may not be UTF-8. */
bool plan_read_element(const struct plan *plan, size_t field, struct bytes raw, size_t index,
		       uint64_t *value);
bool plan_read_string(const struct plan *plan, size_t field, struct bytes raw, char scratch[PLAN_TEXT_MAX],
		      struct bytes *text);
/* For `narrow`, see `sample_is_narrow`. */
bool plan_read_name(const struct plan *plan, size_t field, struct bytes raw, bool narrow,
		    char scratch[PLAN_TEXT_MAX], struct bytes *text);

/* The global thread id in `common_pid`, or -1. */
int32_t plan_read_common_pid(const struct plan *plan, struct bytes raw);
