#include "session/trial.h"

#include "proto/util/json_get.h"
#include "recipes/recipe.h"
#include "session/tracer.h"

struct trial {
	struct session_host host;
	struct session_request request;
	uint32_t number;
	bool any_failed;
};

/* Whether something is lacking, as opposed to the spec being wrong. */
static bool trial_is_due(const struct error *error)
{
	return error->code == ERROR_NO_EVENT || error->code == ERROR_UNSUPPORTED ||
	       error->code == ERROR_DENIED || error->code == ERROR_SYSTEM;
}

static bool trial_runs(void *context, struct json_object *json, struct error *why)
{
	struct trial *trial = context;
	struct tracer *tracer;
	uint64_t lacking;

	if (spec_parse(json, &trial->request.spec, why) < 0)
		return true;
	if (tracer_open(&trial->host, trial->number, &trial->request, &tracer, &lacking, why) == 0) {
		tracer_free(tracer, true);
		return true;
	}
	spec_free(trial->request.spec);
	trial->any_failed |= trial_is_due(why);
	return !trial_is_due(why);
}

/* NULL if all recipes run, or none does. */
static struct spec *trial_reduce(const struct session_host *host, uint32_t number,
				 const struct session_request *request)
{
	struct trial trial = { *host, *request, number };
	struct json_object *given = json_tokener_parse(request->given), *expanded = NULL;
	struct spec *spec = NULL;
	struct error ignored;

	trial.host.rehearsal = true;
	if (given && request->spec->name)
		member_set_string(given, "name", request->spec->name);
	if (recipe_expand(given, &(struct recipe_trial){ trial_runs, &trial }, &expanded, &ignored) == 0 &&
	    trial.any_failed)
		spec_parse(expanded, &spec, &ignored);
	json_object_put(expanded);
	json_object_put(given);
	return spec;
}

int trial_open(const struct session_host *host, uint32_t number, struct session_request *request,
	       struct tracer **tracer, uint64_t *lacking, struct error *error)
{
	struct spec *reduced;

	if (tracer_open(host, number, request, tracer, lacking, error) == 0)
		return 0;
	if ((!request->spec->has_recipe && !member(request->spec->json, "fallback")) ||
	    !trial_is_due(error) || !(reduced = trial_reduce(host, number, request)))
		return -1;
	spec_free(request->spec);
	request->spec = reduced;
	return tracer_open(host, number, request, tracer, lacking, error);
}
