#include "session/targets.h"

#include "base/clock.h"
#include "enrich/cgroups.h"
#include "host/cgroup_watch.h"
#include "host/cpus.h"
#include "host/threads.h"
#include "producer/switching.h"
#include "producer/thread_attach.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* An event on a thread may be opened on a CPU that is offline, and is then ready when that comes back. */
static int cpus_wanted(const struct tracer *tracer, struct cpu_set *cpus, struct error *error)
{
	int result = tracer_follows_threads(tracer) ? host_cpus_present(cpus) : host_cpus_online(cpus);

	if (result < 0)
		return error_set(error, ERROR_SYSTEM, "cannot read the list of CPUs from /sys: %s",
				 strerror(-result));
	return 0;
}

int targets_check(const struct tracer *tracer, struct cpu_set *cpus, struct error *error)
{
	const struct spec *spec = tracer->spec;
	struct cpu_set present;

	if (threads_check_spec(spec, error) < 0 || cpus_wanted(tracer, cpus, error) < 0)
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

/* How many times an event is opened in one place: a user probe once for each of its files. */
static uint64_t def_copies(const struct tracer *tracer, const struct event_def *def)
{
	bool adds_files = tracer->producers.plan.adds_files;
	uint64_t count = !def->has_files && !adds_files;

	for (size_t i = 0; def->has_files && i < PROBED_FILES_MAX; i++)
		count += def->files[i].state == (adds_files ? PROBED_OPENING : PROBED_ACTIVE);
	return count;
}

/* How many descriptors the events on one target take, on these CPUs. */
static uint64_t target_descriptors(const struct tracer *tracer, const struct cpu_set *cpus)
{
	const struct spec *spec = tracer->spec;
	/* The side-band, and the pin of user probes. */
	uint64_t per_cpu = 0,
		 total = (uint64_t)cpu_set_count(cpus) + (tracer->probe_alarms && spec->pid_count);

	for (size_t i = 0; i < tracer->event_count; i++)
		if (producers_open_on_target(&tracer->defs[i]))
			per_cpu += def_copies(tracer, &tracer->defs[i]) *
				   MAX((uint64_t)spec->recorder + tracer->drained[i], 1);
	if (spec->count && tracer_follows_threads(tracer) && !spec->has_cpus)
		return total + per_cpu;
	for (int cpu = -1; (cpu = cpu_set_next(cpus, cpu)) >= 0;)
		total += !spec->has_cpus || cpu_set_has(&spec->cpus, cpu) ? per_cpu : 0;
	return total;
}

struct attachment {
	struct tracer *tracer;
	const struct producers *producers; /* those that open events now */
	struct cpu_set all;		   /* the CPUs that should have events */
	struct cpu_set cpus;		   /* those that get them now */
	bool first;			   /* the session is starting */
	bool enabled;
	int32_t spared[4]; /* see `threads_of_spec` */
	bool has_rings;
};

/* Charges the budget for events on `count` more targets, and opens the rings if that is still to do. */
static int attachment_prepare(void *context, size_t count, struct error *error)
{
	struct attachment *attachment = context;
	struct tracer *tracer = attachment->tracer;
	struct charge charge = { tracer_memory(tracer, tracer->state, &attachment->all),
				 tracer_descriptors(tracer) +
					 count * target_descriptors(tracer, &attachment->cpus) +
					 (RING_KINDS + 1) * (uint64_t)cpu_set_count(&attachment->cpus) };

	if (budget_charge(tracer->host->budget, &tracer->charge, charge, error) < 0)
		return -1;
	if (!attachment->has_rings && capture_open_rings(tracer->capture, &attachment->cpus, error) < 0) {
		tracer->rings_refused = error->code == ERROR_LIMIT;
		return -1;
	}
	attachment->has_rings = true;
	return 0;
}

static int target_open(struct attachment *attachment, struct producer_target target, struct error *error)
{
	if (attachment_prepare(attachment, 1, error) < 0)
		return -1;
	return producers_open(attachment->producers, &target, &attachment->cpus, attachment->enabled, error);
}

static int threads_attach(struct attachment *attachment, struct error *error)
{
	const struct producers *producers = attachment->producers;
	struct thread_attachment threads = { producers,		&attachment->cpus,  attachment->spared,
					     attachment->first, attachment_prepare, attachment };

	if (thread_attach_all(&threads, error) < 0)
		return -1;
	if (attachment->enabled && !switching_run(switching_prepare(producers), producers, true))
		switching_report_unsure(producers);
	return 0;
}

/* `cgroup_fd` is -1 for whole CPUs. */
static int cpus_attach(struct attachment *attachment, int cgroup_fd, struct error *error)
{
	struct tracer *tracer = attachment->tracer;
	struct threads running = { 0 };

	if (target_open(attachment, (struct producer_target){ -1, cgroup_fd }, error) < 0)
		return -1;
	/* A task that this misses is looked up when it is first seen. */
	if ((cgroup_fd >= 0 || attachment->first) && !tracer->spec->count)
		threads_of_cgroup(cgroup_fd, &running);
	for (size_t i = 0; i < running.count; i++)
		thread_attach_learn(&tracer->producers, &running.items[i]);
	threads_release(&running);
	return 0;
}

/* Whether the events are opened on a cgroup. A wide target is traced on whole CPUs, then filtered. */
static bool tracer_follows_cgroup(const struct tracer *tracer)
{
	return (tracer->spec->cgroup || tracer->spec->unit) &&
	       !(tracer->cgroup_target && cgroup_watch_is_wide(tracer->cgroup_target));
}

/* Returns the descriptor of the cgroup, or a negative number while there is none. */
static int cgroup_find(struct tracer *tracer, uint64_t *id)
{
	int fd = tracer->cgroup_target ? cgroup_watch_find(tracer->cgroup_target, id) : -1;

	if (fd >= 0 && tracer->pipeline.cgroups)
		cgroups_add(tracer->pipeline.cgroups, *id, cgroup_watch_path(tracer->cgroup_target));
	return fd;
}

int targets_settle(struct tracer *tracer)
{
	int result;

	drain_commit(tracer->drain);
	result = capture_close_stale(tracer->capture) | drain_follow(tracer->drain, tracer->capture);
	budget_charge(tracer->host->budget, &tracer->charge,
		      (struct charge){ tracer->charge.memory, tracer_descriptors(tracer) }, NULL);
	return result < 0 ? -ENOMEM : 0;
}

/* Commits the new events if `result` is 0, and closes whichever are not needed. */
static int attach_conclude(struct attachment *attachment, int result, struct error *error)
{
	if (result == 0)
		producers_keep(&attachment->tracer->producers, &attachment->cpus);
	return targets_settle(attachment->tracer) < 0 && result == 0 ? error_no_memory(error) : result;
}

/* The kernel checks events and filters only as they are opened. So while a unit is not running, they are
 * opened on the keeper and closed again. A faulty spec is then refused now, and not later when the unit
 * starts. */
static int unit_rehearse(struct attachment *attachment, struct error *error)
{
	if (target_open(attachment, (struct producer_target){ KEEPER_PID_SELF, -1 }, error) < 0)
		return -1;
	producers_close(&attachment->tracer->producers, &attachment->cpus);
	attachment->cpus = (struct cpu_set){ 0 };
	return 0;
}

int targets_open(struct tracer *tracer, pid_t client_pid, struct error *error)
{
	struct attachment attachment = { tracer, &tracer->producers, .first = true,
					 .spared = { getpid(), tracer->host->keeper_pid, client_pid } };
	int result, cgroup_fd;

	tracer->producers.plan.client_pid = client_pid;
	if (cpus_wanted(tracer, &attachment.all, error) < 0)
		return -1;
	attachment.cpus = attachment.all;
	if (tracer_follows_threads(tracer)) {
		result = threads_attach(&attachment, error);
	} else if (!tracer_follows_cgroup(tracer)) {
		result = cpus_attach(&attachment, -1, error);
	} else if ((cgroup_fd = cgroup_find(tracer, &tracer_change(tracer)->cgroup_id)) >= 0) {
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
	const struct spec *spec = attachment->tracer->spec;

	if (new_cgroup) {
		drain_add_gap(attachment->tracer->drain, &gap);
		return;
	}
	gap.where = LOSS_OFFLINE;
	gap.side_band_too = true;
	while ((gap.cpu = cpu_set_next(&attachment->cpus, gap.cpu)) >= 0) {
		if (!spec->has_cpus || cpu_set_has(&spec->cpus, gap.cpu))
			drain_add_gap(attachment->tracer->drain, &gap);
		else
			pipeline_lost_side_band(&attachment->tracer->pipeline, at, at);
	}
}

int targets_reopen(struct tracer *tracer, struct error *error)
{
	struct attachment attachment = { tracer, &tracer->producers,
					 .enabled = tracer->state->control.armed == ARMED_YES,
					 .spared = { getpid(), tracer->host->keeper_pid } };
	uint64_t cgroup_id = tracer->state->control.cgroup_id, at = clock_now();
	struct cpu_set working = { 0 }, online;
	int cgroup_fd = -1, result = 0;
	bool new_cgroup;

	if (cpus_wanted(tracer, &attachment.all, error) < 0)
		return -1;
	if (host_cpus_online(&online) < 0)
		online = attachment.all;
	if (tracer->cgroup_target && cgroup_watch_is_wide(tracer->cgroup_target))
		cgroup_watch_look(tracer->cgroup_target);
	if (tracer_follows_cgroup(tracer) && (cgroup_fd = cgroup_find(tracer, &cgroup_id)) < 0)
		return 0;
	new_cgroup = cgroup_id != tracer->state->control.cgroup_id;
	if (!new_cgroup) {
		working = online;
		capture_working_cpus(tracer->capture, &working);
	}
	for (int cpu = -1; (cpu = cpu_set_next(&online, cpu)) >= 0;)
		if (!cpu_set_has(&working, cpu))
			cpu_set_add(&attachment.cpus, cpu);
	if (cpu_set_count(&attachment.cpus)) {
		producers_close(&tracer->producers, &attachment.cpus);
		result = tracer_follows_threads(tracer) ? threads_attach(&attachment, error)
							: cpus_attach(&attachment, cgroup_fd, error);
		if (result == 0) {
			tracer_change(tracer)->cgroup_id = cgroup_id;
			gaps_add(&attachment, new_cgroup, at);
		}
		result = attach_conclude(&attachment, result, error);
	}
	if (cgroup_fd >= 0)
		close(cgroup_fd);
	return result;
}

int targets_add_files(struct tracer *tracer, int cgroup_fd, struct error *error)
{
	struct producers probes = tracer->producers;
	struct attachment attachment = { tracer, &probes,
					 .enabled = tracer->state->control.armed == ARMED_YES,
					 .spared = { getpid(), tracer->host->keeper_pid },
					 .has_rings = true };
	int result;

	PRODUCERS_FOR_EACH(producer, &tracer->producers)
		if (producer->ops == &perf_producer)
			probes.items[0] = producer;
	probes.items[1] = NULL;
	if (cpus_wanted(tracer, &attachment.all, error) < 0)
		return -1;
	attachment.cpus = attachment.all;
	capture_working_cpus(tracer->capture, &attachment.cpus);
	tracer->producers.plan.adds_files = true;
	result = tracer_follows_threads(tracer)
			 ? threads_attach(&attachment, error)
			 : target_open(&attachment, (struct producer_target){ -1, cgroup_fd }, error);
	tracer->producers.plan.adds_files = false;
	return MIN(result, 0);
}
