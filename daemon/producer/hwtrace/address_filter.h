/* Address filters for a hardware trace, from what people type to what the kernel takes.
 *
 * "filter parse @ /opt/app" becomes "filter 0x1620/0x8c@/opt/app". */
#pragma once

#include "proto/error.h"

/* It reads the files, so it blocks. The caller frees `*resolved`. */
int address_filter_resolve(const char *typed, char **resolved, struct error *error);
