#include "decode/tracepoint/format.h"

#include "decode/tracepoint/c_type.h"
#include "decode/tracepoint/expression.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* No record is larger, so no field can lie beyond it. */
#define OFFSET_MAX UINT16_MAX
#define FIELDS_MAX 1024

/* "__data_loc u8[] name", "char name[16]" and so on, in parts. */
struct declaration {
	const char *start, *end;
	struct lexer type, name;
	struct lexer bounds; /* from the bracket after the name on, if there is one */
	bool is_array;
};

static bool is_width(uint64_t size)
{
	return size == 1 || size == 2 || size == 4 || size == 8;
}

/* Finds "KEY:NUMBER" from the lexer's place on. */
static bool find_number(struct lexer lexer, const char *key, uint64_t *value)
{
	while (lexer.kind != TOKEN_END && !lexer_is(&lexer, key))
		lexer_next(&lexer);
	lexer_next(&lexer);
	if (!lexer_take(&lexer, ":") || lexer.kind != TOKEN_NUMBER || lexer.size > 18)
		return false;
	*value = 0;
	for (size_t i = 0; i < lexer.size; i++) {
		if (!isdigit((unsigned char)lexer.start[i]))
			return false;
		*value = *value * 10 + (uint64_t)(lexer.start[i] - '0');
	}
	return true;
}

/* The name is the last word outside brackets. Leaves the lexer on the semicolon. */
static bool take_declaration(struct lexer *lexer, struct declaration *declaration)
{
	size_t depth = 0;

	*declaration = (struct declaration){ .start = lexer->start, .type = *lexer };
	while (lexer->kind != TOKEN_END && (depth || !lexer_is(lexer, ";"))) {
		bool names = !depth && lexer->kind == TOKEN_WORD;

		if (lexer_is(lexer, "[")) {
			declaration->is_array = true;
			depth++;
		} else if (depth && lexer_is(lexer, "]")) {
			depth--;
		}
		if (names)
			declaration->name = *lexer;
		declaration->end = lexer->start + lexer->size;
		lexer_next(lexer);
		if (names)
			declaration->bounds = *lexer;
	}
	if (!declaration->name.size || lexer->kind == TOKEN_END)
		return false;
	declaration->type = lexer_of(declaration->start, declaration->name.start);
	return true;
}

/* The declaration without its name. */
static char *type_text(const struct declaration *declaration)
{
	const char *name = declaration->name.start, *rest = name + declaration->name.size;
	char *text;

	while (name > declaration->start && isspace((unsigned char)name[-1]))
		name--;
	if (asprintf(&text, "%.*s%.*s", (int)(name - declaration->start), declaration->start,
		     (int)(declaration->end - rest), rest) < 0)
		return NULL;
	return text;
}

/* The product of an array's bounds, or 0. */
static uint64_t element_count(struct lexer bounds, const struct plan_kernel *kernel)
{
	struct expressions expressions = { 0 };
	uint64_t count = 1;

	while (count && lexer_take(&bounds, "[")) {
		uint32_t root = expression_parse(&expressions, lexer_take_argument(&bounds), kernel);
		const struct node *bound = root ? &expressions.nodes[root] : NULL;

		count = bound && bound->kind == NODE_CONSTANT && bound->value <= OFFSET_MAX &&
					count <= OFFSET_MAX
				? count * bound->value
				: 0;
		lexer_take(&bounds, "]");
	}
	expressions_clear(&expressions);
	return count;
}

/* Elements that are structures, or of a size that nobody knows, are shown byte by byte. */
static uint64_t element_size(const struct field *field, const struct declaration *declaration,
			     const struct c_type *type, const struct plan_kernel *kernel)
{
	uint64_t size = field->info.size, count;

	if (type->size)
		return type->size;
	if (!strncmp(type->name, "struct ", 7) || !strncmp(type->name, "union ", 6))
		return 0;
	if (field->place == PLACE_FIXED) {
		count = element_count(declaration->bounds, kernel);
		if (count && size % count == 0)
			return size / count;
		/* Some formats declare an array and give the size of one element. */
		if (count && is_width(size))
			return size;
	}
	return kernel->type_size && kernel->type_size(kernel->context, type->name, &size) ? size : 0;
}

static void choose_form(struct field *field, const struct declaration *declaration, const struct c_type *type,
			const struct plan_kernel *kernel)
{
	uint64_t width;

	field->width = 1;
	if (field->place == PLACE_FIXED && !declaration->is_array && is_width(field->info.size)) {
		field->width = (uint8_t)field->info.size;
		field->form = type->is_pointer ? FORM_POINTER : FORM_INTEGER;
		if (field->width == 4 && !strcmp(type->name, "dev_t"))
			field->form = FORM_DEVICE;
	} else if (type->is_char) {
		field->form = FORM_TEXT;
	} else if (!strcmp(type->name, "cpumask_t")) {
		field->form = FORM_BIT_LIST;
	} else {
		width = declaration->is_array ? element_size(field, declaration, type, kernel) : 0;
		if (field->place == PLACE_FIXED && is_width(width) && field->info.size % width)
			width = 0;
		field->form = type->is_pointer && is_width(width) ? FORM_POINTERS : FORM_INTEGERS;
		if (is_width(width))
			field->width = (uint8_t)width;
		else
			field->is_signed = false;
	}
	if (type->is_pointer)
		field->is_signed = false;
}

