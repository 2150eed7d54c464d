/* The encoder's set-up, and the members that every line has. */
#include "stream/encode/encode_internal.h"

#include "decode/tracepoint/plan.h"
#include "proto/util/quantity.h"
#include "stream/encode/digits.h"
#include "stream/encode/stack.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <time.h>

/* A byte of a string becomes six at most. */
#define ESCAPED(size) (6 * (size) + 2)

struct encoder *encoder_new(uint64_t show)
{
	struct encoder *encoder = calloc(1, sizeof(*encoder));
	struct utsname host;

	if (!encoder)
		return NULL;
	encoder->show = show;
	encoder_set_arch(encoder, uname(&host) ? NULL : host.machine);
	return encoder;
}

static void event_text_clear(struct event_text *text)
{
	free(text->steps);
	free(text->named);
	free(text->phrases);
	*text = (struct event_text){ 0 };
}

void encoder_free(struct encoder *encoder)
{
	if (!encoder)
		return;
	for (size_t i = 0; i < encoder->event_count; i++)
		event_text_clear(&encoder->events[i]);
	free(encoder->events);
	free(encoder->branch_texts);
	free(encoder);
}

void encoder_hide_kernel_addresses(struct encoder *encoder)
{
	encoder->hides_kernel = true;
}

static enum step_kind step_kind(const struct field *field)
{
	if (field->guarded || field->is_present)
		return STEP_OTHER;
	if (field->form == FORM_POINTER)
		return STEP_POINTER;
	if (field->form != FORM_INTEGER)
		return STEP_OTHER;
	if (field->width == 8)
		return field->is_signed ? STEP_S64 : STEP_U64;
	if (field->width == 4)
		return field->is_signed ? STEP_S32 : STEP_U32;
	return STEP_NARROW;
}

static void choose_options(struct event_text *text, uint64_t show)
{
	const struct perf_event_attr *attr = &text->event->attr;
	bool every_hit = (attr->type == PERF_TYPE_TRACEPOINT || text->event->plan) && !event_skips_hits(attr);

	show &= ~(uint64_t)(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD);
	if (text->event->plan)
		show &= ~(uint64_t)PERF_SAMPLE_RAW;
	if (!every_hit)
		show |= PERF_SAMPLE_PERIOD;
	text->show = show & attr->sample_type;
	text->weighs_hits = every_hit && attr->sample_type & PERF_SAMPLE_PERIOD;
	if (!every_hit && !attr->freq && !(attr->sample_type & PERF_SAMPLE_PERIOD))
		text->fixed_period = attr->sample_period;
}

static int event_text_make(struct event_text *text, const struct traced_event *event)
{
	size_t count = event->plan ? plan_field_count(event->plan) : 0;
	size_t size = sizeof(",\"event\":") + ESCAPED(strlen(event->name));
	struct json json;

	for (size_t i = 0; i < count; i++)
		size += sizeof(",:") + ESCAPED(strlen(plan_field_info(event->plan, i)->name));
	text->phrases = calloc(1, size + PHRASE_BLOCK);
	text->steps = calloc(count + 1, sizeof(*text->steps));
	text->named = calloc(count + 1, sizeof(*text->named));
	if (!text->phrases || !text->steps || !text->named)
		return -ENOMEM;
	json = (struct json){ text->phrases, text->phrases + size };
	json_member(&json, "event", json_text, event->name);
	text->name = (struct phrase){ text->phrases, (size_t)(json.at - text->phrases) };
	for (size_t i = 0; i < count; i++) {
		const struct field *field = plan_field(event->plan, i);
		const char *key = json.at;

		json_literal(&json, ",");
		json_text(&json, field->info.name);
		json_literal(&json, ":");
		text->steps[i] = (struct step){ .key = { key, (size_t)(json.at - key) },
						.offset = field->info.offset,
						.end = field->info.offset + field->info.size,
						.kind = step_kind(field),
						.field = field };
		if (field->info.named)
			text->named[text->named_count++] = (uint16_t)i;
	}
	text->step_count = count;
	text->event = event;
	return 0;
}

int encoder_add_event(struct encoder *encoder, const struct traced_event *event)
{
	struct event_text text = { 0 };
	size_t had = encoder->event_count;

	if (ARRAY_RESERVE(encoder->events, encoder->event_count, (size_t)event->index + 1) < 0)
		return -ENOMEM;
	memset(encoder->events + had, 0, (encoder->event_count - had) * sizeof(text));
	if (event_text_make(&text, event) < 0) {
		event_text_clear(&text);
		return -ENOMEM;
	}
	choose_options(&text, encoder->show);
	/* The cache of names is keyed by the addresses of steps, and malloc may hand out the freed ones
	 * again. */
	if (encoder->events[event->index].event)
		memset(encoder->names, 0, sizeof(encoder->names));
	event_text_clear(&encoder->events[event->index]);
	encoder->events[event->index] = text;
	return 0;
}

