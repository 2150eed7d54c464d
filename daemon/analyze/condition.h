/* A condition of proto/clause.h, checked against the events that it is for, and evaluated on their samples.
 */
#pragma once

#include "analyze/operand.h"

struct condition;

/* `*condition` stays NULL where the place holds nothing, and needs freeing also after a failure. */
int condition_read(const struct scope *scope, const struct json_path *place, struct condition **condition);
/* The same for text that is not at `place`, which is then only for messages. */
int condition_compile(const struct scope *scope, const struct json_path *place, const char *text,
		      struct condition **condition);
void condition_free(struct condition *condition);

/* A comparison with an unknown value is false. */
bool condition_evaluate(const struct condition *condition, const struct facts *facts);

static inline bool condition_holds(const struct condition *condition, const struct facts *facts)
{
	return !condition || condition_evaluate(condition, facts);
}
