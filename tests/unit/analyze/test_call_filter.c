/* A filter on calls lets exactly the matching ones through, and the kernel decides all that is not a string.
 */
#include "analyze/call_filter.h"
#include "decode/syscall/calls.h"
#include "enrich/sample_context.h"
#include "proto/condition/clause.h"
#include "proto/util/array.h"
#include "tests/support/call_record.h"
#include "tests/support/dice.h"

#include <fcntl.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
	OPENAT,
	GETPID,
	SENDTO,
	MMAP,
	UNLINK,
	EXECVE,
	EVENTS
};

static struct traced_event *events[EVENTS];
static struct call_filters *filters;
static struct syscall_test tests[SYSCALL_TESTS];
static struct call_record record;
static struct error error;

static int events_load(void **state)
{
	static const char *const names[EVENTS] = { "openat", "getpid", "sendto", "mmap", "unlink", "execve" };

	(void)state;
	for (uint32_t i = 0; i < EVENTS; i++)
		events[i] = call_event_new(names[i], i);
	return 0;
}

static int events_free(void **state)
{
	(void)state;
	call_filters_free(filters);
	for (size_t i = 0; i < EVENTS; i++)
		event_destroy(events[i]);
	return 0;
}

static int try_compile(const char *text)
{
	const char *texts[2 * EVENTS] = { NULL };

	for (size_t i = 0; i < EVENTS; i++)
		texts[i] = text;
	call_filters_free(filters);
	filters = NULL;
	return call_filters_new(events, texts, EVENTS, NULL, &filters, &error);
}

static void compile(const char *text)
{
	if (try_compile(text) < 0)
		fail_msg("%s", error.message);
	call_filters_copy_tests(filters, tests);
}

static bool kernel_accepts(uint32_t event)
{
	return call_tests_accept(tests, call_filters_first_test(filters, event), &record.head, 1);
}

static bool passes(uint32_t event)
{
	return kernel_accepts(event) &&
	       call_filters_pass(filters,
				 &(struct sample){ events[event], .cpu = 1, .raw = call_record_raw(&record) },
				 &(struct sample_context){ 0 });
}

#define PICK(dice, list) (list)[dice_below(dice, ARRAY_LENGTH(list))]

static const int64_t values[] = { INT32_MIN + 1, -100, -2, -1, 0, 1, 2, 64, 65, INT32_MAX - 1 };
static const char *const comms[] = { "a", "ab", "abcdefg", "abcdefgh", "abcdefghi", "abcdefghijklmno" };

