/* Keeps the daemon's CPU time for one session within a share of a core.
 *
 * Time accrues as credit, up to an interval's worth, and work spends it. A session that runs out is paused
 * until its credit is full again, so over any longer stretch it uses its share and no more. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CPU_BUDGET_INTERVAL_NS 250000000.0

struct cpu_budget {
	double share;  /* of one core */
	double spent;  /* ns that are not yet paid off */
	uint64_t paid; /* the time up to which credit has been given */
};

static inline void cpu_budget_spend(struct cpu_budget *budget, uint64_t ns)
{
	budget->spent += (double)ns;
}

/* Whether the session should be paused now, given whether it is. */
static inline bool cpu_budget_is_exceeded(struct cpu_budget *budget, uint64_t now, bool exceeded)
{
	budget->spent -= (double)(now - budget->paid) * budget->share;
	budget->paid = now;
	if (budget->spent < 0)
		budget->spent = 0;
	return budget->spent > (exceeded ? 0 : budget->share * CPU_BUDGET_INTERVAL_NS);
}
