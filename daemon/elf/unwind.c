#include "elf/unwind.h"

#include "elf/unwind_internal.h"

#include <dwarf.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define SHORT_OPS 3
#define ARM64_LINK_REGISTER 30

struct unwind_abi {
	unsigned int word_size;
	uint8_t sp, fp, ip, count; /* DWARF numbers */
	uint64_t address_mask;
	uint64_t preserved;	   /* by a callee, as bits by DWARF number */
	const uint8_t *sampled_as; /* the kernel's number for each DWARF number; NULL for the same */
};

static const uint8_t x86_64_sampled_as[] = { 0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8 };
static const uint8_t i386_sampled_as[] = { 0, 2, 3, 1, 7, 6, 4, 5, 8 };
static const struct unwind_abi x86_64_abi = { 8, 7, 6, 16, 17, UINT64_MAX, 0xf048, x86_64_sampled_as };
static const struct unwind_abi i386_abi = { 4, 4, 5, 8, 9, UINT32_MAX, 0xe8, i386_sampled_as };
/* With pointer authentication, the bits above a return address hold its signature. */
static const struct unwind_abi arm64_abi = { 8, 31, 29, 32, 33, (1ULL << 48) - 1, 0x3ff80000, NULL };

struct expression {
	const Dwarf_Op *long_ops; /* in the CFI, or NULL for `ops` */
	Dwarf_Op ops[SHORT_OPS];
	size_t count;
};

/* Where the caller's value of one register is. */
struct saved {
	uint8_t number;
	bool at_offset; /* nearly always; `where` is not needed then */
	uint64_t offset;
	struct expression where;
};

struct unwind_rule {
	struct expression cfa;
	uint8_t return_register, saved_count;
	bool signal, outermost, has_frame;
	bool follows_frame; /* the frame pointer says all, as without a rule */
	struct saved saved[];
};

enum unwind_machine unwind_machine_named(const char *arch)
{
	if (!arch)
		return UNWIND_UNKNOWN;
	if (strcmp(arch, "x86_64") == 0 ||
	    (strlen(arch) == 4 && arch[0] == 'i' && strcmp(arch + 2, "86") == 0))
		return UNWIND_X86;
	return strcmp(arch, "aarch64") == 0 || strcmp(arch, "arm64") == 0 ? UNWIND_ARM64 : UNWIND_UNKNOWN;
}

/* Short expressions may lie in the frame or on the stack, and so are copied. */
static struct expression expression_keep(const Dwarf_Op *ops, size_t count)
{
	struct expression expression = { .long_ops = count > SHORT_OPS ? ops : NULL, .count = count };

	if (count <= SHORT_OPS)
		memcpy(expression.ops, ops, count * sizeof(*ops));
	return expression;
}

static bool expression_evaluate(const struct unwind *unwind, const struct expression *expression,
				const uint64_t *cfa, uint64_t *result)
{
	return unwind_evaluate(unwind, expression->long_ops ? expression->long_ops : expression->ops,
			       expression->count, cfa, result);
}

/* On x86 such a function finds its frame by that register. On arm64 it may use the stack pointer all the
 * same, and shows by saving the pair of registers that makes a link of the chain. */
static bool rule_keeps_frame_pointer(const struct unwind_rule *rule)
{
	const Dwarf_Op *first = rule->cfa.long_ops ? rule->cfa.long_ops : rule->cfa.ops;
	uint8_t fp = rule->return_register == x86_64_abi.ip ? x86_64_abi.fp : i386_abi.fp;

	if (rule->return_register != ARM64_LINK_REGISTER)
		return first->atom == DW_OP_bregx ? first->number == fp : first->atom == DW_OP_breg0 + fp;
	for (const struct saved *saved = rule->saved; saved + 1 < rule->saved + rule->saved_count; saved++)
		if (saved->number == arm64_abi.fp)
			return saved->at_offset && saved[1].at_offset &&
			       saved[1].number == ARM64_LINK_REGISTER &&
			       saved[1].offset == saved->offset + arm64_abi.word_size;
	return false;
}

/* A register without a rule keeps its value, also where libdw calls it undefined: it says so of x86-64's rbx,
 * which callees preserve. */
