/* A workload whose every event can be accounted for: it calls lseek(100, NUMBER, SEEK_SET) on /dev/null, and
 * no other lseek. The arguments are steps, which run in order:
 *
 *   calls=N       make N calls, numbered on from the last; `calls=endless` goes on until SIGUSR1
 *   opens=N       try N times to open a file that is not there
 *   from=N        the next call's number (any 64-bit value; 0 at first)
 *   rate=N        calls per second from here on (0, at first, is as fast as possible)
 *   hop=N         move to the next CPU after every N calls
 *   cpu=N         stay on the Nth of the CPUs that this process may use (wraps around)
 *   name=TEXT     rename this task; `hexname=HEX` takes any bytes
 *   sleep=MS      sleep; `spin=MS` burns that much CPU time
 *   rallies=N     send a byte to a new child and back N times; on one CPU each is two context switches
 *   threads=N     run the remaining steps in N new threads at once, and wait for them
 *   forks=N       the same in N children; `storm=N` forks them one after another
 *   child=PID     the same in one child that has this pid
 *   chain=N       the same in N threads, each started by the one before it, and do not wait
 *   join          wait for all chains
 *   detach        run the remaining steps in a child, and do not wait
 *   gate          block until some task has run `open`, or SIGUSR2 has come; `close` shuts the gate again
 *   exec=PATH     run the remaining steps in PATH, a copy of this program or a link to it
 *   exit=N        exit with status N
 *   serve         read lines of steps from standard input until it closes
 *
 * Each new thread or child numbers its calls from LANE << 32, with lanes counted from 1. `serve` prints
 * "NEXT CHILD NS" when it begins and after each line: the next number, the last child's pid, and how long the
 * line took. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NUMBERED_FD 100
#define STEPS_MAX 64
#define TASKS_MAX 1024
#define SECOND 1000000000ULL
#define MILLISECOND 1000000ULL

struct task {
	uint64_t next, rate, hop, chain;
	unsigned int cpu;
	pid_t child;
	char **steps; /* those still to run, up to a NULL */
};

/* Shared with children as well as threads. */
static struct {
	atomic_uint lanes, chained;
	atomic_bool open, interrupted;
} * shared;

static cpu_set_t allowed;

static void task_run(struct task *task);

/* Always _exit: a sanitizer's leak check would make lseek calls of its own. */
static _Noreturn void fail(const char *what)
{
	dprintf(STDERR_FILENO, "workload: %s: %s\n", what, strerror(errno));
	_exit(125);
}

static uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static void sleep_until(uint64_t ns)
{
	struct timespec until = { .tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND) };

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
		;
}

static void sleep_for(uint64_t ns)
{
	sleep_until(clock_ns(CLOCK_MONOTONIC) + ns);
}

static void spin_for(uint64_t ns)
{
	uint64_t until = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ns;

	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < until)
		for (volatile int i = 0; i < 20000; i++)
			;
}

static void task_move(struct task *task, unsigned int nth)
{
	cpu_set_t one;
	int cpu = 0;

	task->cpu = nth % CPU_COUNT(&allowed);
	for (unsigned int skip = task->cpu; !CPU_ISSET(cpu, &allowed) || skip-- > 0;)
		cpu++;
	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	if (sched_setaffinity(0, sizeof(one), &one) < 0)
		fail("sched_setaffinity");
}

static void task_call(struct task *task, uint64_t count)
{
	uint64_t start = clock_ns(CLOCK_MONOTONIC);
	uint64_t burst =
		task->rate / 1000 + 1; /* sleeps shorter than a millisecond would not keep the rate */

	for (uint64_t i = 1; i <= count && !shared->interrupted; i++) {
		syscall(SYS_lseek, (long)NUMBERED_FD, task->next++, (long)SEEK_SET);
		if (task->hop && i % task->hop == 0)
			task_move(task, task->cpu + 1);
		if (task->rate && i % burst == 0)
			sleep_until(start + i * SECOND / task->rate);
	}
}

static struct task task_derive(const struct task *parent)
{
	struct task task = *parent;

