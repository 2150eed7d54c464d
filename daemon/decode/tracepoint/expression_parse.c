#include "decode/tracepoint/expression.h"

#include "proto/util/array.h"
#include "decode/tracepoint/c_type.h"

#include <stdio.h>
#include <stdlib.h>

#define NESTING_MAX 200
#define INT_WIDTH_BYTES 4

/* A parse function that fails returns NODE_NONE and may leave the lexer anywhere. Parsing can only resume
 * after the enclosing bracket. */
struct parser {
	struct expressions *out;
	const struct plan_kernel *kernel;
	struct lexer lexer;
	unsigned int nesting;
};

static const struct binary_sign {
	const char *sign;
	uint8_t precedence;
	enum operation operation;
} binary_signs[] = {
	{ "||", 1, OPERATION_OR },
	{ "&&", 2, OPERATION_AND },
	{ "|", 3, OPERATION_BIT_OR },
	{ "^", 4, OPERATION_BIT_XOR },
	{ "&", 5, OPERATION_BIT_AND },
	{ "==", 6, OPERATION_EQUAL },
	{ "!=", 6, OPERATION_UNEQUAL },
	{ "<", 7, OPERATION_LESS },
	{ "<=", 7, OPERATION_LESS_EQUAL },
	{ ">", 7, OPERATION_GREATER },
	{ ">=", 7, OPERATION_GREATER_EQUAL },
	{ "<<", 8, OPERATION_SHIFT_LEFT },
	{ ">>", 8, OPERATION_SHIFT_RIGHT },
	{ "+", 9, OPERATION_ADD },
	{ "-", 9, OPERATION_SUBTRACT },
	{ "*", 10, OPERATION_MULTIPLY },
	{ "/", 10, OPERATION_DIVIDE },
	{ "%", 10, OPERATION_REMAINDER },
};

static struct node node_at(const struct parser *parser, uint32_t index)
{
	return index ? parser->out->nodes[index] : (struct node){ NODE_INVALID };
}

static bool is_integer(const struct parser *parser, uint32_t index)
{
	return index && !node_is_text(&parser->out->nodes[index]);
}

static bool is_constant(const struct parser *parser, uint32_t index)
{
	return node_at(parser, index).kind == NODE_CONSTANT;
}

static uint32_t add_constant(struct parser *parser, uint64_t value, unsigned int width, bool is_signed)
{
	return expression_add(parser->out, (struct node){ .kind = NODE_CONSTANT,
							  .width = (uint8_t)width,
							  .is_signed = is_signed,
							  .value = integer_fit(value, width, is_signed) });
}

/* A constant is one node, so constant operands are the newest nodes, and the result takes their place. */
static uint32_t add_folded(struct parser *parser, struct node node)
{
	uint64_t value;

	if (!is_constant(parser, node.a) || (node.b && !is_constant(parser, node.b)) ||
	    (node.c && !is_constant(parser, node.c)))
		return expression_add(parser->out, node);
	if (!expression_integer(parser->out, &node, (struct bytes){ 0 }, &value))
		return NODE_NONE;
	parser->out->node_count = node.a;
	return add_constant(parser, value, node.width, node.is_signed);
}

static uint32_t add_cast(struct parser *parser, uint32_t operand, unsigned int width, bool is_signed)
{
	if (!is_integer(parser, operand))
		return NODE_NONE;
	return add_folded(parser, (struct node){ .kind = NODE_CAST,
						 .width = (uint8_t)width,
						 .is_signed = is_signed,
						 .a = operand });
}

/* C's usual arithmetic conversions. */
static void set_common_type(struct node *node, struct node left, struct node right)
{
	node->width = left.width > right.width ? left.width : right.width;
	if (node->width < INT_WIDTH_BYTES)
		node->width = INT_WIDTH_BYTES;
	node->is_signed = (left.is_signed || left.width < node->width) &&
			  (right.is_signed || right.width < node->width);
}

static uint32_t add_binary(struct parser *parser, enum operation operation, uint32_t left, uint32_t right)
{
	struct node node = { .kind = NODE_BINARY, .value = operation, .a = left, .b = right };
	bool shifts = operation == OPERATION_SHIFT_LEFT || operation == OPERATION_SHIFT_RIGHT;
	bool tests = operation <= OPERATION_AND ||
		     (operation >= OPERATION_EQUAL && operation <= OPERATION_GREATER_EQUAL);

	if (!is_integer(parser, left) || !is_integer(parser, right))
		return NODE_NONE;
	set_common_type(&node, node_at(parser, left), node_at(parser, shifts ? left : right));
	return tests ? add_cast(parser, add_folded(parser, node), INT_WIDTH_BYTES, true)
		     : add_folded(parser, node);
}

