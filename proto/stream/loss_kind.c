#include "proto/stream/loss_kind.h"

#include <string.h>

const char *const loss_kind_names[LOSS_KINDS] = {
	[LOSS_NONE] = "elsewhere",  [LOSS_KERNEL] = "kernel",	      [LOSS_THROTTLE] = "throttle",
	[LOSS_PAUSED] = "paused",   [LOSS_BUDGET] = "budget",	      [LOSS_RESTART] = "restart",
	[LOSS_OFFLINE] = "offline", [LOSS_TARGET] = "target",	      [LOSS_DECODER] = "decoder",
	[LOSS_THINNED] = "thinned", [LOSS_SUBSCRIBER] = "subscriber", [LOSS_HISTORY] = "history",
};

enum loss_kind loss_kind_parse(const char *name)
{
	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_KINDS; kind++)
		if (strcmp(name, loss_kind_names[kind]) == 0)
			return kind;
	return LOSS_NONE;
}
