#include "capture/capture_internal.h"

#include "capture/probe_pins.h"
#include "proto/spec.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <time.h>

/* A wake-up costs as much as several hundred events do. */
#define WATERMARK_MAX (2U << 20)
#define WATERMARK_COPIES UINT64_C(100)
#define SLOW_FREQUENCY 250 /* up to this, half a ring is time enough for the reader to come */

static int candidate_open(struct capture *capture, struct keeper_event *request, struct event_tag tag,
			  enum keeper_step *step)
{
	tag.generation = capture->state->generations[tag.cpu + 1] + !capture->plan->adds_files;
	return event_table_open(&capture->events, request, tag, step);
}

/* Users know nothing of dummy events. The error names their first event, which would fail in the same way. */
static int dummy_explain(const struct capture *capture, int code, struct error *error)
{
	return catalog_explain_open(&capture->plan->defs[0], code, error);
}

static int ring_explain(const struct capture *capture, const struct cpu_set *cpus, int code,
			struct error *error)
{
	uint64_t bytes = 0;

	for (int kind = 0; kind < RING_KINDS; kind++)
		bytes += capture->setup.ring_bytes[kind] * (uint64_t)cpu_set_count(cpus);
	if (code == -EPERM)
		return error_set(
			error, ERROR_LIMIT,
			"cannot map %s of rings: the locked-memory limit is %s; pass a smaller -m or raise "
			"LimitMEMLOCK (ulimit -l)",
			size_text(bytes).text, size_text(capture->setup.locked_limit).text);
	return error_set(error, ERROR_SYSTEM, "cannot map %s of rings: %s; pass a smaller -m",
			 size_text(bytes).text, strerror(-code));
}

/* The kernel wakes the reader each time that it has written so much, also if all of it has been read. A few
 * copies of stacks would do that more often than the session looks by itself. */
static uint32_t watermark_of(const struct producer_plan *plan, enum ring_kind kind, uint64_t size)
{
	uint64_t bytes = MIN(size / 8, WATERMARK_MAX);

	for (size_t i = 0; kind == RING_SAMPLES && i < plan->count; i++)
		if (plan->defs[i].attr.freq && plan->defs[i].attr.sample_freq <= SLOW_FREQUENCY)
			bytes = MAX(bytes, WATERMARK_COPIES * plan->defs[i].attr.sample_stack_user);
	return (uint32_t)MIN(bytes, size / 2);
}

static int ring_open(struct capture *capture, int cpu, enum ring_kind kind, enum keeper_step *step)
{
	struct keeper_event request = event_request_dummy(KEEPER_PID_SELF);
	uint64_t size = capture->setup.ring_bytes[kind];
	int result;

	if (!size || capture->by_cpu[cpu][kind])
		return 0;
	request.ring_bytes = size;
	request.attr.disabled = 1;
	/* The kernel lets an event write only into a ring that has its clock. */
	request.attr.use_clockid = 1;
	request.attr.clockid = CLOCK_MONOTONIC;
	request.attr.write_backward = kind == RING_RECORDER;
	request.attr.watermark = 1;
	if (kind == RING_RECORDER)
		request.attr.wakeup_watermark = (uint32_t)size;
	else if (kind == RING_SIDE_BAND && capture->setup.eager_side_band)
		request.attr.wakeup_watermark = 1;
	else
		request.attr.wakeup_watermark = watermark_of(capture->plan, kind, size);
	result = candidate_open(capture, &request,
				(struct event_tag){ .role = HELD_RING, .ring_kind = kind, .cpu = cpu }, step);
	if (result < 0)
		return result;
	*step = KEEPER_STEP_MAP;
	return capture_map_ring(capture);
}

/* Opens the event by which `capture_working_cpus` finds out that the CPU has been offline. It is opened
 * before the CPU's other events, so none of them can be stopped while it lives. */
static int watch_open(struct capture *capture, int cpu, enum keeper_step *step)
{
	struct keeper_event request = event_request_dummy(-1);

	/* Events on threads survive a CPU's going offline. */
	if ((capture->plan->spec->pid_count || capture->plan->spec->tid_count) &&
	    !capture->plan->has_cpu_events)
		return 0;
	request.attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	return candidate_open(capture, &request, (struct event_tag){ .role = HELD_WATCH, .cpu = cpu }, step);
}

int capture_open_rings(struct capture *capture, struct cpu_set *cpus, struct error *error)
{
	const struct spec *spec = capture->plan->spec;
	struct cpu_set opened = { 0 };

	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		enum keeper_step step = KEEPER_STEP_OPEN;
		int result = watch_open(capture, cpu, &step);

		for (int kind = 0; kind < RING_KINDS && result == 0; kind++)
			if (kind == RING_SIDE_BAND || !spec->has_cpus || cpu_set_has(&spec->cpus, cpu))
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

int capture_open_event(struct capture *capture, const struct producer_target *target,
		       struct keeper_event *request, struct event_tag tag, enum keeper_step *step)
{
	int result;

	tag.role = HELD_EVENT;
	tag.tid = target->tid > 0 ? target->tid : 0;
	tag.may_have_copies = target->may_have_copies;
	event_request_aim(request, target);
	request->attr.write_backward = tag.ring_kind == RING_RECORDER;
	/* An event must not run before it has its ring, or its samples would vanish uncounted. */
	request->attr.disabled = tag.switched;
	result = candidate_open(capture, request, tag, step);
	if (result < 0 || tag.ring_kind == RING_KINDS)
		return result;
	*step = KEEPER_STEP_OPEN;
	return ioctl(event_table_last(&capture->events)->fd, PERF_EVENT_IOC_SET_OUTPUT,
		     capture->by_cpu[tag.cpu][tag.ring_kind]->fd) < 0
		       ? -errno
		       : 0;
}

int capture_explain_cgroup(struct error *error)
{
	return error_set(
		error, ERROR_NO_TARGET,
		"the kernel's perf events do not know this cgroup: it is gone, or no controller has been enabled since boot (write +pids to the top cgroup.subtree_control)");
}

int capture_open_side_band(struct capture *capture, const struct producer_target *target,
			   const struct cpu_set *cpus, struct error *error)
{
	int result = 0;

	if (capture->plan->adds_files)
		return 1;
	for (int cpu = -1; result == 0 && capture->setup.ring_bytes[RING_SIDE_BAND] &&
			   (cpu = cpu_set_next(cpus, cpu)) >= 0;) {
		struct keeper_event request = { .attr = capture->setup.side_band->attr };
		struct event_tag tag = { .ring_kind = RING_SIDE_BAND, .event = SIDE_BAND_EVENT, .cpu = cpu };
		enum keeper_step step;

		/* It is not `switched`: it has nothing to miss yet, and enabling it later would race with
		 * forks. */
		result = capture_open_event(capture, target, &request, tag, &step);
	}
	if (result == 0)
		result = probe_pin_open(capture, target);
	if (result == -ESRCH)
		return 0;
	if (result == -ENOENT && target->cgroup_fd >= 0)
		return capture_explain_cgroup(error);
	return result < 0 ? dummy_explain(capture, result, error) : 1;
}
