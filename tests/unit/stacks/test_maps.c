/* Address spaces over time, held against a model that forgets nothing. */
#include "stacks/maps.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define PAGE 4096ULL
#define PAGES 24
#define PIDS 4
#define STEPS 400

struct fixture {
	int fd;
	struct durable *durable;
	struct maps *maps;
};

static void attach(struct fixture *fixture)
{
	assert_int_equal(
		durable_attach(fixture->fd, durable_file_size(maps_durable_size()), &fixture->durable), 0);
	assert_int_equal(maps_new(fixture->durable, &fixture->maps), 0);
}

static void detach(struct fixture *fixture)
{
	free(fixture->maps);
	durable_free(fixture->durable);
}

static int set_up(void **state)
{
	struct fixture *fixture = *state = calloc(1, sizeof(*fixture));

	fixture->fd = memfd_create("maps", MFD_CLOEXEC);
	assert_int_equal(ftruncate(fixture->fd, (off_t)durable_file_size(maps_durable_size())), 0);
	attach(fixture);
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	detach(fixture);
	close(fixture->fd);
	free(fixture);
	return 0;
}

static struct mapping *mapping_of(const char *path, uint64_t page, uint64_t pages, uint64_t time)
{
	static struct mapping mapping;

	mapping.start = page * PAGE;
	mapping.end = (page + pages) * PAGE;
	mapping.offset = 0;
	mapping.time = time;
	map_file_init(&mapping.file, path, &(struct file_identity){ .build_id = { { 1 }, 1 } });
	return &mapping;
}

static void add(struct fixture *fixture, int32_t pid, const struct mapping *mapping)
{
	maps_add(fixture->maps, maps_find_space(fixture->maps, pid, mapping->time), mapping);
	durable_commit(fixture->durable);
}

/* "PATH+PAGE" of the file's page that is there, or "". */
static const char *at(struct fixture *fixture, int32_t pid, uint64_t time, uint64_t page)
{
	const struct space *space = maps_find_space(fixture->maps, pid, time);
	static char text[PATH_MAX + 32];
	struct mapping found;

	if (!space || !maps_find(fixture->maps, space, time, page * PAGE, &found))
		return "";
	snprintf(text, sizeof(text), "%s+%d", found.file.path,
		 (int)((page * PAGE - found.start + found.offset) / PAGE));
	return text;
}

static void every_past_moment_matches_the_model(void **state)
{
	static char model[STEPS][PIDS][PAGES][16];
	struct fixture *fixture = *state;
	unsigned int seed = 5;

	for (int32_t pid = 0; pid < PIDS; pid++)
		maps_begin(fixture->maps, pid + 1, 0, 0);
	for (int time = 1; time < STEPS; time++) {
		int pid = rand_r(&seed) % PIDS, other = (pid + 1 + rand_r(&seed) % (PIDS - 1)) % PIDS;
		int choice = rand_r(&seed) % 10, page = rand_r(&seed) % (PAGES - 6),
		    pages = 1 + rand_r(&seed) % 6;
		char path[8];

		memcpy(model[time], model[time - 1], sizeof(model[0]));
		if (choice == 0) {
			maps_begin(fixture->maps, pid + 1, (uint64_t)time, 0);
			memset(model[time][pid], 0, sizeof(model[0][0]));
		} else if (choice == 1) {
			maps_fork(fixture->maps, pid + 1, other + 1, (uint64_t)time);
			memcpy(model[time][pid], model[time][other], sizeof(model[0][0]));
		} else {
			snprintf(path, sizeof(path), "/%c", 'a' + rand_r(&seed) % 3);
			add(fixture, pid + 1,
			    mapping_of(path, (uint64_t)page, (uint64_t)pages, (uint64_t)time));
			for (int i = 0; i < pages; i++)
				snprintf(model[time][pid][page + i], sizeof(model[0][0][0]), "%.2s+%d", path,
					 i);
		}
	}
	for (int time = 0; time < STEPS; time++)
		for (int pid = 0; pid < PIDS; pid++)
			for (int page = 0; page < PAGES; page++)
				assert_string_equal(at(fixture, pid + 1, (uint64_t)time, (uint64_t)page),
						    model[time][pid][page]);
}

