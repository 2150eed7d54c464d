/* Reads a probe's name, and takes it through the steps that probe_internal.h lists. */
#include "catalog/probe/usdt.h"
#include "proto/spec.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int probe_request_parse(const char *text, struct probe_request *request, struct error *error)
{
	const char *rest = strchr(text, ':') + 1;
	const char *colon = syntax_probe_colon(rest);

	*request = (struct probe_request){ .text = text,
					   .kind = text[0] == 'k' ? PROBE_KERNEL : PROBE_USER,
					   .on_return = text[1] == 'r' };
	if (text[1] == 's')
		return probe_usdt_parse(rest, request, error);
	if (request->kind == PROBE_KERNEL) {
		snprintf(request->name, sizeof(request->name), "%s", rest);
		return *rest ? 0
			     : error_set(error, ERROR_PARAMS,
					 "\"%s\" lacks a kernel function; write %sSYMBOL", text, text);
	}
	if (!colon || !colon[1] || colon == rest ||
	    (*rest != '/' && memchr(rest, '/', (size_t)(colon - rest))))
		return error_set(
			error, ERROR_PARAMS,
			"\"%s\" needs an absolute path or a bare name, and a function, as in uprobe:/bin/bash:readline",
			text);
	snprintf(request->path, sizeof(request->path), "%.*s", (int)(colon - rest), rest);
	snprintf(request->name, sizeof(request->name), "%s", colon + 1);
	return 0;
}

/* The kernel finds its own functions, so their one site has no offset. */
static int kernel_sites_of(const struct probe_request *request, struct probe_sites *sites,
			   struct error *error)
{
	const char *plus = strchr(request->name, '+');

	snprintf(sites->function.symbol, sizeof(sites->function.symbol), "%.*s",
		 (int)strcspn(request->name, "+"), request->name);
	if (request->on_return)
		sites->position = POSITION_RETURN_HOOK;
	else
		sites->position = plus && strtoull(plus + 1, NULL, 0) ? POSITION_INSIDE : POSITION_ENTRY;
	return probe_sites_add(sites, 0, 0, error) ? 0 : -1;
}

static int sites_of(const struct probe_request *request, const struct probe_file *file,
		    struct probe_sites *sites, struct error *error)
{
	if (request->kind == PROBE_KERNEL)
		return kernel_sites_of(request, sites, error);
	if (request->kind == PROBE_STATIC)
		return probe_usdt_sites(request, file, sites, error);
	if (probe_function_find(file, request->name, &sites->function, error) < 0)
		return -1;
	return probe_sites_find(request, file, sites, error);
}

int probe_create(const struct probe_request *request, const struct probe_file *file, uint32_t session,
		 struct event_def *def, struct error *error)
{
	struct probe_arguments *arguments = NULL;
	struct probe_sites sites = { 0 };
	int result = sites_of(request, file, &sites, error);

	if (!result)
		result = probe_arguments_new(request, file, &sites, &arguments, error);
	if (!result)
		def->probe = *probe_arguments_layout(arguments);
	def->inlined_copies = sites.function.inlined_copies;
	def->hooks_return = request->kind == PROBE_USER && sites.position == POSITION_RETURN_HOOK;
	def->caller_bytes = request->kind != PROBE_USER		? 0
			    : sites.position == POSITION_ENTRY	? STACK_BYTES_AT_ENTRY
			    : sites.position == POSITION_RETURN ? STACK_BYTES_AT_RETURN
								: 0;
	if (!result && session)
		result = probe_register(request, file, &sites, arguments, session, def, error);
	free(arguments);
	free(sites.sites);
	return result;
}

int probe_request_resolve(struct resolver *resolver, const struct probe_request *request)
{
	struct event_def *def = resolver_add(resolver, EVENT_PROBE, request->text);

	if (!def)
		return -1;
	if (request->kind != PROBE_KERNEL)
		return probe_files_create(resolver, request, def);
	return probe_create(request, &(struct probe_file){ .fd = -1 }, resolver->session, def,
			    resolver->error);
}

int probe_resolve(struct resolver *resolver, const char *text)
{
	struct probe_request request;

	if (probe_request_parse(text, &request, resolver->error) < 0)
		return -1;
	request.spec = resolver->spec;
	request.args = resolver->origin->args;
	request.filter = resolver->origin->filter;
	if (request.kind == PROBE_STATIC && strpbrk(request.name, GLOB_CHARACTERS))
		return probe_usdt_expand(resolver, &request);
	return probe_request_resolve(resolver, &request);
}

static bool event_copies_stack(const struct spec *spec, const struct event_def *def)
{
	enum spec_call_graph method = spec_event_call_graph(spec, def->origin);

	return method == SPEC_CALL_GRAPH_AUTO || method == SPEC_CALL_GRAPH_DWARF;
}

/* Whether a stack could meet the replaced address, and no event has a stack at each entry, which is `name`.
 */
static bool entry_lacks_marks(const struct resolver *resolver, const char *name)
{
	const struct spec *spec = resolver->spec;
	bool unwinds = false;

	for (const struct event_def *def = resolver->defs; def < resolver->defs + resolver->count; def++) {
		if (!event_copies_stack(spec, def))
			continue;
		if (strcmp(def->name, name) == 0 && !catalog_filter_of(spec, def) && spec->period <= 1 &&
		    !spec->frequency)
			return false;
		unwinds = true;
	}
	return unwinds && !spec->count;
}

void probe_entry_marks_add(struct resolver *resolver)
{
	for (size_t i = 0, named = resolver->count; i < named && resolver->count < CATALOG_EVENTS_MAX; i++) {
		char name[sizeof(resolver->defs->name)];
		size_t added = resolver->count;
		struct probe_request request;

		if (!resolver->defs[i].hooks_return)
			continue;
		snprintf(name, sizeof(name), "u%s", resolver->defs[i].name + strlen("uret"));
		if (!entry_lacks_marks(resolver, name) ||
		    probe_request_parse(name, &request, resolver->error) < 0)
			continue;
		request.spec = resolver->spec;
		if (probe_request_resolve(resolver, &request) < 0) {
			resolver->count = added;
			continue;
		}
		resolver->defs[added].only_marks = true;
		resolver->defs[added].origin = resolver->defs[i].origin;
		resolver->defs[added].attr.sample_period = 1;
		resolver->defs[added].inlined_copies = 0;
	}
}
