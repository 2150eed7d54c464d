#include "decode/tracepoint/value_names.h"

#include "decode/syscall/types.h"
#include "decode/tracepoint/system_names.h"
#include "proto/condition/clause.h"
#include "proto/condition/code_names.h"

#include <sys/param.h>

static void name_visit(struct name_visitor *visitor, const char *text, uint64_t mask, uint64_t value)
{
	if (text && *text)
		visitor->visit(visitor, &(struct value_name){ text, strlen(text), mask, value });
}

static enum name_list codes_list(struct name_visitor *visitor, struct code_name (*name_of)(int64_t),
				 int64_t sign)
{
	for (int64_t code = 1; code < CODE_NAMED_MAX; code++)
		name_visit(visitor, name_of(code).text, UINT64_MAX, (uint64_t)(sign * code));
	return NAMES_PLAIN;
}

static void symbols_list(struct name_visitor *visitor, const struct symbol_name *names)
{
	for (; names && names->name; names++)
		name_visit(visitor, names->name, names->mask, names->value);
}

static enum name_list call_names_list(struct name_visitor *visitor, const struct call_type *type)
{
	if (type->style == STYLE_ERROR || type->style == STYLE_ADDRESS)
		return codes_list(visitor, code_error_name, type->style == STYLE_ERROR ? 1 : -1);
	symbols_list(visitor, type->names);
	for (const struct symbol_choice *choice = type->choices; choice && choice->names; choice++)
		symbols_list(visitor, choice->names);
	return type->chooser || type->style != STYLE_SYMBOLS ? NAMES_COMPLETE : NAMES_PLAIN;
}

static enum name_list entry_visit(struct name_visitor *visitor, const struct value_name *name)
{
	for (size_t i = 0; i < name->size; i++)
		if (flags_separated_by(name->text[i]))
			return NAMES_OPEN;
	visitor->visit(visitor, name);
	return NAMES_PLAIN;
}

/* Whether a table looks up the field as it is, and not a number computed from it. */
static bool table_reads(const struct expressions *expressions, const struct node *table,
			const struct field *field)
{
	const struct node *node = &expressions->nodes[table->a];

	while (node->kind == NODE_CAST && node->width >= field->width)
		node = &expressions->nodes[node->a];
	return node->kind == NODE_FIELD && &expressions->fields[node->value] == field &&
	       field_is_integer(field) && table->width >= field->width;
}

static enum name_list table_list(struct name_visitor *visitor, const struct expressions *expressions,
				 const struct node *table, const struct field *field)
{
	const bool is_flags = table->kind == NODE_FLAGS, is_direct = table_reads(expressions, table, field);
	const struct node *separator = &expressions->nodes[table->b];
	enum name_list list = is_direct ? NAMES_PLAIN : NAMES_COMPLETE;

	if (is_flags && (separator->count != 1 || !flags_separated_by(expressions->bytes[separator->first])))
		return NAMES_OPEN;
	for (uint32_t i = 0; i < table->count; i++) {
		const struct table_entry *entry = &expressions->entries[table->first + i];
		struct value_name name = { expressions->bytes + entry->first, entry->count };
		/* What the table would look up if the field held this entry's value. */
		uint64_t widened = integer_fit(integer_fit(entry->value, field->width, field->is_signed),
					       table->width, false);
		enum name_list told;

		if (is_direct) {
			name.mask = is_flags && entry->value ? entry->value : UINT64_MAX;
			name.value = entry->value;
		}
		told = entry_visit(visitor, &name);
		list = MIN(list, widened == entry->value ? told : MIN(told, NAMES_COMPLETE));
	}
	return list;
}

// NOLINTNEXTLINE(misc-no-recursion): a tree's height is bounded.
static enum name_list node_list(struct name_visitor *visitor, const struct expressions *expressions,
				uint32_t index, const struct field *field)
{
	const struct node *node = &expressions->nodes[index];
	enum name_list first, second;

	switch (node->kind) {
	case NODE_LITERAL:
		return entry_visit(visitor,
				   &(struct value_name){ expressions->bytes + node->first, node->count });
	case NODE_FLAGS:
	case NODE_SYMBOL:
		return table_list(visitor, expressions, node, field);
	case NODE_TEXT_CHOICE:
		first = node_list(visitor, expressions, node->b, field);
		second = node_list(visitor, expressions, node->c, field);
		return MIN(MIN(first, second), NAMES_COMPLETE);
	case NODE_JOIN:
		return NAMES_OPEN;
	default:
		return NAMES_COMPLETE;
	}
}

enum name_list value_names_list(const struct field *field, const struct expressions *expressions,
				const struct system_calls *calls, struct name_visitor *visitor)
{
	enum name_list list;

	switch (field->naming) {
	case NAMING_NONE:
		return NAMES_PLAIN;
	case NAMING_PRINT_FORMAT:
		list = node_list(visitor, expressions, field->name_node, field);
		return expressions->nodes[field->name_node].kind == NODE_LITERAL ? MIN(list, NAMES_COMPLETE)
										 : list;
	case NAMING_ERRNO:
		return codes_list(visitor, code_error_name, -1);
	case NAMING_SIGNAL:
		return codes_list(visitor, code_signal_name, 1);
	case NAMING_SYSTEM_CALL:
		for (int64_t number = 0; number < SYSTEM_CALLS_MAX; number++)
			for (int narrow = 0; narrow < 2; narrow++)
				name_visit(visitor, system_call_name(calls, narrow, number), UINT64_MAX,
					   (uint64_t)number);
		return NAMES_COMPLETE;
	case NAMING_CALL:
		return call_names_list(visitor, field->call_type);
	default:
		return NAMES_OPEN;
	}
}
