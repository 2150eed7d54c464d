#include "decode/tracepoint/plan.h"

#include "decode/kernel_address.h"
#include "decode/syscall/call_fields.h"
#include "decode/syscall/call_names.h"
#include "decode/tracepoint/c_type.h"
#include "decode/tracepoint/print_format.h"
#include "decode/tracepoint/system_names.h"
#include "decode/tracepoint/text_limits.h"

#include <errno.h>
#include <stdlib.h>

_Static_assert(PLAN_TEXT_MAX > SYSCALL_ARGV_MAX, "a command line has room");

struct plan {
	const struct system_call *call;
	struct format format;
	size_t hidden; /* the format's first fields, which lines leave out */
	struct expressions expressions;
	struct plan_kernel kernel;
	struct system_calls *system_calls;
	void *functions;
	bool has_all_names;
};

/* A system call's arguments all lie in words that are marked unsigned, and the bits above an argument's own
 * are whatever the register held. */
static void narrow_argument(struct field *field, unsigned int long_size)
{
	const char *name = field->info.c_type;
	struct lexer lexer = lexer_of(name, name + strlen(name));
	struct c_type type;

	field->is_argument = !field->is_signed && field->place == PLACE_FIXED && field->width == long_size;
	if (field->form != FORM_INTEGER || !c_type_take(&lexer, long_size, &type))
		return;
	if (!strncmp(type.name, "enum ", 5))
		type.size = sizeof(int);
	if (type.size && type.size <= field->width) {
		field->width = type.size;
		field->is_signed = type.is_signed;
	}
}

static bool is_named(const struct field *field, const char *const *names)
{
	while (*names && strcmp(field->info.name, *names) != 0)
		names++;
	return *names;
}

/* Numbers whose meaning is the kernel's convention, which no print format spells out. */
static enum field_naming conventional_naming(const char *system, const struct field *field)
{
	static const char *const results[] = { "ret", "retval", "err", "error", "errno", NULL };
	static const char *const signals[] = { "sig", "signr", "signo", NULL };

	if (!strcmp(system, "raw_syscalls") && !strcmp(field->info.name, "id"))
		return NAMING_SYSTEM_CALL;
	if (field->is_signed && field->width >= sizeof(int) && is_named(field, results))
		return NAMING_ERRNO;
	return field->is_signed && is_named(field, signals) ? NAMING_SIGNAL : NAMING_NONE;
}

/* The fields that the kernel puts before a probe's arguments. */
static bool is_probe_address(const struct field *field)
{
	return !strncmp(field->info.name, "__probe_", 8);
}

static int choose_naming(struct plan *plan, const char *system, struct field *field)
{
	const struct plan_kernel *kernel = &plan->kernel;
	/* A probe's `ret` may be anything, so it is not named as an errno. */
	bool is_probe = is_probe_address(&plan->format.fields[0]);
	bool possible = true;

	if (!field->naming && field->form == FORM_INTEGER && !is_probe)
		field->naming = conventional_naming(system, field);
	if (field->naming == NAMING_ERRNO || field->naming == NAMING_SIGNAL) {
		possible = system_numbers_are_generic(kernel->arch);
	} else if (field->naming == NAMING_SYSTEM_CALL) {
		if (system_calls_new(kernel->arch, &plan->system_calls) < 0)
			return -ENOMEM;
		possible = plan->system_calls;
	} else if (field->naming == NAMING_FUNCTION) {
		if (!plan->functions && kernel->functions_load && kernel->function_name)
			plan->functions = kernel->functions_load(kernel->context);
		possible = plan->functions;
	}
	if (!possible)
		field->naming = NAMING_NONE;
	return 0;
}

static void describe_field(struct field *field)
{
	struct field_info *info = &field->info;

	info->named = field->naming != NAMING_NONE;
	field->name_needs_others |= !field_is_integer(field);
	switch (field->form) {
	case FORM_INTEGER:
		info->kind = field->is_signed ? VALUE_SIGNED : VALUE_UNSIGNED;
		info->json_type = "integer";
		break;
	case FORM_POINTER:
		info->kind = VALUE_POINTER;
		info->json_type = "hex string";
		break;
	case FORM_INTEGERS:
	case FORM_POINTERS:
		info->kind = VALUE_ARRAY;
		info->json_type = field->form == FORM_INTEGERS ? "array of integer" : "array of hex string";
		break;
	case FORM_WORDS:
		info->kind = VALUE_ARRAY;
		info->json_type = "array of string";
		break;
	default:
		info->kind = VALUE_STRING;
		info->json_type = "string";
	}
}

static int compile(struct plan *plan, const char *system, const char *text, size_t size)
{
	struct format *format = &plan->format;
	int result = format_parse(text, size, &plan->kernel, format);

	if (result < 0)
		return result;
	for (size_t i = 0; i < format->field_count && !strcmp(system, "syscalls"); i++)
		narrow_argument(&format->fields[i], plan->kernel.long_size);
	plan->has_all_names = print_format_apply(format, &plan->kernel, &plan->expressions);
	text_limits_apply(format, system, format->field_count && is_probe_address(&format->fields[0]),
			  &plan->kernel);
	format->print = format->print_end = NULL;
	for (size_t i = 0; i < format->field_count && !result; i++) {
		result = choose_naming(plan, system, &format->fields[i]);
		describe_field(&format->fields[i]);
	}
	while (!strncmp(system, PLAN_OWN_PROBES, strlen(PLAN_OWN_PROBES)) &&
	       plan->hidden < format->field_count && is_probe_address(&format->fields[plan->hidden]))
		plan->hidden++;
	return plan->expressions.out_of_memory ? -ENOMEM : result;
}

