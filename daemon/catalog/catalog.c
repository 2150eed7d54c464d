/* Lists and groups of events: finds the resolver of each name, and joins what they give. */
#include "catalog/catalog.h"

#include "proto/util/array.h"
#include "catalog/catalog_internal.h"
#include "catalog/probe/target_files.h"
#include "decode/syscall/calls.h"
#include "proto/spec.h"
#include "proto/util/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"
/* Names that repeat are dropped, so without this a short request could keep the daemon busy for long. */
#define LOOKUPS_MAX (4 * CATALOG_EVENTS_MAX)

/* To add a kind of event: give it a value in `enum event_kind`, a row here, and a file like probe/probe.c
 * whose `resolve` calls `resolver_add`. List that file in daemon/local.am. If its names can be listed, add
 * them in `catalog_list`. Events that perf_event_open cannot open also need a producer; see
 * pipeline/producer.h. */
const struct kind_info catalog_kinds[] = {
	[EVENT_TRACEPOINT] = { "tracepoint", .takes_filter = true },
	[EVENT_PROBE] = { "probe", .takes_filter = true, .resolve = probe_resolve,
			  .prefixes = { "uprobe:", "uretprobe:", "kprobe:", "kretprobe:", "usdt:" } },
	[EVENT_SOFTWARE] = { "software" },
	[EVENT_HARDWARE] = { "hardware" },
	[EVENT_PMU] = { "pmu" },
	[EVENT_BREAKPOINT] = { "breakpoint", .resolve = breakpoint_resolve, .prefixes = { "mem:" } },
	[EVENT_AUX] = { "aux", .takes_filter = true },
	[EVENT_SYSCALL] = { "syscall", .takes_filter = true, .resolve = syscall_resolve,
			    .prefixes = { CALL_PREFIX } },
};

const struct kind_info *kind_by_prefix(const char *text)
{
	for (size_t row = 0; row < ARRAY_LENGTH(catalog_kinds); row++) {
		const struct kind_info *kind = &catalog_kinds[row];

		for (size_t i = 0; i < ARRAY_LENGTH(kind->prefixes) && kind->prefixes[i]; i++)
			if (!strncmp(text, kind->prefixes[i], strlen(kind->prefixes[i])))
				return kind;
	}
	return NULL;
}

struct event_def *resolver_add(struct resolver *resolver, enum event_kind kind, const char *name)
{
	struct event_def *def;

	if (strlen(name) >= EVENT_NAME_MAX) {
		catalog_explain_long(name, resolver->error);
		return NULL;
	}
	if (++resolver->lookups > LOOKUPS_MAX) {
		error_set(resolver->error, ERROR_LIMIT,
			  "the events are named more than %d times over; name each once", LOOKUPS_MAX);
		return NULL;
	}
	if (ARRAY_RESERVE(resolver->defs, resolver->capacity, resolver->count + 1) < 0) {
		error_no_memory(resolver->error);
		return NULL;
	}
	def = &resolver->defs[resolver->count++];
	*def = (struct event_def){ .kind = kind, .leader = -1, .attr.size = sizeof(def->attr) };
	memcpy(def->name, name, strlen(name));
	return def;
}

static int name_append(struct event_def *def, const char *before, const char *word, const char *after,
		       struct error *error)
{
	size_t size = strlen(def->name), room = sizeof(def->name) - size;

	if (!def->renamed && (size_t)snprintf(def->name + size, room, "%s%s%s", before, word, after) >= room)
		return catalog_explain_long(def->name, error);
	return 0;
}

