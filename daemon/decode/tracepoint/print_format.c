#include "decode/tracepoint/print_format.h"

#include "proto/util/array.h"

#include <fnmatch.h>
#include <ctype.h>
#include <stdlib.h>

#define NO_FIELD SIZE_MAX
#define RUN_MAX 16
#define OWNERS_MAX 8

struct conversion {
	char letter;	    /* 0 after the last one */
	const char *suffix; /* what follows a 'p' */
	unsigned int stars; /* arguments that come before its own */
	bool adjoins;	    /* no text lies between it and the one before */
};

struct compiler {
	struct format *format;
	struct expressions *expressions;
	const struct plan_kernel *kernel;
	struct plan_kernel plain; /* the same kernel, which is asked nothing */
	/* Texts that are printed with nothing between them, such as the "R" and the "+" of a task's state. */
	uint32_t run[RUN_MAX];
	size_t run_count;
	size_t tables_named;
};

static struct conversion take_conversion(const char **cursor)
{
	struct conversion conversion = { 0 };
	const char *at = strchr(*cursor, '%');

	while (at && at[1] == '%')
		at = strchr(at + 2, '%');
	if (!at)
		return conversion;
	conversion.adjoins = at == *cursor;
	for (at++; *at && strchr("-+ #0123456789.*hlLzZjt", *at); at++)
		conversion.stars += *at == '*';
	conversion.letter = *at;
	conversion.suffix = *at ? ++at : at;
	while (conversion.letter == 'p' && isalnum((unsigned char)*at))
		at++;
	*cursor = at;
	return conversion;
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static const struct node *without_casts(const struct expressions *expressions, uint32_t index)
{
	while (expressions->nodes[index].kind == NODE_CAST)
		index = expressions->nodes[index].a;
	return &expressions->nodes[index];
}

/* The field that `argument` shows as it is, or, with `shift`, shifted right by that many bits. */
static struct field *field_shown(struct compiler *compiler, struct lexer argument, unsigned int shift)
{
	struct expressions scratch = { .fields = compiler->format->fields,
				       .field_count = compiler->format->field_count };
	uint32_t root = expression_parse(&scratch, argument, &compiler->plain);
	const struct node *node = root ? without_casts(&scratch, root) : NULL;
	struct field *field;

