/* A flame graph. The picture is complete without its script, which a page that embeds it does not run. */
#include "client/lib/escape.h"
#include "client/export/formats/stack_tree.h"
#include "client/export/formats/svg_script.h"

#include <inttypes.h>
#include <stdlib.h>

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
	FILE *file;
	size_t rows, omitted;
};

static double graph_share(const struct graph *graph, uint64_t weight)
{
	return (double)weight / (double)graph->tree->total;
}

static void graph_measure(void *context, const struct node *node)
{
	struct graph *graph = context;

	if (graph_share(graph, node->total) < SVG_SHARE_MIN)
		graph->omitted++;
	else if (graph->rows < node->depth + 2)
		graph->rows = node->depth + 2;
}

/* The hue tells the kind. The shade follows from the name, so a function looks the same in every graph. */
static unsigned node_colour(const struct node *node)
{
	static const unsigned char ranges[][2][3] = {
		[NODE_LABEL] = { { 203, 210, 220 }, { 218, 223, 230 } },
		[NODE_USER] = { { 244, 132, 88 }, { 252, 208, 104 } },
		[NODE_KERNEL] = { { 112, 170, 228 }, { 150, 214, 226 } },
		[NODE_UNKNOWN] = { { 216, 198, 182 }, { 230, 216, 200 } },
	};
	const unsigned char *from = ranges[node->kind][0], *to = ranges[node->kind][1];
	uint32_t hash = 0, colour = 0;

	for (size_t i = 0; i < node->name.size; i++)
		hash = (hash + (unsigned char)node->name.at[i]) * 2654435761U;
	for (int i = 0; i < 3; i++)
		colour = colour << 8 | (unsigned)(from[i] + (to[i] - from[i]) * (int)(hash >> 24) / 255);
	return colour;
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

static const char *graph_unit(const struct graph *graph, uint64_t weight)
{
	struct text event = graph->tree->event;

	if (!graph->tree->export->by_period)
		return weight == 1 ? "sample" : "samples";
	return event_is_clock(event) ? "ns" : "events";
}

static void graph_frame(const struct graph *graph, const struct node *node, size_t row)
{
	double share = graph_share(graph, node->total), width = share * (SVG_WIDTH - 2 * SVG_MARGIN);
	double x = SVG_MARGIN + graph_share(graph, node->start) * (SVG_WIDTH - 2 * SVG_MARGIN);
	size_t y = SVG_HEADER + (graph->rows - 1 - row) * SVG_ROW;

	fprintf(graph->file, "<g data-at=\"%" PRIu64 " %" PRIu64 " %zu\"><title>", node->start, node->total,
		row);
	escape_write(graph->file, node->name, ESCAPE_XML);
	fprintf(graph->file,
		" (%" PRIu64 " %s, %.2f%%)</title>"
		"<rect x=\"%.2f\" y=\"%zu\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"#%06x\"/>"
		"<text x=\"%.2f\" y=\"%zu\">",
		node->total, graph_unit(graph, node->total), share * 100, x, y, width > 2 ? width - 1 : width,
		SVG_ROW - 1, node_colour(node), x + 3, y + SVG_ROW - 5);
	graph_label(graph, node->name, width);
	fputs("</text></g>\n", graph->file);
}

static void graph_visit(void *context, const struct node *node)
{
	if (graph_share(context, node->total) >= SVG_SHARE_MIN)
		graph_frame(context, node, node->depth + 1);
}

static void graph_heading(const struct graph *graph)
{
	const struct stack_tree *tree = graph->tree;
	const struct export *export = tree->export;
	FILE *file = graph->file;

	fprintf(file, "<text id=\"heading\" x=\"%d\" y=\"27\">", SVG_MARGIN);
	escape_write(file, text_of(export->title ?: "Flame graph"), ESCAPE_XML);
	fprintf(file, "</text>\n<text id=\"summary\" x=\"%d\" y=\"47\">%" PRIu64 " %s%s", SVG_MARGIN,
		tree->total, graph_unit(graph, tree->total), tree->event.at ? " of " : "");
	escape_write(file, tree->event, ESCAPE_XML);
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
	struct graph graph = { .tree = tree, .file = tree->export->output.file, .rows = 1 };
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
	if (tree->total)
		graph_frame(&graph, &(struct node){ .name = text_of("all"), .total = tree->total }, 0);
	stack_tree_walk(tree, graph_visit, &graph);
	fprintf(graph.file,
		"</g>\n<script><![CDATA[\n'use strict';\nconst margin = %d, character = %g;\n%s]]></script>\n</svg>\n",
		SVG_MARGIN, SVG_CHARACTER, svg_script);
	return 0;
}

const struct format format_svg = {
	.name = "svg",
	.takes = "samples",
	.wants_stacks = true,
	.open = stack_tree_open,
	.add = stack_tree_add,
	.finish = svg_finish,
	.free = stack_tree_free,
};