static int terms_apply(struct event_def *def, const char *terms, struct error *error)
{
	char copy[EVENT_NAME_MAX], *list = copy, *term, *value;

	snprintf(copy, sizeof(copy), "%s", terms);
	while (syntax_next_term(&list, &term, &value)) {
		struct suggestion suggestion = { .typed = term };
		int result = syntax_apply_term(def, term, value, error);

		if (result < 0)
			return -1;
		if (result != NOT_FOUND)
			continue;
		syntax_suggest_terms(&suggestion);
		return error_set(error, ERROR_PARAMS, "\"%s\" has no term \"%s\"; did you mean \"%s\"?",
				 def->name, term,
				 suggestion.best[0] && suggestion.distance ? suggestion.best : "period");
	}
	/* On a hybrid processor the name ends in a slash by now, and the terms go before that. */
	if (def->renamed || def->name[strlen(def->name) - 1] != '/')
		return name_append(def, "/", terms, "/", error);
	def->name[strlen(def->name) - 1] = '\0';
	return name_append(def, ",", terms, "/", error);
}

static int modifiers_apply(struct event_def *def, const char *modifiers, struct error *error)
{
	if (!*modifiers)
		return 0;
	if (name_append(def, def->name[strlen(def->name) - 1] == '/' ? "" : ":", modifiers, "", error) < 0)
		return -1;
	return syntax_apply_modifiers(def, modifiers, error);
}

/* NAME[:MODIFIERS] or SYSTEM:NAME[:MODIFIERS]. The modifiers move from the head to their own word. */
static int head_resolve(struct resolver *resolver, struct event_words *words)
{
	char name[EVENT_NAME_MAX], *colon;
	int result;

	memcpy(name, words->head, sizeof(name));
	colon = words->has_terms ? NULL : strchr(name, ':');
	if (colon)
		*colon = '\0';
	result = builtin_resolve(resolver, name);
	if (result == NOT_FOUND && (!colon || syntax_are_modifiers(colon + 1)))
		result = pmu_resolve_alias(resolver, name);
	if (result == NOT_FOUND) {
		if (colon) {
			*colon = ':';
			colon = strchr(colon + 1, ':');
		}
		if (colon)
			*colon = '\0';
		result = tracepoint_resolve(resolver, name);
	}
	if (colon)
		snprintf(words->modifiers, sizeof(words->modifiers), "%s", colon + 1);
	if (result == NOT_FOUND)
		return catalog_explain_unknown(name, words->has_terms, resolver->error);
	return result;
}

bool resolver_excludes(struct resolver *resolver, const char *name)
{
	bool excluded = false;

	for (size_t i = 0; i < resolver->exclusion_count; i++)
		if (event_name_matches(resolver->exclusions[i].glob, name))
			excluded = resolver->exclusions[i].matched = true;
	return excluded;
}

/* Drops the events from `first` on that match a !GLOB. */
static void excluded_drop(struct resolver *resolver, size_t first)
{
	size_t kept = first;

	for (size_t i = first; i < resolver->count; i++)
		if (!resolver_excludes(resolver, resolver->defs[i].name))
			memmove(&resolver->defs[kept++], &resolver->defs[i], sizeof(*resolver->defs));
	resolver->count = kept;
}

static int event_resolve(struct resolver *resolver, const char *text)
{
	const struct kind_info *kind = kind_by_prefix(text);
	size_t first = resolver->count;
	struct event_words words;
	int result = NOT_FOUND;

	if (kind == &catalog_kinds[EVENT_SYSCALL]) {
		result = kind->resolve(resolver, text);
		excluded_drop(resolver, first);
		return result;
	}
	if (kind)
		return resolver_excludes(resolver, text) ? 0 : kind->resolve(resolver, text);
	if (syntax_split(text, &words, resolver->error) < 0)
		return -1;
	if (words.has_terms)
		result = pmu_resolve(resolver, words.head, words.terms);
	if (result != NOT_FOUND) {
		excluded_drop(resolver, first);
	} else {
		result = head_resolve(resolver, &words);
		excluded_drop(resolver, first);
		for (size_t i = first; !result && words.has_terms && i < resolver->count; i++)
			result = terms_apply(&resolver->defs[i], words.terms, resolver->error);
	}
	for (size_t i = first; !result && i < resolver->count; i++)
		result = modifiers_apply(&resolver->defs[i], words.modifiers, resolver->error);
	return result;
}

