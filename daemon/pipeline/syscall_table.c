#include "pipeline/syscall_table.h"

#include "analyze/analysis.h"
#include "analyze/call_filter.h"
#include "analyze/kernel/kernel.h"
#include "decode/syscall/numbers.h"
#include "decode/tracepoint/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/utsname.h>

/* `wanted` has an entry for each row of the table of calls, with the session's part filled in. */
static void entries_fill(struct syscall_call *entries, const struct call_number *numbers,
			 const struct syscall_call *wanted)
{
	for (size_t i = 0; i < SYSCALL_NUMBERS; i++) {
		const struct syscall_call *own = numbers[i].call ? &wanted[numbers[i].call - calls] : NULL;

		if (own && !own->outputs)
			continue;
		entries[i] = numbers[i].entry;
		if (!own)
			continue;
		entries[i].outputs = own->outputs;
		entries[i].event = own->event;
		entries[i].filter = own->filter;
		entries[i].rules = own->rules;
	}
}

/* The kernel must not count a call that the daemon's half of the filter would drop, nor keep one from a pair
 * or a metric. The daemon thins those. */
static uint8_t thinning_flag(const struct pipeline *pipeline, const struct traced_event *event)
{
	return pipeline->thinning && call_filters_are_exact(pipeline->filters, event->index) &&
			       !(pipeline->analysis && analysis_uses(pipeline->analysis, event)) &&
			       !pipeline->quiet && !event->hidden
		       ? SYSCALL_OUTPUT_THINNED
		       : 0;
}

int syscall_table_fill(const struct producer_plan *plan, const uint8_t *outputs,
		       struct syscall_session *session)
{
	const struct call_filters *filters = plan->pipeline->filters;
	struct call_number *numbers = calloc(SYSCALL_NUMBERS, sizeof(*numbers));
	struct syscall_call *wanted = calloc(call_count, sizeof(*wanted));
	int result = numbers && wanted ? 0 : -ENOMEM;
	struct utsname host;

	uname(&host);
	for (uint32_t i = 0; i < plan->count && result == 0; i++) {
		uint16_t filter = call_filters_first_test(filters, i);

		session->stack_filters[i] = call_filters_first_stack_test(filters, i);
		if (plan->defs[i].kind == EVENT_SYSCALL && filter != SYSCALL_FILTER_REJECT)
			wanted[plan_call(plan->events[i]->plan) - calls] = (struct syscall_call){
				.outputs = outputs[i] ? outputs[i] |
								thinning_flag(plan->pipeline, plan->events[i])
						      : 0,
				.event = (uint16_t)i,
				.filter = filter,
				.rules = kernel_call_rules(plan->pipeline->analysis, i)
			};
	}
	for (enum syscall_abi abi = 0; abi < SYSCALL_ABIS && result == 0; abi++) {
		result = call_numbers(host.machine, abi, numbers);
		if (result == 0)
			entries_fill(session->calls[abi], numbers, wanted);
	}
	call_filters_copy_tests(filters, session->tests);
	free(numbers);
	free(wanted);
	return result;
}

bool syscall_table_filter_is_exact(const struct producer_plan *plan, uint32_t event)
{
	return call_filters_are_exact(plan->pipeline->filters, event);
}
