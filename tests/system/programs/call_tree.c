/* Spends its time in known call trees. Its arguments are steps, which it takes in order:
 *
 *	ms=N		the CPU time that each of the following steps takes
 *	wait		writes a line, and waits for one
 *	spin		main > outer > middle > HOT
 *	deep=N		the same, below N calls of `recurse`
 *	sort		the same, below libc's qsort and `compare`
 *	signal		the same, below `handler`, which interrupts `raise_signal`
 *	aligned		the same, below `realign`, which moves the stack pointer by an amount it computes
 *	last		the same, below `last_call`, whose final instruction is a call; then it exits
 *	fork, thread	the same, in a child or a thread
 *	clock		calls the vDSO
 *	plugin=PATH	loads a build of this file as a library, calls its `outer`, and unloads it
 *	jit=NAME	runs generated code, always at one address, and names it in /tmp/perf-PID.map
 *	unnamed		runs the generated code, and leaves that file alone */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef HOT
#define HOT hot
#endif
/* Aligned, because the tests tell the hot loop from its neighbours by distance. */
#define FRAME __attribute__((noinline, aligned(256)))
#define ROUND 200000
#define CODE_ADDRESS 0x70000000UL

void outer(long ms);

static long step_ms = 100;

FRAME static long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void check(int good, const char *what)
{
	if (!good) {
		perror(what);
		exit(1);
	}
}

FRAME static void HOT(void)
{
	for (volatile long i = 0; i < ROUND; i = i + 1)
		;
}

FRAME static void middle(long ms)
{
	for (long end = cpu_ms() + ms; cpu_ms() < end;)
		HOT();
}

FRAME void outer(long ms)
{
	middle(ms);
}

FRAME static void recurse(long depth)
{
	if (depth > 1)
		recurse(depth - 1);
	else
		outer(step_ms);
}

FRAME static int compare(const void *a, const void *b)
{
	outer(step_ms);
	return *(const int *)a - *(const int *)b;
}

FRAME static void handler(int number)
{
	(void)number;
	outer(step_ms);
}

FRAME static void raise_signal(void)
{
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
}

FRAME static void realign(size_t size)
{
	_Alignas(256) volatile char fixed[8];
	volatile char *sized = __builtin_alloca(size);

	fixed[0] = sized[0] = 1;
	outer(step_ms * fixed[0]);
}

FRAME __attribute__((noreturn)) static void never_returns(void)
{
	outer(step_ms);
	exit(0);
}

FRAME static void last_call(void)
{
	never_returns();
}

FRAME static void *in_thread(void *unused)
{
	outer(step_ms);
	return unused;
}

FRAME static void read_clock(void)
{
	struct timespec now;

	for (long end = cpu_ms() + step_ms; cpu_ms() < end;)
		for (int i = 0; i < 10000; i++)
			clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME static void run_plugin(const char *path)
{
#ifdef STATIC
	check(0, path);
#else
	void *library = dlopen(path, RTLD_NOW);

	check(library != NULL, path);
	((void (*)(long))dlsym(library, "outer"))(step_ms);
	dlclose(library);
#endif
}

/* A function with a frame, which counts its argument down. */
#ifdef __aarch64__
static const uint32_t countdown[] = {
	0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0
};
#else
static const uint8_t countdown[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3 };
#endif

FRAME static void run_generated(const char *name)
{
	char *code = mmap((void *)CODE_ADDRESS, sizeof(countdown), PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	char path[32];

	check(code != MAP_FAILED, "mmap");
	memcpy(code, countdown, sizeof(countdown));
	__builtin___clear_cache(code, code + sizeof(countdown));
	if (name) {
		FILE *map;

		snprintf(path, sizeof(path), "/tmp/perf-%d.map", (int)getpid());
		map = fopen(path, "a");
		check(map && fprintf(map, "%lx %zx %s\n", CODE_ADDRESS, sizeof(countdown), name) > 0 &&
			      !fclose(map),
		      path);
	}
	for (long end = cpu_ms() + step_ms; cpu_ms() < end;)
		((void (*)(long))code)(ROUND);
}

int main(int count, char **steps)
{
	for (int i = 1; i < count; i++) {
		const char *step = steps[i], *value = strchr(step, '=') ? strchr(step, '=') + 1 : "";
		int pair[] = { 2, 1 };
		pthread_t thread;

		if (strncmp(step, "ms=", 3) == 0) {
			step_ms = strtol(value, NULL, 10);
		} else if (strcmp(step, "wait") == 0) {
			check(write(1, "\n", 1) == 1 && read(0, pair, 1) >= 0, step);
		} else if (strcmp(step, "spin") == 0) {
			outer(step_ms);
		} else if (strncmp(step, "deep=", 5) == 0) {
			recurse(strtol(value, NULL, 10));
		} else if (strcmp(step, "sort") == 0) {
			qsort(pair, 2, sizeof(pair[0]), compare);
		} else if (strcmp(step, "signal") == 0) {
			raise_signal();
		} else if (strcmp(step, "aligned") == 0) {
			realign((size_t)count);
		} else if (strcmp(step, "last") == 0) {
			last_call();
		} else if (strcmp(step, "fork") == 0) {
			if (fork() == 0) {
				outer(step_ms);
				_exit(0);
			}
			check(wait(NULL) > 0, step);
		} else if (strcmp(step, "thread") == 0) {
			check(!pthread_create(&thread, NULL, in_thread, NULL) && !pthread_join(thread, NULL),
			      step);
		} else if (strcmp(step, "clock") == 0) {
			read_clock();
		} else if (strncmp(step, "plugin=", 7) == 0) {
			run_plugin(value);
		} else {
			check(strncmp(step, "jit=", 4) == 0 || strcmp(step, "unnamed") == 0, step);
			run_generated(*value ? value : NULL);
		}
	}
	return 0;
}
