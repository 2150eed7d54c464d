/* The numbers of an answer as people read them, and the bars of its histograms. */
#pragma once

#include "proto/util/quantity.h"

#include <stdbool.h>
#include <stdio.h>

struct json_object;

struct amount_text {
	char text[64];
};

/* Whether a value with this name, as typed for --sum or --hist, is in nanoseconds. */
bool amount_is_time(const char *name);
/* "20.1 ms" or "-1,234,567", and "-" for NULL. */
struct amount_text amount_text(struct json_object *number, bool is_time);
/* "12 lost". Where a gap hid a number that nobody knows, "at least 12 lost" or "some may be lost". */
struct amount_text amount_lost(const char *count, bool has_gaps);

/* Draws a row's `buckets` into `columns`. */
void amount_bars_print(FILE *out, struct json_object *row, bool is_time, size_t columns);
