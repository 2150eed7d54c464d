/* Calls main > drive > through > work > leaf N times, and lseek with each call's number from `leaf`.
 * `through` ends in a tail call through a pointer, so a probe on its return has to replace the return
 * address. With a second argument, `drive` runs below that many KiB of stack. */
#include <stdlib.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static volatile long sink;

FRAME void leaf(long number)
{
	sink = lseek(-1, number, SEEK_SET);
}

FRAME long work(long number)
{
	leaf(number);
	return sink;
}

FRAME long through(long (*function)(long), long number)
{
	return function(number);
}

FRAME void drive(long count, long kibibytes)
{
	volatile unsigned char room[1024];

	room[0] = 0;
	if (kibibytes > 1)
		drive(count, kibibytes - 1);
	else
		for (long i = 0; i < count; i++)
			through(work, i);
	sink = room[0];
}

int main(int count, char **words)
{
	drive(strtol(words[1], NULL, 10), count > 2 ? strtol(words[2], NULL, 10) : 1);
	return 0;
}