void encoder_set_wall_offset(struct encoder *encoder, int64_t offset)
{
	encoder->has_wall_offset = true;
	encoder->wall_offset = offset;
}

static __attribute__((noinline)) void prepare_ts(struct clock_text *clock, uint64_t ts)
{
	char *at = digits_bare(stpcpy(clock->text, ",\"ts\":"), ts / DIGITS_EIGHT);

	clock->base = ts - ts % DIGITS_EIGHT;
	clock->size = (size_t)(at - clock->text);
}

static __attribute__((noinline)) void prepare_wall(struct clock_text *clock, uint64_t wall)
{
	time_t seconds = (time_t)(wall / NS_PER_SECOND);
	struct tm parts;

	clock->base = wall - wall % DIGITS_EIGHT;
	clock->size = strftime(clock->text, sizeof(clock->text), ",\"time\":\"%Y-%m-%dT%H:%M:%S.",
			       gmtime_r(&seconds, &parts));
	clock->text[clock->size++] = (char)('0' + wall / DIGITS_EIGHT % 10);
}

static inline bool clock_covers(const struct clock_text *clock, uint64_t time)
{
	return time >= clock->base && time - clock->base < DIGITS_EIGHT && clock->size;
}

static inline char *write_clock(char *at, const struct clock_text *clock, uint64_t time)
{
	memcpy(at, clock->text, PHRASE_BLOCK);
	return digits_eight(at + clock->size, (uint32_t)(time - clock->base));
}

#define TIMES_ROOM (4 * PHRASE_BLOCK)

static inline __attribute__((always_inline)) char *write_times(struct encoder *encoder, char *at, uint64_t ts)
{
	uint64_t wall;

	if (ts < DIGITS_EIGHT) {
		at = digits_short(mempcpy(at, ",\"ts\":", 6), (uint32_t)ts);
	} else {
		if (!clock_covers(&encoder->ts, ts))
			prepare_ts(&encoder->ts, ts);
		at = write_clock(at, &encoder->ts, ts);
	}
	if (!encoder->has_wall_offset || __builtin_add_overflow(ts, encoder->wall_offset, &wall))
		return at;
	if (!clock_covers(&encoder->wall, wall))
		prepare_wall(&encoder->wall, wall);
	return mempcpy(write_clock(at, &encoder->wall, wall), "Z\"", 2);
}

void encode_time(struct encoder *encoder, struct json *json, uint64_t ts)
{
	if (json_room(json, TIMES_ROOM))
		json->at = write_times(encoder, json->at, ts);
}

static __attribute__((noinline)) void prepare_task(struct task_text *text, int32_t pid, int32_t tid,
						   const struct task *task)
{
	struct json json = { text->text, text->text + sizeof(text->text) };

	text->serial = task ? task->serial + 1 : 0;
	text->pid = pid;
	text->tid = tid;
	if (pid >= 0)
		json_member(&json, "pid", json_signed, pid);
	if (tid >= 0)
		json_member(&json, "tid", json_signed, tid);
	text->valid = !task || json_member(&json, "comm", json_string, task->comm,
					   strnlen(task->comm, TASK_COMM_BYTES));
	text->size = (uint16_t)(json.at - text->text);
}

/* One that is too long for the cache, or is not UTF-8, is encoded each time. */
static __attribute__((noinline)) bool write_new_cgroup(struct cgroup_text *text, struct json *json,
						       const struct cgroup *cgroup)
{
	const char *start = json->at;
	bool valid = !cgroup->path || json_member(json, "cgroup", json_text, cgroup->path);

	if (cgroup->unit)
		valid &= json_member(json, "unit", json_text, cgroup->unit);
	if (cgroup->container)
		valid &= json_member(json, "container", json_text, cgroup->container);
	if (valid && !json->full && (size_t)(json->at - start) <= sizeof(text->text)) {
		text->serial = cgroup->serial;
		text->size = (size_t)(json->at - start);
		memcpy(text->text, start, text->size);
	}
	return valid;
}

static inline __attribute__((always_inline)) bool write_task(struct encoder *encoder, struct json *json,
							     int32_t pid, int32_t tid,
							     const struct sample_context *context)
{
	struct task_text *text = &encoder->tasks[(uint32_t)tid % TASK_TEXTS];
	const struct task *task = context->task;
	const struct cgroup *cgroup = context->cgroup;
	struct cgroup_text *place;

	if (text->serial != (task ? task->serial + 1 : 0) || text->tid != tid || text->pid != pid ||
	    !text->size)
		prepare_task(text, pid, tid, task);
	phrase_write(json, text->text, text->size);
	if (!cgroup)
		return text->valid;
	place = &encoder->cgroups[cgroup->serial % CGROUP_TEXTS];
	if (place->serial != cgroup->serial || !place->size)
		return write_new_cgroup(place, json, cgroup) && text->valid;
	phrase_write(json, place->text, place->size);
	return text->valid;
}

