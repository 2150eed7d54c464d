/* The live path of a hardware trace, from opening its events to its lines, on simulated rings and AUX areas.
 */
#include "base/clock.h"
#include "durable/durable.h"
#include "enrich/tasks.h"
#include "pipeline/producer.h"
#include "producer/hwtrace/perf_clock.h"
#include "producer/hwtrace/switch_log.h"
#include "proto/spec.h"
#include "stacks/stacks.h"
#include "stream/encode/encode.h"
#include "tests/support/simulated_aux.h"

#include <json.h>

#define CPUS 2
/* The events that trace the first thread on each CPU. One for the switches follows each. */
#define ON(cpu) (&fakes[2 * (cpu)])

static struct spec spec;
static struct spec_event spec_event;
static struct event_def defs[2];
static struct traced_event *events[2];
static struct producer_plan plan;
static struct producer *aux;
static struct pipeline pipeline;
static struct durable *durable;
static struct error refusal;
static FILE *written;
static struct json_object *lines;

/* A turn of one thread on one CPU, whose trace is still to be sent. Its times stand still, within the turn.
 */
static void run_toy(struct fake_event *fake, int32_t tid, size_t bytes)
{
	const size_t end = toy.writer.size + bytes;
	const uint64_t now = counter();

	put_switch(fake, tid, false);
	toy.writer.tsc = now;
	toy_begin(&toy);
	for (; toy.writer.size < end; toy_lap(&toy))
		toy.writer.tsc = now - 1;
	toy_end(&toy);
	put_switch(fake, tid, true);
}

/* The toy's code lies in this program's own file. */
static void map_toy(void)
{
	char *path = realpath("/proc/self/exe", NULL);
	struct record record = { .type = PERF_RECORD_MMAP, .misc = PERF_RECORD_MISC_USER, .time = 1 };
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t size = (size_t)lseek(fd, 0, SEEK_END);
	const char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	record.mmap.pid = record.mmap.tid = PID;
	record.mmap.address = TOY;
	record.mmap.length = sizeof(toy_code);
	record.mmap.offset = (uint64_t)((const char *)memmem(file, size, toy_code, sizeof(toy_code)) - file);
	record.mmap.path = path;
	stacks_record(pipeline.stacks, &record);
	munmap((void *)file, size);
	close(fd);
	free(path);
}

static int set_up(void **state)
{
	(void)state;
	spec_event = (struct spec_event){ 0 };
	spec = (struct spec){ .events = &spec_event, .event_count = 1, .aux_bytes = (uint64_t)getpagesize() };
	defs[0] = (struct event_def){ "intel_pt//u", .kind = EVENT_AUX, .leader = -1 };
	defs[0].attr = (struct perf_event_attr){
		.type = 8, .config = 1 << 10, .sample_type = SAMPLING_BASE, .sample_id_all = 1
	};
	defs[1] = (struct event_def){ "cycles", .kind = EVENT_HARDWARE, .attr = defs[0].attr };
	plan = (struct producer_plan){ 1, &spec, defs, events, 1 };
	written = tmpfile();
	assert_return_code(durable_attach(-1, durable_file_size(tasks_durable_size()), &durable), 0);
	pipeline = (struct pipeline){ output_new_file(fileno(written)), tasks_new(durable, TASKS_RECORDED),
				      encoder_new(0) };
	for (uint32_t i = 0; i < 2; i++)
		encoder_add_event(pipeline.encoder,
				  events[i] = event_create(defs[i].name, i, &defs[i].attr, NULL));
	assert_return_code(stacks_new(NULL, &(struct stacks_replay){ "x86_64" }, &pipeline.stacks), 0);
	map_toy();
	toy.sync_period = 200;
	clock_is_withheld = false;
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	if (aux)
		aux->ops->free(aux);
	for (; fake_count; fake_count--) {
		munmap(fakes[fake_count - 1].page, file_size(&fakes[fake_count - 1].request));
		close(fakes[fake_count - 1].item.fd);
	}
	stacks_free(pipeline.stacks);
	encoder_free(pipeline.encoder);
	tasks_free(pipeline.tasks);
	output_free(pipeline.output);
	durable_free(durable);
	event_destroy(events[0]);
	event_destroy(events[1]);
	fclose(written);
	json_object_put(lines);
	toy_clear(&toy);
	toy_sent = 0;
	lines = NULL;
	aux = NULL;
	return 0;
}

static int open_thread(int32_t tid)
{
	const struct cpu_set cpus = { { (1 << CPUS) - 1 } };

	counter();
	if (!aux && hwtrace_producer.create(&plan, &aux, &refusal) < 0)
		return -1;
	return aux->ops->open(aux, &(struct producer_target){ tid, -1, true }, &cpus, true, &refusal);
}

