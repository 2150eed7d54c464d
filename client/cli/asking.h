/* Puts --where and a question to a live stream, for `trace` and `follow`: lines go in, and the lines that
 * meet the condition, or those of the answer, come out. */
#pragma once

#include "client/cli/options.h"
#include "client/lib/containers.h"

struct asking;

/* Leaves `*result` NULL if the options ask nothing. `from` is "start", "now", or anything else for a stream
 * that begins midway. Fails with ERROR_PARAMS. */
int asking_new(const struct options *options, const char *from, struct asking **result, struct error *error);
void asking_free(struct asking *asking);

/* These lend their lines until the next call. */
struct text asking_take(struct asking *asking, struct text lines);
/* Without a question: the samples that have met the condition. */
uint64_t asking_samples(const struct asking *asking);
/* Whether the lines are those of the present, rather than of a backlog that is still being read. */
bool asking_is_current(const struct asking *asking);
/* Call `asking_idle` when no line has come for this many milliseconds. It is -1 if there is no need. */
int asking_patience_ms(const struct asking *asking);
struct text asking_idle(struct asking *asking);
/* Fails with ERROR_PARAMS if no line had one of the values that were named. */
int asking_finish(struct asking *asking, struct text *lines, struct error *error);
