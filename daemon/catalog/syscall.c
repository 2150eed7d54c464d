/* `syscall:` events: the rows of the table of calls. Resolving them reads no file. */
#include "catalog/catalog_internal.h"
#include "decode/syscall/numbers.h"
#include "proto/util/array.h"
#include "proto/util/suggest.h"

#include <stdio.h>

/* The calls whose tracepoints have another name. */
static const char *const tracepoint_names[][2] = {
	{ "fstat", "newfstat" }, { "lstat", "newlstat" }, { "sendfile", "sendfile64" },
	{ "stat", "newstat" },	 { "umount2", "umount" }, { "uname", "newuname" },
};

static void name_write(char name[EVENT_NAME_MAX], const struct system_call *call)
{
	snprintf(name, EVENT_NAME_MAX, CALL_PREFIX "%s", call->name);
}

void syscall_list(const struct name_sink *sink)
{
	char name[EVENT_NAME_MAX];

	for (size_t i = 0; i < call_count; i++) {
		name_write(name, &calls[i]);
		sink->take(sink->context, name, EVENT_SYSCALL);
	}
}

const struct system_call *syscall_of(const struct event_def *def)
{
	return def->kind == EVENT_SYSCALL ? call_find(def->name + strlen(CALL_PREFIX)) : NULL;
}

void catalog_nearest_tracepoint(const struct event_def *def, char *name, size_t size)
{
	const struct system_call *call = syscall_of(def);
	const char *traced = call->name;

	for (size_t i = 0; i < ARRAY_LENGTH(tracepoint_names); i++)
		if (!strcmp(tracepoint_names[i][0], call->name))
			traced = tracepoint_names[i][1];
	if (call->flags & CALL_IS_END)
		snprintf(name, size, "sched:sched_process_exit");
	else if (call_is_unknown(call) || call->flags & CALL_ONLY_32_BIT)
		snprintf(name, size, "raw_syscalls:sys_enter");
	else
		snprintf(name, size, "syscalls:sys_enter_%s", traced);
}

/* The call that `typed` names in the words of a tracepoint, or as a 32-bit program knows it. */
static const struct system_call *call_meant(const char *typed)
{
	static const char *const prefixes[] = { "sys_enter_", "sys_exit_", "sys_" };

	for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++)
		if (!strncmp(typed, prefixes[i], strlen(prefixes[i])))
			typed += strlen(prefixes[i]);
	for (size_t i = 0; i < ARRAY_LENGTH(tracepoint_names); i++)
		if (!strcmp(tracepoint_names[i][1], typed))
			typed = tracepoint_names[i][0];
	return call_find(typed) ?: call_find_by_form(typed);
}

static int explain_unknown(const char *text, struct error *error)
{
	const char *typed = text + strlen(CALL_PREFIX);
	const struct system_call *meant = call_meant(typed);
	struct suggestion suggestion = { .typed = typed };

	if (*typed == '%')
		return error_set(
			error, ERROR_NO_EVENT,
			"no class of calls \"%s\"; the classes are %%file, %%desc, %%net and %%process",
			text);
	if (strpbrk(typed, ":/"))
		return error_set(error, ERROR_PARAMS,
				 "no event \"%s\"; a system call takes no modifiers or terms", text);
	for (size_t i = 0; i < call_count; i++)
		suggestion_offer(&suggestion, calls[i].name);
	if (meant || suggestion.best[0])
		return error_set(error, ERROR_NO_EVENT,
				 "no event \"%s\"; did you mean \"" CALL_PREFIX "%s\"?", text,
				 meant ? meant->name : suggestion.best);
	return error_set(error, ERROR_NO_EVENT,
			 "no event %s\"%s\"; \"perfstream events syscall:\" lists the calls",
			 strpbrk(typed, "*?[") ? "matches " : "", text);
}

int syscall_resolve(struct resolver *resolver, const char *text)
{
	const size_t first = resolver->count;
	const uint32_t glob = strpbrk(text, "*?[%") ? ++resolver->glob_count : 0;
	char name[EVENT_NAME_MAX];

	for (size_t i = 0; i < call_count; i++) {
		struct event_def *def;

		name_write(name, &calls[i]);
		if (!event_name_matches(text, name) || (glob && calls[i].flags & CALL_IS_END))
			continue;
		def = resolver_add(resolver, EVENT_SYSCALL, name);
		if (!def)
			return -1;
		def->attr.type = PERF_TYPE_SOFTWARE;
		def->attr.config = PERF_COUNT_SW_BPF_OUTPUT;
		def->glob = glob;
	}
	return resolver->count > first ? 0 : explain_unknown(text, resolver->error);
}
