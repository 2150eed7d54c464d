/* JSON-RPC 2.0, one message per line. */
#pragma once

#include "proto/error.h"
#include "proto/util/json_parse.h"

#include <stdbool.h>
#include <stddef.h>

struct json_object;

#define RPC_DEFAULT_SOCKET "/run/perfstream/perfstream.sock"
#define RPC_REQUEST_MAX JSON_PARSE_SIZE_MAX

/* Everything is borrowed from `json`. */
struct rpc_request {
	struct json_object *json;
	struct json_object *id; /* NULL stands for null */
	bool notification;	/* a valid request without an id, which gets no reply */
	const char *method;
	struct json_object *params; /* always an object */
};

/* Parses one line, with or without its line end. Returns 1 for a request, 0 for a blank line, and -1 for a
 * fault, which is to be answered with `request->id`. Clear the request in every case. */
int rpc_request_parse(const char *line, size_t size, struct rpc_request *request, struct error *error);
void rpc_request_clear(struct rpc_request *request);

/* Each returns a line of valid UTF-8 with its newline and a NUL, which the caller frees, or NULL without
 * memory. They take over `result` and `data` (which may be NULL), and only borrow `id` and `json`.
 */
char *rpc_result_line(struct json_object *id, struct json_object *result);
char *rpc_error_line(struct json_object *id, const struct error *error, struct json_object *data);
char *rpc_line(struct json_object *json);

/* The caller's half of a call. Takes over `params`, and fails only without memory. A failed write is not
 * reported: the daemon may have said why it closed the connection, and reading the reply will tell. */
int rpc_request_send(int fd, int id, const char *method, struct json_object *params, struct error *error);
/* Parses the reply to request `id`. Sets `*result`, or if the daemon refused, `*refusal` to the reply's
 * `error` object. The caller owns what is set, and either pointer may be NULL. */
int rpc_reply_parse(const char *line, size_t size, int id, bool over_ssh, struct json_object **result,
		    struct json_object **refusal, struct error *error);