/* Copies `size` bytes from `*at` without the space that ends them, and moves on. */
static int word_take(const char **at, size_t size, char word[EVENT_NAME_MAX], struct error *error)
{
	const char *start = *at;

	*at += size;
	while (size && isspace((unsigned char)start[size - 1]))
		size--;
	if (size >= EVENT_NAME_MAX)
		return catalog_explain_long(start, error);
	memcpy(word, start, size);
	word[size] = '\0';
	return 0;
}

static int member_resolve(struct resolver *resolver, const char **at)
{
	char text[EVENT_NAME_MAX] = "";

	*at += strspn(*at, SPACE);
	if (**at == '{')
		return error_set(resolver->error, ERROR_PARAMS,
				 "a group of events cannot hold another group");
	if (word_take(at, syntax_event_length(*at), text, resolver->error) < 0)
		return -1;
	if (!text[0])
		return error_set(resolver->error, ERROR_PARAMS,
				 "an event name is empty; look for a comma too many in the list");
	return text[0] == '!' ? 0 : event_resolve(resolver, text);
}

static bool cpus_overlap(const struct event_def *a, const struct event_def *b)
{
	for (size_t i = 0; i < CPU_SET_MAX / 64; i++)
		if (a->cpus.words[i] & b->cpus.words[i])
			return true;
	return !a->has_cpus || !b->has_cpus;
}

/* The events of a group must all be opened in the same way. So if one of them must be opened per CPU, all
 * are. */
static void group_bind_to_cpus(struct event_def *defs, size_t count)
{
	bool bound = false;

	for (size_t i = 0; i < count; i++)
		bound |= defs[i].has_cpus;
	for (size_t i = 0; bound && i < count; i++) {
		if (!defs[i].has_cpus)
			memset(&defs[i].cpus, 0xff, sizeof(defs[i].cpus));
		defs[i].has_cpus = true;
	}
}

/* The first leader that shares a CPU with `member`, or -1. An uncore event prefers one of its own PMU. */
static int32_t leader_find(const struct event_def *defs, size_t member)
{
	const struct event_def *def = &defs[member];
	int32_t found = -1;

	for (size_t i = def->group_start; i < member; i++) {
		if (defs[i].leader >= 0 || !cpus_overlap(&defs[i], def))
			continue;
		if (!def->cpu_wide || defs[i].attr.type == def->attr.type)
			return (int32_t)i;
		if (found < 0)
			found = (int32_t)i;
	}
	return found;
}

/* Gives each event from `first` on its leader. One pair of braces can make several groups: one for each
 * kind of core of a hybrid processor, or for each of the uncore PMUs that the first name stands for. That
 * name's events end at `first_name_end`. The kernel takes `pinned` and `exclusive` only on a leader, so
 * those of a member move there. */
static void group_link(struct resolver *resolver, size_t first, size_t first_name_end)
{
	struct event_def *defs = resolver->defs;

	if (first < resolver->count)
		group_bind_to_cpus(&defs[first], resolver->count - first);
	for (size_t i = first; i < resolver->count; i++) {
		struct event_def *member = &defs[i];

		member->grouped = true;
		member->group_start = (uint32_t)first;
		member->leader = member->cpu_wide && i < first_name_end ? -1 : leader_find(defs, i);
		if (member->leader < 0 || !(member->attr.pinned || member->attr.exclusive))
			continue;
		for (size_t j = first; j < i; j++) {
			if (defs[j].leader >= 0 || !cpus_overlap(&defs[j], member))
				continue;
			defs[j].attr.pinned |= member->attr.pinned;
			defs[j].attr.exclusive |= member->attr.exclusive;
		}
		member->attr.pinned = member->attr.exclusive = 0;
	}
}

