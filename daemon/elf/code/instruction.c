#include "elf/code/instruction.h"

#include <capstone.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct decoder {
	enum instruction_set set;
	csh capstone;
	cs_insn *decoded;
};

/* Capstone 4 fills and sorts global tables when they are first needed, without a lock of its own. */
static pthread_mutex_t capstone_lock = PTHREAD_MUTEX_INITIALIZER;

/* Capstone is loaded when it is first needed. Its tables for every processor take 3 MB as soon as it is
 * mapped, which a process that places no user probe should not pay. */
static struct {
	bool loaded;
	__typeof__(cs_open) *cs_open;
	__typeof__(cs_close) *cs_close;
	__typeof__(cs_option) *cs_option;
	__typeof__(cs_malloc) *cs_malloc;
	__typeof__(cs_free) *cs_free;
	__typeof__(cs_disasm_iter) *cs_disasm_iter;
	__typeof__(cs_insn_group) *cs_insn_group;
	__typeof__(cs_regs_access) *cs_regs_access;
} library;

#define LIBRARY_FIND(handle, name) (library.name = (__typeof__(name) *)dlsym(handle, #name))

/* The caller holds capstone_lock. */
static bool library_load(void)
{
	char name[32];
	void *handle;

	if (library.loaded)
		return true;
	snprintf(name, sizeof(name), "libcapstone.so.%d", CS_API_MAJOR);
	handle = dlopen(name, RTLD_NOW);
	if (!handle)
		return false;
	library.loaded = LIBRARY_FIND(handle, cs_open) && LIBRARY_FIND(handle, cs_close) &&
			 LIBRARY_FIND(handle, cs_option) && LIBRARY_FIND(handle, cs_malloc) &&
			 LIBRARY_FIND(handle, cs_free) && LIBRARY_FIND(handle, cs_disasm_iter) &&
			 LIBRARY_FIND(handle, cs_insn_group) && LIBRARY_FIND(handle, cs_regs_access);
	if (!library.loaded)
		dlclose(handle);
	return library.loaded;
}

void decoder_free(struct decoder *decoder)
{
	if (!decoder)
		return;
	if (decoder->decoded)
		library.cs_free(decoder->decoded, 1);
	if (decoder->capstone)
		library.cs_close(&decoder->capstone);
	free(decoder);
}

struct decoder *decoder_new(enum instruction_set set)
{
	cs_mode mode = set == INSTRUCTIONS_X86_64 ? CS_MODE_64 : CS_MODE_32;
	struct decoder *decoder = calloc(1, sizeof(*decoder));
	bool loaded;

	if (!decoder)
		return NULL;
	decoder->set = set;
	if (set == INSTRUCTIONS_ARM64)
		return decoder;
	pthread_mutex_lock(&capstone_lock);
	loaded = library_load();
	if (loaded && library.cs_open(CS_ARCH_X86, mode, &decoder->capstone) == CS_ERR_OK &&
	    library.cs_option(decoder->capstone, CS_OPT_DETAIL, CS_OPT_ON) == CS_ERR_OK)
		decoder->decoded = library.cs_malloc(decoder->capstone);
	pthread_mutex_unlock(&capstone_lock);
	if (decoder->decoded)
		return decoder;
	decoder_free(decoder);
	errno = loaded ? ENOMEM : ELIBACC;
	return NULL;
}

static bool is_among(unsigned char byte, const char *bytes)
{
	return byte && strchr(bytes, byte);
}

/* AVX instructions, with a VEX or EVEX prefix, are measured here: Capstone 4 lacks many, and none of them
 * jumps. They are never probed. The kernel judges one by its last opcode byte alone, so it refuses some, and
 * takes others for a jump and skips them. */
