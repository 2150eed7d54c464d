/* Kernel addresses in places that no event of a test machine fills: each is shown, and then hidden. */
#include "decode/tracepoint/plan.h"
#include "stacks/frame.h"
#include "stream/encode/encode.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define ADDRESS 0xffff888012345678
#define BYTES(array) ((struct bytes){ (const void *)(array), sizeof(array) })

static char line[1 << 14];

/* Gives the line of a record or else of a sample. `field` is a declaration of all the raw data, or NULL. */
static const char *encode(bool hide, const char *field, uint64_t fields, struct sample sample,
			  const struct record *record, const struct stack *stack)
{
	struct perf_event_attr attr = { .sample_type = fields, .sample_regs_intr = 1 };
	struct json json = { line, line + sizeof(line) - 1 };
	struct encoder *encoder = encoder_new(UINT64_MAX);
	struct traced_event *event;
	struct plan *plan = NULL;

	if (field) {
		int size =
			snprintf(line, sizeof(line),
				 "name: e\nID: 7\nformat:\n\tfield:%s;\toffset:0;\tsize:%zu;\tsigned:%d;\n\n"
				 "print fmt: \"%%s\", __print_flags(REC->x, \"|\", { 8, \"EIGHT\" })\n",
				 field, sample.raw.size, field[0] == 's' && field[1] == '6');

		assert_return_code(plan_compile("system", line, (size_t)size, NULL, &plan), 0);
	}
	if (hide)
		encoder_hide_kernel_addresses(encoder);
	if (hide && plan)
		plan_hide_kernel_addresses(plan);
	sample.event = event = event_create("e", 0, &attr, plan);
	assert_return_code(encoder_add_event(encoder, event), 0);
	if (record)
		encode_record(encoder, &json, record, &(struct sample_context){ 0 });
	else
		encode_sample(encoder, &json, &sample, &(struct sample_context){ .stack = stack });
	assert_false(json.full);
	*json.at = '\0';
	encoder_free(encoder);
	event_destroy(event);
	return line;
}

static bool field_is_shown(const char *field, struct bytes raw)
{
	assert_non_null(strstr(encode(false, field, 0, (struct sample){ .raw = raw }, NULL, NULL), "\"x\":"));
	encode(true, field, 0, (struct sample){ .raw = raw }, NULL, NULL);
	return strstr(line, "\"x\":") || strstr(line, "fields.x");
}

static void a_field_of_any_type_is_left_out_where_it_holds_an_address(void **state)
{
	const uint64_t word[] = { ADDRESS }, words[] = { 1, ADDRESS };

	(void)state;
	assert_false(field_is_shown("void * x", BYTES(word)));
	assert_false(field_is_shown("unsigned long x", BYTES(word)));
	assert_false(field_is_shown("s64 x", BYTES(word)));
	assert_false(field_is_shown("unsigned long x[2]", BYTES(words)));
	assert_false(field_is_shown("struct pair x", BYTES(words)));
	assert_false(field_is_shown("char x[24]", BYTES("\xff at ffff888012345678 .")));
	assert_false(field_is_shown("char x[19]", BYTES("0xff11000012345678")));
}

static void other_values_stay(void **state)
{
	const int64_t error[] = { -4095 }, user[] = { 0x7ffc12345678 };
	const int32_t pair[] = { 5, -1 };

	(void)state;
	assert_true(field_is_shown("s64 x", BYTES(error)));
	assert_non_null(strstr(line, "\"x\":-4095"));
	assert_true(field_is_shown("void * x", BYTES(user)));
	assert_non_null(strstr(line, "\"x\":\"0x7ffc12345678\""));
	assert_true(field_is_shown("int x[2]", BYTES(pair)));
	assert_true(field_is_shown("char x[24]", BYTES("libc-ff11000012345678.a")));
}

static void assert_hidden(const char *text, uint64_t fields, struct sample sample,
			  const struct record *record, const struct stack *stack)
{
	assert_non_null(strstr(encode(false, NULL, fields, sample, record, stack), text));
	assert_null(strstr(encode(true, NULL, fields, sample, record, stack), text));
}

static void no_part_of_a_sample_shows_one(void **state)
{
	const uint64_t word[] = { ADDRESS }, half[] = { 0x12345678 }, branch[] = { ADDRESS, ADDRESS, 0 };
	const struct frame frames[] = { { 0x1000 },
					{ 0x12345678 },
					{ ADDRESS, .dso = "[kernel]", .dso_size = 8 } };
	const struct sample sample = { .misc = PERF_RECORD_MISC_KERNEL,
				       .ip = ADDRESS,
				       .addr = ADDRESS,
				       .phys_addr = 0x12345678,
				       .raw = BYTES(word),
				       .callchain = BYTES(word),
				       .branches = BYTES(branch),
				       .regs_intr = BYTES(half) };
	const uint64_t fields[] = { PERF_SAMPLE_IP,	   PERF_SAMPLE_ADDR,	     PERF_SAMPLE_PHYS_ADDR,
				    PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_BRANCH_STACK, PERF_SAMPLE_REGS_INTR };

	(void)state;
	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		assert_hidden("12345678", fields[i], sample, NULL, NULL);
	assert_hidden("78563412", PERF_SAMPLE_RAW, sample, NULL, NULL);
	assert_hidden("12345678", 0, sample, NULL, &(struct stack){ frames, 3 });
	assert_non_null(strstr(line, "0x1000"));
}

static void no_record_shows_one(void **state)
{
	const unsigned char code[] = { 0x12, 0x34, 0x56, 0x78 };
	const struct record records[] = {
		{ .type = PERF_RECORD_MMAP, .mmap = { .address = ADDRESS, .path = "[module]" } },
		{ .type = PERF_RECORD_KSYMBOL, .ksymbol = { .address = ADDRESS, .name = "bpf_prog" } },
		{ .type = PERF_RECORD_TEXT_POKE, .text_poke = { ADDRESS, BYTES(code), BYTES(code) } },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(records) / sizeof(*records); i++)
		assert_hidden("12345678", 0, (struct sample){ 0 }, &records[i], NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_field_of_any_type_is_left_out_where_it_holds_an_address),
		cmocka_unit_test(other_values_stay),
		cmocka_unit_test(no_part_of_a_sample_shows_one),
		cmocka_unit_test(no_record_shows_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
