/* The encodings are as llvm-objdump shows them. */
#include "elf/code/instruction.h"
#include "proto/util/array.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ADDRESS 0x1000U

static struct instruction decode(enum instruction_set set, const void *bytes, size_t size)
{
	struct decoder *decoder = decoder_new(set);
	struct instruction instruction;

	assert_true(instruction_decode(decoder, (struct bytes){ bytes, size }, ADDRESS, &instruction));
	decoder_free(decoder);
	return instruction;
}

static struct instruction arm64(uint32_t word)
{
	return decode(INSTRUCTIONS_ARM64, &word, sizeof(word));
}

static void arm64_instructions_have_their_kind_and_target(void **state)
{
	static const struct {
		uint32_t word;
		enum instruction_kind kind;
		bool probeable;
		uint64_t target;
	} cases[] = {
		{ 0x14000002, INSTRUCTION_JUMP, true, ADDRESS + 8 },	/* b */
		{ 0x97fffffe, INSTRUCTION_CALL, true, ADDRESS - 8 },	/* bl */
		{ 0x54000081, INSTRUCTION_BRANCH, true, ADDRESS + 16 }, /* b.ne */
		{ 0xb4ffffe0, INSTRUCTION_BRANCH, true, ADDRESS - 4 },	/* cbz */
		{ 0x37180101, INSTRUCTION_BRANCH, true, ADDRESS + 32 }, /* tbnz */
		{ 0xd65f03c0, INSTRUCTION_RETURN, true },		/* ret */
		{ 0xd65f0bff, INSTRUCTION_RETURN, false },		/* retaa */
		{ 0xd61f0060, INSTRUCTION_JUMP, true },			/* br */
		{ 0xd63f0060, INSTRUCTION_CALL, true },			/* blr */
		{ 0xd71f0864, INSTRUCTION_JUMP, false },		/* braa */
		{ 0xd4000001, INSTRUCTION_SYSTEM_CALL, false },		/* svc */
		{ 0xd4207d00, INSTRUCTION_TRAP, false },		/* brk */
		{ 0xd503201f, INSTRUCTION_NOP, true },			/* nop */
		{ 0xd503233f, INSTRUCTION_PLAIN, true },		/* paciasp */
		{ 0xd503245f, INSTRUCTION_PLAIN, true },		/* bti c */
		{ 0xd503203f, INSTRUCTION_PLAIN, false },		/* yield */
		{ 0xd51bd040, INSTRUCTION_PLAIN, false },		/* msr */
		{ 0x58000200, INSTRUCTION_PLAIN, false },		/* ldr of a literal */
		{ 0xc85ffc20, INSTRUCTION_PLAIN, false },		/* ldaxr */
		{ 0xc8dffc20, INSTRUCTION_PLAIN, true },		/* ldar */
		{ 0xf8e00041, INSTRUCTION_PLAIN, true },		/* ldaddal */
		{ 0x9100005f, INSTRUCTION_STACK_SWITCH, true },		/* mov sp, x2 */
		{ 0x910003bf, INSTRUCTION_PLAIN, true },		/* mov sp, x29 */
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct instruction found = arm64(cases[i].word);

		if (found.kind != cases[i].kind || found.probeable != cases[i].probeable ||
		    found.target != cases[i].target)
			fail_msg("%#x is read wrongly", cases[i].word);
	}
	assert_int_equal(arm64(0x58000200).data, ADDRESS + 64);
	assert_true(arm64(0xc85ffc20).loads_exclusive);
	assert_true(arm64(0xc802fc20).stores_exclusive); /* stlxr */
	assert_true(arm64(0x8b208820).adds);		 /* add x0, x1, w0, sxtb 2 */
	assert_true(arm64(0xf860783b).indexes);		 /* ldr x27, [x1, x0, lsl 3] */
}

static void x86_instructions_have_their_size_and_may_be_refused(void **state)
{
	static const struct {
		const char *bytes;
		unsigned int size;
		bool probeable;
	} cases[] = {
		{ "\xf3\x0f\x1e\xfa", 4, true },		  /* endbr64 */
		{ "\xf3\xc3", 2, true },			  /* rep ret */
		{ "\x64\x48\x8b\x00", 4, true },		  /* mov %fs:(%rax), %rax */
		{ "\x66\x0f\x6f\x07", 4, true },		  /* movdqa */
		{ "\x66\x90", 2, false },			  /* xchg %ax, %ax */
		{ "\xf0\xff\x07", 3, false },			  /* lock incl */
		{ "\x3e\xff\xe0", 3, false },			  /* notrack jmp */
		{ "\x9c", 1, false },				  /* pushf */
		{ "\x0f\x05", 2, false },			  /* syscall */
		{ "\xc5\xf8\x77", 3, false },			  /* vzeroupper */
		{ "\xc5\xfe\x7f\x07", 4, false },		  /* vmovdqu, whose 7f is jg too */
		{ "\xc5\xfb\x93\xc0", 4, false },		  /* kmovd */
		{ "\x62\xf3\x7d\x20\x3f\x47\x01\x04", 8, false }, /* vpcmpneqb 0x20(%rdi) */
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		unsigned char padded[INSTRUCTION_BYTES_MAX] = { 0 };
		struct instruction found;

		memcpy(padded, cases[i].bytes, cases[i].size);
		found = decode(INSTRUCTIONS_X86_64, padded, sizeof(padded));
		if (found.size != cases[i].size || found.probeable != cases[i].probeable)
			fail_msg("case %zu is read wrongly", i);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(arm64_instructions_have_their_kind_and_target),
		cmocka_unit_test(x86_instructions_have_their_size_and_may_be_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