static void drain(uint64_t until)
{
	while (aux->ops->drain(aux, &pipeline, until))
		;
}

/* The lines of one type. They are valid until the next call. */
static size_t read_lines(const char *type)
{
	char *text = NULL;
	size_t room = 0;

	assert_return_code(output_flush(pipeline.output), 0);
	json_object_put(lines);
	lines = json_object_new_array();
	for (rewind(written); getline(&text, &room, written) > 0;) {
		struct json_object *line = json_tokener_parse(text);

		assert_non_null(line);
		if (!strcmp(json_object_get_string(json_object_object_get(line, "type")), type))
			json_object_array_add(lines, line);
		else
			json_object_put(line);
	}
	free(text);
	return json_object_array_length(lines);
}

static const char *text_at(size_t line, const char *key)
{
	return json_object_get_string(json_object_object_get(json_object_array_get_idx(lines, line), key))
		       ?: "";
}

static uint64_t number_at(size_t line, const char *key)
{
	return strtoull(text_at(line, key), NULL, 0);
}

static void assert_branches(size_t first_line, size_t first_logged, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(number_at(first_line + i, "from"), toy.branches[first_logged + i].from);
		assert_int_equal(number_at(first_line + i, "to"), toy.branches[first_logged + i].to);
	}
}

static void a_stream_is_whole_across_wraps_at_every_position(void **state)
{
	(void)state;
	assert_int_equal(open_thread(PID), 1);
	run_toy(ON(0), PID, 20 * spec.aux_bytes);
	for (uint64_t dice = 1; toy_sent < toy.writer.size; drain(clock_now()))
		put_trace(ON(0), dice_below(&dice, 2) ? dice_below(&dice, 9)
						      : dice_below(&dice, spec.aux_bytes / 2));
	assert_int_equal(read_lines("lost"), 0);
	assert_int_equal(read_lines("branch"), toy.count);
	assert_branches(0, 0, toy.count);
	assert_int_equal(ON(0)->page->aux_tail, toy.writer.size);
}

static void branches_have_their_thread_and_cpu_and_a_monotonic_time(void **state)
{
	uint64_t times[5];
	size_t ends[5] = { 0 };

	(void)state;
	assert_int_equal(open_thread(PID), 1);
	for (size_t turn = 0; turn < 4; turn++) {
		/* A reading of the clocks on either side bounds the conversion's error. */
		drain(1);
		times[turn] = clock_now();
		run_toy(ON(turn / 3), PID + (int32_t)turn % 2, 100);
		put_trace(ON(turn / 3), SIZE_MAX);
		ends[turn + 1] = toy.count;
	}
	drain(1);
	times[4] = clock_now();
	assert_int_equal(read_lines("branch"), 0);
	drain(UINT64_MAX);
	assert_int_equal(read_lines("branch"), toy.count);
	for (size_t line = 0, turn = 0; line < toy.count; line++) {
		turn += line == ends[turn + 1];
		assert_int_equal(number_at(line, "tid"), PID + turn % 2);
		assert_int_equal(number_at(line, "cpu"), turn / 3);
		assert_in_range(number_at(line, "ts"), times[0] - NS_PER_MS, times[4] + NS_PER_MS);
	}
}

static void a_full_area_is_reported_and_the_event_enabled_again(void **state)
{
	size_t before, after, count;

	(void)state;
	assert_int_equal(open_thread(PID), 1);
	run_toy(ON(0), PID, 2 * spec.aux_bytes);
	put_trace(ON(0), SIZE_MAX);
	assert_false(ON(0)->enabled);
	drain(clock_now());
	assert_true(ON(0)->enabled);
	before = read_lines("branch");
	after = toy.count;
	run_toy(ON(0), PID, 500);
	put_trace(ON(0), SIZE_MAX);
	drain(UINT64_MAX);
	assert_int_equal(read_lines("lost"), 1);
	assert_string_equal(text_at(0, "where"), "kernel");
	count = read_lines("branch");
	assert_in_range(before, after / 3, after * 2 / 3);
	assert_int_equal(count, before + toy.count - after);
	assert_branches(0, 0, before);
	assert_branches(before, after, count - before);
}

static void a_paused_trace_stays_off_after_a_truncation(void **state)
{
	(void)state;
	assert_int_equal(open_thread(PID), 1);
	run_toy(ON(0), PID, 2 * spec.aux_bytes);
	put_trace(ON(0), SIZE_MAX);
	aux->ops->enable(aux, false);
	drain(clock_now());
	assert_false(ON(0)->enabled || ON(1)->enabled);
	aux->ops->enable(aux, true);
	assert_true(ON(0)->enabled && ON(1)->enabled);
}

