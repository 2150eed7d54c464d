/* Matches start events with end events by a key, such as the entry and exit of a system call by `tid`. A
 * start that waits for its end is an "open pair", and a matched start and end are a "span". When in doubt, a
 * pair is dropped rather than reported with a wrong time. */
#pragma once

#include "analyze/condition.h"
#include "analyze/labels.h"
#include "analyze/open_pairs.h"
#include "analyze/wiring.h"
#include "proto/util/quantity.h"

#define PAIR_KEY_MAX 4
#define PAIR_SIDES_MAX 12
#define SPAN_MAX_NS (NS_PER_SECOND * 3600 * 24 * 365)

struct metric;
struct sample;

/* In the order in which they act where one event has several. */
enum pair_role {
	PAIR_END,
	PAIR_CANCEL,
	PAIR_START,
	PAIR_ROLES,
};

enum pair_drop {
	PAIR_DROP_GAP,
	PAIR_DROP_EXPIRED,
	PAIR_DROP_FULL,
	PAIR_DROP_AMBIGUOUS,
	PAIR_DROPS,
};

struct pair_side {
	struct pair *pair;
	enum pair_role role;
	struct event_set events;
	struct condition *where;
	struct operand key[PAIR_KEY_MAX];
	size_t key_count;
	bool follows_task; /* the key includes the running task, so its events arrive in order */
	bool by_thread;	   /* the key is `tid` and nothing else */
};

enum span_task_word {
	SPAN_TASK_PID,
	SPAN_TASK_TID,
	SPAN_TASK_COMM,
	SPAN_TASK_CGROUP,
	SPAN_TASK_UNIT,
	SPAN_TASK_CONTAINER,
	SPAN_TASK_WORDS,
};

extern const char *const span_task_words[SPAN_TASK_WORDS];

struct pair {
	const char *name;
	struct pair_side sides[PAIR_SIDES_MAX];
	size_t side_count;
	struct event_set events[PAIR_ROLES];
	uint64_t timeout_ns;
	uint32_t max_open;
	bool concurrent;
	bool stays_in_thread; /* all sides follow the task */

	/* For compiling the operands that read its spans. */
	struct scope scope;
	struct start_needs start_needs;
	struct json_path task;
	struct json_object *default_task;

	uint64_t threshold_ns; /* UINT64_MAX where it has no `span` lines */
	bool shows_unfinished; /* a start whose end never comes gets a line too */
	bool keeps_stacks;     /* it has `span` lines, and a start event with a call graph */
	struct condition *where;
	struct labels labels;
	bool task_spelled_out, task_of_end;
	struct operand span_task[SPAN_TASK_WORDS];

	struct open_pairs table;
	struct metric *drops; /* counts what is given up, in a series for each reason */
	uint32_t drop_series[PAIR_DROPS];
};

/* The pair starts zeroed, must not move, and needs releasing also after a failure. `some_cpus` says that the
 * session is blind to what happens on the others. */
int pair_read(struct pair *pair, const struct json_path *place, const struct event_list *events,
	      bool some_cpus);
void pair_release(struct pair *pair);

/* `memory` is for its table, and `drops` is attached already. */
void pair_attach(struct pair *pair, void *memory, const struct event_list *events, struct metric *drops);

/* `trusted` says that no sample around this one may be missing. Returns the pair that it opened, or NULL. */
struct open_pair *pair_start(const struct pair_side *side, const struct moment *moment, bool trusted);
/* Takes an end or a cancel. Returns the open pair whose span it ends, valid until the pair's next start. */
const struct open_pair *pair_stop(const struct pair_side *side, const struct moment *moment);

/* A thread id has been given up or given out, so whatever is open under it belongs to a dead thread. */
void pair_forget_thread(struct pair *pair, int32_t tid);
/* A process has executed a program. If another thread than its first did so, that thread has taken over the
 * first one's id, and no record tells that its own is gone. */
void pair_note_exec(struct pair *pair, int32_t pid);
/* Gives up the starts that are older than the timeout. */
void pair_expire(struct pair *pair, uint64_t ts);
void pair_invalidate(struct pair *pair);

/* The calls below touch no metric, and may block while a file is read for a stack. */

/* Gives a pair that has just opened the stack of its start, without names. */
void pair_keep_stack(struct pair *pair, struct open_pair *open, const struct sample *sample,
		     const struct analysis_wiring *wiring);
/* The facts of the span that `end` closes. They hold until the next sample. */
struct facts pair_span_facts(const struct pair *pair, const struct open_pair *open, const struct moment *end,
			     const struct analysis_wiring *wiring);
void pair_write_span(const struct pair *pair, const struct open_pair *open, const struct facts *span,
		     const struct analysis_wiring *wiring);
/* The same for a span that no open pair stands for. `stack` may be NULL. */
void pair_write_line(const struct pair *pair, const struct facts *span, const struct stack *stack,
		     bool unfinished, const struct analysis_wiring *wiring);
/* Writes an unfinished span, which lasts until `ts`, for each open pair that the spec wants shown. */
void pair_write_unfinished(const struct pair *pair, uint64_t ts, const struct analysis_wiring *wiring);
/* The same for those alone that `pair_expire` would give up. */
void pair_write_expired(const struct pair *pair, uint64_t ts, const struct analysis_wiring *wiring);
