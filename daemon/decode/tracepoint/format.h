/* The text of a tracepoint's format file, read into its fields. */
#pragma once

#include "decode/tracepoint/field.h"
#include "decode/tracepoint/kernel_info.h"

#define FORMAT_BYTES_MAX (256U << 10)

struct format {
	char *name;
	uint64_t id;
	struct field *fields; /* its own, without the common ones */
	size_t field_count;
	struct field common_pid;       /* its size is 0 where there is none */
	const char *print, *print_end; /* what follows "print fmt:" in the text */
};

/* Returns 0, -EBADMSG or -ENOMEM. Clear `format` in each case. */
int format_parse(const char *text, size_t size, const struct plan_kernel *kernel, struct format *format);
void format_clear(struct format *format);