static void one_call_does_a_bounded_share(void **state)
{
	(void)state;
	spec.aux_bytes = 1 << 20;
	assert_int_equal(open_thread(PID), 1);
	run_toy(ON(0), PID, 100000);
	put_trace(ON(0), SIZE_MAX);
	assert_true(aux->ops->drain(aux, &pipeline, UINT64_MAX));
	assert_in_range(read_lines("branch"), 1000, MIN(toy.count / 2, 5000));
}

static void a_snapshot_holds_the_latest_branches(void **state)
{
	const size_t bytes = (size_t)*state ? 3 * spec.aux_bytes + 777 : 1000;
	struct producer_snapshot *snapshot;
	size_t count;

	spec.recorder = true;
	assert_int_equal(open_thread(PID), 1);
	run_toy(ON(1), PID, bytes);
	put_trace(ON(1), SIZE_MAX);
	drain(clock_now());
	assert_int_equal(read_lines("branch"), 0);
	snapshot = aux->ops->snapshot(aux, 0, UINT64_MAX);
	assert_true(ON(0)->enabled && ON(1)->enabled);
	while (snapshot->write(snapshot, &pipeline, UINT64_MAX))
		;
	assert_int_equal(read_lines("lost"), 0);
	count = read_lines("branch");
	assert_in_range(count, *state ? toy.count / 4 : toy.count, *state ? toy.count / 2 : toy.count);
	assert_branches(0, toy.count - count, count);

	assert_int_equal(snapshot->rewind(snapshot, 0), 0);
	while (snapshot->write(snapshot, &pipeline, UINT64_MAX))
		;
	assert_int_equal(read_lines("branch"), 2 * count);
	assert_int_equal(snapshot->rewind(snapshot, UINT64_MAX), 0);
	while (snapshot->write(snapshot, &pipeline, UINT64_MAX))
		;
	assert_int_equal(read_lines("branch"), 2 * count);
	snapshot->free(snapshot);
}

static void a_new_worker_goes_on_and_says_that_it_restarted(void **state)
{
	size_t before;

	(void)state;
	assert_int_equal(open_thread(PID), 1);
	run_toy(ON(0), PID, 500);
	put_trace(ON(0), SIZE_MAX);
	drain(1);
	aux->ops->free(aux);
	assert_return_code(hwtrace_producer.create(&plan, &aux, &refusal), 0);
	for (size_t i = 0; i < fake_count; i++) {
		struct keeper_item item = fakes[i].item;

		item.fd = fakes[i].given_fd = dup(item.fd);
		assert_return_code(aux->ops->adopt(aux, &item), 0);
	}
	before = toy.count;
	run_toy(ON(0), PID, 500);
	put_trace(ON(0), SIZE_MAX);
	drain(UINT64_MAX);
	assert_int_equal(read_lines("lost"), 1);
	assert_string_equal(text_at(0, "where"), "restart");
	assert_int_equal(read_lines("branch"), toy.count - before);
	assert_branches(0, before, toy.count - before);
}

static void a_cpu_that_is_opened_anew_begins_a_new_trace(void **state)
{
	const struct cpu_set cpus = { { (1 << CPUS) - 1 } };
	size_t before, logged;

	(void)state;
	assert_int_equal(open_thread(PID), 1);
	run_toy(ON(0), PID, 500);
	put_trace(ON(0), 333);
	drain(clock_now());
	before = read_lines("branch");
	aux->ops->close(aux, &cpus);
	assert_true(ON(0)->released && ON(1)->released && !aux->ops->descriptors(aux));
	assert_int_equal(open_thread(PID), 1);
	toy_sent = toy.writer.size;
	logged = toy.count;
	run_toy(ON(CPUS), PID, 500);
	put_trace(ON(CPUS), SIZE_MAX);
	drain(UINT64_MAX);
	assert_int_equal(read_lines("branch"), before + toy.count - logged);
	assert_branches(before, logged, toy.count - logged);
}

