#include "producer/hwtrace/pt/code.h"

#include "decode/tracepoint/field.h"
#include "proto/util/array.h"
#include "proto/stream/branch.h"
#include "proto/util/hash.h"

#include <intel-pt.h>
#include <stdlib.h>

#define RUN_BITS 16
#define WINDOW_BYTES 256
#define WINDOW_ADDRESS 0x1000
#define MODES 3

/* libipt offers its instruction decoder only through a trace. So each mode has a trace that begins at
 * WINDOW_ADDRESS and says no more, on which libipt walks the window up to the first branch. */
struct walker {
	uint8_t trace[32];
	struct pt_insn_decoder *decoder;
};

struct pt_code {
	struct walker walkers[MODES]; /* by bits / 32 */
	uint8_t window[WINDOW_BYTES];
	size_t window_size;
	struct pt_run runs[1U << RUN_BITS];
};

static int read_window(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t address,
		       void *context)
{
	const struct pt_code *code = context;
	uint64_t offset = address - WINDOW_ADDRESS;

	(void)asid;
	if (offset >= code->window_size)
		return -pte_nomap;
	if (size > code->window_size - offset)
		size = code->window_size - offset;
	memcpy(buffer, code->window + offset, size);
	return (int)size;
}

static bool walker_open(struct pt_code *code, struct walker *walker, enum pt_exec_mode mode)
{
	const struct pt_packet packets[] = {
		{ .type = ppt_psb },
		{ .type = ppt_mode, .payload.mode = { pt_mol_exec, { .exec = pt_set_exec_mode(mode) } } },
		{ .type = ppt_fup, .payload.ip = { pt_ipc_sext_48, WINDOW_ADDRESS } },
		{ .type = ppt_psbend },
	};
	struct pt_config config = { sizeof(config), walker->trace, walker->trace + sizeof(walker->trace) };
	struct pt_encoder *encoder = pt_alloc_encoder(&config);

	if (!encoder)
		return false;
	for (size_t i = 0; i < ARRAY_LENGTH(packets); i++)
		pt_enc_next(encoder, &packets[i]);
	pt_free_encoder(encoder);
	walker->decoder = pt_insn_alloc_decoder(&config);
	return walker->decoder &&
	       pt_image_set_callback(pt_insn_get_image(walker->decoder), read_window, code) >= 0;
}

struct pt_code *pt_code_new(void)
{
	static const enum pt_exec_mode modes[MODES] = { ptem_16bit, ptem_32bit, ptem_64bit };
	struct pt_code *code = calloc(1, sizeof(*code));

	for (size_t i = 0; code && i < MODES; i++) {
		if (!walker_open(code, &code->walkers[i], modes[i])) {
			pt_code_free(code);
			return NULL;
		}
	}
	return code;
}

void pt_code_free(struct pt_code *code)
{
	for (size_t i = 0; code && i < MODES; i++)
		pt_insn_free_decoder(code->walkers[i].decoder);
	free(code);
}

/* No branch has an opcode from 0x40 to 0x4f, so that range is a REX prefix wherever it is met here. */
static const uint8_t *opcode_of(const struct pt_insn *instruction)
{
	static const uint8_t prefixes[] = {
		0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3
	};
	const uint8_t *at = instruction->raw, *last = at + instruction->size - 1;

	while (at < last && (*at >> 4 == 4 || memchr(prefixes, *at, sizeof(prefixes))))
		at++;
	return at;
}

static uint16_t far_flags(const struct pt_insn *instruction, const uint8_t *opcode)
{
	const uint8_t last = instruction->raw[instruction->size - 1];
	uint16_t flags = instruction->iclass == ptic_far_call	  ? BRANCH_CALL
			 : instruction->iclass == ptic_far_return ? BRANCH_RETURN
								  : 0;

	switch (*opcode) {
	case 0xcc: /* int3, int, into, iret and int1 */
	case 0xcd:
	case 0xce:
	case 0xcf:
	case 0xf1:
		return flags | BRANCH_INTERRUPT;
	case 0x0f:
		if (last == 0xc1) /* vmcall */
			return BRANCH_CALL | BRANCH_VM_EXIT;
		if (last == 0xc2 || last == 0xc3) /* vmlaunch and vmresume */
			return BRANCH_CALL | BRANCH_VM_ENTRY;
		return flags | BRANCH_SYSTEM;
	default:
		return flags;
	}
}

/* Returns false for an instruction that is no branch. */
static bool classify(const struct pt_insn *instruction, struct pt_run *run)
{
	const uint8_t *opcode = opcode_of(instruction), *operand = opcode + 1 + (*opcode == 0x0f);
	const ptrdiff_t operand_size = instruction->raw + instruction->size - operand;
	uint32_t displacement = 0;

	switch (instruction->iclass) {
	case ptic_call:
	case ptic_jump:
		run->exit = *opcode == 0xff ? PT_EXIT_INDIRECT : PT_EXIT_DIRECT;
		run->flags = instruction->iclass == ptic_call ? BRANCH_CALL : 0;
		break;
	case ptic_cond_jump:
		run->exit = PT_EXIT_CONDITIONAL;
		run->flags = BRANCH_CONDITIONAL;
		break;
	case ptic_return:
		run->exit = PT_EXIT_RETURN;
		run->flags = BRANCH_RETURN;
		break;
	case ptic_far_call:
	case ptic_far_return:
	case ptic_far_jump:
		run->exit = PT_EXIT_FAR;
		run->flags = far_flags(instruction, opcode);
		break;
	default:
		return false;
	}
	run->flags |= BRANCH_TAKEN;
	if (run->exit <= PT_EXIT_CONDITIONAL && operand_size > 0 && operand_size <= 4) {
		memcpy(&displacement, operand, (size_t)operand_size);
		run->displacement = (int32_t)integer_fit(displacement, (unsigned int)operand_size, true);
	}
	return true;
}

static bool walk(struct pt_insn_decoder *decoder, struct pt_run *run)
{
	int status = pt_insn_sync_set(decoder, 0);
	struct pt_event event;

	while (status >= 0 && status & pts_event_pending)
		status = pt_insn_event(decoder, &event, sizeof(event));
	while (status >= 0) {
		struct pt_insn instruction = { .iclass = ptic_error };

		/* At a branch that needs trace it fails, but has described the instruction by then. */
		status = pt_insn_next(decoder, &instruction, sizeof(instruction));
		if (instruction.iclass == ptic_error || !instruction.size)
			break;
		run->last = (uint16_t)(instruction.ip - WINDOW_ADDRESS);
		run->size = instruction.size;
		if (classify(&instruction, run))
			break;
	}
	return run->size;
}

const struct pt_run *pt_code_run(struct pt_code *code, const struct pt_memory *memory,
				 const struct pt_mapping *mapping, uint64_t address, unsigned int bits)
{
	const uint64_t offset = address - mapping->start + mapping->offset, left = mapping->end - address;
	struct pt_run *run = &code->runs[hash_index(offset + (mapping->file << 32), RUN_BITS)];

	if (run->offset == offset && run->file == mapping->file && run->bits == bits &&
	    (uint64_t)run->last + run->size <= left)
		return run;
	*run = (struct pt_run){ .file = mapping->file, .offset = offset };
	code->window_size = memory->read(memory->context, address, code->window,
					 left < WINDOW_BYTES ? left : WINDOW_BYTES);
	if (!walk(code->walkers[bits / 32].decoder, run))
		return NULL;
	run->bits = (uint8_t)bits;
	return run;
}
