#include "session/build.h"

#include "base/clock.h"
#include "durable/durable.h"
#include "producer/hwtrace/aux_capture.h"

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

/* Returns 1, or 0 where the session was never finished. */
static int state_recover(struct engine *engine, int fd, struct error *error)
{
	const struct engine_state *state;
	const struct event_def *defs;
	const char *expanded;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return 0;
	if (durable_attach(fd, (size_t)status.st_size, &engine->durable) < 0)
		return error_set(error, ERROR_INTERNAL, "its shared state is damaged");
	state = engine->state = durable_part(engine->durable, sizeof(*state));
	if (!state || !state->ready)
		return 0;
	engine->event_count = state->event_count;
	engine->given = durable_part(engine->durable, state->given_size);
	expanded = durable_part(engine->durable, state->expanded_size);
	defs = durable_part(engine->durable, state->event_count * sizeof(*defs));
	engine->defs = calloc(state->event_count, sizeof(*defs));
	if (!engine->given || !expanded || !defs || !engine->defs)
		return error_no_memory(error);
	memcpy(engine->defs, defs, state->event_count * sizeof(*defs));
	if (stages_load_spec(engine, expanded, error) < 0 ||
	    stages_load_events(engine, &state->sampling, error) < 0)
		return -1;
	if (stages_durable_size(engine, state) != (size_t)status.st_size)
		return error_set(error, ERROR_INTERNAL, "its shared state was laid out by another version");
	return 1;
}

static int events_recover(struct engine *engine, struct keeper_item *items, size_t count)
{
	struct engine_control *control = engine_change(engine);
	struct cpu_set cpus = { 0 };
	int result = 0;

	for (size_t i = 0; i < count && result == 0; i++) {
		if (items[i].fd >= 0 && items[i].tag.words[0] >= HELD_AUX)
			result = aux_capture_adopt(engine->aux, &items[i]);
		else if (items[i].fd >= 0)
			result = capture_adopt(engine->capture, &items[i]);
		items[i].fd = -1;
	}
	if (result < 0 || capture_index(engine->capture) < 0 || engine_feed_rings(engine) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < capture_ring_count(engine->capture); i++)
		cpu_set_add(&cpus, capture_ring_at(engine->capture, i)->cpu);
	budget_charge(engine->host->budget, &engine->charge,
		      (struct charge){ engine_memory(engine, &cpus), engine_descriptors(engine) }, NULL);

	/* Whoever has gone may have its pid used again. */
	for (size_t i = 0; i < ENGINE_OWN_MAX; i++)
		if (control->own[i].until == UINT64_MAX && kill(control->own[i].pid, 0) < 0 && errno == ESRCH)
			control->own[i].until = clock_now();
	engine_add_own(engine, getpid());
	if (engine->aux && control->armed != ARMED_YES)
		aux_capture_switch(engine->aux, false);
	drain_commit(engine->drain);
	return 0;
}

int engine_recover(const struct engine_host *host, struct keeper_item *items, size_t count,
		   struct engine **engine, struct error *error)
{
	int state_fd = item_take(items, count, HELD_STATE),
	    backlog_fd = item_take(items, count, HELD_BACKLOG);
	struct engine *self = engine_new(host, items[0].session);
	int result = self ? state_recover(self, state_fd, error) : error_no_memory(error);

	if (result > 0 && (stages_load_target(self, &self->state->wide, error) < 0 ||
			   stages_build(self, backlog_fd, error) < 0))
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
		engine_free(self, true);
		self = NULL;
	}
	*engine = self;
	return MIN(result, 0);
}