bool encode_task_members(struct encoder *encoder, struct json *json, int32_t pid, int32_t tid,
			 const struct sample_context *context)
{
	return write_task(encoder, json, pid, tid, context);
}

void originals_add(struct originals *originals, const char *prefix, const char *key, struct bytes string)
{
	struct json *json = originals->json, trial = *json;

	/* Written once more, into the free room, only to learn whether it is UTF-8. */
	if (json_string(&trial, string.data, string.size)) {
		json->full |= trial.full;
		return;
	}
	if (originals->open)
		json_literal(json, ",\"");
	else
		json_literal(json, ",\"bytes\":{\"");
	originals->open = true;
	json_raw(json, prefix, strlen(prefix));
	json_raw(json, key, strlen(key));
	json_literal(json, "\":");
	json_hex(json, string.data, string.size);
}

static void originals_add_text(struct originals *originals, const char *key, const char *text, size_t limit)
{
	if (text)
		originals_add(originals, "", key,
			      (struct bytes){ (const unsigned char *)text, strnlen(text, limit) });
}

void originals_add_task(struct originals *originals, const struct sample_context *context)
{
	if (context->task)
		originals_add_text(originals, "comm", context->task->comm, TASK_COMM_BYTES);
	if (context->cgroup) {
		originals_add_text(originals, "cgroup", context->cgroup->path, INT32_MAX);
		originals_add_text(originals, "unit", context->cgroup->unit, INT32_MAX);
		originals_add_text(originals, "container", context->cgroup->container, INT32_MAX);
	}
}

void originals_add_frame(struct originals *originals, const char *prefix, const struct frame *frame)
{
	if (frame && frame->symbol)
		originals_add(originals, prefix, "symbol",
			      (struct bytes){ (const void *)frame->symbol, frame->symbol_size });
	if (frame && frame->dso)
		originals_add(originals, prefix, "dso",
			      (struct bytes){ (const void *)frame->dso, frame->dso_size });
}

void originals_close(struct originals *originals)
{
	if (originals->open)
		json_literal(originals->json, "}");
}

void encode_task(struct encoder *encoder, struct json *json, int32_t pid, int32_t tid,
		 const struct sample_context *context)
{
	struct originals originals = { json };

	if (encode_task_members(encoder, json, pid, tid, context))
		return;
	originals_add_task(&originals, context);
	originals_close(&originals);
}

static __attribute__((noinline)) void write_originals(struct json *json, const struct event_text *text,
						      const struct sample *sample,
						      const struct sample_context *context)
{
	struct originals originals = { json };

	originals_add_task(&originals, context);
	originals_add_fields(&originals, text, sample->raw);
	originals_close(&originals);
}

void encode_line_stack(struct encoder *encoder, struct json *json, const struct stack *stack)
{
	encode_stack(json, stack, encoder->hides_kernel);
}

void encode_sample(struct encoder *encoder, struct json *json, const struct sample *sample,
		   const struct sample_context *context)
{
	const struct traced_event *event = sample->event;
	const struct event_text *text = &encoder->events[event->index];
	char *at = json->at;
	bool valid;

	if (!json_room(json, TIMES_ROOM + text->name.size + 2 * PHRASE_BLOCK + DIGITS_ROOM))
		return;
	if (event->attr.sample_type & PERF_SAMPLE_TIME)
		at = write_times(encoder, at, sample->time);
	at = phrase_copy(at, text->name.text, text->name.size);
	if (sample->cpu >= 0)
		at = digits_bare((char *)memcpy(at, ",\"cpu\":", 8) + 7, (uint64_t)sample->cpu);
	json->at = at;
	valid = write_task(encoder, json, sample->pid, sample->tid, context);
	if (context->late)
		json_literal(json, ",\"late\":true");
	if (text->fixed_period)
		json_member(json, "period", json_unsigned, text->fixed_period);
	else if (text->weighs_hits && sample->period != 1)
		json_member(json, "period", json_unsigned, sample->period);
	if (text->show)
		encode_options(encoder, json, sample,
			       text->show &
				       ~(uint64_t)(context->stackless ? PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_IP
						   : context->stack   ? PERF_SAMPLE_CALLCHAIN
								      : 0));
	if (event->plan && sample->raw.size)
		valid &= encode_fields(encoder, json, text, sample);
	if (context->stack)
		encode_stack(json, context->stack, encoder->hides_kernel);
	if (!valid)
		write_originals(json, text, sample, context);
}
