/* Plays the processor's part of Intel PT for mock_pt_kernel.c. For each number N that it reads, it writes the
 * trace of N runs of `traced`, calls lseek with N as the offset, and answers with a line. */
#include "mock_pt.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
__asm__(".text\n"
	".type traced, @function\n"
	"traced: call leaf\n"
	"syscall\n"
	".size traced, . - traced\n"
	".type leaf, @function\n"
	"leaf: ret\n"
	".size leaf, . - leaf\n");
extern const char traced[];

#define SHIFT 20

static struct perf_event_mmap_page *page;
static uint64_t area_head;

static void put(uint64_t value, int bytes)
{
	unsigned char *area = (unsigned char *)page + MOCK_PAGE + MOCK_RING;

	for (; bytes--; value >>= 8)
		area[area_head++ % MOCK_AREA] = (unsigned char)value;
}

static void switch_thread(uint16_t misc)
{
	const struct {
		struct perf_event_header header;
		int32_t pid, tid;
		uint64_t time, id;
	} record = { { PERF_RECORD_SWITCH, misc, sizeof(record) },
		     getpid(),
		     getpid(),
		     (uint64_t)((__uint128_t)__builtin_ia32_rdtsc() * page->time_mult >> SHIFT) };

	memcpy((char *)page + MOCK_PAGE + page->data_head % MOCK_RING, &record, sizeof(record));
	__atomic_store_n(&page->data_head, page->data_head + sizeof(record), __ATOMIC_RELEASE);
}

static void run(void)
{
	for (int i = 0; i < 8; i++)
		put(0x8202, 2);			    /* PSB */
	put(__builtin_ia32_rdtsc() << 8 | 0x19, 8); /* TSC */
	put(0x0199, 2);				    /* MODE.Exec, 64 bits */
	put(0x2302, 2);				    /* PSBEND */
	put((uintptr_t)traced << 8 | 0x71, 7);	    /* TIP.PGE */
	put(0x06, 1);				    /* TNT, for the return */
	put(0x01, 1);				    /* TIP.PGD */
}

static uint32_t measure_mult(void)
{
	struct timespec from, to;
	uint64_t cycles = __builtin_ia32_rdtsc(), ns;

	clock_gettime(CLOCK_MONOTONIC, &from);
	usleep(10000);
	clock_gettime(CLOCK_MONOTONIC, &to);
	cycles = __builtin_ia32_rdtsc() - cycles;
	ns = (uint64_t)((to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec);
	return (uint32_t)((ns << SHIFT) / cycles);
}

int main(void)
{
	const size_t size = MOCK_PAGE + MOCK_RING + MOCK_AREA;
	int fd = open(MOCK_PT, O_RDWR);
	char line[32];

	if (ftruncate(fd, (off_t)size) < 0)
		return 1;
	page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	*page = (struct perf_event_mmap_page){ .cap_user_time_zero = 1,
					       .time_mult = measure_mult(),
					       .time_shift = SHIFT,
					       .data_offset = MOCK_PAGE,
					       .data_size = MOCK_RING };
	while (puts("ready") >= 0 && !fflush(stdout) && fgets(line, sizeof(line), stdin)) {
		const long runs = strtol(line, NULL, 10);

		switch_thread(0);
		for (long i = 0; i < runs; i++)
			run();
		__atomic_store_n(&page->aux_head, area_head, __ATOMIC_RELEASE);
		lseek(-1, runs, SEEK_SET);
		switch_thread(PERF_RECORD_MISC_SWITCH_OUT);
	}
	return 0;
}
#endif
