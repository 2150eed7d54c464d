/* A flame graph. The picture is complete without its script, which a page that embeds it does not run. */
#include "client/lib/escape.h"
#include "client/export/formats/stack_tree.h"
#include "client/export/formats/svg_script.h"
#include "proto/util/quantity.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

/* In pixels. The script is told those that it needs. */
#define SVG_WIDTH 1200
#define SVG_MARGIN 12
#define SVG_HEADER 64
#define SVG_FOOTER 34
#define SVG_ROW 18
#define SVG_CHARACTER 7.25
/* Frames below this share of the whole are left out, which bounds the width of the tree. */
#define SVG_SHARE_MIN 0.00005

struct graph {
	struct stack_tree *tree;
	const struct profile *profile;
	FILE *file;
	size_t rows, omitted;
};

static double graph_share(const struct graph *graph, uint64_t weight)
{
	return (double)weight / (double)graph->tree->root.width;
}

static void graph_measure(void *context, const struct node *node)
{
	struct graph *graph = context;

	if (graph_share(graph, node->width) < SVG_SHARE_MIN)
		graph->omitted++;
	else if (graph->rows < node->depth + 2)
		graph->rows = node->depth + 2;
}

/* `share` is from 0 to 255. */
static unsigned colour_between(const unsigned char from[3], const unsigned char to[3], int share)
{
	unsigned colour = 0;

	for (int i = 0; i < 3; i++)
		colour = colour << 8 | (unsigned)(from[i] + (to[i] - from[i]) * share / 255);
	return colour;
}

/* Red for growth and blue for loss, the deeper the more of the box's width came or went. */
static unsigned change_colour(const struct node *node)
{
	static const unsigned char same[3] = { 228, 228, 226 }, grew[3] = { 244, 106, 90 },
				   shrank[3] = { 88, 154, 236 };
	uint64_t now = node->total[PROFILE_INPUT], before = node->total[PROFILE_BASE];
	double change = (double)(MAX(now, before) - MIN(now, before)) / (double)node->width;

	return colour_between(same, now > before ? grew : shrank, (int)(change * 255));
}

/* The hue tells the kind. The shade follows from the name, so a function looks the same in every graph. */
static unsigned node_colour(const struct node *node)
{
	static const unsigned char ranges[][2][3] = {
		[NODE_LABEL] = { { 203, 210, 220 }, { 218, 223, 230 } },
		[NODE_USER] = { { 244, 132, 88 }, { 252, 208, 104 } },
		[NODE_INLINED] = { { 150, 204, 130 }, { 196, 224, 146 } },
		[NODE_KERNEL] = { { 112, 170, 228 }, { 150, 214, 226 } },
		[NODE_UNKNOWN] = { { 216, 198, 182 }, { 230, 216, 200 } },
	};
	uint32_t hash = 0;

	for (size_t i = 0; i < node->name.size; i++)
		hash = (hash + (unsigned char)node->name.at[i]) * 2654435761U;
	return colour_between(ranges[node->kind][0], ranges[node->kind][1], (int)(hash >> 24));
}

/* The bytes that the first `count` characters take. */
static size_t text_prefix(struct text text, size_t count)
{
	size_t size = 0;

	while (size < text.size && ((text.at[size] & 0xc0) == 0x80 || count-- > 0))
		size++;
	return size;
}

static void graph_label(const struct graph *graph, struct text name, double width)
{
	size_t room = width > 6 ? (size_t)((width - 6) / SVG_CHARACTER) : 0;
	struct text label;
	char *plain;
	bool cut;

	if (room < 3)
		return;
	plain = escape_plain(name);
	label = text_of(plain);
	cut = text_prefix(label, room) < label.size;
	label.size = text_prefix(label, room - cut);
	escape_write(graph->file, label, ESCAPE_XML);
	fputs(cut ? "…" : "", graph->file);
	free(plain);
}

static void graph_weight(const struct graph *graph, uint64_t weight)
{
	const struct profile *profile = graph->profile;
	const char *counted = profile->kind == PROFILE_WAITS ? "wait" : "sample";

	if (profile_is_time(profile))
		fputs(duration_text(weight).text, graph->file);
	else
		fprintf(graph->file, "%" PRIu64 " %s%s", weight, profile->by_amount ? "event" : counted,
			weight == 1 ? "" : "s");
}

/* What follows a node's weight: its share of the whole, or how it compares with the base. */
static void graph_relation(const struct graph *graph, const struct node *node)
{
	uint64_t now = node->total[PROFILE_INPUT], before = node->total[PROFILE_BASE];

	if (!graph->profile->has_base) {
		fprintf(graph->file, ", %.2f%%", graph_share(graph, now) * 100);
	} else if (!before) {
		fputs(", new", graph->file);
	} else {
		fputs(", was ", graph->file);
		graph_weight(graph, before);
		if (now)
			fprintf(graph->file, ", %+.1f%%", ((double)now / (double)before - 1) * 100);
		else
			fputs(", gone", graph->file);
	}
}

