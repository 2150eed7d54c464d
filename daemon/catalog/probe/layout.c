#include "catalog/probe/layout.h"

#include "decode/tracepoint/plan.h"

#include <stdio.h>

/* The kernel's MAX_STRING_SIZE. */
#define STRING_BYTES_MAX 4096U

static int field_write(char *text, size_t size, const struct probe_field *field)
{
	bool is_signed = field->form == PROBE_SIGNED || field->form == PROBE_REGISTER;
	char type[24], bounds[16] = "";

	if (field->form >= PROBE_COPY)
		snprintf(bounds, sizeof(bounds), "[%u]", field->size);
	if (field->form >= PROBE_KERNEL_STRING)
		snprintf(type, sizeof(type), "%s", bounds[0] ? "char" : "__data_loc char[]");
	else if (field->form >= PROBE_POINTER)
		snprintf(type, sizeof(type), "%s", field->form == PROBE_BOOL ? "bool" : "void *");
	else
		snprintf(type, sizeof(type), "%c%u", is_signed ? 's' : 'u', 8U * field->size);
	return snprintf(text, size, "field:%s %s%s; offset:%u; size:%u; signed:%d;\n", type, field->name,
			bounds, field->offset, field->size, is_signed);
}

static void field_adjust(struct field *field, const struct probe_field *given)
{
	field->width_is_unknown = given->form == PROBE_REGISTER;
	if (given->form < PROBE_KERNEL_STRING)
		return;
	field->text_max = 0;
	field->helper_size = given->helper_size;
	field->single_words = given->single_words;
	field->cut_from = STRING_BYTES_MAX - 1;
	if (given->form >= PROBE_COPY)
		field->cutting = given->form == PROBE_COPY ? CUTTING_COPY : CUTTING_COUNTED_COPY;
	else
		field->cutting = CUTTING_FETCHED;
}

int probe_layout_compile(const struct probe_layout *layout, struct plan **plan)
{
	char text[128 * (PROBE_FIELDS_MAX + 2)] =
		"name: probe\nID: 0\n"
		"field:int common_pid; offset:4; size:4; signed:1;\n"
		"field:unsigned long __probe_ip; offset:8; size:8; signed:0;\n";
	size_t size = strlen(text);
	int result;

	for (size_t i = 0; i < layout->count; i++)
		size += (size_t)field_write(text + size, sizeof(text) - size, &layout->fields[i]);
	result = plan_compile(PLAN_OWN_PROBES, text, size, NULL, plan);
	for (size_t i = 0; i < layout->count && !result; i++)
		field_adjust(plan_field_to_adjust(*plan, i), &layout->fields[i]);
	return result;
}
