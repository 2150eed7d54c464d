#include "stacks/maps.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SPACES_MAX 32768U
#define ENDED_MAX 16384U
#define NODES_MAX 262144U
#define BUCKETS 8192U
#define GAPS_MAX 16U
/* Once a new mapping covers this many older ones, those are dropped; see `space_prune`. */
#define HIDDEN_MAX 32U
/* A record stops making room once it has written this much to the undo log. Its last step writes less than
 * this again, so the whole record fits into the log. */
#define LOG_BUDGET (640U << 10)
#define WIDENED_BYTES (UINT64_C(64) << 20)
#define NEVER UINT64_MAX

struct node {
	uint32_t next, references, file;
	uint32_t pruned; /* older mappings of this range were dropped */
	uint64_t start, end, offset, time;
	uint64_t version; /* of the list that begins here */
};

struct space {
	uint32_t next; /* in its bucket, where a pid's newer spaces come first */
	uint32_t head, depth, gaps_seen;
	uint32_t skip, skip_length; /* an older space of this pid, and how many back it is */
	int32_t pid, parent;
	uint64_t serial, began, ended, known, stale_from;
};

struct maps_store {
	uint64_t serial;
	uint64_t gap_times[GAPS_MAX];
	uint32_t gaps, ended_first, ended_count, victim;
	struct cell_list space_list, node_list;
	uint32_t buckets[BUCKETS];
	uint32_t ended[SPACES_MAX]; /* a queue */
	struct space spaces[SPACES_MAX];
	struct node nodes[NODES_MAX];
};

DURABLE_LAYOUT(DURABLE_MAPS, struct maps_store);

struct maps {
	struct journal journal;
	struct maps_store *store;
	struct map_files *files;
};

size_t maps_durable_size(void)
{
	return sizeof(struct maps_store) + map_files_size();
}

size_t maps_shrinking_size(void)
{
	return NODES_MAX * sizeof(struct node);
}

int maps_new(struct durable *durable, struct maps **maps)
{
	struct maps_store *store = durable_part(durable, DURABLE_MAPS, maps_durable_size());
	struct maps *self = store ? malloc(sizeof(*self)) : NULL;

	if (!self)
		return -ENOMEM;
	*self = (struct maps){ .journal = { durable },
			       .store = store,
			       .files = (struct map_files *)(store + 1) };
	*maps = self;
	return 0;
}

static uint64_t serial_next(struct maps *maps)
{
	journal_touch(&maps->journal, &maps->store->serial, sizeof(uint64_t));
	return ++maps->store->serial;
}

static uint32_t *bucket_of(struct maps_store *store, int32_t pid)
{
	return &store->buckets[(uint32_t)pid % BUCKETS];
}

/* NULL where that space has been dropped, and its cell perhaps used again. */
static const struct space *space_skip(const struct maps_store *store, const struct space *space)
{
	const struct space *older = &store->spaces[space->skip];

	return older->serial && older->serial < space->serial ? older : NULL;
}

/* Gives a space its skip link, as in a skew-binary list: two skips of equal length n are joined into one
 * of 2n + 1, so lengths run 1, 1, 3, 1, 1, 3, 7. Any of a pid's spaces is then a logarithmic number of
 * steps away, however often it has executed a program. */
static void space_link_skip(const struct maps_store *store, struct space *space, const struct space *before)
{
	const struct space *far = space_skip(store, before);
	bool joins = far && far->skip_length == before->skip_length && space_skip(store, far);

	space->skip = joins ? far->skip : (uint32_t)(before - store->spaces);
	space->skip_length = joins ? 2 * far->skip_length + 1 : 1;
}

struct space *maps_find_space(struct maps *maps, int32_t pid, uint64_t time)
{
	struct space *spaces = maps->store->spaces;

	for (uint32_t i = *bucket_of(maps->store, pid); i;) {
		const struct space *far;

		if (spaces[i].pid == pid && spaces[i].began <= time)
			return &spaces[i];
		far = spaces[i].pid == pid ? space_skip(maps->store, &spaces[i]) : NULL;
		i = far && far->began > time ? spaces[i].skip : spaces[i].next;
	}
	return NULL;
}