static bool x86_decode_vector(struct bytes code, bool wide, uint64_t address, struct instruction *instruction)
{
	unsigned char bytes[INSTRUCTION_BYTES_MAX] = { 0 };
	unsigned int at, map, opcode, mod, base;
	int32_t distance = 0;

	memcpy(bytes, code.data, code.size < sizeof(bytes) ? code.size : sizeof(bytes));
	if (!is_among(bytes[0], "\xc4\xc5\x62") || (!wide && bytes[1] < 0xc0))
		return false;
	at = bytes[0] == 0xc5 ? 2 : bytes[0] == 0xc4 ? 3 : 4;
	map = bytes[0] == 0xc5 ? 1 : bytes[1] & 7;
	opcode = bytes[at++];
	if (map != 1 || opcode != 0x77) { /* vzeroupper has no operands */
		mod = bytes[at] >> 6;
		base = bytes[at++] & 7;
		if (wide && mod == 0 && base == 5)
			memcpy(&distance, bytes + at, sizeof(distance));
		if (mod != 3 && base == 4)
			base = bytes[at++] & 7;
		at += mod == 1 ? 1 : mod == 2 || (mod == 0 && base == 5) ? 4 : 0;
		at += map == 3 || (map == 1 && is_among(opcode, "\x70\x71\x72\x73\xc2\xc4\xc5\xc6"));
	}
	instruction->size = at;
	instruction->data = distance ? address + at + (uint64_t)distance : 0;
	return at <= code.size;
}

/* From the checks in the kernel's arch/x86/kernel/uprobes.c. The kernel also steps through a probed
 * instruction at another address and with the trap flag set, which pushf and a system call would show. */
static bool x86_is_probeable(const cs_insn *decoded, enum instruction_kind kind, bool wide)
{
	const unsigned char *at = decoded->bytes, *last = at + decoded->size - 1;

	for (; at < last && (is_among(*at, "\x64\x65\x66\x67\xf2\xf3") || (wide && *at >> 4 == 4)); at++)
		if (*at == 0x66 && kind != INSTRUCTION_PLAIN && (kind != INSTRUCTION_NOP || at[1] == 0x90))
			return false;
	return kind != INSTRUCTION_SYSTEM_CALL &&
	       !is_among(*at, "\x26\x2e\x36\x3e\xf0" /* segment and lock prefixes */
			      "\x07\x17\x1f\x8e"     /* loads of segment registers */
			      "\x6c\x6d\x6e\x6f\xe4\xe5\xe6\xe7\xec\xed\xee\xef" /* ports */
			      "\xcc\xcd\xce\xcf\xf1\xf4\xfa\xfb"		 /* interrupts */
			      "\x9c\xc4\xc5\x62");				 /* pushf and AVX */
}

static bool x86_is_stack_pointer(unsigned int name)
{
	return name == X86_REG_RSP || name == X86_REG_ESP;
}

/* Compilers load it too, but only from their own frame or from a register that calls preserve. */
static bool x86_switches_stack(const cs_insn *decoded)
{
	const cs_x86_op *to = &decoded->detail->x86.operands[0], *from = to + 1;

	if ((decoded->id != X86_INS_MOV && decoded->id != X86_INS_XCHG) || to->type != X86_OP_REG ||
	    !x86_is_stack_pointer(to->reg))
		return false;
	if (from->type == X86_OP_MEM)
		return from->mem.base != X86_REG_RBP && from->mem.base != X86_REG_EBP;
	return from->reg != X86_REG_RBP && from->reg != X86_REG_EBP && from->reg != X86_REG_RBX &&
	       (from->reg < X86_REG_R12 || from->reg > X86_REG_R15);
}

static enum instruction_kind x86_kind(csh capstone, const cs_insn *decoded)
{
	switch (decoded->id) {
	case X86_INS_NOP:
		return INSTRUCTION_NOP;
	case X86_INS_CALL:
	case X86_INS_LCALL:
		return INSTRUCTION_CALL;
	case X86_INS_JMP:
	case X86_INS_LJMP:
		return INSTRUCTION_JUMP;
	case X86_INS_LOOP:
	case X86_INS_LOOPE:
	case X86_INS_LOOPNE:
	case X86_INS_XBEGIN:
		return INSTRUCTION_BRANCH;
	case X86_INS_RET:
		return INSTRUCTION_RETURN;
	case X86_INS_UD2:
	case X86_INS_UD2B:
	case X86_INS_HLT:
		return INSTRUCTION_TRAP;
	case X86_INS_INT3: /* it pads, but a debugger goes on behind it */
		return INSTRUCTION_NOP;
	case X86_INS_SYSCALL:
	case X86_INS_SYSENTER:
	case X86_INS_INT:
		return INSTRUCTION_SYSTEM_CALL;
	default:
		if (library.cs_insn_group(capstone, decoded, CS_GRP_JUMP))
			return INSTRUCTION_BRANCH;
		return x86_switches_stack(decoded) ? INSTRUCTION_STACK_SWITCH : INSTRUCTION_PLAIN;
	}
}

