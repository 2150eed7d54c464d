/* Counts one block of consecutive lines for a question, on any thread. `answer_merge` then takes the counts.
 * Its memory grows with the block, which should be at most a few MiB. */
#pragma once

#include "client/query/answer/question.h"

struct tally;

/* The question outlives the tally. */
struct tally *tally_new(const struct question *question);
void tally_free(struct tally *tally);

/* Names the block's whole lines, which stay in place while they are added, also across merges. A `lost` line
 * has no `time`, and is placed by the lines around it, whether or not those are added. */
void tally_begin(struct tally *tally, struct text block);
/* Takes the picker's line. Give it each line that was selected, and every `lost` and `session` line. It
 * ignores the types that it has no use for. */
void tally_add(struct tally *tally, struct picker *picker);
