/* Holds and evaluates the trees. expression_parse.c builds them. */
#include "decode/tracepoint/expression.h"

#include "proto/util/array.h"

#include <stdlib.h>

#define HEIGHT_MAX 128

void expressions_clear(struct expressions *expressions)
{
	free(expressions->nodes);
	free(expressions->entries);
	free(expressions->bytes);
	*expressions = (struct expressions){ 0 };
}

uint32_t expression_add(struct expressions *expressions, struct node node)
{
	const uint32_t children[] = { node.a, node.b, node.c };
	struct node *nodes;

	if (ARRAY_RESERVE(expressions->nodes, expressions->node_room, expressions->node_count + 2) < 0) {
		expressions->out_of_memory = true;
		return NODE_NONE;
	}
	nodes = expressions->nodes;
	if (!expressions->node_count)
		nodes[expressions->node_count++] = (struct node){ NODE_INVALID };
	node.height = 1;
	for (size_t i = 0; i < 3; i++)
		if (nodes[children[i]].height >= node.height)
			node.height = nodes[children[i]].height + 1;
	if (node.height > HEIGHT_MAX)
		return NODE_NONE;
	nodes[expressions->node_count] = node;
	return expressions->node_count++;
}

bool expression_reserve_bytes(struct expressions *expressions, size_t size)
{
	/* One more, so that `bytes` is not NULL even for an empty literal. */
	if (ARRAY_RESERVE(expressions->bytes, expressions->byte_room, expressions->byte_count + size + 1) < 0)
		expressions->out_of_memory = true;
	return !expressions->out_of_memory;
}

bool expression_add_entry(struct expressions *expressions, struct table_entry entry)
{
	if (ARRAY_RESERVE(expressions->entries, expressions->entry_room, expressions->entry_count + 1) < 0)
		expressions->out_of_memory = true;
	else
		expressions->entries[expressions->entry_count++] = entry;
	return !expressions->out_of_memory;
}

/* C gives no result for a shift by the whole width or more, nor for a division by zero. */
static bool is_defined(const struct node *node, uint64_t right)
{
	if (node->value == OPERATION_SHIFT_LEFT || node->value == OPERATION_SHIFT_RIGHT)
		return right < 8ULL * node->width;
	return right || (node->value != OPERATION_DIVIDE && node->value != OPERATION_REMAINDER);
}

static uint64_t divide(const struct node *node, uint64_t left, uint64_t right)
{
	if (!node->is_signed)
		return left / right;
	/* Dividing the least number by -1 would trap. */
	return right == UINT64_MAX ? -left : (uint64_t)((int64_t)left / (int64_t)right);
}

static uint64_t operate(const struct node *node, uint64_t left, uint64_t right)
{
	bool less = node->is_signed ? (int64_t)left < (int64_t)right : left < right;

	switch ((enum operation)node->value) {
	case OPERATION_OR:
		return left || right;
	case OPERATION_AND:
		return left && right;
	case OPERATION_BIT_OR:
		return left | right;
	case OPERATION_BIT_XOR:
		return left ^ right;
	case OPERATION_BIT_AND:
		return left & right;
	case OPERATION_EQUAL:
		return left == right;
	case OPERATION_UNEQUAL:
		return left != right;
	case OPERATION_LESS:
		return less;
	case OPERATION_LESS_EQUAL:
		return less || left == right;
	case OPERATION_GREATER:
		return !less && left != right;
	case OPERATION_GREATER_EQUAL:
		return !less;
	case OPERATION_SHIFT_LEFT:
		return left << right % 64;
	case OPERATION_SHIFT_RIGHT:
		return node->is_signed ? (uint64_t)((int64_t)left >> right % 64) : left >> right % 64;
	case OPERATION_ADD:
		return left + right;
	case OPERATION_SUBTRACT:
		return left - right;
	case OPERATION_MULTIPLY:
		return left * right;
	case OPERATION_DIVIDE:
		return divide(node, left, right);
	default:
		return left - divide(node, left, right) * right;
	}
}

