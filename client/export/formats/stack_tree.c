#include "client/export/formats/stack_tree.h"

#include <stdlib.h>
#include <sys/param.h>

/* The root has the id 0 and is not in the table. */
struct node_key {
	uint32_t parent, name;
	uint16_t kind, profile_kind;
};

struct node_value {
	struct weight self[PROFILE_SIDES];
	uint64_t width, total[PROFILE_SIDES];
	/* In some stack it was a real call. This is no part of the key, so that a function stays one node
	 * where it is inlined at only some calls, or only in the base. */
	bool is_called;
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
	return tree;
}

static uint32_t node_add(struct stack_tree *tree, struct node_key key, struct text name)
{
	tree->nodes.value_size = sizeof(struct node_value);
	key.name = table_add_text(&tree->names, name, NULL);
	return table_add(&tree->nodes, &key, sizeof(key), NULL);
}

static struct node_key node_key_of(const struct stack_tree *tree, uint32_t id)
{
	struct node_key key;

	memcpy(&key, table_key(&tree->nodes, id).at, sizeof(key));
	return key;
}

static struct node_value *node_value_of(const struct stack_tree *tree, uint32_t id)
{
	return table_value(&tree->nodes, id);
}

static enum node_kind node_kind_of(struct node_key key, const struct node_value *value)
{
	return key.kind == NODE_USER && !value->is_called ? NODE_INLINED : key.kind;
}

static uint32_t tree_descend(struct stack_tree *tree, uint32_t parent, struct text name, enum node_kind kind,
			     const struct profile_item *item)
{
	return node_add(tree, (struct node_key){ parent, 0, (uint16_t)kind, (uint16_t)item->kind },
			name.size ? name : text_of("[unknown]"));
}

uint32_t stack_tree_place(struct stack_tree *tree, const struct line *line, const struct profile_item *item)
{
	uint32_t id = tree_descend(tree, 0, item->subject, NODE_LABEL, item);

	id = tree_descend(tree, id, line->comm, NODE_LABEL, item);
	if (line->stack_truncated)
		id = tree_descend(tree, id, text_of("[truncated]"), NODE_LABEL, item);
	for (size_t i = line->depth; i--;) {
		const struct frame *frame = &line->stack[i];
		enum node_kind kind = frame->symbol.size ? NODE_USER : NODE_UNKNOWN;
		char scratch[FRAME_SCRATCH];

		id = tree_descend(tree, id, frame_name(frame, scratch),
				  frame_in_kernel(frame) ? NODE_KERNEL : kind, item);
		node_value_of(tree, id)->is_called |= !frame->is_inlined;
	}
	return id;
}

uint32_t stack_tree_child(struct stack_tree *tree, uint32_t parent, struct text name, enum node_kind kind)
{
	return node_add(tree, (struct node_key){ .parent = parent, .kind = (uint16_t)kind }, name);
}

uint32_t stack_tree_copy_node(struct stack_tree *tree, uint32_t parent, const struct stack_tree *from,
			      uint32_t id)
{
	struct node_key key = node_key_of(from, id);
	uint32_t copy;

	key.parent = parent;
	copy = node_add(tree, key, table_key(&from->names, key.name));
	node_value_of(tree, copy)->is_called |= node_value_of(from, id)->is_called;
	return copy;
}

struct node_link stack_tree_link(const struct stack_tree *tree, uint32_t id)
{
	struct node_key key = node_key_of(tree, id);

	return (struct node_link){ key.parent, key.name, node_kind_of(key, node_value_of(tree, id)) };
}

int stack_tree_add(void *state, const struct line *line, struct error *error)
{
	struct stack_tree *tree = state;
	struct profile_item item;
	struct node_value *leaf;

	(void)error;
	if (!profile_item_read(line, &item))
		return 0;
	leaf = node_value_of(tree, stack_tree_place(tree, line, &item));
	weight_add(&leaf->self[tree->export->profile.side], item.weight);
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

/* Lists the nodes that have some width, and adds up their weights. A node is newer than its parent, so going
 * backwards finishes each before its parent. */
static uint32_t tree_weigh(struct stack_tree *tree, struct order *order)
{
	const struct profile *profile = &tree->export->profile;
	struct node_value root = { 0 };
	uint32_t count = 0;

	for (uint32_t id = tree->nodes.count; id; id--) {
		struct node_value *value = table_value(&tree->nodes, id), *parent;
		uint64_t heavier = 0;
		struct node_key key = node_key_of(tree, id);

		if (key.profile_kind != profile->kind)
			continue;
		parent = key.parent ? table_value(&tree->nodes, key.parent) : &root;
		for (enum profile_side side = 0; side < PROFILE_SIDES; side++) {
			uint64_t self = profile_weigh_side(profile, side, value->self[side]);

			value->total[side] += self;
			parent->total[side] += value->total[side];
			heavier = MAX(heavier, self);
		}
		value->width += heavier;
		parent->width += value->width;
		if (value->width)
			order[count++] = (struct order){ key, table_key(&tree->names, key.name), value };
	}
	tree->root = (struct node){ .name = text_of("all"), .width = root.width };
	memcpy(tree->root.total, root.total, sizeof(root.total));
	return count;
}

static void tree_sort(struct stack_tree *tree)
{
	const struct table *nodes = &tree->nodes;
	/* The entry behind the last has no node's parent, and so ends every run of siblings. */
	struct order *order = memory_zeroed(((size_t)nodes->count + 1) * sizeof(*order));
	uint32_t count = tree_weigh(tree, order);

	qsort(order, count, sizeof(*order), order_compare);
	order[count].key.parent = UINT32_MAX;
	for (uint32_t i = count; i && order[i - 1].key.parent; i--)
		((struct node_value *)table_value(nodes, order[i - 1].key.parent))->first_child = i;
	if (count && order[1].key.parent)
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
		tree_sort(tree);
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
		node = (struct node){ at->name, node_kind_of(at->key, at->value), depth - 1, level->start,
				      at->value->width };
		for (enum profile_side side = 0; side < PROFILE_SIDES; side++) {
			node.total[side] = at->value->total[side];
			node.self[side] =
				profile_weigh_side(&tree->export->profile, side, at->value->self[side]);
		}
		level->start += node.width;
		visit(context, &node);
		if (!at->value->first_child)
			continue;
		at = &tree->order[at->value->first_child - 1];
		memory_reserve(levels, capacity, depth + 1);
		levels[depth++] = (struct level){ at, at->key.parent, node.start };
	}
	free(levels);
}

void stack_tree_release(struct stack_tree *tree)
{
	table_release(&tree->names);
	table_release(&tree->nodes);
	free(tree->order);
}

void stack_tree_free(void *state)
{
	stack_tree_release(state);
	free(state);
}
