#include "producer/perf/capture_internal.h"

#include "base/log.h"
#include "catalog/kernel_filter.h"
#include "proto/quantity.h"
#include "proto/spec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <time.h>

/* A wake-up costs as much as several hundred events do. */
#define WATERMARK_MAX (2U << 20)

static int held_open(struct capture *capture, struct keeper_event *request, struct held_tag tag,
		     enum keeper_step *step)
{
	struct keeper_item item;
	int result;

	tag.generation = capture->state->generations[tag.cpu + 1] + 1;
	request->session = capture->plan.session;
	request->cpu = tag.cpu;
	memcpy(&request->tag, &tag, sizeof(tag));
	*step = KEEPER_STEP_OPEN;
	result = keeper_open_event(request, &item, step);
	if (result < 0)
		return result;
	*step = KEEPER_STEP_MAP;
	return capture_hold(capture, &item);
}

static struct keeper_event dummy_request(pid_t pid)
{
	return (struct keeper_event){
		.attr = { .type = PERF_TYPE_SOFTWARE,
			  .size = sizeof(struct perf_event_attr),
			  .config = PERF_COUNT_SW_DUMMY,
			  .exclude_kernel = 1,
			  .exclude_hv = 1,
			  .use_clockid = 1,
			  .clockid = CLOCK_MONOTONIC },
		.pid = pid,
		.cgroup_fd = -1,
	};
}

/* The session's own dummy events fail for the reasons that its first event would. */
static int dummy_explain(const struct capture *capture, int code, struct error *error)
{
	return catalog_explain_open(&capture->plan.defs[0], code, error);
}

static int ring_explain(const struct capture *capture, const struct cpu_set *cpus, int code,
			struct error *error)
{
	uint64_t bytes = 0;

	for (int kind = 0; kind < RING_KINDS; kind++)
		bytes += capture->plan.ring_bytes[kind] * (uint64_t)cpu_set_count(cpus);
	if (code == -EPERM)
		return error_set(
			error, ERROR_LIMIT,
			"cannot map %s of rings: the locked-memory limit is %s; pass a smaller -m or raise "
			"LimitMEMLOCK (ulimit -l)",
			size_text(bytes).text, size_text(capture->plan.locked_limit).text);
	return error_set(error, ERROR_SYSTEM, "cannot map %s of rings: %s; pass a smaller -m",
			 size_text(bytes).text, strerror(-code));
}

static int ring_open(struct capture *capture, int cpu, enum ring_kind kind, enum keeper_step *step)
{
	struct keeper_event request = dummy_request(KEEPER_PID_SELF);
	uint64_t size = capture->plan.ring_bytes[kind];

	if (!size || capture->by_cpu[cpu][kind])
		return 0;
	request.ring_bytes = size;
	request.attr.disabled = 1;
	request.attr.write_backward = kind == RING_RECORDER;
	request.attr.watermark = 1;
	if (kind == RING_RECORDER)
		request.attr.wakeup_watermark = (uint32_t)size;
	else if (kind == RING_SIDE_BAND && capture->plan.eager_side_band)
		request.attr.wakeup_watermark = 1;
	else
		request.attr.wakeup_watermark = (uint32_t)MIN(size / 8, WATERMARK_MAX);
	return held_open(capture, &request,
			 (struct held_tag){ .role = HELD_RING, .ring_kind = kind, .cpu = cpu }, step);
}

/* Comes before the CPU's other events, so that it dies if any of them does. */
static int watch_open(struct capture *capture, int cpu, enum keeper_step *step)
{
	struct keeper_event request = dummy_request(-1);

	/* An event on a thread is the thread's, and survives. */
	if (capture->plan.spec->pid_count || capture->plan.spec->tid_count)
		return 0;
	request.attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	return held_open(capture, &request, (struct held_tag){ .role = HELD_WATCH, .cpu = cpu }, step);
}

static bool cpu_is_sampled(const struct capture *capture, int cpu)
{
	return !capture->plan.spec->has_cpus || cpu_set_has(&capture->plan.spec->cpus, cpu);
}

