#include "client/forward/nats_link.h"

#include "proto/util/array.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#define SERVERS_MAX 64
#define CREDENTIALS_MAX (128U << 10)
#define BACKOFF_MIN_MS 50
#define BACKOFF_MAX_MS 4000
#define CONNECT_TIMEOUT_MS 5000
/* With libnats's limit of two unanswered pings, a server that has vanished is left after 15 s. */
#define PING_INTERVAL_MS 5000
#define WRITE_DEADLINE_MS 30000

int64_t nats_link_backoff_ms(int failures)
{
	int64_t limit = failures < 7 ? BACKOFF_MIN_MS << failures : BACKOFF_MAX_MS;

	return limit / 2 + nats_NowInNanoSeconds() / 1000 % (limit / 2);
}

static int64_t reconnect_delay(natsConnection *connection, int attempts, void *closure)
{
	(void)connection, (void)closure;
	return nats_link_backoff_ms(attempts);
}

/* libnats would print these itself. They are reported with the request that they fail. */
static void ignore_error(natsConnection *connection, natsSubscription *subscription, natsStatus status,
			 void *closure)
{
	(void)connection, (void)subscription, (void)status, (void)closure;
}

/* libnats's last message, without the place in its source that it begins with. */
static const char *last_error(natsStatus status)
{
	natsStatus last;
	const char *text = nats_GetLastError(&last), *place_end = text ? strstr(text, "): ") : NULL;

	return place_end && last == status ? place_end + 3 : natsStatus_GetText(status);
}

static int link_set_servers(struct nats_link *link, bool *secure, struct error *error)
{
	char *copy = strdup(link->urls), *rest = copy;
	const char *servers[SERVERS_MAX];
	int count = 0, result = 0;

	if (!copy)
		return error_no_memory(error);
	for (char *url; result == 0 && (url = strtok_r(rest, ", \t\r", &rest));) {
		const char *separator = strstr(url, "://"), *host = separator ? separator + 3 : url;
		bool tls = strncasecmp(url, "tls://", 6) == 0;

		/* libnats would take a missing host for localhost, and any scheme for its own. */
		if ((separator && !tls && strncasecmp(url, "nats://", 7) != 0) ||
		    !(isalnum((unsigned char)*host) || *host == '['))
			result = error_set(
				error, ERROR_PARAMS,
				"\"%s\" is no NATS address; write nats://HOST:PORT or tls://HOST:PORT", url);
		else if (count == SERVERS_MAX)
			result = error_set(error, ERROR_PARAMS, "--nats takes at most %d servers",
					   SERVERS_MAX);
		else
			servers[count++] = url;
		*secure |= tls;
	}
	if (result == 0 && count == 0)
		result = error_set(error, ERROR_PARAMS,
				   "forward needs a server: pass --nats URL or set NATS_URL");
	if (result == 0 && natsOptions_SetServers(link->options, servers, count) != NATS_OK)
		result = error_no_memory(error);
	free(copy);
	return result;
}

static int link_set_secrets(struct nats_link *link, const struct nats_link_options *options, bool secure,
			    struct error *error)
{
	const char *files[] = { options->ca_file, options->certificate_file, options->key_file };
	natsStatus status = NATS_OK;

	for (size_t i = 0; i < ARRAY_LENGTH(files); i++)
		if (files[i] && access(files[i], R_OK) < 0)
			return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", files[i],
					 strerror(errno));
	if (!options->certificate_file != !options->key_file)
		return error_set(error, ERROR_PARAMS, "--tls-cert and --tls-key go together");
	if (options->user)
		status = natsOptions_SetUserInfo(link->options, options->user, options->password);
	if (status == NATS_OK && options->token)
		status = natsOptions_SetToken(link->options, options->token);
	/* libnats does not take tls:// as a demand, and would send the secrets in the clear. */
	if (status == NATS_OK && (secure || options->ca_file || options->key_file))
		status = natsOptions_SetSecure(link->options, true);
	if (status == NATS_OK && options->ca_file)
		status = natsOptions_LoadCATrustedCertificates(link->options, options->ca_file);
	if (status == NATS_OK && options->key_file)
		status = natsOptions_LoadCertificatesChain(link->options, options->certificate_file,
							   options->key_file);
	return status == NATS_OK ? 0
				 : error_set(error, ERROR_SYSTEM, "cannot set up TLS or the credentials: %s",
					     last_error(status));
}

/* libnats would take a carriage return for a part of the secret, so it gets a copy without any. */
static int link_load_credentials(struct nats_link *link, struct error *error)
{
	char text[CREDENTIALS_MAX], path[32];
	size_t size = 0;
	FILE *file;

	if (!link->credentials_file)
		return 0;
	file = fopen(link->credentials_file, "re");
	if (!file)
		return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", link->credentials_file,
				 strerror(errno));
	for (int byte; size < sizeof(text) && (byte = getc(file)) != EOF;)
		if (byte != '\r')
			text[size++] = (char)byte;
	fclose(file);
	if (size == sizeof(text) || !memmem(text, size, "---", 3))
		return error_set(error, ERROR_DENIED,
				 "%s is no NATS credentials file, with a user's JWT and seed",
				 link->credentials_file);
	if (link->credentials_copy < 0)
		link->credentials_copy = memfd_create("credentials", MFD_CLOEXEC);
	if (link->credentials_copy < 0 || ftruncate(link->credentials_copy, 0) < 0 ||
	    pwrite(link->credentials_copy, text, size, 0) != (ssize_t)size)
		return error_set(error, ERROR_SYSTEM, "cannot copy the credentials: %s", strerror(errno));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", link->credentials_copy);
	return natsOptions_SetUserCredentialsFromFiles(link->options, path, NULL) == NATS_OK
		       ? 0
		       : error_no_memory(error);
}

