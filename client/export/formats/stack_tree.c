#include "client/export/formats/stack_tree.h"

#include <stdlib.h>

/* The root has the id 0 and is not in the table. */
struct node_key {
	uint32_t parent, name, kind;
};

struct node_value {
	uint64_t total, self;
	uint32_t first_child; /* its place in the order, counted from 1 */
};

/* The nodes sorted by parent and name, so that siblings are neighbours. */
struct order {
	struct node_key key;
	struct text name;
	struct node_value *value;
};

void *stack_tree_open(struct export *export)
{
	struct stack_tree *tree = memory_zeroed(sizeof(*tree));

	tree->export = export;
	tree->nodes.value_size = sizeof(struct node_value);
	return tree;
}

static uint32_t profile_descend(struct stack_tree *tree, uint32_t parent, struct text name,
				enum node_kind kind, uint64_t weight)
{
	struct node_key key = { parent, 0, kind };
	uint32_t id;

	key.name = table_add_text(&tree->names, name.size ? name : text_of("[unknown]"), NULL);
	id = table_add(&tree->nodes, &key, sizeof(key), NULL);
	((struct node_value *)table_value(&tree->nodes, id))->total += weight;
	return id;
}

int stack_tree_add(void *state, const struct line *line, struct error *error)
{
	struct stack_tree *tree = state;
	uint64_t weight = tree->export->by_period && line->period ? line->period : 1;
	uint32_t id;

	if (line->type != LINE_SAMPLE)
		return 0;
	if (__builtin_add_overflow(tree->total, weight, &tree->total))
		return error_set(error, ERROR_LIMIT,
				 "the periods add up to more than 2^64; use --weight samples");
	id = profile_descend(tree, 0, line->event, NODE_LABEL, weight);
	id = profile_descend(tree, id, line->comm, NODE_LABEL, weight);
	if (line->stack_truncated)
		id = profile_descend(tree, id, text_of("[truncated]"), NODE_LABEL, weight);
	for (size_t i = line->depth; i--;) {
		const struct frame *frame = &line->stack[i];
		enum node_kind kind = frame->symbol.size ? NODE_USER : NODE_UNKNOWN;
		char scratch[FRAME_SCRATCH];

		id = profile_descend(tree, id, frame_name(frame, scratch),
				     frame_in_kernel(frame) ? NODE_KERNEL : kind, weight);
	}
	((struct node_value *)table_value(&tree->nodes, id))->self += weight;
	return 1;
}

static int order_compare(const void *left, const void *right)
{
	const struct order *a = left, *b = right;
	int sign;

	if (a->key.parent != b->key.parent)
		return a->key.parent < b->key.parent ? -1 : 1;
	/* A NUL follows each name, so the shorter of two comes first. */
	sign = memcmp(a->name.at, b->name.at,
		      (a->name.size < b->name.size ? a->name.size : b->name.size) + 1);
	return sign ?: (int)a->key.kind - (int)b->key.kind;
}

static void profile_sort(struct stack_tree *tree)
{
	const struct table *nodes = &tree->nodes;
	/* The entry behind the last has no node's parent, and so ends every run of siblings. */
	struct order *order = memory_zeroed(((size_t)nodes->count + 1) * sizeof(*order));

	for (uint32_t i = 0; i < nodes->count; i++) {
		memcpy(&order[i].key, table_key(nodes, i + 1).at, sizeof(order[i].key));
		order[i].name = table_key(&tree->names, order[i].key.name);
		order[i].value = table_value(nodes, i + 1);
	}
	qsort(order, nodes->count, sizeof(*order), order_compare);
	order[nodes->count].key.parent = UINT32_MAX;
	for (uint32_t i = nodes->count; i && order[i - 1].key.parent; i--)
		((struct node_value *)table_value(nodes, order[i - 1].key.parent))->first_child = i;
	if (nodes->count && order[1].key.parent)
		tree->event = order[0].name;
	tree->order = order;
}

void stack_tree_walk(struct stack_tree *tree, void (*visit)(void *context, const struct node *node),
		     void *context)
{
	/* An explicit stack, because a traced stack may be too deep to walk by recursion. */
	struct level {
		const struct order *next;
		uint32_t parent;
		uint64_t start;
	} *levels = NULL;
	size_t depth = 1, capacity = 0;

	if (!tree->order)
		profile_sort(tree);
	memory_reserve(levels, capacity, depth);
	levels[0].next = tree->order + (tree->event.at != NULL);
	levels[0].parent = tree->event.at ? levels[0].next->key.parent : 0;
	while (depth) {
		struct level *level = &levels[depth - 1];
		const struct order *at = level->next++;
		struct node node;

		if (at->key.parent != level->parent) {
			depth--;
			continue;
		}
		node = (struct node){ at->name,	    at->key.kind,     depth - 1,
				      level->start, at->value->total, at->value->self };
		level->start += node.total;
		visit(context, &node);
		if (!at->value->first_child)
			continue;
		at = &tree->order[at->value->first_child - 1];
		memory_reserve(levels, capacity, depth + 1);
		levels[depth++] = (struct level){ at, at->key.parent, node.start };
	}
	free(levels);
}

void stack_tree_free(void *state)
{
	struct stack_tree *tree = state;

	table_release(&tree->names);
	table_release(&tree->nodes);
	free(tree->order);
	free(tree);
}
