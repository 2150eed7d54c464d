/* Samples: random ones through the test writer and back, and their optional fields as JSON. */
#include "decode/abi.h"
#include "stream/encode/encode.h"
#include "tests/support/dice.h"
#include "tests/support/record_writer.h"

#include <errno.h>
#include <json.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define ROUNDS 20000
#define ALL_FIELDS ((1U << 25) - 1)

static uint64_t noise[1024];

static struct bytes some(uint64_t *dice, size_t size)
{
	return (struct bytes){ (const unsigned char *)&noise[dice_below(dice, 512)], size };
}

static void roll(uint64_t *dice, struct perf_event_attr *attr, struct sample *sample, size_t *slack)
{
	const size_t branches = dice_below(dice, 4);

	*attr = (struct perf_event_attr){ .sample_type = dice_roll(dice) & ALL_FIELDS };
	attr->read_format = dice_below(dice, 32);
	attr->branch_sample_type = dice_roll(dice) & (PERF_SAMPLE_BRANCH_HW_INDEX | ABI_BRANCH_COUNTERS);
	attr->sample_regs_user = dice_any_size(dice);
	attr->sample_regs_intr = dice_any_size(dice);
	dice_fill(dice, sample, sizeof(*sample));
	sample->read.count = attr->read_format & PERF_FORMAT_GROUP ? dice_below(dice, 4) : 1;
	sample->read.entries = some(dice, 0);
	sample->callchain = some(dice, 8 * dice_below(dice, 5));
	sample->raw = some(dice, dice_below(dice, 40));
	sample->branches = some(dice, 24 * branches);
	sample->branch_counters =
		some(dice, attr->branch_sample_type & ABI_BRANCH_COUNTERS ? 8 * branches : 0);
	if (!(attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) || (!branches && dice_below(dice, 2)))
		sample->branch_hw_index = UINT64_MAX;
	sample->regs_user_abi = dice_below(dice, 3);
	sample->regs_user = some(
		dice, sample->regs_user_abi ? 8 * (size_t)__builtin_popcountll(attr->sample_regs_user) : 0);
	sample->regs_intr_abi = dice_below(dice, 3);
	sample->regs_intr = some(
		dice, sample->regs_intr_abi ? 8 * (size_t)__builtin_popcountll(attr->sample_regs_intr) : 0);
	sample->stack_user = some(dice, dice_below(dice, 2) * dice_below(dice, 30));
	*slack = -sample->stack_user.size % 8 + 8 * dice_below(dice, 2);
	sample->aux = some(dice, 8 * dice_below(dice, 4));
}

static void assert_bytes(uint64_t present, struct bytes got, struct bytes sent, size_t padding)
{
	assert_int_equal(got.size, present ? sent.size + padding : 0);
	if (present && sent.size)
		assert_memory_equal(got.data, sent.data, sent.size);
}

static void assert_read(uint64_t format, const struct read_values *got, const struct read_values *sent)
{
	assert_int_equal(got->enabled, format & PERF_FORMAT_TOTAL_TIME_ENABLED ? sent->enabled : 0);
	assert_int_equal(got->running, format & PERF_FORMAT_TOTAL_TIME_RUNNING ? sent->running : 0);
	assert_int_equal(got->count, sent->count);
	for (size_t i = 0; i < sent->count; i++) {
		const struct read_value value = read_values_at(got, i),
					*expected = (const struct read_value *)sent->entries.data + i;

		assert_int_equal(value.value, expected->value);
		assert_int_equal(value.id, format & PERF_FORMAT_ID ? expected->id : 0);
		assert_int_equal(value.lost, format & ABI_FORMAT_LOST ? expected->lost : 0);
	}
}

#define SAME(bits, member) assert_true(!(type & (bits)) || got->member == sent->member)

