/* Tracepoint formats: each sort of field and of name, as a line shows it. In this file ` stands for ". */
#include "decode/tracepoint/plan.h"
#include "stream/encode/encode.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define FIELD(declaration, offset, size, sign)                                                               \
	"\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:" #sign ";\n"
#define PRINT "\nprint fmt: "
#define RAW(text)                                                                                            \
	(struct bytes)                                                                                       \
	{                                                                                                    \
		(const unsigned char *)(text), sizeof(text) - 1                                              \
	}
#define WORDS(...)                                                                                           \
	(struct bytes)                                                                                       \
	{                                                                                                    \
		(const unsigned char *)(const int64_t[]){ __VA_ARGS__ },                                     \
			sizeof((const int64_t[]){ __VA_ARGS__ })                                             \
	}

static unsigned int questions, tables;

static bool type_size(void *context, const char *type, uint64_t *size)
{
	(void)context;
	questions++;
	*size = 2;
	return !strcmp(type, "half_t") || !strcmp(type, "struct half");
}

static bool enum_value(void *context, const char *name, int64_t *value)
{
	(void)context;
	questions++;
	*value = 3;
	return !strcmp(name, "THREE");
}

static void *functions_load(void *context)
{
	(void)context;
	tables++;
	return &tables;
}

static const char *function_name(void *functions, uint64_t address)
{
	(void)functions;
	return address == 16 ? "tick" : NULL;
}

static void functions_free(void *functions)
{
	--*(unsigned int *)functions;
}

static const struct plan_kernel usual = {
	"x86_64", 8, type_size, enum_value, functions_load, function_name, functions_free
};
static struct plan_kernel kernel;
static const char *system_name;
static bool all_names;

static int set_up(void **state)
{
	(void)state;
	kernel = usual;
	system_name = "test";
	questions = 0;
	return 0;
}

static void swap(char *text, char from, char to)
{
	while ((text = strchr(text, from)))
		*text = to;
}

static int compile(const char *body, struct plan **plan)
{
	char *text;
	int size = asprintf(&text, "name: e\nID: 7\nformat:\n" FIELD("int common_pid", 0, 4, 1) "\n%s\n",
			    body),
	    result;

	swap(text, '`', '"');
	result = plan_compile(system_name, text, (size_t)size, &kernel, plan);
	free(text);
	return result;
}

/* What follows "fields": in the line. It is written twice, the second time from the encoder's caches. */
static const char *line(const char *body, struct bytes raw)
{
	static char texts[2][1 << 16];
	struct encoder *encoder = encoder_new(0);
	unsigned char *exact = malloc(raw.size);
	struct plan *plan = NULL;
	struct traced_event *event;

	assert_return_code(compile(body, &plan), 0);
	all_names = plan_has_all_names(plan);
	event = event_create("e", 0, &(struct perf_event_attr){ .type = PERF_TYPE_TRACEPOINT }, plan);
	assert_return_code(encoder_add_event(encoder, event), 0);
	raw.data = memcpy(exact, raw.data, raw.size);
	for (int i = 0; i < 2; i++) {
		struct json json = { texts[i], texts[i] + sizeof(texts[i]) - 1 };

		encode_sample(encoder, &json,
			      &(struct sample){ event, .pid = -1, .tid = -1, .cpu = -1, .raw = raw },
			      &(struct sample_context){ 0 });
		assert_false(json.full);
		*json.at = '\0';
	}
	assert_string_equal(texts[0], texts[1]);
	encoder_free(encoder);
	event_destroy(event);
	free(exact);
	assert_int_equal(tables, 0);
	swap(texts[0], '"', '`');
	return texts[0] + strlen(",`event`:`e`,`fields`:");
}

/* The name of the field `long x`, or "". */
static const char *name(const char *print, int64_t x)
{
	static char text[PLAN_TEXT_MAX];
	char *body;

	assert_true(asprintf(&body, FIELD("long x", 0, 8, 1) FIELD("u32 y", 0, 4, 0) PRINT "%s", print) > 0);
	text[0] = '\0';
	sscanf(strstr(line(body, WORDS(x)), "`names`:") ?: "", "`names`:{`%*1[xy]`:`%1000[^`]", text);
	free(body);
	return text;
}

