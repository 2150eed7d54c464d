#include "host/kallsyms.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static int read_text(const char *text, struct kernel_symbols **symbols)
{
	int fd = memfd_create("kallsyms", MFD_CLOEXEC);

	assert_int_equal(pwrite(fd, text, strlen(text), 0), strlen(text));
	return kernel_symbols_read(fd, symbols);
}

static void an_address_is_named_only_inside_a_function(void **state)
{
	static const struct {
		uint64_t address;
		const char *name, *module;
	} cases[] = {
		{ 0x0fff },	      { 0x1000, "start" },
		{ 0x10f8, "start" },  { 0x1100, "second" },
		{ 0x4fff, "second" }, { 0x5000 },
		{ 0x6008 },	      { 0x10010, "in_module", "xfs" },
		{ 0x12000 },	      { 0x24000, "bpf_prog_1", "bpf" },
		{ 0x900000 },
	};
	struct kernel_symbols *symbols = NULL;
	uint64_t address = 0;

	(void)state;
	assert_return_code(
		read_text(
			"0000000000000010 A per_cpu_thing\n0000000000001000 T _text\n0000000000001000 T start\n"
			"00000000000010f0 t __pfx_second\n0000000000001100 t second\n0000000000001100 W alias\n"
			"0000000000005000 T _etext\n0000000000006000 D data\n0000000000020000 t bpf_prog_1\t[bpf]\n"
			"0000000000010000 t in_module\t[xfs]\nnonsense\n",
			&symbols),
		0);
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		struct kernel_symbol symbol = { 0 };

		assert_int_equal(kernel_symbols_find(symbols, cases[i].address, &symbol),
				 cases[i].name != NULL);
		assert_string_equal(symbol.name ?: "", cases[i].name ?: "");
		assert_string_equal(symbol.module ?: "", cases[i].module ?: "");
	}
	assert_true(kernel_symbols_address(symbols, "_text", &address));
	assert_int_equal(address, 0x1000);
	assert_false(kernel_symbols_address(symbols, "in_module", &address));
	kernel_symbols_put(symbols);
}

static void hidden_addresses_give_no_table(void **state)
{
	struct kernel_symbols *symbols = NULL;

	(void)state;
	assert_int_equal(read_text("0000000000000000 T _text\n0000000000000000 T start\n", &symbols), -EPERM);
	assert_null(symbols);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_address_is_named_only_inside_a_function),
		cmocka_unit_test(hidden_addresses_give_no_table),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
