/* Samples and records as the members of a stream line. The caller writes `type`, `seq` and the braces. */
#pragma once

#include "decode/record.h"
#include "decode/sample.h"
#include "enrich/sample_context.h"
#include "stream/encode/writer.h"

/* What makes a line cheap: each event's keys, the last tasks and the current second, already encoded. */
struct encoder;

/* `show` has a PERF_SAMPLE_* bit for each optional sample field that lines should carry where an event has
 * it. A live session asks the kernel for some fields, such as the id, that nobody asked to see.
 * PERF_SAMPLE_RAW shows only the raw data that has no plan. `period` needs no bit. */
struct encoder *encoder_new(uint64_t show);
void encoder_free(struct encoder *encoder);

/* From now on a kernel address is written as 0x0, and data that holds one is left out. An event's fields are
 * hidden by its plan: see `plan_hide_kernel_addresses`. */
void encoder_hide_kernel_addresses(struct encoder *encoder);

/* Must come before the event's first sample. The event outlives the encoder. Returns 0 or -ENOMEM. */
int encoder_add_event(struct encoder *encoder, const struct traced_event *event);

/* From now on `time` is `ts` plus this many nanoseconds. Until the first call, lines have no `time`. */
void encoder_set_wall_offset(struct encoder *encoder, int64_t offset);

/* The architecture whose names the registers get, as `uname -m` spells it. At first it is this program's
 * architecture; with NULL or an unknown one they are numbered. */
void encoder_set_arch(struct encoder *encoder, const char *arch);

/* Each of these begins with a comma. They may set `full` while up to a kilobyte is still free. */
void encode_sample(struct encoder *encoder, struct json *json, const struct sample *sample,
		   const struct sample_context *context);
void encode_record(struct encoder *encoder, struct json *json, const struct record *record,
		   const struct sample_context *context);
/* `ts` and `time`, for lines of other types. */
void encode_time(struct encoder *encoder, struct json *json, uint64_t ts);
/* `stack` and `stack_truncated`, for lines of other types. */
void encode_line_stack(struct encoder *encoder, struct json *json, const struct stack *stack);
/* `pid`, `tid`, `comm`, `cgroup`, `unit`, `container` and their `bytes`, for lines of other types. */
void encode_task(struct encoder *encoder, struct json *json, int32_t pid, int32_t tid,
		 const struct sample_context *context);
