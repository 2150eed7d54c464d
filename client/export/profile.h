/* What a profile adds up: the choices that folded, svg and pprof share.
 *
 * A line is a sample or a wait. Waits are spans and system calls, and weigh as much as they lasted. Time
 * spent waiting and time spent running make no sum, so a profile shows one of the two kinds. Which one is
 * known only after the last line, so a format keeps both, each by count and by amount. */
#pragma once

#include "client/lib/read/line.h"

enum profile_kind {
	PROFILE_SAMPLES,
	PROFILE_WAITS,
	PROFILE_KINDS,
};

enum profile_side {
	PROFILE_INPUT,
	PROFILE_BASE, /* what the input is compared with */
	PROFILE_SIDES,
};

/* As `--weight` names them. */
enum profile_weight {
	WEIGHT_DEFAULT,
	WEIGHT_SAMPLES,
	WEIGHT_PERIOD,
	WEIGHT_DURATION,
};

struct weight {
	uint64_t count;
	uint64_t amount; /* of samples, their periods; of waits, nanoseconds */
};

/* A sum that wraps around is never shown: `profile_choose` refuses it. */
static inline void weight_add(struct weight *sum, struct weight more)
{
	sum->count += more.count;
	sum->amount += more.amount;
}

struct profile_item {
	enum profile_kind kind;
	struct text subject; /* the event, or the span's name */
	struct weight weight;
};

/* The lines of one kind, of both sides. */
struct profile_part {
	struct weight totals[PROFILE_SIDES];
	struct table subjects; /* each with a bit for the sides that have it */
	uint64_t first_ts[PROFILE_SIDES], last_ts[PROFILE_SIDES];
	bool has_stacks, overflows;
	bool lacks_period; /* a clock's sample does not say how much time it stands for */
};

/* A zeroed one is empty. The caller sets the first four members. */
struct profile {
	enum profile_weight weight;
	bool has_base;
	bool scales;		/* the base is scaled to the input's total */
	enum profile_side side; /* of the lines that come now */

	struct profile_part parts[PROFILE_KINDS];
	bool ran_to_exit[PROFILE_SIDES];
	struct table traced; /* the events that `session` lines list, with bits as in `subjects` */

	/* Set by `profile_choose`. */
	enum profile_kind kind;
	bool by_amount;
};

/* False for a line that no profile shows. */
bool profile_item_read(const struct line *line, struct profile_item *item);

void profile_count(struct profile *profile, const struct line *line);

/* Call it after the last line. Refuses a base of other events, and amounts too large to add up. */
int profile_choose(struct profile *profile, struct error *error);

static inline uint64_t profile_weigh(const struct profile *profile, struct weight weight)
{
	return profile->by_amount ? weight.amount : weight.count;
}

/* As `profile_weigh`, but scaled where that was asked for. */
uint64_t profile_weigh_side(const struct profile *profile, enum profile_side side, struct weight weight);

/* The nanoseconds from a side's first shown line to its last. */
uint64_t profile_length(const struct profile *profile, enum profile_side side);

/* Whether one side is much longer, and not because its program took longer to finish. */
bool profile_lengths_differ(const struct profile *profile);

/* Whether what `profile_weigh` gives is in nanoseconds. */
bool profile_is_time(const struct profile *profile);

void profile_release(struct profile *profile);