static bool x86_is_vector_register(unsigned int name)
{
	return name >= X86_REG_XMM0 && name <= X86_REG_ZMM31;
}

static bool x86_keeps_registers(csh capstone, const cs_insn *decoded)
{
	uint8_t read_count, written_count;
	cs_regs read, written;

	/* Capstone 4 does not list all that these write. */
	if (strstr(decoded->mnemonic, "xchg") || strstr(decoded->mnemonic, "xadd") ||
	    library.cs_regs_access(capstone, decoded, read, &read_count, written, &written_count) !=
		    CS_ERR_OK)
		return false;
	for (unsigned int i = 0; i < written_count; i++)
		if (written[i] != X86_REG_EFLAGS && !x86_is_vector_register(written[i]))
			return false;
	return true;
}

static void x86_read_operands(const cs_insn *decoded, struct instruction *instruction)
{
	const cs_x86 *x86 = &decoded->detail->x86;
	const cs_x86_op *first = &x86->operands[0];
	unsigned int first_register = x86->op_count && first->type == X86_OP_REG ? first->reg : 0;

	for (const cs_x86_op *operand = first; operand < first + x86->op_count; operand++) {
		if (operand->type != X86_OP_MEM || instruction->kind == INSTRUCTION_NOP)
			continue;
		instruction->indexes = operand->mem.index != X86_REG_INVALID;
		if (operand->mem.base == X86_REG_RIP)
			instruction->data = decoded->address + decoded->size + (uint64_t)operand->mem.disp;
		else if (operand->mem.base == X86_REG_INVALID && operand->mem.segment == X86_REG_INVALID)
			instruction->data = (uint64_t)operand->mem.disp;
	}
	if (instruction->kind == INSTRUCTION_CALL || instruction->kind == INSTRUCTION_JUMP ||
	    instruction->kind == INSTRUCTION_BRANCH) {
		instruction->indirect = x86->op_count != 1 || first->type != X86_OP_IMM;
		instruction->target = instruction->indirect ? 0 : (uint64_t)first->imm;
		instruction->through = first_register;
	} else if (first->access & CS_AC_WRITE) {
		instruction->written = first_register;
		instruction->adds = decoded->id == X86_INS_ADD && first[1].type != X86_OP_IMM;
	}
}

static bool x86_decode(struct decoder *decoder, struct bytes code, uint64_t address,
		       struct instruction *instruction)
{
	bool wide = decoder->set == INSTRUCTIONS_X86_64;
	bool vector = x86_decode_vector(code, wide, address, instruction), known;
	const cs_insn *decoded = decoder->decoded;
	const uint8_t *at = code.data;

	pthread_mutex_lock(&capstone_lock);
	known = library.cs_disasm_iter(decoder->capstone, &at, &code.size, &address, decoder->decoded);
	pthread_mutex_unlock(&capstone_lock);
	instruction->keeps_registers = known && x86_keeps_registers(decoder->capstone, decoded);
	if (vector || !known)
		return vector;
	instruction->size = decoded->size;
	instruction->kind = x86_kind(decoder->capstone, decoded);
	instruction->probeable = x86_is_probeable(decoded, instruction->kind, wide);
	x86_read_operands(decoded, instruction);
	return true;
}

/* The signed field of `bits` bits from bit `low`, which counts instructions. */
static uint64_t arm64_distance(uint32_t word, unsigned int low, unsigned int bits)
{
	uint64_t sign = 1ULL << (bits - 1);

	return (((word >> low & (2 * sign - 1)) ^ sign) - sign) * 4;
}

