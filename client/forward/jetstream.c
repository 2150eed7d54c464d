#include "client/forward/jetstream.h"

#include "proto/util/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define HEADER_VERSION "Perfstream-Version"
#define HEADER_CURSOR "Perfstream-Cursor"
#define HEADER_END "Perfstream-End"
#define MESSAGE_VERSION "1"
/* A message's headers count against the limits, and are shorter than this. */
#define HEADERS_MAX 320

#define CLUSTER_REPLICAS 3
#define REPLY_WAIT_MS 2000
/* A server that is shutting down stops JetStream a moment before it closes its connections. */
#define SILENCES_MAX 4
#define REFUSALS_MAX 4

static enum outcome store_failure(struct jetstream *store, natsStatus status, jsErrCode code,
				  const char *verb, struct error *error)
{
	char action[JETSTREAM_NAME_MAX + 64];
	bool absent =
		status == NATS_NO_RESPONDERS || code == JSNotEnabledErr || code == JSNotEnabledForAccountErr;

	if (absent && !store->answered) {
		error_set(
			error, ERROR_UNSUPPORTED,
			"JetStream is not enabled on %s, or not for this account; start nats-server with -js",
			store->link->urls);
		return ++store->silences < SILENCES_MAX ? OUTCOME_RETRY : OUTCOME_FATAL;
	}
	store->silences = 0;
	snprintf(action, sizeof(action), "%s the stream %s", verb, store->options.stream);
	return nats_link_failure(store->link, status, action, error);
}

/* Whether the server is not part of a cluster, which libnats cannot tell us. We ask for a stream with
 * replicas, which a lone server refuses with a specific code. The stream has 1 byte, because the account's
 * limit is checked first, and names a cluster that does not exist, so that a real cluster does not create
 * it. */
static bool server_is_alone(struct jetstream *store, jsStreamConfig config)
{
	jsPlacement nowhere = { .Cluster = "no such cluster" };
	jsErrCode code = 0;

	config.MaxBytes = 1;
	config.Placement = &nowhere;
	js_AddStream(NULL, store->link->jetstream, &config, NULL, &code);
	return code == JSStreamReplicasNotSupportedErr;
}

static enum outcome store_create(struct jetstream *store, jsStreamInfo **info, struct error *error)
{
	char everything[JETSTREAM_NAME_MAX + 3];
	const char *subjects[] = { everything };
	jsStreamConfig config;
	jsErrCode code = 0;
	natsStatus status;

	snprintf(everything, sizeof(everything), "%s.>", store->options.stream);
	jsStreamConfig_Init(&config);
	config.Name = store->options.stream;
	config.Subjects = subjects;
	config.SubjectsLen = 1;
	config.MaxBytes = store->options.max_bytes;
	if (store->options.latest_only)
		config.MaxMsgsPerSubject = 1;
	config.Replicas = store->options.replicas ?: CLUSTER_REPLICAS;
	status = js_AddStream(info, store->link->jetstream, &config, NULL, &code);
	if (!store->options.replicas &&
	    (code == JSStreamReplicasNotSupportedErr || code == JSStorageResourcesExceededErr)) {
		if (code == JSStreamReplicasNotSupportedErr || server_is_alone(store, config))
			config.Replicas = 1;
		code = 0;
		status = js_AddStream(info, store->link->jetstream, &config, NULL, &code);
	}
	if (status == NATS_OK)
		return OUTCOME_DONE;
	if (store_failure(store, status, code, "create", error) == OUTCOME_FATAL)
		return OUTCOME_FATAL;

	if (code == JSStorageResourcesExceededErr || code == JSStreamMaxStreamBytesExceededErr ||
	    code == JSClusterNoPeersErr || code == JSInsufficientResourcesErr) {
		struct error cause = *error;

		error_set(error, ERROR_LIMIT, "%s; it needs %s%s on %d server%s (--replicas)", cause.message,
			  size_text((uint64_t)config.MaxBytes).text,
			  store->options.latest_only ? "" : " (--max-bytes)", (int)config.Replicas,
			  config.Replicas == 1 ? "" : "s");
	}
	/* Servers may yet join a cluster. */
	if (!code || code == JSClusterNoPeersErr || code == JSInsufficientResourcesErr ||
	    code == JSClusterNotAvailErr)
		return OUTCOME_RETRY;
	/* Another forwarder may be creating the stream right now, which shows as one of several conflicts. */
	return ++store->refusals < REFUSALS_MAX ? OUTCOME_RETRY : OUTCOME_FATAL;
}

