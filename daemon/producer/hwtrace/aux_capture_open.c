/* Opening, adopting and closing the events of a hardware trace. */
#include "producer/hwtrace/aux_capture_internal.h"

#include "base/clock.h"
#include "producer/hwtrace/address_filter.h"
#include "producer/hwtrace/switch_log.h"
#include "proto/quantity.h"
#include "proto/spec.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define RING_BYTES (256U << 10)
#define AREA_DEFAULT (4U << 20)
#define AREA_DEFAULT_IN_ALL (64U << 20)
#define DECODER_BYTES (1U << 20)
#define OPEN_INHERITED 2

/* The config of an Intel PT event is its control register. */
#define PT_CONFIG_TSC (1ULL << 10)
#define PT_CONFIG_MTC_PERIOD(config) ((config) >> 14 & 15)

/* The words of a keeper tag. */
enum {
	TAG_ROLE,
	TAG_EVENT,
	TAG_CPU,
	TAG_AREA_PAGES
};

static uint64_t area_size(const struct spec *spec)
{
	uint64_t size = (uint64_t)getpagesize();

	if (!spec->aux_bytes)
		while (size < AREA_DEFAULT && 2 * size * (uint64_t)get_nprocs_conf() <= AREA_DEFAULT_IN_ALL)
			size *= 2;
	while (size < spec->aux_bytes)
		size *= 2;
	return size;
}

uint64_t aux_capture_locked_size(const struct spec *spec)
{
	return (uint64_t)getpagesize() + RING_BYTES + area_size(spec);
}

/* An area's worth waits for the decoder, and a snapshot is copied twice on its way there. */
uint64_t aux_capture_memory_size(const struct spec *spec)
{
	return 2 * area_size(spec) + 4ULL * AUX_SWITCHES_KEPT * SWITCH_LOG_SWITCH_BYTES + DECODER_BYTES;
}

static struct pt_setup host_setup(uint64_t config)
{
	struct pt_setup setup = { .mtc_period = PT_CONFIG_MTC_PERIOD(config) };
#ifdef __x86_64__
	unsigned int a = 0, b = 0, c = 0, d = 0;

	if (__get_cpuid(1, &a, &b, &c, &d)) {
		setup.family = (uint16_t)((a >> 8 & 15) + (a >> 20 & 255));
		setup.model = (uint8_t)((a >> 4 & 15) | (a >> 12 & 0xf0));
		setup.stepping = a & 15;
	}
	if (__get_cpuid(0x15, &a, &b, &c, &d)) {
		setup.tsc_per_ctc_denominator = a;
		setup.tsc_per_ctc_numerator = b;
	}
	/* The base frequency in MHz, on a bus of 100. */
	if (__get_cpuid(0x16, &a, &b, &c, &d))
		setup.nominal_ratio = (uint8_t)((a & 0xffff) / 100);
#endif
	return setup;
}

static bool is_member(const struct aux_capture *aux, uint32_t event)
{
	return aux->plan.defs[event].leader == (int32_t)aux->leader;
}

static int check_plan(const struct aux_capture *aux, struct error *error)
{
	const struct event_def *leader = &aux->plan.defs[aux->leader];

	for (uint32_t i = 0; i < aux->plan.count; i++) {
		const struct event_def *def = &aux->plan.defs[i];

		if (def->kind == EVENT_AUX && (def != leader || def->leader >= 0))
			return error_set(
				error, ERROR_PARAMS,
				"a session has room for one hardware trace, which leads any group it is in; start another for %s",
				def->name);
		if (is_member(aux, i) && aux->plan.spec->recorder)
			return error_set(
				error, ERROR_PARAMS,
				"a recorder cannot have %s in the group of %s; name it outside the braces",
				def->name, leader->name);
	}
	if (!aux_sink_decodes(aux->trace))
		return 0;
	if (leader->chose_mode && !leader->attr.exclude_kernel)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s would trace the kernel, whose code is not decoded; use intel_pt//u",
				 leader->name);
	if (!(leader->attr.config & PT_CONFIG_TSC))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s has no times, which it takes to tell a CPU's threads apart; leave out tsc=0",
			leader->name);
	return 0;
}

