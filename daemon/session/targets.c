#include "session/targets.h"

#include "base/clock.h"
#include "enrich/cgroups.h"
#include "host/cgroup_watch.h"
#include "host/cpus.h"
#include "host/threads.h"
#include "producer/hwtrace/aux_capture.h"
#include "producer/perf/counters.h"
#include "producer/perf/switching.h"
#include "session/thread_targets.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* An event on a thread may be opened on a CPU that is offline, and is then ready when that comes back. */
static int cpus_wanted(const struct engine *engine, struct cpu_set *cpus, struct error *error)
{
	int result = engine_follows_threads(engine) ? host_cpus_present(cpus) : host_cpus_online(cpus);

	if (result < 0)
		return error_set(error, ERROR_SYSTEM, "cannot read the list of CPUs from /sys: %s",
				 strerror(-result));
	return 0;
}

int attach_check(const struct engine *engine, struct cpu_set *cpus, struct error *error)
{
	const struct spec *spec = engine->spec;
	struct cpu_set present;

	if (threads_check_spec(spec, error) < 0 || cpus_wanted(engine, cpus, error) < 0)
		return -1;
	if (!spec->has_cpus || host_cpus_present(&present) < 0)
		return 0;
	for (int cpu = -1; (cpu = cpu_set_next(&spec->cpus, cpu)) >= 0;)
		if (!cpu_set_has(&present, cpu))
			return error_set(error, ERROR_NO_TARGET,
					 "this host has no CPU %d; it has %d, which lscpu lists", cpu,
					 cpu_set_count(&present));
	return 0;
}

/* Charges for opening the events on `targets` more threads, or on one cgroup, and for rings on `all`. */
static int attach_charge(struct engine *engine, const struct cpu_set *all, const struct cpu_set *cpus,
			 size_t targets, struct error *error)
{
	const struct spec *spec = engine->spec;
	uint64_t per_cpu = 0, per_target = 0, descriptors = engine_descriptors(engine);

	for (size_t i = 0; i < engine->event_count; i++)
		per_cpu += MAX((uint64_t)spec->recorder + engine->drained[i], 1);
	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;)
		per_target += 1 + (!spec->has_cpus || cpu_set_has(&spec->cpus, cpu) ? per_cpu : 0);
	if (spec->count && engine_follows_threads(engine) && !spec->has_cpus)
		per_target = (uint64_t)cpu_set_count(cpus) + per_cpu;
	descriptors += targets * per_target + (RING_KINDS + 1) * (uint64_t)cpu_set_count(cpus);
	return budget_charge(engine->host->budget, &engine->charge,
			     (struct charge){ engine_memory(engine, all), descriptors }, error);
}

static int rings_open(struct engine *engine, struct cpu_set *cpus, struct error *error)
{
	if (capture_open_rings(engine->capture, cpus, error) == 0)
		return 0;
	engine->rings_refused = error->code == ERROR_LIMIT;
	return -1;
}

struct attachment {
	struct engine *engine;
	struct cpu_set all;  /* the CPUs that should have events */
	struct cpu_set cpus; /* those that get them now */
	bool first, enabled;
	int32_t spared[4];
	bool has_rings;
};

/* Returns 1, 0 where the thread has exited, or -1. */
static int target_open(struct attachment *attachment, const struct capture_target *target,
		       struct error *error)
{
	struct engine *engine = attachment->engine;
	int result = capture_open_side_band(engine->capture, target, &attachment->cpus, error);

	if (result > 0)
		result = capture_open_events(engine->capture, target, &attachment->cpus, attachment->enabled,
					     error);
	if (result > 0 && engine->aux)
		result = aux_capture_open_target(engine->aux, target, &attachment->cpus, attachment->enabled,
						 error);
	return result;
}

static int threads_prepare(void *context, size_t count, struct error *error)
{
	struct attachment *attachment = context;
	struct engine *engine = attachment->engine;

	if (attach_charge(engine, &attachment->all, &attachment->cpus, count, error) < 0 ||
	    (!attachment->has_rings && rings_open(engine, &attachment->cpus, error) < 0))
		return -1;
	attachment->has_rings = true;
	return 0;
}

static int threads_attach(struct attachment *attachment, struct error *error)
{
	struct engine *engine = attachment->engine;
	struct thread_attachment threads = {
		engine, &attachment->cpus, attachment->spared, attachment->first, threads_prepare, attachment
	};

	if (attach_threads(&threads, error) < 0)
		return -1;
	if (attachment->enabled && !switching_run(switching_prepare(engine), engine, true))
		switching_report_unsure(engine);
	return 0;
}

/* `cgroup_fd` is -1 for whole CPUs. */
static int cpus_attach(struct attachment *attachment, int cgroup_fd, struct error *error)
{
	struct engine *engine = attachment->engine;
	struct capture_target target = { -1, cgroup_fd, false, 0 };
	struct threads running = { 0 };

	if (attach_charge(engine, &attachment->all, &attachment->cpus, 1, error) < 0 ||
	    rings_open(engine, &attachment->cpus, error) < 0 || target_open(attachment, &target, error) < 0)
		return -1;
	/* A task that this misses is looked up when it is first seen. */
	if (cgroup_fd >= 0 && !engine->spec->count)
		threads_of_cgroup(cgroup_fd, &running);
	else if (attachment->first && !engine->spec->count)
		threads_of_host(&running);
	for (size_t i = 0; i < running.count; i++)
		attach_learn_thread(engine, &running.items[i]);
	threads_release(&running);
	return 0;
}