static bool rule_fill(struct unwind_rule *rule, Dwarf_Frame *frame)
{
	int return_register = dwarf_frame_info(frame, NULL, NULL, &rule->signal);
	Dwarf_Op buffer[SHORT_OPS], *ops;
	size_t count;

	if (return_register < 0 || return_register >= UNWIND_REGISTERS ||
	    dwarf_frame_cfa(frame, &ops, &count) < 0 || !count)
		return false;
	rule->return_register = (uint8_t)return_register;
	rule->cfa = expression_keep(ops, count);
	for (int number = 0; number < UNWIND_REGISTERS; number++) {
		if (dwarf_frame_register(frame, number, buffer, &ops, &count) < 0)
			return false;
		if (number == return_register)
			rule->outermost = !count && ops;
		if (!count)
			continue;
		rule->saved[rule->saved_count++] = (struct saved){
			.number = (uint8_t)number,
			.at_offset = count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
				     ops[1].atom == DW_OP_plus_uconst,
			.offset = ops[count - 1].number,
			.where = expression_keep(ops, count),
		};
	}
	rule->has_frame = !rule->signal && rule_keeps_frame_pointer(rule);
	return true;
}

int unwind_rule_new(Dwarf_CFI *cfi, uint64_t address, struct unwind_rule **rule)
{
	struct unwind_rule *self = NULL, *smaller;
	Dwarf_Frame *frame;
	int result = -ENOENT;

	if (dwarf_cfi_addrframe(cfi, address, &frame) < 0)
		return -ENOENT;
	if (malloc_usable_size(frame) > UNWIND_FRAME_BYTES_MAX)
		result = -E2BIG;
	else
		self = malloc(sizeof(*self) + UNWIND_REGISTERS * sizeof(struct saved));
	if (self) {
		*self = (struct unwind_rule){ 0 };
		result = rule_fill(self, frame) ? 0 : -ENOENT;
	}
	free(frame);
	if (result < 0) {
		free(self);
		return result;
	}
	smaller = realloc(self, sizeof(*self) + self->saved_count * sizeof(struct saved));
	*rule = smaller ? smaller : self;
	return 0;
}

bool unwind_rule_is_signal(const struct unwind_rule *rule)
{
	return rule && rule->signal;
}

bool unwind_rule_is_outermost(const struct unwind_rule *rule)
{
	return rule && rule->outermost;
}

bool unwind_rule_has_frame(const struct unwind_rule *rule)
{
	return !rule || rule->has_frame;
}

/* Go's 64-bit code keeps a frame pointer wherever it has a frame. That also leads from the runtime's own
 * stack back to the goroutine's, which the size of the frame does not. */
struct unwind_rule *unwind_rule_for_go(unsigned int elf_machine, uint32_t bytes)
{
	const struct unwind_abi *abi = elf_machine == EM_X86_64 ? &x86_64_abi : &i386_abi;
	struct unwind_rule *rule = calloc(1, sizeof(*rule) + sizeof(struct saved));

	if (!rule)
		return NULL;
	rule->has_frame = rule->follows_frame = bytes && elf_machine != EM_386;
	if (elf_machine == EM_AARCH64) {
		rule->cfa = expression_keep(&(Dwarf_Op){ .atom = DW_OP_bregx, .number = arm64_abi.sp }, 1);
		rule->return_register = ARM64_LINK_REGISTER;
		return rule;
	}
	rule->cfa = expression_keep(&(Dwarf_Op){ .atom = DW_OP_bregx,
						 .number = abi->sp,
						 .number2 = (uint64_t)bytes + abi->word_size },
				    1);
	rule->return_register = abi->ip;
	rule->saved[rule->saved_count++] =
		(struct saved){ .number = abi->ip, .at_offset = true, .offset = -(uint64_t)abi->word_size };
	return rule;
}

bool unwind_read_register(const struct unwind *unwind, uint64_t number, uint64_t *value)
{
	if (number >= UNWIND_REGISTERS || !(unwind->known >> number & 1))
		return false;
	*value = unwind->registers[number];
	return true;
}

