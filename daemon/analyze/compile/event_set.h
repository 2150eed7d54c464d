/* The events that a pair, a metric or a trigger names, out of those that the session has. */
#pragma once

#include "analyze/compile/json_path.h"
#include "decode/event.h"

/* The session's events, each at its `index`, and after them the two that stand for switch records. */
struct event_list {
	const struct traced_event **events;
	size_t count;
	bool has_switches; /* the spec asks for those records */
};

enum {
	SWITCH_IN_FROM_END = 2,
	SWITCH_OUT_FROM_END = 1,
};

struct event_set {
	const struct event_list *list;
	bool *chosen; /* by an event's index */
};

int event_set_init(struct event_set *set, const struct event_list *list, struct error *error);
void event_set_release(struct event_set *set);

/* Adds the events that a name, a glob or a list of them matches. Each must match one. */
int event_set_read(struct event_set *set, const struct json_path *place);
void event_set_add(struct event_set *set, const struct event_set *other);

bool event_set_has_calls(const struct event_set *set);