static void integers_go_by_size_and_sign(void **state)
{
	(void)state;
	assert_string_equal(
		line(FIELD("s8 a", 0, 1, 1) FIELD("u16 b", 1, 2, 0) FIELD("int c", 3, 4, 1)
			     FIELD("u32 d", 3, 4, 0) FIELD("u64 e", 0, 8, 0) FIELD("void * f", 0, 8, 1),
		     WORDS(-2)),
		"{`a`:-2,`b`:65535,`c`:-1,`d`:4294967295,`e`:`18446744073709551614`,`f`:`0xfffffffffffffffe`}");
}

static void system_call_arguments_go_by_their_c_type(void **state)
{
	(void)state;
	system_name = "syscalls";
	assert_string_equal(
		line(FIELD("int dfd", 0, 8, 0) FIELD("umode_t mode", 0, 8, 0)
			     FIELD("const clockid_t clock", 0, 8, 0) FIELD("unsigned int fd", 8, 8, 0)
				     FIELD("off_t offset", 8, 8, 0) FIELD("long ret", 8, 8, 1)
					     FIELD("int sig", 16, 8, 0),
		     WORDS(0xffffff9c, -2, 9)),
		"{`dfd`:-100,`mode`:65436,`clock`:-100,`fd`:4294967294,`offset`:-2,`ret`:-2,`sig`:9},`names`:{`ret`:`ENOENT`,`sig`:`SIGKILL`}");
	assert_int_equal(questions, 0);
}

static void strings_end_at_their_nul_or_their_size(void **state)
{
	(void)state;
	assert_string_equal(
		line(FIELD("char full[2]", 8, 2, 0) FIELD("__data_loc char[] data", 0, 4, 0)
			     FIELD("__rel_loc char relative[]", 4, 4, 0) FIELD("char tail[]", 11, 0, 0),
		     RAW("\x08\0\x05\0\x03\0\x03\0ab\0\xffz\0stale")),
		"{`full`:`ab`,`data`:`ab`,`relative`:`\ufffdz`,`tail`:`\ufffdz`},`bytes`:{`fields.relative`:`ff7a`,`fields.tail`:`ff7a`}");
}

static void a_field_outside_the_payload_is_left_out(void **state)
{
	(void)state;
	assert_string_equal(line(FIELD("u64 far", 1, 8, 0) FIELD("__data_loc char[] long", 0, 4, 0)
					 FIELD("__rel_loc u8[] after", 4, 4, 0) FIELD("u8 near", 0, 1, 0),
				 RAW("\x04\0\x05\0\0\0\x01\0")),
			    "{`near`:4}");
}

static void arrays_find_the_size_of_their_elements(void **state)
{
	(void)state;
	assert_string_equal(
		line(FIELD("s16 known[LIMIT]", 4, 4, 1) FIELD("odd_t counted[(int)sizeof(struct half)]", 4, 4,
							      0) FIELD("__data_loc half_t[] asked", 0, 4, 0)
			     FIELD("__data_loc odd_t[] unknown", 0, 4, 0) FIELD("struct pair whole", 4, 3, 1)
				     FIELD("void * pointers[1]", 0, 8, 0),
		     RAW("\x04\0\x04\0\xff\xff\x01\0")),
		"{`known`:[-1,1],`counted`:[65535,1],`asked`:[65535,1],`unknown`:[255,255,1,0],`whole`:[255,255,1],`pointers`:[`0x1ffff00040004`]}");
}

