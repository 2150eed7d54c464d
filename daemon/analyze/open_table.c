#include "analyze/open_table.h"

#include <stdlib.h>
#include <sys/param.h>

/* For a cgroup's path, unit and container. One that needs more is not kept. */
#define KEPT_CGROUP_BYTES 768

size_t open_table_init(struct open_table *table, uint32_t capacity, const struct keepsake *keepsake,
		       uint64_t seed)
{
	size_t kept = keepsake->raw_bytes + (keepsake->cgroup ? KEPT_CGROUP_BYTES : 0);
	size_t buckets = hash_slot_count(capacity);

	*table = (struct open_table){
		.keepsake = *keepsake,
		.stride = roundup(sizeof(struct open_pair) + kept, _Alignof(struct open_pair)),
		.seed = seed,
		.bucket_mask = (uint32_t)buckets - 1,
	};
	table->buckets = calloc(buckets, sizeof(void *));
	table->pool = malloc(capacity * table->stride);
	return table->buckets && table->pool ? buckets * sizeof(void *) + capacity * table->stride : 0;
}

void open_table_release(struct open_table *table)
{
	free(table->buckets);
	free(table->pool);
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

static void start_keep(const struct keepsake *keepsake, struct open_pair *open, const struct moment *start)
{
	size_t raw_bytes = MIN(start->raw.size, keepsake->raw_bytes);

	open->start = (struct moment){
		.event = start->event,
		.time = start->time,
		.period = start->period,
		.pid = start->pid,
		.tid = start->tid,
		.cpu = start->cpu,
		.narrow = start->narrow,
		.raw = { open->kept, raw_bytes },
	};
	if (raw_bytes)
		memcpy(open->kept, start->raw.data, raw_bytes);
	if (keepsake->task && start->task) {
		open->task = *start->task;
		open->start.task = &open->task;
	}
	if (keepsake->cgroup && start->cgroup && cgroup_fits(start->cgroup)) {
		char *room = (char *)open->kept + raw_bytes;

		open->cgroup.serial = start->cgroup->serial;
		open->cgroup.path = string_keep(start->cgroup->path, &room);
		open->cgroup.unit = string_keep(start->cgroup->unit, &room);
		open->cgroup.container = string_keep(start->cgroup->container, &room);
		open->start.cgroup = &open->cgroup;
	}
}

void open_table_add(struct open_table *table, struct open_key key, const struct moment *start)
{
	struct open_pair **bucket = open_table_bucket(table, key);
	struct open_pair *open = table->spare;

	if (open)
		table->spare = open->chain;
	else
		open = (struct open_pair *)(table->pool + table->pool_used++ * table->stride);
	open->key = key;
	open->bucket = bucket;
	open->depth = 1;
	open->ambiguous = false;
	open->chain = *bucket;
	*bucket = open;
	open->older = table->newest;
	open->newer = NULL;
	*(table->newest ? &table->newest->newer : &table->oldest) = open;
	table->newest = open;
	table->count++;
	start_keep(&table->keepsake, open, start);
}

void open_table_remove(struct open_table *table, struct open_pair *open)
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
}
