/* Sizes and durations as people type and read them. */
#pragma once

#include <stdint.h>

#define NS_PER_MS 1000000ULL
#define NS_PER_SECOND 1000000000ULL

/* "4096", "64M", "64m", "64MB", "64MiB" or "1.5 G". Every unit is a power of 1024. Both parsers return
 * -EINVAL for anything else, and -ERANGE for a value beyond 64 bits. */
int size_parse(const char *text, uint64_t *bytes);
/* "500ms", "1.5s" or "2 min", in ns, us, ms, s, m, min, h or d. A bare number is seconds. */
int duration_parse(const char *text, uint64_t *ns);

/* Returned by value, so that `size_text(n).text` can be an argument of printf. */
struct quantity_text {
	char text[32];
};

struct quantity_text size_text(uint64_t bytes);	 /* "1.5 MiB" */
struct quantity_text duration_text(uint64_t ns); /* "20.1 ms" */

/* CLOCK_MONOTONIC. */
uint64_t monotonic_ms(void);
