/* The table of calls, and its numbers on each architecture. The expected numbers are those of the kernel's
 * syscall_64.tbl, syscall_32.tbl and their like. */
#include "decode/syscall/numbers.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <cmocka.h>

enum {
	X86_64,
	I386,
	ARM64,
	ARM,
	MACHINES
};

static struct call_number numbers[MACHINES][SYSCALL_NUMBERS];

static int numbers_load(void **state)
{
	(void)state;
	for (int i = 0; i < MACHINES; i++)
		if (call_numbers(i < ARM64 ? "x86_64" : "aarch64", i % 2, numbers[i]) < 0)
			return -1;
	return 0;
}

static void rows_are_sorted_and_well_formed(void **state)
{
	(void)state;
	for (size_t i = 0; i < call_count; i++) {
		struct call_argument arguments[SYSCALL_ARGUMENTS];
		size_t count = call_arguments(&calls[i], arguments), commas = 0;

		assert_true(!i || strcmp(calls[i - 1].name, calls[i].name) < 0);
		for (const char *at = calls[i].arguments; *at; at++)
			commas += *at == ',';
		assert_int_equal(count, *calls[i].arguments ? commas + 1 : 0);
		for (size_t j = 0; j < count; j++) {
			if (!arguments[j].type)
				fail_msg("%s: %s has no known type", calls[i].name, arguments[j].name);
			else
				assert_true(arguments[j].type->chooser <= j);
		}
	}
}

static void every_row_has_a_number_and_fits_the_registers(void **state)
{
	(void)state;
	for (size_t row = 0; row < call_count; row++) {
		bool wide = false, narrow = false;

		for (size_t i = 0; i < (size_t)MACHINES * SYSCALL_NUMBERS; i++) {
			const struct call_number *number = &numbers[i / SYSCALL_NUMBERS][i % SYSCALL_NUMBERS];

			if (number->call != &calls[row])
				continue;
			*(i / SYSCALL_NUMBERS % 2 ? &narrow : &wide) = true;
			for (size_t j = 0; j < SYSCALL_ARGUMENTS; j++)
				assert_in_range(
					number->entry.arguments[j].source +
						(number->entry.arguments[j].integer == SYSCALL_INTEGER_PAIR),
					0, 5);
		}
		if (calls[row].flags & CALL_ONLY_32_BIT ? wide || !narrow : !wide)
			fail_msg("%s has the wrong numbers", calls[row].name);
	}
}

/* Each argument's register, followed by + if it takes two. */
static const char *registers_of(const struct syscall_call *entry)
{
	static char text[32];
	char *at = text;

	for (size_t i = 0; i < SYSCALL_ARGUMENTS && entry->arguments[i].integer; i++) {
		*at++ = (char)('0' + entry->arguments[i].source);
		if (entry->arguments[i].integer == SYSCALL_INTEGER_PAIR)
			*at++ = '+';
	}
	*at = '\0';
	return text;
}

static void numbers_lead_to_their_calls_and_registers(void **state)
{
	static const struct {
		int machine, number;
		const char *call, *registers;
	} cases[] = {
		{ X86_64, 17, "pread64", "0123" },    { X86_64, 56, "clone", "01234" },
		{ X86_64, 257, "openat", "0123" },    { X86_64, 400, "unknown", "012345" },
		{ X86_64, 462, "mseal", "012" },      { ARM64, 56, "openat", "0123" },
		{ ARM64, 79, "newfstatat", "0123" },  { ARM64, 84, "sync_file_range", "0123" },
		{ ARM64, 220, "clone", "01243" },     { ARM64, 335, "unknown", "012345" },
		{ I386, 5, "open", "012" },	      { I386, 82, "old_select", "0" },
		{ I386, 90, "old_mmap", "0" },	      { I386, 93, "ftruncate", "01" },
		{ I386, 120, "clone", "01243" },      { I386, 142, "select", "01234" },
		{ I386, 180, "pread64", "0123+" },    { I386, 192, "mmap2", "012345" },
		{ I386, 194, "ftruncate", "01+" },    { I386, 195, "stat", "01" },
		{ I386, 199, "getuid", "" },	      { I386, 221, "fcntl", "012" },
		{ I386, 250, "fadvise64", "01+34" },  { I386, 268, "statfs", "02" },
		{ I386, 272, "fadvise64", "01+3+5" }, { I386, 300, "newfstatat", "0123" },
		{ I386, 324, "fallocate", "012+4+" }, { I386, 339, "fanotify_mark", "012+45" },
		{ I386, 362, "connect", "012" },      { I386, 403, "clock_gettime", "01" },
		{ I386, 422, "futex", "012345" },     { I386, SYSCALL_SOCKETCALL_BASE + 5, "accept", "012" },
		{ ARM, 180, "pread64", "0124+" },     { ARM, 194, "ftruncate", "02+" },
		{ ARM, 225, "readahead", "02+4" },    { ARM, 270, "fadvise64", "02+4+1" },
		{ ARM, 322, "openat", "0123" },	      { ARM, 341, "sync_file_range", "02+4+1" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		const struct call_number *number = &numbers[cases[i].machine][cases[i].number];

		assert_string_equal(number->call->name, cases[i].call);
		assert_string_equal(registers_of(&number->entry), cases[i].registers);
	}
	assert_int_equal(numbers[I386][102].entry.flags, SYSCALL_CALL_SOCKETCALL);
}

static void the_numbers_are_those_of_libc(void **state)
{
	const struct call_number *own;
	struct utsname host;

	(void)state;
	uname(&host);
	own = numbers[strcmp(host.machine, "x86_64") ? ARM64 : X86_64];
	assert_string_equal(own[SYS_execve].call->name, "execve");
	assert_string_equal(own[SYS_faccessat2].call->name, "faccessat2");
	assert_int_equal(own[SYS_execve].entry.flags, SYSCALL_CALL_EXEC);
	assert_int_equal(own[SYS_exit_group].entry.flags, SYSCALL_CALL_NO_RETURN);
}

/* A string would put the environment, or what a program reads and writes, into the rings. */
static void no_data_is_read(void **state)
{
	static const char *const unread[] = { "envp", "buff", "ubuf", "value", "_payload", "_value", "data" };

	(void)state;
	for (size_t i = 0; i < call_count; i++) {
		struct call_argument arguments[SYSCALL_ARGUMENTS];
		size_t count = call_arguments(&calls[i], arguments);

		for (size_t j = 0; j < count * sizeof(unread) / sizeof(unread[0]); j++)
			if (!strcmp(arguments[j % count].name, unread[j / count]))
				assert_int_equal(arguments[j % count].type->reads, SYSCALL_ARG_INTEGER);
	}
	assert_int_equal(numbers[X86_64][0].entry.arguments[1].kind, SYSCALL_ARG_INTEGER);
	assert_int_equal(numbers[X86_64][1].entry.arguments[1].kind, SYSCALL_ARG_INTEGER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rows_are_sorted_and_well_formed),
		cmocka_unit_test(every_row_has_a_number_and_fits_the_registers),
		cmocka_unit_test(numbers_lead_to_their_calls_and_registers),
		cmocka_unit_test(the_numbers_are_those_of_libc),
		cmocka_unit_test(no_data_is_read),
	};

	return cmocka_run_group_tests(tests, numbers_load, NULL);
}
