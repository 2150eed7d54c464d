/* The methods that tell which events and recipes there are. */
#include "server/methods/methods.h"

#include "catalog/catalog.h"
#include "recipes/recipe.h"

static void event_list_work(void *context)
{
	struct call *call = context;

	call->status = catalog_list(call->argument, &call->result, &call->error);
}

void method_event_list(struct call *call)
{
	if (value_string(&call->params, "glob", &call->argument) < 0)
		call_fail(call);
	else
		call_run(call, event_list_work, NULL);
}

static void event_describe_work(void *context)
{
	struct call *call = context;

	call->status = catalog_describe(call->argument, call->second_argument, &call->result, &call->error);
}

void method_event_describe(struct call *call)
{
	if (value_require(&call->params, "name") < 0 ||
	    value_string(&call->params, "name", &call->argument) < 0 ||
	    value_string(&call->params, "args", &call->second_argument) < 0)
		call_fail(call);
	else
		call_run(call, event_describe_work, NULL);
}

void method_recipe_list(struct call *call)
{
	if (recipe_list(&call->result, &call->error) < 0)
		call_fail(call);
	else
		call_reply(call, call->result);
}
