#include "producer/hwtrace/recorded.h"

#include "decode/record.h"
#include "producer/hwtrace/aux_sink.h"
#include "producer/hwtrace/switch_log.h"
#include "producer/hwtrace/tsc.h"
#include "proto/util/array.h"

#include <stdlib.h>

/* A snapshot may be stored long after the switches that it covers. */
#define SWITCHES_KEPT (1U << 18)
/* Trace is held until the side-band has named its mappings, but no more than this much. */
#define BACKLOG_MAX (32U << 20)

/* The words of AUXTRACE_INFO for Intel PT. Older files have fewer. */
enum pt_info {
	INFO_PMU_TYPE,
	INFO_TIME_SHIFT,
	INFO_TIME_MULTIPLIER,
	INFO_TIME_ZERO,
	INFO_HAS_TIME_ZERO,
	INFO_TSC_BIT,
	INFO_NO_RETURN_COMPRESSION_BIT,
	INFO_HAS_SWITCHES,
	INFO_SNAPSHOT_MODE,
	INFO_PER_CPU,
	INFO_MTC_BIT,
	INFO_MTC_PERIOD_BITS,
	INFO_TSC_CTC_NUMERATOR,
	INFO_TSC_CTC_DENOMINATOR,
	INFO_CYC_BIT,
	INFO_NOMINAL_RATIO,
	INFO_WORDS,
};

struct recorded_trace {
	struct pipeline *pipeline;
	const struct perfdata_info *info;
	bool *const *wanted;
	struct switch_log *switches;
	struct aux_sink *sink;
	struct tsc_scale scale;
	bool unwanted, snapshots, per_cpu;
	uint64_t latest; /* of the records so far */
};

/* By the number in AUXTRACE_INFO. */
static const char *const trace_names[] = {
	NULL, "intel_pt", "intel_bts", "cs_etm", "arm_spe", "s390_cpumsf", "hisi_ptt",
};

struct recorded_trace *recorded_trace_new(struct pipeline *pipeline, const struct perfdata_info *info,
					  bool *const *wanted)
{
	struct recorded_trace *aux = malloc(sizeof(*aux));

	if (!aux)
		return NULL;
	*aux = (struct recorded_trace){ pipeline, info, wanted, switch_log_new(SWITCHES_KEPT) };
	if (aux->switches)
		return aux;
	free(aux);
	return NULL;
}

void recorded_trace_free(struct recorded_trace *aux)
{
	if (!aux)
		return;
	if (aux->sink)
		aux->sink->free(aux->sink);
	switch_log_free(aux->switches);
	free(aux);
}

bool recorded_trace_may_trace(const struct traced_event *event)
{
	return event->attr.type >= PERF_TYPE_MAX && !event->attr.freq;
}

static uint64_t time_of(const void *scale, uint64_t tsc)
{
	return tsc_to_time(scale, tsc);
}

/* "GenuineIntel,6,78,3" */
static void read_processor(const char *cpuid, struct pt_setup *setup)
{
	static const char vendor[] = "GenuineIntel";
	unsigned long numbers[3] = { 0 };
	char *at;

	if (!cpuid || strncmp(cpuid, vendor, strlen(vendor)) != 0)
		return;
	at = (char *)cpuid + strlen(vendor);
	for (size_t i = 0; i < 3 && *at == ','; i++)
		numbers[i] = strtoul(at + 1, &at, 10);
	setup->family = (uint16_t)numbers[0];
	setup->model = (uint8_t)numbers[1];
	setup->stepping = (uint8_t)numbers[2];
}

static void read_pt_info(struct recorded_trace *aux, struct reader *body, struct aux_setup *setup)
{
	uint64_t words[INFO_WORDS], period_bits;

	for (size_t i = 0; i < INFO_WORDS; i++)
		words[i] = reader_u64(body);
	for (size_t i = 0; i < aux->info->event_count && !setup->event; i++)
		if (aux->info->events[i]->attr.type == words[INFO_PMU_TYPE])
			setup->event = aux->info->events[i];
	if (!setup->event)
		return;
	aux->unwanted = !(*aux->wanted)[setup->event->index];
	aux->snapshots = words[INFO_SNAPSHOT_MODE];
	aux->per_cpu = words[INFO_PER_CPU];
	aux->scale = (struct tsc_scale){ words[INFO_TIME_ZERO], (uint32_t)words[INFO_TIME_MULTIPLIER],
					 (uint16_t)words[INFO_TIME_SHIFT] };
	if (words[INFO_HAS_TIME_ZERO] && words[INFO_TIME_SHIFT] <= 32) {
		setup->time_of = time_of;
		setup->clock = &aux->scale;
	}
	period_bits = words[INFO_MTC_PERIOD_BITS];
	setup->pt = (struct pt_setup){
		.tsc_per_ctc_numerator = (uint32_t)words[INFO_TSC_CTC_NUMERATOR],
		.tsc_per_ctc_denominator = (uint32_t)words[INFO_TSC_CTC_DENOMINATOR],
		.mtc_period = period_bits ? (uint8_t)((setup->event->attr.config & period_bits) >>
						      __builtin_ctzll(period_bits))
					  : 0,
		.nominal_ratio = (uint8_t)words[INFO_NOMINAL_RATIO],
	};
	read_processor(aux->info->cpuid, &setup->pt);
	if (!aux->pipeline->stacks)
		setup->event = NULL;
}

