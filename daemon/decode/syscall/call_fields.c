#include "decode/syscall/call_fields.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>

/* Six arguments, and the most that members or an exec add, with `ret` and `duration`. */
#define FIELDS_MAX 12

#define AT(member)                                                                                           \
	.offset = offsetof(struct syscall_record, member),                                                   \
	.size = sizeof(((struct syscall_record *)0)->member)
#define ADDRESS(n)                                                                                           \
	{                                                                                                    \
		.info = { "address", "void *", .kind = VALUE_POINTER, AT(arguments[n]) },                    \
		.form = FORM_POINTER, .width = 8, .slot = (n)                                                \
	}

const struct field call_field_comm = { .info = { "comm", "char[16]", .kind = VALUE_STRING, AT(comm) },
				       .form = FORM_TEXT,
				       .width = 1,
				       .text_max = FIELD_COMM_MAX };
const struct field call_field_global_tid = {
	.info = { "common_pid", "int", .kind = VALUE_SIGNED, AT(global_tid) }, .width = 4, .is_signed = true
};
static const struct field cut_bits = { .info = { AT(cut) }, .width = 2 };
static const struct field addresses[SYSCALL_ARGUMENTS] = { ADDRESS(0), ADDRESS(1), ADDRESS(2),
							   ADDRESS(3), ADDRESS(4), ADDRESS(5) };

const struct field *call_field_address(const struct field *field)
{
	return field->slot < SYSCALL_ARGUMENTS ? &addresses[field->slot] : NULL;
}

static bool was_read(const struct field *field, struct bytes raw)
{
	uint16_t absent;

	if (raw.size < sizeof(struct syscall_record))
		return false;
	memcpy(&absent, raw.data + offsetof(struct syscall_record, absent), sizeof(absent));
	if (raw.data[offsetof(struct syscall_record, flags)] & SYSCALL_RECORD_UNFINISHED)
		absent |= 1U << SYSCALL_FIELD_RET;
	return !(absent >> field->slot & 1);
}

static struct field integer_field(const struct call_type *type, unsigned int slot, size_t offset)
{
	static const struct {
		uint8_t width;
		bool is_signed;
	} integers[] = {
		[CALL_INT] = { 4, true },  [CALL_UINT] = { 4 },	 [CALL_U16] = { 2 },
		[CALL_LONG] = { 8, true }, [CALL_ULONG] = { 8 }, [CALL_POINTER] = { 8 },
		[CALL_S64] = { 8, true },  [CALL_U64] = { 8 },	 [CALL_OFFSET] = { 8, true },
	};
	struct field field = {
		.info = { .offset = (unsigned int)offset, .size = integers[type->integer].width },
		.form = type->integer == CALL_POINTER ? FORM_POINTER : FORM_INTEGER,
		.width = integers[type->integer].width,
		.is_signed = integers[type->integer].is_signed,
		.call_type = type,
		.slot = (uint8_t)slot,
		.name_needs_others = type->chooser,
	};

	if (type->style == STYLE_SIGNAL)
		field.naming = NAMING_SIGNAL;
	else if (type->names || type->choices || type->style)
		field.naming = NAMING_CALL;
	return field;
}

static void allow_cut(struct field *field)
{
	field->cutting = CUTTING_FLAGGED;
	field->length = &cut_bits;
	field->cut_from = field->slot;
}

/* What the programs read for the argument `slot`, or the directory of an exec. */
static struct field data_field(const struct call_type *type, unsigned int slot)
{
	struct field field =
		integer_field(type, slot, offsetof(struct syscall_record, data) + slot * sizeof(__u32));

	if (slot == SYSCALL_FIELD_CWD)
		field.info.offset = offsetof(struct syscall_record, cwd);
	field.info.size = sizeof(__u32);
	field.place = PLACE_DATA_LOC;
	field.is_present = was_read;
	switch (type->reads) {
	case SYSCALL_ARG_INTEGER:
		return field;
	case SYSCALL_ARG_BYTES_OUT:
		field.form = FORM_INTEGERS;
		field.width = sizeof(int);
		field.is_signed = true;
		return field;
	case SYSCALL_ARG_STRING:
	case SYSCALL_ARG_STRING_OUT:
		field.form = FORM_TEXT;
		break;
	case SYSCALL_ARG_ARGV:
		field.form = FORM_WORDS;
		break;
	default:
		field.form = FORM_ANY_ADDRESS;
	}
	field.width = 1;
	allow_cut(&field);
	return field;
}

static void add(struct format *format, const char *name, struct field field)
{
	field.info.name = strdup(name);
	field.info.c_type = strdup(call_type_is(field.call_type, "pid") ? "pid_t" : field.call_type->name);
	format->fields[format->field_count++] = field;
}

static void add_argument(struct format *format, const struct call_argument *argument, unsigned int slot)
{
	const struct call_type *type = argument->type;
	struct field field = integer_field(type, slot, addresses[slot].info.offset);

	if (type->reads == SYSCALL_ARG_FD || type->reads == SYSCALL_ARG_FD_CLOSING) {
		field.naming = NAMING_DESCRIPTOR;
		field.name_needs_others = true;
		allow_cut(&field);
	} else if (type->reads && !type->members) {
		field = data_field(type, slot);
	}
	add(format, argument->name, field);
	for (const struct call_member *member = type->members; member && member->name; member++) {
		field = data_field(call_type_find(member->type), slot);
		field.skip = member->offset;
		add(format, member->name, field);
	}
}

static void add_exec(struct format *format)
{
	add(format, "ppid",
	    integer_field(call_type_find("pid"), FIELD_NO_SLOT, offsetof(struct syscall_record, ppid)));
	add(format, "uid",
	    integer_field(call_type_find("uint"), FIELD_NO_SLOT, offsetof(struct syscall_record, uid)));
	add(format, "cwd", data_field(call_type_find("path"), SYSCALL_FIELD_CWD));
}

static void add_outcome(struct format *format, const struct system_call *call)
{
	struct field ret = integer_field(call_type_find(call->flags & CALL_MAPS ? "mapping" : "s64"),
					 SYSCALL_FIELD_RET, offsetof(struct syscall_record, ret));
	struct field duration = integer_field(call_type_find("u64"), SYSCALL_FIELD_DURATION,
					      offsetof(struct syscall_record, duration));

	ret.naming = ret.naming ?: NAMING_ERRNO;
	ret.is_present = duration.is_present = was_read;
	ret.is_result = duration.is_time = true;
	allow_cut(&duration);
	if (!(call->flags & CALL_IS_END))
		add(format, "ret", ret);
	add(format, "duration", duration);
}

int call_fields_make(const struct system_call *call, struct format *format)
{
	struct call_argument arguments[SYSCALL_ARGUMENTS];
	size_t count = call_arguments(call, arguments);

	*format = (struct format){ .name = strdup(call->name),
				   .fields = calloc(FIELDS_MAX, sizeof(struct field)),
				   .common_pid = call_field_global_tid };
	if (!format->name || !format->fields)
		return -ENOMEM;
	if (call_is_unknown(call))
		add(format, "nr",
		    integer_field(call_type_find("u64"), FIELD_NO_SLOT,
				  offsetof(struct syscall_record, number)));
	for (unsigned int i = 0; i < count; i++)
		add_argument(format, &arguments[i], i);
	if (call->flags & CALL_EXECS)
		add_exec(format);
	add_outcome(format, call);
	for (size_t i = 0; i < format->field_count; i++)
		if (!format->fields[i].info.name || !format->fields[i].info.c_type)
			return -ENOMEM;
	return 0;
}
