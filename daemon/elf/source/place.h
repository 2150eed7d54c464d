/* A place in a program's source code. */
#pragma once

#include <stdint.h>

/* The most that one address has. Of more, the outermost inlined calls are left out. */
#define SOURCE_PLACES_MAX 64

/* A line in a function. */
struct source_place {
	const char *symbol; /* of an inlined function, demangled, or NULL */
	const char *file;   /* or NULL */
	uint32_t line;	    /* or 0 */
};
