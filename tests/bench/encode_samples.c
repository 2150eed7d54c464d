/* The CPU time that decoding and encoding one sample take, without a kernel or a socket.
 *
 * It prints "NAME NANOSECONDS BYTES" for each event, from the quickest of several rounds. */
#include "base/clock.h"
#include "catalog/attrs.h"
#include "decode/tracepoint/plan.h"
#include "stream/encode/encode.h"
#include "tests/support/record_writer.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define RECORDS 1024
#define PASSES 200
#define ROUNDS 20
#define RECORD_WORDS 16
#define FIELD(declaration, offset, size, sign)                                                               \
	"\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:" #sign ";\n"

static const struct subject {
	const char *system, *name, *format;
	uint64_t raw[8]; /* of which the fourth word counts up */
	size_t raw_size;
} subjects[] = {
	{ "syscalls",
	  "syscalls:sys_enter_lseek",
	  "name: e\nID: 1\n" FIELD("int __syscall_nr", 8, 4, 1) FIELD("unsigned int fd", 16, 8, 0)
		  FIELD("off_t offset", 24, 8, 0) FIELD("unsigned int whence", 32, 8, 0),
	  { 0, 8, 100, 1000000, 0 },
	  40 },
	{ "sched",
	  "sched:sched_switch",
	  "name: e\nID: 2\n" FIELD("char prev_comm[16]", 8, 16, 0) FIELD("pid_t prev_pid", 24, 4, 1)
		  FIELD("int prev_prio", 28, 4, 1) FIELD("long prev_state", 32, 8, 1)
			  FIELD("char next_comm[16]", 40, 16, 0) FIELD("pid_t next_pid", 56, 4, 1) FIELD(
				  "int next_prio", 60, 4,
				  1) "print fmt: \"%s\", __print_flags(REC->prev_state, \"|\", { 1, \"S\" })",
	  { 0, 0x78696e676e, 0, 120ULL << 32 | 6164, 1, 0x2f72657070617773, '1', 120ULL << 32 },
	  64 },
};

static void measure(const struct subject *subject)
{
	static uint64_t records[RECORDS][RECORD_WORDS];
	static char lines[1 << 20];
	const struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					      .sample_period = 1,
					      .sample_type =
						      SAMPLING_BASE | PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW };
	const struct sample_context context = { &(struct task){ 1, 6164, 6164, "workload" } };
	struct encoder *encoder = encoder_new(0);
	uint64_t best = UINT64_MAX, raw[8];
	struct json json = { lines };
	struct traced_event *event;
	struct plan *plan;

	if (plan_compile(subject->system, subject->format, strlen(subject->format), NULL, &plan) < 0 ||
	    !(event = event_create(subject->name, 0, &attr, plan)) || encoder_add_event(encoder, event) < 0)
		errx(1, "cannot prepare %s", subject->name);
	encoder_set_wall_offset(encoder, clock_offset(CLOCK_REALTIME));
	memcpy(raw, subject->raw, sizeof(raw));
	for (size_t i = 0; i < RECORDS; i++, raw[3]++) {
		const struct sample sample = { .pid = 6164,
					       .tid = 6164,
					       .time = clock_now(),
					       .raw = { (unsigned char *)raw, subject->raw_size } };
		const struct perf_event_header *header =
			record_finish(record_write_sample(&attr, &sample, 0));

		memcpy(records[i], header, header->size);
	}
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t spent = clock_read(CLOCK_THREAD_CPUTIME_ID);

		for (size_t i = 0; i < PASSES * RECORDS; i++) {
			struct sample sample;

			if (i % RECORDS == 0)
				json = (struct json){ lines, lines + sizeof(lines) };
			if (sample_decode(event, (const struct perf_event_header *)records[i % RECORDS],
					  &sample) < 0 ||
			    json.full)
				errx(1, "cannot encode %s", subject->name);
			sample.cpu = 1;
			encode_sample(encoder, &json, &sample, &context);
		}
		spent = clock_read(CLOCK_THREAD_CPUTIME_ID) - spent;
		best = MIN(best, spent);
	}
	printf("%s %.1f %td\n", subject->name, (double)best / (PASSES * RECORDS),
	       (json.at - lines) / RECORDS);
	encoder_free(encoder);
	event_destroy(event);
}

int main(void)
{
	for (size_t i = 0; i < sizeof(subjects) / sizeof(subjects[0]); i++)
		measure(&subjects[i]);
	return 0;
}