int nats_link_init(struct nats_link *link, const struct nats_link_options *options, struct error *error)
{
	bool secure = false;

	*link = (struct nats_link){ .urls = options->urls,
				    .credentials_file = options->credentials_file,
				    .credentials_copy = -1 };
	if (strchr(options->urls, '@'))
		return error_set(error, ERROR_PARAMS,
				 "credentials in the server's URL would show in process lists and logs; "
				 "set NATS_USER and NATS_PASSWORD, or NATS_TOKEN");
	if (natsOptions_Create(&link->options) != NATS_OK ||
	    natsOptions_SetName(link->options, "perfstream") != NATS_OK)
		return error_no_memory(error);
	natsOptions_SetTimeout(link->options, CONNECT_TIMEOUT_MS);
	natsOptions_SetPingInterval(link->options, PING_INTERVAL_MS);
	natsOptions_SetWriteDeadline(link->options, WRITE_DEADLINE_MS);
	natsOptions_SetMaxReconnect(link->options, INT_MAX);
	natsOptions_SetCustomReconnectDelay(link->options, reconnect_delay, NULL);
	natsOptions_SetFailRequestsOnDisconnect(link->options, true);
	natsOptions_SetErrorHandler(link->options, ignore_error, NULL);
	if (link_set_servers(link, &secure, error) < 0 || link_set_secrets(link, options, secure, error) < 0)
		return -1;
	return link_load_credentials(link, error);
}

void nats_link_disconnect(struct nats_link *link)
{
	jsCtx_Destroy(link->jetstream);
	natsConnection_Destroy(link->connection);
	link->jetstream = NULL;
	link->connection = NULL;
}

void nats_link_release(struct nats_link *link)
{
	nats_link_disconnect(link);
	natsOptions_Destroy(link->options);
	if (link->credentials_copy >= 0)
		close(link->credentials_copy);
	nats_CloseAndWait(CONNECT_TIMEOUT_MS);
}

static enum outcome link_connect_failure(const struct nats_link *link, natsStatus status, struct error *error)
{
	const char *cause = last_error(status);

	switch (status) {
	case NATS_CONNECTION_AUTH_FAILED:
		error_set(
			error, ERROR_DENIED,
			"%s refused the credentials (%s); check NATS_USER and NATS_PASSWORD, NATS_TOKEN or --creds",
			link->urls, cause);
		/* A busy server may just have given up waiting for them. */
		return strcasestr(cause, "timeout") ? OUTCOME_RETRY : OUTCOME_FATAL;
	case NATS_SECURE_CONNECTION_WANTED:
		error_set(error, ERROR_UNSUPPORTED, "%s does not offer TLS", link->urls);
		return OUTCOME_FATAL;
	case NATS_INVALID_ARG:
	case NATS_ILLEGAL_STATE:
		error_set(error, ERROR_PARAMS, "cannot connect to %s: %s", link->urls, cause);
		return OUTCOME_FATAL;
	case NATS_SSL_ERROR:
		error_set(error, ERROR_SYSTEM,
			  "TLS with %s failed: %s; check --tls-ca, --tls-cert and the host name", link->urls,
			  cause);
		/* Otherwise it may be a connection that broke during the handshake. */
		return strcasestr(cause, "certificate") || strstr(cause, "mismatch") ? OUTCOME_FATAL
										     : OUTCOME_RETRY;
	default:
		error_set(error, ERROR_SYSTEM, "cannot connect to %s: %s", link->urls, cause);
		return OUTCOME_RETRY;
	}
}

enum outcome nats_link_ready(struct nats_link *link, struct error *error)
{
	natsStatus status;

	/* libnats gives up when its credentials are refused. They may have been renewed, and otherwise a new
	 * connection finds out why. */
	if (link->connection && natsConnection_IsClosed(link->connection)) {
		nats_link_disconnect(link);
		if (link_load_credentials(link, error) < 0)
			return OUTCOME_FATAL;
	}
	if (link->connection) {
		if (natsConnection_Status(link->connection) == NATS_CONN_STATUS_CONNECTED)
			return OUTCOME_DONE;
		error_set(error, ERROR_SYSTEM, "the connection to %s is down", link->urls);
		return OUTCOME_RETRY;
	}
	status = natsConnection_Connect(&link->connection, link->options);
	if (status == NATS_OK)
		status = natsConnection_JetStream(&link->jetstream, link->connection, NULL);
	if (status == NATS_OK)
		return OUTCOME_DONE;
	nats_link_disconnect(link);
	return link_connect_failure(link, status, error);
}

enum outcome nats_link_failure(struct nats_link *link, natsStatus status, const char *action,
			       struct error *error)
{
	const char *cause = last_error(status), *refusal;

	/* A server answers a forbidden request with an error of the connection, and not with a reply. */
	if (natsConnection_GetLastError(link->connection, &refusal) == NATS_NOT_PERMITTED) {
		error_set(error, ERROR_DENIED, "these credentials may not %s: %s", action, refusal);
		return OUTCOME_FATAL;
	}
	error_set(error, ERROR_SYSTEM, "cannot %s: %s", action, cause);
	return OUTCOME_RETRY;
}
