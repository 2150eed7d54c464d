#include "analyze/open_pairs.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define KEYS 200U

/* The stack under each key has `count` words, which rise from `base`. */
struct model {
	struct {
		uint64_t base;
		size_t count;
	} stacks[KEYS];
};

struct rig {
	int fd;
	struct durable *durable;
	struct open_pairs table;
};

static struct traced_event event;

static void worker_begin(struct rig *rig)
{
	const struct traced_event *events[] = { &event };
	size_t size;

	assert_true(open_pairs_init(&rig->table, KEYS, &(struct start_needs){ 0 }, true, 1));
	size = open_pairs_durable_size(&rig->table);
	assert_int_equal(ftruncate(rig->fd, (off_t)durable_file_size(size)), 0);
	assert_int_equal(durable_attach(rig->fd, durable_file_size(size), &rig->durable), 0);
	open_pairs_attach(&rig->table, rig->durable, durable_part(rig->durable, DURABLE_ANALYSIS, size),
			  &(struct event_list){ .events = events, .count = 1 });
}

static void worker_end(struct rig *rig)
{
	open_pairs_release(&rig->table);
	durable_free(rig->durable);
}

static struct open_pair *find(struct rig *rig, uint64_t number)
{
	struct open_key key = { number };

	return open_pairs_find(open_pairs_bucket(&rig->table, key), key);
}

static struct start_stack add(struct rig *rig, uint64_t number, uint64_t base, size_t count)
{
	struct open_key key = { number };
	struct open_pair *open = open_pairs_add(&rig->table, open_pairs_bucket(&rig->table, key), key,
						&(struct moment){ .event = &event });
	uint64_t words[STACK_FRAMES_MAX];

	for (size_t i = 0; i < count; i++)
		words[i] = base + i;
	open->stack = start_stacks_keep(&rig->table.stacks, &(struct bare_stack){ words, count });
	return open->stack;
}

static void assert_matches(struct rig *rig, const struct model *model)
{
	uint64_t words[STACK_FRAMES_MAX] = { 0 };

	for (uint64_t key = 0; key < KEYS; key++) {
		const struct open_pair *open = find(rig, key);

		assert_int_equal(open ? open->stack.count : 0, model->stacks[key].count);
		if (open)
			start_stacks_read(&rig->table.stacks, &open->stack, words);
		for (size_t i = 0; i < model->stacks[key].count; i++)
			assert_int_equal(words[i], model->stacks[key].base + i);
	}
}

/* Far more cells are taken than the pool has, so one that is not given back shows too. */
static void a_killed_worker_leaves_the_stacks_of_its_last_commit(void **state)
{
	struct rig rig = { memfd_create("durable", 0) };
	struct model now = { 0 }, committed = now;
	unsigned short seed[3] = { 16 };

	(void)state;
	worker_begin(&rig);
	for (uint64_t step = 1; step < 100000; step++) {
		uint64_t key = (uint64_t)nrand48(seed) % KEYS, dice = (uint64_t)nrand48(seed) % 400;

		if (dice == 0) {
			worker_end(&rig);
			worker_begin(&rig);
			now = committed;
			assert_matches(&rig, &now);
		} else if (dice < 3) {
			durable_commit(rig.durable);
			committed = now;
		} else if (dice < 40 && rig.table.oldest) {
			now.stacks[rig.table.oldest->key.first].count = 0;
			open_pairs_remove_oldest(&rig.table);
		} else if (now.stacks[key].count) {
			now.stacks[key].count = 0;
			open_pairs_remove(&rig.table, find(&rig, key));
		} else {
			now.stacks[key].base = step << 16;
			now.stacks[key].count = dice;
			assert_false(add(&rig, key, step << 16, dice).truncated);
		}
	}
	worker_end(&rig);
	close(rig.fd);
}

static void a_full_pool_truncates_until_room_is_made(void **state)
{
	struct rig rig = { memfd_create("durable", 0) };
	struct start_stack stack;
	uint64_t key = 0;

	(void)state;
	worker_begin(&rig);
	while ((stack = add(&rig, key++, 0, STACK_FRAMES_MAX)).count == STACK_FRAMES_MAX)
		assert_true(!stack.truncated && key < KEYS - 2);
	assert_true(stack.truncated);
	stack = add(&rig, key++, 0, 1);
	assert_true(stack.truncated && !stack.count);
	open_pairs_remove_oldest(&rig.table);
	assert_false(add(&rig, key, 0, STACK_FRAMES_MAX).truncated);
	worker_end(&rig);
	close(rig.fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_killed_worker_leaves_the_stacks_of_its_last_commit),
		cmocka_unit_test(a_full_pool_truncates_until_room_is_made),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
