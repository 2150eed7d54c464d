/* The method `session.check`: starts a session file's session as a reload would, but never enables its
 * events, and closes it again. Nothing is saved, listed, replaced or evicted. */
#pragma once

#include "proto/value_check.h"
#include "server/registry.h"

struct rehearsal;

/* On the loop. `params` are the method's, and have its error. Returns NULL on a fault. */
struct rehearsal *rehearsal_new(struct registry *registry, const struct value_source *params);

/* Gives the method's result, and frees the rehearsal. It blocks, and any thread may call it. */
int rehearsal_run(struct rehearsal *rehearsal, struct json_object **result, struct error *error);
