/* The C expressions of a print format, compiled into trees over an event's fields.
 *
 * Integers follow C's rules for the kernel's word size, and whatever is constant is folded. A tree's height
 * is bounded, and it has no loops, so evaluating a stranger's format is safe. */
#pragma once

#include "decode/tracepoint/field.h"
#include "decode/tracepoint/kernel_info.h"
#include "decode/tracepoint/lexer.h"

#define NODE_NONE 0 /* what could not be understood */

enum node_kind {
	NODE_INVALID,
	/* Integers. */
	NODE_CONSTANT,
	NODE_FIELD,
	NODE_ELEMENT, /* of a field, at the index `a` */
	NODE_CAST,
	NODE_BINARY,
	NODE_CHOICE, /* a ? b : c */
	/* Texts. */
	NODE_LITERAL,
	NODE_FLAGS,	  /* of `a`, joined by the literal `b` */
	NODE_SYMBOL,	  /* of `a` */
	NODE_TEXT_CHOICE, /* a ? b : c, where b or c may be NODE_NONE */
	NODE_JOIN,	  /* a, then b; with a space between them where `value` is set */
};

enum operation {
	OPERATION_OR,
	OPERATION_AND,
	OPERATION_BIT_OR,
	OPERATION_BIT_XOR,
	OPERATION_BIT_AND,
	OPERATION_EQUAL,
	OPERATION_UNEQUAL,
	OPERATION_LESS,
	OPERATION_LESS_EQUAL,
	OPERATION_GREATER,
	OPERATION_GREATER_EQUAL,
	OPERATION_SHIFT_LEFT,
	OPERATION_SHIFT_RIGHT,
	OPERATION_ADD,
	OPERATION_SUBTRACT,
	OPERATION_MULTIPLY,
	OPERATION_DIVIDE,
	OPERATION_REMAINDER,
};

struct node {
	enum node_kind kind;
	uint8_t width; /* with `is_signed`, the type of an integer, and that of a binary's operands */
	bool is_signed;
	uint16_t height;
	uint32_t a, b, c;
	uint32_t first, count; /* a table's entries, or a literal's bytes */
	uint64_t value;	       /* a constant, a field's index or an operation */
};

struct table_entry {
	uint64_t value;
	uint32_t first, count; /* its name's bytes */
};

/* All the trees of one format. Zeroed, with `fields` set, it is empty. */
struct expressions {
	const struct field *fields;
	size_t field_count;
	struct node *nodes;
	struct table_entry *entries;
	char *bytes;
	uint32_t node_count, entry_count, byte_count;
	size_t node_room, entry_room, byte_room;
	bool out_of_memory;
	bool entries_missing; /* a table has entries whose values are not known */
};

void expressions_clear(struct expressions *expressions);

/* Compiles all of `text`. Returns the root, or NODE_NONE. */
uint32_t expression_parse(struct expressions *expressions, struct lexer text,
			  const struct plan_kernel *kernel);

/* Returns NODE_NONE where the tree would be too high, or memory is short. */
uint32_t expression_add(struct expressions *expressions, struct node node);
/* Room for `size` more bytes, at `bytes + byte_count`. */
bool expression_reserve_bytes(struct expressions *expressions, size_t size);
bool expression_add_entry(struct expressions *expressions, struct table_entry entry);

static inline bool node_is_text(const struct node *node)
{
	return node->kind >= NODE_LITERAL;
}

/* False where a field lies outside `raw`, or C leaves the result undefined. */
bool expression_integer(const struct expressions *expressions, const struct node *node, struct bytes raw,
			uint64_t *value);
/* Appends nothing where there is no name. */
void expression_text(const struct expressions *expressions, uint32_t root, struct bytes raw,
		     struct text *text);
