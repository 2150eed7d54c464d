#include "producer/bpf/syscalls_internal.h"

#include "analyze/kernel/source.h"
#include "base/clock.h"
#include "catalog/call_graph.h"
#include "capture/capture.h"
#include "durable/durable.h"
#include "pipeline/syscall_table.h"
#include "producer/bpf/unfinished.h"
#include "producer/perf/counters.h"
#include "proto/spec.h"
#include "proto/util/array.h"
#include "stream/thinning.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The keeper has one for each of a session's programs, links and maps. */
#define PROGRAM_DESCRIPTORS 40
/* The programs as the kernel keeps them, and its state for a few thousand tasks. */
#define PROGRAM_BYTES (2U << 20)
/* Where the programs put records together. */
#define SCRATCH_BYTES_PER_CPU (128U << 10)
/* Of the stack. On Linux 6.1, a sample with a copy of 0 bytes loses its cgroup, which comes after the copy.
 */
#define LEAST_COPY_BYTES 8

DURABLE_LAYOUT(DURABLE_SYSCALLS, struct syscalls_state, struct syscall_session, struct syscall_record);

_Static_assert(RING_SAMPLES == 0 && RING_RECORDER == 2, "the programs know the rings by these numbers");
_Static_assert(CATALOG_EVENTS_MAX <= SYSCALL_EVENTS, "each event needs a count");

static bool syscalls_claims(const struct event_def *def)
{
	return def->kind == EVENT_SYSCALL || def->in_kernel;
}

static struct producer_cost syscalls_cost(const struct spec *spec, size_t event_count)
{
	return (struct producer_cost){
		.durable = sizeof(struct syscalls_state) +
			   (spec->count ? counters_durable_size(event_count) : unfinished_durable_size()),
		.shrinking = spec->count ? 0 : unfinished_durable_size(),
		.kernel = PROGRAM_BYTES + sizeof(struct syscall_session),
		.locked_per_cpu = SCRATCH_BYTES_PER_CPU + (spec->count ? SYSCALL_EVENTS * sizeof(__u64) : 0),
	};
}

static void shared_unmap(struct syscalls *self)
{
	if (self->shared) {
		munmap(self->shared, sizeof(*self->shared));
		for (size_t i = 0; i < ARRAY_LENGTH(self->infos); i++)
			if (self->infos[i] >= 0)
				close(self->infos[i]);
	}
	kernel_attach(self->plan->pipeline->analysis, NULL, NULL, 0, NULL);
	if (self->tallies)
		munmap(self->tallies, self->count_cpus * self->programs.rule_count * sizeof(*self->tallies));
	self->tallies = NULL;
	if (self->counts)
		munmap((void *)self->counts, self->count_cpus * sizeof(*self->counts));
	self->shared = NULL;
	self->counts = NULL;
}

static void syscalls_free(struct producer *producer)
{
	struct syscalls *self = (struct syscalls *)producer;

	shared_unmap(self);
	free(self->counters);
	free(self);
}

static int plan_check(const struct producer_plan *plan, struct error *error)
{
	for (uint32_t i = 0; i < plan->count && plan->spec->count; i++)
		if (syscalls_claims(&plan->defs[i]) && !syscall_table_filter_is_exact(plan, i))
			return error_set(
				error, ERROR_UNSUPPORTED,
				"cannot count \"%s\" with this filter: calls are counted in the kernel, "
				"which tests only numbers and comm; use a counter metric",
				plan->defs[i].name);
	return 0;
}

