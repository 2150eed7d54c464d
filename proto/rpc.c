#include "proto/rpc.h"

#include "proto/json_get.h"
#include "proto/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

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
	if (document_parse(line, size, DOCUMENT_STRICT, &request->json, &line_number, error) < 0)
		return -1;
	return envelope_read(request, error);
}

void rpc_request_clear(struct rpc_request *request)
{
	json_object_put(request->json);
	*request = (struct rpc_request){ 0 };
}

/* json-c writes a string's bytes as they are. Returns the size of the result; `out` may be NULL. */
static size_t utf8_repair(const char *text, size_t size, char *out)
{
	size_t used = 0;

	for (size_t i = 0; i < size;) {
		uint32_t c;
		size_t length = text_decode(text + i, size - i, &c);

		if (out)
			memcpy(out + used, length ? text + i : REPLACEMENT_CHARACTER, length ? length : 3);
		used += length ? length : 3;
		i += length ? length : 1;
	}
	return used;
}

char *rpc_line(struct json_object *json)
{
	size_t size = 0;
	const char *text = json_object_to_json_string_length(json, JSON_C_TO_STRING_NOSLASHESCAPE, &size);
	char *line = text ? malloc(utf8_repair(text, size, NULL) + 2) : NULL;

	if (line)
		memcpy(line + utf8_repair(text, size, line), "\n", 2);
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

char *rpc_request_line(int id, const char *method, struct json_object *params)
{
	return message_line(json_object_new_int(id), method, "params", params);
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
