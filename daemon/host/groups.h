/* The groups that a spec's `readers` names. */
#pragma once

#include "proto/spec.h"

/* Takes names and numbers. It may block, since groups can live on another host. */
int groups_resolve(const struct spec_words *words, gid_t *groups, size_t room, uint32_t *count,
		   struct error *error);
