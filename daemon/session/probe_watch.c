#include "session/probe_watch.h"

#include "capture/probe_pins.h"
#include "base/log.h"
#include "catalog/probe/probed_files.h"
#include "decode/record.h"
#include "durable/durable.h"
#include "enrich/tasks.h"
#include "host/cgroup_watch.h"
#include "session/probe_alarms.h"
#include "session/targets.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

/* For so long, a file that cannot be probed may still be being written, or one that is missing be mounted. */
#define SETTLING_NS NS_PER_SECOND

struct look {
	struct tracer *tracer;
	struct target_view *view;
	struct target_view *users; /* of all processes that are traced, once that is needed */
	uint64_t since;		   /* the last look that left nothing to do */
	bool ending;
	bool has_target; /* false while a unit is not running */
	bool unfinished; /* a file must wait for the next look */
	bool opening, closing;
};

#define FILES_FOR_EACH(file, def)                                                                            \
	for (struct probed_file *file = (def)->files; file < (def)->files + PROBED_FILES_MAX; file++)

static void task_add(void *threads, const struct task *task)
{
	threads_add(threads, task->pid, task->tid);
}

/* `cgroup_fd` is -1 for the whole host. */
static struct target_view *view_of_cgroup(int cgroup_fd)
{
	struct threads threads = { 0 };
	struct target_view *view =
		threads_of_cgroup(cgroup_fd, &threads) < 0 ? NULL : target_view_new(&threads);

	threads_release(&threads);
	return view;
}

static struct target_view *view_of_tasks(const struct tracer *tracer)
{
	struct threads threads = { 0 };
	struct target_view *view;

	if (tracer_follows_threads(tracer))
		tasks_visit_running(tracer->pipeline.tasks, task_add, &threads);
	view = target_view_new(&threads);
	threads_release(&threads);
	return view;
}

/* `until` is 0 for a loss that lasts. */
static void loss_report(struct look *look, uint64_t until, const char *reason)
{
	struct tracer_control *control = tracer_change(look->tracer);
	uint64_t from = control->probes_missed ? MIN(control->probes_missed, look->since) : look->since;

	if (until) {
		control->probes_missed = 0;
		control->probes_told = until;
	}
	log_session(until ? LOG_INFO : LOG_WARNING, look->tracer->spec->name, "%s", reason);
	pipeline_lost(&look->tracer->pipeline,
		      &(struct loss){ LOSS_TARGET, LOST_UNKNOWN, -1, from, until, reason });
}

static void gap_report(struct look *look, const struct event_def *def)
{
	char reason[sizeof(def->name) + 64];

	snprintf(reason, sizeof(reason), "a new file appeared for %s, and was not probed until now",
		 def->name);
	if (look->has_target)
		loss_report(look, clock_now(), reason);
}

static void refusal_report(struct look *look, const struct event_def *def, const char *why)
{
	char reason[sizeof(def->name) + ERROR_MESSAGE_MAX + 64];

	snprintf(reason, sizeof(reason), "a new file for %s goes unprobed: %s", def->name, why);
	loss_report(look, 0, reason);
	tracer_change(look->tracer)->probes_missed = 0;
}

static void file_save(struct tracer *tracer, const struct event_def *def, const struct probed_file *file)
{
	struct probed_file *kept = &tracer->kept_defs[def - tracer->defs].files[file - def->files];

	if (durable_is_full(tracer->durable))
		drain_commit(tracer->drain);
	durable_touch(tracer->durable, kept, sizeof(*kept));
	*kept = *file;
}

static struct probed_file *file_known(struct event_def *def, const struct file_stamp *stamp)
{
	FILES_FOR_EACH(file, def)
	if (file->state != PROBED_NONE && file_stamp_same_file(&file->stamp, stamp))
		return file;
	return NULL;
}

static void file_drop(struct look *look, const struct event_def *def, struct probed_file *file)
{
	look->closing |= file->state == PROBED_ACTIVE;
	file->state = file->state == PROBED_ACTIVE ? PROBED_CLOSING : PROBED_NONE;
	if (file->state == PROBED_NONE)
		file_save(look->tracer, def, file);
}

/* Lets go of the files that nothing runs or can start any more. A probe keeps its file's space in use. */
static void files_prune(struct look *look, struct event_def *def, const struct target_files *found)
{
	const struct tracer *tracer = look->tracer;

	if (!look->users)
		look->users = tracer->cgroup_target || tracer_follows_threads(tracer) ? look->view
										      : view_of_cgroup(-1);
	FILES_FOR_EACH(file, def)
	{
		bool wanted = !look->users || target_view_maps(look->users, &file->stamp);

		for (size_t i = 0; i < found->count; i++)
			wanted |= file_stamp_same_file(&found->items[i].stamp, &file->stamp);
		if (!wanted && (file->state == PROBED_ACTIVE || file->state == PROBED_REFUSED))
			file_drop(look, def, file);
	}
}

