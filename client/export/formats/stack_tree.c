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
	struct stack_tree *profile = memory_zeroed(sizeof(*profile));

	profile->export = export;
	profile->nodes.value_size = sizeof(struct node_value);
	return profile;
}

static uint32_t profile_descend(struct stack_tree *profile, uint32_t parent, struct text name,
				enum node_kind kind, uint64_t weight)
{
	struct node_key key = { parent, 0, kind };
	uint32_t id;

	key.name = table_add_text(&profile->names, name.size ? name : text_of("[unknown]"), NULL);
	id = table_add(&profile->nodes, &key, sizeof(key), NULL);
	((struct node_value *)table_value(&profile->nodes, id))->total += weight;
	return id;
}

int stack_tree_add(void *state, const struct line *line, struct error *error)
{
	struct stack_tree *profile = state;
	uint64_t weight = profile->export->by_period && line->period ? line->period : 1;
	uint32_t id;

	if (line->type != LINE_SAMPLE)
		return 0;
	if (__builtin_add_overflow(profile->total, weight, &profile->total))
		return error_set(error, ERROR_LIMIT,
				 "the periods add up to more than 2^64; use --weight samples");
	id = profile_descend(profile, 0, line->event, NODE_LABEL, weight);
	id = profile_descend(profile, id, line->comm, NODE_LABEL, weight);
	if (line->stack_truncated)
		id = profile_descend(profile, id, text_of("[truncated]"), NODE_LABEL, weight);
	for (size_t i = line->depth; i--;) {
		const struct frame *frame = &line->stack[i];
		enum node_kind kind = frame->symbol.size ? NODE_USER : NODE_UNKNOWN;
		char scratch[FRAME_SCRATCH];

		id = profile_descend(profile, id, frame_name(frame, scratch),
				     frame_in_kernel(frame) ? NODE_KERNEL : kind, weight);
	}
	((struct node_value *)table_value(&profile->nodes, id))->self += weight;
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

static void profile_sort(struct stack_tree *profile)
{
	const struct table *nodes = &profile->nodes;
	/* The entry behind the last has no node's parent, and so ends every run of siblings. */
	struct order *order = memory_zeroed(((size_t)nodes->count + 1) * sizeof(*order));

	for (uint32_t i = 0; i < nodes->count; i++) {
		memcpy(&order[i].key, table_key(nodes, i + 1).at, sizeof(order[i].key));
		order[i].name = table_key(&profile->names, order[i].key.name);
		order[i].value = table_value(nodes, i + 1);
	}
	qsort(order, nodes->count, sizeof(*order), order_compare);
	order[nodes->count].key.parent = UINT32_MAX;
	for (uint32_t i = nodes->count; i && order[i - 1].key.parent; i--)
		((struct node_value *)table_value(nodes, order[i - 1].key.parent))->first_child = i;
	if (nodes->count && order[1].key.parent)
		profile->event = order[0].name;
	profile->order = order;
}

void stack_tree_walk(struct stack_tree *profile, void (*visit)(void *context, const struct node *node),
		     void *context)
{
	/* Stacks may be deeper than this program's own could be. */
	struct level {
		const struct order *next;
		uint32_t parent;
		uint64_t start;
	} *levels = NULL;
	size_t depth = 1, capacity = 0;

	if (!profile->order)
		profile_sort(profile);
	memory_reserve(levels, capacity, depth);
	levels[0].next = profile->order + (profile->event.at != NULL);
	levels[0].parent = profile->event.at ? levels[0].next->key.parent : 0;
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
		at = &profile->order[at->value->first_child - 1];
		memory_reserve(levels, capacity, depth + 1);
		levels[depth++] = (struct level){ at, at->key.parent, node.start };
	}
	free(levels);
}

void stack_tree_free(void *state)
{
	struct stack_tree *profile = state;

	table_release(&profile->names);
	table_release(&profile->nodes);
	free(profile->order);
	free(profile);
}
