/* Tracepoint fields: a row for each value, and at the end a view for each event with a column per field.
 *
 * Only the end of the stream tells which fields an event has, which of them have symbolic forms, and whether
 * a decimal string is a large number or a text. */
#pragma once

#include "client/export/formats/sqlite/database.h"
#include "client/lib/read/line.h"

/* An event's further fields are in the `fields` table only. */
#define FIELDS_PER_VIEW 500

/* Zeroed, it is empty. */
struct fields {
	struct table names, columns, events;
};

void fields_add(struct fields *fields, struct database *database, const struct line *line, uint64_t sample,
		uint32_t event);
/* `events` has the names of the events, by the ids given to `fields_add`. */
void fields_create_views(const struct fields *fields, struct database *database, const struct table *events);
void fields_release(struct fields *fields);
