#include "server/refusals.h"

#include "base/log.h"
#include "host/keeper_client.h"
#include "durable/layout.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

struct refusals {
	uint32_t end; /* no row from here on was ever used */
	struct refusal rows[REFUSALS_MAX];
};

DURABLE_LAYOUT(DURABLE_REFUSALS, struct refusals);

struct refusals *refusals_adopt(int fd)
{
	void *table = mmap(NULL, sizeof(struct refusals), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	close(fd);
	return table == MAP_FAILED ? NULL : table;
}

void refusals_free(struct refusals *refusals)
{
	if (refusals)
		munmap(refusals, sizeof(*refusals));
}

static int refusals_create(struct refusals **refusals)
{
	struct keeper_item item;
	int result =
		keeper_create_memory(REFUSALS_SESSION, (struct keeper_tag){ 0 }, sizeof(**refusals), &item);

	if (result < 0)
		return result;
	*refusals = refusals_adopt(item.fd);
	if (*refusals)
		return 0;
	keeper_release(REFUSALS_SESSION, 0);
	return -ENOMEM;
}

static struct refusal *row_take(struct refusals *refusals)
{
	for (uint32_t i = 0; i < refusals->end; i++)
		if (!refusals->rows[i].used)
			return &refusals->rows[i];
	return refusals->end < REFUSALS_MAX ? &refusals->rows[refusals->end++] : NULL;
}

void refusals_add(struct refusals **refusals, const char *name, enum session_origin origin, uint64_t id,
		  const char *reason)
{
	int result = *refusals ? 0 : refusals_create(refusals);
	struct refusal *row;

	refusal_remove(refusals_find(*refusals, name));
	row = result < 0 ? NULL : row_take(*refusals);
	if (!row) {
		log_session(LOG_WARNING, name, "cannot list the session as failed: %s",
			    strerror(result < 0 ? -result : ENOSPC));
		return;
	}
	row->origin = origin;
	row->id = id;
	if (!id && getrandom(&row->id, sizeof(row->id), GRND_INSECURE) < 0)
		row->id = 0;
	snprintf(row->name, sizeof(row->name), "%s", name);
	snprintf(row->reason, sizeof(row->reason), "%s", reason);
	/* A worker that dies here must not leave the next one half a row. */
	atomic_signal_fence(memory_order_seq_cst);
	row->used = true;
}

struct refusal *refusals_next(struct refusals *refusals, const struct refusal *after)
{
	for (size_t i = after ? (size_t)(after - refusals->rows) + 1 : 0; refusals && i < refusals->end; i++)
		if (refusals->rows[i].used)
			return &refusals->rows[i];
	return NULL;
}

struct refusal *refusals_find(struct refusals *refusals, const char *name)
{
	struct refusal *row = refusals_next(refusals, NULL);

	while (row && strcmp(row->name, name) != 0)
		row = refusals_next(refusals, row);
	return row;
}

void refusal_remove(struct refusal *refusal)
{
	if (refusal)
		refusal->used = false;
}

void refusals_note_start(struct refusals *refusals, const char *name, enum session_origin origin)
{
	struct refusal *refusal = refusals_find(refusals, name);

	if (refusal && (origin == ORIGIN_FILE || origin == refusal->origin))
		refusal_remove(refusal);
}

struct json_object *refusal_describe(const struct refusal *refusal)
{
	struct json_object *info = json_object_new_object();

	member_set_string(info, "name", refusal->name);
	member_set_string(info, "id", cursor_id_text(refusal->id).text);
	member_set_string(info, "state", "failed");
	member_set_string(info, "origin", refusal->origin == ORIGIN_FILE ? "file" : "api");
	member_set_string(info, "reason", refusal->reason);
	return info;
}
