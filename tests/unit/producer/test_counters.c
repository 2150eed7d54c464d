/* Pipes stand in for events, since no test can make the kernel multiplex on cue. */
#include "durable/durable.h"
#include "producer/perf/counters.h"
#include "proto/spec.h"
#include "stream/encode/encode.h"
#include "stream/output.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <setjmp.h>
#include <stdarg.h>

#include <stdlib.h>

#include <cmocka.h>

static struct durable *durable;
static struct counters *counters;
static int memory_fd;

static bool claims_all(const struct event_def *def)
{
	(void)def;
	return true;
}

static void worker_start(struct spec spec, const struct event_def *def)
{
	free(counters);
	durable_free(durable);
	assert_int_equal(durable_attach(memory_fd, durable_file_size(counters_durable_size(1)), &durable), 0);
	assert_int_equal(
		counters_new(&(struct counters_setup){ &spec, def, 1, durable, DURABLE_COUNTERS, claims_all },
			     1000, &counters),
		0);
}

static void offer(void (*take)(void *, size_t, int), uint64_t value, uint64_t enabled, uint64_t running)
{
	uint64_t reading[] = { value, enabled, running };
	int fds[2];

	assert_int_equal(pipe2(fds, O_CLOEXEC), 0);
	assert_int_equal(write(fds[1], reading, sizeof(reading)), sizeof(reading));
	take(counters, 0, fds[0]);
	close(fds[0]);
	close(fds[1]);
}

/* The members after the event's name. */
static const char *line_at(uint64_t now)
{
	static char line[512];
	struct traced_event *event = &(struct traced_event){ .name = "e" };
	int fd = memfd_create("lines", MFD_CLOEXEC);
	struct output *output = output_new_file(fd);
	struct encoder *encoder = encoder_new(0);

	counters_write(counters, &event, output, encoder, now);
	durable_commit(durable);
	output_flush(output);
	memset(line, 0, sizeof(line));
	assert_true(pread(fd, line, sizeof(line) - 1, 0) > 0);
	encoder_free(encoder);
	output_free(output);
	close(fd);
	for (char *quote; (quote = strchr(line, '"'));)
		memmove(quote, quote + 1, strlen(quote));
	line[strcspn(line, "}")] = '\0';
	return strstr(line, "event:e,") + strlen("event:e,");
}

static void a_multiplexed_count_is_scaled_per_interval_and_says_so(void **state)
{
	static const struct event_def def = { .kind = EVENT_HARDWARE };

	(void)state;
	worker_start((struct spec){ 0 }, &def);
	offer(counters_read, 30, 100, 50);
	offer(counters_read, 20, 100, 0);
	assert_string_equal(line_at(1100),
			    "value:200,total:200,raw:50,enabled:200,running:50,scaled:true,interval:100");
	worker_start((struct spec){ 0 }, &def);
	offer(counters_retire, 37, 110, 60);
	offer(counters_read, 20, 100, 0);
	assert_string_equal(line_at(1110),
			    "value:7,total:207,raw:7,enabled:10,running:10,scaled:false,interval:10");
	offer(counters_read, 20, 150, 0);
	assert_string_equal(line_at(1160), "total:207,raw:0,enabled:50,running:0,scaled:false,interval:50");
}

static void time_on_another_kind_of_core_is_not_scaled_up(void **state)
{
	static const struct event_def def = { .kind = EVENT_HARDWARE, .has_cpus = true };

	(void)state;
	worker_start((struct spec){ .pid_count = 1 }, &def);
	offer(counters_read, 30, 100, 25);
	assert_string_equal(line_at(1100),
			    "value:30,total:30,raw:30,enabled:100,running:25,scaled:false,interval:100");
}

/* Each CPU's descriptor is enabled for all of the task's time, and runs for the part spent on that CPU. */
static void a_count_over_all_kinds_of_core_is_scaled_only_for_sharing(void **state)
{
	static const struct event_def def = {
		.kind = EVENT_HARDWARE, .has_cpus = true, .spans_cores = true, .cpus.words = { 3 }
	};

	(void)state;
	worker_start((struct spec){ .pid_count = 1 }, &def);
	offer(counters_read, 30, 1000, 250);
	offer(counters_read, 90, 1004, 750);
	assert_string_equal(
		line_at(1100),
		"value:120,total:120,raw:120,enabled:1002,running:1000,scaled:false,interval:100");
	offer(counters_read, 40, 2000, 350);
	offer(counters_read, 130, 2004, 1150);
	assert_string_equal(line_at(1200),
			    "value:100,total:220,raw:50,enabled:1000,running:500,scaled:true,interval:100");
}

static void a_pmus_scale_and_unit_apply(void **state)
{
	static const struct event_def def = { .kind = EVENT_PMU, .scale = 0.25, .unit = "Joules" };

	(void)state;
	worker_start((struct spec){ 0 }, &def);
	offer(counters_read, 10, 5, 5);
	assert_string_equal(
		line_at(1005),
		"value:2.5,total:2.5,raw:10,enabled:5,running:5,scaled:false,unit:Joules,interval:5");
}

static int set_up(void **state)
{
	(void)state;
	memory_fd = memfd_create("durable", MFD_CLOEXEC);
	return ftruncate(memory_fd, (off_t)durable_file_size(counters_durable_size(1)));
}

static int tear_down(void **state)
{
	(void)state;
	return close(memory_fd);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_multiplexed_count_is_scaled_per_interval_and_says_so),
		TEST(time_on_another_kind_of_core_is_not_scaled_up),
		TEST(a_count_over_all_kinds_of_core_is_scaled_only_for_sharing),
		TEST(a_pmus_scale_and_unit_apply),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