static void a_new_worker_sees_what_was_committed_and_nothing_else(void **state)
{
	struct fixture *fixture = *state;

	maps_begin(fixture->maps, 1, 1, 1);
	add(fixture, 1, mapping_of("/kept", 1, 2, 2));
	maps_add(fixture->maps, maps_find_space(fixture->maps, 1, 3), mapping_of("/undone", 1, 2, 3));
	maps_fork(fixture->maps, 2, 1, 4);
	maps_begin(fixture->maps, 1, 5, 5);
	maps_mark_stale(fixture->maps, 5);
	detach(fixture);
	attach(fixture);
	assert_string_equal(at(fixture, 1, 9, 2), "/kept+1");
	assert_null(maps_find_space(fixture->maps, 2, 9));
	assert_false(maps_state(fixture->maps, maps_find_space(fixture->maps, 1, 9), 9).stale);
}

static void swapping_two_libraries_for_ever_never_names_the_wrong_one(void **state)
{
	const uint64_t last = 3 * MAPS_PER_SPACE;
	struct fixture *fixture = *state;

	maps_begin(fixture->maps, 1, 0, 0);
	add(fixture, 1, mapping_of("/below", 0, 8, 0));
	for (uint64_t time = 1; time <= last; time++) {
		add(fixture, 1, mapping_of(time % 2 ? "/odd" : "/even", 4, 1, time));
		assert_string_equal(at(fixture, 1, time, 4), time % 2 ? "/odd+0" : "/even+0");
	}
	assert_false(maps_state(fixture->maps, maps_find_space(fixture->maps, 1, last), last).stale);
	for (uint64_t time = 1; time <= last; time++) {
		if (*at(fixture, 1, time, 4))
			assert_string_equal(at(fixture, 1, time, 4), time % 2 ? "/odd+0" : "/even+0");
		assert_string_equal(at(fixture, 1, time, 5), "/below+5");
	}
}

static void a_storm_of_processes_leaves_room_for_the_living_and_the_latest(void **state)
{
	struct fixture *fixture = *state;
	const int32_t last = 60000;
	char path[256];

	maps_begin(fixture->maps, 1, 0, 0);
	add(fixture, 1, mapping_of("/init", 0, 1, 0));
	for (int32_t pid = 2; pid <= last; pid++) {
		maps_fork(fixture->maps, pid, 1, (uint64_t)pid);
		snprintf(path, sizeof(path), "/%0200d", pid);
		add(fixture, pid, mapping_of(path, 1, 1, (uint64_t)pid));
		maps_end(fixture->maps, pid, (uint64_t)pid);
	}
	assert_string_equal(at(fixture, 1, UINT32_MAX, 0), "/init+0");
	for (int32_t pid = last - 1000; pid <= last; pid++) {
		snprintf(path, sizeof(path), "/%0200d+0", pid);
		assert_string_equal(at(fixture, pid, (uint64_t)pid, 1), path);
	}
	assert_null(maps_find_space(fixture->maps, 2, 2));
}

static void processes_whose_exit_was_never_seen_make_room_too(void **state)
{
	struct fixture *fixture = *state;

	for (int32_t pid = 1; pid <= 70000; pid++) {
		maps_begin(fixture->maps, pid, 1, 1);
		add(fixture, pid, mapping_of("/program", 0, 1, 1));
		assert_string_equal(at(fixture, pid, 1, 0), "/program+0");
	}
}

/* The undo log aborts the program when it overflows. */
static void one_process_with_the_longest_paths_stays_within_the_undo_log(void **state)
{
	struct fixture *fixture = *state;
	char path[PATH_MAX];

	for (int32_t pid = 1; pid <= 12; pid++) {
		struct space *space = maps_begin(fixture->maps, pid, 0, 1);
		uint64_t page = 0;

		do
			snprintf(path, sizeof(path), "/%02d%04000d", pid, (int)page);
		while (maps_add_more(fixture->maps, space, mapping_of(path, page++, 1, 0)));
		assert_false(durable_is_full(fixture->durable));
		assert_int_equal(strlen(at(fixture, pid, 0, 0)), 4005);
		maps_end(fixture->maps, pid, 1);
		durable_commit(fixture->durable);
	}
}

