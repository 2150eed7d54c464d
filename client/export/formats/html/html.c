/* One page that shows a whole stream, and needs no other file. summary.h adds up the lines, and the script in
 * page/ draws them. The stream's text reaches the page only as JSON, and the script shows it only as text. */
#include "client/export/formats/html/summary.h"
#include "client/export/formats/html/words.h"

#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <stdlib.h>
#include <time.h>

/* The files of page/, as page_html, page_css and page_js. */
#include "client/export/formats/html/page.inc"

/* The page has at most 10 MB. The rest is for its own files, and for the command line. */
#define PARTS_BYTES_MAX 9000000
#define ARGUMENTS_MAX 16

struct page {
	struct export *export;
	struct summary summary;
};

static void *html_open(struct export *export)
{
	struct page *page = memory_zeroed(sizeof(*page));

	page->export = export;
	return page;
}

static int html_add(void *state, const struct line *line, struct error *error)
{
	(void)error;
	return summary_add(&((struct page *)state)->summary, line);
}

static ssize_t bytes_count(void *total, const char *bytes, size_t size)
{
	(void)bytes;
	*(size_t *)total += size;
	return (ssize_t)size;
}

static size_t part_size(const struct summary *summary, enum summary_part part)
{
	size_t size = 0;
	FILE *counter =
		memory_check(fopencookie(&size, "w", (cookie_io_functions_t){ .write = bytes_count }));

	summary_write(summary, part, counter);
	fclose(counter);
	return size;
}

/* The largest part gives way. That may make the others smaller too. */
static void parts_fit(struct summary *summary)
{
	size_t sizes[PART_COUNT], total;
	enum summary_part largest;

	do {
		total = 0;
		largest = 0;
		for (enum summary_part part = 0; part < PART_COUNT; part++) {
			total += sizes[part] = part_size(summary, part);
			largest = sizes[part] > sizes[largest] ? part : largest;
		}
	} while (total > PARTS_BYTES_MAX && summary_shrink(summary, largest));
}

/* For text that does not come from the stream, and so need not be UTF-8. */
static void argument_write(FILE *file, const char *text)
{
	char repaired[4 * PAGE_TEXT_MAX];

	string_write(file,
		     (struct text){ repaired, text_repair(text, strlen(text), repaired, sizeof(repaired)) });
}

/* Too many to show become a null. */
static void arguments_write(FILE *file, const char *const *words, size_t count)
{
	if (count > ARGUMENTS_MAX) {
		fputs("null", file);
		return;
	}
	fputc('[', file);
	for (size_t i = 0; i < count; i++) {
		fputs(i ? "," : "", file);
		argument_write(file, words[i]);
	}
	fputc(']', file);
}

static void data_write(const struct page *page, FILE *file)
{
	const struct export *export = page->export;
	time_t start = summary_origin(&page->summary) / (int64_t)NS_PER_SECOND;
	struct tm local = { 0 };

	fputc('{', file);
	for (enum summary_part part = 0; part < PART_COUNT; part++)
		summary_write(&page->summary, part, file);
	/* All who read the page see the same times: those of the zone where it was made. */
	localtime_r(&start, &local);
	fprintf(file, "\"zoneOffset\":%ld,\"listed\":%d,\"title\":", local.tm_gmtoff, SLOWEST_LISTED);
	argument_write(file, export->title ?: "");
	fputs(",\"loss\":", file);
	argument_write(file, export->loss ?: "");
	fputs(",\"files\":", file);
	arguments_write(file, (const char *const *)export->paths, export->path_count);
	fputs(",\"globs\":", file);
	arguments_write(file, (const char *const *)export->globs.items, export->globs.count);
	fputc('}', file);
}

static int html_finish(void *state, struct error *error)
{
	struct page *page = state;
	FILE *file = page->export->output.file;

	(void)error;
	coverage_finish(&page->summary.coverage, page->export->loss);
	parts_fit(&page->summary);
	fprintf(file, "%s<style>\n%s</style>\n<script id=\"data\" type=\"application/json\">\n", page_html,
		page_css);
	data_write(page, file);
	fprintf(file, "\n</script>\n<script>\n%s</script>\n", page_js);
	return 0;
}

static void html_free(void *state)
{
	summary_release(&((struct page *)state)->summary);
	free(state);
}

const struct format format_html = {
	.name = "html",
	.takes = "samples or spans",
	.shows_thinning = true,
	.open = html_open,
	.add = html_add,
	.finish = html_finish,
	.free = html_free,
};
