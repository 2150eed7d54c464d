/* Reduces a type in DWARF to its shape. */
#include "elf/arguments/signature_internal.h"

#include "elf/debug_info.h"

#include <dwarf.h>
#include <string.h>
#include <sys/param.h>

#define SIZE_MAX_KNOWN (1U << 24)

static bool is_named(Dwarf_Die *die, const char *name)
{
	return !strcmp(die_text(die, DW_AT_name) ?: "", name);
}

/* The type of `owner`, without typedefs and qualifiers. False for void, and where it cannot be followed. */
static bool plain_type(Dwarf_Die *owner, Dwarf_Die *type)
{
	*type = *owner;
	for (int depth = 0; depth < NESTING_MAX && die_follow(type, DW_AT_type, type); depth++) {
		switch (dwarf_tag(type)) {
		case DW_TAG_typedef:
		case DW_TAG_const_type:
		case DW_TAG_volatile_type:
		case DW_TAG_restrict_type:
		case DW_TAG_atomic_type:
			continue;
		default:
			/* A type that has a unit of its own leaves a stub here. */
			die_follow(type, DW_AT_signature, type);
			return true;
		}
	}
	return false;
}

static void part_add(struct shape *shape, uint64_t offset, uint64_t size, bool is_float)
{
	uint32_t alignment = (uint32_t)(size & -size);

	if (!size || size > 16) {
		shape->kind = SHAPE_UNKNOWN;
		return;
	}
	shape->alignment = MAX(shape->alignment, alignment);
	shape->is_misaligned |= offset % alignment != 0;
	if (shape->part_count == SHAPE_PARTS_MAX || offset > UINT16_MAX)
		shape->has_more_parts = true;
	else
		shape->parts[shape->part_count++] =
			(struct shape_part){ (uint16_t)offset, (uint8_t)size, is_float };
}

static uint64_t size_of(Dwarf_Die *type)
{
	uint8_t pointer_size = 0;
	Dwarf_Die unit;

	if (dwarf_hasattr_integrate(type, DW_AT_byte_size))
		return die_number(type, DW_AT_byte_size);
	dwarf_diecu(type, &unit, &pointer_size, NULL);
	return pointer_size;
}

static enum shape_kind number_kind(Dwarf_Die *type)
{
	Dwarf_Die base;

	if (dwarf_tag(type) == DW_TAG_enumeration_type)
		return plain_type(type, &base) && dwarf_tag(&base) == DW_TAG_base_type ? number_kind(&base)
										       : SHAPE_SIGNED;
	switch (die_number(type, DW_AT_encoding)) {
	case DW_ATE_boolean:
		return SHAPE_BOOL;
	case DW_ATE_signed:
	case DW_ATE_signed_char:
		return SHAPE_SIGNED;
	case DW_ATE_unsigned:
	case DW_ATE_unsigned_char:
	case DW_ATE_UTF:
		return SHAPE_UNSIGNED;
	case DW_ATE_float:
	case DW_ATE_complex_float:
		return SHAPE_FLOAT;
	default:
		return SHAPE_UNKNOWN;
	}
}

static enum shape_kind kind_of(struct die_walk *walk, Dwarf_Die *type)
{
	Dwarf_Die target;

	switch (dwarf_tag(type)) {
	case DW_TAG_base_type:
	case DW_TAG_enumeration_type:
		return number_kind(type);
	case DW_TAG_pointer_type:
		return plain_type(type, &target) && is_named(&target, "char") && size_of(&target) == 1
			       ? SHAPE_C_STRING
			       : SHAPE_POINTER;
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
	case DW_TAG_subroutine_type: /* a function value in Go */
		return SHAPE_POINTER;
	case DW_TAG_structure_type:
	case DW_TAG_class_type:
	case DW_TAG_union_type:
		if (is_named(type, walk->is_go ? "string" : "&str"))
			return SHAPE_STRING;
		return die_number(type, DW_AT_declaration) ? SHAPE_UNKNOWN : SHAPE_COMPOSITE;
	case DW_TAG_array_type:
		return dwarf_hasattr(type, DW_AT_GNU_vector) ? SHAPE_UNKNOWN : SHAPE_COMPOSITE;
	default:
		return SHAPE_UNKNOWN;
	}
}

static uint64_t parts_add(struct die_walk *walk, Dwarf_Die *type, uint64_t offset, int depth,
			  struct shape *shape);

static uint64_t elements_add(struct die_walk *walk, Dwarf_Die *array, uint64_t offset, int depth,
			     struct shape *shape)
{
	uint64_t count = 1, size = 0;
	Dwarf_Die child, element;

	for (bool more = die_first(walk, array, &child); more; more = die_next(walk, &child)) {
		uint64_t length = dwarf_hasattr(&child, DW_AT_upper_bound)
					  ? die_number(&child, DW_AT_upper_bound) + 1
					  : die_number(&child, DW_AT_count);

		count = MIN(count * MIN(length, SIZE_MAX_KNOWN), SIZE_MAX_KNOWN);
	}
	shape->has_array |= count > 1;
	if (!plain_type(array, &element))
		shape->kind = SHAPE_UNKNOWN;
	for (uint64_t i = 0;
	     i < count && shape->kind && (!i || (size && !shape->has_more_parts)) && i <= SHAPE_PARTS_MAX;
	     i++)
		size = parts_add(walk, &element, offset + i * size, depth + 1, shape);
	return count * size;
}

