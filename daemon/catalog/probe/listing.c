/* The probes of a file that a glob matches: for `event.list`, and as the events of a session. */
#include "catalog/probe/usdt.h"
#include "elf/demangle.h"
#include "elf/functions.h"
#include "proto/spec.h"
#include "proto/util/array.h"

#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

/* A reply must fit into the memory that connections share. */
#define LISTED_MAX 20000

struct function {
	uint64_t address;
	char *name, *signature; /* the second has a C++ function's parameters */
};

struct listing {
	const struct probe_request *request;
	const struct name_sink *sink;
	char glob[EVENT_NAME_MAX + 2];
	size_t listed;
	struct function *functions;
	size_t count, capacity;
	int result;
};

/* Writes the event's name that has `name` in the place of the request's glob. False if it is too long. */
static bool name_write(const struct probe_request *request, const char *name, char text[EVENT_NAME_MAX])
{
	int start = (int)(strlen(request->text) - strlen(request->name));

	return (size_t)snprintf(text, EVENT_NAME_MAX, "%.*s%s", start, request->text, name) < EVENT_NAME_MAX;
}

/* A name that is too long for an event is left out, since -e would refuse it. */
static void name_give(struct listing *listing, const char *name)
{
	const struct probe_request *request = listing->request;
	char text[EVENT_NAME_MAX];

	if (name_write(request, name, text) && ++listing->listed <= LISTED_MAX)
		listing->sink->take(listing->sink->context, text, EVENT_PROBE);
}

static int static_probe_take(void *context, const char *name)
{
	struct listing *listing = context;

	if (!fnmatch(listing->glob, name, 0))
		name_give(listing, name);
	return 0;
}

static int static_probes_list(struct listing *listing, const struct probe_file *file, struct error *error)
{
	struct usdt_file *usdt = probe_usdt_open(file, error);

	if (!usdt)
		return -1;
	probe_usdt_each(usdt, static_probe_take, listing);
	probe_usdt_close(usdt);
	return 0;
}

/* No call enters the cold part of a function. A function may come once from each of three tables. */
static void function_take(void *context, const struct table_symbol *symbol)
{
	char name[SYMBOL_NAME_MAX], signature[SYMBOL_NAME_MAX];
	struct listing *listing = context;
	struct function *function;

	if (listing->result < 0 || GELF_ST_TYPE(symbol->entry.st_info) != STT_FUNC ||
	    symbol->is_old_version || strstr(symbol->name, ".cold") ||
	    demangle(symbol->name, name) >= EVENT_NAME_MAX || fnmatch(listing->glob, name, 0))
		return;
	listing->result = listing->count == 3 * LISTED_MAX
				  ? -E2BIG
				  : ARRAY_RESERVE(listing->functions, listing->capacity, listing->count + 1);
	if (listing->result < 0)
		return;
	demangle_signature(symbol->name, signature);
	function = &listing->functions[listing->count++];
	*function =
		(struct function){ symbol->entry.st_value, strdup(name), strndup(signature, EVENT_NAME_MAX) };
	if (!function->name || !function->signature)
		listing->result = -ENOMEM;
}

static int function_compare(const void *left, const void *right)
{
	const struct function *a = left, *b = right;

	return strcmp(a->name, b->name) ?: strcmp(a->signature, b->signature);
}

/* Overloads need their parameters to be told apart. Other names are shown as stacks show them. */
static void functions_give(struct listing *listing)
{
	const struct function *first = listing->functions, *end = first + listing->count, *next;

	qsort(listing->functions, listing->count, sizeof(*first), function_compare);
	for (; first < end; first = next) {
		bool overloaded = false;

		for (next = first + 1; next < end && !strcmp(next->name, first->name); next++)
			overloaded |= next->address != first->address;
		name_give(listing, overloaded ? first->signature : first->name);
		for (const struct function *each = first + 1; overloaded && each < next; each++)
			if (function_compare(each - 1, each))
				name_give(listing, each->signature);
	}
}