/* Writes a comparison for openat, and returns whether it holds for `record`. */
static bool comparison_make(uint64_t *dice, FILE *out, bool *has_string)
{
	static const char *const signs[] = { "==", "!=", "<", "<=", ">", ">=", "&" };
	const bool of_ret = dice_below(dice, 2);
	const int64_t left = of_ret ? record.head.ret : (int64_t)record.head.arguments[0],
		      right = PICK(dice, values);
	const bool results[] = { left == right, left != right, left<right, left <= right, left> right,
				 left >= right, left & right };
	const size_t sign = dice_below(dice, ARRAY_LENGTH(signs));
	const char *comm = PICK(dice, comms);

	switch (dice_below(dice, 8)) {
	case 0:
		*has_string = true;
		fputs("filename ~ \"/etc/*\"", out);
		return !(record.head.absent & 2) && record.data[1] == 'e';
	case 1:
		fprintf(out, "comm %s '%s'", signs[sign % 2], comm);
		return (strcmp(record.head.comm, comm) == 0) != sign % 2;
	case 2:
		fprintf(out, "comm ~ '%s%s*'", sign % 2 ? "!" : "", comm);
		return (strncmp(record.head.comm, comm, strlen(comm)) == 0) != sign % 2;
	default:
		fprintf(out, "%s %s %" PRId64, of_ret ? "ret" : "dfd", signs[sign], right);
		return results[sign] && !(of_ret && record.head.absent >> SYSCALL_FIELD_RET & 1);
	}
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
static bool filter_make(uint64_t *dice, FILE *out, int depth, bool *has_string)
{
	bool negated = dice_below(dice, 2), both = dice_below(dice, 2), first, second;

	if (!depth || !dice_below(dice, 4))
		return comparison_make(dice, out, has_string);
	fputs(negated ? "!(" : "(", out);
	first = filter_make(dice, out, depth - 1, has_string);
	fputs(both ? " && " : " || ", out);
	second = filter_make(dice, out, depth - 1, has_string);
	fputs(")", out);
	return (both ? first && second : first || second) != negated;
}

static void random_filters_hold_as_in_c(void **state)
{
	uint64_t dice = 13;

	(void)state;
	for (int round = 0; round < 5000; round++) {
		char text[2048];
		FILE *out = fmemopen(text, sizeof(text), "w");
		bool has_string = false, expected;

		record.data_size = 0;
		record.head = (struct syscall_record){ .ret = PICK(&dice, values) };
		record.head.arguments[0] = (uint64_t)PICK(&dice, values);
		record.head.absent =
			dice_below(&dice, 4) ? 0 : dice_roll(&dice) & (2 | 1 << SYSCALL_FIELD_RET);
		record.head.data[1] = call_record_add(&record, dice_below(&dice, 2) ? "/etc/x" : "/usr/x", 7);
		/* The kernel leaves the rest of an earlier name behind the NUL. */
		memset(record.head.comm, 'z', sizeof(record.head.comm));
		snprintf(record.head.comm, sizeof(record.head.comm), "%s", PICK(&dice, comms));
		expected = filter_make(&dice, out, 3, &has_string);
		fclose(out);
		compile(text);
		if (passes(OPENAT) != expected)
			fail_msg("round %d: %s", round, text);
		assert_int_equal(call_filters_are_exact(filters, OPENAT), !has_string);
	}
}

static void integers_are_tested_in_the_kernel_beside_a_string(void **state)
{
	(void)state;
	compile("filename.ustring ~ '/etc/*' && duration > 10ms");
	record = (struct call_record){ .head.duration = 10000000 };
	record.head.data[1] = call_record_add(&record, "/etc/x", 7);
	assert_false(kernel_accepts(OPENAT));
	record.head.duration++;
	assert_true(passes(OPENAT));
}

static void a_call_without_the_field_does_not_match(void **state)
{
	(void)state;
	record = (struct call_record){ .head = { .arguments = { 3 }, .ret = -1 } };
	compile("fd == 3");
	assert_true(passes(SENDTO));
	assert_int_equal(call_filters_first_test(filters, GETPID), SYSCALL_FILTER_REJECT);
	compile("fd == 4 || ret < 0");
	assert_true(passes(GETPID));
	compile("event != 'syscall:getpid' && cpu == 1 && common_pid == 0");
	assert_int_equal(call_filters_first_test(filters, GETPID), SYSCALL_FILTER_REJECT);
	assert_true(passes(MMAP));
	assert_true(call_filters_are_exact(filters, MMAP));
}

static void a_name_may_be_text_in_one_call_and_a_number_in_another(void **state)
{
	(void)state;
	record = (struct call_record){ .head.arguments = { [4] = 0x1000 } };
	record.head.data[4] = call_record_add(&record, "\1\0/s", 4);
	compile("addr == '/s'");
	assert_true(passes(SENDTO));
	assert_false(kernel_accepts(MMAP));
	compile("addr != 0");
	assert_true(passes(SENDTO) && call_filters_are_exact(filters, SENDTO));
	assert_false(kernel_accepts(MMAP));
}

static void strings_of_every_kind_can_be_tested(void **state)
{
	(void)state;
	record = (struct call_record){ .head.ret = -2 };
	record.head.data[0] = call_record_add(&record, "/a", 3);
	record.head.data[1] = call_record_add(&record, "ls\0-l", 6);
	compile("path == '/a'");
	assert_true(passes(UNLINK) && passes(EXECVE) && !passes(OPENAT));
	compile("argv == 'ls -l' && argv[1] == '-l' && !(argv[2] ~ '*') && names.ret == 'ENOENT'");
	assert_true(passes(EXECVE));
}

static void the_kernel_tests_the_bits_behind_a_name(void **state)
{
	static const struct {
		const char *text;
		bool holds, is_exact;
	} cases[] = {
		{ "ret == ENOENT", true, true },
		{ "names.ret != 'ENOENT'", false, true },
		{ "ret == EACCES", false, true },
		{ "flags & O_CREAT", true, true },
		{ "!(flags & O_CREAT)", false, true },
		{ "flags & O_RDONLY", true, true },
		{ "flags & O_WRONLY", false, true },
		{ "flags == O_CREAT|O_RDONLY", true, false },
		{ "flags == O_WRONLY|O_CREAT", false, false },
		{ "ret", true, true },
	};

	(void)state;
	record =
		(struct call_record){ .head = { .arguments = { [2] = O_RDONLY | O_CREAT }, .ret = -ENOENT } };
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		compile(cases[i].text);
		if (kernel_accepts(OPENAT) != cases[i].holds || passes(OPENAT) != cases[i].holds ||
		    call_filters_are_exact(filters, OPENAT) != cases[i].is_exact)
			fail_msg("%s", cases[i].text);
	}
}