static void assert_same(const struct perf_event_attr *attr, const struct sample *got,
			const struct sample *sent)
{
	const uint64_t type = attr->sample_type;

	assert_int_equal(got->misc, sent->misc);
	assert_int_equal(got->pid, type & PERF_SAMPLE_TID ? sent->pid : -1);
	assert_int_equal(got->tid, type & PERF_SAMPLE_TID ? sent->tid : -1);
	assert_int_equal(got->cpu, type & PERF_SAMPLE_CPU ? sent->cpu : -1);
	assert_int_equal(got->time, type & PERF_SAMPLE_TIME ? sent->time : 0);
	SAME(PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER, id);
	SAME(PERF_SAMPLE_IP, ip);
	SAME(PERF_SAMPLE_ADDR, addr);
	SAME(PERF_SAMPLE_STREAM_ID, stream_id);
	SAME(PERF_SAMPLE_PERIOD, period);
	SAME(PERF_SAMPLE_BRANCH_STACK, branch_hw_index);
	SAME(PERF_SAMPLE_REGS_USER, regs_user_abi);
	SAME(PERF_SAMPLE_REGS_INTR, regs_intr_abi);
	SAME(PERF_SAMPLE_WEIGHT | ABI_SAMPLE_WEIGHT_STRUCT, weight);
	SAME(PERF_SAMPLE_DATA_SRC, data_src);
	SAME(PERF_SAMPLE_TRANSACTION, transaction);
	SAME(PERF_SAMPLE_PHYS_ADDR, phys_addr);
	SAME(PERF_SAMPLE_CGROUP, cgroup);
	SAME(ABI_SAMPLE_DATA_PAGE_SIZE, data_page_size);
	SAME(ABI_SAMPLE_CODE_PAGE_SIZE, code_page_size);
	if (type & PERF_SAMPLE_READ)
		assert_read(attr->read_format, &got->read, &sent->read);
	assert_bytes(type & PERF_SAMPLE_CALLCHAIN, got->callchain, sent->callchain, 0);
	assert_bytes(type & PERF_SAMPLE_RAW, got->raw, sent->raw, (12 - sent->raw.size % 8) % 8);
	assert_bytes(type & PERF_SAMPLE_BRANCH_STACK, got->branches, sent->branches, 0);
	assert_bytes(type & PERF_SAMPLE_BRANCH_STACK, got->branch_counters, sent->branch_counters, 0);
	assert_bytes(type & PERF_SAMPLE_REGS_USER, got->regs_user, sent->regs_user, 0);
	assert_bytes(type & PERF_SAMPLE_REGS_INTR, got->regs_intr, sent->regs_intr, 0);
	assert_bytes(type & PERF_SAMPLE_STACK_USER, got->stack_user, sent->stack_user, 0);
	assert_bytes(type & PERF_SAMPLE_AUX, got->aux, sent->aux, 0);
}

/* The members of its line. They are valid until the next call. */
static const char *encode(const struct perf_event_attr *attr, const struct sample *sent, size_t slack,
			  const char *arch)
{
	static char line[1 << 16];
	struct json json = { line, line + sizeof(line) - 2 };
	struct traced_event *event = event_create("e", 0, attr, NULL);
	struct encoder *encoder = encoder_new(UINT64_MAX);
	struct sample sample;

	assert_return_code(encoder_add_event(encoder, event), 0);
	assert_return_code(
		sample_decode(event, record_finish(record_write_sample(attr, sent, slack)), &sample), 0);
	encoder_set_arch(encoder, arch);
	encode_sample(encoder, &json, &sample, &(struct sample_context){ 0 });
	assert_false(json.full);
	strcpy(json.at, "}");
	line[0] = '{';
	encoder_free(encoder);
	event_destroy(event);
	return line;
}

static void any_mix_of_fields_comes_back_and_none_fits_into_less(void **state)
{
	uint64_t dice = 1;

	(void)state;
	dice_fill(&dice, noise, sizeof(noise));
	for (int round = 0; round < ROUNDS; round++) {
		struct perf_event_attr attr;
		struct perf_event_header *record;
		struct sample sent, got;
		struct traced_event *event;
		size_t slack;

		roll(&dice, &attr, &sent, &slack);
		event = event_create("e", 0, &attr, NULL);
		record = (struct perf_event_header *)record_finish(record_write_sample(&attr, &sent, slack));
		assert_int_equal(record->size % 8, 0);
		assert_return_code(sample_decode(event, record, &got), 0);
		/* With and without its index, an empty branch stack can leave a record that is whole either
		 * way. */
		if (sent.branches.size || !(attr.sample_type & PERF_SAMPLE_BRANCH_STACK) ||
		    !(attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX)) {
			assert_same(&attr, &got, &sent);
			record->size = (uint16_t)dice_below(&dice, record->size);
			assert_int_equal(sample_decode(event, record, &got), -EBADMSG);
		}
		if (attr.sample_type & PERF_SAMPLE_TIME)
			assert_int_equal(((uint64_t *)record)[event->sample_time_offset / 8], sent.time);
		event_destroy(event);
		if (round % 40 == 0) {
			struct json_object *line = json_tokener_parse(encode(&attr, &sent, slack, "arm64"));

			assert_non_null(line);
			json_object_put(line);
		}
	}
}

static void an_empty_branch_stack_may_lack_its_index(void **state)
{
	const struct perf_event_attr attr = { .sample_type = PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_WEIGHT,
					      .branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX };

	(void)state;
	assert_string_equal(encode(&attr, &(struct sample){ .branch_hw_index = 3, .weight = 7 }, 0, NULL),
			    "{\"event\":\"e\",\"weight\":7,\"branches\":[],\"branch_hw_index\":3}");
	assert_string_equal(
		encode(&attr, &(struct sample){ .branch_hw_index = UINT64_MAX, .weight = 7 }, 0, NULL),
		"{\"event\":\"e\",\"weight\":7,\"branches\":[]}");
}

static void a_count_that_overflows_is_malformed(void **state)
{
	struct traced_event *event =
		event_create("e", 0, &(struct perf_event_attr){ .sample_type = PERF_SAMPLE_CALLCHAIN }, NULL);
	struct record_writer *writer = record_begin(PERF_RECORD_SAMPLE, 0);
	struct sample sample;

	(void)state;
	record_put_u64(writer, (1ULL << 61) + 1);
	record_put_u64(writer, 0);
	assert_int_equal(sample_decode(event, record_finish(writer), &sample), -EBADMSG);
	event_destroy(event);
}