int capture_open_rings(struct capture *capture, struct cpu_set *cpus, struct error *error)
{
	struct cpu_set opened = { 0 };

	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		enum keeper_step step = KEEPER_STEP_OPEN;
		int result = watch_open(capture, cpu, &step);

		for (int kind = 0; kind < RING_KINDS && result == 0; kind++)
			if (kind == RING_SIDE_BAND || cpu_is_sampled(capture, cpu))
				result = ring_open(capture, cpu, kind, &step);
		if (result == 0)
			cpu_set_add(&opened, cpu);
		else if (step == KEEPER_STEP_MAP)
			return ring_explain(capture, cpus, result, error);
		else if (result != -ENODEV)
			return dummy_explain(capture, result, error);
	}
	*cpus = opened;
	return 0;
}

/* Opens one event on one CPU, as the last entry of the table. With RING_KINDS it has no ring. */
static int event_open(struct capture *capture, const struct capture_target *target,
		      struct keeper_event *request, struct held_tag tag, enum keeper_step *step)
{
	int result, fd;

	tag.role = HELD_EVENT;
	tag.root = target->root;
	tag.newborn = target->newborn;
	tag.member = request->group_handle != 0;
	request->pid = target->tid;
	request->cgroup_fd = target->cgroup_fd;
	request->attr.inherit = target->inherit;
	request->attr.write_backward = tag.ring_kind == RING_RECORDER;
	/* Until it has a ring, what it sees would vanish uncounted. A group's member is held back by its
	 * leader. Were it disabled itself, the kernel would leave it out when it checks that the group fits
	 * the PMU. The side-band has nothing to miss yet, and enabling it later would race with forks. */
	request->attr.disabled = !tag.member && tag.event != SIDE_BAND_EVENT;
	result = held_open(capture, request, tag, step);
	if (result < 0)
		return result;
	*step = KEEPER_STEP_OPEN;
	fd = capture->held[capture->held_count - 1].fd;
	if (tag.ring_kind != RING_KINDS &&
	    ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, capture->by_cpu[tag.cpu][tag.ring_kind]->fd) < 0)
		return -errno;
	return 0;
}

