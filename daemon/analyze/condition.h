/* A condition of proto/condition/clause.h, checked against the events that it is for, and evaluated on their
 * samples. */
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

/* A comparison with a constant, as a BPF program makes it: it holds if
 * `((number & mask) - low <= high - low) == inside`, in unsigned arithmetic. */
struct number_range {
	uint64_t mask, low, high;
	bool inside;
};

/* Returns false if 64 bits cannot express it. */
bool condition_range(const struct condition *node, bool is_signed, struct number_range *range);

/* Calls `take` for each comparison of a number with a constant, while that returns true. Returns false also
 * if the condition is anything but such comparisons, each perhaps negated, joined by &&. */
bool condition_split(const struct condition *condition,
		     bool (*take)(void *context, const struct condition *node, const struct operand *left,
				  bool negated),
		     void *context);

/* If the whole condition is `X & bits`, or with `negated` `!(X & bits)`, returns X, and otherwise NULL. */
const struct operand *condition_bit_test(const struct condition *condition, uint32_t bits, bool negated);
