/* Has the keeper register a probe's sites as one tracepoint, for as long as its session lasts. The uprobe
 * PMU would need no tracefs, but when its event is inherited, the kernel reads the path again from the memory
 * of the task that forks. */
#include "catalog/probe/probe_internal.h"
#include "host/keeper_client.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static int probe_explain(const struct event_def *def, int code, struct error *error)
{
	bool kernel = def->name[0] == 'k';

	if ((code == -EACCES || code == -EPERM) && keeper_is_root())
		return error_set(
			error, ERROR_DENIED,
			"cannot create \"%s\": the kernel forbids it; probes need a kernel that is not locked "
			"down and, in a container, CAP_SYS_ADMIN",
			def->name);
	if (code == -EACCES || code == -EPERM)
		return error_set(
			error, ERROR_DENIED,
			"cannot create \"%s\": probes need root, and a kernel that is not locked down; run "
			"this as root, or through the perfstream service",
			def->name);
	if (code == -EOPNOTSUPP || code == -ENODEV || (kernel && !pmu_exists("kprobe")))
		return error_set(error, ERROR_UNSUPPORTED,
				 "cannot create \"%s\": this kernel lacks CONFIG_%s_EVENTS", def->name,
				 kernel ? "KPROBE" : "UPROBE");
	if (kernel && code == -EADDRNOTAVAIL)
		return error_set(error, ERROR_NO_EVENT,
				 "cannot create \"%s\": the kernel has several functions of that name",
				 def->name);
	if (kernel && (code == -ENOENT || code == -EINVAL))
		return error_set(
			error, ERROR_NO_EVENT,
			"cannot create \"%s\": the kernel has no such function, or none that may be probed; "
			"see /proc/kallsyms",
			def->name);
	if (code == -E2BIG)
		return error_set(error, ERROR_LIMIT,
				 "cannot create \"%s\": the kernel cannot fetch so much for one probe; "
				 "name fewer strings in --args, or in the filter",
				 def->name);
	return error_set(error, ERROR_SYSTEM, "cannot create \"%s\": %s", def->name, strerror(-code));
}

int probe_register(const struct probe_request *request, const struct probe_file *file,
		   const struct probe_sites *sites, const struct probe_arguments *arguments, uint32_t session,
		   struct event_def *def, struct error *error)
{
	int code = 0;

	for (size_t i = 0; i < sites->count && !code; i++) {
		struct fetch_site site = { .offset = sites->sites[i].offset,
					   .semaphore = sites->sites[i].semaphore,
					   .hooks_return = sites->position == POSITION_RETURN_HOOK };

		if (request->kind == PROBE_KERNEL)
			snprintf(site.symbol, sizeof(site.symbol), "%s", request->name);
		probe_arguments_fetch(arguments, &sites->sites[i], &site);
		code = keeper_add_probe(session, file->fd, &site, def->tracepoint);
	}
	if (!code)
		code = tracepoint_read_id(def);
	return code < 0 ? probe_explain(def, code, error) : 0;
}