static bool engine_follows_cgroup(const struct engine *engine)
{
	return (engine->spec->cgroup || engine->spec->unit) &&
	       !(engine->cgroup_target && cgroup_watch_is_wide(engine->cgroup_target));
}

/* Returns the descriptor of the cgroup, or a negative number while there is none. */
static int cgroup_find(struct engine *engine, uint64_t *id)
{
	int fd = engine->cgroup_target ? cgroup_watch_find(engine->cgroup_target, id) : -1;

	if (fd >= 0 && engine->pipeline.cgroups)
		cgroups_add(engine->pipeline.cgroups, *id, cgroup_watch_path(engine->cgroup_target));
	return fd;
}

static void counter_retire(void *context, size_t event, int fd)
{
	counters_retire(context, event, fd);
}

/* Commits the new events if `result` is 0, and closes whichever are not needed. */
static int attach_conclude(struct attachment *attachment, int result, struct error *error)
{
	struct engine *engine = attachment->engine;

	if (result == 0)
		capture_keep(engine->capture, &attachment->cpus, engine->counters ? counter_retire : NULL,
			     engine->counters);
	drain_commit(engine->drain);
	if ((capture_abandon(engine->capture) | engine_feed_rings(engine)) < 0 && result == 0)
		result = error_no_memory(error);
	budget_charge(engine->host->budget, &engine->charge,
		      (struct charge){ engine->charge.memory, engine_descriptors(engine) }, NULL);
	return result;
}

/* The kernel checks events and filters only as they are opened. While a unit is not running, the keeper
 * stands in for it, so that a faulty spec is refused now rather than when nobody is looking. */
static int unit_rehearse(struct attachment *attachment, struct error *error)
{
	struct engine *engine = attachment->engine;
	struct capture_target target = { KEEPER_PID_SELF, -1, false, 0 };

	if (attach_charge(engine, &attachment->all, &attachment->cpus, 1, error) < 0 ||
	    rings_open(engine, &attachment->cpus, error) < 0 || target_open(attachment, &target, error) < 0)
		return -1;
	if (engine->aux)
		aux_capture_close(engine->aux, &attachment->cpus);
	attachment->cpus = (struct cpu_set){ 0 };
	return 0;
}

int attach_first(struct engine *engine, pid_t client_pid, struct error *error)
{
	struct attachment attachment = { engine, .first = true,
					 .spared = { getpid(), engine->host->keeper_pid, client_pid } };
	int result, cgroup_fd;

	if (cpus_wanted(engine, &attachment.all, error) < 0)
		return -1;
	attachment.cpus = attachment.all;
	if (engine_follows_threads(engine)) {
		result = threads_attach(&attachment, error);
	} else if (!engine_follows_cgroup(engine)) {
		result = cpus_attach(&attachment, -1, error);
	} else if ((cgroup_fd = cgroup_find(engine, &engine_change(engine)->cgroup_id)) >= 0) {
		result = cpus_attach(&attachment, cgroup_fd, error);
		close(cgroup_fd);
	} else {
		result = unit_rehearse(&attachment, error);
	}
	return attach_conclude(&attachment, result, error);
}

static void gaps_add(struct attachment *attachment, bool new_cgroup, uint64_t at)
{
	struct gap gap = { LOSS_TARGET, -1, 0, clock_now(), at };
	const struct spec *spec = attachment->engine->spec;

	if (new_cgroup) {
		drain_add_gap(attachment->engine->drain, &gap);
		return;
	}
	gap.where = LOSS_OFFLINE;
	gap.side_band_too = true;
	while ((gap.cpu = cpu_set_next(&attachment->cpus, gap.cpu)) >= 0) {
		if (!spec->has_cpus || cpu_set_has(&spec->cpus, gap.cpu))
			drain_add_gap(attachment->engine->drain, &gap);
		else
			pipeline_lost_side_band(&attachment->engine->pipeline, at, at);
	}
}

int attach_again(struct engine *engine, struct error *error)
{
	struct attachment attachment = { engine, .enabled = engine->state->control.armed == ARMED_YES,
					 .spared = { getpid(), engine->host->keeper_pid } };
	uint64_t cgroup_id = engine->state->control.cgroup_id, at = clock_now();
	struct cpu_set working = { 0 }, online;
	int cgroup_fd = -1, result = 0;
	bool new_cgroup;

	if (cpus_wanted(engine, &attachment.all, error) < 0)
		return -1;
	if (host_cpus_online(&online) < 0)
		online = attachment.all;
	if (engine->cgroup_target && cgroup_watch_is_wide(engine->cgroup_target))
		cgroup_watch_look(engine->cgroup_target);
	if (engine_follows_cgroup(engine) && (cgroup_fd = cgroup_find(engine, &cgroup_id)) < 0)
		return 0;
	new_cgroup = cgroup_id != engine->state->control.cgroup_id;
	if (!new_cgroup) {
		working = online;
		capture_working_cpus(engine->capture, &working);
	}
	for (int cpu = -1; (cpu = cpu_set_next(&online, cpu)) >= 0;)
		if (!cpu_set_has(&working, cpu))
			cpu_set_add(&attachment.cpus, cpu);
	if (cpu_set_count(&attachment.cpus)) {
		if (engine->aux)
			aux_capture_close(engine->aux, &attachment.cpus);
		result = engine_follows_threads(engine) ? threads_attach(&attachment, error)
							: cpus_attach(&attachment, cgroup_fd, error);
		if (result == 0) {
			engine_change(engine)->cgroup_id = cgroup_id;
			gaps_add(&attachment, new_cgroup, at);
		}
		result = attach_conclude(&attachment, result, error);
	}
	if (cgroup_fd >= 0)
		close(cgroup_fd);
	return result;
}
