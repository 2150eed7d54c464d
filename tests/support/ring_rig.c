#include "tests/support/ring_rig.h"

#include "base/clock.h"
#include "catalog/attrs.h"
#include "decode/tracepoint/plan.h"
#include "durable/durable.h"
#include "enrich/tasks.h"
#include "stream/encode/encode.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define SIDE_BAND_BYTES 65536
#define PADDING_MAX 64

static const char format[] = "name: sys_enter_lseek\nID: 1\nformat:\n"
			     "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
			     "\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n"
			     "\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;\n"
			     "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
			     "\tfield:int __syscall_nr;\toffset:8;\tsize:4;\tsigned:1;\n"
			     "\tfield:unsigned int fd;\toffset:16;\tsize:8;\tsigned:0;\n"
			     "\tfield:off_t offset;\toffset:24;\tsize:8;\tsigned:0;\n"
			     "\tfield:unsigned int whence;\toffset:32;\tsize:8;\tsigned:0;\n\n"
			     "print fmt: \"%lx\", ((unsigned long)(REC->offset))\n";

static void must(bool holds)
{
	if (!holds)
		abort();
}

static uint64_t sample_id(int cpu)
{
	return 2 * (uint64_t)cpu + 1;
}

static size_t state_size(const struct ring_rig *rig)
{
	return durable_file_size(backlog_durable_size() + tasks_durable_size() + drain_durable_size() +
				 2 * (size_t)rig->cpu_count * sizeof(struct ring_state));
}

static bool read_lost(void *context, const struct capture_ring *ring, struct ring_losses *lost)
{
	const struct ring_rig *rig = context;

	*lost = (struct ring_losses){ ring->kind == RING_SAMPLES ? rig->cpus[ring->cpu].lost : 0 };
	return rig->counts_lost;
}

static void worker_begin(struct ring_rig *rig, bool after_crash)
{
	struct ring_state *ring_states;

	must(durable_attach(rig->state_fd, state_size(rig), &rig->durable) == 0);
	must(backlog_attach(rig->backlog_fd, rig->backlog_bytes, rig->durable, &rig->backlog) == 0);
	rig->pipeline.output = output_new_backlog(rig->backlog);
	rig->pipeline.tasks = tasks_new(rig->durable, TASKS_RECORDED);
	rig->pipeline.encoder = encoder_new(0);
	must(rig->pipeline.output && rig->pipeline.tasks && rig->pipeline.encoder);
	must(encoder_add_event(rig->pipeline.encoder, rig->event) == 0);
	rig->drain = drain_new(&(struct drain_wiring){ rig->durable, rig->backlog, &rig->pipeline, &rig->ids,
						       NS_PER_MS, read_lost, .context = rig },
			       after_crash);
	ring_states = durable_part(rig->durable, DURABLE_CAPTURE,
				   2 * (size_t)rig->cpu_count * sizeof(*ring_states));
	must(rig->drain && ring_states);
	for (struct simulated_cpu *cpu = rig->cpus; cpu < rig->cpus + rig->cpu_count; cpu++) {
		cpu->samples.state = ring_states++;
		cpu->side_band.state = ring_states++;
		must(drain_add_ring(rig->drain, &cpu->samples) == 0 &&
		     drain_add_ring(rig->drain, &cpu->side_band) == 0);
	}
}

static void worker_end(struct ring_rig *rig)
{
	drain_free(rig->drain);
	encoder_free(rig->pipeline.encoder);
	tasks_free(rig->pipeline.tasks);
	output_free(rig->pipeline.output);
	backlog_free(rig->backlog);
	durable_free(rig->durable);
}

void ring_rig_restart(struct ring_rig *rig, bool after_crash)
{
	worker_end(rig);
	worker_begin(rig, after_crash);
}

static int memory_new(size_t size)
{
	int fd = memfd_create("rig", MFD_CLOEXEC);

	must(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
	return fd;
}

static void events_make(struct ring_rig *rig)
{
	static const struct plan_kernel kernel = { .long_size = 8 };
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.sample_type = SAMPLING_BASE,
					.sample_id_all = 1 };
	struct plan *plan;

	rig->side_band = event_create("side-band", 0, &attr, NULL);
	attr.type = PERF_TYPE_TRACEPOINT;
	attr.sample_period = 1;
	attr.sample_type |= PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW | PERF_SAMPLE_CGROUP;
	must(plan_compile("syscalls", format, strlen(format), &kernel, &plan) == 0);
	rig->event = event_create("syscalls:sys_enter_lseek", 0, &attr, plan);
	must(rig->event && rig->side_band && id_table_reset(&rig->ids, 2 * (size_t)rig->cpu_count) == 0);
}

struct ring_rig *ring_rig_new(int cpus, uint64_t ring_bytes, uint64_t backlog_bytes)
{
	struct ring_rig *rig = calloc(1, sizeof(*rig));

