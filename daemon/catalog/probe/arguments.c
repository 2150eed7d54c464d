/* Chooses a probe's fields among the values that it offers, lays them out, and lists what to fetch. */
#include "catalog/probe/values.h"
#include "proto/condition/clause.h"
#include "proto/spec.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Enough for 1,024 bytes and a NUL. */
#define COPY_BYTES 1032U
/* How much of a copied string the kernel can compare. */
#define COMPARED_WORDS 16U

struct probe_arguments {
	struct probe_layout layout;
	struct {
		struct fetch_source words[2];
		int operand; /* of each site of a static probe, which then replaces the words; or -1 */
	} origins[PROBE_FIELDS_MAX];
	bool reads_kernel_strings;
};

struct chooser {
	const struct probe_request *request;
	const struct probe_sites *sites;
	struct argument_list list;
	struct values values;
	struct probe_arguments *made;
	unsigned int kernel_strings;
	struct error *error;
};

static bool name_is_taken(const struct chooser *self, const char *name)
{
	for (size_t i = 0; i < self->made->layout.count; i++)
		if (!strcmp(self->made->layout.fields[i].name, name))
			return true;
	return !strcmp(self->sites->extra.name, name);
}

static void field_add(struct chooser *self, const struct argument *argument, unsigned int index)
{
	static const uint8_t forms[] = { [ARGUMENT_SIGNED] = PROBE_SIGNED,
					 [ARGUMENT_UNSIGNED] = PROBE_UNSIGNED,
					 [ARGUMENT_POINTER] = PROBE_POINTER,
					 [ARGUMENT_BOOL] = PROBE_BOOL,
					 [ARGUMENT_STRING] = PROBE_COPY };
	const struct value *value = &self->values.items[index];
	const size_t at = self->made->layout.count++;
	struct probe_field *field = &self->made->layout.fields[at];
	unsigned int size = argument->size ?: self->values.pointer_size;

	memcpy(field->name, argument->name, strlen(argument->name));
	field->form = forms[argument->type];
	/* What lies beyond the value's own bytes is left over from something else. */
	while (size > MAX(value->size, 1))
		size /= 2;
	field->size = (uint16_t)size;
	if (argument->type == ARGUMENT_SIGNED && size < argument->size && value->kind == SHAPE_UNSIGNED)
		field->form = PROBE_UNSIGNED;
	if (value->is_assumed && !self->list.count && size == 8)
		field->form = PROBE_REGISTER;
	if (argument->type == ARGUMENT_STRING && self->request->kind == PROBE_KERNEL) {
		field->form = PROBE_KERNEL_STRING;
		field->size = 4;
		self->kernel_strings++;
	} else if (argument->type == ARGUMENT_STRING) {
		field->helper_size = (uint8_t)self->values.pointer_size;
		/* A slice of bytes begins like a string. */
		if (value->kind == SHAPE_STRING || value->kind == SHAPE_COMPOSITE)
			field->form = PROBE_COUNTED_COPY;
	}
	memcpy(self->made->origins[at].words, value->place.words, sizeof(value->place.words));
	self->made->origins[at].operand = self->sites->position == POSITION_STATIC ? (int)index : -1;
}

/* Why `value` cannot be fetched as `argument`, or NULL. */
static const char *obstacle_of(const struct chooser *self, const struct value *value,
			       const struct argument *argument)
{
	const struct fetch_source *source = &value->place.words[0];
	const unsigned int pointer_size = self->values.pointer_size;
	const bool is_go = self->sites->language == LANGUAGE_GO || self->sites->language == LANGUAGE_GO_STACK;

	if (value->place.obstacle)
		return value->place.obstacle;
	if (value->sizes_differ && (!self->list.count || (argument->size ?: pointer_size) > value->size))
		return "of different sizes at the probe's sites, so only a type as small as the smallest fits";
	if (!value->size)
		return "empty";
	if (argument->type != ARGUMENT_STRING)
		return NULL;
	if (value->size < pointer_size && (value->is_variable || self->sites->position != POSITION_STATIC))
		return "too small to be the address of a string";
	if (value->kind == SHAPE_COMPOSITE && (!is_go || value->size < 2 * pointer_size))
		return "a structure, not a string";
	if (self->request->kind == PROBE_KERNEL && self->kernel_strings == fetch_kernel_strings_max())
		return self->kernel_strings
			       ? "a second string, and a kernel probe has room for one; it can be shown as ptr"
			       : "a string, for which a kernel probe has no room before Linux 5.16; it can be shown as ptr";
	if (pointer_size == 4 && (source->loads || source->base == FETCH_NEAR_SITE))
		return "a 32-bit address in memory, which the kernel cannot follow; it can be shown as ptr";
	return NULL;
}

