/* Looks at side-band records before their turn comes, without consuming them. */
#pragma once

#include "capture/capture.h"

struct stacks;

/* Whether the rings hold a COMM record for the thread from after `ts`. They still hold what the present pass
 * has read. */
bool sideband_peek_finds_rename(const struct capture *capture, int32_t tid, uint64_t ts);

/* Shows the stack stage each new mapping, so that it can open the file while its process still exists. */
void sideband_peek_show_mappings(const struct capture *capture, struct stacks *stacks);
