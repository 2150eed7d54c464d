/* Chooses the instructions of a function that get a probe. */
#include "catalog/probe/probe_internal.h"
#include "proto/array.h"

struct probe_site *probe_sites_add(struct probe_sites *sites, uint64_t address, uint64_t offset,
				   struct error *error)
{
	if (sites->count == PROBE_SITES_MAX) {
		error_set(error, ERROR_LIMIT, "a probe may lie at no more than %d places in its file",
			  PROBE_SITES_MAX);
		return NULL;
	}
	if (ARRAY_RESERVE(sites->sites, sites->capacity, sites->count + 1) < 0) {
		error_no_memory(error);
		return NULL;
	}
	sites->sites[sites->count] = (struct probe_site){ .address = address, .offset = offset };
	return &sites->sites[sites->count++];
}

int probe_sites_find(const struct probe_request *request, const struct probe_file *file,
		     struct probe_sites *sites, struct error *error)
{
	(void)file;
	sites->position = request->on_return ? POSITION_RETURN_HOOK : POSITION_ENTRY;
	return probe_sites_add(sites, sites->function.address, sites->function.offset, error) ? 0 : -1;
}
