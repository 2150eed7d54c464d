#include "durable/durable.h"
#include "stream/backlog.h"
#include "stream/output.h"
#include "tests/support/ring_rig.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include <cmocka.h>

#define SIZE 32768
#define LINES 60000

/* A line's size, bytes, tag and weight all follow from its seq. */
static size_t size_of(uint64_t seq)
{
	return 1 + seq * 2654435761U % (seq % 97 ? 400 : 9000);
}

static uint16_t tag_of(uint64_t seq)
{
	return seq % 11 ? (uint16_t)(seq / 3 % 2) : BACKLOG_TAG_ALL;
}

static uint64_t weight_of(uint64_t seq)
{
	return seq % 11 ? 1 : seq % 5;
}

static uint64_t weight_between(uint64_t from, uint64_t to)
{
	uint64_t sum = 0;

	for (uint64_t seq = from; seq <= to; seq++)
		sum += weight_of(seq);
	return sum;
}

static void lines_write(struct ring_rig *rig, int count, bool commit)
{
	while (count-- > 0) {
		uint64_t seq = backlog_next_seq(rig->backlog);

		memset(backlog_reserve(rig->backlog), (int)(seq & 0xff), size_of(seq));
		backlog_append(rig->backlog, size_of(seq), tag_of(seq), weight_of(seq));
	}
	if (commit)
		drain_commit(rig->drain);
}

struct line_reader {
	struct backlog_cursor cursor;
	const bool *wanted;
	uint64_t seq, taken; /* the line that is arriving, and how much of it has */
	uint64_t misses;
};

static void reader_take(struct line_reader *reader, const unsigned char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		while (reader->wanted && tag_of(reader->seq) != BACKLOG_TAG_ALL &&
		       !reader->wanted[tag_of(reader->seq)])
			reader->seq++;
		if (bytes[i] != (reader->seq & 0xff))
			fail_msg("line %llu is wrong", (unsigned long long)reader->seq);
		if (++reader->taken == size_of(reader->seq)) {
			reader->seq++;
			reader->taken = 0;
		}
	}
}

/* As a socket that takes `room` bytes. */
static void reader_read(struct line_reader *reader, struct backlog *backlog, size_t room)
{
	uint64_t from = reader->cursor.seq;
	struct backlog_miss miss;
	struct backlog_read read;
	struct iovec rest;
	size_t sent = 0;

	if (backlog_catch_up(backlog, &reader->cursor, &miss)) {
		assert_int_equal(miss.from_seq, from);
		assert_int_equal(miss.count, weight_between(miss.from_seq, miss.to_seq));
		reader->seq = miss.to_seq + 1;
		reader->misses++;
	}
	backlog_peek(backlog, &reader->cursor, reader->wanted, &read);
	for (size_t i = 0; i < read.count && sent < room; i++) {
		size_t size = read.spans[i].iov_len < room - sent ? read.spans[i].iov_len : room - sent;

		reader_take(reader, read.spans[i].iov_base, size);
		sent += size;
	}
	rest = backlog_consume(backlog, &reader->cursor, &read, sent);
	reader_take(reader, rest.iov_base, rest.iov_len);
	assert_int_equal(reader->taken, 0);
}

static void readers_get_whole_lines_or_an_exact_count(void **state)
{
	static const bool odd_only[] = { false, true };
	struct line_reader readers[] = { { { 1, 0 }, NULL, 1 }, { { 1, 0 }, odd_only, 1 } };
	struct ring_rig *rig = ring_rig_new(1, 65536, SIZE);
	unsigned int seed = 4;

	(void)state;
	while (backlog_next_seq(rig->backlog) < LINES) {
		/* Some workers die with more unpublished than the backlog holds. */
		bool dies = rand_r(&seed) % 20 == 0;

		lines_write(rig, rand_r(&seed) % (dies ? 400 : 60), !dies);
		for (size_t i = 0; i < 2; i++)
			reader_read(&readers[i], rig->backlog, (size_t)rand_r(&seed) % 16000);
		if (dies)
			ring_rig_restart(rig, false);
	}
	assert_true(readers[0].misses > 10 && readers[1].misses > 10);
	ring_rig_free(rig);
}

static void cursor_from_long_ago_still_gets_an_exact_count(void **state)
{
	struct ring_rig *rig = ring_rig_new(1, 65536, SIZE);
	struct backlog_miss miss;

	(void)state;
	for (int i = 0; i < LINES / 100; i++)
		lines_write(rig, 100, true);
	ring_rig_restart(rig, false);
	for (uint64_t seq = 1; seq < LINES - 1000; seq += 997) {
		struct backlog_cursor cursor = backlog_seek(rig->backlog, seq);

		assert_true(backlog_catch_up(rig->backlog, &cursor, &miss));
		assert_int_equal(miss.count, weight_between(seq, miss.to_seq));
		assert_false(miss.hid_unknown);
	}
	ring_rig_free(rig);
}

static void count_is_unknown_rather_than_wrong_beyond_the_runs(void **state)
{
	struct ring_rig *rig = ring_rig_new(1, 65536, SIZE);
	struct backlog_cursor cursor;
	struct backlog_miss miss;

	(void)state;
	for (int i = 0; i < 3 * LINES / 100; i++)
		lines_write(rig, 100, true);
	cursor = backlog_seek(rig->backlog, 5);
	assert_true(backlog_catch_up(rig->backlog, &cursor, &miss));
	assert_int_equal(miss.count, LOST_UNKNOWN);
	ring_rig_free(rig);
}

