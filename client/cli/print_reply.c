#include "client/cli/print_reply.h"

#include "client/cli/output.h"
#include "client/cli/view/amount.h"
#include "proto/rpc.h"
#include "proto/util/json_get.h"
#include "proto/util/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool json_print(FILE *out, struct json_object *json)
{
	char *line = rpc_line(json);
	bool printed = line && fputs(line, out) >= 0;

	free(line);
	return printed;
}

struct form {
	const char *key;
	void (*print_table)(FILE *out, struct json_object *result);
	void (*print_fitted)(FILE *out, struct json_object *result, size_t width);
	const char *outcome;
};

static void change_print(FILE *out, struct json_object *info, const char *outcome)
{
	struct json_object *history = member(info, "history");

	fprintf(out, "%s ", outcome);
	cell_print(out, member(info, "name"), CELL_TEXT, SIZE_MAX);
	if (member(info, "reason")) {
		fputs(", which had failed to start\n", out);
		return;
	}
	fputs(": ", out);
	if (array_length(member(info, "events")) > 3)
		fprintf(out, "%zu events", array_length(member(info, "events")));
	else
		cell_print(out, member(info, "events"), CELL_TEXT, SIZE_MAX);
	fputs(" on ", out);
	cell_print(out, member(info, "target"), CELL_TEXT, SIZE_MAX);
	if (member_unsigned(info, "samples") || member_unsigned(info, "lost") ||
	    member_unsigned(info, "uncounted")) {
		fprintf(out, "; %" PRIu64 " samples", member_unsigned(info, "samples"));
		/* The counts begin anew at each restart, whereas a history goes on. */
		if (history) {
			fputs(" since ", out);
			cell_print(out, member(info, "started"), CELL_TIME, SIZE_MAX);
		}
		fprintf(out, ", %s",
			amount_lost(json_object_get_string(member(info, "lost")) ?: "0",
				    member_unsigned(info, "uncounted"))
				.text);
	}
	if (member(history, "since") && strcmp(outcome, "stopped") == 0) {
		fputs("\nits history stays: ", out);
		cell_print(out, member(history, "bytes"), CELL_SIZE, SIZE_MAX);
		fputs(" since ", out);
		cell_print(out, member(history, "since"), CELL_TIME, SIZE_MAX);
	}
	fputc('\n', out);
}

static int form_write(struct output_sink *sink, struct json_object *result, const struct form *form,
		      struct error *error)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);
	bool whole = true;
	int status;

	if (!out)
		return error_no_memory(error);
	if (sink->table && form->outcome)
		change_print(out, result, form->outcome);
	else if (sink->table && form->print_table)
		form->print_table(out, result);
	else if (sink->table && form->print_fitted)
		form->print_fitted(out, result, output_columns(sink));
	else if (!form->key)
		whole = json_print(out, result);
	else
		for (size_t i = 0; i < array_length(member(result, form->key)); i++)
			whole &= json_print(out, json_object_array_get_idx(member(result, form->key), i));
	status = fclose(out) == 0 && whole ? output_write_wrapped(sink, text, size, WRAP_UNDER_VALUE, error)
					   : error_no_memory(error);
	free(text);
	return status;
}

static int report(const struct options *options, struct json_object *result, const struct form *form)
{
	struct error error;
	struct output_sink sink;
	int status = EXIT_SUCCESS;

	if (!result)
		return EXIT_FAILURE;
	if (output_open(&sink, options, false, &error) < 0 || form_write(&sink, result, form, &error) < 0)
		status = fail_with(&error);
	output_close(&sink);
	json_object_put(result);
	return status;
}

int print_reply(const struct options *options, struct json_object *result, const char *key,
		void (*print_table)(FILE *out, struct json_object *result))
{
	return report(options, result, &(struct form){ .key = key, .print_table = print_table });
}

int print_reply_fitted(const struct options *options, struct json_object *result, const char *key,
		       void (*print_table)(FILE *out, struct json_object *result, size_t width))
{
	return report(options, result, &(struct form){ .key = key, .print_fitted = print_table });
}

int print_reply_change(const struct options *options, struct json_object *result, const char *outcome)
{
	return report(options, result, &(struct form){ .outcome = outcome });
}

void print_reply_warnings(struct json_object *info)
{
	struct json_object *warnings = member(info, "warnings");

	for (size_t i = 0; i < array_length(warnings); i++)
		text_complain("%s", json_object_get_string(json_object_array_get_idx(warnings, i)));
}
