#include "analyze/open_pairs.h"

#include <stdlib.h>
#include <sys/param.h>

/* For a cgroup's path, unit and container. One that needs more is not kept. */
#define KEPT_CGROUP_BYTES 768

struct open_file {
	uint64_t transaction; /* the last one that touched `removed_through` */
	/* Pairs up to this `arrival` are gone, whatever their `depth`. A gap or a timeout can end a million
	 * at once, which the undo log could not hold one by one. */
	uint64_t removed_through;
	/* These two are never rolled back. Keys hold hashes, so all workers use the first one's seed. */
	uint64_t seed;
	uint64_t used; /* places of the pool that have ever held a pair */
	_Alignas(struct open_pair) unsigned char pool[];
};

DURABLE_LAYOUT(DURABLE_ANALYSIS, struct open_file, struct open_pair, DURABLE_NUMBER(KEPT_CGROUP_BYTES));

size_t open_pairs_init(struct open_pairs *table, uint32_t capacity, const struct start_needs *start_needs,
		       bool keeps_stacks, uint64_t seed)
{
	size_t kept = start_needs->raw_bytes + (start_needs->cgroup ? KEPT_CGROUP_BYTES : 0);
	size_t buckets = hash_slot_count(capacity), for_stacks = 0;

	*table = (struct open_pairs){
		.start_needs = *start_needs,
		.stride = roundup(sizeof(struct open_pair) + kept, _Alignof(struct open_pair)),
		.seed = seed,
		.capacity = capacity,
		.bucket_mask = (uint32_t)buckets - 1,
	};
	table->buckets = calloc(buckets, sizeof(void *));
	if (!table->buckets || (keeps_stacks && !(for_stacks = start_stacks_init(&table->stacks, capacity))))
		return 0;
	return buckets * sizeof(void *) + for_stacks;
}

void open_pairs_shrink(struct open_pairs *table, uint32_t capacity)
{
	table->capacity = capacity;
	start_stacks_shrink(&table->stacks, capacity);
}

void open_pairs_release(struct open_pairs *table)
{
	free(table->buckets);
	start_stacks_release(&table->stacks);
}

size_t open_pairs_durable_size(const struct open_pairs *table)
{
	return sizeof(struct open_file) + table->capacity * table->stride +
	       start_stacks_durable_size(&table->stacks);
}

static struct open_pair *pool_at(const struct open_pairs *table, size_t index)
{
	return (struct open_pair *)(table->file->pool + index * table->stride);
}

static bool cgroup_fits(const struct cgroup *cgroup)
{
	return strlen(cgroup->path) + strlen(cgroup->unit ?: "") + strlen(cgroup->container ?: "") + 3 <=
	       KEPT_CGROUP_BYTES;
}

static const char *string_keep(const char *string, char **room)
{
	char *copy = *room;

	if (!string)
		return NULL;
	*room = stpcpy(copy, string) + 1;
	return copy;
}

static void start_keep(const struct start_needs *start_needs, struct open_pair *open,
		       const struct moment *start)
{
	size_t raw_bytes = MIN(start->raw.size, start_needs->raw_bytes);

	open->event_index = start->event->index;
	open->stack = (struct start_stack){ 0 };
	open->start = *start;
	open->start.raw = (struct bytes){ open->kept, raw_bytes };
	open->start.task = NULL;
	open->start.cgroup = NULL;
	open->cgroup.serial = start->cgroup ? start->cgroup->serial : 0;
	if (raw_bytes)
		memcpy(open->kept, start->raw.data, raw_bytes);
	if (start_needs->task && start->task) {
		open->task = *start->task;
		open->start.task = &open->task;
	}
	if (start_needs->cgroup && start->cgroup && cgroup_fits(start->cgroup)) {
		char *room = (char *)open->kept + raw_bytes;

		open->cgroup.path = string_keep(start->cgroup->path, &room);
		open->cgroup.unit = string_keep(start->cgroup->unit, &room);
		open->cgroup.container = string_keep(start->cgroup->container, &room);
		open->start.cgroup = &open->cgroup;
	}
}

/* A pointer that an earlier worker left is invalid here. It only says whether the string is present. */
static void string_find_again(const char **string, const char **room)
{
	if (!*string)
		return;
	*string = *room;
	*room += strlen(*room) + 1;
}