static void addresses_have_their_usual_notation(void **state)
{
	(void)state;
	assert_string_equal(
		line(FIELD("u8 socket[28]", 0, 28, 0) FIELD("u8 six[16]", 8, 16, 0)
			     FIELD("__be32 four", 8, 4, 0) FIELD("u8 mac[6]", 8, 6, 0)
				     FIELD("u8 id[16]", 8, 16, 0) FIELD("u8 * far", 0, 8, 0) PRINT
		     "`%pISpc %pI6c %pI4 %pM %pUl %pI4`, REC->socket, REC->six, &REC->four, (REC->mac), REC->id, REC->far",
		     RAW("\x0a\0\x01\xbb\0\0\0\0\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0")),
		"{`socket`:`[2001:db8::1]:443`,`six`:`2001:db8::1`,`four`:`32.1.13.184`,`mac`:`20:01:0d:b8:00:00`,"
		"`id`:`b80d0120-0000-0000-0000-000000000001`,`far`:`0xbb01000a`}");
	assert_string_equal(line(FIELD("__data_loc u8[] a", 0, 4, 0) FIELD("u8 other[2]", 0, 2, 0) PRINT
				 "`%pIS %pIS`, __get_sockaddr(a), REC->other",
				 RAW("\x04\0\x08\0\x02\0\0\x50\x7f\0\0\x01")),
			    "{`a`:`127.0.0.1:80`,`other`:`0400`}");
	assert_string_equal(line(FIELD("dev_t dev", 4, 4, 0) FIELD("__data_loc cpumask_t cpus", 0, 4, 0)
					 FIELD("__data_loc unsigned long[] bits", 0, 4, 0) PRINT
				 "`%s`, __get_bitmask(bits)",
				 RAW("\x04\0\x04\0\x0f\x01\x80\0")),
			    "{`dev`:`8:271`,`cpus`:`0-3,8,23`,`bits`:`0-3,8,23`}");
}

static void the_print_format_tells_text_from_bytes_and_addresses_from_numbers(void **state)
{
	(void)state;
	assert_string_equal(
		line(FIELD("u8 text[2]", 0, 2, 0) FIELD("char data[2]", 1, 2, 0)
			     FIELD("unsigned long addr", 0, 8, 0) FIELD("unsigned long flags", 0, 8, 0)
				     FIELD("unsigned long caller", 8, 8, 0) PRINT
		     "`%.*s 100%% %s %lx %lx %pS`, 2, REC->text, __print_hex(REC->data, 2), REC->addr, REC->flags, (void *)REC->caller",
		     WORDS('A', 16)),
		"{`text`:`A`,`data`:[0,0],`addr`:`0x41`,`flags`:65,`caller`:`0x10`},`names`:{`caller`:`tick`}");
}

static void flags_are_named_as_the_kernel_prints_them(void **state)
{
	const char *print =
		"`%s`, __print_flags(REC->x, `|`, { 3, `BOTH` }, { 1, `A` }, { 0, `NONE` }, { (1UL << 2), `C` }, { -1, ((void *)0) }, { 8, `X` })";

	(void)state;
	assert_string_equal(name(print, 7), "BOTH|C");
	assert_string_equal(name(print, 1 + 8 + 16), "A|0x18");
	assert_string_equal(name(print, 0), "NONE");
	assert_true(all_names);
}

static void expressions_follow_c(void **state)
{
	static const struct {
		const char *text;
		int64_t value;
	} cases[] = {
#define CASE(expression) { #expression, (int64_t)(expression) }
		CASE(1 + 2 * 3 - 4 / 2 % 3),
		CASE((1 << 2 | 1) ^ (3 & 6)),
		CASE(-7 / 2),
		CASE(-7 % 2),
		CASE(~0U),
		CASE(~0U + 1),
		CASE(-1 >> 1),
		CASE(0xffffffff + 1),
		CASE(4294967295 + 1),
		CASE(-1UL >> 60),
		CASE((unsigned char)300),
		CASE((short)0xffff),
		CASE(!5 + !0),
		CASE(2 >= 2 && 1 != 1 ? 4 : 5),
		CASE(0 || 3),
		CASE('a' + 010),
		CASE(sizeof(unsigned long long) + sizeof(char *)),
		CASE((-1 < 0) - 2),
		{ "-1 < 0U", 0 },
		{ "THREE + sizeof(struct half)", 5 },
		{ "(flags_t)(1) | (u64)2 << 32", 0x200000001 },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		char print[256];

		snprintf(print, sizeof(print), "`%%s`, __print_symbolic(REC->x, { %s, `it` })",
			 cases[i].text);
		assert_string_equal(name(print, cases[i].value), "it");
		assert_string_equal(name(print, cases[i].value + 1), "");
	}
	assert_string_equal(
		name("`%s`, __print_symbolic(REC->y, { 1ULL << 32, `wide` }, { -1, `all` })", 0xffffffff),
		"all");
	assert_string_equal(name("`%s`, __print_symbolic(REC->y, { 1ULL << 32, `wide` })", 0), "");
	assert_string_equal(name("`%s`, __print_symbolic(8 / REC->x, { 0, `zero` })", 0), "");
}

