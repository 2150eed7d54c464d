/* Looks at side-band records before their turn comes, without consuming them. */
#pragma once

#include "capture/capture.h"

struct stacks;

/* Whether a COMM record for the thread is waiting. */
bool sideband_peek_finds_rename(const struct capture *capture, int32_t tid);

/* Shows the stack stage each new mapping, so that it can open the file while its process still exists. */
void sideband_peek_show_mappings(const struct capture *capture, struct stacks *stacks);