/* A u32 kind, a reserved one, and that kind's words. */
static void take_info(struct recorded_trace *aux, struct reader *body)
{
	const uint32_t kind = (uint32_t)reader_u64(body);
	struct aux_setup setup = { .switches = aux->switches };

	if (aux->sink)
		return;
	if (kind < ARRAY_LENGTH(trace_names))
		setup.trace = trace_names[kind];
	if (aux_sink_decodes(setup.trace))
		read_pt_info(aux, body, &setup);
	aux->sink = aux_sink_new(&setup);
}

static void write_until(struct recorded_trace *aux, uint64_t until)
{
	while (aux->sink->write(aux->sink, aux->pipeline, until) && !output_error(aux->pipeline->output))
		;
}

/* u64 size, offset and reference, then u32 index, tid and cpu. */
static void take_buffer(struct recorded_trace *aux, struct reader *body, struct bytes payload)
{
	struct aux_buffer buffer = { .kind = aux->snapshots ? PT_BUFFER_SNAPSHOT : PT_BUFFER_STORED,
				     .data = payload };

	reader_u64(body);
	buffer.offset = reader_u64(body);
	buffer.reference = reader_u64(body);
	reader_u32(body);
	buffer.origin.tid = reader_s32(body);
	buffer.origin.cpu = reader_s32(body);
	if (!aux->sink)
		aux->sink = aux_sink_new(&(struct aux_setup){ 0 });
	if (!aux->sink) {
		aux_report_loss(aux->pipeline, LOSS_DECODER, -1, 0, "out of memory");
	} else if (!aux->unwanted) {
		aux->sink->add(aux->sink, aux->pipeline, &buffer);
		if (aux->sink->backlog(aux->sink, NULL) > BACKLOG_MAX) {
			aux->sink->release(aux->sink, -1);
			write_until(aux, aux->latest);
		}
	}
}

static void take_side_band(struct recorded_trace *aux, const struct source_record *source)
{
	struct record record;

	if (record_decode(source->event, source->header, &record) < 0)
		return;
	switch_log_record(aux->switches, &record);
	if (record.type == PERF_RECORD_EXIT) {
		aux->sink->release(aux->sink, record.task.tid);
		write_until(aux, aux->latest);
	} else if (record.type == PERF_RECORD_AUX &&
		   record.aux.flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL) && !aux->snapshots) {
		aux->sink->cut(aux->sink,
			       aux->per_cpu ? (struct aux_origin){ record.cpu, -1 }
					    : (struct aux_origin){ -1, record.tid },
			       record.aux.offset + record.aux.size);
		aux_report_loss(aux->pipeline, LOSS_KERNEL, record.cpu, record.time, AUX_SINK_TRUNCATED);
	}
}

bool recorded_trace_take(struct recorded_trace *aux, const struct source_record *record)
{
	const struct perf_event_header *header = record->header;
	struct reader body = reader_of(
		(struct bytes){ (const unsigned char *)(header + 1), header->size - sizeof(*header) });

	if (header->type == PERFDATA_AUXTRACE_INFO) {
		take_info(aux, &body);
	} else if (header->type == PERFDATA_AUXTRACE) {
		take_buffer(aux, &body, record->payload);
	} else if (header->type != PERFDATA_TIME_CONV) {
		if (!aux->sink || aux->unwanted)
			return false;
		if (record->time > aux->latest && record->time != UINT64_MAX) {
			aux->latest = record->time;
			write_until(aux, aux->latest);
		}
		take_side_band(aux, record);
		return false;
	}
	return true;
}

void recorded_trace_finish(struct recorded_trace *aux)
{
	if (aux->sink)
		write_until(aux, UINT64_MAX);
}
