/* Names from the map files of JIT runtimes, and from mangled symbols. */
#include "elf/demangle.h"
#include "stacks/jit_map.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static struct jit_map map;
static int fd;

static int set_up(void **state)
{
	(void)state;
	fd = memfd_create("map", MFD_CLOEXEC);
	return fd < 0;
}

static int tear_down(void **state)
{
	(void)state;
	jit_map_clear(&map);
	return close(fd);
}

static void append(const char *text)
{
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	jit_map_update(&map, fd);
}

static const char *at(uint64_t address)
{
	struct symbol symbol;

	return jit_map_find(&map, address, &symbol) ? symbol.name : "";
}

static void rewrite(const char *text, time_t when)
{
	assert_int_equal(ftruncate(fd, 0), 0);
	assert_int_equal(pwrite(fd, text, strlen(text), 0), strlen(text));
	assert_int_equal(futimens(fd, (struct timespec[]){ { when }, { when } }), 0);
	jit_map_update(&map, fd);
}

static void a_map_that_is_rewritten_in_place_is_read_again(void **state)
{
	(void)state;
	rewrite("1000 10 old\n2000 10 kept\n", 1);
	rewrite("1000 10 new\n2000 10 kept\n", 2);
	assert_string_equal(at(0x1000), "new");
	rewrite("3000 10 top\n2000 10 kept\n4000 10 end\n", 2);
	assert_string_equal(at(0x1000), "");
	assert_string_equal(at(0x3000), "top");
	assert_string_equal(at(0x4000), "end");
}

static void lines_are_read_as_runtimes_and_editors_write_them(void **state)
{
	(void)state;
	append("\xef\xbb\xbf"
	       "1000 10 JS:*main /app.js:1:2\r\n\r\n"
	       "0x0000000000002000 0x0000000000000010 void java.lang.Object.<init>()\n"
	       "nonsense\n3000\n3000 10\n3000 0 empty\n-3000 10 negative\n"
	       "  4A00\t1F  padded  \n");
	assert_string_equal(at(0xfff), "");
	assert_string_equal(at(0x100f), "JS:*main /app.js:1:2");
	assert_string_equal(at(0x1010), "");
	assert_string_equal(at(0x2000), "void java.lang.Object.<init>()");
	assert_string_equal(at(0x4a1e), "padded");
	assert_int_equal(map.count, 3);
}

static void a_line_counts_once_it_is_whole(void **state)
{
	(void)state;
	append("1000 10 ha");
	assert_string_equal(at(0x1000), "");
	append("lf\n");
	assert_string_equal(at(0x1000), "half");
}

static void a_file_that_starts_over_is_read_again(void **state)
{
	(void)state;
	append("1000 10 the first life\n");
	assert_int_equal(ftruncate(fd, 0) | lseek(fd, 0, SEEK_SET), 0);
	append("2000 10 second\n");
	assert_string_equal(at(0x1000), "");
	assert_string_equal(at(0x2000), "second");
}

static void an_address_never_has_the_name_of_code_that_was_replaced(void **state)
{
	int latest[256] = { 0 };
	unsigned int seed = 5;

	(void)state;
	for (int line = 1; line <= 2000; line++) {
		int start = rand_r(&seed) % 240, size = 1 + rand_r(&seed) % 16;

		dprintf(fd, "%x %x %d\n", start, size, line);
		for (int i = 0; i < size; i++)
			latest[start + i] = line;
		if (rand_r(&seed) % 8)
			continue;
		append("");
		assert_int_equal(strtol(at((uint64_t)start), NULL, 10), line);
		for (uint64_t address = 0; address < 256; address++)
			if (*at(address))
				assert_int_equal(strtol(at(address), NULL, 10), latest[address]);
	}
}

static void of_a_huge_file_the_end_is_used(void **state)
{
	(void)state;
	append("1000 10 early\n");
	assert_true(lseek(fd, 1LL << 40, SEEK_SET) > 0);
	append("\n2000 10 late\n");
	assert_string_equal(at(0x1000), "");
	assert_string_equal(at(0x2000), "late");
	assert_true(jit_map_memory(&map) <= JIT_MAP_BYTES_MAX);
}

static void names_are_demangled_and_lose_their_version(void **state)
{
	static const char *const names[][2] = {
		{ "main", "main" },
		{ "memcpy@@GLIBC_2.14", "memcpy" },
		{ "_Znwm@GLIBCXX_3.4", "operator new" },
		{ "_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector<int, std::allocator<int> >::push_back" },
		{ "_ZN4core3ptr13drop_in_place17h0123456789abcdefE", "core::ptr::drop_in_place" },
		{ "_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar" },
		{ "_ZN3foo", "_ZN3foo" },
	};
	char text[SYMBOL_NAME_MAX];

	(void)state;
	for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
		assert_int_equal(demangle(names[i][0], text), strlen(names[i][1]));
		assert_string_equal(text, names[i][1]);
	}
}

/* Each argument is a pair of the one before it, so the whole would take terabytes. */
static void a_name_that_explodes_is_cut(void **state)
{
	char name[1024] = "_Z1fI1pIiiE", text[SYMBOL_NAME_MAX];

	(void)state;
	for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
		sprintf(name + strlen(name), "S0_IS%c_S%c_E", *digit, *digit);
	sprintf(name + strlen(name), "Evv");
	assert_int_equal(demangle(name, text), SYMBOL_NAME_MAX - 1);
	assert_memory_equal(text, "f<p<int, int>, p<p<int, int>, p<int, int> >", 43);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_map_that_is_rewritten_in_place_is_read_again),
		TEST(lines_are_read_as_runtimes_and_editors_write_them),
		TEST(a_line_counts_once_it_is_whole),
		TEST(a_file_that_starts_over_is_read_again),
		TEST(an_address_never_has_the_name_of_code_that_was_replaced),
		TEST(of_a_huge_file_the_end_is_used),
		cmocka_unit_test(names_are_demangled_and_lose_their_version),
		cmocka_unit_test(a_name_that_explodes_is_cut),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
