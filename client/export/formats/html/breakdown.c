#include "client/export/formats/html/breakdown.h"

#include "client/export/formats/html/words.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Together about 35 MB. */
#define NODES_MAX 100000
#define NAME_BYTES_MAX (4U << 20)
#define CELLS_MAX 190000
#define PLACES_MAX 40000

enum {
	NODE_IS_PARTIAL = 1, /* earlier lines of it may have been gathered */
	NODE_HAS_OTHERS = 2,
};

struct rank {
	double score;
	uint32_t id;
};

/* The marks of all nodes, which the caller frees. A new node may be one that was gathered before if its
 * parent has others, or may itself be such a one. */
static uint8_t *marks_complete(const struct breakdown *breakdown)
{
	uint8_t *marks = memory_zeroed((size_t)breakdown->tree.nodes.count + 1);

	if (!breakdown->marks)
		return marks;
	memcpy(marks, breakdown->marks, (size_t)breakdown->marked_count + 1);
	for (uint32_t id = breakdown->marked_count + 1; id <= breakdown->tree.nodes.count; id++)
		marks[id] = marks[stack_tree_link(&breakdown->tree, id).parent] ? NODE_IS_PARTIAL : 0;
	return marks;
}

static int rank_compare(const void *left, const void *right)
{
	const struct rank *a = left, *b = right;

	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return a->id < b->id ? -1 : a->id > b->id;
}

/* The sum of each place, as item 0. */
static struct cells totals_make(const struct breakdown *breakdown)
{
	struct cells totals = { 0 };

	cells_for_each(cell, &breakdown->cells) cells_add(&totals, 0, cell->place, cell->weight);
	return totals;
}

/* The nodes, heaviest first, and so each after its parent. A line counts for less where its unit had many at
 * that time. Otherwise one flood would push out all that happened in the quiet stretches. */
static struct rank *ranks_make(const struct breakdown *breakdown)
{
	uint32_t count = breakdown->tree.nodes.count;
	struct rank *ranks = memory_zeroed(((size_t)count + 1) * sizeof(*ranks));
	struct cells totals = totals_make(breakdown);

	cells_for_each(cell, &breakdown->cells)
	{
		struct weight total = cells_get(&totals, 0, cell->place);

		ranks[cell->item].score +=
			breakdown->by_amount ? (double)cell->weight.amount / sqrt((double)total.amount + 1)
					     : (double)cell->weight.count / sqrt((double)total.count);
	}
	cells_release(&totals);
	for (uint32_t id = count; id; id--) {
		ranks[id].id = id;
		ranks[stack_tree_link(&breakdown->tree, id).parent].score += ranks[id].score;
	}
	qsort(ranks + 1, count, sizeof(*ranks), rank_compare);
	return ranks;
}

/* For each node, whether it stays. Those that do have at most half of the nodes, of the cells and of the
 * names' bytes. */
static bool *survivors_choose(const struct breakdown *breakdown)
{
	const struct stack_tree *tree = &breakdown->tree;
	struct rank *ranks = ranks_make(breakdown);
	uint32_t *cell_counts = memory_zeroed(((size_t)tree->nodes.count + 1) * sizeof(*cell_counts));
	bool *stays = memory_zeroed((size_t)tree->nodes.count + 1);
	bool *is_named = memory_zeroed((size_t)tree->names.count + 1);
	size_t cells = 0, bytes = 0;

	cells_for_each(cell, &breakdown->cells) cell_counts[cell->item]++;
	stays[0] = true;
	for (uint32_t i = 1; i <= tree->nodes.count / 2; i++) {
		uint32_t id = ranks[i].id, name = stack_tree_link(tree, id).name;

		cells += cell_counts[id];
		bytes += is_named[name] ? 0 : table_key(&tree->names, name).size;
		is_named[name] = true;
		if (cells > breakdown->cells.count / 2 || bytes > NAME_BYTES_MAX / 2)
			break;
		stays[id] = true;
	}
	free(ranks);
	free(cell_counts);
	free(is_named);
	return stays;
}

static void names_measure(struct breakdown *breakdown)
{
	while (breakdown->names_measured < breakdown->tree.names.count)
		breakdown->name_bytes += table_key(&breakdown->tree.names, ++breakdown->names_measured).size;
}

