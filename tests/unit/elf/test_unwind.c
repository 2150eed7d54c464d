/* Unwinding for each architecture, whichever this runs on, from call frame information written out here. */
#include "elf/unwind_internal.h"

#include <dwarf.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define FUNCTION 0x1000
#define STACK 0x7000
#define PROGRAM(...)                                                                                         \
	(struct bytes)                                                                                       \
	{                                                                                                    \
		(const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ })                   \
	}

struct abi {
	uint16_t machine;
	enum unwind_machine family;
	uint64_t sample_abi;
	uint8_t return_register;
	unsigned int sp, fp, ip; /* the kernel's numbers, from asm/perf_regs.h */
};

static const struct abi x86_64 = { EM_X86_64, UNWIND_X86, PERF_SAMPLE_REGS_ABI_64, 16, 7, 6, 8 };
static const struct abi x86_32 = { EM_386, UNWIND_X86, PERF_SAMPLE_REGS_ABI_32, 8, 7, 6, 8 };
static const struct abi arm64 = { EM_AARCH64, UNWIND_ARM64, PERF_SAMPLE_REGS_ABI_64, 30, 31, 29, 32 };

/* One function of 256 bytes. Offsets in its instructions count down in steps of 4. */
static struct file {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[16];
	uint8_t common[16];
	struct {
		uint32_t length, common;
		uint64_t start, size;
		uint8_t instructions[32];
	} function;
} file;

static Elf *elf;
static Dwarf_CFI *cfi;
static struct unwind_rule *rule;
static struct unwind unwind;

