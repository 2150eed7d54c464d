#include "client/cli/run_trace.h"

#include "client/cli/ephemeral.h"
#include "client/cli/interrupts.h"
#include "client/cli/output.h"
#include "client/cli/traced_command.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <stdlib.h>
#include <unistd.h>

/* The daemon ends the stream by itself once a command and all its children are gone. It is stopped only if
 * that has not happened this long after the command, and never with --wait-all. */
#define EXIT_GRACE_MS 100

struct tracing {
	struct output_sink sink;
	struct traced_command child;
	struct ephemeral *session;
	bool child_is_target, waits_for_all;
	int quit_requests;
	uint64_t stop_at_ms; /* 0 while no stop is due */
};

static int child_prepare(struct tracing *tracing, struct spec_draft *draft, struct error *error)
{
	struct command_setup setup = { .words = draft->options->arguments,
				       .output_to_stderr = !tracing->sink.path && !tracing->sink.table };
	struct json_object *pids;

	tracing->child_is_target = !spec_draft_has_target(draft);
	tracing->waits_for_all = options_get(draft->options, OPTION_WAIT_ALL);
	/* The daemon knows when the descendants have ended only if they are its target. */
	setup.adopts_orphans = tracing->waits_for_all && !tracing->child_is_target;
	if (traced_command_fork(&tracing->child, &setup, error) < 0)
		return -1;
	if (tracing->child_is_target) {
		pids = json_object_new_array();
		json_object_array_add(pids, json_object_new_int(tracing->child.pid));
		json_object_object_add(draft->json, "pids", pids);
		member_set_bool(draft->json, "on_exec", true);
	}
	return 0;
}

/* The first request to quit is passed on to the command, and tracing goes on while it exits. The second
 * terminates the command and stops the session. */
static void interrupts_apply(struct tracing *tracing, struct interrupts pending)
{
	bool ran = tracing->child.pid;

	tracing->sink.closed |= (pending.causes & INTERRUPT_OUTPUT_CLOSED) != 0;
	if (ran && !traced_command_runs(&tracing->child) &&
	    !(tracing->waits_for_all && tracing->child_is_target && !tracing->quit_requests))
		tracing->stop_at_ms = monotonic_ms() + (tracing->child_is_target ? EXIT_GRACE_MS : 0);
	if (!(pending.causes & INTERRUPT_QUIT))
		return;
	if (tracing->quit_requests++ == 0 && ran) {
		traced_command_signal(&tracing->child, pending.relay);
	} else {
		traced_command_terminate(&tracing->child);
		tracing->stop_at_ms = monotonic_ms();
	}
}

static int stream_copy(struct tracing *tracing, struct error *error)
{
	struct stream_chunk chunk = { 0 };

	while (!chunk.ended && !tracing->sink.closed) {
		uint64_t now = monotonic_ms();
		int timeout_ms = tracing->stop_at_ms > now ? (int)(tracing->stop_at_ms - now) : -1, result;

		if (tracing->stop_at_ms && timeout_ms < 0 && ephemeral_stop(tracing->session, error) < 0)
			return -1;
		if (timeout_ms < 0)
			timeout_ms = output_patience_ms(&tracing->sink);
		result = ephemeral_read(tracing->session, timeout_ms, &chunk, error);
		if (result < 0 ||
		    (result > 0 && output_write_lines(&tracing->sink, chunk.lines, chunk.size, error) < 0))
			return -1;
		if (result > 0)
			continue;
		if (output_idle(&tracing->sink, error) < 0)
			return -1;
		interrupts_apply(tracing, interrupts_take(0));
	}
	return 0;
}

static int stream_run(struct tracing *tracing, const struct spec_draft *draft)
{
	const struct stream_totals *totals = ephemeral_totals(tracing->session);
	struct error error, later;
	int result, status = EXIT_SUCCESS;

	if (tracing->sink.table && !tracing->child.pid && isatty(STDERR_FILENO))
		text_complain("tracing; Ctrl-C ends it");
	interrupts_watch_output(tracing->sink.fd);
	result = stream_copy(tracing, &error);
	if (output_finish(&tracing->sink, result < 0 ? &later : &error) < 0)
		result = -1;
	if (result == 0 && strcmp(totals->end_reason, "shutdown") == 0)
		result = error_set(&error, ERROR_STATE, "the daemon was shut down, which ended the trace");
	if (result == 0 && strcmp(totals->end_reason, "error") == 0)
		result = error_set(&error, ERROR_STATE, "the session failed; the daemon's log says why");
	if (result < 0)
		status = output_fail(&error);
	else if (tracing->child_is_target && tracing->stop_at_ms && !tracing->quit_requests &&
		 !tracing->sink.closed && ephemeral_target_remains(tracing->session))
		text_complain("the command has ended, but processes that it started still run; "
			      "--wait-all traces them until they end");
	if (tracing->sink.closed || strcmp(totals->end_reason, "duration") == 0)
		traced_command_terminate(&tracing->child);
	output_sum_up(&tracing->sink, totals,
		      !member_bool(draft->json, "count") &&
			      (tracing->quit_requests || (tracing->sink.table && totals->samples) ||
			       tracing->sink.path ||
			       (!totals->samples && stream_totals_count_samples(totals))));
	return status;
}

int run_trace(struct spec_draft *draft)
{
	const char *condition = options_get(draft->options, OPTION_WHERE);
	bool has_command = draft->options->argument_count > 0, runs;
	struct tracing tracing = { 0 };
	struct error error;
	int status, wake_fd = -1;

	if (has_command && draft->options->endpoint.host)
		return options_misuse(
			draft->options,
			"-H cannot be combined with a command, which would run here and not there");
	if (!has_command && options_get(draft->options, OPTION_WAIT_ALL))
		return options_misuse(draft->options,
				      "--wait-all waits for the children of a command; name one after --");
	status = spec_draft_check(draft);
	if (status != EXIT_SUCCESS)
		return status;
	/* The sink decides the whole condition. The daemon only spares it lines, as far as the kernel can. */
	if (condition && text_is_utf8(condition))
		member_set_string(draft->json, "prefilter", condition);

	status = output_open(&tracing.sink, draft->options, false, &error) < 0
			 ? output_fail(&error)
			 : output_ask(&tracing.sink, "start");
	if (status != EXIT_SUCCESS) {
		output_close(&tracing.sink);
		return status;
	}
	if (!has_command || child_prepare(&tracing, draft, &error) == 0)
		wake_fd = interrupts_start(has_command ? INTERRUPT_QUIT | INTERRUPT_CHILD : INTERRUPT_QUIT,
					   1 + has_command, &error);
	status = wake_fd < 0 ? fail_with(&error) : ephemeral_start(draft, wake_fd, &tracing.session);
	runs = status == EXIT_SUCCESS;
	if (tracing.child.pid)
		runs = traced_command_release(&tracing.child, runs);
	if (runs)
		status = stream_run(&tracing, draft);
	ephemeral_close(tracing.session);
	output_close(&tracing.sink);

	while (wake_fd >= 0 && traced_command_runs(&tracing.child))
		interrupts_apply(&tracing, interrupts_take(-1));
	return status == EXIT_SUCCESS ? tracing.child.status : status;
}
