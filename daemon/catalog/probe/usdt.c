/* Static probes: from PROVIDER:NAME, or a glob, to the sites and operands that the file's notes give. */
#include "catalog/probe/usdt.h"

#include "elf/arguments/usdt_operand.h"
#include "elf/arguments/variables.h"
#include "proto/util/suggest.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__aarch64__)
#define RUNS_HERE(machine) ((machine) == EM_AARCH64)
#else
#define RUNS_HERE(machine) ((machine) == EM_X86_64 || (machine) == EM_386)
#endif

struct usdt_file {
	const struct probe_file *file;
	struct usdt_notes notes;
	struct variables *variables; /* read when the first operand names one */
};

/* The path may hold colons. A glob such as * may stand for both words of the name. */
int probe_usdt_parse(const char *rest, struct probe_request *request, struct error *error)
{
	const char *base = strrchr(rest, '/') ?: rest, *end = strrchr(base, ':');

	if (end)
		end = memrchr(base, ':', (size_t)(end - base)) ?: end;
	if (!end || end == rest || !end[1])
		return error_set(error, ERROR_PARAMS,
				 "\"%s\" needs a file and a probe; write usdt:PATH:PROVIDER:NAME, or "
				 "usdt:PATH:* for all of the file's",
				 request->text);
	request->kind = PROBE_STATIC;
	snprintf(request->path, sizeof(request->path), "%.*s", (int)(end - rest), rest);
	snprintf(request->name, sizeof(request->name), "%s", end + 1);
	return 0;
}

void probe_usdt_close(struct usdt_file *usdt)
{
	if (!usdt)
		return;
	usdt_notes_free(&usdt->notes);
	variables_free(usdt->variables);
	free(usdt);
}

static int read_explain(const char *path, int code, struct error *error)
{
	if (code == -ENOEXEC)
		return error_set(error, ERROR_PARAMS, "cannot probe %s: it is no ELF program or library",
				 path);
	if (code == -EOPNOTSUPP)
		return error_set(error, ERROR_UNSUPPORTED, "cannot probe %s: it is for another processor",
				 path);
	if (code == -EFBIG)
		return error_set(error, ERROR_LIMIT,
				 "cannot probe %s: the notes of its static probes take more than %u MiB",
				 path, USDT_NOTES_BYTES_MAX >> 20);
	if (code == -EIO)
		return error_set(error, ERROR_PARAMS,
				 "cannot probe %s: it is damaged, and ends before its notes do", path);
	return error_no_memory(error);
}

struct usdt_file *probe_usdt_open(const struct probe_file *file, struct error *error)
{
	struct usdt_file *usdt = calloc(1, sizeof(*usdt));
	int code = usdt ? usdt_notes_read(file->fd, &usdt->notes) : -ENOMEM;

	if (code == 0 && !RUNS_HERE(usdt->notes.machine))
		code = -EOPNOTSUPP;
	if (code < 0) {
		read_explain(file->path, code, error);
		probe_usdt_close(usdt);
		return NULL;
	}
	usdt->file = file;
	return usdt;
}

static void name_write(const struct usdt_site *site, char name[EVENT_NAME_MAX])
{
	snprintf(name, EVENT_NAME_MAX, "%s:%s", site->provider, site->name);
}

int probe_usdt_each(const struct usdt_file *usdt, int (*take)(void *context, const char *name), void *context)
{
	const struct usdt_notes *notes = &usdt->notes;
	char name[EVENT_NAME_MAX];
	int result = 0;

	for (size_t i = 0; result == 0 && i < notes->count; i += usdt_notes_probe_size(notes, i)) {
		name_write(&notes->sites[i], name);
		result = take(context, name);
	}
	return result;
}

static int unknown_explain(const struct usdt_file *usdt, const char *typed, struct error *error)
{
	const char *path = usdt->file->path, *colon = strchr(typed, ':');
	struct suggestion suggestion = { .typed = typed };
	const struct usdt_notes *notes = &usdt->notes;
	char name[EVENT_NAME_MAX];
	const char *best = NULL;

	for (size_t i = 0; !best && i < notes->count; i += usdt_notes_probe_size(notes, i)) {
		name_write(&notes->sites[i], name);
		suggestion_offer(&suggestion, name);
		if (!strcmp(notes->sites[i].name, colon ? colon + 1 : typed))
			best = name;
	}
	if (best || suggestion.best[0])
		return error_set(error, ERROR_NO_EVENT, "no static probe \"%s\" in %s; did you mean \"%s\"?",
				 typed, path, best ?: suggestion.best);
	if (!notes->count && !notes->nameless)
		return error_set(error, ERROR_NO_EVENT,
				 "%s has no static probes; they may be in a library that it loads, or it was "
				 "built without them",
				 path);
	return error_set(error, ERROR_NO_EVENT,
			 "no static probe \"%s\" in %s%s; perfstream events 'usdt:%s:*' lists them", typed,
			 path, notes->nameless ? ", unless it is in a note that is damaged" : "", path);
}