static void breakdown_rebuild(struct breakdown *breakdown)
{
	const struct stack_tree *tree = &breakdown->tree;
	size_t slots = (size_t)tree->nodes.count + 1;
	struct breakdown pruned = { .by_amount = breakdown->by_amount, .marks = memory_zeroed(slots) };
	uint32_t *new_ids = memory_zeroed(slots * sizeof(*new_ids));
	uint8_t *marks = marks_complete(breakdown);
	bool *stays = survivors_choose(breakdown);

	for (uint32_t id = 1; id < slots; id++) {
		struct node_link link = stack_tree_link(tree, id);
		uint32_t parent = new_ids[link.parent];

		if (!stays[link.parent]) {
			new_ids[id] = parent;
		} else if (stays[id] && link.kind != NODE_OTHERS) {
			new_ids[id] = stack_tree_copy_node(&pruned.tree, parent, tree, id);
			pruned.marks[new_ids[id]] = marks[id] & NODE_IS_PARTIAL;
		} else {
			new_ids[id] = stack_tree_child(&pruned.tree, parent, text_of(""), NODE_OTHERS);
			pruned.marks[parent] |= NODE_HAS_OTHERS;
		}
	}
	cells_for_each(cell, &breakdown->cells)
		cells_add(&pruned.cells, new_ids[cell->item], cell->place, cell->weight);
	pruned.marked_count = pruned.tree.nodes.count;
	names_measure(&pruned);
	free(new_ids);
	free(marks);
	free(stays);
	breakdown_release(breakdown);
	*breakdown = pruned;
}

/* What the page takes for it, roughly, in bytes. */
static size_t breakdown_size(const struct breakdown *breakdown)
{
	return breakdown->name_bytes + 16 * (breakdown->tree.nodes.count + breakdown->cells.count);
}

bool breakdown_prune(struct breakdown *breakdown)
{
	size_t before = breakdown_size(breakdown);

	breakdown_rebuild(breakdown);
	return breakdown_size(breakdown) < before;
}

bool breakdown_is_spread(const struct breakdown *breakdown)
{
	struct cells totals = totals_make(breakdown);
	bool is_spread = totals.count > PLACES_MAX;

	cells_release(&totals);
	return is_spread;
}

static bool breakdown_exceeds(const struct breakdown *breakdown, size_t quarters)
{
	return breakdown->tree.nodes.count > NODES_MAX / 4 * quarters ||
	       breakdown->name_bytes > NAME_BYTES_MAX / 4 * quarters ||
	       breakdown->cells.count > CELLS_MAX / 4 * quarters;
}

bool breakdown_has_room(const struct breakdown *breakdown)
{
	return !breakdown_exceeds(breakdown, 3);
}

static void breakdown_add(struct breakdown *breakdown, uint32_t id, struct place place, struct weight weight)
{
	cells_add(&breakdown->cells, id, place, weight);
	names_measure(breakdown);
	breakdown->is_full = breakdown_exceeds(breakdown, 4);
}

void breakdown_add_path(struct breakdown *breakdown, const struct text *path, size_t depth,
			struct place place)
{
	uint32_t id = 0;

	for (size_t i = 0; i < depth; i++)
		id = stack_tree_child(&breakdown->tree, id, path[i], NODE_LABEL);
	breakdown_add(breakdown, id, place, (struct weight){ 1, 0 });
}

void breakdown_add_stack(struct breakdown *breakdown, const struct line *line,
			 const struct profile_item *item, struct place place)
{
	breakdown_add(breakdown, stack_tree_place(&breakdown->tree, line, item), place,
		      (struct weight){ 1, breakdown->by_amount ? item->weight.amount : 0 });
}

void breakdown_write(const struct breakdown *breakdown, FILE *file, int64_t first_bin)
{
	uint8_t *marks = marks_complete(breakdown);

	fputs("{\"names\":", file);
	strings_write(file, &breakdown->tree.names);
	fputs(",\"nodes\":[", file);
	for (uint32_t id = 1; id <= breakdown->tree.nodes.count; id++) {
		struct node_link link = stack_tree_link(&breakdown->tree, id);

		fprintf(file, "%s%" PRIu32 ",%" PRIu32 ",%d,%d", id > 1 ? "," : "", link.parent, link.name,
			link.kind, marks[id] & NODE_IS_PARTIAL);
	}
	fputs("]\n,\"cells\":", file);
	cells_write(&breakdown->cells, file, first_bin);
	fputc('}', file);
	free(marks);
}

void breakdown_release(struct breakdown *breakdown)
{
	stack_tree_release(&breakdown->tree);
	cells_release(&breakdown->cells);
	free(breakdown->marks);
}