int plan_compile(const char *system, const char *format, size_t size, const struct plan_kernel *kernel,
		 struct plan **plan)
{
	struct plan *made = calloc(1, sizeof(*made));
	int result;

	if (!made)
		return -ENOMEM;
	if (kernel)
		made->kernel = *kernel;
	if (made->kernel.long_size != 4)
		made->kernel.long_size = 8;
	result = compile(made, system, format, size);
	if (result < 0)
		plan_free(made);
	else
		*plan = made;
	return result;
}

int plan_compile_call(const struct system_call *call, struct plan **plan)
{
	struct plan *made = calloc(1, sizeof(*made));

	if (!made || call_fields_make(call, &made->format) < 0) {
		plan_free(made);
		return -ENOMEM;
	}
	made->call = call;
	for (size_t i = 0; i < made->format.field_count; i++)
		describe_field(&made->format.fields[i]);
	*plan = made;
	return 0;
}

void plan_free(struct plan *plan)
{
	if (!plan)
		return;
	if (plan->functions && plan->kernel.functions_free)
		plan->kernel.functions_free(plan->functions);
	system_calls_free(plan->system_calls);
	expressions_clear(&plan->expressions);
	format_clear(&plan->format);
	free(plan);
}

void plan_hide_kernel_addresses(struct plan *plan)
{
	for (size_t i = 0; i < plan->format.field_count; i++)
		plan->format.fields[i].guarded = field_can_hold_kernel_address(&plan->format.fields[i]);
}

const struct system_call *plan_call(const struct plan *plan)
{
	return plan ? plan->call : NULL;
}

const char *plan_name(const struct plan *plan)
{
	return plan->format.name;
}

bool plan_has_all_names(const struct plan *plan)
{
	return plan->has_all_names;
}

size_t plan_field_count(const struct plan *plan)
{
	return plan->format.field_count - plan->hidden;
}

const struct field *plan_field(const struct plan *plan, size_t field)
{
	return &plan->format.fields[plan->hidden + field];
}

struct field *plan_field_to_adjust(struct plan *plan, size_t field)
{
	return &plan->format.fields[plan->hidden + field];
}

const struct field_info *plan_field_info(const struct plan *plan, size_t field)
{
	return &plan_field(plan, field)->info;
}

int plan_field_find(const struct plan *plan, const char *name)
{
	for (size_t i = 0; i < plan_field_count(plan); i++)
		if (!strcmp(plan_field_info(plan, i)->name, name))
			return (int)i;
	return -1;
}

static void write_name(const struct plan *plan, const struct field *field, struct bytes raw, bool narrow,
		       struct text *text)
{
	uint64_t value;

	/* Flags without a name are shown in hex, so a name could give the address away too. */
	if (field->guarded && field->naming != NAMING_FUNCTION && field_is_withheld(field, raw))
		return;
	if (field->naming == NAMING_PRINT_FORMAT)
		expression_text(&plan->expressions, field->name_node, raw, text);
	else if (field->naming == NAMING_CALL)
		call_name_value(text, field, raw);
	else if (field->naming == NAMING_DESCRIPTOR)
		call_name_descriptor(text, field, raw);
	else if (!field->naming || !field_read_integer(field, raw, &value))
		return;
	else if (field->naming == NAMING_ERRNO)
		system_name_errno(text, (int64_t)value);
	else if (field->naming == NAMING_SIGNAL)
		system_name_signal(text, (int64_t)value);
	else if (field->naming == NAMING_SYSTEM_CALL)
		text_string(text, system_call_name(plan->system_calls, narrow, (int64_t)value) ?: "");
	else
		text_string(text, plan->kernel.function_name(plan->functions, value) ?: "");
}

bool plan_read_name(const struct plan *plan, size_t field, struct bytes raw, bool narrow,
		    char scratch[PLAN_TEXT_MAX], struct bytes *text)
{
	struct text name = text_in(scratch, PLAN_TEXT_MAX);

	write_name(plan, plan_field(plan, field), raw, narrow, &name);
	/* Some tables pad their names, to line up the kernel's own output. */
	while (!plan->call && name.start < name.at && *name.start == ' ')
		name.start++;
	while (!plan->call && name.start < name.at && name.at[-1] == ' ')
		name.at--;
	*text = (struct bytes){ (const unsigned char *)name.start, text_size(&name) };
	return text->size && !name.full;
}

enum name_list plan_list_names(const struct plan *plan, const struct field *field,
			       struct name_visitor *visitor)
{
	return value_names_list(field, &plan->expressions, plan->system_calls, visitor);
}

int32_t plan_read_common_pid(const struct plan *plan, struct bytes raw)
{
	const struct field *field = &plan->format.common_pid;
	uint64_t value;

	return field->info.size && field_read_integer(field, raw, &value) ? (int32_t)value : -1;
}
