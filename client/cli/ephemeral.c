#include "client/cli/ephemeral.h"

#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "client/cli/private_daemon.h"
#include "proto/spec.h"
#include "proto/util/json_get.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define STOP_RETRY_MS 200

struct ephemeral {
	struct endpoint endpoint;
	struct private_daemon *daemon;
	struct subscription *subscription;
	char name[SPEC_NAME_MAX + 1];
	char warning[ERROR_MESSAGE_MAX];

	/* Only for a flight recorder without triggers: the connection that owns the session, kept to ask for
	 * the snapshot. The subscription then only tells when the session ends. */
	struct connection *recorder;
	bool snapshot_due, snapshot_begun;
	struct stream_totals snapshot_totals;

	pthread_t stopper;
	int cancel_fd; /* cancels the `stopper` thread; -1 while there is none */
};

static bool is_plain_recorder(struct json_object *spec)
{
	return member_bool(spec, "recorder") && !member(spec, "triggers");
}

static const char *last_warning(struct json_object *info)
{
	struct json_object *warnings = member(info, "warnings");
	size_t count = array_length(warnings);

	return count ? json_object_get_string(json_object_array_get_idx(warnings, count - 1)) : "";
}

static int session_open(struct ephemeral *session, struct spec_draft *draft, int wake_fd, struct error *error)
{
	struct subscription_options options = {
		.name = session->name, .from = "start", .own = true, .wake_fd = wake_fd
	};
	struct connection *connection;
	struct json_object *info;

	if (private_daemon_connect(&session->endpoint, &session->daemon, &connection, error) < 0)
		return -1;
	/* A local start is quick, so an early Ctrl-C waits for it and ends the session in good order. */
	connection_set_wake_fd(connection, session->endpoint.host ? wake_fd : -1);
	member_set_bool(draft->json, "ephemeral", true);
	if (connection_call(connection, "session.start", json_object_get(draft->json), &info, error) < 0) {
		if (session->daemon && !connection_refused(connection))
			private_daemon_explain(session->daemon, error);
		connection_close(connection);
		return -1;
	}
	connection_set_wake_fd(connection, -1);
	snprintf(session->name, sizeof(session->name), "%s", member_string(info, "name"));
	print_reply_warnings(info);
	snprintf(session->warning, sizeof(session->warning), "%s", last_warning(info));
	json_object_put(info);
	options.endpoint = session->endpoint;
	if (is_plain_recorder(draft->json)) {
		session->recorder = connection;
		connection = NULL;
	}
	return subscription_open(&options, connection, &session->subscription, error);
}

int ephemeral_start(struct spec_draft *draft, int wake_fd, struct ephemeral **session)
{
	struct json_object *spec = draft->json;
	struct ephemeral *result;
	struct error error;

	if (is_plain_recorder(spec) && (member(spec, "recipe") || member(spec, "pairs") ||
					member(spec, "metrics") || member(spec, "records")))
		return options_misuse(
			draft->options,
			"a recorder with a recipe, pairs, metrics or records has both a stream and a snapshot, and this command shows one; use start, then follow and snapshot");
	result = calloc(1, sizeof(*result));
	if (!result)
		return fail_saying("out of memory");
	result->endpoint = draft->options->endpoint;
	result->cancel_fd = -1;
	/* The name in a --spec file is dropped, because the daemon may already run that file under that
	 * name. */
	json_object_object_del(draft->json, "name");
	if (session_open(result, draft, wake_fd, &error) < 0) {
		ephemeral_close(result);
		return spec_draft_fail(draft, &error);
	}
	*session = result;
	return EXIT_SUCCESS;
}

const char *ephemeral_warning(const struct ephemeral *session)
{
	return session->warning;
}

void ephemeral_close(struct ephemeral *session)
{
	if (!session)
		return;
	if (session->cancel_fd >= 0) {
		eventfd_write(session->cancel_fd, 1);
		pthread_join(session->stopper, NULL);
		close(session->cancel_fd);
	}
	subscription_close(session->subscription);
	connection_close(session->recorder);
	private_daemon_release(session->daemon);
	free(session);
}

