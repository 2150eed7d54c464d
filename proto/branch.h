/* The `kind` of a branch line: the name that perf's database has for its `flags`. */
#pragma once

#include <stdbool.h>

#define BRANCH_KIND_BYTES 48
#define BRANCH_KIND_FLAGS_MAX 0x1fff

/* Returns false for flags that have no row in that database. */
bool branch_kind_name(unsigned int flags, char name[BRANCH_KIND_BYTES]);
