#include "base/budget.h"

#include "proto/util/quantity.h"

#include <inttypes.h>
#include <sys/param.h>

#define CONNECTIONS_SHARE 16
#define CONNECTIONS_BYTES_MAX (64U << 20)
#define FULL_TABLES_FROM (UINT64_C(2) << 30)
#define TABLE_SHARE_MIN 0.125
#define SMALL_BUDGET (UINT64_C(512) << 20)

double budget_table_share(uint64_t memory)
{
	return MAX((double)MIN(memory, FULL_TABLES_FROM) / (double)FULL_TABLES_FROM, TABLE_SHARE_MIN);
}

uint64_t budget_buffer_bytes(uint64_t memory)
{
	return memory / (memory <= SMALL_BUDGET ? 32 : 16);
}

uint64_t budget_of_connections(const struct budget *budget)
{
	return MIN(budget->limit.memory / CONNECTIONS_SHARE, CONNECTIONS_BYTES_MAX);
}

static int budget_check(const struct budget *budget, struct charge *held, struct charge wanted,
			struct error *error)
{
	uint64_t for_sessions = budget->limit.memory - budget_of_connections(budget);
	uint64_t memory = for_sessions - MIN(budget->used.memory - held->memory, for_sessions);
	uint64_t descriptors = budget->limit.descriptors -
			       MIN(budget->used.descriptors - held->descriptors, budget->limit.descriptors);

	held->lacking = wanted.memory > held->memory ? wanted.memory - MIN(memory, wanted.memory) : 0;
	if (held->lacking)
		return error_set(
			error, ERROR_LIMIT,
			"this needs %s of memory, and %s of the daemon's memory budget of %s are left; pass "
			"a smaller -m or --backlog, stop a session, or raise perfstreamd's --memory-budget",
			size_text(wanted.memory).text, size_text(memory).text,
			size_text(budget->limit.memory).text);
	if (wanted.descriptors > held->descriptors && wanted.descriptors > descriptors)
		return error_set(
			error, ERROR_LIMIT,
			"this needs %" PRIu64 " file descriptors, one per event, CPU and thread, and %" PRIu64
			" are left under the limit of %" PRIu64 "; name fewer events or CPUs, trace a "
			"cgroup instead of its threads, or raise LimitNOFILE (ulimit -n)",
			wanted.descriptors, descriptors,
			budget->limit.descriptors + budget->descriptors_reserved);
	return 0;
}

int budget_charge(struct budget *budget, struct charge *held, struct charge wanted, struct error *error)
{
	int result;

	pthread_mutex_lock(&budget->lock);
	result = error ? budget_check(budget, held, wanted, error) : 0;
	if (result == 0) {
		budget->used.memory += wanted.memory - held->memory;
		budget->used.descriptors += wanted.descriptors - held->descriptors;
		*held = wanted;
	}
	pthread_mutex_unlock(&budget->lock);
	return result;
}

void budget_release(struct budget *budget, struct charge *held)
{
	budget_charge(budget, held, (struct charge){ 0 }, NULL);
}

struct charge budget_used(struct budget *budget)
{
	struct charge used;

	pthread_mutex_lock(&budget->lock);
	used = budget->used;
	pthread_mutex_unlock(&budget->lock);
	return used;
}