static void graph_frame(const struct graph *graph, const struct node *node, size_t row)
{
	double width = graph_share(graph, node->width) * (SVG_WIDTH - 2 * SVG_MARGIN);
	double x = SVG_MARGIN + graph_share(graph, node->start) * (SVG_WIDTH - 2 * SVG_MARGIN);
	size_t y = SVG_HEADER + (graph->rows - 1 - row) * SVG_ROW;

	fprintf(graph->file, "<g data-at=\"%" PRIu64 " %" PRIu64 " %zu\"><title>", node->start, node->width,
		row);
	escape_write(graph->file, node->name, ESCAPE_XML);
	fputs(" (", graph->file);
	graph_weight(graph, node->total[PROFILE_INPUT]);
	graph_relation(graph, node);
	if (node->kind == NODE_INLINED)
		fputs(", inlined", graph->file);
	fprintf(graph->file,
		")</title>"
		"<rect x=\"%.2f\" y=\"%zu\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"#%06x\"/>"
		"<text x=\"%.2f\" y=\"%zu\">",
		x, y, width > 2 ? width - 1 : width, SVG_ROW - 1,
		graph->profile->has_base ? change_colour(node) : node_colour(node), x + 3, y + SVG_ROW - 5);
	graph_label(graph, node->name, width);
	fputs("</text></g>\n", graph->file);
}

static void graph_visit(void *context, const struct node *node)
{
	if (graph_share(context, node->width) >= SVG_SHARE_MIN)
		graph_frame(context, node, node->depth + 1);
}

static void graph_heading(const struct graph *graph)
{
	const struct stack_tree *tree = graph->tree;
	const struct export *export = tree->export;
	FILE *file = graph->file;

	fprintf(file, "<text id=\"heading\" x=\"%d\" y=\"27\">", SVG_MARGIN);
	escape_write(file,
		     text_of(export->title
				     ?: export->base ? "Differential flame graph"
						     : "Flame graph"),
		     ESCAPE_XML);
	fprintf(file, "</text>\n<text id=\"summary\" x=\"%d\" y=\"47\">", SVG_MARGIN);
	graph_weight(graph, tree->root.total[PROFILE_INPUT]);
	fputs(tree->event.at ? " of " : "", file);
	escape_write(file, tree->event, ESCAPE_XML);
	if (export->base && tree->root.width) {
		if (graph->profile->scales)
			fputs(", with the base scaled to that", file);
		else
			graph_relation(graph, &tree->root);
		fputs(" · <tspan id=\"grew\">red grew</tspan>, <tspan id=\"shrank\">blue shrank</tspan>",
		      file);
	}
	if (graph->omitted)
		fprintf(file, " · %zu frames under %g%% are not drawn", graph->omitted, SVG_SHARE_MIN * 100);
	if (export->loss) {
		fputs(" · <tspan id=\"loss\">incomplete: ", file);
		escape_write(file, text_of(export->loss), ESCAPE_XML);
		fputs("</tspan>", file);
	}
	fputs("</text>\n", file);
}

static int svg_finish(void *state, struct error *error)
{
	struct stack_tree *tree = state;
	struct graph graph = {
		.tree = tree, .profile = &tree->export->profile, .file = tree->export->output.file, .rows = 1
	};
	size_t height;

	(void)error;
	stack_tree_walk(tree, graph_measure, &graph);
	height = SVG_HEADER + graph.rows * SVG_ROW + SVG_FOOTER;
	fprintf(graph.file,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%zu\" viewBox=\"0 0 %d %zu\">\n"
		"<style>\n%s</style>\n<rect id=\"paper\" width=\"100%%\" height=\"100%%\"/>\n",
		SVG_WIDTH, height, SVG_WIDTH, height, svg_style);
	graph_heading(&graph);
	fprintf(graph.file, "<text id=\"details\" x=\"%d\" y=\"%zu\"></text>\n<g id=\"frames\">\n",
		SVG_MARGIN, height - 13);
	if (tree->root.width)
		graph_frame(&graph, &tree->root, 0);
	stack_tree_walk(tree, graph_visit, &graph);
	fprintf(graph.file,
		"</g>\n<script><![CDATA[\n'use strict';\nconst margin = %d, character = %g;\n%s]]></script>\n</svg>\n",
		SVG_MARGIN, SVG_CHARACTER, svg_script);
	return 0;
}

const struct format format_svg = {
	.name = "svg",
	.is_profile = true,
	.compares = true,
	.open = stack_tree_open,
	.add = stack_tree_add,
	.finish = svg_finish,
	.free = stack_tree_free,
};
