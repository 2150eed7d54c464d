#include "catalog/probe/convention.h"

#include "proto/util/array.h"

#include <sys/param.h>

#define IS_FLOAT "a floating-point value, whose registers a probe cannot read"
#define IS_COMPOSITE "a structure that is not in general registers"
#define IS_UNKNOWN "of a type that the debug information does not describe"
#define FOLLOWS_UNKNOWN "in a place that depends on a type that the debug information does not describe"
#define FOLLOWS_GAP "behind a parameter that the debug information leaves out"
#define IS_MOVED "not where the calling convention has it, because the compiler changed the function"

/* General registers are given by their numbers in DWARF. */
struct registers {
	uint8_t count, numbers[16];
	uint8_t float_count;
};

static const struct {
	struct registers arguments[3]; /* by `enum convention_kind` */
	uint8_t stack_pointer;
	uint8_t return_address_size; /* on the stack */
} machines[] = {
	[MACHINE_X86_64] = { { { 6, { 5, 4, 1, 2, 8, 9 }, 8 }, { 9, { 0, 3, 2, 5, 4, 8, 9, 10, 11 }, 15 } },
			     7,
			     8 },
	/* The kernel shows a 32-bit program's registers as those of x86-64. */
	[MACHINE_I386] = { .stack_pointer = 7, .return_address_size = 4 },
	[MACHINE_ARM64] = { { { 8, { 0, 1, 2, 3, 4, 5, 6, 7 }, 8 },
			      { 16, { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 }, 16 } },
			    31 },
};

/* What the values so far have taken. */
struct allocator {
	const struct convention *convention;
	const struct registers *registers;
	unsigned int used, floats_used;
	uint64_t stack_used;
};

static struct fetch_source in_register(unsigned int number)
{
	return (struct fetch_source){ .base = FETCH_REGISTER, .number = number };
}

/* `offset` counts from the first argument on the stack. */
static struct place on_stack(const struct convention *convention, uint64_t offset)
{
	struct place place = { 0 };

	offset += machines[convention->machine].return_address_size;
	/* On arm64, Go keeps the lowest word of a frame for the link register. */
	if (convention->machine == MACHINE_ARM64 && convention->kind != CONVENTION_PLATFORM)
		offset += 8;
	if (offset > INT32_MAX / 2)
		return (struct place){ .obstacle = "too far up the stack" };
	for (unsigned int i = 0; i < 2; i++) {
		place.words[i] = in_register(machines[convention->machine].stack_pointer);
		place.words[i].loads = 1;
		place.words[i].offsets[0] = (int32_t)(offset + (uint64_t)i * convention->pointer_size);
	}
	return place;
}

static struct place stack_take(struct allocator *self, uint64_t size, uint64_t alignment)
{
	uint64_t offset = roundup(self->stack_used, MAX(alignment, 1));

	self->stack_used = offset + size;
	return on_stack(self->convention, offset);
}

static bool registers_fit(const struct allocator *self, unsigned int count, unsigned int floats)
{
	return self->used + count <= self->registers->count &&
	       self->floats_used + floats <= self->registers->float_count;
}

static struct place registers_take(struct allocator *self, unsigned int count, unsigned int floats)
{
	struct place place = { .obstacle = floats || !count ? IS_COMPOSITE : NULL };

	for (unsigned int i = 0; i < count && i < 2; i++)
		place.words[i] = in_register(self->registers->numbers[self->used + i]);
	self->used += count;
	self->floats_used += floats;
	return place;
}

static struct place pointer_take(struct allocator *self)
{
	unsigned int size = self->convention->machine == MACHINE_I386 ? 4 : 8;

	return registers_fit(self, 1, 0) ? registers_take(self, 1, 0) : stack_take(self, size, size);
}

static bool x86_64_is_in_memory(const struct shape *shape)
{
	return shape->size > 16 || shape->is_misaligned;
}

/* Each 8 bytes of a small value go in a general register, unless all their parts are floating-point. */
static struct place x86_64_take(struct allocator *self, const struct shape *shape)
{
	unsigned int integers = 0, floats = 0;