static enum outcome store_adopt(struct jetstream *store, const jsStreamConfig *config, struct error *error)
{
	if (config->Retention != js_LimitsPolicy || config->NoAck || config->Sealed) {
		error_set(
			error, ERROR_UNSUPPORTED,
			"the stream %s must take messages, acknowledge them and keep them (retention \"limits\"), "
			"or a forwarder cannot tell where to go on",
			store->options.stream);
		return OUTCOME_FATAL;
	}
	store->replicas = (int)config->Replicas;
	store->message_max = config->MaxMsgSize;
	store->stream_max = config->MaxBytes;
	for (int i = 0; i < config->SubjectsLen; i++) {
		const char *subject = config->Subjects[i];
		size_t size = strcspn(subject, "*>\"\\");

		if (size < 2 || size > JETSTREAM_NAME_MAX || strcmp(subject + size - 1, ".>") != 0)
			continue;
		snprintf(store->prefix, sizeof(store->prefix), "%.*s", (int)size - 1, subject);
		return OUTCOME_DONE;
	}
	error_set(error, ERROR_UNSUPPORTED,
		  "the stream %s has no subject of the form PREFIX.>; add one, or name another with --stream",
		  store->options.stream);
	return OUTCOME_FATAL;
}

static jsOptions request_options(void)
{
	jsOptions options;

	jsOptions_Init(&options);
	options.Wait = REPLY_WAIT_MS;
	return options;
}

enum outcome jetstream_prepare(struct jetstream *store, struct error *error)
{
	enum outcome outcome = nats_link_ready(store->link, error);
	jsOptions options = request_options();
	jsStreamInfo *info = NULL;
	jsErrCode code = 0;
	natsStatus status;

	if (outcome != OUTCOME_DONE)
		return outcome;
	status = js_GetStreamInfo(&info, store->link->jetstream, store->options.stream, &options, &code);
	if (code == JSStreamNotFoundErr)
		outcome = store_create(store, &info, error);
	else if (status != NATS_OK)
		outcome = store_failure(store, status, code, "look up", error);
	if (outcome == OUTCOME_DONE) {
		store->answered = true;
		store->refusals = 0;
		store->state = info->State;
		outcome = store_adopt(store, info->Config, error);
	}
	jsStreamInfo_Destroy(info);
	return outcome;
}

/* One token of a subject, whatever the name holds. No two names give the same one. */
static char *token_append(char *at, const char *name)
{
	at = stpcpy(at, *name ? "." : ".%");
	for (size_t i = 0; name[i] && i < JETSTREAM_NAME_MAX; i++) {
		unsigned char byte = (unsigned char)name[i];

		at += sprintf(at,
			      (byte < 0x80 && isalnum(byte)) || byte == '-' || byte == '_' ? "%c" : "%%%02X",
			      byte);
	}
	return at;
}

struct subject jetstream_subject(const struct jetstream *store, const char *host, const char *session,
				 const char *id)
{
	struct subject subject;

	sprintf(token_append(token_append(stpcpy(subject.text, store->prefix), host), session), ".%.16s", id);
	return subject;
}

size_t jetstream_capacity(const struct jetstream *store, const char *subject)
{
	int64_t limit = natsConnection_GetMaxPayload(store->link->connection);

	if (store->message_max > 0)
		limit = MIN(limit, store->message_max);
	/* A message that nearly fills the stream would push out the last message of every other host, and
	 * with it that host's cursor. */
	if (store->stream_max > 0)
		limit = MIN(limit, store->stream_max / 4 - (int64_t)strlen(subject));
	return (size_t)MAX(limit - HEADERS_MAX, 0);
}

bool jetstream_lost_after(const struct jetstream *store, uint64_t sequence)
{
	const jsStreamState *state = &store->state;

	/* A stream that is behind that number has been deleted and made again. */
	return state->LastSeq < sequence ||
	       (state->LastSeq > sequence && (state->FirstSeq > sequence + 1 || state->NumDeleted));
}

bool jetstream_lost_since(const struct jetstream *store, int64_t ns)
{
	const jsStreamState *state = &store->state;

	return jetstream_lost_after(store, 0) &&
	       (!state->Msgs || state->NumDeleted || state->FirstTime >= ns);
}

static const char *header(natsMsg *message, const char *key)
{
	const char *value;

	return natsMsgHeader_Get(message, key, &value) == NATS_OK ? value : "";
}