static int rule_at(const struct abi *abi, uint64_t address, struct bytes instructions)
{
	file = (struct file){
		.header = { { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
			    ET_EXEC,
			    abi->machine,
			    EV_CURRENT,
			    .e_shoff = offsetof(struct file, sections),
			    .e_shentsize = sizeof(Elf64_Shdr),
			    .e_shnum = 3,
			    .e_shstrndx = 1 },
		.sections[1] = { 0, SHT_STRTAB, .sh_offset = offsetof(struct file, names), .sh_size = 16 },
		.sections[2] = { 1, SHT_PROGBITS, .sh_offset = offsetof(struct file, common),
				 .sh_size = 16 + 56 },
		.names = "\0.eh_frame",
		.common = { 12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x7c, abi->return_register },
		.function = { 52, 20, FUNCTION, 256 },
	};
	memcpy(file.function.instructions, instructions.data, instructions.size);
	elf = elf_memory((char *)&file, sizeof(file));
	cfi = dwarf_getcfi_elf(elf);
	assert_non_null(cfi);
	return unwind_rule_new(cfi, address, &rule);
}

static int tear_down(void **state)
{
	(void)state;
	free(rule);
	dwarf_cfi_end(cfi);
	elf_end(elf);
	rule = NULL;
	cfi = NULL;
	elf = NULL;
	return 0;
}

/* Every other register holds 0x100 plus the kernel's number for it. */
static void begin(const struct abi *abi, uint64_t ip, uint64_t fp, const void *stack, size_t size)
{
	struct traced_event event = { .attr.sample_regs_user = (1ULL << UNWIND_REGISTERS) - 1 };
	uint64_t registers[UNWIND_REGISTERS];

	for (size_t i = 0; i < UNWIND_REGISTERS; i++)
		registers[i] = 0x100 + i;
	registers[abi->sp] = STACK;
	registers[abi->fp] = fp;
	registers[abi->ip] = ip;
	assert_true(
		unwind_begin(&unwind, abi->family,
			     &(struct sample){ .event = &event,
					       .regs_user_abi = abi->sample_abi,
					       .regs_user = { (const void *)registers, sizeof(registers) },
					       .stack_user = { stack, size } }));
}

static void assert_register(uint64_t number, uint64_t expected)
{
	uint64_t value;

	assert_true(unwind_read_register(&unwind, number, &value));
	assert_int_equal(value, expected);
}

static void an_arm64_leaf_returns_through_the_link_register_once(void **state)
{
	(void)state;
	assert_int_equal(rule_at(&arm64, FUNCTION, PROGRAM(DW_CFA_def_cfa, 31, 0)), 0);
	begin(&arm64, FUNCTION, 0, NULL, 0);
	assert_int_equal(unwind_step(&unwind, rule), UNWIND_CALLER);
	assert_int_equal(unwind.ip, 0x100 + 30);
	assert_int_equal(unwind_step(&unwind, rule), UNWIND_STUCK);
}

static void an_arm64_return_address_loses_its_signature(void **state)
{
	const uint64_t stack[] = { 0x7100, 0x0076000000400278 };

	(void)state;
	assert_int_equal(rule_at(&arm64, FUNCTION,
				 PROGRAM(DW_CFA_AARCH64_negate_ra_state, DW_CFA_def_cfa, 31, 16,
					 DW_CFA_offset | 29, 4, DW_CFA_offset | 30, 2)),
			 0);
	begin(&arm64, FUNCTION, 0, stack, sizeof(stack));
	assert_int_equal(unwind_step(&unwind, rule), UNWIND_CALLER);
	assert_int_equal(unwind.ip, 0x400278);
	assert_register(29, 0x7100);
	assert_register(31, STACK + 16);
}

static void a_32_bit_process_has_words_of_four_bytes(void **state)
{
	const uint32_t stack[] = { 0x7100, 0x8049038, 0xffffffff };

	(void)state;
	assert_int_equal(rule_at(&x86_32, FUNCTION,
				 PROGRAM(DW_CFA_def_cfa, 4, 8, DW_CFA_offset | 8, 1, DW_CFA_offset | 5, 2)),
			 0);
	begin(&x86_32, FUNCTION, 0, stack, sizeof(stack));
	assert_int_equal(unwind_step(&unwind, rule), UNWIND_CALLER);
	assert_int_equal(unwind.ip, 0x8049038);
	assert_register(5, 0x7100);
}

/* From its eleventh byte on, a stub has pushed one word. */
static void the_expression_of_a_linkage_stub_is_evaluated(void **state)
{
	const uint64_t stack[] = { 0x2000, 0x3000 };

	(void)state;
	assert_int_equal(rule_at(&x86_64, FUNCTION,
				 PROGRAM(DW_CFA_def_cfa_expression, 11, DW_OP_breg7, 8, DW_OP_breg16, 0,
					 DW_OP_lit15, DW_OP_and, DW_OP_lit11, DW_OP_ge, DW_OP_lit3, DW_OP_shl,
					 DW_OP_plus, DW_CFA_offset | 16, 2)),
			 0);
	for (uint64_t at = 0; at < 16; at++) {
		begin(&x86_64, FUNCTION + at, 0, stack, sizeof(stack));
		assert_int_equal(unwind_step(&unwind, rule), UNWIND_CALLER);
		assert_int_equal(unwind.ip, stack[at >= 11]);
	}
}

static void registers_that_were_popped_or_never_saved_keep_their_values(void **state)
{
	const uint64_t stack[] = { 0x2000 };

	(void)state;
	assert_int_equal(rule_at(&x86_64, FUNCTION,
				 PROGRAM(DW_CFA_def_cfa, 7, 8, DW_CFA_offset | 16, 2, DW_CFA_offset | 6, 4)),
			 0);
	begin(&x86_64, FUNCTION, 0x7100, stack, sizeof(stack));
	assert_int_equal(unwind_step(&unwind, rule), UNWIND_CALLER);
	assert_register(6, 0x7100);
	assert_register(3, 0x100 + 1);
	assert_int_equal(unwind_step(&unwind, rule), UNWIND_STUCK);
}

static void a_frame_pointer_that_points_at_itself_ends_the_walk(void **state)
{
	const uint64_t stack[] = { STACK, 0x2000 };

	(void)state;
	begin(&arm64, FUNCTION, STACK, stack, sizeof(stack));
	assert_int_equal(unwind_step(&unwind, NULL), UNWIND_CALLER);
	assert_int_equal(unwind.ip, 0x2000);
	assert_int_equal(unwind_step(&unwind, NULL), UNWIND_STUCK);
}

static void information_that_names_a_huge_register_is_refused(void **state)
{
	(void)state;
	assert_int_equal(
		rule_at(&x86_64, FUNCTION, PROGRAM(DW_CFA_def_cfa, 7, 8, DW_CFA_undefined, 0xff, 0xff, 1)),
		-E2BIG);
}

static void machines_are_known_by_their_uname(void **state)
{
	(void)state;
	assert_int_equal(unwind_machine_named("x86_64"), UNWIND_X86);
	assert_int_equal(unwind_machine_named("aarch64"), UNWIND_ARM64);
	assert_int_equal(unwind_machine_named("riscv64"), UNWIND_UNKNOWN);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_arm64_leaf_returns_through_the_link_register_once),
		TEST(an_arm64_return_address_loses_its_signature),
		TEST(a_32_bit_process_has_words_of_four_bytes),
		TEST(the_expression_of_a_linkage_stub_is_evaluated),
		TEST(registers_that_were_popped_or_never_saved_keep_their_values),
		TEST(a_frame_pointer_that_points_at_itself_ends_the_walk),
		TEST(information_that_names_a_huge_register_is_refused),
		TEST(machines_are_known_by_their_uname),
	};

	elf_version(EV_CURRENT);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
