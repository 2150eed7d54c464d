/* A condition of proto/condition/clause.h on a tracepoint or a probe, as the kernel must be given it.
 *
 * The kernel answers a bad filter with a bare number, takes some that can never match, and compares a system
 * call's arguments as whole unsigned registers. So a filter is checked here, and its comparisons are made to
 * hold for the values that lines show. */
#pragma once

#include "decode/event.h"
#include "proto/error.h"

#define KERNEL_FILTER_MAX 4096 /* the kernel's limit, with the NUL */

/* `event` has a plan. Returns 0, or -1 with the error set. Returns 1 where the kernel cannot make every
 * comparison: `filter` then keeps all that may match, and the daemon must test the rest.
 */
int kernel_filter_translate(const struct traced_event *event, const char *typed,
			    char filter[KERNEL_FILTER_MAX], struct error *error);

/* Adds to a translated `filter`, or to NULL, what the kernel can evaluate of a condition on lines. The result
 * keeps every sample that passes both. Returns false if there is nothing to add, or no room for it. */
bool kernel_filter_narrow(const struct traced_event *event, const char *prefilter, const char *filter,
			  char narrowed[KERNEL_FILTER_MAX]);

/* For a filter that the kernel refused all the same, with the negative `code`. Returns -1. */
int kernel_filter_explain(const struct traced_event *event, const char *typed, int code, struct error *error);
