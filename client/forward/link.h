/* The connection to NATS, and what to do when a request on it fails. Secrets go to libnats and nowhere else.
 */
#pragma once

#include "proto/error.h"

#include <nats/nats.h>

/* The strings outlive the link. All but `urls` may be NULL. */
struct link_options {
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

struct link {
	const char *credentials_file;
	int credentials_copy; /* or -1 */
	const char *urls;
	natsOptions *options;
	natsConnection *connection;
	jsCtx *jetstream;
};

/* Checks the options and loads their files, but does not connect. */
int link_init(struct link *link, const struct link_options *options, struct error *error);
void link_release(struct link *link);

/* Done once there is a connection. After the first one, libnats moves between a cluster's servers by itself.
 */
enum outcome link_ready(struct link *link, struct error *error);

/* The next link_ready connects anew. */
void link_disconnect(struct link *link);

/* Describes the failure of the libnats call just made. `action` reads like "publish to X". */
enum outcome link_failure(struct link *link, natsStatus status, const char *action, struct error *error);

/* The pause before the next attempt: it doubles up to a few seconds, with jitter to spread a fleet's. */
int64_t link_backoff_ms(int failures);
