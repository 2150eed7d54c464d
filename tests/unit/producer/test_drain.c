#include "proto/util/json_get.h"
#include "session/ring_sizes.h"
#include "tests/support/ring_rig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define PAGE 65536 /* a whole number of pages everywhere */
#define TID 77

/* What a subscriber has seen so far. */
struct seen {
	struct backlog_cursor cursor;
	uint64_t samples, lost, late, unknown_gaps, next_number, latest, skipped;
	uint64_t lost_with_reason;
	void (*check)(struct json_object *sample);
};

static void line_see(struct seen *seen, struct json_object *line)
{
	uint64_t number = member_unsigned(member(line, "fields"), "offset");

	assert_int_equal(member_unsigned(line, "seq"), seen->cursor.seq++);
	if (strcmp(member_string(line, "type"), "lost") == 0) {
		seen->lost += member_unsigned(line, "count");
		seen->lost_with_reason += member(line, "reason") ? member_unsigned(line, "count") : 0;
		seen->unknown_gaps += !member(line, "count");
		return;
	}
	seen->samples++;
	if (member_bool(line, "late")) {
		seen->late++;
		return;
	}
	assert_true(number >= seen->next_number);
	assert_true(member_unsigned(line, "ts") >= seen->latest);
	seen->skipped += number - seen->next_number;
	seen->next_number = number + 1;
	seen->latest = member_unsigned(line, "ts");
	if (seen->check)
		seen->check(line);
}

static void lines_see(struct ring_rig *rig, struct seen *seen)
{
	struct json_tokener *tokener = json_tokener_new();
	struct backlog_read read;

	seen->cursor.seq += !seen->cursor.seq;
	do {
		backlog_peek(rig->backlog, &seen->cursor, NULL, &read);
		for (const char *at = read.spans[0].iov_base, *end = at + read.bytes;
		     read.count && at < end;) {
			int size = (int)((const char *)memchr(at, '\n', (size_t)(end - at)) - at);
			struct json_object *line = json_tokener_parse_ex(tokener, at, size);

			assert_non_null(line);
			line_see(seen, line);
			json_object_put(line);
			at += size + 1;
		}
	} while (read.more);
	json_tokener_free(tokener);
}

static void records_survive_every_wrap_position_and_padding(void **state)
{
	struct ring_rig *rig = ring_rig_new(1, PAGE, 1 << 20);
	struct ring *ring = &rig->cpus[0].samples.ring;
	struct seen seen = { 0 };
	uint64_t number = 0;

	(void)state;
	for (unsigned int padding = 0; padding < 8; padding++) {
		for (uint64_t cut = 0; cut <= RING_RIG_SAMPLE_BYTES + 8 * padding; cut += 8) {
			/* The ring is empty, so a new worker can find it anywhere. */
			ring->page->data_head = (ring->page->data_head / PAGE + 2) * PAGE - cut;
			rig->cpus[0].samples.state->tail = ring->page->data_head;
			ring_rig_restart(rig, false);
			for (int i = 0; i < 2; i++, number++)
				assert_true(ring_rig_sample(rig, 0, 1000 + number, TID, number, padding));
			ring_rig_drain(rig);
			assert_int_equal(ring->page->data_tail, ring->page->data_head);
		}
	}
	lines_see(rig, &seen);
	assert_int_equal(seen.samples, number);
	assert_int_equal(seen.skipped + seen.lost + seen.late, 0);
	ring_rig_free(rig);
}

/* Writes numbered samples on random CPUs. Some are overtaken in their ring by the next few, as by an
 * interrupt. */
static void samples_scatter(struct ring_rig *rig, uint64_t *number, uint64_t count, unsigned int *seed)
{
	for (uint64_t end = *number + count; *number < end;) {
		int cpu = rand_r(seed) % rig->cpu_count;
		uint64_t first = (*number)++;

		for (int overtaking = rand_r(seed) % 16 ? 0 : rand_r(seed) % 40; overtaking > 0;
		     overtaking--, ++*number)
			ring_rig_sample(rig, cpu, 1000 + *number, TID, *number,
					(unsigned int)rand_r(seed) % 8);
		ring_rig_sample(rig, cpu, 1000 + first, TID, first, (unsigned int)rand_r(seed) % 8);
	}
}