static void start_find_again(struct open_pair *open, const struct event_list *events)
{
	const char *room = (const char *)open->kept + open->start.raw.size;

	open->start.event = events->events[open->event_index];
	open->start.raw.data = open->kept;
	if (open->start.task)
		open->start.task = &open->task;
	if (open->start.cgroup) {
		open->start.cgroup = &open->cgroup;
		string_find_again(&open->cgroup.path, &room);
		string_find_again(&open->cgroup.unit, &room);
		string_find_again(&open->cgroup.container, &room);
	}
}

static inline void link_newest(struct open_pairs *table, struct open_pair **bucket, struct open_pair *open)
{
	open->bucket = bucket;
	open->chain = *bucket;
	*bucket = open;
	open->older = table->newest;
	open->newer = NULL;
	*(table->newest ? &table->newest->newer : &table->oldest) = open;
	table->newest = open;
	table->count++;
}

static inline void unlink_and_spare(struct open_pairs *table, struct open_pair *open)
{
	struct open_pair **link = open->bucket;

	while (*link != open)
		link = &(*link)->chain;
	*link = open->chain;
	*(open->older ? &open->older->newer : &table->oldest) = open->newer;
	*(open->newer ? &open->newer->older : &table->newest) = open->older;
	open->chain = table->spare;
	table->spare = open;
	table->count--;
	if (open->stack.count)
		start_stacks_drop(&table->stacks, &open->stack);
}

static int arrival_compare(const void *left, const void *right)
{
	const struct open_pair *one = *(struct open_pair *const *)left;
	const struct open_pair *other = *(struct open_pair *const *)right;

	return (one->arrival > other->arrival) - (one->arrival < other->arrival);
}

/* Returns the oldest of the pool's pairs, chained to the others by `newer`. The buckets are still empty, and
 * lend their room for sorting. */
static struct open_pair *pool_sort(struct open_pairs *table)
{
	struct open_pair **found = table->buckets, *oldest = NULL;
	size_t count = 0;

	for (size_t i = 0; i < table->file->used; i++) {
		struct open_pair *open = pool_at(table, i);

		if (open->depth && open->arrival > table->file->removed_through) {
			found[count++] = open;
		} else {
			open->chain = table->spare;
			table->spare = open;
		}
	}
	qsort(found, count, sizeof(void *), arrival_compare);
	while (count--) {
		found[count]->newer = oldest;
		oldest = found[count];
		found[count] = NULL;
	}
	return oldest;
}

void open_pairs_attach(struct open_pairs *table, struct durable *durable, void *memory,
		       const struct event_list *events)
{
	table->durable = durable;
	table->file = memory;
	if (!table->file->used)
		table->file->seed = table->seed;
	table->seed = table->file->seed;
	table->arrivals = table->file->removed_through;
	start_stacks_attach(&table->stacks, durable, pool_at(table, table->capacity));
	for (struct open_pair *open = pool_sort(table), *newer; open; open = newer) {
		newer = open->newer;
		start_find_again(open, events);
		link_newest(table, open_pairs_bucket(table, open->key), open);
		table->arrivals = open->arrival;
		start_stacks_claim(&table->stacks, &open->stack);
	}
	start_stacks_free_unclaimed(&table->stacks);
}

/* To roll a free place back, it is enough to make it free again. */
__attribute__((noinline)) void open_pairs_log(const struct open_pairs *table, struct open_pair *open)
{
	durable_touch(table->durable, open, open->depth ? table->stride : offsetof(struct open_pair, key));
	open->transaction = durable_transaction(table->durable);
}

struct open_pair *open_pairs_add(struct open_pairs *table, struct open_pair **bucket, struct open_key key,
				 const struct moment *start)
{
	struct open_pair *open = table->spare;

	if (open)
		table->spare = open->chain;
	else
		open = pool_at(table, table->file->used++);
	open_pairs_touch(table, open);
	open->depth = 1;
	open->ambiguous = false;
	open->key = key;
	open->arrival = ++table->arrivals;
	link_newest(table, bucket, open);
	start_keep(&table->start_needs, open, start);
	return open;
}

void open_pairs_remove(struct open_pairs *table, struct open_pair *open)
{
	open_pairs_touch(table, open);
	open->depth = 0;
	unlink_and_spare(table, open);
}

void open_pairs_remove_oldest(struct open_pairs *table)
{
	struct open_file *file = table->file;
	uint64_t transaction = durable_transaction(table->durable);

	if (file->transaction != transaction) {
		durable_touch(table->durable, file, offsetof(struct open_file, seed));
		file->transaction = transaction;
	}
	file->removed_through = table->oldest->arrival;
	unlink_and_spare(table, table->oldest);
}
