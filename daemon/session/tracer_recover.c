#include "session/tracer_internal.h"

#include "base/clock.h"
#include "durable/durable.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

static int item_take(struct keeper_item *items, size_t count, enum held_role role)
{
	for (size_t i = 0; i < count; i++) {
		int fd = items[i].fd;

		if (items[i].tag.words[0] == role) {
			items[i].fd = -1;
			return fd;
		}
	}
	return -1;
}

/* Returns 1, or 0 if the last worker died before it had opened the session. */
static int state_recover(struct tracer *tracer, int fd, struct error *error)
{
	const struct tracer_state *state;
	struct event_def *defs;
	const char *expanded;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return 0;
	if (durable_attach(fd, (size_t)status.st_size, &tracer->durable) == 0)
		tracer->state = durable_part(tracer->durable, DURABLE_SESSION, sizeof(*state));
	state = tracer->state;
	if (!state)
		return error_set(error, ERROR_INTERNAL,
				 "its shared state is damaged, or was laid out by another version");
	if (!state->ready)
		return 0;
	tracer->event_count = state->event_count;
	tracer->given = durable_part(tracer->durable, DURABLE_SPEC_GIVEN, state->given_size);
	expanded = durable_part(tracer->durable, DURABLE_SPEC_EXPANDED, state->expanded_size);
	defs = durable_part(tracer->durable, DURABLE_EVENT_DEFS, state->event_count * sizeof(*defs));
	tracer->defs = calloc(state->event_count, sizeof(*defs));
	if (!tracer->given || !expanded || !defs || !tracer->defs)
		return error_no_memory(error);
	tracer->kept_defs = defs;
	if (state->kernel_refusal[0])
		error_set(&tracer->kernel_refusal, ERROR_UNSUPPORTED, "%s", state->kernel_refusal);
	memcpy(tracer->defs, defs, state->event_count * sizeof(*defs));
	if (tracer_load_spec(tracer, expanded, error) < 0 ||
	    tracer_load_events(tracer, &state->sampling, error) < 0)
		return -1;
	if (tracer_durable_size(tracer, state) != (size_t)status.st_size)
		return error_set(error, ERROR_INTERNAL, "its shared state was laid out by another version");
	return 1;
}

static int events_recover(struct tracer *tracer, struct keeper_item *items, size_t count)
{
	struct tracer_control *control = tracer_change(tracer);
	struct cpu_set cpus = { 0 };

	if (producers_adopt(&tracer->producers, items, count, control->armed != ARMED_YES) < 0 ||
	    capture_close_stale(tracer->capture) < 0 || drain_follow(tracer->drain, tracer->capture) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < capture_ring_count(tracer->capture); i++)
		cpu_set_add(&cpus, capture_ring_at(tracer->capture, i)->cpu);
	budget_charge(
		tracer->host->budget, &tracer->charge,
		(struct charge){ tracer_memory(tracer, tracer->state, &cpus), tracer_descriptors(tracer) },
		NULL);

	/* Stop leaving out the pids of processes that have exited, such as the last worker: they can be
	 * reused. */
	for (size_t i = 0; i < TRACER_OWN_MAX; i++)
		if (control->own[i].until == UINT64_MAX && kill(control->own[i].pid, 0) < 0 && errno == ESRCH)
			control->own[i].until = clock_now();
	tracer_add_own(tracer, getpid());
	drain_commit(tracer->drain);
	return 0;
}

int tracer_recover(const struct session_host *host, struct keeper_item *items, size_t count,
		   struct tracer **tracer, struct error *error)
{
	int state_fd = item_take(items, count, HELD_STATE),
	    backlog_fd = item_take(items, count, HELD_BACKLOG);
	struct tracer *self = tracer_new(host, items[0].session);
	int result = self ? state_recover(self, state_fd, error) : error_no_memory(error);

	if (result > 0 && (tracer_load_target(self, &self->state->wide, error) < 0 ||
			   tracer_build(self, backlog_fd, error) < 0))
		result = -1;
	if (result > 0 && events_recover(self, items, count) < 0)
		result = error_no_memory(error);
	for (size_t i = 0; i < count; i++)
		if (items[i].fd >= 0)
			close(items[i].fd);
	if (state_fd >= 0)
		close(state_fd);
	if (backlog_fd >= 0)
		close(backlog_fd);
	if (result <= 0) {
		tracer_free(self, true);
		self = NULL;
	}
	*tracer = self;
	return MIN(result, 0);
}