static int group_resolve(struct resolver *resolver, const char **at)
{
	char modifiers[EVENT_NAME_MAX];
	size_t first = resolver->count, first_name_end = first;

	do {
		++*at;
		if (member_resolve(resolver, at) < 0)
			return -1;
		if (first_name_end == first)
			first_name_end = resolver->count;
	} while (**at == ',');
	if (**at != '}')
		return error_set(resolver->error, ERROR_PARAMS, "a group of events lacks its closing brace");
	*at += (*at)[1] == ':' ? 2 : 1;
	if (word_take(at, strcspn(*at, ","), modifiers, resolver->error) < 0)
		return -1;
	for (size_t i = first; i < resolver->count; i++) {
		if (resolver->defs[i].kind == EVENT_SYSCALL)
			return error_set(resolver->error, ERROR_PARAMS,
					 "\"%s\" cannot be in a group; name it outside the braces",
					 resolver->defs[i].name);
		if (modifiers_apply(&resolver->defs[i], modifiers, resolver->error) < 0)
			return -1;
	}
	group_link(resolver, first, first_name_end);
	return 0;
}

/* Drops the events from `first` on that were named before. Groups stay whole: counts are compared in them. */
static int repeats_drop(struct resolver *resolver, const struct spec *spec, size_t first)
{
	size_t kept = first;

	for (size_t i = first; i < resolver->count; i++) {
		struct event_def *def = &resolver->defs[i], *same = NULL;

		for (size_t j = 0; j < first && !same && !def->grouped; j++)
			if (!strcmp(resolver->defs[j].name, def->name))
				same = &resolver->defs[j];
		if (same && (memcmp(&same->attr, &def->attr, sizeof(def->attr)) != 0) &&
		    (same->renamed || def->renamed))
			return error_set(resolver->error, ERROR_PARAMS,
					 "two different events are named \"%s\"", def->name);
		if (same && strcmp(spec->events[same->origin].filter ?: "",
				   spec->events[def->origin].filter ?: "") != 0)
			return error_set(
				resolver->error, ERROR_PARAMS,
				"\"%s\" is named twice, with different filters; name it once and join them "
				"with ||",
				def->name);
		if (same &&
		    strcmp(spec->events[same->origin].args ?: "", spec->events[def->origin].args ?: "") != 0)
			return error_set(resolver->error, ERROR_PARAMS,
					 "\"%s\" is named twice, with different --args; name it once",
					 def->name);
		if (same &&
		    spec_event_call_graph(spec, same->origin) != spec_event_call_graph(spec, def->origin))
			return error_set(resolver->error, ERROR_PARAMS,
					 "\"%s\" is named twice, with different call graphs; name it once",
					 def->name);
		/* An event that is also named in full must not be skipped if it cannot be opened. */
		if (same && !def->glob)
			same->glob = 0;
		if (!same)
			memmove(&resolver->defs[kept++], def, sizeof(*def));
	}
	resolver->count = kept;
	return 0;
}

/* A filter on a mixed list is refused: the events that cannot take it would arrive unfiltered. */
static int origin_set(struct resolver *resolver, const struct spec *spec, size_t origin, size_t first)
{
	for (size_t i = first; i < resolver->count; i++) {
		struct event_def *def = &resolver->defs[i];

		def->origin = (uint32_t)origin;
		if (spec->events[origin].args && def->kind != EVENT_PROBE)
			return error_set(
				resolver->error, ERROR_PARAMS,
				"\"%s\" has fixed fields; only probes take --args, so give it an -e of its own",
				def->name);
		if (spec->events[origin].filter && !catalog_kinds[def->kind].takes_filter)
			return error_set(
				resolver->error, ERROR_PARAMS,
				"\"%s\" has no fields to filter on; only system calls, tracepoints and probes take a filter, "
				"so give it an -e of its own",
				def->name);
	}
	return 0;
}