static bool read_layout(struct field *field, struct declaration *declaration, struct lexer rest,
			const struct plan_kernel *kernel)
{
	uint64_t offset, size, is_signed;
	struct c_type type;

	if (!find_number(rest, "offset", &offset) || !find_number(rest, "size", &size) ||
	    offset > OFFSET_MAX || size > OFFSET_MAX)
		return false;
	field->info.offset = (unsigned int)offset;
	field->info.size = (unsigned int)size;
	if (lexer_take(&declaration->type, "__data_loc"))
		field->place = PLACE_DATA_LOC;
	else if (lexer_take(&declaration->type, "__rel_loc"))
		field->place = PLACE_REL_LOC;
	if (field->place != PLACE_FIXED && size != sizeof(uint32_t))
		return false;
	if (!size)
		field->place = PLACE_TAIL;
	/* The first kernels with dynamic fields named no type for them, and had only strings. */
	if (!c_type_take(&declaration->type, kernel->long_size, &type))
		type.is_char = field->place != PLACE_FIXED;
	field->is_signed = find_number(rest, "signed", &is_signed) ? is_signed != 0 : type.is_signed;
	choose_form(field, declaration, &type, kernel);
	return true;
}

static bool has_field(const struct format *format, const struct lexer *name)
{
	for (size_t i = 0; i < format->field_count; i++)
		if (lexer_is(name, format->fields[i].info.name))
			return true;
	return false;
}

static int add_field(struct format *format, struct field field, const struct declaration *declaration)
{
	struct field *fields;

	if (format->field_count == FIELDS_MAX)
		return -EBADMSG;
	fields = reallocarray(format->fields, format->field_count + 1, sizeof(field));
	if (!fields)
		return -ENOMEM;
	format->fields = fields;
	field.info.name = strndup(declaration->name.start, declaration->name.size);
	field.info.c_type = type_text(declaration);
	fields[format->field_count++] = field;
	return field.info.name && field.info.c_type ? 0 : -ENOMEM;
}

static int read_field(struct format *format, struct lexer line, bool common, const struct plan_kernel *kernel)
{
	struct declaration declaration;
	struct field field = { 0 };

	if (!take_declaration(&line, &declaration) || !read_layout(&field, &declaration, line, kernel))
		return -EBADMSG;
	if (common && declaration.name.size > 7 && !memcmp(declaration.name.start, "common_", 7)) {
		if (lexer_is(&declaration.name, "common_pid"))
			format->common_pid = field;
		return 0;
	}
	/* A few formats declare a name twice. The kernel's own look-ups, and a JSON object, have room for
	 * one. */
	return has_field(format, &declaration.name) ? 0 : add_field(format, field, &declaration);
}

static int read_name(struct format *format, const char *start, const char *end)
{
	while (end > start && isspace((unsigned char)end[-1]))
		end--;
	free(format->name);
	format->name = strndup(start, (size_t)(end - start));
	return format->name ? 0 : -ENOMEM;
}

int format_parse(const char *text, size_t size, const struct plan_kernel *kernel, struct format *format)
{
	const char *end = text + size;
	bool has_id = false, has_fields = false;
	int result = 0;

	*format = (struct format){ .print = end, .print_end = end };
	if (size > FORMAT_BYTES_MAX)
		return -EBADMSG;
	while (text < end && !result) {
		const char *line_end = memchr(text, '\n', (size_t)(end - text)) ?: end;
		struct lexer line = lexer_of(text, line_end);

		if (lexer_take(&line, "print") && lexer_take(&line, "fmt") && lexer_is(&line, ":")) {
			format->print = line.start + 1;
			break;
		}
		if (lexer_take(&line, "field")) {
			lexer_take(&line, "special");
			result = lexer_take(&line, ":")
					 ? read_field(format, line, !format->field_count, kernel)
					 : -EBADMSG;
			has_fields = true;
		} else if (lexer_is(&line, "ID")) {
			has_id = find_number(line, "ID", &format->id);
		} else if (lexer_take(&line, "name") && lexer_take(&line, ":")) {
			result = read_name(format, line.start, line_end);
		}
		text = line_end + (line_end < end);
	}
	if (!result && (!format->name || !has_id || !has_fields))
		return -EBADMSG;
	return result;
}

void format_clear(struct format *format)
{
	for (size_t i = 0; i < format->field_count; i++) {
		free((char *)format->fields[i].info.name);
		free((char *)format->fields[i].info.c_type);
	}
	free(format->fields);
	free(format->name);
	*format = (struct format){ 0 };
}
