/* Puts a user probe on each of the files that its path means. */
#include "base/fd.h"
#include "catalog/probe/probe_internal.h"
#include "catalog/probe/probed_files.h"
#include "host/keeper_client.h"
#include "proto/spec.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIST_MAX 256

static int absence_explain(const char *path, const struct target_files *found, struct error *error)
{
	if (path[0] != '/')
		return error_set(
			error, ERROR_NO_EVENT,
			"cannot probe \"%s\": no file of that name is among the target's mappings, the "
			"loader's libraries or the system's programs; give its path",
			path);
	return error_set(error, ERROR_NO_EVENT, "cannot probe %s: %s", path,
			 found->failure == -ENOEXEC || found->failure == -ESTALE
				 ? "it is no ELF program or library"
				 : strerror(-found->failure));
}

/* It borrows the descriptor. Messages say which file a bare name has led to. */
static struct probe_file probe_file_of(const struct probe_request *request, const struct target_file *found)
{
	struct probe_file file = { .fd = found->program.fd, .pid = found->program.pid };
	char path[PATH_MAX];

	fd_path(file.fd, path);
	snprintf(file.path, sizeof(file.path), "%.*s", (int)sizeof(file.path) - 1,
		 request->path[0] == '/' || !path[0] ? request->path : path);
	return file;
}

int probe_file_open(const struct probe_request *request, struct probe_file *file, struct error *error)
{
	struct target_view *view = target_view_of_spec(request->spec);
	const struct target_files *found = view ? target_files_find(view, request->path) : NULL;
	int result = !found	    ? error_no_memory(error)
		     : found->count ? 0
				    : absence_explain(request->path, found, error);

	if (result == 0) {
		*file = probe_file_of(request, &found->items[0]);
		file->fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
		if (file->fd < 0)
			result = error_set(error, ERROR_SYSTEM, "cannot open %s: %s", file->path,
					   strerror(errno));
	}
	target_view_free(view);
	return result;
}

int probe_file_open_debug(const struct probe_file *file)
{
	return debug_file_open(&(struct program_file){ file->fd, file->pid });
}

/* Whether the plan of `wanted` can read the records of `made`, which may have more fields behind. */
static bool layout_serves(const struct probe_layout *made, const struct probe_layout *wanted)
{
	return made->count >= wanted->count &&
	       !memcmp(made->fields, wanted->fields, wanted->count * sizeof(*wanted->fields));
}

/* The --args that give a file without debug information the fields that one with it has given. */
static bool list_write(const struct probe_layout *layout, char *text, size_t size)
{
	FILE *out = fmemopen(text, size, "w");
	unsigned long position = 0;

	for (const struct probe_field *field = layout->fields; out && field < layout->fields + layout->count;
	     field++) {
		if (strncmp(field->name, "arg", 3) != 0 && strcmp(field->name, "ret") != 0)
			continue;
		for (; position < strtoul(field->name + 3, NULL, 10); position++)
			fputs(position ? ",_" : "_", out);
		fprintf(out, "%s%s:", position++ ? "," : "", field->name);
		if (field->form == PROBE_POINTER || field->form == PROBE_BOOL)
			fputs(field->form == PROBE_BOOL ? "bool" : "ptr", out);
		else
			fprintf(out, "%c%u", field->form == PROBE_UNSIGNED ? 'u' : 's', field->size * 8U);
	}
	return out && fclose(out) == 0 && position;
}

/* Changes `request` so that a further file gets the fields of `def`. Only one of the two files may have debug
 * information, and only one may be of a language whose returns are probed at their instructions. */
static int request_fit(struct probe_request *request, const struct probe_file *file,
		       const struct event_def *def, char list[LIST_MAX], struct error *error)
{
	struct event_def made = *def;
	struct error later;
	int result;

	request->first_offset = def->probe.first;
	result = probe_create(request, file, 0, &made, error);
	if (result == 0 && layout_serves(&made.probe, &def->probe))
		return 0;
	request->ignores_debug_info = true;
	if (probe_create(request, file, 0, &made, &later) == 0 && layout_serves(&made.probe, &def->probe))
		return 0;
	if (!request->args && list_write(&def->probe, list, LIST_MAX)) {
		request->args = list;
		request->ignores_debug_info = false;
		if (probe_create(request, file, 0, &made, &later) == 0 &&
		    layout_serves(&made.probe, &def->probe))
			return 0;
	}
	if (result < 0)
		return -1;
	return error_set(
		error, ERROR_UNSUPPORTED,
		"the arguments of \"%s\" in %s do not fit the probe's fields; start a session on that file",
		request->name, file->path);
}

