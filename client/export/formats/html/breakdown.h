/* Cells whose items are the nodes of a tree, from the general to the particular: a stack from its outermost
 * frame inward, or a failure from its call down to its path.
 *
 * Its size is bounded. When it is full, the lightest branches are gathered in a child of their parent, of the
 * kind NODE_OTHERS, so the figures of every node that stays are unchanged. A branch that comes back after
 * that has lost its earlier lines, and the page is told which nodes may be such. */
#pragma once

#include "client/export/formats/html/cells.h"
#include "client/export/formats/stack_tree.h"

/* Zeroed, it is empty. */
struct breakdown {
	struct stack_tree tree;
	struct cells cells;
	bool by_amount; /* what makes a branch heavy; otherwise its count */
	bool is_full;	/* the caller must shrink it until it has room, and clear this */

	uint32_t names_measured;
	size_t name_bytes;
	/* For the root and the nodes that were there after the last pruning: NODE_IS_PARTIAL and the like. */
	uint8_t *marks;
	uint32_t marked_count;
};

/* Adds to the node at the end of a path of names. */
void breakdown_add_path(struct breakdown *breakdown, const struct text *path, size_t depth,
			struct place place);
void breakdown_add_stack(struct breakdown *breakdown, const struct line *line,
			 const struct profile_item *item, struct place place);

/* Whether it will be long before it is full. */
bool breakdown_has_room(const struct breakdown *breakdown);
/* Whether it has so many places that it needs coarser ones. Pruning leaves at least a cell in each. */
bool breakdown_is_spread(const struct breakdown *breakdown);
/* Gathers enough branches to halve it. False if nothing is left to gather. */
bool breakdown_prune(struct breakdown *breakdown);

/* A JSON object of `names`, `nodes` and `cells`. Nodes are numbered from 1, each after its parent, and have
 * four numbers: the parent, the name, the kind, and 1 if the node may lack some of its lines. */
void breakdown_write(const struct breakdown *breakdown, FILE *file, int64_t first_bin);
void breakdown_release(struct breakdown *breakdown);
