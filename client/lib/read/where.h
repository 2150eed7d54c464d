/* Decides a condition for stream lines, by the rules of proto/condition/clause.h. */
#pragma once

#include "client/lib/read/picker.h"

/* Threads may share it. */
struct where;

/* Adds the values that it needs to `picks`, which must not be used after `where_free`. Fails with
 * ERROR_PARAMS and a message that begins with "--where". */
int where_new(const char *text, struct picks *picks, struct where **result, struct error *error);
void where_free(struct where *where);

/* Calls `visit` for each comparison, with the picks of its sides. That of a constant means nothing. */
typedef void where_visitor(void *context, const struct clause *clause, unsigned left, unsigned right);
void where_visit(const struct where *where, where_visitor *visit, void *context);

/* Says in `*fault` why the types in the picker's line keep a comparison from ever holding, as in "compares
 * text with a number", or sets it to NULL if they do not. False if the line lacks one of the values. */
bool where_judge_types(const struct clause *clause, unsigned left, unsigned right, struct picker *picker,
		       const char **fault);

bool where_holds(const struct where *where, struct picker *picker);
/* False if it holds for no line of this event, as `event == syscall:read` does for all other events. */
bool where_admits_event(const struct where *where, const char *event);