/* Enables the entries of the table from `first` on, once each group among them is whole. */
static int events_enable(const struct capture *capture, size_t first)
{
	for (size_t i = first; i < capture->held_count; i++)
		if (!capture->held[i].tag.member && ioctl(capture->held[i].fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
			return -errno;
	return 0;
}

/* Looks among the entries from `first` on, which are for one CPU. Where the leader of `def` does not exist on
 * that CPU, the first event from the same braces that does stands in. Returns 0 where `def` leads. */
static uint32_t leader_handle(const struct capture *capture, size_t first, const struct event_def *def)
{
	uint32_t handle = 0;

	for (size_t i = capture->held_count; def->leader >= 0 && i-- > first;) {
		const struct held *held = &capture->held[i];

		if (held->tag.event == (uint32_t)def->leader)
			return held->handle;
		if (held->tag.event < def->group_start)
			break;
		handle = held->handle;
	}
	return handle;
}

static bool def_is_aux(const struct capture_plan *plan, const struct event_def *def)
{
	return (def->leader >= 0 ? &plan->defs[def->leader] : def)->kind == EVENT_AUX;
}

/* A counter that follows a thread is opened once for all CPUs. */
static bool def_roams(const struct capture_plan *plan, const struct event_def *def,
		      const struct capture_target *target)
{
	return plan->spec->count && target->tid > 0 && !plan->spec->has_cpus &&
	       !(def->leader >= 0 ? &plan->defs[def->leader] : def)->has_cpus;
}

static int cgroup_explain(struct error *error)
{
	return error_set(
		error, ERROR_NO_TARGET,
		"the kernel's perf events do not know this cgroup: it is gone, or no controller has been enabled since boot (write +pids to the top cgroup.subtree_control)");
}

/* Whether the session can go on without `def`, which failed to open with `code`: a glob has named it, the
 * fault is the event's and no lack of resources, and the glob has another event left. */
static bool def_is_dispensable(const struct capture *capture, const struct event_def *def, int code)
{
	const struct capture_plan *plan = &capture->plan;
	bool starting = !capture->state->generations[0], leads = def->grouped && def->leader < 0;

	if (!def->glob || !starting || leads ||
	    (code != -EPERM && code != -EACCES && code != -EINVAL && code != -EOPNOTSUPP && code != -ENOENT &&
	     code != -ENODEV && code != -ENOSYS && code != -EBUSY))
		return false;
	for (const struct event_def *other = plan->defs; other < plan->defs + plan->count; other++)
		if (other != def && other->glob == def->glob && !other->refusal)
			return true;
	return false;
}

/* Opens the session's events for one ring. Returns 1, or 0 where the thread or the CPU is gone. */
static int events_open(struct capture *capture, const struct capture_target *target, int cpu,
		       enum ring_kind kind, bool enabled, struct error *error)
{
	const struct capture_plan *plan = &capture->plan;
	size_t first = capture->held_count;
	int result;

	for (uint32_t i = 0; i < plan->count; i++) {
		struct event_def *def = &plan->defs[i];
		const char *typed = plan->spec->events[def->origin].filter;
		char filter[KERNEL_FILTER_MAX];
		struct keeper_event request = { .attr = def->attr, .filter = typed ? filter : NULL };
		struct held_tag tag = { .ring_kind = kind, .event = i, .cpu = cpu };
		size_t opened = capture->held_count;
		enum keeper_step step;

		if (def->refusal || def_is_aux(plan, def) || def_roams(plan, def, target) != (cpu < 0) ||
		    (cpu >= 0 && def->has_cpus && !cpu_set_has(&def->cpus, cpu)) ||
		    (kind == RING_SAMPLES && !plan->drained[i]))
			continue;
		if (typed && kernel_filter_translate(plan->events[i], typed, filter, error) < 0)
			return -1;
		request.group_handle = leader_handle(capture, first, def);
		request.attr.enable_on_exec = plan->spec->on_exec && !capture->state->generations[0];
		result = event_open(capture, target, &request, tag, &step);
		/* AMD samples precisely with IBS, which cannot leave out guests. Nobody has asked it to. */
		if (result == -EINVAL && def->attr.precise_ip && def->attr.exclude_guest &&
		    !def->chose_guest) {
			request.attr.exclude_guest = 0;
			result = event_open(capture, target, &request, tag, &step);
		}
		if (result < 0 && step == KEEPER_STEP_FILTER)
			return kernel_filter_explain(plan->events[i], typed, result, error);
		if (result == -ESRCH)
			return 0;
		if (result == -ENOENT && target->cgroup_fd >= 0 &&
		    (def->tracepoint[0] || def->kind == EVENT_SOFTWARE))
			return cgroup_explain(error);
		if (result < 0 && (capture->held_count > opened || !def_is_dispensable(capture, def, result)))
			return catalog_explain_open(def, result, error);
		if (result < 0) {
			def->refusal = result;
			log_session(LOG_WARNING, plan->spec->name, CATALOG_SKIPPED_FORMAT, def->name,
				    strerror(-result));
		}
	}
	result = enabled ? events_enable(capture, first) : 0;
	return result < 0 ? dummy_explain(capture, result, error) : 1;
}

int capture_open_side_band(struct capture *capture, const struct capture_target *target,
			   const struct cpu_set *cpus, struct error *error)
{
	for (int cpu = -1;
	     capture->plan.ring_bytes[RING_SIDE_BAND] && (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		struct keeper_event request = { .attr = capture->plan.side_band->attr };
		struct held_tag tag = { .ring_kind = RING_SIDE_BAND, .event = SIDE_BAND_EVENT, .cpu = cpu };
		enum keeper_step step;
		int result = event_open(capture, target, &request, tag, &step);

		if (result == -ESRCH)
			return 0;
		if (result == -ENOENT && target->cgroup_fd >= 0)
			return cgroup_explain(error);
		if (result < 0)
			return dummy_explain(capture, result, error);
	}
	return 1;
}

int capture_open_events(struct capture *capture, const struct capture_target *target,
			const struct cpu_set *cpus, bool enabled, struct error *error)
{
	const struct capture_plan *plan = &capture->plan;
	int result = 1;

	if (plan->spec->count && !capture->state->generations[0])
		result = events_open(capture, target, -1, RING_KINDS, enabled, error);
	for (int cpu = -1; result > 0 && (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		if (!cpu_is_sampled(capture, cpu))
			continue;
		if (plan->spec->count)
			result = events_open(capture, target, cpu, RING_KINDS, enabled, error);
		if (result > 0 && plan->ring_bytes[RING_RECORDER])
			result = events_open(capture, target, cpu, RING_RECORDER, enabled, error);
		if (result > 0 && plan->ring_bytes[RING_SAMPLES])
			result = events_open(capture, target, cpu, RING_SAMPLES, enabled, error);
	}
	return result;
}
