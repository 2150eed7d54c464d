#include "producer/producers.h"

/* Every kind of producer, in the order in which they open their events. A new kind needs a line here. */
static const struct producer_ops *const kinds[PRODUCERS_MAX + 1] = {
	&perf_producer,
	&hwtrace_producer,
	&syscall_producer,
};

static bool kind_is_needed(const struct producer_ops *ops, const struct event_def *defs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (ops->claims(&defs[i]))
			return true;
	return false;
}

struct producers_needs producers_needs(const struct spec *spec, const struct event_def *defs, size_t count)
{
	struct producers_needs needs = { 0 };

	for (const struct producer_ops *const *kind = kinds; *kind; kind++) {
		struct producer_cost cost;

		if (!kind_is_needed(*kind, defs, count))
			continue;
		cost = (*kind)->cost(spec, count);
		needs.cost.durable += cost.durable;
		needs.cost.shrinking += cost.shrinking;
		needs.cost.kernel += cost.kernel;
		needs.cost.locked_per_cpu += cost.locked_per_cpu;
		needs.cost.reading_per_cpu += cost.reading_per_cpu;
		needs.stacks |= (*kind)->needs_stacks;
	}
	return needs;
}

/* The perf producer claims what no other does. */
static const struct producer_ops *kind_of(const struct event_def *def)
{
	for (const struct producer_ops *const *kind = kinds; *kind; kind++)
		if ((*kind)->claims(def))
			return *kind;
	return &perf_producer;
}

bool producers_use_rings(const struct event_def *def)
{
	return !kind_of(def)->own_buffers;
}

bool producers_open_on_target(const struct event_def *def)
{
	return !kind_of(def)->picks_tasks;
}

int producers_create(struct producers *producers, struct error *error)
{
	struct producer **next = producers->items;

	for (const struct producer_ops *const *kind = kinds; *kind; kind++) {
		if (!kind_is_needed(*kind, producers->plan.defs, producers->plan.count))
			continue;
		if ((*kind)->create(&producers->plan, next++, error) < 0)
			return -1;
		producers->own_buffers |= (*kind)->own_buffers;
		producers->has_drain |= (*kind)->drain != NULL;
		producers->plan.has_cpu_events |= (*kind)->picks_tasks;
		producers->plan.has_target_events |= !(*kind)->picks_tasks;
	}
	return 0;
}

void producers_free(struct producers *producers)
{
	PRODUCERS_FOR_EACH(producer, producers)
		producer->ops->free(producer);
	producers->items[0] = NULL;
}

int producers_open(const struct producers *producers, const struct producer_target *target,
		   const struct cpu_set *cpus, bool enabled, struct error *error)
{
	int result = capture_open_side_band(producers->plan.capture, target, cpus, error);

	PRODUCERS_FOR_EACH(producer, producers)
		if (result > 0)
			result = producer->ops->open(producer, target, cpus, enabled, error);
	return result;
}

void producers_close(const struct producers *producers, const struct cpu_set *cpus)
{
	PRODUCERS_FOR_EACH(producer, producers)
		if (producer->ops->close)
			producer->ops->close(producer, cpus);
}

void producers_keep(const struct producers *producers, const struct cpu_set *cpus)
{
	PRODUCERS_FOR_EACH(producer, producers)
		if (producer->ops->retire)
			producer->ops->retire(producer, cpus);
	capture_keep(producers->plan.capture, cpus);
}

static int item_adopt(const struct producers *producers, const struct keeper_item *item)
{
	PRODUCERS_FOR_EACH(producer, producers)
		if (producer->ops->adopt && producer->ops->role == item->tag.words[0])
			return producer->ops->adopt(producer, item);
	return capture_adopt(producers->plan.capture, item);
}

int producers_adopt(const struct producers *producers, struct keeper_item *items, size_t count, bool disable)
{
	int result = 0;

	for (size_t i = 0; i < count && result == 0; i++) {
		if (items[i].fd >= 0)
			result = item_adopt(producers, &items[i]);
		items[i].fd = -1;
	}
	PRODUCERS_FOR_EACH(producer, producers)
		if (disable && producer->ops->adopt)
			producer->ops->enable(producer, false);
	return result;
}

void producers_enable(const struct producers *producers, bool enabled)
{
	PRODUCERS_FOR_EACH(producer, producers)
		producer->ops->enable(producer, enabled);
}

bool producers_take_restart(const struct producers *producers)
{
	bool restarted = false;

	PRODUCERS_FOR_EACH(producer, producers)
		restarted |= producer->ops->take_restart && producer->ops->take_restart(producer);
	return restarted;
}

void producers_stop(const struct producers *producers)
{
	capture_stop_side_band(producers->plan.capture);
	PRODUCERS_FOR_EACH(producer, producers)
		if (producer->ops->stop)
			producer->ops->stop(producer);
}

bool producers_target_exited(const struct producers *producers)
{
	PRODUCERS_FOR_EACH(producer, producers)
		if (producer->ops->has_tasks && producer->ops->has_tasks(producer))
			return false;
	return capture_threads_exited(producers->plan.capture);
}

bool producers_drain(const struct producers *producers, uint64_t until)
{
	bool more = false;

	PRODUCERS_FOR_EACH(producer, producers)
		more |= producer->ops->drain &&
			producer->ops->drain(producer, producers->plan.pipeline, until);
	return more;
}

void producers_report(const struct producers *producers)
{
	PRODUCERS_FOR_EACH(producer, producers)
		if (producer->ops->report)
			producer->ops->report(producer);
}

size_t producers_descriptors(const struct producers *producers)
{
	size_t count = capture_events(producers->plan.capture)->count;

	PRODUCERS_FOR_EACH(producer, producers)
		count += producer->ops->descriptors ? producer->ops->descriptors(producer) : 0;
	return count;
}
