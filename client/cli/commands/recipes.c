#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "proto/util/json_get.h"

static void recipes_print(FILE *out, struct json_object *result)
{
	struct json_object *recipes = member(result, "recipes");

	for (size_t i = 0; i < array_length(recipes); i++) {
		struct json_object *recipe = json_object_array_get_idx(recipes, i);

		cell_print_padded(out, member_string(recipe, "name"), 16);
		fputs("  ", out);
		cell_print(out, member(recipe, "description"), CELL_TEXT, SIZE_MAX);
		fprintf(out, "\n%18stargets: ", "");
		cell_print(out, member(recipe, "targets"), CELL_TEXT, SIZE_MAX);
		fputc('\n', out);
	}
}

static int recipes_run(struct options *options)
{
	return print_reply(options, command_look_up(options, "recipe.list", NULL), "recipes", recipes_print);
}

const struct command command_recipes = {
	.name = "recipes",
	.synopsis = "",
	.summary = "list the ready-made sessions",
	.help = "Lists what --recipe accepts, and the targets that each recipe can be given.\n\n"
		"Examples:\n"
		"  perfstream recipes\n"
		"  perfstream trace --recipe signals\n",
	.option_groups = OPTIONS_OUTPUT,
	.run = recipes_run,
};
