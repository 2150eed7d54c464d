#include "client/cli/command.h"
#include "client/cli/ephemeral.h"
#include "client/cli/interrupts.h"
#include "client/cli/view/screen.h"
#include "client/cli/view/top_page.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define TICK_MS 1000
#define FOREVER_SECONDS 1e18

struct top {
	struct ephemeral *own; /* either this or `followed` is set */
	struct subscription *followed;
	struct subscription_options wanted;
	struct top_counts *counts;
	struct top_page page;
	struct screen screen;
	bool view_chosen, quit;
	bool in_history; /* reading an ended session's backlog, so rates mean nothing */
	uint64_t ticked_ms, ticked_samples, ticked_lost;
};

static char notice[ERROR_MESSAGE_MAX];

__attribute__((format(printf, 1, 2))) static void notice_keep(const char *format, ...)
{
	FORMAT_INTO(notice, format);
	if (strcmp(notice, SUBSCRIPTION_CONNECTED) == 0)
		notice[0] = '\0';
}

static void page_show(struct top *top)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return;
	/* The full-screen view hides standard error. So while no sample has come, it shows the daemon's
	 * warning, which may say why. */
	top->page.notice =
		top->own && !notice[0] && !top->page.totals->samples ? ephemeral_warning(top->own) : notice;
	screen_measure(&top->screen);
	top_page_print(out, &top->page, top->screen.rows, top->screen.columns);
	if (fclose(out) == 0)
		screen_show(&top->screen, text, size, TOP_PAGE_TITLES_ROW);
	free(text);
}

static void tick(struct top *top)
{
	const struct stream_totals *totals = top->page.totals;
	uint64_t now = monotonic_ms();
	double seconds = top->in_history ? FOREVER_SECONDS : (double)MAX(now - top->ticked_ms, 1) / 1000;

	top_counts_tick(top->counts, seconds);
	top->page.sample_rate = (double)(totals->samples - top->ticked_samples) / seconds;
	top->page.loss_rate = (double)(totals->lost - top->ticked_lost) / seconds;
	top->ticked_ms = now;
	top->ticked_samples = totals->samples;
	top->ticked_lost = totals->lost;
	if (!top->view_chosen)
		top->page.view = top_counts_has_rows(top->counts, TOP_VIEW_SYMBOLS)   ? TOP_VIEW_SYMBOLS
				 : top_counts_has_rows(top->counts, TOP_VIEW_METRICS) ? TOP_VIEW_METRICS
										      : TOP_VIEW_EVENTS;
}

static void keys_apply(struct top *top)
{
	char keys[64];
	ssize_t count = read(STDIN_FILENO, keys, sizeof(keys));

	top->quit |= count <= 0;
	for (ssize_t i = 0; i < count; i++) {
		enum top_view wanted = keys[i] == '\t' ? (top->page.view + 1) % TOP_VIEWS : 0;

		while (keys[i] != '\t' && wanted < TOP_VIEWS && keys[i] != *top_view_names[wanted])
			wanted++;
		if (wanted < TOP_VIEWS) {
			top->page.view = wanted;
			top->view_chosen = true;
		}
		top->quit |= keys[i] == 'q';
	}
}

static void interrupts_apply(struct top *top, unsigned causes)
{
	top->quit |= (causes & INTERRUPT_QUIT) != 0;
	if (causes & INTERRUPT_INPUT)
		keys_apply(top);
	if (causes & INTERRUPT_SUSPEND) {
		screen_leave(&top->screen);
		raise(SIGSTOP);
		screen_enter(&top->screen);
	}
	if (causes)
		page_show(top);
}

static int stream_watch(struct top *top, struct error *error)
{
	top->ticked_ms = monotonic_ms();
	page_show(top);
	while (!top->quit && !top->page.totals->ended) {
		uint64_t passed = monotonic_ms() - top->ticked_ms;
		struct stream_chunk chunk;
		int result;

		if (top->in_history)
			passed = 0;
		if (passed >= TICK_MS) {
			tick(top);
			page_show(top);
			continue;
		}
		result = top->own ? ephemeral_read(top->own, (int)(TICK_MS - passed), &chunk, error)
				  : subscription_read(top->followed, (int)(TICK_MS - passed), &chunk, error);
		if (result < 0)
			return -1;
		if (result > 0)
			top_counts_add(top->counts, chunk.lines, chunk.size);
		else
			interrupts_apply(top, interrupts_take(0).causes);
	}
	return 0;
}