static int syscalls_create(const struct producer_plan *plan, struct producer **producer, struct error *error)
{
	struct syscalls_state *state = durable_part(plan->durable, DURABLE_SYSCALLS, sizeof(*state));
	const struct counters_setup counting = {
		plan->spec, plan->defs, plan->count, plan->durable, DURABLE_SYSCALL_COUNTERS, syscalls_claims
	};
	const struct keeper_programs programs = tallies_programs(plan);
	const bool has_calls = programs.sources & 1U << TALLY_CALL;
	struct syscalls *self;

	if (plan_check(plan, error) < 0)
		return -1;
	self = state ? calloc(1, sizeof(*self)) : NULL;
	if (!self ||
	    (plan->spec->count ? counters_new(&counting, clock_now(), &self->counters) < 0
			       : has_calls && !(self->unfinished = unfinished_attach(plan->durable)))) {
		free(self);
		return error_no_memory(error);
	}
	self->producer.ops = &syscall_producer;
	self->plan = plan;
	self->state = state;
	self->programs = programs;
	while (has_calls ? plan->defs[self->first].kind != EVENT_SYSCALL : !plan->defs[self->first].in_kernel)
		self->first++;
	*producer = &self->producer;
	return 0;
}

/* Closes `fd`, because the mapping keeps the map. Returns NULL on failure, with errno set. */
static void *map_share(int fd, size_t size)
{
	void *at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	int code = errno;

	close(fd);
	errno = code;
	return at == MAP_FAILED ? NULL : at;
}

/* Maps one of the arrays that have `size` bytes for each CPU. Returns NULL on failure, with errno set. */
static void *array_share(const struct syscalls *self, enum keeper_part part, size_t size)
{
	int fd = keeper_open_part(self->plan->session, part);

	if (fd >= 0)
		return map_share(fd, self->count_cpus * size);
	errno = -fd;
	return NULL;
}

static int arrays_share(struct syscalls *self)
{
	int cpus = libbpf_num_possible_cpus();

	if (cpus < 0)
		return cpus;
	self->count_cpus = (size_t)cpus;
	if (self->counters && !(self->counts = array_share(self, KEEPER_PART_COUNTS, sizeof(*self->counts))))
		return -errno;
	if (self->programs.rule_count &&
	    !(self->tallies = array_share(self, KEEPER_PART_TALLIES,
					  self->programs.rule_count * sizeof(*self->tallies))))
		return -errno;
	kernel_attach(self->plan->pipeline->analysis, &self->shared->tally, self->tallies, self->count_cpus,
		      &self->state->tallies);
	return 0;
}

static int syscalls_adopt(struct producer *producer, const struct keeper_item *item)
{
	struct syscalls *self = (struct syscalls *)producer;

	self->shared = map_share(item->fd, sizeof(*self->shared));
	if (!self->shared)
		return -errno;
	self->handle = item->handle;
	for (size_t i = 0; i < ARRAY_LENGTH(self->infos); i++)
		self->infos[i] = keeper_open_part(self->plan->session, KEEPER_PART_ENTRY_INFO + i);
	for (size_t i = 0; i < ARRAY_LENGTH(self->infos); i++)
		if (self->infos[i] < 0 && self->infos[i] != -ENOENT)
			return self->infos[i];
	self->thinning_checked = clock_now();
	if (self->shared->enabled)
		self->enabled_since = self->state->counted_at ? self->state->counted_at : clock_now();
	return arrays_share(self);
}

static void syscalls_enable(struct producer *producer, bool enabled)
{
	struct syscalls *self = (struct syscalls *)producer;

	if (!self->shared)
		return;
	if (enabled && !self->shared->enabled)
		self->shared->tally.enabled_at = clock_now();
	__atomic_store_n(&self->shared->enabled, enabled, __ATOMIC_SEQ_CST);
	if (self->enabled_since)
		self->enabled_ns += clock_now() - self->enabled_since;
	self->enabled_since = enabled ? clock_now() : 0;
}

static struct call_graph_pace pace_of(const struct syscalls *self)
{
	const struct producer_plan *plan = self->plan;

	return call_graph_pace(
		plan->spec, &plan->defs[self->first],
		capture_ring_bytes(plan->capture, plan->spec->recorder ? RING_RECORDER : RING_SAMPLES));
}

