/* The filters of a session's `syscall:` events. Each is a condition, and is also compiled into tests for the
 * BPF programs. Those cannot compare a call's strings, so they let through every call that may match, and the
 * daemon evaluates the condition on these. It does the same for a tracepoint or a probe whose filter the
 * kernel can evaluate only in part. */
#pragma once

#include "decode/sample.h"
#include "privsep/syscall_abi.h"
#include "proto/error.h"

struct call_filters;
struct sample_context;

/* A condition that the client evaluates. The programs drop the calls that they can tell will fail it. */
struct call_prefilter {
	const char *text;
	bool has_records; /* the stream has lines besides samples, whose keys it may name */
};

/* `texts` has the filter of each event, or NULL, and after those the same for their stack filters.
 * `prefilter` may be NULL too. Calls that have the same pointer share one filter, which needs to suit only
 * some of them. `*filters` stays NULL if there are none, and the functions below accept that. It needs
 * freeing also after a failure. */
int call_filters_new(struct traced_event *const *events, const char *const *texts, size_t count,
		     const struct call_prefilter *prefilter, struct call_filters **filters,
		     struct error *error);
void call_filters_free(struct call_filters *filters);

/* An index into the tests, SYSCALL_FILTER_ACCEPT or SYSCALL_FILTER_REJECT. */
uint16_t call_filters_first_test(const struct call_filters *filters, uint32_t event);
uint16_t call_filters_first_stack_test(const struct call_filters *filters, uint32_t event);
void call_filters_copy_tests(const struct call_filters *filters, struct syscall_test tests[SYSCALL_TESTS]);

/* Whether the tests alone decide. */
bool call_filters_are_exact(const struct call_filters *filters, uint32_t event);

/* For a sample that has passed the tests. `filters` is not NULL. */
bool call_filters_pass(const struct call_filters *filters, const struct sample *sample,
		       const struct sample_context *context);

/* Whether the sample's stack is to be shown. */
bool call_filters_want_stack(const struct call_filters *filters, const struct sample *sample,
			     const struct sample_context *context);
