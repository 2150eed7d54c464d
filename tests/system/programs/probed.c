/* Makes 1,000 calls and writes for probes and breakpoints to see: half of them in a child. */
#include <sys/wait.h>
#include <unistd.h>

#define CALLS 1000

volatile long watched;

long probed(long a, long b, long c, long d, long e, long f);

__attribute__((noinline)) long probed(long a, long b, long c, long d, long e, long f)
{
	watched = a + b + c + d + e + f;
	return -a;
}

static void calls_make(long first)
{
	for (long i = first; i < first + CALLS / 2; i++)
		probed(i, -i, 2, 3, 4, 1L << 60);
}

int main(void)
{
	calls_make(0);
	if (!fork()) {
		calls_make(CALLS / 2);
		_exit(0);
	}
	return wait(NULL) < 0;
}
