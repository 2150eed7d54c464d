#include "server/history_status.h"

#include "history/histories.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"
#include "proto/util/moment.h"
#include "proto/util/quantity.h"

#include <string.h>

static void warning_add(struct json_object *status, const char *text)
{
	if (!member(status, "warnings"))
		json_object_object_add(status, "warnings", json_object_new_array());
	json_object_array_add(member(status, "warnings"), json_object_new_string(text));
}

void history_status_add(const struct history *history, struct json_object *status)
{
	struct history_status known = history_status(history);
	struct json_object *about = json_object_new_object();
	char text[256];

	member_set_unsigned(about, "bytes", known.extent.bytes);
	member_set_unsigned(about, "files", known.extent.files);
	if (known.limit)
		member_set_unsigned(about, "limit", known.limit);
	if (known.age_ns)
		member_set_unsigned(about, "age", known.age_ns / NS_PER_SECOND);
	if (known.extent.files) {
		member_set_string(about, "since", moment_text(known.extent.earliest).text);
		member_set_string(about, "until", moment_text(known.extent.latest).text);
	}
	member_set_unsigned(about, "lost", known.lost);
	json_object_object_add(status, "history", about);
	if (known.error) {
		member_set_string(about, "error", strerror(-known.error));
		snprintf(text, sizeof(text),
			 "cannot write the history: %s; it goes on as soon as that works again",
			 strerror(-known.error));
		warning_add(status, text);
	} else if (known.short_of_room && known.fed) {
		warning_add(status,
			    "the disk is nearly full, so the history gives up its oldest files early");
	}
}

struct json_object *history_status_alone(const struct history *history)
{
	struct json_object *status = json_object_new_object();

	member_set_string(status, "name", history_name(history));
	member_set_string(status, "id", cursor_id_text(history_status(history).last_id).text);
	member_set_string(status, "state", "stopped");
	history_status_add(history, status);
	return status;
}
