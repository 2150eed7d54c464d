/* One field of a tracepoint: where its bytes lie in the raw data, and what they stand for. */
#pragma once

#include "decode/bytes.h"
#include "decode/tracepoint/text_buffer.h"

/* The kernel's own dev_t, which is not the one that stat() gives. */
#define DEVICE_MINOR_BITS 20

/* The longest name of a task. */
#define FIELD_COMM_MAX 15
#define FIELD_CUT_MARK "..."
#define FIELD_NO_SLOT UINT8_MAX

struct call_type;

enum value_kind {
	VALUE_SIGNED,
	VALUE_UNSIGNED,
	VALUE_POINTER,
	VALUE_STRING, /* also addresses and devices, in their usual notation */
	VALUE_ARRAY,
};

struct field_info {
	const char *name, *c_type;
	const char *json_type; /* for people: "integer", "string", "array of integer" and so on */
	enum value_kind kind;
	unsigned int offset, size;
	bool named; /* its values have symbolic forms */
};

enum field_place {
	PLACE_FIXED,
	PLACE_DATA_LOC, /* the field holds a length and an offset from the start of the raw data */
	PLACE_REL_LOC,	/* the same, with the offset counted from the end of the field */
	PLACE_TAIL,	/* it runs to the end of the raw data */
};

enum field_form {
	FORM_INTEGER,
	FORM_POINTER,
	FORM_DEVICE, /* the forms up to here are one integer */
	FORM_TEXT,
	FORM_INTEGERS,
	FORM_POINTERS,
	FORM_IPV4,
	FORM_IPV4_REVERSED,
	FORM_IPV6,
	FORM_SOCKET_ADDRESS,
	FORM_MAC,
	FORM_MAC_REVERSED,
	FORM_UUID,
	FORM_GUID,
	FORM_BIT_LIST,	  /* a CPU mask, as "0-3,8" */
	FORM_ANY_ADDRESS, /* a socket address of any family */
	FORM_WORDS,	  /* strings with their NULs, end to end; as one string, they are joined by spaces */
};

enum field_naming {
	NAMING_NONE,
	NAMING_PRINT_FORMAT,
	NAMING_ERRNO,
	NAMING_SIGNAL,
	NAMING_SYSTEM_CALL,
	NAMING_FUNCTION,
	NAMING_CALL,	   /* by its `call_type` */
	NAMING_DESCRIPTOR, /* by what the programs read for it; only this name can be cut, and not the value
			    */
};

/* How to tell that the kernel cut a string short. */
enum field_cutting {
	CUTTING_NONE,
	CUTTING_MARKED,	 /* it ends in FIELD_CUT_MARK, and has at least `cut_from` bytes */
	CUTTING_COUNTED, /* the field `length` says that there was more */
	CUTTING_SILENT,	 /* it has exactly `cut_from` bytes */
	CUTTING_FLAGGED, /* the bit `cut_from` is set in the field `length`; it need not be a string */
	/* The rest are a probe's strings. A copy has `helper_size` more bytes behind its field. */
	CUTTING_FETCHED,      /* it has `cut_from` bytes or more */
	CUTTING_COPY,	      /* a copy of memory that holds no NUL. The helper is its address. */
	CUTTING_COUNTED_COPY, /* a copy of memory that holds less than the helper, its length, says */
};

struct field {
	struct field_info info;
	enum field_place place;
	enum field_form form;
	uint8_t width; /* of the integer or of each element: 1, 2, 4 or 8 */
	bool is_signed;
	bool is_argument; /* of a system call, which to the kernel is a whole unsigned register */
	bool guarded;	  /* it is left out where it holds a kernel address */
	enum field_naming naming;
	bool name_needs_others; /* its name does not follow from its integer value alone */
	uint32_t name_node;	/* for NAMING_PRINT_FORMAT */
	uint32_t text_max;	/* the most that the kernel keeps of a string, or 0 where that is unknown */
	enum field_cutting cutting;
	uint32_t cut_from;
	const struct field *length;
	uint8_t helper_size;
	uint16_t single_words; /* of a copy: how many of its first words a kernel filter can test */
	bool width_is_unknown; /* a probe's whole register, of which the program may use only a part */

	/* The rest is for the fields of `syscall:` events. */
	const struct call_type *call_type;
	bool (*is_present)(const struct field *field, struct bytes raw); /* NULL if it always is */
	uint8_t slot;	/* its argument's position, an `enum syscall_field`, or FIELD_NO_SLOT */
	uint8_t skip;	/* for an integer at PLACE_DATA_LOC: how far into those bytes it lies */
	bool is_result; /* a call that lacks it is unfinished */
	bool is_time;	/* in nanoseconds */
};

static inline bool field_is_integer(const struct field *field)
{
	return field->form <= FORM_DEVICE;
}

/* Whether lines show it as one number, in decimal or hex. */
static inline bool field_is_number(const struct field *field)
{
	return field->form <= FORM_POINTER;
}

/* Cuts `value` to `width` bytes and extends it to 64 bits again. */
static inline uint64_t integer_fit(uint64_t value, unsigned int width, bool is_signed)
{
	unsigned int unused = 64 - 8 * width;

	return is_signed ? (uint64_t)((int64_t)(value << unused) >> unused) : value << unused >> unused;
}

/* The integer or the element at `at`. */
static inline uint64_t field_load(const struct field *field, const unsigned char *at)
{
	uint64_t value = 0;

	if (field->width == 8)
		memcpy(&value, at, 8);
	else if (field->width == 4)
		memcpy(&value, at, 4);
	else if (field->width == 2)
		memcpy(&value, at, 2);
	else
		value = *at;
	return integer_fit(value, field->width, field->is_signed);
}

/* These return false where the field lies outside `raw`, or has no such value. */
bool field_locate(const struct field *field, struct bytes raw, struct bytes *bytes);
bool field_read_integer(const struct field *field, struct bytes raw, uint64_t *value);
bool field_read_element(const struct field *field, struct bytes raw, uint64_t index, uint64_t *value);
/* The result points into `raw` or `scratch`. */
bool field_read_string(const struct field *field, struct bytes raw, struct text *scratch,
		       struct bytes *string);

/* Cuts the first word off the bytes of a FORM_WORDS field. False if none is left. */
static inline bool words_next(struct bytes *words, struct bytes *word)
{
	size_t taken;

	if (!words->size)
		return false;
	*word = (struct bytes){ words->data, strnlen((const char *)words->data, words->size) };
	taken = word->size + (word->size < words->size);
	*words = (struct bytes){ words->data + taken, words->size - taken };
	return true;
}

bool field_read_word(const struct field *field, struct bytes raw, uint64_t index, struct bytes *word);

/* Whether the field is there, and holds only a part of what there was. */
bool field_is_cut(const struct field *field, struct bytes raw);