	task.next = (uint64_t)++shared->lanes << 32;
	return task;
}

static void *thread_main(void *parent)
{
	struct task task = task_derive(parent);

	task_run(&task);
	return NULL;
}

static void task_run_threads(struct task *task, uint64_t count)
{
	pthread_t threads[TASKS_MAX];

	for (uint64_t i = 0; i < count; i++)
		if ((errno = i < TASKS_MAX ? pthread_create(&threads[i], NULL, thread_main, task) : E2BIG))
			fail("pthread_create");
	for (uint64_t i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

static void task_start_chain(const struct task *parent, uint64_t length);

static void *chain_main(void *argument)
{
	struct task *task = argument;

	sleep_for(MILLISECOND / 4);
	task_start_chain(task, task->chain - 1);
	task_run(task);
	free(task);
	shared->chained--;
	return NULL;
}

static void task_start_chain(const struct task *parent, uint64_t length)
{
	struct task *task;
	pthread_t thread;

	if (length == 0)
		return;
	task = malloc(sizeof(*task));
	if (!task)
		fail("malloc");
	*task = task_derive(parent);
	task->chain = length;
	shared->chained++;
	if ((errno = pthread_create(&thread, NULL, chain_main, task)))
		fail("pthread_create");
	pthread_detach(thread);
}

/* With pid 0 the kernel chooses. */
static void task_fork(struct task *task, pid_t pid)
{
	struct clone_args args = { .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1 };
	struct task child = task_derive(task);

	task->child = pid ? (pid_t)syscall(SYS_clone3, &args, sizeof(args)) : fork();
	if (task->child < 0)
		fail("fork");
	if (task->child == 0) {
		task_run(&child);
		_exit(0);
	}
}

static void task_run_children(struct task *task, uint64_t count, pid_t pid)
{
	int status;

	for (uint64_t i = 0; i < count; i++)
		task_fork(task, pid);
	while (wait(&status) > 0)
		if (status != 0)
			fail("a child failed");
}

static void rally(uint64_t count)
{
	int there[2], back[2];
	pid_t child;
	char byte = 0;

	if (pipe(there) < 0 || pipe(back) < 0 || (child = fork()) < 0)
		fail("starting a rally");
	if (child == 0) {
		close(there[1]);
		while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
			;
		_exit(0);
	}
	while (count-- > 0 && !shared->interrupted)
		if (write(there[1], &byte, 1) != 1 || (read(back[0], &byte, 1) != 1 && errno != EINTR))
			fail("a rally");
	close(there[1]);
	waitpid(child, NULL, 0);
	close(there[0]);
	close(back[0]);
	close(back[1]);
}

static _Noreturn void task_exec(const struct task *task, char *path)
{
	char from[32], *arguments[STEPS_MAX + 3] = { path, from };

	snprintf(from, sizeof(from), "from=%" PRIu64, task->next);
	for (size_t i = 0; i < STEPS_MAX && task->steps[i]; i++)
		arguments[i + 2] = task->steps[i];
	execv(path, arguments);
	fail(path);
}

static void rename_from_hex(const char *hex)
{
	char name[16] = "";

	for (size_t i = 0; i < sizeof(name) - 1 && hex[2 * i] && hex[2 * i + 1]; i++)
		name[i] = (char)strtoul((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
	prctl(PR_SET_NAME, name);
}

/* Without stdio, which seeks. The lines stay where they are read, because chains go on using them. */
static char **read_steps(void)
{
	static char text[1 << 20], *words[1 << 16];
	static size_t text_used, words_used;
	char *line = text + text_used, **steps = words + words_used;

	do {
		if (text_used == sizeof(text) || words_used + STEPS_MAX >= sizeof(words) / sizeof(*words))
			fail("too many steps");
		if (read(STDIN_FILENO, text + text_used, 1) != 1)
			return NULL;
	} while (text[text_used++] != '\n');
	text[text_used - 1] = 0;
	for (size_t i = 0; line && *line && i < STEPS_MAX; i++)
		words[words_used++] = strsep(&line, " ");
	words_used++;
	return steps;
}

static void task_serve(struct task *task)
{
	char **rest = task->steps;
	uint64_t start = clock_ns(CLOCK_MONOTONIC);

	for (;;) {
		char reply[64];
		int size = snprintf(reply, sizeof(reply), "%" PRIu64 " %d %" PRIu64 "\n", task->next,
				    task->child, clock_ns(CLOCK_MONOTONIC) - start);

		if (write(STDOUT_FILENO, reply, size) != size || !(task->steps = read_steps()))
			break;
		start = clock_ns(CLOCK_MONOTONIC);
		task_run(task);
		shared->interrupted = false;
	}
	task->steps = rest;
}

static bool step_is(const char *step, const char *verb)
{
	return strncmp(step, verb, strlen(verb)) == 0;
}

/* Returns whether the step was one that hands the remaining steps to other tasks. */
static bool task_delegate(struct task *task, const char *step, uint64_t number)
{
	if (step_is(step, "threads="))
		task_run_threads(task, number);
	else if (step_is(step, "forks="))
		task_run_children(task, number, 0);
	else if (step_is(step, "child="))
		task_run_children(task, 1, (pid_t)number);
	else if (step_is(step, "chain="))
		task_start_chain(task, number);
	else if (step_is(step, "detach"))
		task_fork(task, 0);
	else if (step_is(step, "storm="))
		while (number-- > 0 && !shared->interrupted)
			task_run_children(task, 1, 0);
	else
		return false;
	return true;
}

static void task_run(struct task *task)
{
	while (*task->steps) {
		char *step = *task->steps++, *equals = strchr(step, '='), *value = equals ? equals + 1 : step;
		uint64_t number = strcmp(value, "endless") == 0 ? UINT64_MAX : strtoull(value, NULL, 10);

		if (task_delegate(task, step, number))
			return;
		if (step_is(step, "calls=")) {
			task_call(task, number);
		} else if (step_is(step, "opens=")) {
			while (number-- > 0)
				syscall(SYS_openat, AT_FDCWD, "/etc/perfstream-workload/missing.conf",
					O_RDONLY);
		} else if (step_is(step, "rallies=")) {
			rally(number);
		} else if (step_is(step, "from=")) {
			task->next = number;
		} else if (step_is(step, "rate=")) {
			task->rate = number;
		} else if (step_is(step, "hop=")) {
			task->hop = number;
		} else if (step_is(step, "cpu=")) {
			task_move(task, number);
		} else if (step_is(step, "name=")) {
			prctl(PR_SET_NAME, value);
		} else if (step_is(step, "hexname=")) {
			rename_from_hex(value);
		} else if (step_is(step, "sleep=")) {
			sleep_for(number * MILLISECOND);
		} else if (step_is(step, "spin=")) {
			spin_for(number * MILLISECOND);
		} else if (step_is(step, "gate")) {
			while (!shared->open)
				sleep_for(20 * MILLISECOND);
		} else if (step_is(step, "open")) {
			shared->open = true;
		} else if (step_is(step, "close")) {
			shared->open = false;
		} else if (step_is(step, "join")) {
			while (shared->chained)
				sleep_for(MILLISECOND);
		} else if (step_is(step, "exec=")) {
			task_exec(task, value);
		} else if (step_is(step, "exit=")) {
			_exit((int)number);
		} else if (step_is(step, "serve")) {
			task_serve(task);
		} else {
			errno = EINVAL;
			fail(step);
		}
	}
}

static void on_signal(int signal)
{
	if (signal == SIGUSR1)
		shared->interrupted = true;
	else
		shared->open = true;
}

int main(int argc, char **argv)
{
	struct task task = { .steps = argv + (argc > 0) };
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);

	if (null < 0 || dup2(null, NUMBERED_FD) < 0)
		fail("/dev/null");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		fail("mmap");
	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		fail("sched_getaffinity");
	signal(SIGUSR1, on_signal);
	signal(SIGUSR2, on_signal);
	task_run(&task);
	_exit(0);
}
