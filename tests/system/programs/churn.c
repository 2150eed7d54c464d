/* Starts tasks as fast as it can while a test changes a session. Usage: churn KIND
 *
 * Each byte on standard input is a command, and is answered with a number on a line of its own:
 *
 *   b   begin starting tasks, which then wait
 *   c   stop that. Each waiting task calls lseek(100, ROUND, SEEK_SET) once on each of two CPUs, and exits.
 *       The answer is the number of calls, and the next round begins.
 *
 *   threads   threads that were started earlier start more
 *   forks     the same, but they start processes, slowly, because there is much memory to copy
 *   brief     as `threads`, among a stream of threads that exit at once
 *   tree      each new thread starts two more
 *   orphan    as `threads`, in a process whose parent has exited. The first `b` forks it.
 *   kernel    as `threads`, beside one thread that runs in the kernel and one that is stuck there
 *   vfork     as `threads`, beside a thread that is stuck in a call that starts a task */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TASKS_MAX 300
#define STARTERS 2
#define BALLAST (128 << 20)

static struct {
	sem_t go, finished;
	atomic_long round;
} * shared;

static const char *kind;
static atomic_int started, starting;
static atomic_bool churning;
static int locked_pipe[2];
static cpu_set_t allowed;
static pthread_attr_t detached;

static bool kind_is(const char *name)
{
	return strcmp(kind, name) == 0;
}

static void thread_start(void *(*run)(void *))
{
	pthread_t thread;

	if (pthread_create(&thread, &detached, run, NULL) != 0)
		abort();
}

static void *wait_and_call(void *unused)
{
	int cpu = -1;

	sem_wait(&shared->go);
	for (int call = 0; call < 2; call++) {
		cpu_set_t one;

		do
			cpu = (cpu + 1) % CPU_SETSIZE;
		while (!CPU_ISSET(cpu, &allowed));
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		sched_setaffinity(0, sizeof(one), &one);
		syscall(SYS_lseek, 100L, (long)shared->round, (long)SEEK_SET);
	}
	sem_post(&shared->finished);
	return unused;
}

static void *do_nothing(void *unused)
{
	return unused;
}

static bool may_start(void)
{
	return churning && started < TASKS_MAX;
}

static void *branch(void *unused)
{
	usleep(1000);
	for (int i = 0; i < 2 && may_start(); i++) {
		started++;
		starting++;
		thread_start(branch);
	}
	starting--;
	return wait_and_call(unused);
}

static void *starter(void *unused)
{
	while (may_start()) {
		started++;
		if (!kind_is("forks")) {
			thread_start(wait_and_call);
		} else if (fork() == 0) {
			wait_and_call(NULL);
			_exit(0);
		}
		for (int i = 0; kind_is("brief") && i < 5; i++)
			thread_start(do_nothing);
		usleep(20);
	}
	starting--;
	return unused;
}

/* One call lasts for seconds. */
static void *stay_in_kernel(void *unused)
{
	size_t size = 1UL << 30;
	void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int sink = open("/dev/urandom", O_WRONLY);

	while (write(sink, zeros, size) > 0)
		;
	return unused;
}

/* The kernel holds the pipe's lock while this waits for the socket. */
static void *lock_pipe(void *unused)
{
	int sockets[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
	splice(sockets[0], NULL, locked_pipe[1], NULL, 1, 0);
	return unused;
}

static void *get_stuck_on_pipe(void *unused)
{
	for (char byte = 0; write(locked_pipe[1], &byte, 1) == 1 && read(locked_pipe[0], &byte, 1) == 1;)
		usleep(1000);
	return unused;
}

static int wait_for_ever(void *unused)
{
	(void)unused;
	return pause();
}

static void *get_stuck_in_vfork(void *unused)
{
	static char stack[64 << 10] __attribute__((aligned(16)));

	clone(wait_for_ever, stack + sizeof(stack), CLONE_VFORK, NULL);
	return unused;
}

static void become_orphan(void)
{
	if (fork() != 0) {
		wait(NULL);
		pause();
	}
	if (fork() != 0)
		_exit(0);
	kind = "threads";
}

static void round_begin(void)
{
	if (kind_is("orphan"))
		become_orphan();
	churning = true;
	started = kind_is("tree") ? STARTERS : 0;
	starting = STARTERS;
	for (int i = 0; i < STARTERS; i++)
		thread_start(kind_is("tree") ? branch : starter);
}

static int round_finish(void)
{
	churning = false;
	while (starting)
		usleep(100);
	for (int i = 0; i < started; i++)
		sem_post(&shared->go);
	for (int i = 0; i < started; i++)
		sem_wait(&shared->finished);
	while (kind_is("forks") && wait(NULL) > 0)
		;
	shared->round++;
	return 2 * started;
}

int main(int argc, char **argv)
{
	char command;

	if (argc != 2 || dup2(open("/dev/null", O_RDONLY), 100) < 0)
		return 2;
	kind = argv[1];
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	sem_init(&shared->go, 1, 0);
	sem_init(&shared->finished, 1, 0);
	sched_getaffinity(0, sizeof(allowed), &allowed);
	pthread_attr_init(&detached);
	pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&detached, 256 << 10);
	if (kind_is("forks")) {
		char *ballast =
			mmap(NULL, BALLAST, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		madvise(ballast, BALLAST, MADV_NOHUGEPAGE);
		memset(ballast, 1, BALLAST);
	}
	if (kind_is("kernel") && pipe(locked_pipe) == 0) {
		thread_start(stay_in_kernel);
		thread_start(lock_pipe);
		thread_start(get_stuck_on_pipe);
	}
	if (kind_is("vfork"))
		thread_start(get_stuck_in_vfork);
	while (read(STDIN_FILENO, &command, 1) == 1) {
		char answer[16];

		if (command == 'b')
			round_begin();
		if (write(STDOUT_FILENO, answer,
			  sprintf(answer, "%d\n", command == 'c' ? round_finish() : 0)) < 0)
			return 1;
	}
	return 0;
}