static void file_add(struct look *look, struct event_def *def, const struct target_file *found)
{
	struct probed_file *file = def->files, *last = &def->files[PROBED_FILES_MAX - 1];
	struct tracer *tracer = look->tracer;
	struct error error;

	while (file < last && (file->state != PROBED_NONE || file->number))
		file++;
	/* The last place only records that the limit was reported. */
	if (file == last && file->state != PROBED_NONE)
		return;
	if (file == last) {
		error_set(&error, ERROR_LIMIT, "a probe follows at most %d files", PROBED_FILES_MAX - 1);
	} else if (probed_files_add(tracer->spec, def, found, tracer->number, file, &error) == 0) {
		file->state = PROBED_OPENING;
		look->opening = true;
		return;
	} else if (clock_read(CLOCK_REALTIME) - found->modified < SETTLING_NS) {
		look->unfinished = true;
		return;
	}
	refusal_report(look, def, error.message);
	*file = (struct probed_file){ found->stamp, .state = PROBED_REFUSED, .on_host = found->on_host };
	file_save(tracer, def, file);
}

/* Whether the host's file counts where none of the target's processes has one. It means nothing to a
 * container whose processes have just exited. */
static bool def_uses_host(const struct look *look, struct event_def *def)
{
	bool on_host = false;

	FILES_FOR_EACH(file, def)
	on_host |= file->on_host;
	return on_host || (!look->tracer->cgroup_target && !tracer_follows_threads(look->tracer));
}

/* A probe that was made ahead of its unit may never find a file. A container takes a moment to be set up. */
static void absence_report(struct look *look, struct event_def *def, const char *why)
{
	struct tracer *tracer = look->tracer;

	FILES_FOR_EACH(file, def)
	if (file->state != PROBED_NONE)
		return;
	if (!tracer->files_missed)
		tracer->files_missed = clock_now();
	if (!look->ending && clock_now() - tracer->files_missed < SETTLING_NS) {
		look->unfinished = true;
		return;
	}
	loss_report(look, 0, why);
	def->files[0].state = PROBED_REFUSED;
	file_save(tracer, def, &def->files[0]);
}

static void def_look(struct look *look, struct event_def *def)
{
	struct error absence = { .message = "the target's processes do not see the file of a user probe" };
	const struct target_files *found = probed_files_find(look->view, def, &absence);
	bool is_first = true;

	if (!target_view_is_empty(look->view) && (!found->count || !found->items[0].program.pid))
		absence_report(look, def, absence.message);
	for (const struct target_file *each = found->items; each < found->items + found->count; each++) {
		struct probed_file *known = file_known(def, &each->stamp);

		probe_alarms_watch(look->tracer->probe_alarms, def, each);
		if (known ? known->stamp.content == each->stamp.content
			  : !each->program.pid && !def_uses_host(look, def))
			continue;
		if (look->ending) {
			gap_report(look, def);
			return;
		}
		/* It was overwritten while it was not watched. */
		if (known && known->state == PROBED_ACTIVE)
			probe_alarms_set_written(look->tracer->probe_alarms, &each->stamp);
		if (known)
			file_drop(look, def, known);
		/* The kernel keeps its copy of the old instruction until the keeper has closed the events, so
		 * the new probe must wait. */
		if (probe_alarms_is_written(look->tracer->probe_alarms, &each->stamp)) {
			look->unfinished = true;
			continue;
		}
		if (is_first)
			files_prune(look, def, found);
		is_first = false;
		file_add(look, def, each);
	}
}

/* `failure` says why the events of the new files could not be opened, or is NULL. */
static void def_conclude(struct look *look, struct event_def *def, const char *failure)
{
	bool is_first = true;

	FILES_FOR_EACH(file, def)
	{
		if (file->state != PROBED_OPENING && file->state != PROBED_CLOSING)
			continue;
		if (file->state == PROBED_OPENING && is_first && failure)
			refusal_report(look, def, failure);
		else if (file->state == PROBED_OPENING && is_first)
			gap_report(look, def);
		is_first &= file->state != PROBED_OPENING;
		file->state = file->state == PROBED_CLOSING ? PROBED_NONE
			      : failure			    ? PROBED_REFUSED
							    : PROBED_ACTIVE;
		file_save(look->tracer, def, file);
	}
}