static int list_resolve(struct resolver *resolver, const struct spec *spec, size_t origin)
{
	const char *at = spec->events[origin].names;

	resolver->origin = &spec->events[origin];
	do {
		size_t first = resolver->count;

		at += strspn(at, SPACE);
		if ((*at == '{' ? group_resolve(resolver, &at) : member_resolve(resolver, &at)) < 0 ||
		    origin_set(resolver, spec, origin, first) < 0 || repeats_drop(resolver, spec, first) < 0)
			return -1;
		if (*at == '}')
			return error_set(resolver->error, ERROR_PARAMS,
					 "a group of events lacks its opening brace");
		if (resolver->count > CATALOG_EVENTS_MAX)
			return error_set(resolver->error, ERROR_LIMIT,
					 "a session takes at most %d events; name fewer", CATALOG_EVENTS_MAX);
	} while (*at++);
	return 0;
}

/* A !GLOB holds for the whole session, wherever it stands, so all are collected before names are resolved. */
static int exclusions_collect(struct resolver *resolver, const struct spec_event *list)
{
	const char *at = list->names;
	bool names_events = false;

	do {
		char text[EVENT_NAME_MAX];

		at += strspn(at, SPACE "{");
		if (*at != '!') {
			names_events = true;
			at += syntax_event_length(at);
			continue;
		}
		if (word_take(&at, syntax_event_length(at), text, resolver->error) < 0)
			return -1;
		if (resolver->exclusion_count == EXCLUSIONS_MAX)
			return error_set(
				resolver->error, ERROR_LIMIT,
				"a session takes at most %d names that start with \"!\"; use wider globs",
				EXCLUSIONS_MAX);
		resolver->exclusions[resolver->exclusion_count].glob = strdup(text + 1);
		if (!resolver->exclusions[resolver->exclusion_count++].glob)
			return error_no_memory(resolver->error);
	} while (*at++);
	if ((list->filter || list->args) && !names_events)
		return error_set(
			resolver->error, ERROR_PARAMS,
			"\"%s\" only leaves events out, and takes no %s; put --%s behind the -e that names the events",
			list->names, list->filter ? "filter" : "args", list->filter ? "filter" : "args");
	return 0;
}

/* A !GLOB that matches nothing is likely mistyped, and the events that it was meant for would flood in. */
static int exclusions_check(const struct resolver *resolver)
{
	for (size_t i = 0; i < resolver->exclusion_count; i++)
		if (!resolver->exclusions[i].matched)
			return error_set(
				resolver->error, ERROR_NO_EVENT,
				"\"!%s\" matches none of the session's events; give a whole name without modifiers, "
				"or a glob, as in -e 'sched:*' -e '!sched:sched_stat_*'",
				resolver->exclusions[i].glob);
	if (resolver->exclusion_count && !resolver->count)
		return error_set(resolver->error, ERROR_NO_EVENT,
				 "the names that start with \"!\" leave out all of the session's events");
	return 0;
}

const char *catalog_filter_of(const struct spec *spec, const struct event_def *def)
{
	return def->only_marks ? NULL : spec->events[def->origin].filter;
}

int catalog_resolve(const struct spec *spec, uint32_t session, struct event_def **defs, size_t *count,
		    struct error *error)
{
	struct resolver resolver = { .spec = spec, .session = session, .error = error };
	int result = 0;

	for (size_t i = 0; i < spec->event_count && result == 0; i++)
		result = exclusions_collect(&resolver, &spec->events[i]);
	for (size_t i = 0; i < spec->event_count && result == 0; i++)
		result = list_resolve(&resolver, spec, i);
	if (result == 0)
		result = exclusions_check(&resolver);
	if (result == 0)
		probe_entry_marks_add(&resolver);
	for (size_t i = 0; i < resolver.exclusion_count; i++)
		free(resolver.exclusions[i].glob);
	target_view_free(resolver.view);
	if (result < 0) {
		free(resolver.defs);
		return -1;
	}
	*defs = resolver.defs;
	*count = resolver.count;
	return 0;
}
