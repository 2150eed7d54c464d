/* The pairs that have started and not ended: a hash table of a fixed capacity, in the order of their age. */
#pragma once

#include "analyze/operand.h"
#include "state/hash.h"

/* Small enough to be passed in registers. */
struct open_key {
	uint64_t first, rest;
};

struct open_pair {
	struct open_key key;
	struct open_pair **bucket, *chain, *older, *newer;
	uint32_t depth; /* how many starts with this key have not ended */
	bool ambiguous; /* two of them overlapped, so no end can be told to belong to one */
	struct moment start;
	struct task task;
	struct cgroup cgroup;
	unsigned char kept[]; /* what `start.raw` and `cgroup` point into */
};

struct open_table {
	struct keepsake keepsake;
	struct open_pair **buckets, *oldest, *newest, *spare;
	unsigned char *pool;
	uint64_t seed;
	size_t stride;
	uint32_t bucket_mask, count, pool_used;
};

/* Pages are touched only as pairs open. Returns the most that the table will hold, or 0 without memory. */
size_t open_table_init(struct open_table *table, uint32_t capacity, const struct keepsake *keepsake,
		       uint64_t seed);
void open_table_release(struct open_table *table);

static inline struct open_pair **open_table_bucket(const struct open_table *table, struct open_key key)
{
	uint64_t seed = key.rest ? table->seed + hash_word(table->seed, key.rest) : table->seed;

	return &table->buckets[hash_word(seed, key.first) & table->bucket_mask];
}

static inline struct open_pair *open_table_find(const struct open_table *table, struct open_key key)
{
	struct open_pair *open = *open_table_bucket(table, key);

	while (open && (open->key.first != key.first || open->key.rest != key.rest))
		open = open->chain;
	return open;
}

/* The table must have room, and must not hold the key. */
void open_table_add(struct open_table *table, struct open_key key, const struct moment *start);
void open_table_remove(struct open_table *table, struct open_pair *open);
