/* How much of a string the kernel keeps in each field, which no format says. */
#pragma once

#include "decode/tracepoint/format.h"

/* Sets `text_max`, `cutting` and what goes with them. `is_probe` says that a user chose the fields' names. */
void text_limits_apply(struct format *format, const char *system, bool is_probe,
		       const struct plan_kernel *kernel);