static bool is_doubtful(struct fixture *fixture, int32_t pid, uint64_t time)
{
	return maps_state(fixture->maps, maps_find_space(fixture->maps, pid, time), time).stale;
}

static void doubt_begins_at_the_gap_is_inherited_and_ends_with_exec(void **state)
{
	struct fixture *fixture = *state;

	maps_begin(fixture->maps, 1, 1, 1);
	add(fixture, 1, mapping_of("/a", 0, 1, 1));
	maps_mark_stale(fixture->maps, 10);
	maps_mark_stale(fixture->maps, 20);
	maps_fork(fixture->maps, 2, 1, 21);
	maps_begin(fixture->maps, 2, 30, 30);
	assert_false(is_doubtful(fixture, 1, 9));
	assert_true(is_doubtful(fixture, 1, 10));
	assert_true(is_doubtful(fixture, 2, 29));
	assert_false(is_doubtful(fixture, 2, 30));
}

static void a_mapping_that_finds_no_room_makes_its_space_doubtful_if_it_hides_another(void **state)
{
	struct fixture *fixture = *state;

	maps_begin(fixture->maps, 1, 0, 0);
	for (uint64_t page = 0; page <= MAPS_PER_SPACE; page++)
		add(fixture, 1, mapping_of("/a", page, 1, page));
	assert_false(is_doubtful(fixture, 1, MAPS_PER_SPACE));
	assert_string_equal(at(fixture, 1, MAPS_PER_SPACE, 0), "/a+0");
	add(fixture, 1, mapping_of("/b", 7, 1, MAPS_PER_SPACE + 1));
	assert_true(is_doubtful(fixture, 1, MAPS_PER_SPACE + 1));
}

/* A walk through all spaces for each look-up would take minutes. */
static void each_of_many_execs_is_found_until_it_is_dropped(void **state)
{
	struct fixture *fixture = *state;
	const uint64_t execs = 20000, kept = 16000;

	for (uint64_t exec = 1; exec <= execs; exec++) {
		maps_begin(fixture->maps, 1, 100 * exec, 0);
		durable_commit(fixture->durable);
	}
	assert_null(maps_find_space(fixture->maps, 1, 150));
	for (uint64_t time = 100 * (execs - kept); time < 100 * (execs + 1); time++) {
		const struct space *space = maps_find_space(fixture->maps, 1, time);

		assert_int_equal(maps_state(fixture->maps, space, time).began, time - time % 100);
	}
}

/* Frames are cached by version, so without one each frame of an old sample walks all mappings. */
static void a_past_moment_has_the_version_that_it_had_then(void **state)
{
	struct fixture *fixture = *state;
	const struct space *space = maps_begin(fixture->maps, 1, 0, 0);
	uint64_t versions[10];

	for (uint64_t i = 0; i < 10; i++) {
		add(fixture, 1, mapping_of("/a", i, 1, 10 * (i + 1)));
		versions[i] = maps_state(fixture->maps, space, 1000).version;
		assert_true(versions[i] > (i ? versions[i - 1] : 0));
	}
	assert_int_equal(maps_state(fixture->maps, space, 5).version, 0);
	for (uint64_t i = 0; i < 10; i++)
		assert_int_equal(maps_state(fixture->maps, space, 10 * (i + 1) + 5).version, versions[i]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_past_moment_matches_the_model),
		TEST(a_new_worker_sees_what_was_committed_and_nothing_else),
		TEST(swapping_two_libraries_for_ever_never_names_the_wrong_one),
		TEST(a_storm_of_processes_leaves_room_for_the_living_and_the_latest),
		TEST(processes_whose_exit_was_never_seen_make_room_too),
		TEST(one_process_with_the_longest_paths_stays_within_the_undo_log),
		TEST(doubt_begins_at_the_gap_is_inherited_and_ends_with_exec),
		TEST(a_mapping_that_finds_no_room_makes_its_space_doubtful_if_it_hides_another),
		TEST(each_of_many_execs_is_found_until_it_is_dropped),
		TEST(a_past_moment_has_the_version_that_it_had_then),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