int aux_capture_new(const struct capture_plan *plan, struct aux_capture **aux, struct error *error)
{
	struct aux_capture *made;
	uint32_t leader = 0;
	const char *name;

	while (leader < plan->count && plan->defs[leader].kind != EVENT_AUX)
		leader++;
	*aux = NULL;
	if (leader == plan->count)
		return 0;
	made = calloc(1, sizeof(*made));
	if (!made)
		return error_no_memory(error);
	name = plan->defs[leader].name;
	(void)snprintf(made->trace, sizeof(made->trace), "%.*s", (int)strcspn(name, "/"), name);
	pthread_mutex_init(&made->lock, NULL);
	made->plan = *plan;
	made->leader = leader;
	made->running = switch_log_new(AUX_SWITCHES_KEPT);
	made->setup = (struct aux_setup){
		made->trace,   plan->events[leader], host_setup(plan->defs[leader].attr.config),
		made->running, aux_capture_time_of,  &made->clock
	};
	if (!plan->spec->recorder)
		made->sink = aux_sink_new(&made->setup);
	if (!made->running || (!plan->spec->recorder && !made->sink) ? error_no_memory(error)
								     : check_plan(made, error)) {
		aux_capture_free(made);
		return -1;
	}
	*aux = made;
	return 0;
}

void aux_capture_free(struct aux_capture *aux)
{
	if (!aux)
		return;
	for (size_t i = 0; i < aux->cpu_count; i++)
		aux_ring_free(aux->cpus[i].ring);
	for (size_t i = 0; i < aux->event_count; i++)
		close(aux->events[i].fd);
	if (aux->sink)
		aux->sink->free(aux->sink);
	switch_log_free(aux->running);
	pthread_mutex_destroy(&aux->lock);
	free(aux->filter);
	free(aux->cpus);
	free(aux->events);
	free(aux);
}

static const struct aux_cpu *find_cpu(const struct aux_capture *aux, int cpu)
{
	for (size_t i = 0; i < aux->cpu_count; i++)
		if (aux->cpus[i].ring->cpu == cpu)
			return &aux->cpus[i];
	return NULL;
}

static int map_cpu(struct aux_capture *aux, const struct keeper_item *item)
{
	struct aux_cpu *cpus = reallocarray(aux->cpus, aux->cpu_count + 1, sizeof(*cpus));
	int result;

	if (!cpus)
		return -ENOMEM;
	aux->cpus = cpus;
	cpus[aux->cpu_count] = (struct aux_cpu){ .fd = item->fd, .base = aux->next_base };
	result = aux_ring_map(item->fd, (int)item->tag.words[TAG_CPU], RING_BYTES,
			      (uint64_t)item->tag.words[TAG_AREA_PAGES] * (uint64_t)getpagesize(),
			      aux->plan.spec->recorder, &cpus[aux->cpu_count].ring);
	aux->cpu_count += !result;
	return result;
}

/* Takes over the descriptor, also when it fails. */
static int hold(struct aux_capture *aux, const struct keeper_item *item)
{
	struct aux_event event = { item->handle, item->tag.words[TAG_EVENT], item->fd,
				   (int)item->tag.words[TAG_CPU] };
	struct aux_event *events;

	ioctl(item->fd, PERF_EVENT_IOC_ID, &event.id);
	pthread_mutex_lock(&aux->lock);
	events = reallocarray(aux->events, aux->event_count + 1, sizeof(event));
	if (events) {
		aux->events = events;
		events[aux->event_count++] = event;
	}
	pthread_mutex_unlock(&aux->lock);
	if (!events) {
		close(item->fd);
		return -ENOMEM;
	}
	return item->tag.words[TAG_AREA_PAGES] ? map_cpu(aux, item) : 0;
}

int aux_capture_adopt(struct aux_capture *aux, const struct keeper_item *item)
{
	if (item->tag.words[TAG_EVENT] >= aux->plan.count && item->tag.words[TAG_EVENT] != AUX_SWITCH_EVENT) {
		close(item->fd);
		return -EBADMSG;
	}
	/* What the last worker had taken from the areas and not yet written is gone. */
	aux->was_adopted = true;
	aux->adopted = clock_now();
	aux->enabled = true;
	return hold(aux, item);
}

