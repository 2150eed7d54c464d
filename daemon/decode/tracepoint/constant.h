/* Whether a field can ever hold the constant that a filter or a condition compares it with. */
#pragma once

#include "decode/tracepoint/field.h"

/* Why the field cannot hold it, and what to write instead. In a message it follows the field's name. */
struct constant_fault {
	char text[512];
};

/* Stands for the name of the running task, which is no field of any event. */
extern const struct field constant_comm;

/* For a field that lines show as a string. A glob is refused where its shortest match is too long. */
bool constant_text_fits(const struct field *field, const char *text, bool is_glob,
			struct constant_fault *fault);

/* For a field's symbolic form. Only those of errors and signals are checked. */
bool constant_name_fits(const struct field *field, const char *text, struct constant_fault *fault);

/* For an integer field, or the elements of an array. */
void constant_range(const struct field *field, int64_t *least, uint64_t *most);
