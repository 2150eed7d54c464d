#include "keeper/held_fds.h"

#include "proto/util/array.h"
#include "keeper/bpf_load.h"
#include "keeper/closer.h"
#include "base/address_search.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

struct held_fds {
	struct closer *closer;
	struct holding *holdings; /* by rising serial */
	size_t count, allocated, capacity;
	uint64_t last_serial;
};

int held_fds_new(struct closer *closer, size_t capacity, struct held_fds **held)
{
	struct held_fds *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	made->closer = closer;
	made->capacity = capacity;
	*held = made;
	return 0;
}

void held_fds_free(struct held_fds *held)
{
	if (!held)
		return;
	while (held->count)
		held_fds_release(held, held->holdings[0].item.session, 0);
	free(held->holdings);
	free(held);
}

int held_fds_reserve(struct held_fds *held)
{
	if (held->count >= held->capacity)
		return -EMFILE;
	closer_make_room(held->closer, held->capacity - held->count - 1);
	return ARRAY_RESERVE(held->holdings, held->allocated, held->count + 1);
}

/* From the end, because a group's leader was added just before its members. */
static const struct holding *find(const struct held_fds *held, uint32_t handle)
{
	for (size_t i = held->count; i--;)
		if (held->holdings[i].item.handle == handle)
			return &held->holdings[i];
	return NULL;
}

struct keeper_item held_fds_add(struct held_fds *held, const struct holding *holding)
{
	struct holding *added = &held->holdings[held->count];

	*added = *holding;
	do {
		added->serial = ++held->last_serial;
		added->item.handle = (uint32_t)added->serial;
	} while (!added->item.handle || added->item.handle == KEEPER_HANDLE_EVENTS ||
		 (added->serial > UINT32_MAX && find(held, added->item.handle)));
	held->count++;
	return added->item;
}

void held_fds_discard(struct held_fds *held, const struct holding *holding)
{
	switch (holding->kind) {
	case HOLDING_EVENT:
		ioctl(holding->item.fd, PERF_EVENT_IOC_DISABLE, 0);
		if (holding->aux.at)
			munmap(holding->aux.at, holding->aux.size);
		if (holding->ring.at)
			munmap(holding->ring.at, holding->ring.size);
		closer_add_event(held->closer, holding->item.fd, holding->tracepoint);
		break;
	case HOLDING_MEMORY:
		close(holding->item.fd);
		break;
	case HOLDING_PROBE:
		closer_add_probe(held->closer, holding->probe);
		break;
	case HOLDING_PROGRAMS:
		bpf_programs_free(holding->programs);
		break;
	}
}

int held_fds_find_event(const struct held_fds *held, uint32_t session, uint32_t handle)
{
	const struct holding *holding = find(held, handle);

	if (!holding || holding->kind != HOLDING_EVENT || holding->item.session != session)
		return -EBADF;
	return holding->item.fd;
}

const struct bpf_programs *held_fds_find_programs(const struct held_fds *held, uint32_t session)
{
	for (size_t i = held->count; i--;)
		if (held->holdings[i].kind == HOLDING_PROGRAMS && held->holdings[i].item.session == session)
			return held->holdings[i].programs;
	return NULL;
}

size_t held_fds_list(const struct held_fds *held, uint64_t *cursor, struct keeper_item *items, size_t most)
{
	size_t first = address_search(held->holdings, held->count, sizeof(struct holding), *cursor),
	       listed = 0;

	for (size_t i = first; i < held->count && listed < most; i++) {
		if (held->holdings[i].kind != HOLDING_PROBE)
			items[listed++] = held->holdings[i].item;
		*cursor = held->holdings[i].serial;
	}
	return listed;
}

static bool has_handle(const struct holding *holding, uint32_t handle)
{
	if (handle == KEEPER_HANDLE_EVENTS)
		return holding->kind == HOLDING_EVENT || holding->kind == HOLDING_PROGRAMS;
	return !handle || holding->item.handle == handle;
}

static void release_matching(struct held_fds *held, uint32_t session, uint32_t handle, bool probes)
{
	size_t kept = 0;

	for (size_t i = 0; i < held->count; i++) {
		const struct holding *holding = &held->holdings[i];

		if (holding->item.session == session && has_handle(holding, handle) &&
		    (holding->kind == HOLDING_PROBE) == probes)
			held_fds_discard(held, holding);
		else if (kept++ != i)
			held->holdings[kept - 1] = *holding;
	}
	held->count = kept;
}

void held_fds_release(struct held_fds *held, uint32_t session, uint32_t handle)
{
	release_matching(held, session, handle, false);
	if (!handle)
		release_matching(held, session, 0, true);
}

int held_fds_release_probe(struct held_fds *held, uint32_t session, uint32_t number)
{
	for (const struct holding *each = held->holdings; each < held->holdings + held->count; each++)
		if (each->kind == HOLDING_PROBE && each->item.session == session &&
		    each->probe.number == number) {
			release_matching(held, session, each->item.handle, true);
			/* Its file may have been overwritten, and it stays in the code until its last event
			 * is closed. */
			closer_rush(held->closer);
			return 0;
		}
	return -ENOENT;
}

static bool has_only_probes(const struct held_fds *held, uint32_t session)
{
	for (size_t i = 0; i < held->count; i++)
		if (held->holdings[i].item.session == session && held->holdings[i].kind != HOLDING_PROBE)
			return false;
	return true;
}

void held_fds_release_orphans(struct held_fds *held)
{
	for (size_t i = 0; i < held->count;) {
		const struct holding *holding = &held->holdings[i];

		if (holding->kind == HOLDING_PROBE && has_only_probes(held, holding->item.session))
			held_fds_release(held, holding->item.session, 0);
		else
			i++;
	}
}