static int table_fill(const struct syscalls *self)
{
	const struct producer_plan *plan = self->plan;
	struct call_graph_pace pace = pace_of(self);
	uint8_t outputs[CATALOG_EVENTS_MAX];

	self->shared->pace.burst = pace.burst;
	self->shared->pace.interval_ns = pace.interval_ns;
	self->shared->thinning.call_ns = plan->spec->thin ? NS_PER_SECOND / plan->spec->thin : 0;
	self->shared->thinning.burst_ns = THINNING_BURST_NS;
	for (size_t i = 0; i < plan->count; i++)
		outputs[i] = plan->spec->count ? SYSCALL_OUTPUT_COUNT
					       : plan->drained[i] << RING_SAMPLES | plan->spec->recorder
											    << RING_RECORDER;
	if (kernel_tables(plan->pipeline->analysis))
		self->shared->tally = *kernel_tables(plan->pipeline->analysis);
	self->shared->tally.hides_others = plan->spec->readers.count > 0;
	return syscall_table_fill(plan, outputs, self->shared);
}

static int programs_load(struct syscalls *self, struct error *error)
{
	enum keeper_obstacle obstacle;
	struct keeper_item item;
	int result = keeper_load_programs(self->plan->session, (struct keeper_tag){ { HELD_PROGRAMS } },
					  self->programs, &item, &obstacle);

	if (result >= 0)
		result = syscalls_adopt(&self->producer, &item);
	if (result < 0 && kernel_tables(self->plan->pipeline->analysis)) {
		syscalls_explain_tallies(result, obstacle, self->plan->kernel_refusal);
		return syscalls_explain_tallies(result, obstacle, error);
	}
	if (result < 0)
		return syscalls_explain_load(&self->plan->defs[self->first], result, obstacle, error);
	self->losses_checked = self->skips_checked = clock_now();
	return table_fill(self) < 0 ? error_no_memory(error) : 0;
}

/* An output is never disabled: a pause stops the programs instead. */
static int output_open(const struct syscalls *self, struct keeper_event *request, struct event_tag tag,
		       uint32_t output)
{
	static const struct producer_target whole_cpu = { -1, -1 };
	const struct producer_plan *plan = self->plan;
	enum keeper_step step;
	int result;

	if (!capture_has_ring(plan->capture, tag.cpu, tag.ring_kind))
		return 0;
	result = capture_open_event(plan->capture, &whole_cpu, request, tag, &step);
	if (result < 0)
		return result;
	return keeper_set_output(plan->session, (uint32_t)tag.cpu * SYSCALL_OUTPUTS + output,
				 event_table_last(capture_events(plan->capture))->handle);
}

static int call_output_open(const struct syscalls *self, int cpu, enum ring_kind kind, enum syscall_copy copy)
{
	struct keeper_event request = { .attr = self->plan->defs[self->first].attr };

	if (!(self->programs.sources & 1U << TALLY_CALL) ||
	    (copy != SYSCALL_COPY_WHOLE && !pace_of(self).burst))
		return 0;
	/* A sample says how large its copy is, so all outputs are decoded alike. */
	if (copy != SYSCALL_COPY_WHOLE)
		request.attr.sample_stack_user =
			copy == SYSCALL_COPY_BRIEF ? CALL_GRAPH_BRIEF_BYTES : LEAST_COPY_BYTES;
	request.attr.exclude_callchain_user |= copy == SYSCALL_COPY_NONE;
	/* The kernel's part of the stack is always the same way into the BPF program. */
	request.attr.exclude_callchain_kernel = 1;
	return output_open(self, &request,
			   (struct event_tag){ .ring_kind = kind, .event = self->first, .cpu = cpu },
			   SYSCALL_CALL_OUTPUT(kind, copy));
}

/* Its samples are decoded as those of the pair's start, and so have the stack that the spec asks for there.
 */
static int span_output_open(const struct syscalls *self, int cpu, enum tally_source_id source)
{
	const struct traced_event *event = kernel_span_event(self->plan->pipeline->analysis, source);
	struct keeper_event request = { 0 };

	if (!event)
		return 0;
	request.attr = self->plan->defs[event->index].attr;
	request.attr.type = PERF_TYPE_SOFTWARE;
	request.attr.config = PERF_COUNT_SW_BPF_OUTPUT;
	request.attr.exclude_callchain_kernel |= !tally_sources[source]->has_kernel_stack;
	return output_open(self, &request,
			   (struct event_tag){ .ring_kind = capture_tracepoint_ring(self->plan->capture),
					       .event = event->index,
					       .cpu = cpu },
			   SYSCALL_CALL_OUTPUTS + source);
}