static uint64_t space_version(const struct maps_store *store, const struct space *space, uint64_t time)
{
	uint32_t i = space->head;

	while (i && store->nodes[i].time > time)
		i = store->nodes[i].next;
	return store->nodes[i].version;
}

static uint64_t space_stale_from(const struct maps_store *store, const struct space *space)
{
	uint32_t missed = store->gaps - space->gaps_seen;

	if (!missed)
		return space->stale_from;
	return missed > GAPS_MAX ? 0 : MIN(space->stale_from, store->gap_times[space->gaps_seen % GAPS_MAX]);
}

struct space_state maps_state(const struct maps *maps, const struct space *space, uint64_t time)
{
	return (struct space_state){
		.serial = space->serial,
		.version = space_version(maps->store, space, time),
		.known = space->known,
		.began = space->began,
		.ended = space->ended == NEVER ? 0 : space->ended,
		.pid = space->pid,
		.parent = space->parent,
		.stale = time >= space_stale_from(maps->store, space),
	};
}

void maps_mark_stale(struct maps *maps, uint64_t time)
{
	struct maps_store *store = maps->store;
	uint64_t *slot = &store->gap_times[store->gaps % GAPS_MAX];

	journal_touch(&maps->journal, slot, sizeof(*slot));
	*slot = time;
	journal_set(&maps->journal, &store->gaps, store->gaps + 1);
}

static void node_give(struct maps *maps, uint32_t index)
{
	struct node *node = &maps->store->nodes[index];

	map_files_put(maps->files, &maps->journal, node->file);
	cells_give(&maps->journal, &maps->store->node_list, index, &node->next);
}

static void list_release(struct maps *maps, uint32_t index)
{
	struct node *nodes = maps->store->nodes;

	while (index && nodes[index].references == 1) {
		uint32_t next = nodes[index].next;

		node_give(maps, index);
		index = next;
	}
	if (index)
		journal_set(&maps->journal, &nodes[index].references, nodes[index].references - 1);
}

static void space_end(struct maps *maps, struct space *space, uint64_t time)
{
	struct maps_store *store = maps->store;

	if (!space || space->ended != NEVER)
		return;
	journal_touch(&maps->journal, &space->ended, sizeof(space->ended));
	space->ended = MIN(time, NEVER - 1);
	journal_set(&maps->journal, &store->ended[(store->ended_first + store->ended_count) % SPACES_MAX],
		    (uint32_t)(space - store->spaces));
	journal_set(&maps->journal, &store->ended_count, store->ended_count + 1);
}

/* Drops the space that ended first. If none has ended it drops a running one, which is read from /proc
 * again when needed. It never drops `spare`. */
static bool space_reclaim(struct maps *maps, const struct space *spare)
{
	struct maps_store *store = maps->store;
	struct space *space;
	uint32_t index, *link;

	for (uint32_t tries = 0; !store->ended_count && tries < store->space_list.used; tries++) {
		index = (store->victim + tries) % store->space_list.used + 1;
		if (&store->spaces[index] != spare && store->spaces[index].ended == NEVER) {
			space_end(maps, &store->spaces[index], 0);
			journal_set(&maps->journal, &store->victim, index);
		}
	}
	index = store->ended[store->ended_first];
	space = &store->spaces[index];
	if (!store->ended_count || space == spare)
		return false;
	journal_set(&maps->journal, &store->ended_first, (store->ended_first + 1) % SPACES_MAX);
	journal_set(&maps->journal, &store->ended_count, store->ended_count - 1);
	for (link = bucket_of(store, space->pid); *link != index;)
		link = &store->spaces[*link].next;
	journal_set(&maps->journal, link, space->next);
	list_release(maps, space->head);
	journal_touch(&maps->journal, &space->serial, sizeof(space->serial));
	space->serial = 0;
	cells_give(&maps->journal, &store->space_list, index, &space->next);
	return true;
}

