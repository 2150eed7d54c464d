/* The `where` of a `lost` line. */
#pragma once

enum loss_kind {
	LOSS_NONE,
	LOSS_KERNEL,
	LOSS_THROTTLE,
	LOSS_PAUSED,
	LOSS_BUDGET,
	LOSS_RESTART,
	LOSS_OFFLINE,
	LOSS_TARGET,
	LOSS_DECODER,
	LOSS_THINNED,
	LOSS_SUBSCRIBER, /* one reader's; the kinds before it are the session's */
	LOSS_HISTORY,	 /* missing from a history, though subscribers may have had it */
	LOSS_KINDS,
};

extern const char *const loss_kind_names[LOSS_KINDS];

/* LOSS_NONE for a name that this version does not know. */
enum loss_kind loss_kind_parse(const char *name);
