#include "stream/loss_log.h"

#include "durable/durable.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct logged_loss {
	struct loss loss; /* without its pointer to a reason */
	char reason[512];
};

struct loss_log {
	struct {
		uint64_t added, forgotten;
		/* A loss that has no end cannot be forgotten. All such that were dropped are reported as one.
		 */
		bool forgot_lasting;
		uint64_t lasting_from;
	} head;
	struct logged_loss losses[LOSS_LOG_MAX];
};

DURABLE_LAYOUT(DURABLE_LOSS_LOG, struct loss_log);

size_t loss_log_size(void)
{
	return sizeof(struct loss_log);
}

/* Samples that were dropped on their way to triggers and metrics are still in the recorder's own rings, and
 * what goes wrong there is found when a snapshot reads them. */
static bool loss_affects_snapshots(const struct loss *loss)
{
	return loss->count == 0 ||
	       (loss->where != LOSS_KERNEL && loss->where != LOSS_THROTTLE && loss->where != LOSS_DECODER);
}

static void loss_forget(struct loss_log *log, const struct loss *loss)
{
	if (!loss_lasts(loss)) {
		log->head.forgotten = MAX(log->head.forgotten, MAX(loss->ts, loss->until));
	} else if (!log->head.forgot_lasting) {
		log->head.forgot_lasting = true;
		log->head.lasting_from = loss->ts;
	}
}

void loss_log_add(struct loss_log *log, struct durable *durable, const struct loss *loss)
{
	struct logged_loss *slot = &log->losses[log->head.added % LOSS_LOG_MAX];

	if (!loss_affects_snapshots(loss))
		return;
	durable_touch(durable, &log->head, sizeof(log->head));
	durable_touch(durable, slot, sizeof(*slot));
	if (log->head.added++ >= LOSS_LOG_MAX)
		loss_forget(log, &slot->loss);
	slot->loss = *loss;
	slot->loss.reason = NULL;
	snprintf(slot->reason, sizeof(slot->reason), "%s", loss->reason ? loss->reason : "");
}

struct loss_log *loss_log_copy(const struct loss_log *log)
{
	size_t size = offsetof(struct loss_log, losses) +
		      MIN(log->head.added, LOSS_LOG_MAX) * sizeof(struct logged_loss);
	struct loss_log *copy = malloc(sizeof(*copy));

	return copy ? memcpy(copy, log, size) : NULL;
}

uint64_t loss_log_forgotten(const struct loss_log *log)
{
	return log->head.forgotten;
}

size_t loss_log_count(const struct loss_log *log)
{
	return MIN(log->head.added, LOSS_LOG_MAX) + log->head.forgot_lasting;
}

struct loss loss_log_at(const struct loss_log *log, size_t index)
{
	uint64_t oldest = log->head.added - MIN(log->head.added, LOSS_LOG_MAX);
	const struct logged_loss *slot;
	struct loss loss;

	if (log->head.forgot_lasting && index == 0)
		return (struct loss){ .where = LOSS_TARGET,
				      .count = LOST_UNKNOWN,
				      .cpu = -1,
				      .ts = log->head.lasting_from,
				      .reason = "more parts of the target were lost than can be listed" };
	slot = &log->losses[(oldest + index - log->head.forgot_lasting) % LOSS_LOG_MAX];
	loss = slot->loss;
	loss.reason = slot->reason[0] ? slot->reason : NULL;
	return loss;
}