static int listed_choose(struct chooser *self)
{
	const struct probe_request *request = self->request;

	if (request->on_return && !self->values.count)
		return argument_list_fail(request, self->error,
					  "the function returns nothing; leave out --args");
	if (self->list.count > self->values.count)
		return argument_list_fail(
			request, self->error,
			"that is too many arguments; it has %u, which \"perfstream describe\" shows",
			self->values.count);
	for (unsigned int i = 0; i < self->list.count; i++) {
		const struct argument *item = &self->list.items[i];
		const char *obstacle;

		if (item->type == ARGUMENT_SKIPPED)
			continue;
		obstacle = obstacle_of(self, &self->values.items[i], item);
		if (obstacle)
			return argument_list_fail(
				request, self->error, "\"%s\" cannot be fetched: it is %s. %s", item->name,
				obstacle, request->on_return ? "Leave out --args" : "Skip it with _");
		if (name_is_taken(self, item->name))
			return argument_list_fail(request, self->error,
						  "the probe has a field \"%s\" already; choose another name",
						  item->name);
		field_add(self, item, i);
	}
	return 0;
}

/* The type that a value has without a list. Strings cost more than numbers, so only "auto" reads them. */
static struct argument argument_declared(const struct chooser *self, const struct value *value)
{
	struct argument string = { .type = ARGUMENT_STRING };

	switch (value->kind) {
	case SHAPE_SIGNED:
	case SHAPE_UNSIGNED:
		if (value->size > 8)
			break;
		return (struct argument){ .type = value->kind == SHAPE_SIGNED ? ARGUMENT_SIGNED
									      : ARGUMENT_UNSIGNED,
					  .size = value->size };
	case SHAPE_BOOL:
		return (struct argument){ .type = ARGUMENT_BOOL, .size = 1 };
	case SHAPE_C_STRING:
	case SHAPE_STRING:
		if (self->list.is_auto && !obstacle_of(self, value, &string))
			return string;
		return (struct argument){ .type = ARGUMENT_POINTER };
	case SHAPE_POINTER:
		return (struct argument){ .type = ARGUMENT_POINTER };
	default:
		break;
	}
	return (struct argument){ .type = ARGUMENT_SKIPPED };
}

static void declared_choose(struct chooser *self)
{
	for (unsigned int i = 0; i < self->values.count && self->made->layout.count < PROBE_ARGUMENTS_MAX;
	     i++) {
		const struct value *value = &self->values.items[i];
		struct argument argument = argument_declared(self, value);
		/* A C library's headers put __ before the names of parameters. */
		const char *name = value->name + strspn(value->name, "_");

		if (argument.type == ARGUMENT_SKIPPED || obstacle_of(self, value, &argument))
			continue;
		if ((self->list.is_auto || self->request->on_return) && fetch_name_is_valid(name) &&
		    !name_is_taken(self, name))
			snprintf(argument.name, sizeof(argument.name), "%s", name);
		else
			snprintf(argument.name, sizeof(argument.name), "arg%u", i);
		if (!name_is_taken(self, argument.name))
			field_add(self, &argument, i);
	}
}

static void extra_add(struct probe_arguments *made, const struct fetch *extra)
{
	struct probe_field *field = &made->layout.fields[made->layout.count];

	memcpy(field->name, extra->name, strlen(extra->name));
	field->form = extra->type <= FETCH_S64 ? PROBE_SIGNED : PROBE_UNSIGNED;
	field->size = (uint16_t)fetch_size(extra);
	made->origins[made->layout.count].words[0] = extra->source;
	made->origins[made->layout.count++].operand = -1;
}

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
static bool clause_compares(const struct clause *clause, const char *name)
{
	if (clause && clause->first)
		return clause_compares(clause->first, name) || clause_compares(clause->second, name);
	return clause && clause->right.kind == TERM_TEXT && !term_is_constant(&clause->left) &&
	       !strcmp(clause->left.text, name);
}

