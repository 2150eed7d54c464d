#include "producer/hwtrace/perf_clock.h"

#include "base/clock.h"
#include "base/address_search.h"

#define READING_SPACING_NS (100 * NS_PER_MS)
#define READING_TRIES 4

static bool read_scale(const struct perf_event_mmap_page *page, struct tsc_scale *scale)
{
	uint32_t lock;
	bool usable;

	do {
		lock = __atomic_load_n(&page->lock, __ATOMIC_ACQUIRE);
		*scale = (struct tsc_scale){ page->time_zero, page->time_mult, page->time_shift };
		usable = page->cap_user_time_zero && scale->shift <= 32;
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
	} while (lock != __atomic_load_n(&page->lock, __ATOMIC_RELAXED));
	return usable;
}

/* Only x86 has a trace whose times are converted. */
static uint64_t read_tsc(void)
{
#ifdef __x86_64__
	__builtin_ia32_lfence();
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}

bool perf_clock_read(struct perf_clock *clock, const struct perf_event_mmap_page *page)
{
	uint64_t tightest = UINT64_MAX, monotonic = 0;
	struct tsc_scale scale;

	if (!read_scale(page, &scale) || !read_tsc())
		return false;
	for (int i = 0; i < READING_TRIES; i++) {
		uint64_t before = read_tsc(), now = clock_now(), spread = read_tsc() - before;

		if (spread < tightest) {
			tightest = spread;
			monotonic = now;
			clock->tsc = before + spread / 2;
		}
	}
	clock->scale = scale;
	perf_clock_add(clock, (struct perf_clock_reading){ tsc_to_time(&scale, clock->tsc), monotonic });
	return true;
}

/* To keep readings READING_SPACING_NS apart, a new one replaces the last if that is too close to the one
 * before it. */
void perf_clock_add(struct perf_clock *clock, struct perf_clock_reading reading)
{
	struct perf_clock_reading *readings = clock->readings;

	if (clock->count && reading.perf <= readings[clock->count - 1].perf)
		return;
	if (clock->count >= 2 &&
	    readings[clock->count - 1].perf - readings[clock->count - 2].perf < READING_SPACING_NS)
		clock->count--;
	if (clock->count == PERF_CLOCK_READINGS) {
		/* The table is full: drop every second reading. */
		clock->count /= 2;
		for (size_t i = 1; i < clock->count; i++)
			readings[i] = readings[2 * i];
	}
	readings[clock->count++] = reading;
}

uint64_t perf_clock_to_monotonic(const struct perf_clock *clock, uint64_t time)
{
	const struct perf_clock_reading *before, *after;
	size_t passed = address_search(clock->readings, clock->count, sizeof(*before), time);
	double slope;

	if (!clock->count)
		return time;
	before = &clock->readings[passed ? passed - 1 : 0];
	if (!passed || passed == clock->count)
		return before->monotonic + (time - before->perf);
	after = before + 1;
	slope = (double)(after->monotonic - before->monotonic) / (double)(after->perf - before->perf);
	return before->monotonic + (uint64_t)((double)(time - before->perf) * slope);
}

uint64_t perf_clock_from_tsc(const void *clock, uint64_t tsc)
{
	return perf_clock_to_monotonic(clock, tsc_to_time(&((const struct perf_clock *)clock)->scale, tsc));
}
