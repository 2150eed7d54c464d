/* Tracepoints, as tracefs lists them. */
#include "catalog/catalog_internal.h"
#include "host/keeper_client.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

int tracepoint_read_id(struct event_def *def)
{
	char path[PATH_MAX], *text;
	int code;

	snprintf(path, sizeof(path), "events/%s/id", def->tracepoint);
	code = keeper_read(KEEPER_ROOT_TRACEFS, path, 64, &text, NULL);
	if (code < 0)
		return code;
	def->attr.type = PERF_TYPE_TRACEPOINT;
	def->attr.config = strtoull(text, NULL, 10);
	free(text);
	return 0;
}

int tracepoint_explain_tracefs(const char *name, int code, struct error *error)
{
	if ((code == -EACCES || code == -EPERM) && keeper_is_root())
		return error_set(
			error, ERROR_DENIED,
			"cannot look up \"%s\": tracefs is closed to the daemon; in a container, mount it at "
			"/sys/kernel/tracing or grant CAP_SYS_ADMIN",
			name);
	if (code == -EACCES || code == -EPERM)
		return error_set(
			error, ERROR_DENIED,
			"cannot look up \"%s\": only root may read tracefs; run this as root, or start the "
			"perfstream service and join the group perfstream",
			name);
	if (code == -ENOENT || code == -ENODEV)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"cannot look up \"%s\": tracefs is not available; it takes %s to mount it, and a "
			"kernel with CONFIG_EVENT_TRACING",
			name, keeper_is_root() ? "CAP_SYS_ADMIN" : "root");
	return error_set(error, ERROR_SYSTEM, "cannot look up \"%s\" in tracefs: %s", name, strerror(-code));
}

/* ftrace's entries are its own record layouts, and the daemon's probes end with their sessions. */
static bool system_is_listed(const char *system)
{
	return strcmp(system, "ftrace") != 0 && strncmp(system, "perfstream", strlen("perfstream")) != 0;
}

static int system_list(const char *system, const char *glob, const struct name_sink *sink)
{
	char path[PATH_MAX], name[EVENT_NAME_MAX];
	struct dir_list events;
	int code;

	snprintf(path, sizeof(path), "events/%s", system);
	code = dir_list_read(KEEPER_ROOT_TRACEFS, path, true, &events);
	for (size_t i = 0; i < events.count; i++) {
		snprintf(name, sizeof(name), "%s:%s", system, events.names[i]);
		if (!fnmatch(glob, name, 0))
			sink->take(sink->context, name, EVENT_TRACEPOINT);
	}
	dir_list_free(&events);
	return code == -ENOENT ? 0 : code; /* its module was unloaded meanwhile */
}

int tracepoint_list(const char *glob, const struct name_sink *sink)
{
	char system_glob[EVENT_NAME_MAX] = "*";
	const char *colon = strchr(glob, ':');
	struct dir_list systems;
	int code = dir_list_read(KEEPER_ROOT_TRACEFS, "events", true, &systems);

	if (colon && !memchr(glob, '[', (size_t)(colon - glob)))
		snprintf(system_glob, sizeof(system_glob), "%.*s", (int)(colon - glob), glob);
	for (size_t i = 0; i < systems.count && !code; i++)
		if (system_is_listed(systems.names[i]) && !fnmatch(system_glob, systems.names[i], 0))
			code = system_list(systems.names[i], glob, sink);
	dir_list_free(&systems);
	return code;
}

static int tracepoint_add(struct resolver *resolver, const char *name)
{
	size_t system_size = strspn(name, NAME_CHARACTERS);
	const char *event = name + system_size + 1;
	struct event_def *def;
	int code;

	if (!system_size || name[system_size] != ':' || !*event || event[strspn(event, NAME_CHARACTERS)] ||
	    strlen(name) >= sizeof(def->tracepoint))
		return NOT_FOUND;
	def = resolver_add(resolver, EVENT_TRACEPOINT, name);
	if (!def)
		return -1;
	memcpy(def->tracepoint, name, strlen(name) + 1);
	def->tracepoint[system_size] = '/';
	code = tracepoint_read_id(def);
	if (!code)
		return 0;
	resolver->count--;
	if (code == -ENOENT || code == -ENOTDIR)
		return NOT_FOUND;
	return tracepoint_explain_tracefs(name, code, resolver->error);
}

struct expansion {
	struct resolver *resolver;
	int result;
};

static void expansion_take(void *context, const char *name, enum event_kind kind)
{
	struct expansion *expansion = context;
	struct resolver *resolver = expansion->resolver;
	int result = expansion->result < 0 ? -1 : tracepoint_add(resolver, name);

	(void)kind;
	if (result == 0)
		resolver->defs[resolver->count - 1].glob = resolver->glob_count;
	if (result != NOT_FOUND)
		expansion->result = result;
}

int tracepoint_resolve(struct resolver *resolver, const char *pattern)
{
	struct expansion expansion = { resolver, NOT_FOUND };
	int code;

	if (!strpbrk(pattern, GLOB_CHARACTERS))
		return tracepoint_add(resolver, pattern);
	resolver->glob_count++;
	code = tracepoint_list(pattern, &(struct name_sink){ expansion_take, &expansion });
	return code < 0 ? tracepoint_explain_tracefs(pattern, code, resolver->error) : expansion.result;
}