#define BYTES(value) ((struct bytes){ (const unsigned char *)&(value), sizeof(value) })

static void bit_fields_are_taken_apart_as_the_header_lays_them_out(void **state)
{
	const struct perf_branch_entry branch = {
		.from = 16, .to = 32, .mispred = 1, .in_tx = 1, .cycles = 65535, .type = PERF_BR_IND_CALL
	};
	const struct perf_event_attr attr = { .sample_type = PERF_SAMPLE_BRANCH_STACK |
							     ABI_SAMPLE_WEIGHT_STRUCT | PERF_SAMPLE_DATA_SRC |
							     PERF_SAMPLE_TRANSACTION };
	const struct sample sample = {
		.branches = BYTES(branch),
		.weight = 0x0003000200000001,
		.data_src = PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT) | PERF_MEM_S(LVL, L3) |
			    PERF_MEM_S(LVLNUM, L3) | PERF_MEM_S(REMOTE, REMOTE) | PERF_MEM_S(SNOOP, HITM) |
			    PERF_MEM_S(SNOOPX, FWD) | PERF_MEM_S(LOCK, LOCKED) | PERF_MEM_S(TLB, MISS) |
			    PERF_MEM_S(TLB, WK),
		.transaction = PERF_TXN_TRANSACTION | PERF_TXN_CONFLICT | 9ULL << PERF_TXN_ABORT_SHIFT,
	};

	(void)state;
	assert_string_equal(
		strstr(encode(&attr, &sample, 0, NULL), "\"op\""),
		"\"op\":[\"load\"],\"level\":[\"hit\",\"L3\"],\"place\":\"L3\",\"remote\":true,"
		"\"snoop\":[\"hit_modified\",\"forward\"],\"locked\":true,\"tlb\":[\"miss\",\"walker\"]},"
		"\"transaction\":{\"value\":\"0x900000022\",\"flags\":[\"transaction\",\"conflict\"],\"abort_code\":9},"
		"\"branches\":[{\"from\":\"0x10\",\"to\":\"0x20\",\"mispredicted\":true,\"in_tx\":true,"
		"\"cycles\":65535,\"kind\":\"ind_call\"}]}");
	assert_non_null(strstr(encode(&attr, &sample, 0, NULL), "\"weight\":1,\"weight2\":2,\"weight3\":3,"));
}

static void registers_have_the_names_of_their_architecture(void **state)
{
	const uint64_t values[] = { 1, 2 };
	const struct perf_event_attr attr = { .sample_type = PERF_SAMPLE_REGS_USER,
					      .sample_regs_user = 1 | 1 << 14 };
	const struct sample sample = { .regs_user_abi = PERF_SAMPLE_REGS_ABI_32, .regs_user = BYTES(values) };

	(void)state;
	assert_non_null(
		strstr(encode(&attr, &sample, 0, "i686"), "{\"abi\":32,\"ax\":\"0x1\",\"fs\":\"0x2\"}"));
	assert_non_null(strstr(encode(&attr, &sample, 0, "aarch64"), "\"x0\":\"0x1\",\"x14\":\"0x2\""));
	assert_non_null(strstr(encode(&attr, &sample, 0, "armv7l"), "\"r0\":\"0x1\",\"lr\":\"0x2\""));
	assert_non_null(strstr(encode(&attr, &sample, 0, "riscv64"), "\"reg0\":\"0x1\",\"reg14\":\"0x2\""));
}

static void a_period_is_shown_where_it_weighs_the_sample(void **state)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					.sample_type = PERF_SAMPLE_PERIOD,
					.sample_period = 1 };
	const struct sample sample = { .period = 77 };

	(void)state;
	assert_string_equal(encode(&attr, &(struct sample){ .period = 1 }, 0, NULL), "{\"event\":\"e\"}");
	assert_string_equal(encode(&attr, &sample, 0, NULL), "{\"event\":\"e\",\"period\":77}");
	attr.freq = 1;
	assert_string_equal(encode(&attr, &sample, 0, NULL), "{\"event\":\"e\",\"period\":77}");
	attr = (struct perf_event_attr){ .type = PERF_TYPE_TRACEPOINT, .sample_period = 10 };
	assert_string_equal(encode(&attr, &sample, 0, NULL), "{\"event\":\"e\",\"period\":10}");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_mix_of_fields_comes_back_and_none_fits_into_less),
		cmocka_unit_test(an_empty_branch_stack_may_lack_its_index),
		cmocka_unit_test(a_count_that_overflows_is_malformed),
		cmocka_unit_test(bit_fields_are_taken_apart_as_the_header_lays_them_out),
		cmocka_unit_test(registers_have_the_names_of_their_architecture),
		cmocka_unit_test(a_period_is_shown_where_it_weighs_the_sample),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