	for (unsigned int i = 0; i < shape->part_count && !x86_64_is_in_memory(shape); i++) {
		const struct shape_part *part = &shape->parts[i];
		unsigned int word = part->offset >= 8 ? 2 : 1;

		if (part->is_float)
			floats |= word;
		else
			integers |= part->size > 8 ? 3 : word;
	}
	floats = (unsigned int)__builtin_popcount(floats & ~integers);
	integers = (unsigned int)__builtin_popcount(integers);
	if (x86_64_is_in_memory(shape) || shape->is_long_double || !registers_fit(self, integers, floats))
		return stack_take(self, shape->size, MAX(shape->alignment, 8));
	return registers_take(self, integers, floats);
}

/* How many members a value has if all are of one floating-point type, and at most four. Otherwise 0. */
static unsigned int arm64_float_count(const struct shape *shape)
{
	for (unsigned int i = 0; i < shape->part_count; i++)
		if (!shape->parts[i].is_float || shape->parts[i].size != shape->parts[0].size)
			return 0;
	return shape->part_count && shape->size <= 4U * shape->parts[0].size
		       ? shape->size / shape->parts[0].size
		       : 0;
}

/* Once a value does not fit in the registers of its kind, no later one gets any of them. */
static struct place arm64_take(struct allocator *self, const struct shape *shape)
{
	unsigned int floats = arm64_float_count(shape), words = howmany(shape->size, 8);

	if (floats) {
		if (registers_fit(self, 0, floats))
			return registers_take(self, 0, floats);
		self->floats_used = self->registers->float_count;
	} else if (shape->size > 16) {
		return pointer_take(self);
	} else {
		if (shape->alignment >= 16)
			self->used = roundup(self->used, 2);
		if (registers_fit(self, words, 0))
			return registers_take(self, words, 0);
		self->used = self->registers->count;
	}
	return stack_take(self, shape->size, shape->alignment >= 16 ? 16 : 8);
}

/* Each part gets a register of its own, unless one of them cannot. */
static struct place go_take(struct allocator *self, const struct shape *shape)
{
	unsigned int floats = 0;

	for (unsigned int i = 0; i < shape->part_count; i++)
		floats += shape->parts[i].is_float;
	if (shape->size && !shape->has_array && !shape->has_more_parts &&
	    registers_fit(self, shape->part_count - floats, floats))
		return registers_take(self, shape->part_count - floats, floats);
	return stack_take(self, shape->size, MIN(shape->alignment, self->convention->pointer_size));
}

static struct place value_take(struct allocator *self, const struct shape *shape)
{
	if (self->convention->kind != CONVENTION_PLATFORM)
		return go_take(self, shape);
	if (shape->by_reference)
		return pointer_take(self);
	if (self->convention->machine == MACHINE_I386)
		return stack_take(self, shape->size, 4);
	return self->convention->machine == MACHINE_ARM64 ? arm64_take(self, shape)
							  : x86_64_take(self, shape);
}

/* The caller passes the address of such a result before the arguments. On arm64 it has a register apart. */
static bool result_takes_argument(const struct convention *convention, const struct shape *result)
{
	if (convention->kind != CONVENTION_PLATFORM || convention->machine == MACHINE_ARM64)
		return false;
	if (convention->machine == MACHINE_I386)
		return result->kind == SHAPE_COMPOSITE || (result->kind == SHAPE_FLOAT && result->size > 12);
	return result->by_reference || x86_64_is_in_memory(result);
}

static struct place result_place(struct allocator *self, const struct shape *shape, bool stack_is_known)
{
	struct place place;