/* Whether a member function is the destructor of `class`, or its constructor that copies or moves. */
static bool is_special_member(struct die_walk *walk, Dwarf_Die *class, Dwarf_Die *function)
{
	const char *name = die_text(function, DW_AT_name) ?: "",
		   *class_name = die_text(class, DW_AT_name) ?: "";
	size_t size = strcspn(class_name, "<");
	Dwarf_Die child, reference, target;
	unsigned int count = 0;
	bool takes_own = false;

	if (name[0] == '~')
		return true;
	if (strlen(name) != size || strncmp(name, class_name, size) != 0)
		return false;
	for (bool more = die_first(walk, function, &child); more; more = die_next(walk, &child))
		if (dwarf_tag(&child) == DW_TAG_formal_parameter && !die_number(&child, DW_AT_artificial) &&
		    !count++)
			takes_own = plain_type(&child, &reference) &&
				    dwarf_tag(&reference) != DW_TAG_pointer_type &&
				    plain_type(&reference, &target) && is_named(&target, class_name);
	return takes_own && count == 1;
}

/* C++ passes a class by its address if copying or destroying it runs code. clang says so, and gcc leaves it
 * to be seen from the members. */
static void member_function_check(struct die_walk *walk, Dwarf_Die *class, Dwarf_Die *function,
				  struct shape *shape)
{
	if (die_number(function, DW_AT_virtuality)) {
		shape->by_reference = true;
	} else if (!die_number(function, DW_AT_artificial) &&
		   die_number(function, DW_AT_defaulted) != DW_DEFAULTED_in_class &&
		   is_special_member(walk, class, function)) {
		if (die_number(function, DW_AT_deleted))
			shape->has_deleted_copy = true;
		else
			shape->by_reference = true;
	}
}

static void members_add(struct die_walk *walk, Dwarf_Die *type, uint64_t offset, int depth,
			struct shape *shape)
{
	const uint64_t passing = die_number(type, DW_AT_calling_convention);
	Dwarf_Die child, member;

	shape->by_reference |= passing == DW_CC_pass_by_reference;
	for (bool more = die_first(walk, type, &child); more && shape->kind; more = die_next(walk, &child)) {
		int tag = dwarf_tag(&child);
		uint64_t at = offset + die_number(&child, DW_AT_data_member_location);

		if (tag == DW_TAG_subprogram && !passing)
			member_function_check(walk, type, &child, shape);
		if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) ||
		    die_number(&child, DW_AT_declaration))
			continue;
		if (die_number(&child, DW_AT_virtuality))
			shape->by_reference = true;
		else if (dwarf_hasattr(&child, DW_AT_bit_size))
			part_add(shape, at + die_number(&child, DW_AT_data_bit_offset) / 8, 1, false);
		else if (plain_type(&child, &member))
			parts_add(walk, &member, at, depth + 1, shape);
		else
			shape->kind = SHAPE_UNKNOWN;
	}
}

/* Returns the size of `type`. */
static uint64_t parts_add(struct die_walk *walk, Dwarf_Die *type, uint64_t offset, int depth,
			  struct shape *shape)
{
	enum shape_kind kind = depth < NESTING_MAX && !walk->status ? kind_of(walk, type) : SHAPE_UNKNOWN;
	uint64_t size = size_of(type);

	shape->alignment = MAX(shape->alignment, (uint32_t)MIN(die_number(type, DW_AT_alignment), 4096));
	if (kind == SHAPE_UNKNOWN || size >= SIZE_MAX_KNOWN) {
		shape->kind = SHAPE_UNKNOWN;
	} else if (dwarf_tag(type) == DW_TAG_array_type) {
		size = elements_add(walk, type, offset, depth, shape);
	} else if (kind == SHAPE_COMPOSITE || kind == SHAPE_STRING) {
		members_add(walk, type, offset, depth, shape);
	} else if (die_number(type, DW_AT_encoding) == DW_ATE_complex_float) {
		part_add(shape, offset, size / 2, true);
		part_add(shape, offset + size / 2, size / 2, true);
		/* The conventions have rules of their own for a complex long double. */
		if (size > 16)
			shape->kind = SHAPE_UNKNOWN;
	} else {
		part_add(shape, offset, size, kind == SHAPE_FLOAT);
		shape->is_long_double |= is_named(type, "long double");
	}
	return MIN(size, SIZE_MAX_KNOWN);
}

void shape_read(struct die_walk *walk, Dwarf_Die *owner, struct shape *shape)
{
	Dwarf_Die type;

	*shape = (struct shape){ .kind = dwarf_hasattr_integrate(owner, DW_AT_type) ? SHAPE_UNKNOWN
										    : SHAPE_VOID };
	if (!plain_type(owner, &type)) {
		/* A typedef of void. */
		if (dwarf_tag(&type) == DW_TAG_typedef && !dwarf_hasattr(&type, DW_AT_type))
			shape->kind = SHAPE_VOID;
		return;
	}
	shape->kind = kind_of(walk, &type);
	shape->size = (uint32_t)parts_add(walk, &type, 0, 0, shape);
	if (shape->size >= SIZE_MAX_KNOWN || (shape->size <= 16 && shape->has_more_parts) ||
	    shape->has_deleted_copy ||
	    (shape->kind != SHAPE_COMPOSITE && shape->kind != SHAPE_FLOAT &&
	     __builtin_popcount(shape->size) != 1))
		shape->kind = SHAPE_UNKNOWN;
	/* Nothing else matters of a class that is passed by its address. */
	if (shape->by_reference)
		shape->kind = SHAPE_COMPOSITE;
}
