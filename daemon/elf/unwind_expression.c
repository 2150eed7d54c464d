#include "elf/unwind_internal.h"

#include <dwarf.h>

#define DEPTH_MAX 16U
#define OPS_MAX 64U

struct machine {
	const struct unwind *unwind;
	const uint64_t *cfa;
	uint64_t stack[DEPTH_MAX];
	size_t depth;
	bool is_value; /* the result is no location */
};

static bool push(struct machine *machine, uint64_t value)
{
	if (machine->depth == DEPTH_MAX)
		return false;
	machine->stack[machine->depth++] = value;
	return true;
}

static bool push_register(struct machine *machine, uint64_t number, uint64_t offset)
{
	uint64_t value;

	return unwind_read_register(machine->unwind, number, &value) && push(machine, value + offset);
}

static bool apply_binary(struct machine *machine, uint8_t atom)
{
	uint64_t a, b;

	if (machine->depth < 2)
		return false;
	b = machine->stack[--machine->depth];
	a = machine->stack[--machine->depth];
	switch (atom) {
	case DW_OP_plus:
		return push(machine, a + b);
	case DW_OP_minus:
		return push(machine, a - b);
	case DW_OP_mul:
		return push(machine, a * b);
	case DW_OP_and:
		return push(machine, a & b);
	case DW_OP_or:
		return push(machine, a | b);
	case DW_OP_shl:
		return push(machine, b < 64 ? a << b : 0);
	case DW_OP_shr:
		return push(machine, b < 64 ? a >> b : 0);
	case DW_OP_ge:
		return push(machine, (int64_t)a >= (int64_t)b);
	case DW_OP_lt:
		return push(machine, (int64_t)a < (int64_t)b);
	case DW_OP_drop:
		return push(machine, a);
	default:
		return false;
	}
}

static bool apply(struct machine *machine, const Dwarf_Op *op)
{
	uint64_t *top = machine->depth ? &machine->stack[machine->depth - 1] : NULL;

	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return push(machine, op->atom - DW_OP_lit0);
	case DW_OP_const1u ... DW_OP_consts:
		return push(machine, op->number);
	case DW_OP_breg0 ... DW_OP_breg31:
		return push_register(machine, op->atom - DW_OP_breg0, op->number);
	case DW_OP_bregx:
		return push_register(machine, op->number, op->number2);
	case DW_OP_regx:
		machine->is_value = true;
		return push_register(machine, op->number, 0);
	case DW_OP_call_frame_cfa:
		return machine->cfa && push(machine, *machine->cfa);
	case DW_OP_stack_value:
		machine->is_value = true;
		return true;
	case DW_OP_dup:
		return top && push(machine, *top);
	case DW_OP_deref:
		return top && unwind_read_word(machine->unwind, *top, top);
	case DW_OP_plus_uconst:
		return push(machine, op->number) && apply_binary(machine, DW_OP_plus);
	default:
		return apply_binary(machine, op->atom);
	}
}

bool unwind_evaluate(const struct unwind *unwind, const Dwarf_Op *ops, size_t count, const uint64_t *cfa,
		     uint64_t *result)
{
	struct machine machine = { .unwind = unwind, .cfa = cfa, .is_value = !cfa };

	if (count > OPS_MAX)
		return false;
	for (size_t i = 0; i < count; i++)
		if (!apply(&machine, &ops[i]))
			return false;
	if (!machine.depth)
		return false;
	*result = machine.stack[machine.depth - 1];
	return machine.is_value || unwind_read_word(unwind, *result, result);
}
