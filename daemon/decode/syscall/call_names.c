#include "decode/syscall/call_names.h"

#include "decode/socket_address.h"
#include "decode/syscall/types.h"
#include "decode/tracepoint/system_names.h"

#include <fcntl.h>
#include <stddef.h>

static void separate(struct text *text)
{
	if (text_size(text))
		text_string(text, "|");
}

/* Returns the bits that have no name. */
static uint64_t write_symbols(struct text *text, const struct symbol_name *names, uint64_t value)
{
	uint64_t named = 0;

	for (; names && names->name; names++) {
		if ((value & names->mask) != names->value || named & names->mask)
			continue;
		separate(text);
		text_string(text, names->name);
		named |= names->mask;
	}
	return value & ~named;
}

/* The argument that decides what the value of `field` means. */
static int chooser_read(const struct field *field, struct bytes raw)
{
	int value;

	memcpy(&value, raw.data + field->info.offset - field->call_type->chooser * sizeof(uint64_t),
	       sizeof(value));
	return value;
}

static const struct symbol_name *symbols_of(const struct field *field, struct bytes raw)
{
	for (const struct symbol_choice *choice = field->call_type->choices; choice && choice->names;
	     choice++)
		if (choice->when == chooser_read(field, raw))
			return choice->names;
	return field->call_type->names;
}

static void write_mode(struct text *text, const struct field *field, uint64_t mode)
{
	mode = write_symbols(text, field->call_type->names, mode);
	separate(text);
	text_string(text, "0");
	text_number(text, mode, 8, 3);
}

void call_name_value(struct text *text, const struct field *field, struct bytes raw)
{
	uint64_t value;

	if (!field_read_integer(field, raw, &value))
		return;
	switch (field->call_type->style) {
	case STYLE_OPEN_MODE:
		if (chooser_read(field, raw) & (O_CREAT | (O_TMPFILE & ~O_DIRECTORY)))
			write_mode(text, field, value);
		break;
	case STYLE_MODE:
		write_mode(text, field, value);
		break;
	case STYLE_ERROR:
		system_name_errno(text, -(int64_t)value);
		break;
	case STYLE_ADDRESS:
		if ((int64_t)value < 0) {
			system_name_errno(text, (int64_t)value);
		} else {
			text_string(text, "0x");
			text_number(text, value, 16, 1);
		}
		break;
	default:
		value = write_symbols(text, symbols_of(field, raw), integer_fit(value, field->width, false));
		if (value && text_size(text)) {
			text_string(text, "|0x");
			text_number(text, value, 16, 1);
		}
	}
}

static void write_inode(struct text *text, const char *kind, uint64_t inode)
{
	text_string(text, kind);
	text_string(text, ":[");
	text_number(text, inode, 10, 1);
	text_string(text, "]");
}

static void write_socket(struct text *text, const struct syscall_file *file, struct bytes addresses)
{
	if ((size_t)file->peer_size + file->local_size > addresses.size)
		return;
	socket_address_write(text, (struct bytes){ addresses.data, file->peer_size });
	if (text_size(text))
		return;
	text_string(text, "local:");
	socket_address_write(text, (struct bytes){ addresses.data + file->peer_size, file->local_size });
	if (text_size(text) > strlen("local:"))
		return;
	text->at = text->start;
	write_inode(text, "socket", file->inode);
}

void call_name_descriptor(struct text *text, const struct field *field, struct bytes raw)
{
	const struct field data = {
		.info = { .offset = offsetof(struct syscall_record, data) + field->slot * sizeof(__u32),
			  .size = sizeof(__u32) },
		.place = PLACE_DATA_LOC,
	};
	struct syscall_file file;
	struct bytes bytes;

	if (!field_locate(&data, raw, &bytes) || bytes.size < sizeof(file)) {
		call_name_value(text, field, raw);
		return;
	}
	memcpy(&file, bytes.data, sizeof(file));
	bytes = (struct bytes){ bytes.data + sizeof(file), bytes.size - sizeof(file) };
	if (file.kind == SYSCALL_FILE_SOCKET)
		write_socket(text, &file, bytes);
	else if (file.kind == SYSCALL_FILE_PIPE)
		write_inode(text, "pipe", file.inode);
	else
		text_add(text, bytes.data, strnlen((const char *)bytes.data, bytes.size));
	if (file.kind == SYSCALL_FILE_DELETED)
		text_string(text, " (deleted)");
}
