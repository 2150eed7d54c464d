/* What the running kernel knows about itself: type sizes and enum values from BTF, and its functions.
 *
 * Nothing is read until it is asked for. Reading blocks, so it must not run on the event loop's thread. Every
 * call is safe from any thread. */
#pragma once

#include "decode/tracepoint/plan.h"

/* For compiling this host's tracepoint formats. It is never NULL and never freed. */
const struct plan_kernel *btf_running_kernel(void);

/* Calls `take` with the kernel's BTF and then with each module's, until it returns true. A module's own types
 * begin at `first`. */
struct btf;
bool btf_search(bool (*take)(void *context, const struct btf *btf, uint32_t first), void *context);

/* Gives back the BTF that compiling made it read, which is several megabytes. Call it after a batch of
 * `plan_compile`; the next format that needs BTF reads it again. */
void btf_trim(void);
