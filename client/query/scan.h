/* Runs a query over its source, on all cores. */
#pragma once

#include "client/query/screen.h"
#include "client/query/source.h"

/* Of the source, only `files` or `past` and `input.signal_fd` are set. The caller releases it. */
int scan_run(const struct query *query, struct source *source, struct screen *screen, struct error *error);