struct space *maps_begin(struct maps *maps, int32_t pid, uint64_t time, uint64_t known)
{
	struct maps_store *store = maps->store;
	struct space *before = maps_find_space(maps, pid, NEVER);
	int32_t parent = before ? before->parent : 0;
	uint32_t index;

	maps->journal.logged = 0;
	space_end(maps, before, time);
	if (store->ended_count > durable_allowance(maps->journal.durable, ENDED_MAX))
		space_reclaim(maps, NULL);
	while (!(index = CELLS_TAKE(&maps->journal, &store->space_list, store->spaces)))
		space_reclaim(maps, NULL);
	store->spaces[index] = (struct space){
		.next = *bucket_of(store, pid),
		.gaps_seen = store->gaps,
		.pid = pid,
		.parent = parent,
		.serial = serial_next(maps),
		.began = time,
		.ended = NEVER,
		.known = known,
		.stale_from = NEVER,
	};
	/* Making room may have dropped it. */
	before = maps_find_space(maps, pid, NEVER);
	if (before)
		space_link_skip(store, &store->spaces[index], before);
	journal_set(&maps->journal, bucket_of(store, pid), index);
	return &store->spaces[index];
}

void maps_fork(struct maps *maps, int32_t pid, int32_t parent, uint64_t time)
{
	struct space *child = maps_begin(maps, pid, time, 0);
	const struct space *from = maps_find_space(maps, parent, time);
	struct node *head;

	child->parent = parent;
	if (!from || !from->head)
		return;
	child->head = from->head;
	child->depth = from->depth;
	child->known = from->known;
	child->stale_from = space_stale_from(maps->store, from);
	head = &maps->store->nodes[child->head];
	journal_set(&maps->journal, &head->references, head->references + 1);
}

void maps_end(struct maps *maps, int32_t pid, uint64_t time)
{
	space_end(maps, maps_find_space(maps, pid, time), time);
}

static bool node_is_within(const struct node *node, uint64_t start, uint64_t end)
{
	return node->start >= start && node->end <= end;
}

/* Whether an anonymous mapping changes nothing: a JIT makes the same pages executable over and over. A
 * file's mapping always counts as new, because the file may have changed in between. */
static bool space_has_already(const struct maps *maps, const struct space *space,
			      const struct mapping *mapping)
{
	const struct node *nodes = maps->store->nodes;

	if (strcmp(mapping->file.path, MAP_FILE_ANONYMOUS) != 0)
		return false;
	for (uint32_t i = space->head; i; i = nodes[i].next)
		if (nodes[i].start < mapping->end && nodes[i].end > mapping->start)
			return nodes[i].start <= mapping->start && nodes[i].end >= mapping->end &&
			       nodes[i].file == map_files_find(maps->files, &mapping->file);
	return false;
}

/* Grows an anonymous mapping's node to the aligned block around it, as far as that holds no file. */
static void node_widen(const struct maps *maps, struct node *wide)
{
	const struct node *nodes = maps->store->nodes;
	uint64_t start = wide->start - wide->start % WIDENED_BYTES;
	uint64_t end = MAX(wide->end, roundup(wide->end, WIDENED_BYTES));

	for (uint32_t i = wide->next; i; i = nodes[i].next) {
		if (nodes[i].file == wide->file)
			continue;
		if (nodes[i].start < wide->start)
			start = MAX(start, MIN(nodes[i].end, wide->start));
		if (nodes[i].end > wide->end)
			end = MIN(end, MAX(nodes[i].start, wide->end));
	}
	wide->start = start;
	wide->end = end;
}

static bool space_overlaps(const struct maps *maps, const struct space *space, const struct mapping *mapping)
{
	const struct node *nodes = maps->store->nodes;

	for (uint32_t i = space->head; i; i = nodes[i].next)
		if (nodes[i].start < mapping->end && nodes[i].end > mapping->start)
			return true;
	return false;
}