	if (node && shift) {
		bool shifted = node->kind == NODE_BINARY && node->value == OPERATION_SHIFT_RIGHT &&
			       scratch.nodes[node->b].kind == NODE_CONSTANT &&
			       scratch.nodes[node->b].value == shift;

		node = shifted ? without_casts(&scratch, node->a) : NULL;
	}
	field = node && node->kind == NODE_FIELD ? &compiler->format->fields[node->value] : NULL;
	compiler->expressions->out_of_memory |= scratch.out_of_memory;
	expressions_clear(&scratch);
	return field;
}

/* The suffixes are those of the kernel's printk. */
static void apply_pointer(struct compiler *compiler, struct field *field, const char *suffix)
{
	static const struct {
		const char *suffix;
		enum field_form form;
		unsigned int size; /* or 0 for any */
	} notations[] = {
		{ "I4h", FORM_IPV4_REVERSED, 4 },
		{ "I4l", FORM_IPV4_REVERSED, 4 },
		{ "I4", FORM_IPV4, 4 },
		{ "i4", FORM_IPV4, 4 },
		{ "I6", FORM_IPV6, 16 },
		{ "i6", FORM_IPV6, 16 },
		{ "IS", FORM_SOCKET_ADDRESS, 0 },
		{ "iS", FORM_SOCKET_ADDRESS, 0 },
		{ "MR", FORM_MAC_REVERSED, 6 },
		{ "mR", FORM_MAC_REVERSED, 6 },
		{ "M", FORM_MAC, 6 },
		{ "m", FORM_MAC, 6 },
		{ "Ul", FORM_GUID, 16 },
		{ "UL", FORM_GUID, 16 },
		{ "U", FORM_UUID, 16 },
		{ "b", FORM_BIT_LIST, 0 },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(notations); i++) {
		if (!starts_with(suffix, notations[i].suffix))
			continue;
		/* Given a pointer, printk reads kernel memory, which the record does not hold. */
		if (field->form != FORM_POINTER && (field->place != PLACE_FIXED || !notations[i].size ||
						    notations[i].size == field->info.size))
			field->form = notations[i].form;
		return;
	}
	if (!field_is_integer(field) || field->width < compiler->kernel->long_size || *suffix == 'e')
		return;
	field->form = FORM_POINTER;
	field->is_signed = false;
	if (*suffix && strchr("sSfFB", *suffix) && !field->naming)
		field->naming = NAMING_FUNCTION;
}

/* An address that is kept in an integer is known by its name, and by being printed in hex. */
static void apply_hex(struct compiler *compiler, struct field *field)
{
	const char *name = field->info.name;
	bool in_memory = field->is_argument && !strcmp(field->info.c_type, "unsigned long") &&
			 (!strcmp(name, "start") || !strcmp(name, "brk") || !strcmp(name, "newsp"));

	if (field->form == FORM_INTEGER && !field->is_signed && field->width >= compiler->kernel->long_size &&
	    (in_memory ||
	     !fnmatch("@(sa_handler|*addr|*address|*_ip|ip|call_site|__probe_*)", name, FNM_EXTMATCH)))
		field->form = FORM_POINTER;
}

/* The helpers that print a whole field, such as __get_cpumask(mask). Returns false for anything else. */
static bool apply_helper(struct compiler *compiler, struct lexer argument)
{
	struct field *field;

	if (lexer_take(&argument, "__get_bitmask") || lexer_take(&argument, "__get_rel_bitmask") ||
	    lexer_take(&argument, "__get_cpumask") || lexer_take(&argument, "__get_rel_cpumask")) {
		lexer_take(&argument, "(");
		for (size_t i = 0; i < compiler->format->field_count; i++)
			if (lexer_is(&argument, compiler->format->fields[i].info.name))
				compiler->format->fields[i].form = FORM_BIT_LIST;
		return true;
	}
	if (lexer_take(&argument, "__print_hex") || lexer_take(&argument, "__print_hex_str") ||
	    lexer_take(&argument, "__print_array")) {
		/* Binary data in an array of char must not end at its first NUL. */
		lexer_take(&argument, "(");
		field = field_shown(compiler, lexer_take_argument(&argument), 0);
		if (field && field->form == FORM_TEXT) {
			field->form = FORM_INTEGERS;
			field->is_signed = false;
		}
		return true;
	}
	field = field_shown(compiler, argument, 0);
	if (field && field->form == FORM_INTEGERS && field->width == 1)
		field->form = FORM_TEXT;
	return field;
}

/* Which fields and tables an expression uses. */
struct survey {
	size_t first_field, table_field; /* the first one it reads, and the first one that a table reads */
	size_t tables;			 /* over fields */
	bool several_fields, has_element, has_blank, has_arithmetic;
};

// NOLINTNEXTLINE(misc-no-recursion): a tree's height is bounded.
static size_t survey_node(const struct expressions *expressions, uint32_t index, struct survey *survey)
{
	const struct node *node = &expressions->nodes[index];
	const uint32_t children[] = { node->a, node->b, node->c };
	size_t field = NO_FIELD;

	if (node->kind == NODE_FIELD || node->kind == NODE_ELEMENT) {
		field = node->value;
		if (survey->first_field == NO_FIELD)
			survey->first_field = field;
		survey->several_fields |= survey->first_field != field;
		survey->has_element |= node->kind == NODE_ELEMENT;
	}
	survey->has_arithmetic |= node->kind == NODE_BINARY && node->value != OPERATION_EQUAL &&
				  node->value != OPERATION_UNEQUAL;
	survey->has_blank |= node->kind == NODE_LITERAL && !node->count;
	for (size_t i = 0; i < 3; i++) {
		size_t below = children[i] ? survey_node(expressions, children[i], survey) : NO_FIELD;

		if (field == NO_FIELD)
			field = below;
	}
	if ((node->kind == NODE_FLAGS || node->kind == NODE_SYMBOL) && field != NO_FIELD) {
		survey->tables++;
		if (survey->table_field == NO_FIELD)
			survey->table_field = field;
	}
	return field;
}

static struct survey survey_tree(const struct expressions *expressions, uint32_t root)
{
	struct survey survey = { .first_field = NO_FIELD, .table_field = NO_FIELD };

