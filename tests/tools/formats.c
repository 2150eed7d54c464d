/* Compiles tracepoint formats, and has libtraceevent read them too, for a test to compare the two.
 *
 *	formats host|4|8 < PATHS
 *
 * Each path ends in SYSTEM/NAME/format. The first word is the running kernel, or another one's size of a
 *long. It prints a JSON line for each format: its fields, and the names and libtraceevent's text for some
 *values. */
#include "decode/tracepoint/format.h"
#include "decode/tracepoint/plan.h"
#include "host/btf.h"
#include "tests/support/dice.h"

#include <err.h>
#include <event-parse.h>
#include <json.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#define TRIALS 12
#define RAW_BYTES 4096

static struct json_object *layout(const char *name, unsigned int offset, unsigned int size)
{
	struct json_object *row = json_object_new_array();

	json_object_array_add(row, json_object_new_string(name));
	json_object_array_add(row, json_object_new_int64(offset));
	json_object_array_add(row, json_object_new_int64(size));
	return row;
}

/* Small values, single bits and mixes of bits in the fields that have tables, and zero in the others. */
static struct json_object *trial(const struct plan *plan, struct tep_event *peer, uint64_t *dice)
{
	struct json_object *result = json_object_new_object(), *names = json_object_new_object();
	unsigned char raw[RAW_BYTES] = { (uint8_t)peer->id, (uint8_t)(peer->id >> 8) };
	struct tep_record record = { .data = raw, .size = sizeof(raw) };
	struct trace_seq text;

	for (size_t i = 0; i < plan_field_count(plan); i++) {
		const struct field *field = plan_field(plan, i);
		const uint64_t values[] = { 1 + dice_below(dice, 8), 1ULL << dice_below(dice, 24),
					    1 + dice_below(dice, 4096) };

		if (field->naming == NAMING_PRINT_FORMAT && field_is_integer(field))
			memcpy(raw + field->info.offset, &values[dice_below(dice, 3)], field->width);
	}
	for (size_t i = 0; i < plan_field_count(plan); i++) {
		char scratch[PLAN_TEXT_MAX];
		struct bytes name;

		if (plan_field(plan, i)->naming == NAMING_PRINT_FORMAT &&
		    plan_read_name(plan, i, (struct bytes){ raw, sizeof(raw) }, false, scratch, &name))
			json_object_object_add(
				names, plan_field_info(plan, i)->name,
				json_object_new_string_len((const char *)name.data, (int)name.size));
	}
	trace_seq_init(&text);
	tep_print_event(peer->tep, &text, &record, "%s", TEP_PRINT_INFO);
	json_object_object_add(result, "names", names);
	json_object_object_add(result, "text", json_object_new_string_len(text.buffer, (int)text.len));
	trace_seq_destroy(&text);
	return result;
}

static void add_peer(struct json_object *line, const struct plan *plan, const char *system, const char *text,
		     size_t size, unsigned int long_size)
{
	struct json_object *fields = json_object_new_array(), *trials = json_object_new_array();
	struct tep_handle *tep = tep_alloc();
	struct tep_event *peer = NULL;
	uint64_t dice = 1;

	tep_set_long_size(tep, (int)long_size);
	/* Before 1.7.2 it frees a word twice where a print format has a sizeof, so it gets only the fields
	 * then. */
	if (strstr(strstr(text, "print fmt:") ?: "", "sizeof"))
		size = (size_t)(strstr(text, "print fmt:") - text);
	tep_parse_format(tep, &peer, text, size, system);
	for (struct tep_format_field *field = peer ? peer->format.fields : NULL; field; field = field->next)
		json_object_array_add(
			fields, layout(field->name, (unsigned int)field->offset, (unsigned int)field->size));
	for (int i = 0;
	     peer && !(peer->flags & TEP_EVENT_FL_FAILED) && strstr(text, "__print_") && i < TRIALS; i++)
		json_object_array_add(trials, trial(plan, peer, &dice));
	json_object_object_add(line, "peer_fields", fields);
	json_object_object_add(line, "trials", trials);
	tep_free(tep);
}

static void report(char *path, const struct plan_kernel *kernel)
{
	static char text[FORMAT_BYTES_MAX + 1];
	struct json_object *line = json_object_new_object(), *fields = json_object_new_array(),
			   *named = json_object_new_array();
	FILE *file = fopen(path, "re");
	struct plan *plan = NULL;
	const char *system;
	size_t size;

	if (!file)
		err(1, "%s", path);
	size = fread(text, 1, sizeof(text) - 1, file);
	text[size] = '\0';
	fclose(file);
	json_object_object_add(line, "path", json_object_new_string(path));
	system = basename(dirname(dirname(path)));
	if (plan_compile(system, text, size, kernel, &plan) < 0)
		errx(1, "this does not compile:\n%s", text);
	for (size_t i = 0; i < plan_field_count(plan); i++) {
		const struct field_info *info = plan_field_info(plan, i);

		json_object_array_add(fields, layout(info->name, info->offset, info->size));
		if (info->named)
			json_object_array_add(named, json_object_new_string(info->name));
	}
	json_object_object_add(line, "fields", fields);
	json_object_object_add(line, "named", named);
	json_object_object_add(line, "all_names", json_object_new_boolean(plan_has_all_names(plan)));
	add_peer(line, plan, system, text, size, kernel->long_size);
	puts(json_object_to_json_string_ext(line, JSON_C_TO_STRING_PLAIN));
	json_object_put(line);
	plan_free(plan);
}

int main(int count, char **words)
{
	struct plan_kernel kernel = { 0 };
	char path[4096];

	if (count != 2)
		errx(2, "usage: formats host|4|8 < PATHS");
	if (!strcmp(words[1], "host"))
		kernel = *btf_running_kernel();
	else
		kernel.long_size = words[1][0] == '4' ? 4 : 8;
	kernel.functions_load = NULL;
	tep_set_loglevel(TEP_LOG_NONE);
	while (fgets(path, sizeof(path), stdin))
		report(strtok(path, "\n"), &kernel);
	btf_trim();
	return 0;
}
