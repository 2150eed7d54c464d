#include "proto/history/unpack.h"
#include "proto/history/walk.h"
#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#include <cmocka.h>

#define FILES 3
#define FRAMES 3 /* in each file, after its `session` line */
#define LINES 5	 /* in each frame */
#define ALL_LINES (FILES * FRAMES * LINES)

static struct file {
	unsigned char bytes[4096];
	size_t size, body_size; /* with its summary, and without */
} files[FILES];

static void frame_add(struct file *file, struct history_frame frame, const char *text)
{
	unsigned char *packed = file->bytes + file->size + history_index_size(&frame);
	ZSTD_CCtx *zstd = ZSTD_createCCtx();

	ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
	frame.text_size = (uint32_t)strlen(text);
	frame.packed_size = ZSTD_compress2(zstd, packed, 1024, text, frame.text_size);
	ZSTD_freeCCtx(zstd);
	history_index_write(&frame, file->bytes + file->size);
	file->size += history_index_size(&frame) + frame.packed_size;
}

/* Line N is a sample at the time N. */
static struct history_frame frame_of(uint32_t flags, uint64_t first, uint64_t end)
{
	return (struct history_frame){ flags,
				       7,
				       first,
				       end,
				       first - 1,
				       end - 1,
				       (int64_t)first,
				       (int64_t)end,
				       .events = "a\0bc",
				       .events_size = 5 };
}

static int files_make(void **state)
{
	uint64_t seq = 1;

	(void)state;
	for (struct file *file = files; file < files + FILES; file++) {
		struct history_frame summary = frame_of(HISTORY_SUMMARY, seq, seq + (uint64_t)FRAMES * LINES);

		frame_add(file, frame_of(HISTORY_HAS_SESSION, seq, seq), "{\"type\":\"session\"}\n");
		for (int frame = 0; frame < FRAMES; frame++) {
			char text[512], *at = text;

			for (int line = 0; line < LINES; line++)
				at += sprintf(at, "{\"type\":\"sample\",\"seq\":%" PRIu64 "}\n", seq++);
			frame_add(file, frame_of(0, seq - LINES, seq), text);
		}
		summary.packed_size = file->body_size = file->size;
		history_index_write(&summary, file->bytes + file->size);
		file->size += history_index_size(&summary);
	}
	return 0;
}

struct outcome {
	uint64_t next, lost, unknown, sessions;
};

/* Each line must be the next one, or name exactly those that are missing before the next. */
static void line_check(struct json_object *line, struct outcome *outcome)
{
	assert_non_null(line);
	if (!strcmp(member_string(line, "type"), "session")) {
		outcome->sessions++;
	} else if (member(line, "seq")) {
		assert_int_equal(member_unsigned(line, "seq"), outcome->next++);
	} else if (member(line, "to_seq")) {
		assert_int_equal(member_unsigned(line, "from_seq"), outcome->next);
		outcome->next += member_unsigned(line, "count");
		outcome->lost += member_unsigned(line, "count");
		assert_int_equal(member_unsigned(line, "to_seq") + 1, outcome->next);
	} else {
		assert_string_equal(member_string(line, "where"), "history");
		outcome->unknown++;
	}
	json_object_put(line);
}

static int file_open(const struct file *file)
{
	int fd = memfd_create("history", MFD_CLOEXEC);

	assert_int_equal(write(fd, file->bytes, file->size), file->size);
	return fd;
}

static struct outcome read_with_middle(const struct file *middle)
{
	const struct file *list[FILES] = { &files[0], middle, &files[2] };
	struct history_unpacker *unpacker = history_unpacker_new();
	struct history_walk *walk = history_walk_new();
	struct outcome outcome = { .next = 1 };

	for (int i = 0; i < FILES; i++) {
		int fd = file_open(list[i]);
		struct history_frame frame;
		struct history_text text;

		history_walk_enter(walk, fd, list[i]->size);
		while (history_walk_next(walk, &frame) > 0) {
			assert_int_equal(history_unpack(unpacker, fd, &frame, &text), 0);
			for (char *line = text.lines, *end; (end = strchr(line, '\n')); line = end + 1)
				line_check(json_parse_trusted(line, (size_t)(end - line)), &outcome);
		}
		close(fd);
	}
	history_walk_free(walk);
	history_unpacker_free(unpacker);
	assert_int_equal(outcome.next, ALL_LINES + 1);
	return outcome;
}

static void whole_files_give_every_line(void **state)
{
	struct outcome outcome = read_with_middle(&files[1]);

	(void)state;
	assert_int_equal(outcome.lost + outcome.unknown, 0);
	assert_int_equal(outcome.sessions, FILES);
}

static void any_damaged_byte_costs_at_most_its_frame_and_is_counted(void **state)
{
	size_t losses = 0;

	(void)state;
	for (size_t at = 0; at < files[1].size; at++) {
		struct file damaged = files[1];
		struct outcome outcome;

		damaged.bytes[at] ^= 1 << at % 8;
		outcome = read_with_middle(&damaged);
		assert_true(outcome.lost == 0 || outcome.lost == LINES);
		assert_int_equal(outcome.sessions, FILES);
		losses += outcome.lost > 0;
	}
	assert_true(losses > files[1].size / 2);
}

static void a_file_that_is_cut_anywhere_is_counted_by_the_next(void **state)
{
	(void)state;
	for (struct file cut = files[1]; cut.size--;)
		assert_int_equal(read_with_middle(&cut).lost > 0, cut.size < cut.body_size);
}

static void a_file_that_grows_is_read_on_from_its_torn_frame(void **state)
{
	struct history_walk *walk = history_walk_new();
	int fd = file_open(&files[0]);
	struct history_frame frame;
	uint64_t next = 1;

	(void)state;
	history_walk_enter(walk, fd, 0);
	for (size_t size = 1; size <= files[0].size; size++) {
		history_walk_extend(walk, size);
		while (history_walk_next(walk, &frame) > 0 && !(frame.flags & HISTORY_TORN)) {
			assert_false(frame.flags & HISTORY_DAMAGED);
			assert_int_equal(frame.first_seq, next);
			next = frame.end_seq;
		}
	}
	assert_int_equal(next, FRAMES * LINES + 1);
	history_walk_free(walk);
	close(fd);
}

static void a_summary_stands_for_its_file_but_not_for_files_joined_to_it(void **state)
{
	struct history_walk *walk = history_walk_new();
	int fd = file_open(&files[0]);
	struct history_frame frame;

	(void)state;
	history_walk_enter(walk, fd, files[0].size);
	assert_true(history_walk_summary(walk, &frame));
	assert_string_equal(history_frame_next_event(&frame, history_frame_next_event(&frame, NULL)), "bc");
	history_walk_skip(walk);
	assert_int_equal(history_walk_next(walk, &frame), 0);
	assert_int_equal(write(fd, files[1].bytes, files[1].size), files[1].size);
	history_walk_enter(walk, fd, files[0].size + files[1].size);
	assert_false(history_walk_summary(walk, &frame));
	history_walk_free(walk);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(whole_files_give_every_line),
		cmocka_unit_test(any_damaged_byte_costs_at_most_its_frame_and_is_counted),
		cmocka_unit_test(a_file_that_is_cut_anywhere_is_counted_by_the_next),
		cmocka_unit_test(a_file_that_grows_is_read_on_from_its_torn_frame),
		cmocka_unit_test(a_summary_stands_for_its_file_but_not_for_files_joined_to_it),
	};

	return cmocka_run_group_tests(tests, files_make, NULL);
}
