/* Steers the programs that count for pairs and metrics, and asks them for the spans that are still open. */
#include "producer/bpf/syscalls_internal.h"

#include "analyze/kernel/source.h"
#include "base/clock.h"
#include "decode/sample.h"
#include "producer/bpf/unfinished.h"
#include "proto/spec.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Spans past their timeout are looked for no more often than this, since each search visits every task. */
#define EXPIRY_INTERVAL_MIN (100 * NS_PER_MS)

struct keeper_programs tallies_programs(const struct producer_plan *plan)
{
	const struct tally_session *tables = kernel_tables(plan->pipeline->analysis);
	struct keeper_programs programs = { .counting = plan->spec->count,
					    .rule_count = tables ? (uint8_t)tables->rule_count : 0 };

	for (size_t i = 0; tables && i < TALLY_SOURCES; i++)
		programs.sources |= (tables->sources[i].rules || tables->sources[i].has_pair) << i;
	for (size_t i = 0; i < plan->count; i++)
		programs.sources |= (plan->defs[i].kind == EVENT_SYSCALL) << TALLY_CALL;
	programs.off_cpu_has_stack = tables && tables->sources[TALLY_OFF_CPU].has_stack;
	programs.waiting_max = tables ? (uint32_t)tables->waiting_max : 0;
	return programs;
}

/* Returns 1, 0 at the end, or a negative errno. */
static int bytes_read(int fd, void *to, size_t size)
{
	while (size) {
		ssize_t got = read(fd, to, size);

		if (got == 0)
			return 0;
		/* EAGAIN says that the iterator has passed many tasks without yielding anything. */
		if (got < 0 && errno != EAGAIN && errno != EINTR)
			return -errno;
		to = (char *)to + MAX(got, 0);
		size -= (size_t)MAX(got, 0);
	}
	return 1;
}

/* `chain` has the kernel's frames from its second word on. */
static void span_feed(const struct syscalls *self, const struct tally_open_span *open, const uint64_t *chain,
		      const unsigned char *stack)
{
	struct analysis *analysis = self->plan->pipeline->analysis;
	const struct traced_event *start =
		open->span.source < TALLY_SOURCES ? kernel_span_event(analysis, open->span.source) : NULL;
	struct traced_event event;
	struct sample sample = {
		.event = &event,
		.misc = PERF_RECORD_MISC_KERNEL,
		.pid = (int32_t)open->span.facts.words[TALLY_WORD_PID],
		.tid = (int32_t)open->span.facts.words[TALLY_WORD_TID],
		.time = self->shared->tally.listed_at,
		.raw = { (const unsigned char *)&open->span, sizeof(open->span) },
	};

	if (!start)
		return;
	event = *start;
	event.attr.sample_type = open->kernel_size ? PERF_SAMPLE_CALLCHAIN : 0;
	if (open->kernel_size)
		sample.callchain =
			(struct bytes){ (const unsigned char *)chain, sizeof(*chain) + open->kernel_size };
	if (open->stack_size >= sizeof(struct syscall_stack))
		unfinished_add_stack(&sample, &event, (struct bytes){ stack, open->stack_size });
	kernel_take_span(analysis, &sample);
}

static void spans_list(const struct syscalls *self, uint64_t ts, bool expires)
{
	struct pipeline *pipeline = self->plan->pipeline;
	uint64_t chain[1 + TALLY_KERNEL_FRAMES] = { PERF_CONTEXT_KERNEL };
	unsigned char *stack = malloc(SYSCALL_ITEM_MAX);
	int fd = stack ? keeper_open_part(self->plan->session, KEEPER_PART_OPEN_SPANS) : -ENOMEM;
	int result = fd < 0 ? fd : 1;
	struct tally_open_span open;
	char reason[128];

	self->shared->unfinished_stack_bytes =
		self->shared->tally.sources[TALLY_CALL_SPAN].has_stack || self->programs.off_cpu_has_stack
			? SYSCALL_ITEM_MAX
			: 0;
	self->shared->tally.listed_at = self->shared->tally.oldest_open = ts;
	self->shared->tally.expires = expires;
	while (result > 0 && (result = bytes_read(fd, &open, sizeof(open))) > 0 &&
	       open.kernel_size <= sizeof(chain) - sizeof(*chain) &&
	       (result = bytes_read(fd, chain + 1, open.kernel_size)) > 0 &&
	       open.stack_size <= SYSCALL_ITEM_MAX && (result = bytes_read(fd, stack, open.stack_size)) > 0)
		span_feed(self, &open, chain, stack);
	if (result < 0) {
		snprintf(reason, sizeof(reason), "not all unfinished spans could be listed: %s",
			 strerror(-result));
		pipeline_lost(pipeline,
			      &(struct loss){ LOSS_KERNEL, LOST_UNKNOWN, -1, ts, .reason = reason });
	}
	if (fd >= 0)
		close(fd);
	free(stack);
}

void tallies_expire(const struct syscalls *self, uint64_t now)
{
	const struct tally_session *tally = &self->shared->tally;
	uint64_t timeout_ns = UINT64_MAX;

	for (size_t i = 0; i < TALLY_SOURCES; i++)
		if (tally->sources[i].has_pair && tally_sources[i]->lists_open)
			timeout_ns = MIN(timeout_ns, tally->sources[i].timeout_ns);
	if (timeout_ns != UINT64_MAX && self->shared->enabled &&
	    now >= tally->listed_at + EXPIRY_INTERVAL_MIN &&
	    now > MAX(tally->oldest_open, tally->enabled_at) + timeout_ns)
		spans_list(self, now, true);
}

void tallies_write_unfinished(const struct syscalls *self)
{
	if (!self->plan->ended_in_pause && kernel_shows_open_spans(self->plan->pipeline->analysis))
		spans_list(self, self->shared->ended_at, false);
}