static int variable_find(void *context, const char *name, uint64_t *address)
{
	struct usdt_file *usdt = context;

	if (!usdt->variables) {
		int debug_fd = probe_file_open_debug(usdt->file);

		usdt->variables = variables_read(usdt->file->fd, debug_fd);
		if (debug_fd >= 0)
			close(debug_fd);
	}
	return usdt->variables ? variables_find(usdt->variables, name, address) : -ENOMEM;
}

/* A field cannot hold a floating-point number. Its bits would pass for a wrong integer, so they are fetched
 * only for a list in --args, where the user gives them a type. */
static void operands_read(const struct probe_request *request, struct usdt_file *usdt,
			  const struct usdt_site *note, struct probe_site *site)
{
	const bool has_list = request->args && strcmp(request->args, "auto") != 0;
	struct usdt_scope scope = { &usdt->notes, note, variable_find, usdt };
	const char *list = note->operands;
	struct usdt_operand read;

	while (site->operand_count < PROBE_OPERANDS_MAX && usdt_operand_next(&scope, &list, &read)) {
		struct probe_operand *operand = &site->operands[site->operand_count++];

		*operand = (struct probe_operand){ .source = read.source,
						   .size = (uint8_t)read.size,
						   .is_signed = read.is_signed };
		if (read.is_floating && !read.obstacle && !has_list)
			read.obstacle = "a floating-point number";
		if (read.obstacle)
			snprintf(operand->obstacle, sizeof(operand->obstacle), "%s (%.*s)", read.obstacle,
				 (int)(read.text_size < 34 ? read.text_size : 34), read.text);
	}
}

/* The index of the probe's first site, or the count of sites. */
static size_t probe_find(const struct usdt_notes *notes, const char *typed)
{
	size_t low = 0, high = notes->count;
	char provider[EVENT_NAME_MAX], *name = provider;
	struct usdt_site key;

	snprintf(provider, sizeof(provider), "%s", typed);
	strsep(&name, ":");
	key = (struct usdt_site){ .provider = provider, .name = name ?: "" };
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (usdt_probe_compare(&notes->sites[middle], &key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < notes->count && !usdt_probe_compare(&notes->sites[low], &key) ? low : notes->count;
}

/* A probe with one bad site is refused whole. With the others alone it would miss hits and not say so. */
static int site_check(const struct probe_request *request, const struct usdt_site *note, struct error *error)
{
	if (note->damage)
		return error_set(error, ERROR_UNSUPPORTED,
				 "cannot probe \"%s\": its note in the file is damaged: %s", request->text,
				 note->damage);
	if (note->semaphore_mapped_twice)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"cannot probe \"%s\": two segments map the page of its semaphore, so the kernel "
			"would set the wrong copy; link the file with -z separate-loadable-segments",
			request->text);
	return 0;
}

int probe_usdt_check(const struct usdt_file *usdt, const struct probe_request *request, struct error *error)
{
	const struct usdt_notes *notes = &usdt->notes;
	size_t first = probe_find(notes, request->name);

	if (first == notes->count)
		return unknown_explain(usdt, request->name, error);
	for (size_t i = first, end = first + usdt_notes_probe_size(notes, first); i < end; i++)
		if (site_check(request, &notes->sites[i], error) < 0)
			return -1;
	return 0;
}

static int sites_read(const struct probe_request *request, struct usdt_file *usdt, struct probe_sites *sites,
		      struct error *error)
{
	const struct usdt_notes *notes = &usdt->notes;
	size_t first = probe_find(notes, request->name);

	if (probe_usdt_check(usdt, request, error) < 0)
		return -1;
	sites->position = POSITION_STATIC;
	for (size_t i = first, end = first + usdt_notes_probe_size(notes, first); i < end; i++) {
		const struct usdt_site *note = &notes->sites[i];
		struct probe_site *site = probe_sites_add(sites, note->address, note->offset, error);

		if (!site)
			return -1;
		site->semaphore = note->semaphore;
		operands_read(request, usdt, note, site);
	}
	return 0;
}

static bool is_same_file(int first_fd, int second_fd)
{
	struct stat first, second;

	return fstat(first_fd, &first) == 0 && fstat(second_fd, &second) == 0 &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

int probe_usdt_sites(const struct probe_request *request, const struct probe_file *file,
		     struct probe_sites *sites, struct error *error)
{
	struct usdt_file *usdt;
	int result;

	if (request->usdt && is_same_file(request->usdt->file->fd, file->fd))
		return sites_read(request, request->usdt, sites, error);
	usdt = probe_usdt_open(file, error);
	result = usdt ? sites_read(request, usdt, sites, error) : -1;
	probe_usdt_close(usdt);
	return result;
}
