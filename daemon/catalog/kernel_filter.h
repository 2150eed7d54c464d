/* A user's filter on a tracepoint, as the kernel must be given it.
 *
 * The kernel answers a bad filter with a bare number, takes some that can never match, and compares a system
 * call's arguments as whole unsigned registers. So a filter is checked here, and its comparisons are made to
 * hold for the values that lines show. */
#pragma once

#include "decode/event.h"
#include "proto/error.h"

#define KERNEL_FILTER_MAX 4096 /* the kernel's limit, with the NUL */

/* `event` has a plan. Returns 0, or -1 with the error set. Returns 1 where the kernel cannot make every
 * comparison of a probe's strings: `filter` then keeps all that may match, and the daemon must test the rest.
 */
int kernel_filter_translate(const struct traced_event *event, const char *typed,
			    char filter[KERNEL_FILTER_MAX], struct error *error);

/* For a filter that the kernel refused all the same, with the negative `code`. Returns -1. */
int kernel_filter_explain(const struct traced_event *event, const char *typed, int code, struct error *error);