/* proto/ knows these fields by their names, and the table of calls by their types. */
static void path_and_address_mean_the_first_field_of_their_type(void **state)
{
	const struct term path = { TERM_WORD, (char[]){ "path" } },
			  address = { TERM_WORD, (char[]){ "address" } };

	(void)state;
	for (size_t i = 0; i < call_count; i++) {
		struct traced_event *event = call_event_new(calls[i].name, 0);
		size_t paths = 0;

		for (size_t j = 0; j < plan_field_count(event->plan); j++) {
			const struct field *field = plan_field(event->plan, j);
			const bool is_path = !strcmp(field->info.c_type, "path") && !paths++;

			if (term_means_field(&path, event->name, field->info.name) != is_path ||
			    term_means_field(&address, event->name, field->info.name) !=
				    (field->form == FORM_ANY_ADDRESS))
				fail_msg("%s of %s", field->info.name, event->name);
		}
		event_destroy(event);
	}
}

static void mistakes_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "filenme ~ '*'", "did you mean \"filename\"?" },
		{ "ret = 1", "compare with \"==\"" },
		{ "ret == 'x'", "names such as \"EAGAIN\"" },
		{ "comm == 1", "compares text with a number" },
		{ "ret == ENOEN", "did you mean ENOENT?" },
		{ "flags & O_CRAET", "did you mean \"O_CREAT\"?" },
		{ "len == MANY", "no names" },
		{ "comm == nginx", "put text in quotes" },
		{ "dfd == 4294967196", "holds numbers from -2147483648 to 2147483647" },
		{ "comm == 'a-rather-long-program'", "write \"a-rather-long-p\"" },
		{ "duration > 10 ms", "expected one of" },
		{ "(ret < 0", "expected \")\"" },
		{ "", "a value is missing" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
		if (try_compile(cases[i][0]) == 0 || !strstr(error.message, cases[i][1]) ||
		    !strstr(error.message, "bad filter"))
			fail_msg("%s: %s", cases[i][0], error.message);
}

int main(void)
{
	const struct CMUnitTest all[] = {
		cmocka_unit_test(random_filters_hold_as_in_c),
		cmocka_unit_test(integers_are_tested_in_the_kernel_beside_a_string),
		cmocka_unit_test(a_call_without_the_field_does_not_match),
		cmocka_unit_test(a_name_may_be_text_in_one_call_and_a_number_in_another),
		cmocka_unit_test(strings_of_every_kind_can_be_tested),
		cmocka_unit_test(the_kernel_tests_the_bits_behind_a_name),
		cmocka_unit_test(path_and_address_mean_the_first_field_of_their_type),
		cmocka_unit_test(mistakes_are_named),
	};

	return cmocka_run_group_tests(all, events_load, events_free);
}
