/* The connection to NATS, and what to do when a request on it fails. Secrets go only to libnats. */
#pragma once

#include "proto/error.h"

#include <nats/nats.h>

/* The strings outlive the link. All but `urls` may be NULL. */
struct nats_link_options {
	const char *urls; /* separated by commas, and without credentials */
	const char *user, *password, *token, *credentials_file;
	const char *ca_file, *certificate_file, *key_file;
};

/* How a step went. The last two come with an error. */
enum outcome {
	OUTCOME_DONE,
	OUTCOME_RETRY,
	OUTCOME_FATAL,
};

struct nats_link {
	const char *credentials_file;
	int credentials_copy; /* or -1 */
	const char *urls;
	natsOptions *options;
	natsConnection *connection;
	jsCtx *jetstream;
};

/* Checks the options and loads their files, but does not connect. */
int nats_link_init(struct nats_link *link, const struct nats_link_options *options, struct error *error);
void nats_link_release(struct nats_link *link);

/* Done once there is a connection. From then on, libnats moves between a cluster's servers by itself. */
enum outcome nats_link_ready(struct nats_link *link, struct error *error);

/* The next nats_link_ready connects anew. */
void nats_link_disconnect(struct nats_link *link);

/* Describes the failure of the libnats call just made. `action` reads like "publish to X". */
enum outcome nats_link_failure(struct nats_link *link, natsStatus status, const char *action,
			       struct error *error);

/* The pause before the next attempt: it doubles up to a few seconds, with jitter to spread a fleet's. */
int64_t nats_link_backoff_ms(int failures);