	survey_node(expressions, root, &survey);
	return survey;
}

/* Copies a ?: expression with only the branches whose tables read `field`, or, with `others`, only the
 * rest. Branches that are string literals go with `field`. */
// NOLINTNEXTLINE(misc-no-recursion): a tree's height is bounded.
static uint32_t select_branches(struct expressions *expressions, uint32_t index, size_t field, bool others)
{
	struct node node = expressions->nodes[index];
	size_t own;

	if (node.kind != NODE_TEXT_CHOICE) {
		own = survey_tree(expressions, index).table_field;
		return (own == field || own == NO_FIELD) != others ? index : NODE_NONE;
	}
	node.b = select_branches(expressions, node.b, field, others);
	node.c = select_branches(expressions, node.c, field, others);
	return node.b || node.c ? expression_add(expressions, node) : NODE_NONE;
}

static void add_name(struct compiler *compiler, size_t owner, uint32_t root, const struct survey *survey,
		     bool adjoins)
{
	struct field *field = &compiler->format->fields[owner];

	if (field->naming == NAMING_PRINT_FORMAT)
		root = expression_add(compiler->expressions, (struct node){ .kind = NODE_JOIN,
									    .a = field->name_node,
									    .b = root,
									    .value = !adjoins });
	if (!root)
		return;
	field->naming = NAMING_PRINT_FORMAT;
	field->name_node = root;
	field->name_needs_others |=
		survey->several_fields || survey->has_element || survey->first_field != owner;
	compiler->tables_named += survey->tables;
}

/* The branches of one ?: may hold tables for different fields. Each field gets a copy with its own
 * branches. */
static void add_names(struct compiler *compiler, size_t owner, uint32_t root, bool adjoins)
{
	for (size_t owners = 0; root && owner != NO_FIELD && owners < OWNERS_MAX; owners++) {
		const uint32_t rest = select_branches(compiler->expressions, root, owner, true);
		const uint32_t own = rest ? select_branches(compiler->expressions, root, owner, false) : root;
		const struct survey survey = survey_tree(compiler->expressions, own);

		add_name(compiler, owner, own, &survey, adjoins && !owners);
		root = rest;
		owner = survey_tree(compiler->expressions, rest).table_field;
	}
}

/* Whether a ?: between string literals names a field's whole value. It does not if a branch is blank, as
 * in a separator or a mark, or if it tests only some of the bits. */
static bool names_whole_value(const struct compiler *compiler, const struct survey *survey)
{
	return survey->first_field != NO_FIELD && !compiler->format->fields[survey->first_field].naming &&
	       !survey->has_blank && !survey->has_element && !survey->has_arithmetic;
}

/* Gives a run of adjoining texts to the fields that they name. A table names the field it reads, and a ?:
 * between string literals becomes part of the name from the table beside it. */
static void finish_run(struct compiler *compiler)
{
	struct survey surveys[RUN_MAX];
	size_t previous = NO_FIELD;

	for (size_t i = 0; i < compiler->run_count; i++)
		surveys[i] = survey_tree(compiler->expressions, compiler->run[i]);
	for (size_t i = 0; i < compiler->run_count; i++) {
		const struct survey *survey = &surveys[i];
		size_t owner = survey->table_field;
		size_t next = i + 1 < compiler->run_count ? surveys[i + 1].table_field : NO_FIELD;

		if (owner == NO_FIELD && survey->several_fields)
			owner = previous == next ? next : NO_FIELD;
		else if (owner == NO_FIELD &&
			 (survey->first_field == previous || survey->first_field == next ||
			  names_whole_value(compiler, survey)))
			owner = survey->first_field;
		add_names(compiler, owner, compiler->run[i], owner == previous);
		previous = owner;
	}
	compiler->run_count = 0;
}

static void apply_argument(struct compiler *compiler, const struct conversion *conversion,
			   struct lexer argument)
{
	struct field *field;
	uint32_t root;

