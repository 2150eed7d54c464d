/* Samples or waits added up by their stacks, as a tree: for the folded and the flame graph formats.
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

/* Visits each node of some width but the root, before its children, and those by name. It shows what
 * `profile_choose` chose, and no line may be added afterwards. */
void stack_tree_walk(struct stack_tree *tree, void (*visit)(void *context, const struct node *node),
		     void *context);
