/* The session spec: the one JSON object behind flags, `session.start`, session files and recipes. */
#pragma once

#include "proto/util/cpu_set.h"
#include "proto/value_check.h"

#include <sys/types.h>

#define SPEC_VERSION 1
#define SPEC_NAME_MAX 64
#define SPEC_RING_MIN (4ULL << 10)
#define SPEC_RING_MAX (1ULL << 30)
#define SPEC_BACKLOG_MIN (16ULL << 10)
#define SPEC_BACKLOG_MAX (4ULL << 30)
#define SPEC_HISTORY_MIN (64ULL << 10)
#define SPEC_HISTORY_MAX (1ULL << 50)
#define SPEC_STACK_MAX 65528 /* the kernel wants a multiple of 8 below 2^16 */
#define SPEC_EVENTS_MAX 4096
#define SPEC_TASKS_MAX 4096
#define SPEC_WORDS_MAX 64
#define SPEC_THIN_MAX 1000000

enum spec_call_graph {
	SPEC_CALL_GRAPH_NONE,
	SPEC_CALL_GRAPH_FP,
	SPEC_CALL_GRAPH_DWARF,
	SPEC_CALL_GRAPH_AUTO,
};

struct spec_event {
	const char *names;	  /* as typed: it may be a list, a glob or a group */
	const char *filter;	  /* or NULL */
	const char *args;	  /* a probe's arguments as typed, or NULL */
	const char *stack_filter; /* which of its samples have a stack, or NULL for all */
	bool hidden;		  /* its samples are analysed, but become no lines */
	bool has_call_graph;	  /* of its own */
	enum spec_call_graph call_graph;
	uint32_t stack_bytes; /* or 0 for the session's */
};

/* Zero and NULL mean "not given". Strings point into `json`, of which the spec holds a reference. */
struct spec {
	struct json_object *json;
	const char *name, *description;
	bool has_recipe;
	bool is_combined;	   /* its recipe is a list */
	struct spec_words missing; /* a sentence for each recipe that this host or target cannot run */
	struct spec_event *events;
	size_t event_count;
	const char *prefilter; /* a condition; the kernel may drop the samples that fail it */

	pid_t *pids, *tids;
	size_t pid_count, tid_count;
	bool on_exec; /* the pids wait before an exec, and tracing begins there */
	bool has_cpus;
	struct cpu_set cpus;
	const char *cgroup, *unit;

	uint64_t frequency, period;
	enum spec_call_graph call_graph;
	uint32_t stack_bytes;
	bool idle;			   /* a clock also samples CPUs that have nothing to do */
	struct spec_words records, sample; /* the daemon knows which words exist */
	uint64_t ring_bytes, aux_bytes;	   /* rounded up to a power of two */
	uint64_t backlog_bytes;
	uint64_t history_bytes, history_age_ns;
	uint64_t duration_ns, interval_ns;
	bool count; /* stream `counter` lines instead of samples */
	bool recorder;
	uint64_t thin;	   /* the lines a second that one unit may have of one kind of event */
	double cpu_budget; /* percent of one core */
	struct spec_words readers;
	bool hides_kernel_addresses;
	struct spec_words mask; /* further names of secrets in command lines */
	bool shows_secrets;	/* nothing is masked */
	bool ephemeral;		/* the session ends with the connection that started it */
};

/* The keys of an analysis or a recipe are accepted here, and checked by the stage that uses them. */
int spec_parse(struct json_object *json, struct spec **spec, struct error *error);
void spec_free(struct spec *spec);

/* The call graph of `events[index]`: its own, or else the session's. */
enum spec_call_graph spec_event_call_graph(const struct spec *spec, size_t index);

int spec_check_name(const char *name, struct error *error);

/* Reads the text of a session file, which may have comments, CRLF and a byte-order mark. `origin` names it in
 * messages. The caller owns `*json`. */
int spec_read_text(const char *text, size_t size, const char *origin, struct json_object **json,
		   struct error *error);

/* Puts "ORIGIN:LINE: " before a message about a spec that was read from `text`. */
void spec_locate_error(const char *text, size_t size, const char *origin, struct error *error);
