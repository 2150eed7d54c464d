/* Folded stacks: "task;outermost;...;leaf WEIGHT", one line for each distinct stack. With a base, its weight
 * comes before that, as flamegraph.pl reads a differential profile. */
#include "client/lib/escape.h"
#include "client/export/formats/stack_tree.h"

#include <inttypes.h>
#include <stdlib.h>

struct folder {
	FILE *file;
	bool has_base;
	struct text *path;
	size_t capacity;
};

static void folded_visit(void *context, const struct node *node)
{
	struct folder *folder = context;

	memory_reserve(folder->path, folder->capacity, node->depth + 1);
	folder->path[node->depth] = node->name;
	if (!node->self[PROFILE_INPUT] && !node->self[PROFILE_BASE])
		return;
	for (size_t i = 0; i <= node->depth; i++) {
		escape_write(folder->file, folder->path[i], ESCAPE_FOLDED);
		putc_unlocked(i < node->depth ? ';' : ' ', folder->file);
	}
	if (folder->has_base)
		fprintf(folder->file, "%" PRIu64 " ", node->self[PROFILE_BASE]);
	fprintf(folder->file, "%" PRIu64 "\n", node->self[PROFILE_INPUT]);
}

static int folded_finish(void *state, struct error *error)
{
	struct stack_tree *tree = state;
	struct folder folder = { tree->export->output.file, tree->export->profile.has_base };

	(void)error;
	stack_tree_walk(tree, folded_visit, &folder);
	free(folder.path);
	/* The format has no comments. A stack without weight is valid to every reader, and changes no sum. */
	if (tree->export->loss) {
		fputs("[incomplete: ", folder.file);
		escape_write(folder.file, text_of(tree->export->loss), ESCAPE_FOLDED);
		fputs(folder.has_base ? "] 0 0\n" : "] 0\n", folder.file);
	}
	return 0;
}

const struct format format_folded = {
	.name = "folded",
	.is_profile = true,
	.compares = true,
	.open = stack_tree_open,
	.add = stack_tree_add,
	.finish = folded_finish,
	.free = stack_tree_free,
};