static void missed_gap_of_unknown_size_is_mentioned(void **state)
{
	struct ring_rig *rig = ring_rig_new(1, 65536, SIZE);
	struct backlog_miss miss;

	(void)state;
	lines_write(rig, 10, true);
	backlog_reserve(rig->backlog);
	backlog_append(rig->backlog, 1, BACKLOG_TAG_ALL, LOST_UNKNOWN);
	lines_write(rig, 1000, true);
	for (uint64_t seq = 10; seq <= 12; seq++) {
		struct backlog_cursor cursor = backlog_seek(rig->backlog, seq);

		assert_true(backlog_catch_up(rig->backlog, &cursor, &miss));
		assert_int_equal(miss.hid_unknown, seq <= 11);
	}
	ring_rig_free(rig);
}

static void lines_check(struct backlog *backlog, struct backlog_cursor *cursor, uint64_t end)
{
	static char text[2 * BACKLOG_LINE_MAX];
	struct line_reader reader = { .seq = cursor->seq };
	struct backlog_line line;
	struct backlog_miss miss;

	assert_false(backlog_catch_up(backlog, cursor, &miss));
	while (cursor->seq < end) {
		assert_int_equal(backlog_copy(backlog, cursor, 1, text, &line, 1), 1);
		reader_take(&reader, (unsigned char *)text, line.size);
		assert_int_equal(reader.seq, cursor->seq);
	}
}

/* The reader stalls in the second fifth of the run, for longer than the reused pages last. */
static void only_released_lines_are_dropped_early(void **state)
{
	struct ring_rig *rig = ring_rig_new(1, 65536, 32 << 20);
	struct backlog_cursor cursor = backlog_seek(rig->backlog, 1), late = cursor;
	struct backlog_miss miss;

	(void)state;
	for (int round = 0; round < 1000; round++) {
		if (round % 7 == 0) {
			lines_write(rig, 10, false);
			ring_rig_restart(rig, false);
		}
		lines_write(rig, 150, true);
		if (round / 200 != 1)
			lines_check(rig->backlog, &cursor, backlog_next_seq(rig->backlog) - 100);
		backlog_release(rig->backlog, cursor.seq);
	}
	assert_true(backlog_catch_up(rig->backlog, &late, &miss));
	assert_int_equal(miss.count, weight_between(1, miss.to_seq));
	assert_in_range(backlog_bytes_from(rig->backlog, late.seq), 50 << 10, 3 << 20);
	lines_check(rig->backlog, &late, backlog_next_seq(rig->backlog));
	ring_rig_free(rig);
}

static struct {
	sigjmp_buf death;
	int pages_left;
} fuse;

static void page_written(int number, siginfo_t *info, void *context)
{
	size_t page = (size_t)getpagesize();

	(void)number, (void)context;
	if (fuse.pages_left-- == 0)
		siglongjmp(fuse.death, 1);
	mprotect((char *)info->si_addr - (uintptr_t)info->si_addr % page, page, PROT_READ | PROT_WRITE);
}

/* Commits, and stops short once that has written to so many `pages` of the backlog's file. `start` is where
 * its first line was. Returns whether the commit got to its end. */
static bool commit_survives(struct ring_rig *rig, char *start, int pages)
{
	size_t text = roundup(rig->backlog_bytes + BACKLOG_LINE_MAX + 1, (size_t)getpagesize());
	size_t mapped = text + backlog_file_size(rig->backlog_bytes);
	struct sigaction action = { .sa_sigaction = page_written, .sa_flags = SA_SIGINFO }, before;
	volatile bool survives = false;

	fuse.pages_left = pages;
	sigaction(SIGSEGV, &action, &before);
	assert_int_equal(mprotect(start, mapped, PROT_READ), 0);
	if (sigsetjmp(fuse.death, true) == 0) {
		drain_commit(rig->drain);
		survives = true;
	}
	assert_int_equal(mprotect(start, mapped, PROT_READ | PROT_WRITE), 0);
	sigaction(SIGSEGV, &before, NULL);
	return survives;
}

static void lines_outlive_a_death_at_any_page_of_their_move(void **state)
{
	bool survives = false;
	int pages;

	(void)state;
	for (pages = 0; !survives; pages++) {
		struct ring_rig *rig = ring_rig_new(1, 65536, 4 << 20);
		char *start = backlog_reserve(rig->backlog);
		struct backlog_cursor cursor;

		while (backlog_reserve(rig->backlog) - start < 2 << 20)
			lines_write(rig, 100, true);
		/* The index of so many lines spans several pages. */
		cursor = backlog_seek(rig->backlog, backlog_next_seq(rig->backlog) - 600);
		backlog_release(rig->backlog, cursor.seq);
		survives = commit_survives(rig, start, pages);
		assert_true(!survives || backlog_reserve(rig->backlog) - start < 1 << 20);
		ring_rig_restart(rig, false);
		lines_write(rig, 100, true);
		lines_check(rig->backlog, &cursor, backlog_next_seq(rig->backlog));
		ring_rig_free(rig);
	}
	assert_true(pages > 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(readers_get_whole_lines_or_an_exact_count),
		cmocka_unit_test(cursor_from_long_ago_still_gets_an_exact_count),
		cmocka_unit_test(count_is_unknown_rather_than_wrong_beyond_the_runs),
		cmocka_unit_test(only_released_lines_are_dropped_early),
		cmocka_unit_test(lines_outlive_a_death_at_any_page_of_their_move),
		cmocka_unit_test(missed_gap_of_unknown_size_is_mentioned),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
