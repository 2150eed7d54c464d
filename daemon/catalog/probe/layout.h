/* The fields of a probe, and where a record has them. The formats in tracefs cannot say that a number is a
 * pointer, or that several fields make one string, so a probe's plan is compiled from this instead. */
#pragma once

#include "privsep/fetch.h"

struct plan;

#define PROBE_ARGUMENTS_MAX 12
#define PROBE_FIELDS_MAX (PROBE_ARGUMENTS_MAX + 1)

enum probe_form {
	PROBE_SIGNED,
	PROBE_UNSIGNED,
	PROBE_REGISTER, /* signed, and all of a register because the value's width is not known */
	PROBE_POINTER,
	PROBE_BOOL,
	PROBE_KERNEL_STRING, /* a __data_loc */
	PROBE_COPY,	     /* `size` bytes that begin with the string, followed by their address */
	PROBE_COUNTED_COPY,  /* the same, followed by the string's length */
};

struct probe_field {
	char name[FETCH_NAME_MAX];
	uint16_t offset, size;
	uint8_t form;
	uint8_t helper_size;   /* of what follows a string */
	uint16_t single_words; /* as in `struct fetch` */
};

/* It has no padding and no pointers, so it can be compared with memcmp and kept in durable memory. */
struct probe_layout {
	uint16_t count;
	uint16_t first, end; /* the offsets at which the fields begin and end */
	struct probe_field fields[PROBE_FIELDS_MAX];
};

/* Returns 0 or -ENOMEM. */
int probe_layout_compile(const struct probe_layout *layout, struct plan **plan);