static int outputs_open(struct syscalls *self, const struct cpu_set *cpus, struct error *error)
{
	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		int result = 0;

		if (cpu_set_has(&self->opened, cpu))
			continue;
		for (enum syscall_copy copy = 0; copy < SYSCALL_COPIES && result == 0; copy++)
			result = call_output_open(self, cpu, RING_SAMPLES, copy)
					 ?: call_output_open(self, cpu, RING_RECORDER, copy);
		for (enum tally_source_id source = 0; source < TALLY_SOURCES && result == 0; source++)
			result = span_output_open(self, cpu, source);
		/* A CPU that has just gone offline gets its outputs when it is back. */
		if (result < 0 && result != -ENODEV)
			return catalog_explain_open(&self->plan->defs[self->first], result, error);
		cpu_set_add(&self->opened, cpu);
	}
	return 0;
}

/* It is called for each thread of a target, and only the first call has anything to do. */
static int syscalls_open(struct producer *producer, const struct producer_target *target,
			 const struct cpu_set *cpus, bool enabled, struct error *error)
{
	struct syscalls *self = (struct syscalls *)producer;
	const struct producer_plan *plan = self->plan;

	if ((!self->shared && programs_load(self, error) < 0) || outputs_open(self, cpus, error) < 0 ||
	    syscalls_aim(self, target, error) < 0)
		return -1;
	/* The programs themselves wait for a command's exec. */
	if (enabled || (plan->spec->on_exec && capture_is_starting(plan->capture)))
		syscalls_enable(producer, true);
	return 1;
}

/* New outputs take the place of the old in one step, so those stay open until then. */
static void syscalls_close(struct producer *producer, const struct cpu_set *cpus)
{
	(void)cpus;
	((struct syscalls *)producer)->opened = (struct cpu_set){ 0 };
}

static void syscalls_stop(struct producer *producer)
{
	struct syscalls *self = (struct syscalls *)producer;

	if (!self->shared)
		return;
	if (!self->shared->ended_at)
		self->shared->ended_at = clock_now();
	if (self->unfinished)
		unfinished_make(self->unfinished, self->plan, self->shared,
				event_has_frames(&self->plan->defs[self->first].attr));
}

static struct producer_snapshot *syscalls_snapshot(struct producer *producer, uint64_t from, uint64_t until)
{
	return unfinished_snapshot(((struct syscalls *)producer)->unfinished, from, until);
}

static bool syscalls_has_tasks(const struct producer *producer)
{
	const struct syscall_session *shared = ((const struct syscalls *)producer)->shared;

	return shared && __atomic_load_n(&shared->live_tasks, __ATOMIC_RELAXED) > 0;
}

static size_t syscalls_descriptors(const struct producer *producer)
{
	return ((const struct syscalls *)producer)->shared ? PROGRAM_DESCRIPTORS : 0;
}

static void syscalls_report(struct producer *producer)
{
	struct syscalls *self = (struct syscalls *)producer;

	if (self->shared && self->counters)
		syscalls_write_counts(self);
	else if (self->shared)
		tallies_write_unfinished(self);
	/* A recorder that has ended keeps its rings for snapshots, but needs no programs. */
	if (self->shared && self->plan->spec->recorder) {
		shared_unmap(self);
		keeper_release(self->plan->session, self->handle);
	}
}

const struct producer_ops syscall_producer = {
	.role = HELD_PROGRAMS,
	.picks_tasks = true,
	.claims = syscalls_claims,
	.cost = syscalls_cost,
	.create = syscalls_create,
	.free = syscalls_free,
	.open = syscalls_open,
	.enable = syscalls_enable,
	.stop = syscalls_stop,
	.has_tasks = syscalls_has_tasks,
	.close = syscalls_close,
	.adopt = syscalls_adopt,
	.descriptors = syscalls_descriptors,
	.drain = syscalls_drain,
	.report = syscalls_report,
	.snapshot = syscalls_snapshot,
};
