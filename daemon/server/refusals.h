/* The sessions of files and of saved state that could not start, by name and with the reason.
 *
 * The table lies in memory that the keeper holds, so it outlasts a worker. It is made at the first refusal;
 * until then it is NULL, which every call accepts. Only the loop uses it. */
#pragma once

#include "catalog/attrs.h"
#include "session/request.h"

/* The keeper's number for the table. Those of sessions are lower. */
#define REFUSALS_SESSION (SAMPLING_PROBE_SESSION - 1)

/* More than there can be session files and saved sessions. Only the rows in use take memory. */
#define REFUSALS_MAX 2048

struct refusal {
	bool used;
	enum session_origin origin;
	uint64_t id; /* a saved session keeps the one that it was saved with */
	char name[SPEC_NAME_MAX + 1];
	char reason[ERROR_MESSAGE_MAX];
};

struct refusals;

/* Maps the table that the last worker left, and closes `fd`. Returns NULL if that fails. */
struct refusals *refusals_adopt(int fd);
/* The keeper keeps it. */
void refusals_free(struct refusals *refusals);

/* Replaces any earlier one of that name. With an `id` of 0 it gets a new one. A failure is logged. */
void refusals_add(struct refusals **refusals, const char *name, enum session_origin origin, uint64_t id,
		  const char *reason);
struct refusal *refusals_find(struct refusals *refusals, const char *name);

/* The first one for a NULL `after`, and NULL after the last. */
struct refusal *refusals_next(struct refusals *refusals, const struct refusal *after);

/* Accepts NULL. */
void refusal_remove(struct refusal *refusal);

/* A session of that name and origin has started, so its refusal is removed. A file's refusal stays if it was
 * a client that started the session.
 */
void refusals_note_start(struct refusals *refusals, const char *name, enum session_origin origin);

/* Its status, as the protocol gives it. */
struct json_object *refusal_describe(const struct refusal *refusal);
