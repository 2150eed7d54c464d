/* Samples or waits added up by their stacks, as a tree: for folded stacks, flame graphs and the page.
 *
 * Below the root come the events or the spans' names if there are several; then the tasks'
 * names; then the frames, outermost first. */
#pragma once

#include "client/export/export.h"

enum node_kind {
	NODE_LABEL, /* an event, a task, or the mark of a truncated stack */
	NODE_USER,
	NODE_INLINED,
	NODE_KERNEL,
	NODE_UNKNOWN, /* no symbol: it is named after its file */
	NODE_OTHERS,  /* stands for the children of its parent that the page has no room for */
};

/* Nodes are numbered from 1, each after its parent. The root is 0. */
struct node_link {
	uint32_t parent;
	uint32_t name; /* its id in the tree's `names` */
	enum node_kind kind;
};

/* What a walk shows of a node. */
struct node {
	struct text name;
	enum node_kind kind;
	size_t depth;	/* 0 for the root's children */
	uint64_t start; /* the width of everything to its left */
	/* Its total. With a base, each stack is as wide as on its heavier side, so one that vanished has
	 * room. */
	uint64_t width;
	uint64_t total[PROFILE_SIDES], self[PROFILE_SIDES];
};

/* Zeroed, it is empty. Only `stack_tree_add` and `stack_tree_walk` need `export`. */
struct stack_tree {
	struct export *export;
	struct table names, nodes;
	/* These are set by stack_tree_walk. */
	struct node root;
	struct text event; /* absent unless there is exactly one */
	struct order *order;
};

/* These three fit `struct format`. */
void *stack_tree_open(struct export *export);
int stack_tree_add(void *state, const struct line *line, struct error *error);
void stack_tree_free(void *state);

/* For a caller that keeps weights of its own. Each of these three returns a node, which is made if it is new:
 * the leaf of the line's stack, a child of `parent`, and a child that is like a node of another tree. */
uint32_t stack_tree_place(struct stack_tree *tree, const struct line *line, const struct profile_item *item);
uint32_t stack_tree_child(struct stack_tree *tree, uint32_t parent, struct text name, enum node_kind kind);
uint32_t stack_tree_copy_node(struct stack_tree *tree, uint32_t parent, const struct stack_tree *from,
			      uint32_t id);
struct node_link stack_tree_link(const struct stack_tree *tree, uint32_t id);
void stack_tree_release(struct stack_tree *tree);

/* Visits each node of some width but the root, before its children, and those by name. It shows what
 * `profile_choose` chose, and no line may be added afterwards. */
void stack_tree_walk(struct stack_tree *tree, void (*visit)(void *context, const struct node *node),
		     void *context);
