/* What clients are told about a history. */
#pragma once

struct history;
struct json_object;

/* Adds the member `history` to a session's status, and a warning if it is in trouble. */
void history_status_add(const struct history *history, struct json_object *status);

/* The status of a history whose session has stopped. The caller owns it. */
struct json_object *history_status_alone(const struct history *history);