/* A session that had ended before has nothing from now on, so it is read from its start. */
static int history_watch(struct top *top, struct error *error)
{
	struct subscription *history;

	top->wanted.from = "start";
	if (subscription_open(&top->wanted, NULL, &history, error) < 0)
		return error->code == ERROR_NO_SESSION ? 0 : -1;
	subscription_close(top->followed);
	top->followed = history;
	top->in_history = true;
	top->page.totals = subscription_totals(history);
	return stream_watch(top, error);
}

/* The last page of a session that has ended stays on the terminal. */
static int top_show(struct top *top)
{
	struct error error;
	int result;

	top->page.totals = top->own ? ephemeral_totals(top->own) : subscription_totals(top->followed);
	screen_enter(&top->screen);
	result = stream_watch(top, &error);
	if (result == 0 && top->followed && top->page.totals->ended && !top->page.totals->samples &&
	    !top->page.totals->has_metrics)
		result = history_watch(top, &error);
	screen_leave(&top->screen);
	if (top->page.totals->ended) {
		tick(top);
		top->page.notice = "The session has ended.";
		top_page_print(stdout, &top->page, top->screen.rows - 1, top->screen.columns);
	}
	return result < 0 ? fail_with(&error) : EXIT_SUCCESS;
}

static int own_session_start(struct top *top, struct spec_draft *draft, int wake_fd)
{
	int status;

	if (!spec_draft_has_events(draft)) {
		member_set_string(draft->json, "events", "cpu-clock");
		if (!member(draft->json, "call_graph"))
			member_set_string(draft->json, "call_graph", "auto");
		if (!member(draft->json, "frequency") && !member(draft->json, "period"))
			member_set_unsigned(draft->json, "frequency", 99);
	}
	status = spec_draft_check(draft);
	return status ? status : ephemeral_start(draft, wake_fd, &top->own);
}

static int top_open(struct top *top, struct spec_draft *draft)
{
	struct subscription_options *wanted = &top->wanted;
	struct error error;

	wanted->endpoint = draft->options->endpoint;
	wanted->name = draft->options->arguments[0];
	wanted->notice = notice_keep;
	if (wanted->name && (json_object_object_length(draft->json) || spec_draft_has_target(draft)))
		return options_misuse(draft->options,
				      "name a session, or describe a new one with options, not both");
	top->page.title = wanted->name ? wanted->name : "perfstream top";
	top->page.counts = top->counts = top_counts_new();
	wanted->wake_fd =
		top->counts
			? interrupts_start(INTERRUPT_QUIT | INTERRUPT_RESIZE | INTERRUPT_SUSPEND, 1, &error)
			: error_no_memory(&error);
	if (wanted->wake_fd < 0)
		return fail_with(&error);
	if (!wanted->name)
		return own_session_start(top, draft, wanted->wake_fd);
	return subscription_open(wanted, NULL, &top->followed, &error) < 0 ? fail_with(&error) : EXIT_SUCCESS;
}

static int top_run(struct options *options)
{
	const char *view = options_get(options, OPTION_VIEW);
	struct top top = { .page = { .view = view ? 0 : TOP_VIEW_EVENTS }, .view_chosen = view };
	struct spec_draft draft;
	int status;

	while (view && top.page.view < TOP_VIEWS && strcmp(view, top_view_names[top.page.view]) != 0)
		top.page.view++;
	if (top.page.view == TOP_VIEWS)
		return options_misuse(options,
				      "--view: expected symbols, tasks, units, events or metrics, not \"%s\"",
				      view);
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return options_misuse(options,
				      "top needs a terminal; follow and trace write to pipes and files");
	status = spec_draft_read(&draft, options);
	if (status == EXIT_SUCCESS)
		status = top_open(&top, &draft);
	if (status == EXIT_SUCCESS) {
		interrupts_watch_input();
		status = top_show(&top);
	}
	ephemeral_close(top.own);
	subscription_close(top.followed);
	top_counts_free(top.counts);
	spec_draft_clear(&draft);
	return status;
}

const struct command command_top = {
	.name = "top",
	.synopsis = "[NAME | OPTIONS]",
	.summary = "a live view of the hottest symbols, tasks, units or events",
	.help = "Shows a named session live, or one of its own: by default a profile with stacks\n"
		"at 99 Hz. The keys s, t, u, e, m and Tab choose the view, and q quits.\n\n"
		"Examples:\n"
		"  perfstream top\n"
		"  perfstream top web --view tasks\n"
		"  perfstream top --recipe syscall-latency -p 1234\n",
	.option_groups = OPTIONS_TARGET | OPTIONS_SAMPLING | OPTIONS_TOP,
	.max_arguments = 1,
	.run = top_run,
};