// NOLINTBEGIN(misc-no-recursion): HEIGHT_MAX bounds the depth.
static bool evaluate_binary(const struct expressions *expressions, const struct node *node, struct bytes raw,
			    uint64_t left, uint64_t *value)
{
	uint64_t right = 0;
	bool decided = node->value == (left ? OPERATION_OR : OPERATION_AND);

	if (!decided && !expression_integer(expressions, &expressions->nodes[node->b], raw, &right))
		return false;
	right = integer_fit(right, node->width, node->is_signed);
	if (!is_defined(node, right))
		return false;
	*value = operate(node, integer_fit(left, node->width, node->is_signed), right);
	return true;
}

bool expression_integer(const struct expressions *expressions, const struct node *node, struct bytes raw,
			uint64_t *value)
{
	const struct node *nodes = expressions->nodes;
	uint64_t result = 0;
	bool known;

	if (node->a && !expression_integer(expressions, &nodes[node->a], raw, &result))
		return false;
	switch (node->kind) {
	case NODE_CONSTANT:
		*value = node->value;
		return true;
	case NODE_FIELD:
	case NODE_ELEMENT:
		known = field_read_element(&expressions->fields[node->value], raw, result, &result);
		break;
	case NODE_CAST:
		known = true;
		break;
	case NODE_BINARY:
		known = evaluate_binary(expressions, node, raw, result, &result);
		break;
	case NODE_CHOICE:
		known = expression_integer(expressions, &nodes[result ? node->b : node->c], raw, &result);
		break;
	default:
		return false;
	}
	if (known)
		*value = integer_fit(result, node->width, node->is_signed);
	return known;
}

/* As the kernel does it: each entry takes its bits away, and what no entry takes is shown in hex. */
static void write_flags(const struct expressions *expressions, const struct node *node, uint64_t flags,
			struct text *text)
{
	const struct node *separator = &expressions->nodes[node->b];
	bool first = true;

	for (uint32_t i = 0; i < node->count && flags; i++) {
		const struct table_entry *entry = &expressions->entries[node->first + i];

		if (!entry->value || (flags & entry->value) != entry->value)
			continue;
		if (!first)
			text_add(text, expressions->bytes + separator->first, separator->count);
		text_add(text, expressions->bytes + entry->first, entry->count);
		flags &= ~entry->value;
		first = false;
	}
	if (flags) {
		if (!first)
			text_add(text, expressions->bytes + separator->first, separator->count);
		text_string(text, "0x");
		text_number(text, flags, 16, 1);
	}
}

static void write_symbol(const struct expressions *expressions, const struct node *node, uint64_t value,
			 struct text *text)
{
	for (uint32_t i = 0; i < node->count; i++) {
		const struct table_entry *entry = &expressions->entries[node->first + i];

		if (entry->value == value) {
			text_add(text, expressions->bytes + entry->first, entry->count);
			return;
		}
	}
}

static void write_join(const struct expressions *expressions, const struct node *node, struct bytes raw,
		       struct text *text)
{
	char *start = text->at, *middle, *second;

	expression_text(expressions, node->a, raw, text);
	middle = text->at;
	if (node->value && middle > start)
		text_string(text, " ");
	second = text->at;
	expression_text(expressions, node->b, raw, text);
	if (text->at == second)
		text->at = middle;
}

void expression_text(const struct expressions *expressions, uint32_t root, struct bytes raw,
		     struct text *text)
{
	const struct node *node = &expressions->nodes[root];
	uint64_t value;

	if (node->kind == NODE_LITERAL) {
		text_add(text, expressions->bytes + node->first, node->count);
	} else if (node->kind == NODE_JOIN) {
		write_join(expressions, node, raw, text);
	} else if (node_is_text(node) &&
		   expression_integer(expressions, &expressions->nodes[node->a], raw, &value)) {
		if (node->kind == NODE_TEXT_CHOICE)
			expression_text(expressions, value ? node->b : node->c, raw, text);
		else if (node->kind == NODE_FLAGS && value)
			write_flags(expressions, node, integer_fit(value, node->width, false), text);
		else
			write_symbol(expressions, node, integer_fit(value, node->width, false), text);
	}
}
// NOLINTEND(misc-no-recursion)