	if (!conversion->adjoins || conversion->letter != 's' || compiler->run_count == RUN_MAX)
		finish_run(compiler);
	if (conversion->letter == 's') {
		root = apply_helper(compiler, argument)
			       ? NODE_NONE
			       : expression_parse(compiler->expressions, argument, compiler->kernel);
		if (root && node_is_text(&compiler->expressions->nodes[root]))
			compiler->run[compiler->run_count++] = root;
		else
			finish_run(compiler);
	} else if (conversion->letter == 'd' || conversion->letter == 'u') {
		/* MAJOR(dev), for a device that is not declared as dev_t. */
		field = field_shown(compiler, argument, 20);
		if (field && field->form == FORM_INTEGER && field->width == 4 &&
		    strstr(field->info.name, "dev"))
			field->form = FORM_DEVICE;
	} else {
		field = field_shown(compiler, argument, 0);
		if (field && conversion->letter == 'p')
			apply_pointer(compiler, field, conversion->suffix);
		else if (field && tolower((unsigned char)conversion->letter) == 'x')
			apply_hex(compiler, field);
	}
}

/* The tables whose operand reads the record, counted without understanding them. */
static size_t count_tables(struct lexer lexer)
{
	size_t count = 0;

	while (lexer.kind != TOKEN_END) {
		struct lexer operand;

		if (!lexer_take(&lexer, "__print_flags") && !lexer_take(&lexer, "__print_flags_u64") &&
		    !lexer_take(&lexer, "__print_symbolic") && !lexer_take(&lexer, "__print_symbolic_u64")) {
			lexer_next(&lexer);
			continue;
		}
		lexer_take(&lexer, "(");
		operand = lexer_take_argument(&lexer);
		count += memmem(operand.start, (size_t)(operand.end - operand.start), "REC", 3) != NULL;
	}
	return count;
}

static char *take_string(struct lexer *lexer)
{
	char *string = malloc((size_t)(lexer->end - lexer->start) + 1), *at = string;

	if (!string)
		return NULL;
	for (; lexer->kind == TOKEN_STRING; lexer_next(lexer))
		at += lexer_literal(lexer, at);
	*at = '\0';
	return string;
}

bool print_format_apply(struct format *format, const struct plan_kernel *kernel,
			struct expressions *expressions)
{
	struct compiler compiler = { format, expressions, kernel, { .long_size = kernel->long_size } };
	struct lexer lexer = lexer_of(format->print, format->print_end);
	size_t tables = count_tables(lexer);
	char *string = take_string(&lexer);
	const char *cursor = string;

	expressions->fields = format->fields;
	expressions->field_count = format->field_count;
	expressions->out_of_memory |= !string;
	while (string && lexer_take(&lexer, ",")) {
		struct conversion conversion = take_conversion(&cursor);
		struct lexer argument = lexer_take_argument(&lexer);

		if (!conversion.letter)
			break;
		for (unsigned int i = 0; i < conversion.stars && lexer_take(&lexer, ","); i++)
			argument = lexer_take_argument(&lexer);
		apply_argument(&compiler, &conversion, argument);
	}
	finish_run(&compiler);
	free(string);
	return compiler.tables_named >= tables && !expressions->entries_missing;
}