enum outcome jetstream_find_end(struct jetstream *store, const char *subject, struct log_end *end,
				struct error *error)
{
	jsOptions options = request_options();
	natsMsg *message = NULL;
	jsErrCode code = 0;
	natsStatus status;
	bool known;

	*end = (struct log_end){ 0 };
	/* nats-server 2.9 crashes on a read from a stream that another forwarder is still creating. */
	if (!store->state.Msgs)
		return OUTCOME_DONE;
	status = js_GetLastMsg(&message, store->link->jetstream, store->options.stream, subject, &options,
			       &code);
	if (code == JSNoMessageFoundErr)
		return OUTCOME_DONE;
	if (status != NATS_OK)
		return store_failure(store, status, code, "read", error);
	end->sequence = natsMsg_GetSequence(message);
	end->ended = *header(message, HEADER_END);
	known = strcmp(header(message, HEADER_VERSION), MESSAGE_VERSION) == 0 &&
		cursor_parse(header(message, HEADER_CURSOR), &end->cursor) == 0;
	if (store->options.latest_only && natsMsg_GetDataLength(message))
		memcpy(end->body, natsMsg_GetData(message),
		       MIN((size_t)natsMsg_GetDataLength(message), sizeof(end->body) - 1));
	natsMsg_Destroy(message);
	if (known)
		return OUTCOME_DONE;
	error_set(
		error, ERROR_UNSUPPORTED,
		"the last message under %s is not from this version of perfstream, so it is unclear where to go on",
		subject);
	return OUTCOME_FATAL;
}

enum outcome jetstream_append(struct jetstream *store, const char *subject, const char *lines, size_t size,
			      const struct log_end *last, struct log_end *next, int failures,
			      struct error *error)
{
	char place[64];
	jsPubOptions options = {
		.MaxWait = REPLY_WAIT_MS << MIN(failures / 2, 4),
		.MsgId = place,
		.ExpectLastSubjectSeq = last->sequence,
		.ExpectNoMessage = !last->sequence,
	};
	natsMsg *message = NULL;
	jsPubAck *ack = NULL;
	jsErrCode code = 0;
	natsStatus status = natsMsg_Create(&message, subject, NULL, lines, (int)size);
	enum outcome outcome = OUTCOME_DONE;
	uint64_t hash = 0xcbf29ce484222325ULL;

	/* Ids are unique across the whole stream. FNV-1a stands for the subject, which may be long. */
	for (const char *at = subject; *at; at++)
		hash = (hash ^ (unsigned char)*at) * 0x100000001b3ULL;
	snprintf(place, sizeof(place), "%016" PRIx64 "-%" PRIu64 "-%" PRIu64, hash,
		 last->sequence ?: store->outlived, last->cursor.seq);
	if (status == NATS_OK)
		status = natsMsgHeader_Set(message, HEADER_VERSION, MESSAGE_VERSION);
	if (status == NATS_OK)
		status = natsMsgHeader_Set(message, HEADER_CURSOR, cursor_text(next->cursor).text);
	if (status == NATS_OK && next->ended)
		status = natsMsgHeader_Set(message, HEADER_END, "true");
	if (status == NATS_OK)
		status = js_PublishMsg(&ack, store->link->jetstream, message, &options, &code);

	store->refused = code || status == NATS_NO_RESPONDERS || (status == NATS_OK && ack->Duplicate);
	if (status == NATS_OK && ack->Duplicate && !last->sequence) {
		/* The log's first message was removed, but the server still remembers its id. Every forwarder
		 * gets the same sequence here, so all restart the log after it. */
		if (ack->Sequence && ack->Sequence < store->state.FirstSeq)
			store->outlived = ack->Sequence;
		error_set(
			error, ERROR_STATE,
			"another forwarder has published to %s, or its messages were removed within the stream's duplicate window",
			subject);
		outcome = OUTCOME_RETRY;
	} else if (code == JSStreamWrongLastSequenceErr || (status == NATS_OK && ack->Duplicate)) {
		error_set(error, ERROR_STATE, "another forwarder, or an earlier attempt, has published to %s",
			  subject);
		outcome = OUTCOME_RETRY;
	} else if (status != NATS_OK) {
		outcome = store_failure(store, status, code, "publish to", error);
	} else {
		next->sequence = ack->Sequence;
		store->outlived = 0;
	}
	jsPubAck_Destroy(ack);
	natsMsg_Destroy(message);
	return outcome;
}