static bool arm64_decode_branch(uint32_t word, uint64_t address, struct instruction *instruction)
{
	if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
		instruction->kind = word >> 31 ? INSTRUCTION_CALL : INSTRUCTION_JUMP;
		instruction->target = address + arm64_distance(word, 0, 26);
	} else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) { /* b.eq, cbz */
		instruction->kind = INSTRUCTION_BRANCH;
		instruction->target = address + arm64_distance(word, 5, 19);
	} else if ((word & 0x7e000000) == 0x36000000) { /* tbz */
		instruction->kind = INSTRUCTION_BRANCH;
		instruction->target = address + arm64_distance(word, 5, 14);
	} else if ((word & 0xfe000000) == 0xd6000000) { /* br, blr, ret */
		static const enum instruction_kind kinds[] = { INSTRUCTION_JUMP, INSTRUCTION_CALL,
							       INSTRUCTION_RETURN, INSTRUCTION_TRAP };

		instruction->kind = kinds[word >> 21 & 3];
		instruction->indirect = true;
		instruction->through = (word >> 5 & 31) + 1;
		instruction->probeable = !(word & 0x800); /* not with pointer authentication, as in retaa */
	} else {
		return false;
	}
	return true;
}

/* Every instruction is one word, and its class is in a few fixed bits. So Capstone is not needed, and its
 * version 4 knows neither the atomics nor the returns of newer processors. What may be probed is from the
 * kernel's arch/arm64/kernel/probes/decode-insn.c. */
static void arm64_decode(uint32_t word, uint64_t address, struct instruction *instruction)
{
	unsigned int to = word & 31, from = word >> 5 & 31;

	instruction->size = 4;
	instruction->probeable = true;
	if (arm64_decode_branch(word, address, instruction))
		return;
	if (word == 0xd503201f) {
		instruction->kind = INSTRUCTION_NOP;
	} else if (word >> 24 == 0xd4 || word >> 16 == 0) { /* svc; brk, udf and the like */
		instruction->kind =
			(word & 0xffe0001f) == 0xd4000001 ? INSTRUCTION_SYSTEM_CALL : INSTRUCTION_TRAP;
		instruction->probeable = false;
	} else if ((word & 0xfffff01f) ==
		   0xd503201f) { /* hints, of which yield to sevl and aut* are refused */
		unsigned int hint = word >> 5 & 127;

		instruction->probeable = hint == 7 || hint == 8 || hint == 10 || (hint >= 24 && hint <= 27) ||
					 (hint & ~6U) == 32;
		instruction->keeps_registers = hint <= 5;
	} else if ((word & 0xfff00000) == 0xd5100000 || (word & 0xfff8f01f) == 0xd500401f) { /* msr */
		instruction->probeable = false;
		instruction->keeps_registers = true;
	} else if ((word & 0x3b000000) == 0x18000000) { /* a load from a literal pool */
		instruction->data = address + arm64_distance(word, 5, 19);
		instruction->probeable = false;
		instruction->keeps_registers = word >> 26 & 1;
		instruction->written = to + 1;
	} else if ((word & 0x3f800000) == 0x08000000) { /* ldxr, stxr */
		instruction->loads_exclusive = word >> 22 & 1;
		instruction->stores_exclusive = !instruction->loads_exclusive;
		instruction->probeable = false;
	} else if ((word & 0xfffffc1f) == 0x9100001f && from < 19) { /* mov sp, x0 to x18 */
		instruction->kind = INSTRUCTION_STACK_SWITCH;
	} else if ((word & 0x0a400000) != 0x08000000) { /* anything but a store */
		instruction->written = to + 1;
		instruction->adds = word >> 24 == 0x8b;
		instruction->indexes = (word & 0xffe00c00) == 0xf8600800;
	}
}

bool instruction_decode(struct decoder *decoder, struct bytes code, uint64_t address,
			struct instruction *instruction)
{
	uint32_t word;

	*instruction = (struct instruction){ 0 };
	if (decoder->set != INSTRUCTIONS_ARM64)
		return code.size && x86_decode(decoder, code, address, instruction);
	if (code.size < sizeof(word) || address % sizeof(word))
		return false;
	memcpy(&word, code.data, sizeof(word));
	arm64_decode(word, address, instruction);
	return true;
}