static struct keeper_event make_request(const struct aux_capture *aux, const struct capture_target *target,
					uint32_t event, int cpu)
{
	const struct spec *spec = aux->plan.spec;
	const struct event_def *def = &aux->plan.defs[event];
	struct keeper_event request = {
		.session = aux->plan.session,
		.tag.words = { [TAG_ROLE] = HELD_AUX, [TAG_EVENT] = event, [TAG_CPU] = (uint32_t)cpu },
		.attr = def->attr,
		.pid = target->tid,
		.cpu = cpu,
		.cgroup_fd = target->cgroup_fd,
		.filter = event == aux->leader ? aux->filter : NULL,
	};
	const bool decodes = aux_sink_decodes(aux->trace);

	request.attr.inherit = target->inherit;
	/* Only times that a decoder converts need the default clock. */
	request.attr.use_clockid = !decodes;
	request.attr.clockid = decodes ? 0 : CLOCK_MONOTONIC;
	request.attr.disabled = event == aux->leader;
	if (event != aux->leader)
		return request;
	request.attr.enable_on_exec = spec->on_exec && target->tid > 0;
	request.attr.exclude_kernel |= decodes;
	if (!find_cpu(aux, cpu)) {
		request.ring_bytes = RING_BYTES;
		request.aux_bytes = area_size(spec);
		request.aux_overwrite = spec->recorder;
		/* Trace shows only when this much has piled up, or its thread leaves the CPU. */
		request.attr.aux_watermark = (uint32_t)MAX(request.aux_bytes / 16, (uint64_t)getpagesize());
		request.tag.words[TAG_AREA_PAGES] = (uint32_t)(request.aux_bytes / (uint64_t)getpagesize());
	}
	return request;
}

static struct keeper_event make_switch_request(const struct aux_capture *aux,
					       const struct capture_target *target, int cpu)
{
	return (struct keeper_event){
		.session = aux->plan.session,
		.tag.words = { [TAG_ROLE] = HELD_AUX,
			       [TAG_EVENT] = AUX_SWITCH_EVENT,
			       [TAG_CPU] = (uint32_t)cpu },
		.attr = { .type = PERF_TYPE_SOFTWARE,
			  .size = sizeof(struct perf_event_attr),
			  .config = PERF_COUNT_SW_DUMMY,
			  .sample_type = aux->setup.event->attr.sample_type,
			  .sample_id_all = 1,
			  .context_switch = 1,
			  .inherit = target->inherit,
			  .exclude_kernel = 1,
			  .exclude_hv = 1 },
		.pid = target->tid,
		.cpu = cpu,
		.cgroup_fd = target->cgroup_fd,
	};
}

/* Returns 1, 0 where the thread has exited, or OPEN_INHERITED. */
static int open_event(struct aux_capture *aux, const struct capture_target *target,
		      const struct keeper_event *request, struct error *error)
{
	const uint32_t index = request->tag.words[TAG_EVENT],
		       event = index == AUX_SWITCH_EVENT ? aux->leader : index;
	enum keeper_step step = KEEPER_STEP_OPEN;
	struct keeper_item item;
	int result = keeper_open_event(request, &item, &step);

	if (result == -ESRCH && step == KEEPER_STEP_OPEN)
		return 0;
	/* The kernel allows a thread one trace on each CPU. */
	if (result == -EBUSY && step == KEEPER_STEP_OPEN && index == aux->leader && target->newborn)
		return OPEN_INHERITED;
	if (result < 0 && step == KEEPER_STEP_FILTER)
		return error_set(
			error, ERROR_PARAMS,
			"the kernel refused the filter \"%s\" for %s: %s; address filters need a process as the target, and the processor has room for only a few",
			request->filter, aux->plan.defs[event].name, strerror(-result));
	if (result < 0 && step == KEEPER_STEP_OPEN)
		return catalog_explain_open(&aux->plan.defs[event], result, error);
	if (!result)
		result = hold(aux, &item);
	if (result < 0)
		return error_set(
			error, result == -EPERM ? ERROR_LIMIT : ERROR_SYSTEM,
			"cannot map an AUX area of %s on each CPU: %s; ask for a smaller one, or raise LimitMEMLOCK (ulimit -l)",
			size_text(area_size(aux->plan.spec)).text, strerror(-result));
	if (!request->ring_bytes &&
	    ioctl(item.fd, PERF_EVENT_IOC_SET_OUTPUT, find_cpu(aux, request->cpu)->fd) < 0)
		return catalog_explain_open(&aux->plan.defs[event], -errno, error);
	return 1;
}