	if (!rig || !(rig->cpus = calloc((size_t)cpus, sizeof(*rig->cpus))))
		abort();
	rig->cpu_count = cpus;
	rig->backlog_bytes = backlog_bytes;
	rig->counts_lost = true;
	rig->state_fd = memory_new(state_size(rig));
	rig->backlog_fd = memory_new(backlog_file_size(backlog_bytes));
	events_make(rig);
	for (int number = 0; number < cpus; number++) {
		struct simulated_cpu *cpu = &rig->cpus[number];
		uint64_t id = sample_id(number);

		cpu->samples = (struct capture_ring){ .kind = RING_SAMPLES, .cpu = number };
		cpu->side_band = (struct capture_ring){ .kind = RING_SIDE_BAND, .cpu = number };
		must(ring_allocate(ring_bytes, &cpu->samples.ring) == 0);
		must(ring_allocate(SIDE_BAND_BYTES, &cpu->side_band.ring) == 0);
		id_table_put(&rig->ids, (struct id_entry){ id, rig->event, 0 });
		id_table_put(&rig->ids, (struct id_entry){ id + 1, rig->side_band, 0 });
	}
	worker_begin(rig, false);
	return rig;
}

void ring_rig_free(struct ring_rig *rig)
{
	worker_end(rig);
	for (int cpu = 0; cpu < rig->cpu_count; cpu++) {
		ring_unmap(&rig->cpus[cpu].samples.ring);
		ring_unmap(&rig->cpus[cpu].side_band.ring);
	}
	id_table_release(&rig->ids);
	event_destroy(rig->event);
	event_destroy(rig->side_band);
	close(rig->state_fd);
	close(rig->backlog_fd);
	free(rig->cpus);
	free(rig);
}

static uint64_t header_word(uint32_t type, size_t words)
{
	struct perf_event_header header = { type, 0, (uint16_t)(words * 8) };
	uint64_t word;

	memcpy(&word, &header, sizeof(word));
	return word;
}

static uint64_t ids_word(int32_t tid)
{
	return (uint64_t)tid << 32 | (uint32_t)tid;
}

static bool ring_has_room(const struct ring *ring, size_t words)
{
	return ring->page->data_head - ring->page->data_tail + words * 8 < ring->size;
}

static void ring_put(struct ring *ring, const uint64_t *words, size_t count)
{
	uint64_t offset = ring->page->data_head & (ring->size - 1),
		 first = MIN(count * 8, ring->size - offset);

	memcpy(ring->data + offset, words, first);
	memcpy(ring->data, (const char *)words + first, count * 8 - first);
	ring->page->data_head += count * 8;
}

bool ring_rig_sample(struct ring_rig *rig, int cpu, uint64_t ts, int32_t tid, uint64_t number,
		     unsigned int padding)
{
	struct simulated_cpu *simulated = &rig->cpus[cpu];
	size_t count = RING_RIG_SAMPLE_BYTES / 8 + padding;
	uint64_t words[RING_RIG_SAMPLE_BYTES / 8 + PADDING_MAX];
	const uint64_t lost[] = { header_word(PERF_RECORD_LOST, 6),
				  sample_id(cpu),
				  simulated->unannounced,
				  ids_word(tid),
				  ts,
				  sample_id(cpu) };
	const uint64_t start[] = { header_word(PERF_RECORD_SAMPLE, count), sample_id(cpu), ids_word(tid), ts,
				   1 };
	const uint64_t fields[] = { (uint64_t)tid << 32 | 1, 8, 100, number, 0 };
	uint32_t raw_size = 44 + 8 * padding;

	if (!ring_has_room(&simulated->samples.ring, count + (simulated->unannounced ? 6 : 0))) {
		simulated->lost++;
		simulated->unannounced++;
		return false;
	}
	if (simulated->unannounced)
		ring_put(&simulated->samples.ring, lost, 6);
	simulated->unannounced = 0;
	/* Padding holds whatever was there before. */
	memset(words, 0xa5, count * 8);
	memcpy(words, start, sizeof(start));
	memcpy(words + 5, &raw_size, sizeof(raw_size));
	memcpy((char *)(words + 5) + sizeof(raw_size), fields, sizeof(fields));
	words[count - 1] = 1;
	ring_put(&simulated->samples.ring, words, count);
	return true;
}

void ring_rig_rename(struct ring_rig *rig, int cpu, uint64_t ts, int32_t tid, const char *name)
{
	uint64_t words[] = {
		header_word(PERF_RECORD_COMM, 7), ids_word(tid), 0, 0, ids_word(tid), ts, sample_id(cpu) + 1
	};

	memcpy(words + 2, name, strnlen(name, 15));
	must(ring_has_room(&rig->cpus[cpu].side_band.ring, 7));
	ring_put(&rig->cpus[cpu].side_band.ring, words, 7);
}

void ring_rig_drain(struct ring_rig *rig)
{
	while (drain_pass(rig->drain, 0))
		continue;
}
