/* A run of bytes that something else owns, usually a part of a record. */
#pragma once

#include <stddef.h>

struct bytes {
	const unsigned char *data;
	size_t size;
};
