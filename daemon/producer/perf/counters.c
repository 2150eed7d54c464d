#include "producer/perf/counters.h"

#include "durable/durable.h"
#include "proto/spec.h"
#include "stream/encode/encode.h"
#include "stream/output.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As read(2) gives it. */
struct reading {
	uint64_t value, enabled, running;
};

struct counter_state {
	struct reading retired, written;
	uint64_t total; /* the sum of the scaled intervals */
};

struct counters_state {
	uint64_t interval_start;
	struct counter_state counters[];
};

DURABLE_LAYOUT(DURABLE_COUNTERS, struct counters_state);
DURABLE_LAYOUT(DURABLE_SYSCALL_COUNTERS, struct counters_state);

struct counter {
	struct reading sum;
	const struct event_def *def;
	bool claimed, multiplexes;
	uint32_t copies; /* how many descriptors are enabled for the same time of a task, one on each CPU */
	double scale;
	char unit[sizeof(((struct event_def *)0)->unit)];
};

struct counters {
	struct durable *durable;
	struct counters_state *state;
	size_t count;
	struct counter counters[];
};

size_t counters_durable_size(size_t event_count)
{
	return sizeof(struct counters_state) + event_count * sizeof(struct counter_state);
}

static bool event_follows_tasks(const struct spec *spec, const struct event_def *def)
{
	return (spec->pid_count || spec->tid_count) && !def->cpu_wide;
}

/* A task's event that exists on some CPUs only also stands still while the task runs on the others. Scaling
 * that up would invent counts. */
static bool event_multiplexes(const struct spec *spec, const struct event_def *def)
{
	return (def->kind == EVENT_HARDWARE || def->kind == EVENT_PMU || def->grouped) &&
	       !(event_follows_tasks(spec, def) && (spec->has_cpus || (def->has_cpus && !def->spans_cores)));
}

int counters_new(const struct counters_setup *setup, uint64_t now, struct counters **counters)
{
	const struct spec *spec = setup->spec;
	const struct event_def *defs = setup->defs;
	struct durable *durable = setup->durable;
	size_t count = setup->count;
	struct counters_state *state = durable_part(durable, setup->part, counters_durable_size(count));
	struct counters *self = state ? calloc(1, sizeof(*self) + count * sizeof(self->counters[0])) : NULL;

	if (!self)
		return -ENOMEM;
	*self = (struct counters){ durable, state, count };
	for (size_t i = 0; i < count; i++) {
		bool per_cpu = defs[i].spans_cores && event_follows_tasks(spec, &defs[i]) && !spec->has_cpus;

		self->counters[i].def = &defs[i];
		self->counters[i].claimed = setup->claims(&defs[i]);
		self->counters[i].copies = per_cpu ? (uint32_t)cpu_set_count(&defs[i].cpus) : 1;
		self->counters[i].multiplexes = event_multiplexes(spec, &defs[i]);
		self->counters[i].scale = isfinite(defs[i].scale) && defs[i].scale != 1 ? defs[i].scale : 0;
		memcpy(self->counters[i].unit, defs[i].unit, sizeof(defs[i].unit));
	}
	if (!state->interval_start) {
		durable_touch(durable, state, sizeof(*state));
		state->interval_start = now;
	}
	*counters = self;
	return 0;
}

static void reading_add(struct reading *sum, const struct reading *reading)
{
	sum->value += reading->value;
	sum->enabled += reading->enabled;
	sum->running += reading->running;
}

/* A pinned event that lost its counter reads as empty. */
static void reading_add_descriptor(struct reading *sum, int fd)
{
	struct reading reading;

	if (read(fd, &reading, sizeof(reading)) == sizeof(reading))
		reading_add(sum, &reading);
}

void counters_add(struct counters *counters, size_t event, uint64_t value, uint64_t enabled_ns)
{
	reading_add(&counters->counters[event].sum, &(struct reading){ value, enabled_ns, enabled_ns });
}

void counters_read(void *context, size_t event, int fd)
{
	struct counters *counters = context;

	reading_add_descriptor(&counters->counters[event].sum, fd);
}

void counters_retire(void *context, size_t event, int fd)
{
	struct counters *counters = context;
	struct reading *retired = &counters->state->counters[event].retired;

	durable_touch(counters->durable, retired, sizeof(*retired));
	reading_add_descriptor(retired, fd);
}

static void amount_write(struct json *json, const struct counter *counter, uint64_t count)
{
	double amount = (double)count * counter->scale;
	char text[32];

	if (counter->scale != 0 && isfinite(amount))
		json_raw(json, text, (size_t)snprintf(text, sizeof(text), "%.15g", amount));
	else
		json_unsigned(json, count);
}

static void counter_write(struct json *json, const struct counter *counter, struct counter_state *state)
{
	const struct reading *now = &counter->sum, *before = &state->written;
	/* Sums only grow, unless a descriptor could not be read; then this interval's count is unknown. */
	bool whole = now->value >= before->value && now->enabled >= before->enabled &&
		     now->running >= before->running;
	uint64_t raw = whole ? now->value - before->value : 0, value = raw;
	uint64_t enabled = whole ? (now->enabled - before->enabled) / counter->copies : 0;
	uint64_t running = whole ? now->running - before->running : 0;
	/* Copies are read one after another, so their times differ a little even if none waited for a
	 * counter. */
	uint64_t slack = counter->copies > 1 ? enabled / 100 : 0;
	bool partial = counter->multiplexes && running + slack < enabled;

	if (partial && running)
		value = (uint64_t)((unsigned __int128)raw * enabled / running);
	state->total += value;
	if (whole)
		state->written = *now;
	if (whole && (!partial || running)) {
		json_literal(json, ",\"value\":");
		amount_write(json, counter, value);
	}
	json_literal(json, ",\"total\":");
	amount_write(json, counter, state->total);
	json_literal(json, ",\"raw\":");
	json_unsigned(json, raw);
	json_literal(json, ",\"enabled\":");
	json_unsigned(json, enabled);
	json_literal(json, ",\"running\":");
	json_unsigned(json, running);
	if (partial && running)
		json_literal(json, ",\"scaled\":true");
	else
		json_literal(json, ",\"scaled\":false");
	if (counter->unit[0]) {
		json_literal(json, ",\"unit\":");
		json_string(json, counter->unit, strlen(counter->unit));
	}
}

void counters_write(struct counters *counters, struct traced_event *const *events, struct output *output,
		    struct encoder *encoder, uint64_t now)
{
	struct counters_state *state = counters->state;

	durable_touch(counters->durable, state, counters_durable_size(counters->count));
	for (size_t i = 0; i < counters->count; i++) {
		struct counter *counter = &counters->counters[i];
		struct json *json;

		if (!counter->claimed || counter->def->refusal)
			continue;
		json = output_begin(output, "counter");
		encode_time(encoder, json, now);
		json_literal(json, ",\"event\":");
		json_string(json, events[i]->name, strlen(events[i]->name));
		reading_add(&counter->sum, &state->counters[i].retired);
		counter_write(json, counter, &state->counters[i]);
		counter->sum = (struct reading){ 0 };
		json_literal(json, ",\"interval\":");
		json_unsigned(json, now - state->interval_start);
		output_end(output, events[i]);
	}
	state->interval_start = now;
}
