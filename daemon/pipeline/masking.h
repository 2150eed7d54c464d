/* The stage that takes the secrets out of a call's command line, and out of a path that is a URL. It runs
 * right after the sample is decoded, so no filter of the daemon's, line, label or snapshot sees them.
 * decode/secrets.h says what a secret is. */
#pragma once

#include "decode/sample.h"
#include "decode/secrets.h"

struct masking;

/* `*masking` is NULL where no event has a command line or a path. The patterns and the events must outlive
 * it. Returns 0 or -ENOMEM. */
int masking_new(const struct secret_patterns *patterns, struct traced_event *const *events, size_t count,
		struct masking **masking);
void masking_free(struct masking *masking);

/* The ring cannot be written to, so `sample->raw` may be pointed at a copy. That is valid until the next
 * call. */
void masking_apply(struct masking *masking, struct sample *sample);
