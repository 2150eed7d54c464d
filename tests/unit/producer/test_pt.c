/* Intel PT from packets to branches, on a toy program: the flow, the stream and the join. */
#include "producer/hwtrace/pt/join.h"
#include "producer/hwtrace/pt/stream.h"
#include "producer/hwtrace/tsc.h"
#include "proto/stream/branch.h"
#include "tests/support/pt_toy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include <cmocka.h>

static struct pt_code *code;
static struct pt_stream *stream;
static struct toy toy, decoded;
static size_t troubles, repeats;
static char story[1024]; /* the first items, as text */

static int reset(void **state)
{
	(void)state;
	pt_stream_free(stream);
	toy_clear(&toy);
	toy_clear(&decoded);
	troubles = repeats = 0;
	story[0] = '\0';
	stream = pt_stream_new(&(struct pt_setup){ 0 }, code, TOY_MEMORY);
	return !stream;
}

static void tell(const struct pt_item *item)
{
	static const char *const words[] = { [PT_ITEM_OVERFLOW] = "overflow",
					     [PT_ITEM_NO_CODE] = "no code",
					     [PT_ITEM_CORRUPT] = "corrupt",
					     [PT_ITEM_GAP] = "gap" };
	const struct branch *branch = &item->branch;
	size_t used = strlen(story);
	char kind[BRANCH_KIND_BYTES];

	if (item->kind != PT_ITEM_BRANCH) {
		snprintf(story + used, sizeof(story) - used, "%s; ", words[item->kind]);
		return;
	}
	assert_true(branch_kind_name(branch->flags, kind));
	snprintf(story + used, sizeof(story) - used, "%s%s %d>%d; ", kind, branch->in_tx ? " in tx" : "",
		 branch->from ? (int)(branch->from - TOY) : -1, branch->to ? (int)(branch->to - TOY) : -1);
}

static void drain(void)
{
	struct pt_item item;

	while (pt_stream_next(stream, &item)) {
		repeats += item.repeated;
		if (item.repeated || item.kind == PT_ITEM_SYNC)
			continue;
		if (decoded.count < 30)
			tell(&item);
		if (item.kind == PT_ITEM_BRANCH)
			toy_log(&decoded, item.branch.from, item.branch.to, item.branch.flags,
				item.branch.size);
		else
			troubles++;
	}
}

static void add(enum pt_buffer_kind kind, size_t start, size_t end, size_t padding, uint64_t offset)
{
	unsigned char *copy = calloc(1, end - start + padding + 1);

	assert_non_null(copy);
	memcpy(copy, toy.writer.bytes + start, end - start);
	pt_stream_add(stream, kind, offset, (struct bytes){ copy, end - start + padding });
	free(copy);
	drain();
}

static const char *decode_all(void)
{
	pt_put_waiting_bits(&toy.writer);
	add(PT_BUFFER_EXACT, 0, toy.writer.size, 0, 0);
	return story;
}

static void assert_decoded(size_t first, size_t first_logged, size_t count)
{
	assert_true(first + count <= decoded.count && first_logged + count <= toy.count);
	for (size_t i = 0; i < count; i++) {
		const struct branch *got = &decoded.branches[first + i],
				    *logged = &toy.branches[first_logged + i];

		assert_int_equal(got->from, logged->from);
		assert_int_equal(got->to, logged->to);
		assert_int_equal(got->flags, logged->flags);
		assert_int_equal(got->size, logged->size);
	}
}

static void assert_whole(void)
{
	pt_stream_finish(stream);
	drain();
	assert_int_equal(troubles, 0);
	assert_int_equal(decoded.count, toy.count);
	assert_decoded(0, 0, toy.count);
}

static void run_toy(uint64_t seed, size_t bytes)
{
	reset(NULL);
	toy.dice = seed;
	toy.sync_period = 50 + seed % 100;
	toy.writer.tsc = seed % 2 * 1000;
	toy.writer.plain_returns = seed / 2 % 2;
	toy_run(&toy, bytes);
}

static void data_may_arrive_byte_by_byte(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 8; seed++) {
		run_toy(seed, 1000);
		for (size_t at = 0; at < toy.writer.size; at++)
			add(PT_BUFFER_EXACT, at, at + 1, 0, at);
		assert_whole();
	}
}

static void only_the_stretch_since_the_last_sync_is_decoded_again(void **state)
{
	(void)state;
	run_toy(1, 100000);
	for (size_t at = 0; at < toy.writer.size; at += 1000)
		add(PT_BUFFER_EXACT, at, MIN(at + 1000, toy.writer.size), 0, at);
	assert_whole();
	assert_true(repeats < toy.count / 5);
}

static void a_trace_that_breaks_off_gives_a_prefix(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 4; seed++) {
		size_t size = 0, count = 0;

		do {
			run_toy(seed, 400);
			add(PT_BUFFER_EXACT, 0, size, 0, 0);
			assert_int_equal(troubles, 0);
			assert_decoded(0, 0, decoded.count);
			assert_true(decoded.count >= count);
			count = decoded.count;
		} while (size++ < toy.writer.size);
		assert_int_equal(count, toy.count);
	}
}