bool unwind_read_word(const struct unwind *unwind, uint64_t address, uint64_t *value)
{
	uint64_t at = address - unwind->stack_address;
	uint32_t narrow;

	if (at >= unwind->stack.size || unwind->stack.size - at < unwind->abi->word_size)
		return false;
	if (unwind->abi->word_size == sizeof(*value)) {
		memcpy(value, unwind->stack.data + at, sizeof(*value));
	} else {
		memcpy(&narrow, unwind->stack.data + at, sizeof(narrow));
		*value = narrow;
	}
	return true;
}

bool unwind_begin(struct unwind *unwind, enum unwind_machine machine, const struct sample *sample)
{
	bool wide = sample->regs_user_abi == PERF_SAMPLE_REGS_ABI_64;
	uint64_t mask = sample->event->attr.sample_regs_user;
	const struct unwind_abi *abi = NULL;

	if (machine == UNWIND_X86)
		abi = wide ? &x86_64_abi : &i386_abi;
	else if (machine == UNWIND_ARM64 && wide)
		abi = &arm64_abi;
	if (!abi || sample->regs_user.size < (size_t)__builtin_popcountll(mask) * sizeof(uint64_t))
		return false;
	*unwind = (struct unwind){ .abi = abi, .stack = sample->stack_user, .exact = true };
	for (unsigned int i = 0; i < abi->count; i++) {
		uint64_t bit = 1ULL << (abi->sampled_as ? abi->sampled_as[i] : i);
		size_t place = (size_t)__builtin_popcountll(mask & (bit - 1));

		if (!(mask & bit))
			continue;
		memcpy(&unwind->registers[i], sample->regs_user.data + place * sizeof(uint64_t),
		       sizeof(uint64_t));
		unwind->known |= 1ULL << i;
	}
	return unwind_read_register(unwind, abi->sp, &unwind->stack_address) &&
	       unwind_read_register(unwind, abi->ip, &unwind->ip);
}

uint64_t unwind_stack_pointer(const struct unwind *unwind)
{
	return unwind->registers[unwind->abi->sp];
}

uint64_t unwind_frame_pointer(const struct unwind *unwind)
{
	uint64_t fp;

	return unwind_read_register(unwind, unwind->abi->fp, &fp) ? fp : 0;
}

bool unwind_preserves(const struct unwind *one, const struct unwind *other)
{
	if (one->abi != other->abi)
		return false;
	for (uint64_t left = one->abi->preserved & one->known & other->known; left; left &= left - 1)
		if (one->registers[__builtin_ctzll(left)] != other->registers[__builtin_ctzll(left)])
			return false;
	return true;
}

static bool chain_has(struct bytes chain, size_t index, uint64_t ip)
{
	return (index + 1) * sizeof(ip) <= chain.size &&
	       memcmp(chain.data + index * sizeof(ip), &ip, sizeof(ip)) == 0;
}

size_t unwind_chain_place(const struct unwind *leaf, struct bytes chain, uint64_t fp, bool probed)
{
	uint64_t link = unwind_frame_pointer(leaf), top, next;
	size_t place = 1;

	/* At a probe on a function's entry, x86's newer kernels begin with the word on top of the stack. */
	if (probed && leaf->abi != &arm64_abi && unwind_read_word(leaf, leaf->stack_address, &top) &&
	    chain_has(chain, 1, top) &&
	    (!unwind_read_word(leaf, link + leaf->abi->word_size, &next) || chain_has(chain, 2, next)))
		place++;
	for (; link != fp; link = next, place++)
		if (!unwind_read_word(leaf, link, &next) || (next <= link && next != fp))
			return 0;
	return fp ? place : 0;
}

static enum unwind_step enter_caller(struct unwind *unwind, uint64_t ip, uint64_t sp, bool exact)
{
	const struct unwind_abi *abi = unwind->abi;
	uint64_t before = unwind->registers[abi->sp];