/* A filter that cannot be parsed is refused later. */
static bool condition_compares(const char *text, enum clause_use use, const char *name)
{
	struct clause *clause = NULL;
	struct error ignored;
	bool compares =
		text && clause_parse(text, use, &clause, &ignored) == 0 && clause_compares(clause, name);

	clause_free(clause);
	return compares;
}

/* The copies share the room that the other fields leave. */
static void offsets_assign(const struct probe_request *request, struct probe_layout *layout)
{
	unsigned int room = fetch_bytes_max(), copies = 0;

	for (size_t i = 0; i < layout->count; i++) {
		const struct probe_field *field = &layout->fields[i];

		copies += field->form >= PROBE_COPY;
		room -= field->helper_size + (field->form >= PROBE_COPY ? 0U : field->size);
	}
	layout->end = layout->first;
	for (struct probe_field *field = layout->fields; field < layout->fields + layout->count; field++) {
		if (field->form >= PROBE_COPY) {
			field->size = (uint16_t)MIN(COPY_BYTES, room / copies / 8 * 8);
			if (condition_compares(request->filter, CLAUSE_FILTER, field->name) ||
			    condition_compares(request->spec->prefilter, CLAUSE_WHERE, field->name))
				field->single_words = (uint16_t)MIN(COMPARED_WORDS, field->size / 8U);
		}
		field->offset = layout->end;
		layout->end += field->size + field->helper_size;
	}
}

int probe_arguments_new(const struct probe_request *request, const struct probe_file *file,
			const struct probe_sites *sites, struct probe_arguments **arguments,
			struct error *error)
{
	struct probe_arguments made = {
		.layout.first = (uint16_t)MAX(request->first_offset,
					      fetch_first_offset(sites->position == POSITION_RETURN_HOOK)),
		.reads_kernel_strings =
			request->kind == PROBE_KERNEL && !request->spec->hides_kernel_addresses,
	};
	struct chooser chooser = { request, sites, .made = &made, .error = error };

	if (argument_list_parse(request, &chooser.list, error) < 0 ||
	    values_find(request, file, sites, &chooser.list, &chooser.values, error) < 0)
		return -1;
	if (!chooser.list.count)
		declared_choose(&chooser);
	else if (listed_choose(&chooser) < 0)
		return -1;
	if (sites->extra.name[0])
		extra_add(&made, &sites->extra);
	offsets_assign(request, &made.layout);
	*arguments = malloc(sizeof(made));
	if (!*arguments)
		return error_no_memory(error);
	**arguments = made;
	return 0;
}

const struct probe_layout *probe_arguments_layout(const struct probe_arguments *arguments)
{
	return &arguments->layout;
}

static enum fetch_type integer_type(bool is_signed, unsigned int size)
{
	return (is_signed ? FETCH_S8 : FETCH_U8) + __builtin_ctz(size);
}

void probe_arguments_fetch(const struct probe_arguments *arguments, const struct probe_site *site,
			   struct fetch_site *fetches)
{
	/* Fills the place where the records of the probe's first file have a second address. */
	if (arguments->layout.first > fetch_first_offset(fetches->hooks_return))
		fetches->fetches[fetches->fetch_count++] =
			(struct fetch){ .source.base = FETCH_CONSTANT, .type = FETCH_U64 };
	for (size_t i = 0; i < arguments->layout.count; i++) {
		const struct probe_field *field = &arguments->layout.fields[i];
		const int operand = arguments->origins[i].operand;
		struct fetch *fetch = &fetches->fetches[fetches->fetch_count++], *helper = fetch + 1;

		*fetch = (struct fetch){ .source = operand < 0 ? arguments->origins[i].words[0]
							       : site->operands[operand].source };
		if (field->form >= PROBE_COPY) {
			*helper = *fetch;
			fetches->fetch_count++;
			fetch->type = FETCH_WORDS;
			fetch->words = field->size / 8;
			fetch->single_words = field->single_words;
			helper->type = integer_type(false, field->helper_size);
			if (field->form == PROBE_COUNTED_COPY)
				helper->source = arguments->origins[i].words[1];
			continue;
		}
		memcpy(fetch->name, field->name, sizeof(fetch->name));
		if (field->form == PROBE_KERNEL_STRING)
			fetch->type = arguments->reads_kernel_strings ? FETCH_ANY_STRING : FETCH_STRING;
		else
			fetch->type = integer_type(
				field->form == PROBE_SIGNED || field->form == PROBE_REGISTER, field->size);
	}
}