/* Drops the mappings that the newest one covers, once there are HIDDEN_MAX of them. Nodes that another
 * space shares have to stay. */
static void space_prune(struct maps *maps, struct space *space)
{
	struct node *nodes = maps->store->nodes, *head = &nodes[space->head];
	uint32_t hidden = 0;

	for (uint32_t i = head->next; i && nodes[i].references == 1; i = nodes[i].next)
		hidden += node_is_within(&nodes[i], head->start, head->end);
	if (hidden < HIDDEN_MAX)
		return;
	head->pruned = true;
	for (uint32_t *link = &head->next; *link && nodes[*link].references == 1;) {
		uint32_t index = *link;

		if (!node_is_within(&nodes[index], head->start, head->end)) {
			link = &nodes[index].next;
			continue;
		}
		journal_set(&maps->journal, link, nodes[index].next);
		node_give(maps, index);
		space->depth--;
	}
}

static uint32_t node_take(struct maps *maps, const struct space *space, const struct map_file *file)
{
	do {
		uint32_t number = map_files_get(maps->files, &maps->journal, file), index;

		if (!number)
			continue;
		index = cells_take(&maps->journal, &maps->store->node_list, maps->store->nodes,
				   sizeof(struct node),
				   (uint32_t)durable_allowance(maps->journal.durable, NODES_MAX));
		if (index) {
			maps->store->nodes[index].file = number;
			return index;
		}
		map_files_put(maps->files, &maps->journal, number);
	} while (maps->journal.logged < LOG_BUDGET && space_reclaim(maps, space));
	return 0;
}

bool maps_add_more(struct maps *maps, struct space *space, const struct mapping *mapping)
{
	struct node *nodes = maps->store->nodes;
	uint32_t index = 0;

	if (mapping->start >= mapping->end || space_has_already(maps, space, mapping))
		return true;
	journal_touch(&maps->journal, space, sizeof(*space));
	if (space->depth < MAPS_PER_SPACE && maps->journal.logged < LOG_BUDGET)
		index = node_take(maps, space, &mapping->file);
	if (!index)
		return false;
	nodes[index] = (struct node){
		.next = space->head,
		.references = 1,
		.file = nodes[index].file,
		.start = mapping->start,
		.end = mapping->end,
		.offset = mapping->offset,
		.time = MAX(mapping->time, nodes[space->head].time),
		.version = serial_next(maps),
	};
	if (space->depth >= MAPS_PER_SPACE / 2 && strcmp(mapping->file.path, MAP_FILE_ANONYMOUS) == 0)
		node_widen(maps, &nodes[index]);
	space->head = index;
	space->depth++;
	space_prune(maps, space);
	return true;
}

void maps_add(struct maps *maps, struct space *space, const struct mapping *mapping)
{
	maps->journal.logged = 0;
	if (!maps_add_more(maps, space, mapping) &&
	    (space->depth < MAPS_PER_SPACE || space_overlaps(maps, space, mapping)))
		space->stale_from = MIN(space->stale_from, mapping->time);
}

bool maps_find(const struct maps *maps, const struct space *space, uint64_t time, uint64_t address,
	       struct mapping *mapping)
{
	const struct node *nodes = maps->store->nodes;
	uint64_t low = 0, high = UINT64_MAX;

	for (uint32_t i = space->head; i; i = nodes[i].next) {
		const struct node *node = &nodes[i];

		if (node->time > time && !node->pruned)
			continue;
		if (node->end <= address) {
			low = MAX(low, node->end);
		} else if (node->start > address) {
			high = MIN(high, node->start);
		} else if (node->time > time) {
			return false;
		} else {
			mapping->start = MAX(low, node->start);
			mapping->end = MIN(high, node->end);
			mapping->offset = node->offset + (mapping->start - node->start);
			mapping->time = MAX(node->time, space->known);
			map_files_read(maps->files, node->file, &mapping->file);
			return true;
		}
	}
	return false;
}