	if (shape->kind == SHAPE_UNKNOWN)
		return (struct place){ .obstacle = IS_UNKNOWN };
	if (self->convention->kind != CONVENTION_PLATFORM) {
		/* Go's results take the registers anew, and follow the arguments on the stack. */
		self->used = self->floats_used = 0;
		self->stack_used = roundup(self->stack_used, self->convention->pointer_size);
		place = go_take(self, shape);
		if (place.words[0].loads && !stack_is_known)
			place.obstacle = FOLLOWS_UNKNOWN;
		return place;
	}
	if (shape->kind == SHAPE_COMPOSITE || shape->kind == SHAPE_STRING)
		return (struct place){ .obstacle = "a structure" };
	if (self->convention->machine == MACHINE_I386 && shape->size > 4)
		return (struct place){ .obstacle = "spread over two registers" };
	return (struct place){ .words = { in_register(0) } };
}

/* Compilers move the arguments of functions whose callers they all know. On i386, gcc does so for any static
 * function and does not say so. */
static void stated_place_apply(const struct convention *convention, const struct signature *signature,
			       const struct parameter *parameter, struct place *place)
{
	/* eax, ecx, edx, ebx, esp, ebp, esi and edi, as x86-64 numbers them. */
	static const uint8_t widened[] = { 0, 2, 1, 3, 7, 6, 4, 5 };
	const bool narrow = convention->machine == MACHINE_I386;
	const unsigned int most = narrow				 ? ARRAY_LENGTH(widened)
				  : convention->machine == MACHINE_ARM64 ? 31
									 : 16;
	const unsigned int needed = parameter->shape.size > convention->pointer_size ? 2 : 1;
	struct place stated = { 0 };

	if (!parameter->is_exact && !narrow && !signature->is_irregular && !place->obstacle)
		return;
	if (parameter->where == WHERE_STACK && convention->kind == CONVENTION_PLATFORM)
		*place = on_stack(convention, parameter->stack_offset);
	if (parameter->where != WHERE_REGISTER || parameter->register_count < needed)
		return;
	for (unsigned int i = 0; i < needed; i++) {
		if (parameter->registers[i] >= most)
			return;
		stated.words[i] =
			in_register(narrow ? widened[parameter->registers[i]] : parameter->registers[i]);
	}
	*place = stated;
}

static bool contradicts(const struct parameter *parameter, const struct place *place)
{
	return parameter->is_exact && parameter->where == WHERE_REGISTER && !place->obstacle &&
	       (place->words[0].loads || place->words[0].number != parameter->registers[0]);
}

void convention_place(const struct convention *convention, const struct signature *signature,
		      struct place *places, struct place *result)
{
	struct allocator allocator = { convention,
				       &machines[convention->machine].arguments[convention->kind] };
	const char *lost = signature->is_irregular ? IS_MOVED : NULL;
	bool has_gap = false;

	if (signature->result.kind == SHAPE_UNKNOWN && convention->kind == CONVENTION_PLATFORM &&
	    convention->machine != MACHINE_ARM64)
		lost = FOLLOWS_UNKNOWN;
	if (result_takes_argument(convention, &signature->result))
		pointer_take(&allocator);
	for (unsigned int i = 0; i < signature->count; i++) {
		const struct parameter *parameter = &signature->parameters[i];

		if (parameter->shape.kind == SHAPE_UNKNOWN) {
			places[i] = (struct place){ .obstacle = IS_UNKNOWN };
			lost = FOLLOWS_UNKNOWN;
			continue;
		}
		places[i] =
			lost ? (struct place){ .obstacle = lost } : value_take(&allocator, &parameter->shape);
		/* Go does not describe a parameter named _, which shows only in the places of later ones. */
		if (convention->kind == CONVENTION_GO && contradicts(parameter, &places[i])) {
			lost = places[i].obstacle = FOLLOWS_GAP;
			has_gap = true;
		}
		stated_place_apply(convention, signature, parameter, &places[i]);
		places[i].follows_gap = has_gap;
		if (parameter->shape.kind == SHAPE_FLOAT)
			places[i].obstacle = IS_FLOAT;
	}
	*result = result_place(&allocator, &signature->result, !lost && !signature->has_more);
	if (signature->result.kind == SHAPE_FLOAT)
		result->obstacle = IS_FLOAT;
}