static void threads_share_an_area_and_a_group_brings_its_samples(void **state)
{
	uint64_t before;

	(void)state;
	plan.count = 2;
	assert_int_equal(open_thread(PID), 1);
	assert_int_equal(open_thread(PID + 1), 1);
	assert_int_equal(fake_count, 2 * 3 * CPUS);
	for (size_t i = 0; i < fake_count; i++) {
		const struct keeper_event *request = &fakes[i].request;
		const struct fake_event *owner = &fakes[3 * request->cpu];

		assert_int_equal(request->aux_bytes, &fakes[i] == owner ? spec.aux_bytes : 0);
		assert_int_equal(fakes[i].output_fd, &fakes[i] == owner ? 0 : owner->given_fd);
		assert_int_equal(request->group_handle, i % 3 == 1 ? fakes[i - 1].item.handle : 0);
		assert_false(request->attr.use_clockid);
		assert_true(i % 3 || request->attr.exclude_kernel);
		assert_int_equal(request->attr.context_switch && !request->attr.disabled, i % 3 == 2);
	}
	before = clock_now();
	put_record(ON(0), record_write_sample(&defs[1].attr,
					      &(struct sample){ .pid = PID,
								.tid = PID,
								.time = counter(),
								.id = fakes[1].item.handle },
					      0));
	drain(UINT64_MAX);
	assert_int_equal(read_lines("sample"), 1);
	assert_string_equal(text_at(0, "event"), "cycles");
	assert_in_range(number_at(0, "ts"), before - NS_PER_MS, clock_now() + NS_PER_MS);
}

static void another_kind_of_trace_is_passed_on_as_it_is(void **state)
{
	(void)state;
	strcpy(defs[0].name, "arm_spe_0//");
	assert_int_equal(open_thread(PID), 1);
	assert_true(ON(0)->request.attr.use_clockid);
	toy_begin(&toy);
	put_trace(ON(0), 4);
	drain(UINT64_MAX);
	assert_int_equal(read_lines("aux"), 1);
	assert_string_equal(text_at(0, "trace"), "arm_spe_0");
	assert_string_equal(text_at(0, "data"), "02820282");
}

static void a_filter_names_a_function_a_file_or_a_range(void **state)
{
	uint64_t offset, size;
	unsigned char *code;
	char rest[128], *end;
	int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

	(void)state;
	spec_event.filter =
		"filter keeper_release @ /proc/self/exe, tracestop *@/proc/self/exe stop 0x10 / 32 @/bin/sh";
	assert_int_equal(open_thread(PID), 1);
	assert_memory_equal(ON(0)->request.filter, "filter ", 7);
	offset = strtoull(ON(0)->request.filter + 7, &end, 0);
	size = strtoull(end + 1, &end, 0);
	code = malloc(size);
	assert_true(size > 0 && pread(fd, code, size, (off_t)offset) == (ssize_t)size);
	assert_memory_equal(code, (const void *)keeper_release, size);
	snprintf(rest, sizeof(rest), "@/proc/self/exe,stop 0/%#lx@/proc/self/exe,stop 0x10/0x20@/bin/sh",
		 (long)lseek(fd, 0, SEEK_END));
	assert_string_equal(end, rest);
	free(code);
	close(fd);
}

static void the_time_before_a_thread_comes_in_is_its_own(void **state)
{
	static const struct {
		uint64_t time;
		int32_t tid, next; /* 0 on the way in */
	} switches[] = { { 100, 1, 9 }, { 200, 2 }, { 300, 2, -1 } };
	struct switch_log *running = switch_log_new(8);
	struct record record = { .type = PERF_RECORD_SWITCH_CPU_WIDE };
	int32_t pid, tid;

	(void)state;
	for (size_t i = 0; i < 3; i++) {
		record.time = switches[i].time;
		record.tid = switches[i].tid;
		record.context_switch.out = switches[i].next != 0;
		record.context_switch.other_tid = switches[i].next;
		switch_log_record(running, &record);
	}
	assert_true(switch_log_find(running, 0, 50, &pid, &tid) == SWITCH_LOG_KNOWN && tid == 1);
	assert_true(switch_log_find(running, 0, 199, &pid, &tid) == SWITCH_LOG_KNOWN && tid == 2);
	assert_int_equal(switch_log_find(running, 0, 301, &pid, &tid), SWITCH_LOG_NOT_YET);
	record.context_switch.out = false;
	for (record.time = 400; record.time < 500; record.time++, record.tid++)
		switch_log_record(running, &record);
	assert_int_equal(switch_log_find(running, 0, 199, &pid, &tid), SWITCH_LOG_UNKNOWN);
	assert_true(switch_log_find(running, 0, 495, &pid, &tid) == SWITCH_LOG_KNOWN && tid == 97);
	switch_log_free(running);
}

static void assert_refused(const char *cause)
{
	assert_int_equal(open_thread(PID), -1);
	assert_non_null(strstr(refusal.message, cause));
	if (aux)
		aux->ops->free(aux);
	aux = NULL;
}