static void rings_merge_into_one_order_despite_interrupts(void **state)
{
	static const int cpu_counts[] = { 1, 2, 3, 64, 257 };
	unsigned int seed = 1;

	(void)state;
	for (size_t i = 0; i < sizeof(cpu_counts) / sizeof(cpu_counts[0]); i++) {
		struct ring_rig *rig = ring_rig_new(cpu_counts[i], 4ULL * PAGE, 1 << 20);
		struct seen seen = { 0 };
		uint64_t number = 0;

		for (int round = 0; round < 8; round++) {
			samples_scatter(rig, &number, 1500, &seed);
			/* A limit in the middle ends passes where records are out of order. */
			for (uint64_t limit = seen.latest + 1; limit < 1000 + number;
			     limit += 1 + (uint64_t)rand_r(&seed) % 90)
				drain_pass(rig->drain, limit);
			ring_rig_drain(rig);
			lines_see(rig, &seen);
		}
		assert_int_equal(seen.samples, number);
		assert_int_equal(seen.skipped + seen.lost + seen.late, 0);
		ring_rig_free(rig);
	}
}

static void record_that_comes_after_later_ones_is_marked_late(void **state)
{
	struct ring_rig *rig = ring_rig_new(2, PAGE, 1 << 20);
	struct seen seen = { 0 };

	(void)state;
	ring_rig_sample(rig, 0, 2000, TID, 1, 0);
	ring_rig_drain(rig);
	ring_rig_restart(rig, false);
	ring_rig_sample(rig, 1, 1000, TID, 0, 0);
	ring_rig_drain(rig);
	lines_see(rig, &seen);
	assert_int_equal(seen.samples, 2);
	assert_int_equal(seen.late, 1);
	ring_rig_free(rig);
}

static void overflow_is_counted_once_whoever_tells_first(void **state)
{
	unsigned int seed = 2;

	(void)state;
	for (int counts_lost = 0; counts_lost < 2; counts_lost++) {
		struct ring_rig *rig = ring_rig_new(2, PAGE, 1 << 20);
		struct seen seen = { 0 };
		uint64_t number = 0;

		rig->counts_lost = counts_lost;
		for (int round = 0; round < 40; round++) {
			for (int i = rand_r(&seed) % 2500; i > 0; i--, number++)
				ring_rig_sample(rig, rand_r(&seed) % 2, 1000 + number, TID, number, 0);
			if (rand_r(&seed) % 3 == 0)
				ring_rig_restart(rig, false);
			ring_rig_drain(rig);
			lines_see(rig, &seen);
			if (counts_lost)
				assert_int_equal(seen.samples + seen.lost, number);
		}
		/* An old kernel tells only when the next record fits. */
		for (int cpu = 0; cpu < 2; cpu++, number++)
			ring_rig_sample(rig, cpu, 1000 + number, TID, number, 0);
		ring_rig_drain(rig);
		lines_see(rig, &seen);
		assert_true(seen.lost > 1000);
		assert_int_equal(seen.samples + seen.lost, number);
		assert_int_equal(seen.lost, seen.skipped);
		ring_rig_free(rig);
	}
}

static void drop_from_a_ring_with_room_is_told_from_an_overflow(void **state)
{
	(void)state;
	for (int overflows = 0; overflows < 2; overflows++) {
		struct ring_rig *rig = ring_rig_new(1, 4 * PAGE, 1 << 20);
		struct seen seen = { 0 };

		rig->counts_lost = true;
		for (uint64_t number = 0; number < (overflows ? 4000 : 100); number++)
			ring_rig_sample(rig, 0, 1000 + number, TID, number, 0);
		ring_rig_drain(rig);
		rig->cpus[0].lost += 3;
		while (drain_pass(rig->drain, DRAIN_EVERYTHING))
			continue;
		lines_see(rig, &seen);
		assert_int_equal(seen.lost, rig->cpus[0].lost);
		assert_int_equal(seen.lost_with_reason, overflows ? 0 : 3);
		ring_rig_free(rig);
	}
}

static void old_kernel_ends_a_full_ring_with_a_gap_of_unknown_size(void **state)
{
	(void)state;
	for (int overflows = 0; overflows < 2; overflows++) {
		struct ring_rig *rig = ring_rig_new(1, PAGE, 1 << 20);
		struct seen seen = { 0 };

		rig->counts_lost = false;
		for (uint64_t number = 0; number < (overflows ? 1000 : 100); number++)
			ring_rig_sample(rig, 0, 1000 + number, TID, number, 0);
		ring_rig_drain(rig);
		while (drain_pass(rig->drain, DRAIN_EVERYTHING))
			continue;
		lines_see(rig, &seen);
		assert_int_equal(seen.unknown_gaps, overflows);
		ring_rig_free(rig);
	}
}

/* The pipeline asks about every sample whether it is the daemon's own, which is where these workers die. */
static jmp_buf death;
static uint64_t fatal_ts, samples_left;

static bool die_if_due(void *context, int32_t pid, uint64_t ts)
{
	(void)context, (void)pid;
	if (ts == fatal_ts || --samples_left == 0)
		longjmp(death, 1);
	return false;
}

