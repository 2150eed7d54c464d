/* One value that a spec refers to, such as `comm`, `fields.ret`, `start.names.id` or `10ms`: compiled once
 * against the events that it will be read from, and then read without any look-up by name. */
#pragma once

#include "analyze/compile/event_set.h"
#include "decode/sample.h"
#include "decode/tracepoint/plan.h"
#include "enrich/sample_context.h"
#include "proto/condition/clause.h"

/* One event as the analysis sees it: a sample or a switch record, or what an open pair kept of one. */
struct moment {
	const struct traced_event *event;
	uint64_t time, period;
	int32_t pid, tid, cpu;
	bool narrow; /* see `sample_is_narrow` */
	struct bytes raw;
	const struct task *task;     /* or NULL */
	const struct cgroup *cgroup; /* or NULL */
};

static inline struct moment moment_of_sample(const struct sample *sample,
					     const struct sample_context *context)
{
	const struct traced_event *event = sample->event;

	return (struct moment){
		.event = event,
		.time = sample->time,
		.period = event->attr.sample_type & PERF_SAMPLE_PERIOD ? sample->period
								       : event->attr.sample_period,
		.pid = sample->pid,
		.tid = sample->tid,
		.cpu = sample->cpu,
		.narrow = sample_is_narrow(sample),
		.raw = sample->raw,
		.task = context->task,
		.cgroup = context->cgroup,
	};
}

/* What operands are read from. For a sample only `end` is set, and for a span both are. */
struct facts {
	const struct moment *end, *start;
	const struct cgroup *task_cgroup; /* of the task that a span's pair spells out; or NULL */
};

/* What an open pair must keep of its start, so that the operands compiled so far can be read at its end. */
struct start_needs {
	size_t raw_bytes;
	bool task, cgroup;
};

/* What the operands at some place in the spec can refer to. For samples only `end` is set; the rest is for
 * spans. */
struct scope {
	const struct event_set *end, *start;
	struct start_needs *start_needs;
	/* Which task a plain `pid`, `tid` or `comm` means: that of the "start", that of the "end", or one
	 * that an object of operands spells out. */
	const struct json_path *task;
	enum {
		SCOPE_ANALYSIS,
		SCOPE_FILTER,	 /* an event's field comes before the task's value of that name */
		SCOPE_PREFILTER, /* the client evaluates it, so it may name what the daemon cannot read */
	} use;
	bool has_other_lines; /* for a prefilter: a word that is no field may be a key of those */
};

enum operand_source {
	OPERAND_ABSENT,
	OPERAND_UNREADABLE, /* in a prefilter: a key of the line that is none of those below */
	OPERAND_LITERAL,
	OPERAND_FIELD,
	OPERAND_ELEMENT,
	OPERAND_NAME, /* a field's name, or its own text where it has none */
	OPERAND_DURATION,
	OPERAND_PID,
	OPERAND_TID,
	OPERAND_CPU,
	OPERAND_PERIOD,
	OPERAND_EVENT,
	OPERAND_COMM,
	OPERAND_CGROUP,
	OPERAND_UNIT,
	OPERAND_CONTAINER,
};

struct operand_field {
	const struct field *layout; /* NULL where the event lacks it */
	size_t index;
};

struct operand {
	enum operand_source source;
	bool is_text;
	bool is_time;	 /* `duration`, or a literal with a unit; in nanoseconds */
	bool is_task_id; /* zero is the idle task of any CPU */
	bool of_start;
	bool of_spelled_task; /* a cgroup, unit or container that is read from `task_cgroup` */
	bool guarded;	      /* it reads a field whose kernel addresses are hidden */
	uint32_t element;
	struct operand_field *fields; /* by an event's index */
	__int128_t number;	      /* of a literal */
	char *text;		      /* of a literal */
	size_t text_max;	      /* the longest that `operand_text` gives */
};

/* Compiles one of the terms of `clause`, which may be NULL. `place` is for messages. The operand needs
 * releasing also after a failure. */
int operand_bind(const struct scope *scope, const struct json_path *place, const struct term *term,
		 const struct clause *clause, struct operand *operand);
/* The same for a string that holds one term. */
int operand_compile(const struct scope *scope, const struct json_path *place, const char *text,
		    struct operand *operand);
int operand_read(const struct scope *scope, const struct json_path *place, struct operand *operand);
void operand_release(struct operand *operand);

/* Mixes into `*print` a value that determines the operand's text and is cheaper to get, such as the number
 * behind a name. Returns false if the operand has none. */
bool operand_fingerprint(const struct operand *operand, const struct facts *facts, uint64_t *print);

/* Whether the value is a kernel address that the session hides. Conditions and the keys of pairs may use such
 * a number, but no line or metric may show it, and it has no text. */
bool operand_is_withheld(const struct operand *operand, const struct facts *facts);

/* Both return false where the value is unknown. Every operand has a text: a number is written as in a
 * sample, and so is a field's value that has no name. */
bool operand_number(const struct operand *operand, const struct facts *facts, __int128_t *number);
bool operand_text(const struct operand *operand, const struct facts *facts, char scratch[PLAN_TEXT_MAX],
		  struct bytes *text);
