#include "keeper/supervisor.h"

#include "base/log.h"
#include "keeper/worker_process.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Timeouts are counted in the ticks that the keeper was awake for, so that a frozen cgroup or a paused
 * virtual machine is not held against the worker. */
#define TICK_MS 1000
#define SILENT_TICKS_MAX 10
#define STARTING_TICKS_MAX 60
#define LEAVING_TICKS_MAX 30
#define ABORTING_TICKS_MAX 5

#define BACK_OFF_FIRST_MS 10
#define BACK_OFF_MAX_MS 5000

enum phase {
	PHASE_ABSENT,
	PHASE_STARTING,
	PHASE_SERVING,
	PHASE_LEAVING,	/* it was asked to stop, or to make way for another */
	PHASE_ABORTING, /* it was sent SIGABRT or SIGKILL */
};

struct supervisor {
	struct worker_process_plan *plan;
	struct worker_process worker;
	enum phase phase;
	unsigned int phase_ticks, silent_ticks;
	uint64_t tick_at, start_at, back_off_ms;
	bool worker_was_ready, any_was_ready;
	bool reload_wanted, stop_wanted, stop_sent, done;
	enum supervisor_outcome outcome;
};

static sigset_t handled_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	return signals;
}

void supervisor_block_signals(void)
{
	sigset_t signals = handled_signals();

	sigprocmask(SIG_BLOCK, &signals, NULL);
	/* Left ignored by whatever started us, it would make the kernel reap workers unseen. */
	signal(SIGCHLD, SIG_DFL);
	/* Workers inherit these. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

static void enter(struct supervisor *supervisor, enum phase phase)
{
	supervisor->phase = phase;
	supervisor->phase_ticks = supervisor->silent_ticks = 0;
}

static void finish(struct supervisor *supervisor, enum supervisor_outcome outcome)
{
	supervisor->done = true;
	supervisor->outcome = outcome;
}

static void start_failed(struct supervisor *supervisor)
{
	if (!supervisor->any_was_ready) {
		finish(supervisor, SUPERVISOR_FAILED);
		return;
	}
	supervisor->start_at = monotonic_ms() + supervisor->back_off_ms;
	supervisor->back_off_ms = MIN(MAX(supervisor->back_off_ms * 2, BACK_OFF_FIRST_MS), BACK_OFF_MAX_MS);
}

static bool worker_spawn(const struct worker_process_plan *plan, struct worker_process *worker)
{
	int result = worker_process_start(plan, worker);

	if (result < 0)
		log_error("cannot start %s as the worker: %s", plan->program, strerror(-result));
	return result >= 0;
}

/* `status` is from wait(2). A worker that exits with EXIT_FAILURE has logged its own reason. */
static void worker_log_end(const struct worker_process_plan *plan, int status)
{
	if (WIFSIGNALED(status))
		log_warning("the worker died of SIG%s", sigabbrev_np(WTERMSIG(status)) ?: "RT");
	else if (WEXITSTATUS(status) == WIRE_EXIT_OTHER_VERSION)
		log_error("%s is from another version of perfstream than %s; install both from one package",
			  plan->program, plan->setup.keeper_program.path);
	else if (WEXITSTATUS(status) != EXIT_FAILURE)
		log_warning("the worker %s exited with status %d", plan->program, WEXITSTATUS(status));
}

static void worker_start(struct supervisor *supervisor)
{
	supervisor->plan->setup.reloaded |= supervisor->reload_wanted;
	upgrade_look(&supervisor->plan->setup.keeper_program);
	if (!worker_spawn(supervisor->plan, &supervisor->worker)) {
		start_failed(supervisor);
		return;
	}
	supervisor->worker_was_ready = supervisor->reload_wanted = false;
	enter(supervisor, PHASE_STARTING);
}

static void worker_ended(struct supervisor *supervisor, int status)
{
	int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
	    by = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	bool crashed = code || (by && by != SIGKILL && by != SIGTERM && by != SIGINT && by != SIGUSR1);

	enter(supervisor, PHASE_ABSENT);
	/* A restart cures another version only if the keeper's program was replaced too. If it was not, the
	 * sessions stay open while the keeper tries again. */
	if (supervisor->any_was_ready &&
	    (code == WIRE_EXIT_OTHER_LAYOUT ||
	     (code == WIRE_EXIT_OTHER_VERSION && supervisor->plan->setup.keeper_program.differs))) {
		finish(supervisor, supervisor->stop_wanted ? SUPERVISOR_STOPPED : SUPERVISOR_RESTART);
		return;
	}
	if (status || !supervisor->worker_was_ready)
		worker_log_end(supervisor->plan, status);

	supervisor->plan->setup.restarts++;
	supervisor->plan->setup.after_crash = crashed;
	if (supervisor->stop_sent)
		finish(supervisor, crashed ? SUPERVISOR_FAILED : SUPERVISOR_STOPPED);
	else if (!supervisor->worker_was_ready)
		start_failed(supervisor);
}

static void worker_reported(struct supervisor *supervisor, const struct wire_report *report)
{
	supervisor->silent_ticks = 0;
	if (!supervisor->plan->setup.layout[0])
		memcpy(supervisor->plan->setup.layout, report->layout, sizeof(report->layout));
	if (!report->ready)
		return;
	supervisor->worker_was_ready = supervisor->any_was_ready = true;
	supervisor->plan->setup.reloaded = false;
	supervisor->back_off_ms = 0;
	if (supervisor->phase == PHASE_STARTING)
		enter(supervisor, PHASE_SERVING);
	if (supervisor->phase == PHASE_SERVING && !supervisor->stop_wanted)
		sd_notifyf(false, "READY=1\nSTATUS=%s", report->status);
}

static bool worker_is_overdue(const struct supervisor *supervisor)
{
	switch (supervisor->phase) {
	case PHASE_STARTING:
		return supervisor->silent_ticks > (worker_process_is_stopped(&supervisor->worker)
							   ? SILENT_TICKS_MAX
							   : STARTING_TICKS_MAX);
	case PHASE_SERVING:
		return supervisor->silent_ticks > SILENT_TICKS_MAX;
	case PHASE_LEAVING:
		return supervisor->silent_ticks > SILENT_TICKS_MAX ||
		       supervisor->phase_ticks > LEAVING_TICKS_MAX;
	case PHASE_ABORTING:
		return supervisor->phase_ticks > ABORTING_TICKS_MAX;
	default:
		return false;
	}
}

static void tick(struct supervisor *supervisor)
{
	supervisor->tick_at = monotonic_ms() + TICK_MS;
	supervisor->phase_ticks++;
	supervisor->silent_ticks++;
	if (sd_watchdog_enabled(false, NULL) > 0)
		sd_notify(false, "WATCHDOG=1");
	if (!worker_is_overdue(supervisor))
		return;

	/* SIGABRT counts as a crash, so the next worker suspects the record that this one hung on. A worker
	 * that somebody stopped is not at fault, and gets SIGKILL. */
	if (supervisor->phase == PHASE_ABORTING || worker_process_is_stopped(&supervisor->worker)) {
		log_warning("the worker is stopped or stuck; killing it");
		kill(supervisor->worker.pid, SIGKILL);
	} else {
		log_warning("the worker does not respond; aborting it");
		kill(supervisor->worker.pid, SIGABRT);
	}
	enter(supervisor, PHASE_ABORTING);
}

static void want_stop(struct supervisor *supervisor)
{
	supervisor->stop_wanted = true;
	sd_notify(false, "STOPPING=1");
}

static void read_signals(struct supervisor *supervisor, int signal_fd)
{
	struct signalfd_siginfo info;

	while (read(signal_fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGHUP) {
			supervisor->reload_wanted = true;
			supervisor->start_at = 0;
		} else if (info.ssi_signo != SIGCHLD) {
			want_stop(supervisor);
		}
	}
}

/* A worker is asked to leave only once it is ready, since before that it may have no handlers. A stop that
 * comes between two workers still gets one to drain the rings, unless workers fail to start. */
static void advance(struct supervisor *supervisor)
{
	if (supervisor->phase == PHASE_SERVING && supervisor->stop_wanted) {
		kill(supervisor->worker.pid, SIGTERM);
		supervisor->stop_sent = true;
		enter(supervisor, PHASE_LEAVING);
	} else if (supervisor->phase == PHASE_SERVING && supervisor->reload_wanted) {
		log_info("reloading");
		sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, (monotonic_ms() + 1) * 1000);
		kill(supervisor->worker.pid, SIGUSR1);
		enter(supervisor, PHASE_LEAVING);
	} else if (supervisor->phase == PHASE_ABSENT && supervisor->stop_wanted &&
		   !supervisor->worker_was_ready) {
		finish(supervisor, SUPERVISOR_STOPPED);
	} else if (supervisor->phase == PHASE_ABSENT && monotonic_ms() >= supervisor->start_at) {
		worker_start(supervisor);
	}
}