	ip &= abi->address_mask;
	/* Some threads begin with a return address of 0. For a leaf, a wrong rule is far more likely. */
	if (!ip)
		return unwind->exact ? UNWIND_STUCK : UNWIND_OUTERMOST;
	/* The stack pointer must rise with each step, or the walk could loop. Only a function that was
	 * interrupted may have no frame yet, and a signal frame may switch stacks. */
	if (!exact && (sp < before || (sp == before && (!unwind->exact || ip == unwind->ip))))
		return UNWIND_STUCK;
	unwind->ip = unwind->registers[abi->ip] = ip;
	unwind->registers[abi->sp] = sp;
	unwind->known |= 1ULL << abi->ip | 1ULL << abi->sp;
	unwind->exact = exact;
	return UNWIND_CALLER;
}

static enum unwind_step step_by_frame_pointer(struct unwind *unwind)
{
	const struct unwind_abi *abi = unwind->abi;
	uint64_t fp, ip;

	if (!unwind_read_register(unwind, abi->fp, &fp) || fp < unwind->registers[abi->sp] ||
	    !unwind_read_word(unwind, fp + abi->word_size, &ip) || !ip ||
	    !unwind_read_word(unwind, fp, &unwind->registers[abi->fp]))
		return UNWIND_STUCK;
	unwind->known = 1ULL << abi->fp;
	return enter_caller(unwind, ip, fp + 2 * abi->word_size, false);
}

enum unwind_step unwind_step_frameless(struct unwind *unwind, unsigned int pushed)
{
	uint64_t ip, slot = unwind_stack_pointer(unwind) + (uint64_t)pushed * unwind->abi->word_size;

	if (unwind->abi == &arm64_abi)
		return unwind_read_register(unwind, ARM64_LINK_REGISTER, &ip)
			       ? enter_caller(unwind, ip, slot, false)
			       : UNWIND_STUCK;
	if (!unwind_read_word(unwind, slot, &ip))
		return UNWIND_STUCK;
	return enter_caller(unwind, ip, slot + unwind->abi->word_size, false);
}

/* In Go's first and last instructions on x86-64, the frame is there and the pointer is still the caller's. */
static bool frame_is_linked(const struct unwind *unwind, const struct unwind_rule *rule)
{
	uint64_t cfa;

	if (!unwind->exact || unwind->abi != &x86_64_abi ||
	    !expression_evaluate(unwind, &rule->cfa, NULL, &cfa))
		return true;
	return unwind_frame_pointer(unwind) - unwind_stack_pointer(unwind) <
	       cfa - unwind_stack_pointer(unwind);
}

enum unwind_step unwind_step(struct unwind *unwind, const struct unwind_rule *rule)
{
	uint64_t values[UNWIND_REGISTERS], cfa, ip, known = unwind->known, changed = 0;

	if (!rule || (rule->follows_frame && frame_is_linked(unwind, rule)))
		return step_by_frame_pointer(unwind);
	if (rule->outermost)
		return UNWIND_OUTERMOST;
	if (!expression_evaluate(unwind, &rule->cfa, NULL, &cfa))
		return UNWIND_STUCK;
	for (size_t i = 0; i < rule->saved_count; i++) {
		const struct saved *saved = &rule->saved[i];
		uint64_t bit = 1ULL << saved->number, *value = &values[saved->number];

		/* In an epilogue, the rule still points at the slot of a register that has been popped. */
		if (saved->number == unwind->abi->sp ||
		    (saved->at_offset && saved->number != rule->return_register &&
		     cfa + saved->offset < unwind->stack_address))
			continue;
		if (saved->at_offset ? unwind_read_word(unwind, cfa + saved->offset, value)
				     : expression_evaluate(unwind, &saved->where, &cfa, value))
			changed |= bit;
		else
			known &= ~bit;
	}
	unwind->known = known | changed;
	for (; changed; changed &= changed - 1)
		unwind->registers[__builtin_ctzll(changed)] = values[__builtin_ctzll(changed)];
	if (!unwind_read_register(unwind, rule->return_register, &ip))
		return UNWIND_STUCK;
	return enter_caller(unwind, ip, cfa, rule->signal);
}

bool unwind_frameless_caller(enum unwind_machine machine, const struct sample *sample, uint64_t *address)
{
	struct unwind unwind;

	if (!unwind_begin(&unwind, machine, sample) || unwind_step_frameless(&unwind, 0) != UNWIND_CALLER)
		return false;
	*address = unwind.ip;
	return true;
}