static int snapshot_request(struct ephemeral *session, struct error *error)
{
	struct connection *again;

	if (connection_call(session->recorder, "session.snapshot", command_params("name", session->name),
			    NULL, error) == 0)
		return 0;
	/* The worker that it was connected to may have been replaced since. */
	if (connection_refused(session->recorder) || connection_open(&session->endpoint, &again, error) < 0)
		return -1;
	connection_close(session->recorder);
	session->recorder = again;
	return connection_call(again, "session.snapshot", command_params("name", session->name), NULL, error);
}

static int recorder_read(struct ephemeral *session, int timeout_ms, struct stream_chunk *chunk,
			 struct error *error)
{
	const struct stream_totals *live = subscription_totals(session->subscription);
	struct stream_totals *totals = &session->snapshot_totals;
	struct stream_chunk dropped;
	int result;

	if (!session->snapshot_due && !live->ended)
		return subscription_read(session->subscription, timeout_ms, &dropped, error) < 0 ? -1 : 0;
	if (!session->snapshot_begun) {
		session->snapshot_begun = true;
		if (snapshot_request(session, error) < 0)
			return -1;
	}
	result = connection_read(session->recorder, timeout_ms, &chunk->lines, &chunk->size, error);
	if (result <= 0)
		return result;
	stream_totals_add(totals, chunk->lines, chunk->size);
	memcpy(totals->end_reason, live->end_reason, sizeof(totals->end_reason));
	chunk->ended = totals->ended;
	return 1;
}

int ephemeral_read(struct ephemeral *session, int timeout_ms, struct stream_chunk *chunk, struct error *error)
{
	int result = session->recorder ? recorder_read(session, timeout_ms, chunk, error)
				       : subscription_read(session->subscription, timeout_ms, chunk, error);

	if (result > 0 || !session->daemon || private_daemon_runs(session->daemon))
		return result;
	private_daemon_explain(session->daemon, error);
	return -1;
}

const struct stream_totals *ephemeral_totals(const struct ephemeral *session)
{
	return session->recorder ? &session->snapshot_totals : subscription_totals(session->subscription);
}

/* Runs on a thread, because the stream must be read meanwhile and a second ssh can take seconds to connect.
 * It reports no failure: whatever blocks this request also ends the subscription, which does report. */
static void *stop_request(void *context)
{
	const struct ephemeral *session = context;
	bool answered = false;

	do {
		struct connection *connection;
		struct error error;

		if (connection_open(&session->endpoint, &connection, &error) < 0)
			continue;
		connection_set_wake_fd(connection, session->cancel_fd);
		answered = connection_call(connection, "session.stop", command_params("name", session->name),
					   NULL, &error) == 0 ||
			   error.code == ERROR_NO_SESSION;
		connection_close(connection);
	} while (!answered && poll(&(struct pollfd){ session->cancel_fd, POLLIN }, 1, STOP_RETRY_MS) == 0);
	return NULL;
}

static int stopper_start(struct ephemeral *session, struct error *error)
{
	sigset_t all, before;
	int cause;

	if (session->cancel_fd >= 0)
		return 0;
	session->cancel_fd = eventfd(0, EFD_CLOEXEC);
	if (session->cancel_fd < 0)
		return error_set(error, ERROR_SYSTEM, "cannot stop the session: %s", strerror(errno));
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	cause = pthread_create(&session->stopper, NULL, stop_request, session);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (cause == 0)
		return 0;
	close(session->cancel_fd);
	session->cancel_fd = -1;
	return error_set(error, ERROR_SYSTEM, "cannot stop the session: %s", strerror(cause));
}

int ephemeral_stop(struct ephemeral *session, struct error *error)
{
	session->snapshot_due = true;
	return session->recorder ? 0 : stopper_start(session, error);
}

bool ephemeral_target_remains(struct ephemeral *session)
{
	const struct stream_totals *live = subscription_totals(session->subscription);
	struct stream_chunk dropped;
	struct error ignored;

	/* A recorder still runs after its snapshot, and only the end of its own stream tells. */
	if (!live->ended && stopper_start(session, &ignored) == 0)
		while (!live->ended && subscription_read(session->subscription, -1, &dropped, &ignored) > 0)
			continue;
	return strcmp(live->end_reason, "stopped") == 0;
}
