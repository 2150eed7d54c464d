/* What the files of the catalog share. Each kind of event has a file that resolves and lists its names. */
#pragma once

#include "catalog/catalog.h"

#define EVENT_NAME_MAX sizeof(((struct event_def *)0)->name)

#define GLOB_CHARACTERS "*?["
#define EXCLUSIONS_MAX 256

/* A !GLOB in a list of events. */
struct exclusion {
	char *glob;
	bool matched;
};

struct resolver {
	struct exclusion exclusions[EXCLUSIONS_MAX];
	size_t exclusion_count;
	uint32_t glob_count;
	struct event_def *defs;
	size_t count, capacity, lookups;
	const struct spec *spec;
	const struct spec_event *origin; /* the list that is being resolved */
	uint32_t session;		 /* 0 only checks a probe, and does not register it */
	struct target_view *view;	 /* once a user probe has needed it */
	struct error *error;
};

/* Appends an event. NULL, with the error set, where it does not fit. Valid until the next call. */
struct event_def *resolver_add(struct resolver *resolver, enum event_kind kind, const char *name);

/* Whether a !GLOB of the session matches the name. */
bool resolver_excludes(struct resolver *resolver, const char *name);

/* Receives the names of a listing. */
struct name_sink {
	void (*take)(void *context, const char *name, enum event_kind kind);
	void *context;
};

/* The resolvers return 0, -1 with the error set, or this where the name is none of theirs. */
#define NOT_FOUND 1

/* What sets one `enum event_kind` apart. The table is at the top of catalog.c. */
struct kind_info {
	const char *name; /* in `event.list` and `event.describe` */
	bool takes_filter;
	/* A name that begins with one of these goes to `resolve` whole. Kinds without a prefix share the
	 * syntax of `struct event_words`, and `head_resolve` tries them in turn. */
	const char *prefixes[5];
	int (*resolve)(struct resolver *resolver, const char *text);
};

extern const struct kind_info catalog_kinds[];

/* The kind whose prefix begins `text`, or NULL. */
const struct kind_info *kind_by_prefix(const char *text);

/* One event's text, cut up: HEAD[/TERMS/][:MODIFIERS]. */
struct event_words {
	char head[EVENT_NAME_MAX], terms[EVENT_NAME_MAX], modifiers[EVENT_NAME_MAX];
	bool has_terms;
};

/* syntax.c */
size_t syntax_event_length(const char *text);
/* The colon between the two in the PATH:FUNCTION of a user probe, or NULL. */
const char *syntax_probe_colon(const char *text);
int syntax_split(const char *text, struct event_words *words, struct error *error);
bool syntax_number(const char *text, uint64_t *value);
/* Cuts the next NAME[=VALUE] off `*list`. `*value` is NULL without one. False at the end. */
bool syntax_next_term(char **list, char **name, char **value);
bool syntax_are_modifiers(const char *text);
int syntax_apply_modifiers(struct event_def *def, const char *modifiers, struct error *error);
/* Applies a term that every kind of event has, such as period. */
int syntax_apply_term(struct event_def *def, const char *name, const char *value, struct error *error);
struct suggestion;
void syntax_suggest_terms(struct suggestion *suggestion);

/* builtin.c: software, hardware, cache and raw events, and breakpoints. */
bool builtin_find(const char *name, uint32_t *type, uint64_t *config);
int builtin_resolve(struct resolver *resolver, const char *name);
void builtin_list(const struct name_sink *sink);
int breakpoint_resolve(struct resolver *resolver, const char *text);

/* tracepoint.c */
int tracepoint_resolve(struct resolver *resolver, const char *pattern);
int tracepoint_list(const char *glob, const struct name_sink *sink);
/* Fills the attr's type and config from def->tracepoint. Returns a negative errno. */
int tracepoint_read_id(struct event_def *def);
int tracepoint_explain_tracefs(const char *name, int code, struct error *error);

/* probe/probe.c */
/* Adds the events that are `only_marks`. One that cannot be made is left out, and costs truncated stacks. */
void probe_entry_marks_add(struct resolver *resolver);
int probe_resolve(struct resolver *resolver, const char *text);

/* probe/listing.c. Gives what matches uprobe:PATH:GLOB or usdt:PATH:GLOB. Returns 0, or -1 with the error
 * set. */
int probe_list(const char *glob, const struct name_sink *sink, struct error *error);

/* syscall.c */
int syscall_resolve(struct resolver *resolver, const char *text);
void syscall_list(const struct name_sink *sink);
/* NULL for another kind of event. */
const struct system_call *syscall_of(const struct event_def *def);

/* pmu.c */
int pmu_resolve(struct resolver *resolver, const char *pmu, const char *terms);
/* An event that some PMUs list under this name. */
int pmu_resolve_alias(struct resolver *resolver, const char *alias);
/* A generic hardware event: one, or on a hybrid processor one for each kind of core. */
int pmu_resolve_generic(struct resolver *resolver, const char *name, uint32_t type, uint64_t config);
void pmu_list(const struct name_sink *sink);
bool pmu_exists(const char *pmu);
/* Whether this machine has hardware counters at all, and the highest precise_ip that they offer. */
bool pmu_has_core(void);
unsigned int pmu_max_precise(void);

/* open_errors.c. Both set the error and return -1: that no event has this name, with a suggestion, or that
 * the name is too long. */
int catalog_explain_unknown(const char *name, bool has_terms, struct error *error);
int catalog_explain_long(const char *name, struct error *error);

/* dir_list.c: the sorted names in a folder that the keeper opens. */
struct dir_list {
	char **names;
	size_t count, capacity;
};

/* `root` is an enum keeper_root. Returns a negative errno and an empty folder on failure. */
int dir_list_read(int root, const char *path, bool folders_only, struct dir_list *folder);
void dir_list_free(struct dir_list *folder);
