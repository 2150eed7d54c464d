#include "capture/probe_pins.h"

#include "capture/capture_internal.h"
#include "decode/record.h"

#include <errno.h>

static bool plan_has_user_probes(const struct producer_plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->defs[i].has_files)
			return true;
	return false;
}

int probe_pin_open(struct capture *capture, const struct producer_target *target)
{
	struct event_tag tag = { HELD_INHERITED_PIN, .cpu = -1, .tid = target->tid, .generation = 1 };
	struct keeper_event request = event_request_dummy(target->tid);
	enum keeper_step step;
	int result;

	if (!target->inherit || !capture_is_starting(capture) || !plan_has_user_probes(capture->plan))
		return 0;
	request.attr.disabled = 1;
	request.attr.inherit = 1;
	request.attr.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
	result = event_table_open(&capture->events, &request, tag, &step);
	if (result != -EINVAL)
		return result;
	request.attr.inherit = 0;
	tag.role = HELD_PIN;
	return event_table_open(&capture->events, &request, tag, &step);
}

bool probe_pins_miss(const struct capture *capture, const struct record *fork)
{
	/* Threads share their breakpoints, so those of a pinned process are safe whoever starts them. */
	int32_t process = fork->task.pid == fork->task.ppid ? fork->task.pid : 0;
	bool has_pins = false;

	EVENT_TABLE_FOR_EACH(event, &capture->events) {
		if (event->tag.role == HELD_INHERITED_PIN ||
		    (event->tag.role == HELD_PIN &&
		     (event->tag.tid == fork->task.ptid || event->tag.tid == process)))
			return false;
		has_pins |= event->tag.role == HELD_PIN;
	}
	return has_pins;
}