static int wait_ms(const struct supervisor *supervisor)
{
	uint64_t now = monotonic_ms(), until = supervisor->tick_at;

	if (supervisor->phase == PHASE_ABSENT)
		until = MIN(until, supervisor->start_at);
	return until > now ? (int)(until - now) : 0;
}

static bool lifeline_holds(int fd)
{
	char ignored[256];
	ssize_t size = read(fd, ignored, sizeof(ignored));

	return size > 0 || (size < 0 && errno == EAGAIN);
}

static void turn(struct supervisor *supervisor, int signal_fd, int lifeline_fd)
{
	struct pollfd watched[] = {
		{ .fd = supervisor->stop_wanted ? -1 : lifeline_fd, .events = POLLIN },
		{ .fd = signal_fd, .events = POLLIN },
		{ .fd = supervisor->worker.control_fd, .events = POLLIN },
	};
	struct wire_report report;
	int status;

	poll(watched, 3, wait_ms(supervisor));
	if (watched[0].revents && !lifeline_holds(lifeline_fd))
		want_stop(supervisor);
	read_signals(supervisor, signal_fd);
	/* Bounded, so that a flood cannot keep the keeper from its signals. */
	for (int i = 0; i < 1024 && worker_process_read_report(&supervisor->worker, &report); i++)
		worker_reported(supervisor, &report);
	if (worker_process_reap(&supervisor->worker, &status))
		worker_ended(supervisor, status);
	if (monotonic_ms() >= supervisor->tick_at)
		tick(supervisor);
	if (!supervisor->done)
		advance(supervisor);
}

enum supervisor_outcome supervisor_run(struct worker_process_plan *plan, int lifeline_fd)
{
	struct supervisor supervisor = { .plan = plan, .worker = WORKER_PROCESS_NONE };
	sigset_t signals = handled_signals();
	int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);

	if (signal_fd < 0) {
		log_error("cannot watch for signals: %m");
		return SUPERVISOR_FAILED;
	}
	while (!supervisor.done)
		turn(&supervisor, signal_fd, lifeline_fd);
	close(signal_fd);
	return supervisor.outcome;
}

int supervisor_run_once(const struct worker_process_plan *plan)
{
	struct worker_process worker = WORKER_PROCESS_NONE;
	sigset_t signals = handled_signals();
	int status;

	if (!worker_spawn(plan, &worker))
		return EXIT_FAILURE;
	while (!worker_process_reap(&worker, &status)) {
		int received = sigwaitinfo(&signals, NULL);

		if (received > 0 && received != SIGCHLD)
			kill(worker.pid, SIGKILL);
	}
	if (status)
		worker_log_end(plan, status);
	return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
