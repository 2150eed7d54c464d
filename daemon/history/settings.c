#include "history/settings.h"

#include "base/atomic_file.h"
#include "base/fd.h"
#include "proto/history/index.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

void history_settings_read(int folder_fd, struct history_settings *settings)
{
	struct json_object *json = NULL, *readers, *unrecorded;
	char *text;
	size_t size;

	*settings = (struct history_settings){ 0 };
	if (fd_read_all(openat(folder_fd, HISTORY_SETTINGS_FILE, O_RDONLY | O_CLOEXEC), JSON_PARSE_SIZE_MAX,
			&text, &size) == 0) {
		json = json_parse_trusted(text, size);
		free(text);
	}
	if (json_object_is_type(json, json_type_object) &&
	    member_unsigned(json, "version") == HISTORY_VERSION) {
		settings->limit = member_unsigned(json, "limit");
		settings->age_ns = member_unsigned(json, "age_ns");
		readers = member(json, "readers");
		for (size_t i = 0; i < array_length(readers) && i < SPEC_WORDS_MAX; i++) {
			struct json_object *reader = json_object_array_get_idx(readers, i);

			settings->readers[settings->reader_count++] =
				(struct history_reader){ member_unsigned(reader, "gid"),
							 member_unsigned(reader, "first_file") };
		}
		unrecorded = member(json, "unrecorded");
		for (size_t i = 0; i < array_length(unrecorded); i++) {
			struct json_object *session = json_object_array_get_idx(unrecorded, i);
			uint64_t id;

			if (cursor_parse_id(member_string(session, "id"), &id) == 0)
				history_settings_add_unrecorded(settings, id,
								member_unsigned(session, "next_file"));
		}
	}
	json_object_put(json);
}

static struct json_object *settings_describe(const struct history_settings *settings)
{
	struct json_object *json = json_object_new_object(), *readers = json_object_new_array();

	member_set_unsigned(json, "version", HISTORY_VERSION);
	member_set_unsigned(json, "limit", settings->limit);
	member_set_unsigned(json, "age_ns", settings->age_ns);
	for (size_t i = 0; i < settings->reader_count; i++) {
		struct json_object *reader = json_object_new_object();

		member_set_unsigned(reader, "gid", settings->readers[i].gid);
		member_set_unsigned(reader, "first_file", settings->readers[i].first_file);
		json_object_array_add(readers, reader);
	}
	json_object_object_add(json, "readers", readers);
	if (settings->unrecorded_count)
		json_object_object_add(json, "unrecorded", json_object_new_array());
	for (size_t i = 0; i < settings->unrecorded_count; i++) {
		struct json_object *session = json_object_new_object();

		member_set_string(session, "id", cursor_id_text(settings->unrecorded[i].id).text);
		member_set_unsigned(session, "next_file", settings->unrecorded[i].next_file);
		json_object_array_add(member(json, "unrecorded"), session);
	}
	return json;
}

int history_settings_write(int folder_fd, const struct history_settings *settings)
{
	struct history_settings stored;
	struct json_object *json;
	struct draft draft;
	int result;

	history_settings_read(folder_fd, &stored);
	if (!memcmp(&stored, settings, sizeof(stored)))
		return 0;
	result = draft_open(folder_fd, &draft);
	if (result < 0)
		return result;
	json = settings_describe(settings);
	result = dprintf(draft.fd, "%s\n", json_object_to_json_string(json)) < 0 ? -errno : 0;
	json_object_put(json);
	if (result == 0)
		return draft_commit(&draft, HISTORY_SETTINGS_FILE);
	draft_discard(&draft);
	return result;
}

uint64_t history_settings_first_file(const struct history_settings *settings, gid_t group)
{
	for (size_t i = 0; i < settings->reader_count; i++)
		if (settings->readers[i].gid == group)
			return settings->readers[i].first_file;
	return 0;
}

void history_settings_add_unrecorded(struct history_settings *settings, uint64_t id, uint64_t next_file)
{
	struct history_unrecorded *list = settings->unrecorded;

	if (history_settings_file_after(settings, id))
		return;
	if (settings->unrecorded_count == HISTORY_UNRECORDED_MAX) {
		memmove(list, list + 1, --settings->unrecorded_count * sizeof(*list));
		list[0].id = 0;
	}
	list[settings->unrecorded_count++] = (struct history_unrecorded){ id, next_file };
}

uint64_t history_settings_file_after(const struct history_settings *settings, uint64_t id)
{
	for (size_t i = 0; i < settings->unrecorded_count; i++)
		if (settings->unrecorded[i].id == id)
			return settings->unrecorded[i].next_file;
	return 0;
}