static void snapshots_join_at_every_cut_and_padding(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 3200; seed++) {
		const size_t cut = 500 + seed / 16, padding = seed / 2 % 8;
		uint64_t dice = seed;

		run_toy(seed, 1500);
		add(PT_BUFFER_SNAPSHOT, 0, cut, padding, 0);
		add(PT_BUFFER_SNAPSHOT, cut - 200 - dice_below(&dice, 300), toy.writer.size,
		    dice_below(&dice, 8), 0);
		assert_whole();
	}
}

static void a_snapshot_with_nothing_new_adds_nothing(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 64; seed++) {
		run_toy(seed, 1500);
		add(PT_BUFFER_SNAPSHOT, 0, 800, seed / 2 % 8, 0);
		add(PT_BUFFER_SNAPSHOT, 0, 800, seed / 16, 0);
		add(PT_BUFFER_SNAPSHOT, 0, toy.writer.size, 3, 0);
		assert_whole();
	}
}

static void snapshots_that_do_not_meet_are_never_joined(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 3200; seed++) {
		const size_t cut = 500 + seed / 16;
		size_t before, after;

		run_toy(seed, 2000);
		add(PT_BUFFER_SNAPSHOT, 0, cut, seed / 2 % 8, 0);
		add(PT_BUFFER_SNAPSHOT, cut + 1 + seed % 500, toy.writer.size, 0, 0);
		pt_stream_finish(stream);
		drain();
		assert_int_equal(troubles, 1);
		for (before = 0;
		     before < decoded.count && decoded.branches[before].to == toy.branches[before].to;)
			before++;
		after = decoded.count - before;
		assert_decoded(before, toy.count - after, after);
	}
}

/* Without times, the stretches between the PSBs of a steady loop are all the same. */
static void a_loop_without_times_takes_the_offsets_word_or_reports_a_gap(void **state)
{
	(void)state;
	for (uint64_t knows_offsets = 0; knows_offsets < 2; knows_offsets++) {
		reset(NULL);
		toy.sync_period = 100;
		toy_begin(&toy);
		while (toy.writer.size < 2000) {
			toy.dice = 2;
			toy_lap(&toy);
		}
		toy_end(&toy);
		add(PT_BUFFER_SNAPSHOT, 0, 1200, 0, 0);
		add(PT_BUFFER_SNAPSHOT, 900, toy.writer.size, 0, knows_offsets * 900);
		if (knows_offsets)
			assert_whole();
		assert_int_equal(troubles, !knows_offsets);
	}
}

static void a_cut_may_be_told_before_or_after_its_data(void **state)
{
	(void)state;
	for (int told_late = 0; told_late < 2; told_late++) {
		struct pt_item item;
		size_t cut;

		reset(NULL);
		toy_begin(&toy);
		pt_put_bit(&toy.writer, true);
		pt_put_waiting_bits(&toy.writer);
		cut = toy.writer.size;
		toy_begin(&toy);
		toy_end(&toy);
		if (!told_late)
			pt_stream_cut(stream, cut);
		pt_stream_add(stream, PT_BUFFER_EXACT, 0,
			      (struct bytes){ toy.writer.bytes, toy.writer.size });
		assert_true(pt_stream_next(stream, &item));
		if (told_late)
			pt_stream_cut(stream, cut);
		drain();
		assert_string_equal(
			story,
			"trace begin -1>0; conditional jump 1>8; trace begin -1>0; asynchronous branch / trace end 0>-1; ");
	}
}

static void a_trace_that_begins_on_a_branch_keeps_it(void **state)
{
	(void)state;
	pt_put_sync(&toy.writer, TOY + 3);
	pt_put_ip(&toy.writer, ppt_tip_pgd, 0);
	assert_string_equal(decode_all(), "trace begin / call 3>16; return / trace end 17>-1; ");
}

static void an_address_filter_ends_the_trace_where_the_flow_leaves_it(void **state)
{
	(void)state;
	toy_begin(&toy);
	pt_put_bit(&toy.writer, false);
	pt_put_ip(&toy.writer, ppt_tip_pgd, TOY + 16);
	pt_put_begin(&toy.writer, TOY);
	pt_put_ip(&toy.writer, ppt_tip_pgd, TOY + 8);
	pt_put_begin(&toy.writer, TOY);
	pt_put_ip(&toy.writer, ppt_tip_pgd, TOY + 3);
	assert_string_equal(
		decode_all(),
		"trace begin -1>0; call / trace end 3>16; trace begin -1>0; conditional jump / trace end 1>8; "
		"trace begin -1>0; trace end 3>-1; ");
}