static void neighbouring_texts_make_one_name(void **state)
{
	const char *task =
		"`s=%s%s`, REC->x & 3 ? __print_flags(REC->x & 3, `|`, { 1, `S` }, { 2, `D` }) : `R`, REC->x & 4 ? `+` : ``";
	const char *apart =
		"`%s,%s counted=%s`, __print_symbolic(REC->x >> 4, { 1, `high` }), __print_symbolic(REC->x & 15, { 2, `low` }), REC->x & 1 ? `yes` : `no`";

	(void)state;
	assert_string_equal(name(task, 4), "R+");
	assert_string_equal(name(task, 1), "S");
	assert_string_equal(name(apart, 0x12), "high low");
	assert_string_equal(name(apart, 0x02), "low");
	assert_string_equal(name("`%s`, REC->x == THREE ? `write` : `read`", 3), "write");
}

static void a_choice_of_tables_names_the_field_that_it_takes(void **state)
{
	const char *body = FIELD("long x", 0, 8, 1) FIELD("long y", 8, 8, 1) PRINT
		"`%s`, REC->y == 1 ? __print_flags(REC->x, `|`, { 4, `read` }) : __print_symbolic(REC->y, { 2, `other` })";

	(void)state;
	assert_string_equal(line(body, WORDS(4, 1)), "{`x`:4,`y`:1},`names`:{`x`:`read`}");
	assert_string_equal(line(body, WORDS(4, 2)), "{`x`:4,`y`:2},`names`:{`y`:`other`}");
	assert_true(all_names);
}

static void what_is_not_understood_costs_only_its_own_names(void **state)
{
	char *deep = calloc(1, 100000), *at = stpcpy(deep, "`%s`, __print_symbolic(");

	(void)state;
	assert_string_equal(
		name("`%d %s`, ({ int a = 1, b; f(a, b); }), __print_symbolic(REC->x, { UNKNOWN, `a` }, { 1, `b` })",
		     1),
		"b");
	assert_false(all_names);
	assert_string_equal(name("`%s`, __print_symbolic(REC->x, { 1, `never closed })", 1), "");
	strcpy((char *)memset(at, '(', 90000) + 90000, "REC->x");
	assert_string_equal(name(deep, 1), "");
	assert_false(all_names);
	free(deep);
}

static void system_calls_are_named_for_the_recordings_architecture(void **state)
{
	static const struct {
		const char *arch;
		int64_t number;
	} cases[] = { { "x86_64", 8 }, { "aarch64", 62 }, { "i686", 19 }, { "armv7l", 19 } };
	const char *body = FIELD("long id", 0, 8, 1) FIELD("long ret", 8, 8, 1);

	(void)state;
	system_name = "raw_syscalls";
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		kernel.arch = cases[i].arch;
		assert_non_null(strstr(line(body, WORDS(cases[i].number, -512)),
				       "`names`:{`id`:`lseek`,`ret`:`ERESTARTSYS`}"));
	}
	kernel.arch = NULL;
	assert_string_equal(line(body, WORDS(8, -4096)), "{`id`:8,`ret`:-4096}");
	kernel.arch = "sparc64";
	assert_string_equal(line(body, WORDS(8, -35)), "{`id`:8,`ret`:-35}");
}

