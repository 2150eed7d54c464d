/* Keeps what all connections hold within their share of the memory budget. */
#include "server/server_internal.h"

#include "base/budget.h"
#include "base/clock.h"

#include <event2/buffer.h>
#include <malloc.h>
#include <sys/param.h>

#define LIMIT_MIN (4U << 20)
#define SMALL_BUFFERS_BYTES 2048U /* a connection that holds no more is never evicted */
#define SMALL_REQUEST_BYTES 8192U /* a request that takes no more, parsed, is never refused for memory */
/* Parsed, the largest spec that can be valid takes under 8 MiB. A reader's requests hold only a few names. */
#define PARSED_MAX (8U << 20)
#define READER_PARSED_MAX (512U << 10)
/* What json-c allocates: a table for each object or array, and a node for each key or value. */
#define PARSED_OBJECT_BYTES 800U
#define PARSED_ARRAY_BYTES 400U
#define PARSED_VALUE_BYTES 100U
#define TRIM_BYTES (1U << 20)

static size_t limit_of(const struct connections *all)
{
	return MAX(budget_of_connections(all->options.registry->host.budget), LIMIT_MIN);
}

/* Clients are of four kinds: readers or in control, and each of those subscribed or not. */
#define KINDS 4

static size_t kind_of(const struct connection *connection)
{
	return 2U * connection->peer.controls + (connection->state == CONNECTION_STREAMING);
}

/* Chooses whom to evict: from the kind of client that holds the most memory, the connection that has held its
 * memory longest. So a flood of requests never evicts a slow subscriber, and a flood from readers never
 * evicts a client in control. */
static struct connection *victim_find(const struct connections *all, const struct connection *spared)
{
	struct connection *connection, *oldest[KINDS] = { 0 };
	size_t held[KINDS] = { 0 }, worst = 0;

	TAILQ_FOREACH(connection, &all->list, link) {
		size_t kind = kind_of(connection);

		if (!connection->holding_since || connection->state == CONNECTION_ANSWERING)
			continue;
		held[kind] += connection->held;
		if (held[kind] > held[worst])
			worst = kind;
		if (connection != spared &&
		    (!oldest[kind] || connection->holding_since < oldest[kind]->holding_since))
			oldest[kind] = connection;
	}
	/* If `spared` is alone in its kind, another kind must make room. One reply may exceed the limit; it
	 * is then the only one kept. */
	for (size_t kind = 0; !oldest[worst] && kind < KINDS; kind++)
		worst = oldest[kind] ? kind : worst;
	return oldest[worst];
}

static void held_set(struct connection *connection, size_t held)
{
	struct connections *all = connection->all;

	all->held += held - connection->held;
	all->held_peak = MAX(all->held_peak, all->held);
	if (all->held_peak - all->held >= TRIM_BYTES)
		connections_sweep_soon(all);
	connection->held = held;
	if (held <= SMALL_BUFFERS_BYTES)
		connection->holding_since = 0;
	else if (!connection->holding_since)
		connection->holding_since = clock_now();
}

void connection_memory_update(struct connection *connection)
{
	struct connections *all = connection->all;
	size_t unsent = evbuffer_get_length(connection->output), before = connection->held;
	struct connection *victim;

	/* A reply is one block, which is freed with its last byte. */
	connection->output_peak = unsent ? MAX(connection->output_peak, unsent) : 0;
	held_set(connection,
		 evbuffer_get_length(connection->input) + connection->parsed + connection->output_peak);
	while (connection->held > before && all->held > limit_of(all) &&
	       (victim = victim_find(all, connection))) {
		connection_evict(victim, limit_of(all));
		held_set(victim, 0);
	}
}

void connection_memory_release(struct connection *connection)
{
	connection_memory_end_request(connection);
	held_set(connection, 0);
}

/* Estimates what json-c will allocate. Only closing brackets count: a flood of opening ones costs little,
 * because the parser stops at its depth limit. */
static size_t parsed_size(const char *line, size_t size)
{
	size_t bytes = size;
	bool quoted = false;

	for (size_t i = 0; i < size; i++) {
		if (line[i] == '"')
			quoted = !quoted;
		else if (quoted)
			i += line[i] == '\\';
		else if (line[i] == '}')
			bytes += PARSED_OBJECT_BYTES;
		else if (line[i] == ']')
			bytes += PARSED_ARRAY_BYTES;
		else if (line[i] == ',' || line[i] == ':')
			bytes += PARSED_VALUE_BYTES;
	}
	return bytes;
}

int connection_memory_begin_request(struct connection *connection, const char *line, size_t size,
				    struct error *error)
{
	size_t *waiting = &connection->all->parsed[connection->peer.controls];
	size_t bytes = parsed_size(line, size),
	       most = connection->peer.controls ? PARSED_MAX : READER_PARSED_MAX;

	if (bytes > most)
		return error_set(
			error, ERROR_LIMIT,
			"the request has too many values: parsed, it would take %s, and the limit is %s",
			size_text(bytes).text, size_text(most).text);
	/* A request that is being answered cannot be dropped to make room. */
	if (bytes > SMALL_REQUEST_BYTES && *waiting > limit_of(connection->all) / 2)
		return error_set(error, ERROR_LIMIT,
				 "the daemon is busy with other large requests; try again");
	connection->parsed = bytes > SMALL_REQUEST_BYTES ? bytes : 0;
	*waiting += connection->parsed;
	return 0;
}

void connection_memory_end_request(struct connection *connection)
{
	connection->all->parsed[connection->peer.controls] -= connection->parsed;
	connection->parsed = 0;
}

void connections_memory_trim(struct connections *all)
{
	if (all->held_peak - all->held < TRIM_BYTES)
		return;
	/* By itself, malloc returns only what lies at the top of its heap. */
	malloc_trim(0);
	all->held_peak = all->held;
}
