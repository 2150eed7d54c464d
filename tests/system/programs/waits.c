/* Waits in places that are known. Each argument is a step:
 *   slow=MS, quick=MS   sleeps in the function of that name
 *   deep=N              makes the next steps N calls deeper
 *   ask                 writes a line and waits for one, in the function `ask`
 *   exec=PATH           runs PATH, in the function `replace`
 * After a sleep it writes the function's name and the nanoseconds that went by. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PLACE __attribute__((noipa))

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static PLACE long long doze(long ms)
{
	long long began = now();

	nanosleep(&(struct timespec){ ms / 1000, ms % 1000 * 1000000 }, NULL);
	return now() - began;
}

static PLACE void slow(long ms)
{
	printf("slow %lld\n", doze(ms));
}

static PLACE void quick(long ms)
{
	printf("quick %lld\n", doze(ms));
}

static PLACE void ask(void)
{
	puts("ready");
	fflush(stdout);
	getchar();
}

static PLACE void replace(const char *path)
{
	execl(path, path, NULL);
	exit(EXIT_FAILURE);
}

static PLACE void steps(char **step, long depth)
{
	if (depth) {
		steps(step, depth - 1);
		return;
	}
	for (; *step; step++) {
		const char *value = strchr(*step, '=');

		if (!value)
			ask();
		else if (**step == 's')
			slow(strtol(value + 1, NULL, 10));
		else if (**step == 'q')
			quick(strtol(value + 1, NULL, 10));
		else if (**step == 'e')
			replace(value + 1);
		else
			break;
	}
	if (*step)
		steps(step + 1, strtol(strchr(*step, '=') + 1, NULL, 10));
}

int main(int argc, char **argv)
{
	(void)argc;
	steps(argv + 1, 0);
	return 0;
}
