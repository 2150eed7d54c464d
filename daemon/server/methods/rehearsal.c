#include "server/methods/rehearsal.h"

#include "proto/util/json_get.h"

#include <stdlib.h>
#include <sys/param.h>

#define PLANNED_MAX (UINT64_C(1) << 53)

/* What the files that were checked before this one would take. */
struct planned {
	uint64_t sessions, memory, descriptors;
};

struct rehearsal {
	struct session_host host;
	struct session_request request;
	uint32_t number;
	uint64_t evictable;
	struct planned planned;
	bool unchanged, replacing;
};

/* Rehearsals are not charged to the real budget, where they could make a real start fail. They run one at a
 * time, so that together they never need more than the budget has free. */
static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

static int planned_read(const struct value_source *params, struct planned *planned)
{
	static const char *const keys[] = { "sessions", "memory", "descriptors", NULL };
	struct value_source source = { member(params->object, "planned"), "planned", params->error };

	if (source.object &&
	    (value_check_keys(&source, keys) < 0 ||
	     value_unsigned(&source, "sessions", 0, PLANNED_MAX, &planned->sessions) < 0 ||
	     value_unsigned(&source, "memory", 0, PLANNED_MAX, &planned->memory) < 0 ||
	     value_unsigned(&source, "descriptors", 0, PLANNED_MAX, &planned->descriptors) < 0))
		return -1;
	return 0;
}

static void rehearsal_free(struct rehearsal *rehearsal)
{
	session_request_release(&rehearsal->request);
	free(rehearsal);
}

static int rehearsal_prepare(struct rehearsal *self, struct registry *registry,
			     const struct value_source *params)
{
	struct json_object *given = member(params->object, "spec");

	if (value_require(params, "spec") < 0 || planned_read(params, &self->planned) < 0)
		return -1;
	self->unchanged = given && registry_runs_file(registry, given, &self->replacing);
	if (registry_admit(registry, given, self->replacing, self->planned.sessions, &self->request,
			   params->error) < 0)
		return -1;
	self->host = registry->host;
	self->host.rehearsal = true;
	self->number = registry_take_number(registry);
	self->evictable = registry_evictable_memory(registry);
	return 0;
}

struct rehearsal *rehearsal_new(struct registry *registry, const struct value_source *params)
{
	struct rehearsal *self = calloc(1, sizeof(*self));

	if (!self) {
		error_no_memory(params->error);
		return NULL;
	}
	self->request.origin = ORIGIN_FILE;
	if (rehearsal_prepare(self, registry, params) == 0)
		return self;
	rehearsal_free(self);
	return NULL;
}

/* Adds the session to `planned`, and its warnings to `result`. */
static int session_try(struct rehearsal *self, struct json_object *result, struct error *error)
{
	struct budget *real = self->host.budget;
	struct budget copy = { PTHREAD_MUTEX_INITIALIZER, real->limit, budget_used(real),
			       real->descriptors_reserved };
	struct session_host host = self->host;
	struct json_object *info;
	struct charge charge;

	copy.used.memory += self->planned.memory - MIN(self->evictable, copy.used.memory);
	copy.used.descriptors += self->planned.descriptors;
	host.budget = &copy;
	if (session_rehearse(&host, self->number, &self->request, &charge, &info, error) < 0)
		return -1;
	self->planned.sessions += !self->replacing;
	self->planned.memory += charge.memory;
	self->planned.descriptors += charge.descriptors;

	if (member(info, "warnings"))
		json_object_object_add(result, "warnings", json_object_get(member(info, "warnings")));
	json_object_put(info);
	return 0;
}

int rehearsal_run(struct rehearsal *rehearsal, struct json_object **result, struct error *error)
{
	struct json_object *verdict = json_object_new_object(), *planned = json_object_new_object();
	int status = 0;

	json_object_object_add(verdict, "planned", planned);
	/* A reload leaves a session alone whose file has not changed. */
	if (!rehearsal->unchanged) {
		pthread_mutex_lock(&one_at_a_time);
		status = session_try(rehearsal, verdict, error);
		pthread_mutex_unlock(&one_at_a_time);
	}
	member_set_unsigned(planned, "sessions", rehearsal->planned.sessions);
	member_set_unsigned(planned, "memory", rehearsal->planned.memory);
	member_set_unsigned(planned, "descriptors", rehearsal->planned.descriptors);
	rehearsal_free(rehearsal);
	if (status == 0)
		*result = verdict;
	else
		json_object_put(verdict);
	return status;
}