static void changes_apply(struct look *look, int cgroup_fd)
{
	struct tracer *tracer = look->tracer;
	struct error error;
	bool failed = look->opening && look->has_target && targets_add_files(tracer, cgroup_fd, &error) < 0;

	producers_keep(&tracer->producers, &(struct cpu_set){ 0 });
	for (size_t i = 0; i < tracer->event_count; i++)
		def_conclude(look, &tracer->defs[i], failed ? error.message : NULL);
	targets_settle(tracer);
	for (size_t i = 0; i < tracer->event_count; i++)
		FILES_FOR_EACH(file, &tracer->defs[i])
	if (file->state != PROBED_ACTIVE && file->number) {
		keeper_remove_probe(tracer->number, file->number);
		file->number = 0;
	}
}

/* The probes of an overwritten file are at the wrong places, so they go before anything that takes time. */
static void written_files_drop(struct look *look)
{
	struct tracer *tracer = look->tracer;

	look->unfinished = probe_alarms_read(tracer->probe_alarms, SETTLING_NS);
	for (struct event_def *def = tracer->defs; def < tracer->defs + tracer->event_count; def++)
		FILES_FOR_EACH(file, def)
	if (file->state == PROBED_ACTIVE && probe_alarms_is_written(tracer->probe_alarms, &file->stamp))
		file_drop(look, def, file);
	if (!look->closing)
		return;
	changes_apply(look, -1);
	drain_commit(tracer->drain);
	look->closing = false;
}

void probe_watch_mapped(void *context, const struct record *record)
{
	struct tracer *tracer = context;
	const struct tracer_control *control = &tracer->state->control;

	if (!control->probes_missed && record->time > control->probes_told &&
	    probe_alarms_is_unprobed(tracer->probe_alarms, record))
		tracer_change(tracer)->probes_missed = record->time;
}

void probe_watch_report_missed(struct tracer *tracer)
{
	struct look look = { tracer, .since = tracer->state->control.probes_missed };

	if (look.since)
		loss_report(
			&look, clock_now(),
			"the target ran a copy of a probed file, which was gone before it could be probed");
}

void probe_watch_forked(void *context, const struct record *record)
{
	struct tracer *tracer = context;

	if (!tracer->capture || !probe_pins_miss(tracer->capture, record))
		return;
	pipeline_lost_target(&tracer->pipeline, record->time, 0,
			     "a child of the target has started a task, and before Linux 6.12 the kernel can "
			     "drop user probes from such tasks; trace the target's cgroup or unit");
	/* The line covers the rest of the session. */
	tracer->pipeline.forked = NULL;
}

enum probe_watch_result probe_watch_look(struct tracer *tracer, bool ending)
{
	const struct tracer_control *control = &tracer->state->control;
	struct look look = { tracer, .since = MAX(control->probes_looked, tracer->state->started),
			     .ending = ending };
	uint64_t began = clock_now(), cgroup_id = 0;
	bool follows_cgroup = tracer->cgroup_target && !cgroup_watch_is_wide(tracer->cgroup_target);
	int cgroup_fd;

	written_files_drop(&look);
	cgroup_fd = tracer->cgroup_target ? cgroup_watch_find(tracer->cgroup_target, &cgroup_id) : -1;
	if (follows_cgroup && cgroup_fd >= 0 && cgroup_id != control->cgroup_id) {
		close(cgroup_fd);
		return PROBE_WATCH_NEW_CGROUP;
	}
	look.has_target = !follows_cgroup || cgroup_fd >= 0;
	look.view = cgroup_fd >= 0 ? view_of_cgroup(cgroup_fd) : view_of_tasks(tracer);
	for (size_t i = 0; look.view && i < tracer->event_count; i++)
		if (tracer->defs[i].has_files)
			def_look(&look, &tracer->defs[i]);
	if (look.opening || look.closing)
		changes_apply(&look, follows_cgroup ? cgroup_fd : -1);
	if (!look.unfinished)
		probe_watch_report_missed(tracer);
	/* The task table knows only of the processes whose records have been read. */
	if (tracer_follows_threads(tracer))
		began = MIN(began, drain_horizon(tracer->drain));
	if (look.view && !look.unfinished && began > look.since)
		tracer_change(tracer)->probes_looked = began;
	drain_commit(tracer->drain);
	if (look.users != look.view)
		target_view_free(look.users);
	target_view_free(look.view);
	if (cgroup_fd >= 0)
		close(cgroup_fd);
	return PROBE_WATCH_DONE;
}
