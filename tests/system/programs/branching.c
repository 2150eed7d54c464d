/* Takes every sort of branch that ordinary programs do, in an order that its argument decides. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define COUNT 64
#define DEEPER_THAN_THE_PROCESSOR_REMEMBERS 80

static jmp_buf way_out;
static volatile int sink;

static int compare(const void *left, const void *right)
{
	return *(const int *)left - *(const int *)right;
}

// NOLINTNEXTLINE(misc-no-recursion)
static __attribute__((noinline)) void descend(int depth, int jumps)
{
	if (depth)
		descend(depth - 1, jumps);
	else if (jumps)
		longjmp(way_out, 1);
	sink++;
}

int main(int count, char **words)
{
	unsigned long state = count > 1 ? strtoul(words[1], NULL, 10) : 1;
	int numbers[COUNT];
	char text[64];

	for (int i = 0; i < COUNT; i++) {
		state = state * 6364136223846793005UL + 1442695040888963407UL;
		numbers[i] = (int)(state >> 48);
		if (numbers[i] % 8 == 0)
			sink += getppid();
	}
	sink += !time(NULL); /* in the vDSO */
	qsort(numbers, COUNT, sizeof(numbers[0]), compare);
	descend(DEEPER_THAN_THE_PROCESSOR_REMEMBERS, 0);
	if (!setjmp(way_out))
		descend(5, 1);
	return snprintf(text, sizeof(text), "%d %#x %s", numbers[0], numbers[1], "done") < 0;
}