static int open_group(struct aux_capture *aux, const struct capture_target *target, int cpu, bool enabled,
		      struct error *error)
{
	const size_t first = aux->event_count;
	struct keeper_event request;
	int result = 1;
	bool inherited;

	for (uint32_t i = aux->leader; i < aux->plan.count && result > 0; i++) {
		const struct event_def *def = &aux->plan.defs[i];

		if ((i != aux->leader && !is_member(aux, i)) ||
		    (def->has_cpus && !cpu_set_has(&def->cpus, cpu)))
			continue;
		request = make_request(aux, target, i, cpu);
		request.group_handle = i == aux->leader ? 0 : aux->events[first].handle;
		result = open_event(aux, target, &request, error);
		if (result == OPEN_INHERITED)
			break;
	}
	inherited = result == OPEN_INHERITED;
	/* A thread may have inherited the trace and not this event. Switches that are told twice do no harm.
	 */
	if (result > 0 && aux_sink_decodes(aux->trace)) {
		request = make_switch_request(aux, target, cpu);
		result = open_event(aux, target, &request, error);
	}
	if (result <= 0 || inherited)
		return MIN(result, 1);
	if (aux_sink_decodes(aux->trace) &&
	    !perf_clock_read(&aux->clock, find_cpu(aux, cpu)->ring->ring.page))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"the kernel does not trust this machine's time stamp counter, so the times of %s cannot be converted",
			aux->plan.defs[aux->leader].name);
	if (enabled && ioctl(aux->events[first].fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
		return catalog_explain_open(&aux->plan.defs[aux->leader], -errno, error);
	return 1;
}

int aux_capture_open_target(struct aux_capture *aux, const struct capture_target *target,
			    const struct cpu_set *cpus, bool enabled, struct error *error)
{
	const struct event_def *def = &aux->plan.defs[aux->leader];
	const struct spec *spec = aux->plan.spec;
	const char *filter = spec->events[def->origin].filter;
	int result = 1;

	if (filter && !aux->filter && address_filter_resolve(filter, &aux->filter, error) < 0)
		return -1;
	pthread_mutex_lock(&aux->lock);
	aux->enabled = enabled || spec->on_exec;
	pthread_mutex_unlock(&aux->lock);
	for (int cpu = -1; result > 0 && (cpu = cpu_set_next(cpus, cpu)) >= 0;)
		if ((!spec->has_cpus || cpu_set_has(&spec->cpus, cpu)) &&
		    (!def->has_cpus || cpu_set_has(&def->cpus, cpu)))
			result = open_group(aux, target, cpu, enabled, error);
	return result;
}

void aux_capture_close(struct aux_capture *aux, const struct cpu_set *cpus)
{
	size_t kept = 0;

	for (size_t i = 0; i < aux->cpu_count; i++) {
		struct aux_ring *ring = aux->cpus[i].ring;

		if (!cpu_set_has(cpus, ring->cpu)) {
			aux->cpus[kept++] = aux->cpus[i];
			continue;
		}
		aux->next_base = MAX(aux->next_base, aux->cpus[i].base + ring->area_tail + ring->area_size);
		aux_ring_free(ring);
	}
	aux->cpu_count = kept;
	kept = 0;
	pthread_mutex_lock(&aux->lock);
	for (size_t i = 0; i < aux->event_count; i++) {
		const struct aux_event *event = &aux->events[i];

		if (!cpu_set_has(cpus, event->cpu)) {
			aux->events[kept++] = *event;
			continue;
		}
		ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
		close(event->fd);
		keeper_release(aux->plan.session, event->handle);
	}
	aux->event_count = kept;
	pthread_mutex_unlock(&aux->lock);
}

size_t aux_capture_descriptors(const struct aux_capture *aux)
{
	return aux->event_count;
}

void aux_capture_control(const struct aux_capture *aux, int cpu, bool enable)
{
	for (size_t i = 0; i < aux->event_count; i++)
		if (aux->events[i].event == aux->leader && (cpu < 0 || aux->events[i].cpu == cpu))
			ioctl(aux->events[i].fd, enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void aux_capture_switch(struct aux_capture *aux, bool enabled)
{
	pthread_mutex_lock(&aux->lock);
	aux->enabled = enabled;
	aux_capture_control(aux, -1, enabled);
	pthread_mutex_unlock(&aux->lock);
}
