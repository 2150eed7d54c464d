/* Usage: scale CPUS BUSY. Feeds the real pipeline from the default rings of a host with CPUS processors, of
 * which BUSY make events in random order. Prints the CPU time in ns per event, and that of one look at quiet
 * rings. */
#include "base/clock.h"
#include "session/ring_sizes.h"
#include "tests/support/ring_rig.h"

#include <stdio.h>
#include <stdlib.h>

#define ROUND_EVENTS 20000 /* one tick's worth at a million a second */
#define ROUNDS_WARMING 80
#define ROUNDS 150
#define LOOKS 20000

int main(int argc, char **argv)
{
	int cpus = argc == 3 ? (int)strtol(argv[1], NULL, 10) : 0,
	    busy = cpus ? (int)strtol(argv[2], NULL, 10) : 0;
	uint64_t number = 0, spent = 0, began;
	unsigned int seed = 1;
	struct ring_rig *rig;

	if (busy < 1 || busy > cpus) {
		fputs("usage: scale CPUS BUSY\n", stderr);
		return 2;
	}
	rig = ring_rig_new(cpus, ring_sizes_default_ring(cpus, UINT64_MAX), 64 << 20);
	for (int cpu = 0; cpu < busy; cpu++)
		ring_rig_rename(rig, cpu, 1, 1000 + cpu, "workload");
	for (int round = 0; round < ROUNDS_WARMING + ROUNDS; round++) {
		for (int i = 0; i < ROUND_EVENTS / (busy < cpus ? 4 : 1); i++, number++) {
			int cpu = rand_r(&seed) % busy;

			if (!ring_rig_sample(rig, cpu, NS_PER_SECOND + 900 * number, 1000 + cpu, number, 0))
				return 1;
		}
		began = clock_read(CLOCK_THREAD_CPUTIME_ID);
		ring_rig_drain(rig);
		if (round >= ROUNDS_WARMING)
			spent += clock_read(CLOCK_THREAD_CPUTIME_ID) - began;
	}
	if (output_totals(rig->pipeline.output)->samples != number)
		return 1;
	began = clock_read(CLOCK_THREAD_CPUTIME_ID);
	for (int look = 0; look < LOOKS; look++)
		drain_pass(rig->drain, 0);
	printf("%.1f %.1f\n", (double)spent * (ROUNDS_WARMING + ROUNDS) / ROUNDS / (double)number,
	       (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - began) / LOOKS);
	ring_rig_free(rig);
	return 0;
}
