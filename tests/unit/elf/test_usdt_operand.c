/* The operands of static probes, for both processors. The forms are those that gcc and clang write. */
#include "elf/arguments/usdt_operand.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

static int find_variable(void *context, const char *name, uint64_t *address)
{
	(void)context;
	*address = 0x405ff8;
	if (!strcmp(name, "twin"))
		return -ENOTUNIQ;
	return !strcmp(name, "table") || !strcmp(name, "count.0") ? 0 : -ENOENT;
}

/* Writes each operand as its type and r5 (a register), #5 (a constant) or @0x5 (near the site), then its
 * loads in brackets. One that cannot be fetched is its obstacle. */
static const char *shown(struct usdt_notes notes, const char *list)
{
	static char text[1024];
	struct usdt_site site = { .address = 0x401100, .offset = 0x1100 };
	struct usdt_scope scope = { &notes, &site, find_variable };
	FILE *out = fmemopen(text, sizeof(text), "w");
	struct usdt_operand each;

	fputc(' ', out);
	for (const char *gap = ""; usdt_operand_next(&scope, &list, &each); gap = " | ") {
		fputs(gap, out);
		if (each.obstacle) {
			fputs(each.obstacle, out);
			continue;
		}
		fprintf(out, "%c%u ", each.is_floating ? 'f' : each.is_signed ? 's' : 'u', 8 * each.size);
		if (each.source.base == FETCH_NEAR_SITE)
			fprintf(out, "@%#lx", (unsigned long)each.source.number);
		else
			fprintf(out, "%c%ld", each.source.base == FETCH_REGISTER ? 'r' : '#',
				(long)each.source.number);
		for (uint32_t i = 0; i < each.source.loads; i++)
			fprintf(out, "[%d]", each.source.offsets[i]);
	}
	fclose(out);
	return text + 1;
}

#define X86(list, wanted)                                                                                    \
	assert_string_equal(shown((struct usdt_notes){ .machine = EM_X86_64 }, list), wanted)
#define ARM64(list, wanted)                                                                                  \
	assert_string_equal(shown((struct usdt_notes){ .machine = EM_AARCH64 }, list), wanted)

#define UNKNOWN "in a form that is not known"
#define INDEXED "at an address that the kernel would have to compute"

static void x86_registers_have_the_numbers_of_the_abi(void **state)
{
	(void)state;
	X86("8@%rax -4@%edx 2@%cx -1@%bl", "u64 r0 | s32 r1 | u16 r2 | s8 r3");
	X86("1@%sil -2@%di 4@%ebp 8@%rsp", "u8 r4 | s16 r5 | u32 r6 | u64 r7");
	X86("8@%r8 4@%r9d 2@%r10w 1@%r15b", "u64 r8 | u32 r9 | u16 r10 | u8 r15");
	X86("1@%eax %rdi 8f@%rax", "u8 r0 | s64 r5 | f64 r0");
	X86("", "");
	X86(":", "");
}

static void x86_constants_and_memory(void **state)
{
	(void)state;
	X86("-4@$-5 8@$0x10 8@$18446744073709551615", "s32 #-5 | u64 #16 | u64 #-1");
	X86("-4@-20(%rbp) 8@(%rdi) 4f@112(%rsp)", "s32 r6[-20] | u64 r5[0] | f32 r7[112]");
	X86("4@table(%rip) 4@8+table(%rip) 4@table+8(%rip) 4@table-8(%rip) 4@count.0",
	    "u32 @0x5ff8 | u32 @0x6000 | u32 @0x6000 | u32 @0x5ff0 | u32 @0x5ff8");
}

static void a_symbol_is_a_number_only_at_fixed_addresses(void **state)
{
	struct usdt_notes fixed = { .machine = EM_X86_64, .fixed_addresses = true };

	(void)state;
	assert_string_equal(shown(fixed, "8@$table 1@table+1(%rax)"), "u64 #4218872 | u8 r0[4218873]");
	X86("8@$table 1@table(%rax)", UNKNOWN " | " UNKNOWN);
}

static void an_obstacle_costs_only_its_operand(void **state)
{
	(void)state;
	X86("-4@(%rdi,%rsi,4) 4@table(,%rax,4) 8@%rax", INDEXED " | " INDEXED " | u64 r0");
	X86("8f@%xmm0 16@(%rax) 8@%rax",
	    "in a floating-point register | not 1, 2, 4 or 8 bytes long | u64 r0");
	X86("4@%fs:own@tpoff 1@%ah", "in a thread-local variable | in the second byte of a register");
	X86("4@twin(%rip) 8f@.LC0(%rip)",
	    "in one of several variables of that name | at a symbol that the file no longer has");
	ARM64("4@[x0, x1, lsl 2] 4@[x0, w1, sxtw #2] 8f@v0 8@x1",
	      INDEXED " | " INDEXED " | in a floating-point register | u64 r1");
	assert_string_equal(shown((struct usdt_notes){ .machine = EM_386 }, "8@%eax 8@4(%esp) %ecx"),
			    "in two registers, of which the note names one | u64 r7[4] | s32 r2");
}

static void nothing_is_guessed(void **state)
{
	static const char *const x86[] = { "8@",
					   "8@%",
					   "8@%r16",
					   "8@%raxx",
					   "8@(%rax",
					   "8@(%rax)4",
					   "8@(%eax)",
					   "8@8(%rip)",
					   "8@$",
					   "8@$1x",
					   "8@-table(%rip)",
					   "8@4294967296(%rax)",
					   "8@table@GOTPCREL(%rip)",
					   "8@table+table",
					   "8@(",
					   "8@$99999999999999999999" };
	static const char *const arm64[] = {
		"8@x31", "8@x", "8@[x0", "8@[x0, 8]!", "8@[]", "8@%rax", "8@[x0,"
	};

	(void)state;
	for (size_t i = 0; i < sizeof(x86) / sizeof(*x86); i++)
		X86(x86[i], UNKNOWN);
	for (size_t i = 0; i < sizeof(arm64) / sizeof(*arm64); i++)
		ARM64(arm64[i], UNKNOWN);
}

static void arm64_forms(void **state)
{
	(void)state;
	ARM64("-4@x0 4@w19 8@x30 8@sp -4@xzr", "s32 r0 | u32 r19 | u64 r30 | u64 r31 | s32 #0");
	ARM64("-4@5 -4@-5 8@#7", "s32 #5 | s32 #-5 | u64 #7");
	ARM64("8@[x0] -4@[sp, 60] 1@[x29, #-8] 8@[x1,16]",
	      "u64 r0[0] | s32 r31[60] | u8 r29[-8] | u64 r1[16]");
	ARM64("4@[x0, #:lo12:table] 4@[x8, :lo12:table+12]", "u32 r0[4088] | u32 r8[4]");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(x86_registers_have_the_numbers_of_the_abi),
		cmocka_unit_test(x86_constants_and_memory),
		cmocka_unit_test(a_symbol_is_a_number_only_at_fixed_addresses),
		cmocka_unit_test(an_obstacle_costs_only_its_operand),
		cmocka_unit_test(nothing_is_guessed),
		cmocka_unit_test(arm64_forms),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
