/* A `where` condition: comparisons of operands, joined by &&, || and !. */
#pragma once

#include "analyze/operand.h"

struct condition;

/* `*condition` stays NULL where the place holds nothing, and needs freeing also after a failure. */
int condition_read(const struct scope *scope, const struct json_path *place, struct condition **condition);
void condition_free(struct condition *condition);

/* A comparison with an unknown value is false. */
bool condition_evaluate(const struct condition *condition, const struct facts *facts);

static inline bool condition_holds(const struct condition *condition, const struct facts *facts)
{
	return !condition || condition_evaluate(condition, facts);
}
