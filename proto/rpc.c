#include "proto/rpc.h"

#include "proto/util/json_get.h"
#include "proto/util/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int envelope_read(struct rpc_request *request, struct error *error)
{
	struct json_object *json = request->json, *id = NULL;
	bool has_id;

	if (json_object_is_type(json, json_type_array))
		return error_set(error, ERROR_REQUEST,
				 "batches are not supported; send one request per line");
	if (!json_object_is_type(json, json_type_object))
		return error_set(error, ERROR_REQUEST, "a request is a JSON object");
	has_id = json_object_object_get_ex(json, "id", &id);
	if (id && !json_object_is_type(id, json_type_string) && !json_object_is_type(id, json_type_int) &&
	    !json_object_is_type(id, json_type_double))
		return error_set(error, ERROR_REQUEST, "\"id\" must be a string or a number");
	request->id = id;
	if (strcmp(member_string(json, "jsonrpc"), "2.0") != 0)
		return error_set(error, ERROR_REQUEST, "a request needs \"jsonrpc\":\"2.0\"");
	request->method = member_string(json, "method");
	if (!*request->method)
		return error_set(error, ERROR_REQUEST,
				 "a request needs a \"method\", such as \"session.list\"");
	if (json_object_object_length(json) > 2 + has_id + json_object_object_get_ex(json, "params", NULL))
		return error_set(error, ERROR_REQUEST,
				 "a request has only the keys jsonrpc, id, method and params");
	if (!member(json, "params"))
		json_object_object_add(json, "params", json_object_new_object());
	request->params = member(json, "params");
	if (!json_object_is_type(request->params, json_type_object))
		return error_set(error, ERROR_PARAMS, "\"params\" must be an object");
	request->notification = !has_id;
	return 1;
}

int rpc_request_parse(const char *line, size_t size, struct rpc_request *request, struct error *error)
{
	unsigned line_number;

	*request = (struct rpc_request){ 0 };
	while (size && isspace((unsigned char)line[size - 1]))
		size--;
	if (!size)
		return 0;
	if (json_parse(line, size, JSON_PARSE_STRICT, &request->json, &line_number, error) < 0)
		return -1;
	return envelope_read(request, error);
}

void rpc_request_clear(struct rpc_request *request)
{
	json_object_put(request->json);
	*request = (struct rpc_request){ 0 };
}

/* json-c writes a string's bytes as they are, so invalid UTF-8 is repaired here. */
char *rpc_line(struct json_object *json)
{
	size_t size = 0;
	const char *text = json_object_to_json_string_length(json, JSON_C_TO_STRING_NOSLASHESCAPE, &size);
	char *line = text ? malloc(text_repair(text, size, NULL, SIZE_MAX) + 2) : NULL;

	if (line)
		memcpy(line + text_repair(text, size, line, SIZE_MAX), "\n", 2);
	return line;
}

/* Takes over both `id` and `body`. */
static char *message_line(struct json_object *id, const char *method, const char *key,
			  struct json_object *body)
{
	struct json_object *message = json_object_new_object();
	char *line;

	if (!message) {
		json_object_put(id);
		json_object_put(body);
		return NULL;
	}
	member_set_string(message, "jsonrpc", "2.0");
	json_object_object_add(message, "id", id);
	if (method)
		member_set_string(message, "method", method);
	json_object_object_add(message, key, body ? body : json_object_new_object());
	line = rpc_line(message);
	json_object_put(message);
	return line;
}

char *rpc_result_line(struct json_object *id, struct json_object *result)
{
	return message_line(json_object_get(id), NULL, "result", result);
}

char *rpc_error_line(struct json_object *id, const struct error *error, struct json_object *data)
{
	struct json_object *body = json_object_new_object();

	if (!body) {
		json_object_put(data);
		return NULL;
	}
	json_object_object_add(body, "code", json_object_new_int(error->code));
	member_set_string(body, "message", error->message);
	if (data)
		json_object_object_add(body, "data", data);
	return message_line(json_object_get(id), NULL, "error", body);
}

int rpc_request_send(int fd, int id, const char *method, struct json_object *params, struct error *error)
{
	char *line = message_line(json_object_new_int(id), method, "params", params);
	ssize_t size = 0;

	if (!line)
		return error_no_memory(error);
	for (size_t sent = 0, total = strlen(line); sent < total && size >= 0; sent += (size_t)size)
		size = TEMP_FAILURE_RETRY(send(fd, line + sent, total - sent, MSG_NOSIGNAL));
	free(line);
	return 0;
}

int rpc_reply_parse(const char *line, size_t size, int id, bool over_ssh, struct json_object **result,
		    struct json_object **refusal, struct error *error)
{
	struct json_object *reply = json_parse_trusted(line, size), *fault = member(reply, "error");
	int status = 0;

	if (fault) {
		if (refusal)
			*refusal = json_object_get(fault);
		status = error_set(error, json_object_get_int(member(fault, "code")), "%s",
				   member_string(fault, "message"));
	} else if (!member(reply, "result") || json_object_get_int(member(reply, "id")) != id) {
		status = error_set(error, ERROR_PARSE, "the answer is not a perfstream daemon's%s: %.*s",
				   over_ssh ? " (does a login script print something?)" : "",
				   size < 100 ? (int)size - 1 : 100, line);
	} else if (result) {
		*result = json_object_get(member(reply, "result"));
	}
	json_object_put(reply);
	return status;
}