/* Makes an event in tracefs for one file. The first file decides which fields the probe has. */
static int file_probe(const struct probe_request *request, const struct target_file *found, uint32_t session,
		      struct event_def *def, struct probed_file *probed, struct error *error)
{
	struct probe_file file = probe_file_of(request, found);
	struct probe_request fitted = *request;
	struct event_def made = *def;
	char list[LIST_MAX];

	made.tracepoint[0] = '\0';
	if ((def->has_files && request_fit(&fitted, &file, def, list, error) < 0) ||
	    probe_create(&fitted, &file, session, &made, error) < 0)
		return -1;
	if (!def->has_files)
		*def = made;
	def->has_files = true;
	*probed = (struct probed_file){ found->stamp, (uint32_t)made.attr.config,
					keeper_probe_number(made.tracepoint), PROBED_ACTIVE, found->on_host };
	return 0;
}

/* A unit that is not running may bring the file in its container. Until then the probe has no file, and the
 * fields that a C function without debug information has on this machine. */
static int probe_create_ahead(const struct probe_request *request, struct event_def *def, struct error *error)
{
	struct probe_sites sites = { .position = request->on_return ? POSITION_RETURN_HOOK : POSITION_ENTRY };
	struct probe_file own = { .fd = keeper_open_elf("/proc/self/exe") };
	struct probe_request plain = *request;
	struct probe_arguments *arguments;
	int result;

	plain.ignores_debug_info = true;
	result = probe_arguments_new(&plain, &own, &sites, &arguments, error);
	if (own.fd >= 0)
		close(own.fd);
	if (result < 0)
		return -1;
	def->probe = *probe_arguments_layout(arguments);
	def->has_files = true;
	def->attr.type = PERF_TYPE_TRACEPOINT;
	snprintf(def->tracepoint, sizeof(def->tracepoint), "not/yet");
	free(arguments);
	return 0;
}

int probe_files_create(struct resolver *resolver, const struct probe_request *request, struct event_def *def)
{
	const struct target_files *found;
	size_t count = 0;
	struct error error;

	if (!resolver->view && !(resolver->view = target_view_of_spec(resolver->spec)))
		return error_no_memory(resolver->error);
	found = target_files_find(resolver->view, request->path);
	if (!found->count && resolver->spec->unit && target_view_is_empty(resolver->view) &&
	    found->failure == -ENOENT && request->kind == PROBE_USER &&
	    strcmp(request->args ?: "", "auto") != 0)
		return probe_create_ahead(request, def, resolver->error);
	if (!found->count)
		return absence_explain(request->path, found, resolver->error);
	/* A file that cannot be probed while another can is found again, and reported, once the session runs.
	 */
	for (size_t i = 0; i < found->count && count < PROBED_FILES_MAX - 1; i++) {
		if (file_probe(request, &found->items[i], resolver->session, def, &def->files[count],
			       &error) == 0)
			count++;
		else if (i == 0)
			*resolver->error = error;
	}
	return count ? 0 : -1;
}

void probed_files_path(const struct event_def *def, char *path, size_t size)
{
	struct probe_request request;
	struct error ignored;

	probe_request_parse(def->name, &request, &ignored);
	snprintf(path, size, "%s", request.path);
}

const struct target_files *probed_files_find(struct target_view *view, const struct event_def *def,
					     struct error *absence)
{
	struct probe_request request;
	const struct target_files *found;

	probe_request_parse(def->name, &request, absence);
	found = target_files_find(view, request.path);
	if (!found->count)
		absence_explain(request.path, found, absence);
	return found;
}

int probed_files_add(const struct spec *spec, struct event_def *def, const struct target_file *found,
		     uint32_t session, struct probed_file *probed, struct error *error)
{
	struct probe_request request;

	if (probe_request_parse(def->name, &request, error) < 0)
		return -1;
	request.spec = spec;
	request.args = def->only_marks ? NULL : spec->events[def->origin].args;
	request.filter = catalog_filter_of(spec, def);
	return file_probe(&request, found, session, def, probed, error);
}