static uint32_t parse_number(struct parser *parser)
{
	unsigned int width = INT_WIDTH_BYTES, longs = 0;
	bool is_unsigned = false;
	char digits[32], *suffix;
	uint64_t value;

	if (parser->lexer.size >= sizeof(digits))
		return NODE_NONE;
	*(char *)mempcpy(digits, parser->lexer.start, parser->lexer.size) = '\0';
	lexer_next(&parser->lexer);
	for (value = strtoull(digits, &suffix, 0); *suffix; suffix++) {
		if (*suffix == 'u' || *suffix == 'U')
			is_unsigned = true;
		else if (*suffix == 'l' || *suffix == 'L')
			width = longs++ ? 8 : parser->kernel->long_size;
		else
			return NODE_NONE;
	}
	/* A decimal number grows before it turns unsigned; any other turns unsigned first. */
	if (value > (is_unsigned || digits[0] == '0' ? UINT32_MAX : INT32_MAX))
		width = 8;
	return add_constant(parser, value, width, !is_unsigned && !(value >> (8 * width - 1)));
}

static uint32_t parse_literal(struct parser *parser)
{
	struct expressions *out = parser->out;
	struct node node = { .kind = NODE_LITERAL, .first = out->byte_count };
	enum token_kind kind = parser->lexer.kind;

	for (; parser->lexer.kind == kind; lexer_next(&parser->lexer)) {
		if (!expression_reserve_bytes(out, parser->lexer.size))
			return NODE_NONE;
		out->byte_count += (uint32_t)lexer_literal(&parser->lexer, out->bytes + out->byte_count);
	}
	node.count = out->byte_count - node.first;
	if (kind == TOKEN_STRING)
		return expression_add(out, node);
	out->byte_count = node.first;
	return node.count == 1
		       ? add_constant(parser, (unsigned char)out->bytes[node.first], INT_WIDTH_BYTES, true)
		       : NODE_NONE;
}

static uint32_t parse_field(struct parser *parser)
{
	for (size_t i = 0; i < parser->out->field_count; i++) {
		const struct field *field = &parser->out->fields[i];

		if (lexer_take(&parser->lexer, field->info.name))
			return expression_add(parser->out, (struct node){ .kind = NODE_FIELD,
									  .width = field->width,
									  .is_signed = field->is_signed,
									  .value = i });
	}
	return NODE_NONE;
}

static uint32_t parse_enumerator(struct parser *parser)
{
	const struct plan_kernel *kernel = parser->kernel;
	char name[C_TYPE_NAME_MAX];
	int64_t value;

	(void)snprintf(name, sizeof(name), "%.*s", (int)parser->lexer.size, parser->lexer.start);
	lexer_next(&parser->lexer);
	if (!strcmp(name, "true") || !strcmp(name, "false") || !strcmp(name, "NULL"))
		return add_constant(parser, name[0] == 't', INT_WIDTH_BYTES, true);
	/* A function, an array or a structure: not worth reading the kernel's types for. */
	if (parser->lexer.kind == TOKEN_SIGN &&
	    (strchr("([.", *parser->lexer.start) || lexer_is(&parser->lexer, "->")))
		return NODE_NONE;
	if (!kernel->enum_value || !kernel->enum_value(kernel->context, name, &value))
		return NODE_NONE;
	if (value >= INT32_MIN && value <= UINT32_MAX)
		return add_constant(parser, (uint64_t)value, INT_WIDTH_BYTES, value <= INT32_MAX);
	return add_constant(parser, (uint64_t)value, 8, value < 0);
}

static uint32_t parse_sizeof(struct parser *parser)
{
	const struct plan_kernel *kernel = parser->kernel;
	struct c_type type;
	uint64_t size;

	if (!lexer_take(&parser->lexer, "(") || !c_type_take(&parser->lexer, kernel->long_size, &type) ||
	    !lexer_take(&parser->lexer, ")"))
		return NODE_NONE;
	size = type.size;
	if (!size && (!kernel->type_size || !kernel->type_size(kernel->context, type.name, &size)))
		return NODE_NONE;
	return add_constant(parser, size, kernel->long_size, false);
}

/* After an opening parenthesis. An unknown word in parentheses is a type where an operand follows it. */
static bool take_cast(struct parser *parser, struct c_type *type)
{
	struct lexer ahead = parser->lexer;
	bool certain = c_type_begins(&ahead);

	if (!c_type_take(&ahead, parser->kernel->long_size, type) || !lexer_take(&ahead, ")"))
		return false;
	if (!certain && !type->is_pointer && (ahead.kind == TOKEN_SIGN || ahead.kind == TOKEN_END) &&
	    !lexer_is(&ahead, "(") && !lexer_is(&ahead, "~"))
		return false;
	parser->lexer = ahead;
	return true;
}