static void interrupts_and_far_branches_have_their_kinds(void **state)
{
	(void)state;
	toy_begin(&toy);
	pt_put_ip(&toy.writer, ppt_fup, TOY + 1);
	pt_put_ip(&toy.writer, ppt_tip, TOY + 18);
	pt_put_ip(&toy.writer, ppt_tip, TOY + 20);
	pt_put_ip(&toy.writer, ppt_tip, TOY + 10);
	pt_put_ip(&toy.writer, ppt_tip, TOY + 12);
	pt_put_interrupt(&toy.writer, TOY + 1);
	assert_string_equal(
		decode_all(),
		"trace begin -1>0; hardware interrupt 1>18; software interrupt 18>20; return from interrupt 20>10; "
		"system call 10>12; unconditional jump 12>0; asynchronous branch / trace end 1>-1; ");
}

static void a_far_branch_may_change_the_mode(void **state)
{
	(void)state;
	pt_put_sync(&toy.writer, 0);
	pt_put_begin(&toy.writer, TOY + 20);
	pt_put_mode(&toy.writer, ptem_32bit);
	pt_put_ip(&toy.writer, ppt_tip, TOY + 22);
	pt_put_ip(&toy.writer, ppt_tip, TOY);
	assert_string_equal(decode_all(),
			    "trace begin -1>20; return from interrupt 20>22; unconditional jump 29>0; ");
}

static void a_transaction_marks_its_branches_and_may_abort(void **state)
{
	(void)state;
	toy_begin(&toy);
	pt_put_transaction(&toy.writer, true, false, TOY + 1);
	pt_put_bit(&toy.writer, false);
	pt_put_transaction(&toy.writer, false, true, TOY + 17);
	pt_put_ip(&toy.writer, ppt_tip, TOY + 10);
	pt_put_ip(&toy.writer, ppt_tip_pgd, 0);
	assert_string_equal(
		decode_all(),
		"trace begin -1>0; call in tx 3>16; transaction abort 17>10; system call / trace end 10>-1; ");
}

static void after_an_overflow_the_flow_goes_on_where_the_processor_says(void **state)
{
	(void)state;
	toy_begin(&toy);
	pt_put_bit(&toy.writer, false);
	pt_put(&toy.writer, (struct pt_packet){ ppt_ovf });
	toy.writer.last_ip = 0;
	pt_put_ip(&toy.writer, ppt_fup, TOY + 16);
	pt_put_ip(&toy.writer, ppt_tip, TOY + 8);
	assert_string_equal(decode_all(), "trace begin -1>0; overflow; return 17>8; ");
}

static void missing_code_and_endless_loops_cost_only_their_stretch(void **state)
{
	(void)state;
	for (uint64_t to = TOY + 14; to <= TOY + 114; to += 100) {
		pt_put_sync(&toy.writer, TOY);
		pt_put_bit(&toy.writer, true);
		pt_put_ip(&toy.writer, ppt_tip, to);
		pt_put_bit(&toy.writer, true);
	}
	toy_begin(&toy);
	assert_string_equal(decode_all(),
			    "conditional jump 1>8; unconditional jump 8>14; corrupt; "
			    "conditional jump 1>8; unconditional jump 8>114; no code; trace begin -1>0; ");
}

static void there_are_42_kinds(void **state)
{
	char name[BRANCH_KIND_BYTES];
	size_t count = 0;

	(void)state;
	for (unsigned int flags = 0; flags <= BRANCH_KIND_FLAGS_MAX; flags++)
		count += branch_kind_name(flags, name);
	assert_int_equal(count, 42);
}

static void a_traced_time_gets_its_upper_bits_from_the_reference(void **state)
{
	const uint64_t wrap = 1ULL << 56;

	(void)state;
	assert_int_equal(tsc_extend(5, 0), 5);
	assert_int_equal(tsc_extend(5, 3 * wrap - 10), 3 * wrap + 5);
	assert_int_equal(tsc_extend(wrap - 5, 3 * wrap + 10), 3 * wrap - 5);
}

#define TEST(name) cmocka_unit_test_setup(name, reset)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(data_may_arrive_byte_by_byte),
		TEST(only_the_stretch_since_the_last_sync_is_decoded_again),
		TEST(a_trace_that_breaks_off_gives_a_prefix),
		TEST(snapshots_join_at_every_cut_and_padding),
		TEST(a_snapshot_with_nothing_new_adds_nothing),
		TEST(snapshots_that_do_not_meet_are_never_joined),
		TEST(a_loop_without_times_takes_the_offsets_word_or_reports_a_gap),
		TEST(a_cut_may_be_told_before_or_after_its_data),
		TEST(a_trace_that_begins_on_a_branch_keeps_it),
		TEST(an_address_filter_ends_the_trace_where_the_flow_leaves_it),
		TEST(interrupts_and_far_branches_have_their_kinds),
		TEST(a_far_branch_may_change_the_mode),
		TEST(a_transaction_marks_its_branches_and_may_abort),
		TEST(after_an_overflow_the_flow_goes_on_where_the_processor_says),
		TEST(missing_code_and_endless_loops_cost_only_their_stretch),
		TEST(there_are_42_kinds),
		TEST(a_traced_time_gets_its_upper_bits_from_the_reference),
	};
	int failed;

	code = pt_code_new();
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	reset(NULL);
	pt_stream_free(stream);
	pt_code_free(code);
	return failed;
}