static bool drain_survives(struct ring_rig *rig)
{
	rig->pipeline.is_own = die_if_due;
	if (setjmp(death))
		return false;
	ring_rig_drain(rig);
	return true;
}

static void name_check(struct json_object *sample)
{
	char name[16];

	snprintf(name, sizeof(name), "n%u",
		 (unsigned int)(member_unsigned(member(sample, "fields"), "offset") / 50));
	assert_string_equal(member_string(sample, "comm"), name);
}

static void worker_killed_in_mid_pass_loses_and_repeats_nothing(void **state)
{
	struct ring_rig *rig = ring_rig_new(3, 16ULL * PAGE, 8 << 20);
	struct seen seen = { .check = name_check };
	unsigned int seed = 3, deaths = 0;
	char name[16];

	(void)state;
	for (unsigned int number = 0; number < 20000; number++) {
		snprintf(name, sizeof(name), "n%u", number / 50);
		if (number % 50 == 0)
			ring_rig_rename(rig, rand_r(&seed) % 3, 1000 + 2ULL * number - 1, TID, name);
		assert_true(ring_rig_sample(rig, rand_r(&seed) % 3, 1000 + 2ULL * number, TID, number, 0));
	}
	fatal_ts = 0;
	for (;; deaths++) {
		samples_left = 1 + (uint64_t)rand_r(&seed) % 2000;
		if (drain_survives(rig))
			break;
		lines_see(rig, &seen);
		ring_rig_restart(rig, false);
	}
	lines_see(rig, &seen);
	assert_true(deaths > 10);
	assert_int_equal(seen.samples, 20000);
	assert_int_equal(seen.skipped + seen.lost + seen.late, 0);
	ring_rig_free(rig);
}

static void record_is_skipped_after_two_crashes_but_never_after_kills(void **state)
{
	struct ring_rig *rig = ring_rig_new(1, PAGE, 1 << 20);
	struct seen seen = { 0 };

	(void)state;
	for (uint64_t number = 0; number < 100; number++)
		ring_rig_sample(rig, 0, 1000 + number, TID, number, 0);
	fatal_ts = 1050;
	samples_left = UINT64_MAX;
	for (int death_count = 0; death_count < 7; death_count++) {
		assert_false(drain_survives(rig));
		ring_rig_restart(rig, death_count >= 5);
	}
	assert_true(drain_survives(rig));
	lines_see(rig, &seen);
	assert_int_equal(seen.samples, 99);
	assert_int_equal(seen.lost, 1);
	assert_int_equal(seen.skipped, 1);
	ring_rig_free(rig);
}

static void bytes_that_are_no_record_are_reported_and_passed(void **state)
{
	struct ring_rig *rig = ring_rig_new(1, PAGE, 1 << 20);
	struct seen seen = { 0 };

	(void)state;
	for (uint64_t number = 0; number < 3; number++)
		ring_rig_sample(rig, 0, 1000 + number, TID, number, 0);
	((struct perf_event_header *)(rig->cpus[0].samples.ring.data + RING_RIG_SAMPLE_BYTES))->size = 12;
	ring_rig_drain(rig);
	ring_rig_sample(rig, 0, 1003, TID, 3, 0);
	ring_rig_drain(rig);
	lines_see(rig, &seen);
	assert_int_equal(seen.samples, 2);
	assert_int_equal(seen.unknown_gaps, 1);
	ring_rig_free(rig);
}

static void default_rings_lock_under_256_mib_on_any_host(void **state)
{
	(void)state;
	for (int cpus = 1; cpus <= 1024; cpus++) {
		uint64_t ring = ring_sizes_default_ring(cpus, UINT64_MAX);

		assert_true((ring + ring_sizes_side_band_ring(ring) + 2ULL * 4096) * (uint64_t)cpus <
			    256 << 20);
	}
	assert_int_equal(ring_sizes_default_ring(256, UINT64_MAX), 512 << 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(records_survive_every_wrap_position_and_padding),
		cmocka_unit_test(rings_merge_into_one_order_despite_interrupts),
		cmocka_unit_test(record_that_comes_after_later_ones_is_marked_late),
		cmocka_unit_test(overflow_is_counted_once_whoever_tells_first),
		cmocka_unit_test(drop_from_a_ring_with_room_is_told_from_an_overflow),
		cmocka_unit_test(old_kernel_ends_a_full_ring_with_a_gap_of_unknown_size),
		cmocka_unit_test(worker_killed_in_mid_pass_loses_and_repeats_nothing),
		cmocka_unit_test(record_is_skipped_after_two_crashes_but_never_after_kills),
		cmocka_unit_test(bytes_that_are_no_record_are_reported_and_passed),
		cmocka_unit_test(default_rings_lock_under_256_mib_on_any_host),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
