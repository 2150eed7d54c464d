/* What a C type is in any Linux kernel, without asking that kernel. */
#pragma once

#include "decode/tracepoint/lexer.h"

#include <stdint.h>

#define C_TYPE_NAME_MAX 128

struct c_type {
	uint8_t size; /* 0 where only the kernel knows it */
	bool is_signed, is_pointer;
	bool is_char;		    /* plain `char`, which holds text */
	char name[C_TYPE_NAME_MAX]; /* where the size is 0: "struct page" or "xfs_ino_t" */
};

/* Reads the words and stars of a type name. Returns false where there are none. */
bool c_type_take(struct lexer *lexer, unsigned int long_size, struct c_type *type);

/* Whether the current word can only begin a type name. */
bool c_type_begins(const struct lexer *lexer);