static int functions_list(struct listing *listing, const struct probe_file *file, struct error *error)
{
	int code = functions_visit(&(struct program_file){ file->fd, file->pid }, function_take, listing);

	if (code == 0 && listing->result == 0 && listing->count)
		functions_give(listing);
	for (size_t i = 0; i < listing->count; i++) {
		free(listing->functions[i].name);
		free(listing->functions[i].signature);
	}
	free(listing->functions);
	if (code < 0)
		return error_set(error, ERROR_PARAMS, "cannot probe %s: it is no ELF program or library",
				 file->path);
	return listing->result == -ENOMEM ? error_no_memory(error) : 0;
}

int probe_list(const char *glob, const struct name_sink *sink, struct error *error)
{
	struct probe_request request = { 0 };
	struct listing listing = { &request, sink };
	char text[EVENT_NAME_MAX + 1];
	struct probe_file file;
	const char *any;
	int result;

	snprintf(text, sizeof(text), "%s%s", glob, glob[strlen(glob) - 1] == ':' ? "*" : "");
	if (probe_request_parse(text, &request, error) < 0)
		return -1;
	request.spec = &(struct spec){ 0 };
	any = strpbrk(request.name, GLOB_CHARACTERS) ? "" : "*";
	snprintf(listing.glob, sizeof(listing.glob), "%s%s%s", any, request.name, any);
	if (probe_file_open(&request, &file, error) < 0)
		return -1;
	result = (request.kind == PROBE_STATIC ? static_probes_list : functions_list)(&listing, &file, error);
	close(file.fd);
	if (result == 0 && (listing.listed > LISTED_MAX || listing.result == -E2BIG))
		return error_set(error, ERROR_LIMIT,
				 "\"%s\" matches more than %d names; give a narrower glob", glob, LISTED_MAX);
	return result;
}

struct expansion {
	struct resolver *resolver;
	struct probe_request request; /* with the glob for its name */
	size_t matched, skipped;
	uint32_t glob;
	struct error why_skipped; /* of the last */
};

/* A probe that cannot be set stays among the events, marked, so that the session can warn of it. */
static int expansion_take(void *context, const char *name)
{
	struct expansion *expansion = context;
	struct resolver *resolver = expansion->resolver;
	struct probe_request request = expansion->request;
	char text[EVENT_NAME_MAX];
	struct event_def *def;

	if (fnmatch(request.name, name, 0))
		return 0;
	if (!name_write(&request, name, text))
		return catalog_explain_long(text, resolver->error);
	expansion->matched++;
	if (resolver_excludes(resolver, text))
		return 0;
	request.text = text;
	snprintf(request.name, sizeof(request.name), "%s", name);
	if (probe_usdt_check(request.usdt, &request, &expansion->why_skipped) == 0) {
		if (probe_request_resolve(resolver, &request) < 0)
			return -1;
		def = &resolver->defs[resolver->count - 1];
	} else {
		if (!(def = resolver_add(resolver, EVENT_PROBE, text)))
			return -1;
		def->refusal = CATALOG_BAD_NOTE;
		expansion->skipped++;
	}
	def->glob = expansion->glob;
	return 0;
}

int probe_usdt_expand(struct resolver *resolver, const struct probe_request *request)
{
	struct expansion expansion = { resolver, *request, .glob = ++resolver->glob_count };
	size_t first = resolver->count;
	struct probe_file file;
	struct usdt_file *usdt;
	int result;

	if (probe_file_open(request, &file, resolver->error) < 0)
		return -1;
	expansion.request.usdt = usdt = probe_usdt_open(&file, resolver->error);
	result = usdt ? probe_usdt_each(usdt, expansion_take, &expansion) : -1;
	/* No probe has the glob for its name, so this fails and says what the file has instead. */
	if (result == 0 && !expansion.matched)
		result = probe_usdt_check(usdt, request, resolver->error);
	probe_usdt_close(usdt);
	close(file.fd);
	if (result == 0 && expansion.skipped && expansion.skipped == resolver->count - first) {
		*resolver->error = expansion.why_skipped;
		return -1;
	}
	return result;
}