// NOLINTBEGIN(misc-no-recursion): NESTING_MAX bounds the depth.
static uint32_t parse_choice(struct parser *parser);
static uint32_t parse_unary(struct parser *parser);

/* Up to the next comma or closing bracket, which it reaches also where it fails. */
static uint32_t parse_argument(struct parser *parser)
{
	struct lexer start = parser->lexer;
	uint32_t root = parse_choice(parser);

	if (root && parser->lexer.kind == TOKEN_SIGN && strchr(",)]}", *parser->lexer.start))
		return root;
	parser->lexer = start;
	lexer_take_argument(&parser->lexer);
	return NODE_NONE;
}

/* One `{ VALUE, "NAME" }`. Returns false at the entry that ends a table, which has no name. */
static bool parse_entry(struct parser *parser, const struct node *table)
{
	struct expressions *out = parser->out;
	uint32_t mark = out->node_count, entries = out->entry_count;
	struct node value = node_at(parser, parse_argument(parser));
	struct node name =
		node_at(parser, lexer_take(&parser->lexer, ",") ? parse_argument(parser) : NODE_NONE);
	uint64_t bits = integer_fit(value.value, table->width, false);

	lexer_take(&parser->lexer, ",");
	out->node_count = mark;
	out->entry_count = entries;
	if (name.kind == NODE_CONSTANT)
		return false;
	if (value.kind != NODE_CONSTANT || name.kind != NODE_LITERAL)
		out->entries_missing = true;
	else if (value.value == bits || value.value == integer_fit(bits, table->width, true))
		expression_add_entry(out, (struct table_entry){ bits, name.first, name.count });
	return true;
}

static uint32_t parse_table(struct parser *parser, enum node_kind kind)
{
	struct node table = { .kind = kind, .a = parse_argument(parser) };
	bool open = true;

	if (!is_integer(parser, table.a))
		return NODE_NONE;
	if (kind == NODE_FLAGS) {
		table.b = lexer_take(&parser->lexer, ",") ? parse_argument(parser) : NODE_NONE;
		if (node_at(parser, table.b).kind != NODE_LITERAL)
			return NODE_NONE;
	}
	/* Compared at the operand's width, -1 names 0xffffffff and 1 << 31 is one bit, as their authors
	 * meant. */
	set_common_type(&table, node_at(parser, table.a), node_at(parser, table.a));
	table.first = parser->out->entry_count;
	while (lexer_take(&parser->lexer, ",") && lexer_take(&parser->lexer, "{")) {
		if (open && !lexer_is(&parser->lexer, "}"))
			open = parse_entry(parser, &table);
		else
			do
				lexer_take_argument(&parser->lexer);
			while (lexer_take(&parser->lexer, ","));
		if (!lexer_take(&parser->lexer, "}"))
			return NODE_NONE;
	}
	table.count = parser->out->entry_count - table.first;
	return expression_add(parser->out, table);
}

static uint32_t parse_word(struct parser *parser)
{
	struct lexer *lexer = &parser->lexer;
	uint32_t root;

	if (lexer_take(lexer, "REC"))
		return lexer_take(lexer, "->") ? parse_field(parser) : NODE_NONE;
	if (lexer_take(lexer, "sizeof"))
		return parse_sizeof(parser);
	if (lexer_take(lexer, "__print_flags") || lexer_take(lexer, "__print_flags_u64"))
		root = lexer_take(lexer, "(") ? parse_table(parser, NODE_FLAGS) : NODE_NONE;
	else if (lexer_take(lexer, "__print_symbolic") || lexer_take(lexer, "__print_symbolic_u64"))
		root = lexer_take(lexer, "(") ? parse_table(parser, NODE_SYMBOL) : NODE_NONE;
	else if (lexer_take(lexer, "__get_dynamic_array") || lexer_take(lexer, "__get_rel_dynamic_array") ||
		 lexer_take(lexer, "__get_sockaddr") || lexer_take(lexer, "__get_rel_sockaddr") ||
		 lexer_take(lexer, "__get_str") || lexer_take(lexer, "__get_rel_str"))
		root = lexer_take(lexer, "(") ? parse_field(parser) : NODE_NONE;
	else
		return parse_enumerator(parser);
	return lexer_take(lexer, ")") ? root : NODE_NONE;
}

