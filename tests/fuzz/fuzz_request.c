/* Takes the input as a request line and as a session file. Whatever it is, the answer must be valid JSON. */
#include "proto/rpc.h"
#include "proto/spec.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void answer_check(struct json_object *id, const struct error *error)
{
	char *line = rpc_error_line(id, error, NULL);
	struct json_object *reply = NULL;
	struct error fault;
	unsigned number;

	if (!line || strchr(line, '\n')[1] ||
	    json_parse(line, strlen(line), JSON_PARSE_STRICT, &reply, &number, &fault) < 0)
		abort();
	json_object_put(reply);
	free(line);
}

static void request_try(const char *text, size_t size)
{
	struct rpc_request request;
	struct spec *spec = NULL;
	struct cursor cursor;
	struct error error;
	int result = rpc_request_parse(text, size, &request, &error);

	if (result < 0 || (result > 0 && spec_parse(request.params, &spec, &error) < 0))
		answer_check(request.id, &error);
	cursor_parse(member_string(request.params, "from"), &cursor);
	spec_free(spec);
	rpc_request_clear(&request);
}

static void file_try(const char *text, size_t size)
{
	struct json_object *json = NULL;
	struct spec *spec = NULL;
	struct error error;

	if (spec_read_text(text, size, "file", &json, &error) == 0 && spec_parse(json, &spec, &error) < 0) {
		spec_locate_error(text, size, "file", &error);
		answer_check(NULL, &error);
	}
	spec_free(spec);
	json_object_put(json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	request_try((const char *)data, size);
	file_try((const char *)data, size);
	return 0;
}
