#include "keeper/held_fds.h"

#include "keeper/closer.h"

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

int held_fds_new(struct closer *closer, size_t capacity, struct held_fds **store)
{
	struct held_fds *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	made->closer = closer;
	made->capacity = capacity;
	*store = made;
	return 0;
}

void held_fds_free(struct held_fds *store)
{
	if (!store)
		return;
	while (store->count)
		held_fds_release(store, store->holdings[0].item.session, 0);
	free(store->holdings);
	free(store);
}

int held_fds_reserve(struct held_fds *store)
{
	if (store->count >= store->capacity)
		return -EMFILE;
	closer_make_room(store->closer, store->capacity - store->count - 1);

	if (store->count == store->allocated) {
		size_t allocated = store->allocated ? store->allocated * 2 : 64;
		struct holding *grown = reallocarray(store->holdings, allocated, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		store->holdings = grown;
		store->allocated = allocated;
	}
	return 0;
}

/* From the end, because a group's leader was added just before its members. */
static const struct holding *find(const struct held_fds *store, uint32_t handle)
{
	for (size_t i = store->count; i--;)
		if (store->holdings[i].item.handle == handle)
			return &store->holdings[i];
	return NULL;
}

struct keeper_item held_fds_add(struct held_fds *store, const struct holding *holding)
{
	struct holding *added = &store->holdings[store->count];

	*added = *holding;
	do {
		added->serial = ++store->last_serial;
		added->item.handle = (uint32_t)added->serial;
	} while (!added->item.handle || added->item.handle == KEEPER_HANDLE_EVENTS ||
		 (added->serial > UINT32_MAX && find(store, added->item.handle)));
	store->count++;
	return added->item;
}

void held_fds_discard(struct held_fds *store, const struct holding *holding)
{
	switch (holding->kind) {
	case HOLDING_EVENT:
		ioctl(holding->item.fd, PERF_EVENT_IOC_DISABLE, 0);
		if (holding->aux.at)
			munmap(holding->aux.at, holding->aux.size);
		if (holding->ring.at)
			munmap(holding->ring.at, holding->ring.size);
		closer_add_event(store->closer, holding->item.fd, holding->tracepoint);
		break;
	case HOLDING_MEMORY:
		close(holding->item.fd);
		break;
	case HOLDING_PROBE:
		closer_add_probe(store->closer, holding->probe);
		break;
	}
}

int held_fds_find_event(const struct held_fds *store, uint32_t session, uint32_t handle)
{
	const struct holding *holding = find(store, handle);

	if (!holding || holding->kind != HOLDING_EVENT || holding->item.session != session)
		return -EBADF;
	return holding->item.fd;
}

size_t held_fds_list(const struct held_fds *store, uint64_t *cursor, struct keeper_item *items, size_t most)
{
	size_t low = 0, high = store->count, listed = 0;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (store->holdings[middle].serial <= *cursor)
			low = middle + 1;
		else
			high = middle;
	}
	for (size_t i = low; i < store->count && listed < most; i++) {
		if (store->holdings[i].kind != HOLDING_PROBE)
			items[listed++] = store->holdings[i].item;
		*cursor = store->holdings[i].serial;
	}
	return listed;
}

static bool has_handle(const struct holding *holding, uint32_t handle)
{
	if (handle == KEEPER_HANDLE_EVENTS)
		return holding->kind == HOLDING_EVENT;
	return !handle || holding->item.handle == handle;
}

static void release_matching(struct held_fds *store, uint32_t session, uint32_t handle, bool probes)
{
	size_t kept = 0;

	for (size_t i = 0; i < store->count; i++) {
		const struct holding *holding = &store->holdings[i];

		if (holding->item.session == session && has_handle(holding, handle) &&
		    (holding->kind == HOLDING_PROBE) == probes)
			held_fds_discard(store, holding);
		else if (kept++ != i)
			store->holdings[kept - 1] = *holding;
	}
	store->count = kept;
}

void held_fds_release(struct held_fds *store, uint32_t session, uint32_t handle)
{
	release_matching(store, session, handle, false);
	if (!handle)
		release_matching(store, session, 0, true);
}

static bool has_only_probes(const struct held_fds *store, uint32_t session)
{
	for (size_t i = 0; i < store->count; i++)
		if (store->holdings[i].item.session == session && store->holdings[i].kind != HOLDING_PROBE)
			return false;
	return true;
}

void held_fds_release_orphans(struct held_fds *store)
{
	for (size_t i = 0; i < store->count;) {
		const struct holding *holding = &store->holdings[i];

		if (holding->kind == HOLDING_PROBE && has_only_probes(store, holding->item.session))
			held_fds_release(store, holding->item.session, 0);
		else
			i++;
	}
}