static uint32_t parse_operand(struct parser *parser)
{
	struct node element;
	uint32_t root;

	if (parser->lexer.kind == TOKEN_NUMBER)
		return parse_number(parser);
	if (parser->lexer.kind == TOKEN_STRING || parser->lexer.kind == TOKEN_CHARACTER)
		return parse_literal(parser);
	if (parser->lexer.kind == TOKEN_WORD) {
		root = parse_word(parser);
	} else {
		root = lexer_take(&parser->lexer, "(") ? parse_choice(parser) : NODE_NONE;
		if (!root || !lexer_take(&parser->lexer, ")"))
			return NODE_NONE;
	}
	element = node_at(parser, root);
	if (element.kind != NODE_FIELD || !lexer_take(&parser->lexer, "["))
		return root;
	element.kind = NODE_ELEMENT;
	element.a = parse_choice(parser);
	if (!is_integer(parser, element.a) || !lexer_take(&parser->lexer, "]"))
		return NODE_NONE;
	return expression_add(parser->out, element);
}

static uint32_t parse_prefixed(struct parser *parser)
{
	struct lexer *lexer = &parser->lexer, start = *lexer;
	struct c_type type;
	uint32_t operand;

	if (lexer_take(lexer, "(") && take_cast(parser, &type)) {
		operand = parse_unary(parser);
		/* In these formats, a cast to a typedef of the kernel's own only quiets its type checker. */
		if (!type.size || (type.is_pointer && !is_integer(parser, operand)))
			return operand;
		return add_cast(parser, operand, type.size, type.is_signed);
	}
	*lexer = start;
	if (lexer->kind != TOKEN_SIGN || lexer->size != 1 || !strchr("+-~!&", *lexer->start))
		return parse_operand(parser);
	lexer_next(lexer);
	operand = parse_unary(parser);
	switch (*start.start) {
	case '-':
		return add_binary(parser, OPERATION_MULTIPLY, operand,
				  add_constant(parser, UINT64_MAX, INT_WIDTH_BYTES, true));
	case '~':
		return add_binary(parser, OPERATION_BIT_XOR, operand,
				  add_constant(parser, UINT64_MAX, INT_WIDTH_BYTES, true));
	case '!':
		return add_binary(parser, OPERATION_EQUAL, operand,
				  add_constant(parser, 0, INT_WIDTH_BYTES, true));
	case '&': /* the address of a field, for a conversion such as %pI4, stands for that field */
		return node_at(parser, operand).kind == NODE_FIELD ? operand : NODE_NONE;
	default:
		return operand;
	}
}

static uint32_t parse_nested(struct parser *parser, uint32_t (*parse)(struct parser *))
{
	uint32_t root = ++parser->nesting > NESTING_MAX ? NODE_NONE : parse(parser);

	parser->nesting--;
	return root;
}

static uint32_t parse_unary(struct parser *parser)
{
	return parse_nested(parser, parse_prefixed);
}

static const struct binary_sign *binary_sign(const struct lexer *lexer)
{
	for (size_t i = 0; i < ARRAY_LENGTH(binary_signs); i++)
		if (lexer_is(lexer, binary_signs[i].sign))
			return &binary_signs[i];
	return NULL;
}

static uint32_t parse_binary(struct parser *parser, unsigned int precedence)
{
	uint32_t left = parse_unary(parser);
	const struct binary_sign *sign;

	while (left && (sign = binary_sign(&parser->lexer)) && sign->precedence >= precedence) {
		lexer_next(&parser->lexer);
		left = add_binary(parser, sign->operation, left, parse_binary(parser, sign->precedence + 1U));
	}
	return left;
}

static uint32_t parse_choice(struct parser *parser)
{
	struct node node = { .kind = NODE_CHOICE, .a = parse_binary(parser, 1) };

	if (!is_integer(parser, node.a) || !lexer_take(&parser->lexer, "?"))
		return node.a;
	node.b = parse_nested(parser, parse_choice);
	node.c = node.b && lexer_take(&parser->lexer, ":") ? parse_nested(parser, parse_choice) : NODE_NONE;
	if (!node.c)
		return NODE_NONE;
	if (is_integer(parser, node.b) && is_integer(parser, node.c)) {
		set_common_type(&node, node_at(parser, node.b), node_at(parser, node.c));
		return add_folded(parser, node);
	}
	/* A branch that is a null pointer or a text field has no name to give. */
	node.kind = NODE_TEXT_CHOICE;
	if (is_integer(parser, node.b))
		node.b = NODE_NONE;
	if (is_integer(parser, node.c))
		node.c = NODE_NONE;
	return expression_add(parser->out, node);
}
// NOLINTEND(misc-no-recursion)

uint32_t expression_parse(struct expressions *expressions, struct lexer text,
			  const struct plan_kernel *kernel)
{
	struct parser parser = { expressions, kernel, text, 0 };
	uint32_t root = parse_choice(&parser);

	return parser.lexer.kind == TOKEN_END ? root : NODE_NONE;
}
