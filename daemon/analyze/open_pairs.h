/* The pairs that have started and not ended: a hash table of a fixed capacity, and a list of them by age.
 *
 * The pairs lie in durable memory, so a transaction that a crash cuts short is rolled back. The hash table,
 * the list and all other pointers are not kept: a new worker rebuilds them from the pairs that it finds. */
#pragma once

#include "analyze/operand.h"
#include "analyze/start_stacks.h"
#include "durable/durable.h"
#include "proto/util/hash.h"

/* Small enough to be passed in registers. */
struct open_key {
	uint64_t first, rest;
};

struct open_pair {
	uint64_t transaction; /* the last one that touched it */
	uint32_t depth;	      /* how many starts with this key have not ended; 0 in a free place */
	bool ambiguous;	      /* two starts overlapped, so an end cannot be matched to either */
	struct open_key key;
	uint64_t arrival; /* rises from each pair to the next */
	struct open_pair **bucket, *chain, *older, *newer;
	struct moment start;
	uint32_t event_index; /* of `start.event` */
	struct start_stack stack;
	struct task task;
	struct cgroup cgroup; /* its `serial` is always kept, and 0 for none */
	unsigned char kept[]; /* what `start.raw` and `cgroup` point into */
};

struct open_pairs {
	struct start_needs start_needs;
	struct open_pair **buckets, *oldest, *newest, *spare;
	struct durable *durable;
	struct open_file *file;
	struct start_stacks stacks;
	uint64_t seed, arrivals;
	size_t stride;
	uint32_t capacity, bucket_mask, count;
};

/* Pages are touched only as pairs open. Returns the most heap that it will use, or 0 without memory. */
size_t open_pairs_init(struct open_pairs *table, uint32_t capacity, const struct start_needs *start_needs,
		       bool keeps_stacks, uint64_t seed);
void open_pairs_release(struct open_pairs *table);
/* Lowers the capacity of a table that is not attached yet. */
void open_pairs_shrink(struct open_pairs *table, uint32_t capacity);

size_t open_pairs_durable_size(const struct open_pairs *table);
/* `memory` is zero, or as another worker left it. */
void open_pairs_attach(struct open_pairs *table, struct durable *durable, void *memory,
		       const struct event_list *events);

static inline struct open_pair **open_pairs_bucket(const struct open_pairs *table, struct open_key key)
{
	uint64_t seed = key.rest ? table->seed + hash_word(table->seed, key.rest) : table->seed;

	return &table->buckets[hash_word(seed, key.first) & table->bucket_mask];
}

static inline struct open_pair *open_pairs_find(struct open_pair **bucket, struct open_key key)
{
	struct open_pair *open = *bucket;

	while (open && (open->key.first != key.first || open->key.rest != key.rest))
		open = open->chain;
	return open;
}

void open_pairs_log(const struct open_pairs *table, struct open_pair *open);

/* Call it before changing `depth` or `ambiguous`, so that the change can be rolled back. */
static inline void open_pairs_touch(const struct open_pairs *table, struct open_pair *open)
{
	if (__builtin_expect(open->transaction != durable_transaction(table->durable), false))
		open_pairs_log(table, open);
}

/* The table must have room, and must not hold the key, whose bucket this is. The caller may give the
 * new pair a `stack` from the table's `stacks`, which is dropped when the pair is removed. */
struct open_pair *open_pairs_add(struct open_pairs *table, struct open_pair **bucket, struct open_key key,
				 const struct moment *start);
/* The pair and its stack can still be read until the next one is added. */
void open_pairs_remove(struct open_pairs *table, struct open_pair *open);
/* However often this is called in one transaction, it adds only a few bytes to the undo log. */
void open_pairs_remove_oldest(struct open_pairs *table);