static void a_probe_shows_its_arguments_alone_and_unnamed(void **state)
{
	const char *body = FIELD("unsigned long __probe_func", 0, 8, 0) FIELD("s64 ret", 8, 8, 1) PRINT
		"`(%lx) ret=%Ld`, REC->__probe_func, REC->ret";

	(void)state;
	assert_string_equal(line(body, WORDS(16, -1)), "{`__probe_func`:`0x10`,`ret`:-1}");
	system_name = "perfstream_1";
	assert_string_equal(line(body, WORDS(16, -1)), "{`ret`:-1}");
}

static void old_and_odd_spellings_are_read(void **state)
{
	(void)state;
	kernel.long_size = 4;
	assert_string_equal(
		line("  field:long a;  offset:0;  size:4;\r\n\tfield special:__data_loc s; offset:4; size:4;\r\n" FIELD(
			     "u8 a", 0, 1, 0) FIELD("long l[N]", 0, 8, 1),
		     RAW("\xff\xff\xff\xff\x08\0\x01\0x")),
		"{`a`:-1,`s`:`x`,`l`:[-1,65544]}");
}

static void fields_that_cannot_be_read_fail_the_format(void **state)
{
	static const char *const bodies[] = { "field:int a; offset:0;",
					      "field:int a",
					      "field:; offset:0; size:4;",
					      FIELD("int a", 70000, 4, 1),
					      FIELD("__data_loc char[] a", 0, 2, 0),
					      FIELD("int a", 0x10, 4, 1) };
	struct plan *plan = NULL;

	(void)state;
	for (size_t i = 0; i < sizeof(bodies) / sizeof(bodies[0]); i++)
		assert_int_equal(compile(bodies[i], &plan), -EBADMSG);
	assert_int_equal(plan_compile("test", "", 0, &kernel, &plan), -EBADMSG);
	assert_null(plan);
}

static bool has_cut(const char *body, size_t size, const char *ending)
{
	unsigned char raw[1024] = { 0 };
	uint32_t location = 8 | (uint32_t)(size + 1) << 16;

	memcpy(raw + 4, &location, sizeof(location));
	memset(raw + 8, 'a', size);
	strcpy((char *)raw + 8 + size - strlen(ending), ending);
	return strstr(line(body, (struct bytes){ raw, 8 + size + 1 }), "},`cut`:[`");
}

static void user_string_max(void *context, uint64_t *size)
{
	(void)context;
	*size = 20;
}

static void a_string_is_cut_only_at_the_kernels_limit(void **state)
{
	static const char message[] = FIELD("__data_loc char[] msg", 4, 4, 0);
	static const char path[] = FIELD("__data_loc char[] __filename_val", 4, 4, 0);

	(void)state;
	assert_true(has_cut(message, 511, ""));
	assert_false(has_cut(message, 510, ""));
	assert_false(has_cut(message, 512, ""));
	assert_false(has_cut(path, 66, "..."));
	system_name = "syscalls";
	assert_true(has_cut(path, 66, "..."));
	assert_false(has_cut(path, 66, ""));
	assert_false(has_cut(path, 23, "..."));
	kernel.user_string_max = user_string_max;
	assert_true(has_cut(path, 23, "..."));
	assert_false(has_cut(path, 20, "..."));
}

#define TEST(name) cmocka_unit_test_setup(name, set_up)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(integers_go_by_size_and_sign),
		TEST(system_call_arguments_go_by_their_c_type),
		TEST(strings_end_at_their_nul_or_their_size),
		TEST(a_string_is_cut_only_at_the_kernels_limit),
		TEST(a_field_outside_the_payload_is_left_out),
		TEST(arrays_find_the_size_of_their_elements),
		TEST(addresses_have_their_usual_notation),
		TEST(the_print_format_tells_text_from_bytes_and_addresses_from_numbers),
		TEST(flags_are_named_as_the_kernel_prints_them),
		TEST(expressions_follow_c),
		TEST(neighbouring_texts_make_one_name),
		TEST(a_choice_of_tables_names_the_field_that_it_takes),
		TEST(what_is_not_understood_costs_only_its_own_names),
		TEST(system_calls_are_named_for_the_recordings_architecture),
		TEST(a_probe_shows_its_arguments_alone_and_unnamed),
		TEST(old_and_odd_spellings_are_read),
		TEST(fields_that_cannot_be_read_fail_the_format),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
