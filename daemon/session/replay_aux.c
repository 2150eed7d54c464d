#include "session/replay_aux.h"

#include "decode/reader.h"
#include "stream/json.h"

#include <stdlib.h>

#define LINE_DATA_BYTES (32U << 10)

struct replay_aux {
	struct pipeline *pipeline;
	uint32_t kind;
};

/* By the number in AUXTRACE_INFO. */
static const char *const kind_names[] = {
	NULL, "intel_pt", "intel_bts", "cs_etm", "arm_spe", "s390_cpumsf", "hisi_ptt",
};

struct replay_aux *replay_aux_new(struct pipeline *pipeline, const struct perf_data_info *info)
{
	struct replay_aux *aux = calloc(1, sizeof(*aux));

	(void)info;
	if (aux)
		aux->pipeline = pipeline;
	return aux;
}

void replay_aux_free(struct replay_aux *aux)
{
	free(aux);
}

/* u64 size, offset and reference, then u32 index, tid and cpu. A trace that is not decoded is passed on. */
static void buffer_write(const struct replay_aux *aux, struct reader *header, struct bytes payload)
{
	struct output *output = aux->pipeline->output;
	struct reader data = reader_of(payload);
	uint64_t offset;
	int32_t tid, cpu;

	reader_u64(header);
	offset = reader_u64(header);
	reader_bytes(header, sizeof(uint64_t) + sizeof(uint32_t));
	tid = reader_s32(header);
	cpu = reader_s32(header);
	while (reader_left(&data)) {
		size_t left = reader_left(&data);
		struct bytes piece = reader_bytes(&data, left < LINE_DATA_BYTES ? left : LINE_DATA_BYTES);
		struct json *json = output_begin(output, "aux");

		if (aux->kind && aux->kind < sizeof(kind_names) / sizeof(kind_names[0])) {
			json_literal(json, ",\"trace\":");
			json_text(json, kind_names[aux->kind]);
		}
		if (cpu >= 0) {
			json_literal(json, ",\"cpu\":");
			json_signed(json, cpu);
		}
		if (tid >= 0) {
			json_literal(json, ",\"tid\":");
			json_signed(json, tid);
		}
		json_literal(json, ",\"offset\":");
		json_unsigned(json, offset);
		json_literal(json, ",\"size\":");
		json_unsigned(json, piece.size);
		json_literal(json, ",\"data\":");
		json_hex(json, piece.data, piece.size);
		output_end(output, NULL);
		offset += piece.size;
	}
}

bool replay_aux_take(struct replay_aux *aux, const struct source_record *record)
{
	const struct perf_event_header *header = record->header;
	struct reader body = reader_of(
		(struct bytes){ (const unsigned char *)(header + 1), header->size - sizeof(*header) });

	if (header->type == PERF_DATA_AUXTRACE_INFO)
		aux->kind = reader_u32(&body);
	else if (header->type == PERF_DATA_AUXTRACE)
		buffer_write(aux, &body, record->payload);
	else
		return header->type == PERF_DATA_TIME_CONV;
	return true;
}