static void what_cannot_be_decoded_is_refused_with_its_cause(void **state)
{
	(void)state;
	spec_event.filter = "main";
	assert_refused("cannot read the address filter \"main\"");
	spec_event.filter = "filter mian @ /proc/self/exe";
	assert_refused("did you mean \"main\"");
	spec_event.filter = "filter * @ /no/such/file";
	assert_refused("/no/such/file: No such file");
	spec_event.filter = "start 16@/proc/self/exe";
	assert_refused("refused the filter \"start 0x10@/proc/self/exe\"");
	spec_event.filter = NULL;
	clock_is_withheld = true;
	assert_refused("time stamp counter");
	defs[0].attr.config = 0;
	assert_refused("tsc=0");
	defs[0].chose_mode = true;
	assert_refused("would trace the kernel");
}

static void the_clock_follows_a_slew(void **state)
{
	static struct perf_clock clock;
	uint64_t monotonic = 500;

	(void)state;
	/* Level at first and 400 ppm fast from the 600th second on, for longer than all readings are kept. */
	for (uint64_t ms = 0; ms < 1200000; ms += 20, monotonic += 20 * NS_PER_MS + (ms > 600000 ? 8000 : 0))
		perf_clock_add(&clock, (struct perf_clock_reading){ (1000 + ms) * NS_PER_MS, monotonic });
	assert_int_equal(perf_clock_to_monotonic(&clock, 1000 * NS_PER_MS - 100), 400);
	assert_in_range(perf_clock_to_monotonic(&clock, 101 * NS_PER_SECOND), 100 * NS_PER_SECOND + 499,
			100 * NS_PER_SECOND + 501);
	assert_in_range(perf_clock_to_monotonic(&clock, 1101 * NS_PER_SECOND) - 1100200 * NS_PER_MS, 499,
			501);
}

static void only_a_new_thread_may_have_a_trace_already(void **state)
{
	const struct producer_target child = { TRACED_THREAD, -1, true, .may_have_copies = true };
	size_t descriptors;

	(void)state;
	assert_int_equal(open_thread(TRACED_THREAD - 1), 1);
	descriptors = aux->ops->descriptors(aux);
	assert_int_equal(aux->ops->open(aux, &child, &(struct cpu_set){ { 1 } }, true, &refusal), 1);
	/* It gets only the event that records its switches. */
	assert_int_equal(aux->ops->descriptors(aux), descriptors + 1);
	assert_int_equal(open_thread(TRACED_THREAD), -1);
	drain(UINT64_MAX);
	assert_int_equal(read_lines("lost"), 0);
}

static void a_thread_that_may_have_inherited_part_of_a_group_is_a_loss(void **state)
{
	const struct producer_target child = { TRACED_THREAD, -1, true, .may_have_copies = true };

	(void)state;
	plan.count = 2;
	assert_int_equal(open_thread(TRACED_THREAD - 1), 1);
	drain(clock_now());
	assert_int_equal(read_lines("lost"), 0);
	assert_int_equal(aux->ops->open(aux, &child, &(struct cpu_set){ { 3 } }, true, &refusal), 1);
	drain(clock_now());
	drain(UINT64_MAX);
	assert_int_equal(read_lines("lost"), 1);
	assert_string_equal(text_at(0, "where"), "target");
	assert_non_null(strstr(text_at(0, "reason"), "group"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_stream_is_whole_across_wraps_at_every_position),
		TEST(branches_have_their_thread_and_cpu_and_a_monotonic_time),
		TEST(a_full_area_is_reported_and_the_event_enabled_again),
		TEST(a_paused_trace_stays_off_after_a_truncation),
		TEST(one_call_does_a_bounded_share),
		TEST(a_snapshot_holds_the_latest_branches),
		cmocka_unit_test_prestate_setup_teardown(a_snapshot_holds_the_latest_branches, set_up,
							 tear_down, "wrapped"),
		TEST(a_new_worker_goes_on_and_says_that_it_restarted),
		TEST(a_cpu_that_is_opened_anew_begins_a_new_trace),
		TEST(threads_share_an_area_and_a_group_brings_its_samples),
		TEST(a_thread_that_may_have_inherited_part_of_a_group_is_a_loss),
		TEST(only_a_new_thread_may_have_a_trace_already),
		TEST(another_kind_of_trace_is_passed_on_as_it_is),
		TEST(a_filter_names_a_function_a_file_or_a_range),
		cmocka_unit_test(the_time_before_a_thread_comes_in_is_its_own),
		TEST(what_cannot_be_decoded_is_refused_with_its_cause),
		cmocka_unit_test(the_clock_follows_a_slew),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
