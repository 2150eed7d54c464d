/* A table of open perf events: the one place where a session's events are opened, switched and closed.
 *
 * The keeper opens each event and holds it, so that it survives the worker. The table has this worker's copy
 * of the descriptor. Calls block, and fail with a negative errno. A table starts zeroed but for `session`. */
#pragma once

#include "pipeline/producer.h"

/* What an event is for. The keeper stores it as the event's tag, and gives it to the next worker. */
struct event_tag {
	uint32_t role; /* an enum held_role */
	uint8_t ring_kind;
	uint8_t file;		 /* of a user probe: its index among the event's `files` */
	uint8_t may_have_copies; /* as in its `struct producer_target` */
	uint8_t switched; /* `event_table_switch` acts on it; a group's members just follow their leader */
	uint32_t event;	  /* its index among the session's events */
	int32_t cpu, tid;
	union {
		uint32_t generation; /* see capture/capture_internal.h */
		uint32_t area_pages; /* of the AUX area that belongs to it, or 0 */
	};
};

struct open_event {
	struct event_tag tag;
	uint32_t handle; /* the keeper's */
	int fd;
	uint64_t id;	     /* the kernel's, which its records carry */
	size_t next_in_ring; /* for the table's owner */
};

struct event_table {
	uint32_t session;
	struct open_event *items; /* in the order in which they were added; they move as the table changes */
	size_t count, room;
};

#define EVENT_TABLE_FOR_EACH(each, table)                                                                    \
	for (struct open_event *each = (table)->items; each && each < (table)->items + (table)->count; each++)

/* A request for an event that counts nothing, on a thread, on -1 for all, or on KEEPER_PID_SELF. */
struct keeper_event event_request_dummy(pid_t pid);

/* Points a request at a target. */
void event_request_aim(struct keeper_event *request, const struct producer_target *target);

/* Opens an event on `tag.cpu`, as the last item. On failure `*step` says where it failed. */
int event_table_open(struct event_table *table, struct keeper_event *request, struct event_tag tag,
		     enum keeper_step *step);

/* Adds a descriptor that the last worker left, as the last item. On failure it is closed. */
int event_table_adopt(struct event_table *table, const struct keeper_item *item);

static inline struct open_event *event_table_last(const struct event_table *table)
{
	return &table->items[table->count - 1];
}

/* Enables or disables the `switched` items from index `first` on: those of one CPU, or with -1 of all. It
 * goes on after a failure, and returns the last. */
int event_table_switch(const struct event_table *table, size_t first, int cpu, bool enabled);

/* Closes the items that `is_unwanted` picks, or with NULL all, here and in the keeper. */
void event_table_close(struct event_table *table,
		       bool (*is_unwanted)(const void *context, const struct open_event *event),
		       const void *context);

/* Closes this worker's copies. The keeper's stay until the session is released. */
void event_table_free(struct event_table *table);
