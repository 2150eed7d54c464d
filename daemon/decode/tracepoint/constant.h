/* Whether a field can ever hold the constant that a condition compares it with, and which numbers a name
 * stands for. */
#pragma once

#include "decode/tracepoint/plan.h"
#include "proto/condition/clause.h"

/* Why the field cannot hold it, and what to write instead. In a message it follows the field's name. */
struct constant_fault {
	char text[512];
	unsigned int worth; /* of the faults of several events, the one with the most is the one to report */
};

/* Stands for the name of the running task, which is no field of any event. */
extern const struct field constant_comm;

/* For a field that lines show as a string. A glob is refused where its shortest match is too long. */
bool constant_text_fits(const struct field *field, const char *text, bool is_glob,
			struct constant_fault *fault);

/* For the name, or the flags, that an integer field is compared with. */
bool constant_name_fits(const struct plan *plan, const struct field *field, const char *text,
			struct constant_fault *fault);

/* A comparison with a name, as a test of the field's bits that the kernel can make. */
struct name_test {
	uint64_t mask, value; /* the test passes where the bits under the mask equal the value */
	bool is_inverted;     /* the comparison is !=, and holds where the test fails */
	bool never_passes;
	bool is_exact; /* otherwise it passes for some values with another name too */
};

/* For a clause that compares an integer field with text. Returns false if there is no test that can stand in
 * for it without losing a sample. `negated` says that the clause is under an odd number of !. */
bool constant_name_test(const struct plan *plan, const struct field *field, const struct clause *clause,
			bool negated, struct name_test *test);

/* For an integer field, or the elements of an array. */
void constant_range(const struct field *field, int64_t *least, uint64_t *most);
