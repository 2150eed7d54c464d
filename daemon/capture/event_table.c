#include "capture/event_table.h"

#include "durable/layout.h"
#include "proto/util/array.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

_Static_assert(sizeof(struct event_tag) == sizeof(struct keeper_tag), "an event_tag is a keeper tag");
DURABLE_LAYOUT(DURABLE_KEEPER_TAGS, struct event_tag, enum held_role);

struct keeper_event event_request_dummy(pid_t pid)
{
	return (struct keeper_event){
		.attr = { .type = PERF_TYPE_SOFTWARE,
			  .size = sizeof(struct perf_event_attr),
			  .config = PERF_COUNT_SW_DUMMY,
			  .exclude_kernel = 1,
			  .exclude_hv = 1 },
		.pid = pid,
		.cgroup_fd = -1,
	};
}

void event_request_aim(struct keeper_event *request, const struct producer_target *target)
{
	request->pid = target->tid;
	request->cgroup_fd = target->cgroup_fd;
	request->attr.inherit = target->inherit;
}

int event_table_open(struct event_table *table, struct keeper_event *request, struct event_tag tag,
		     enum keeper_step *step)
{
	struct keeper_item item;
	int result;

	request->session = table->session;
	request->cpu = tag.cpu;
	memcpy(&request->tag, &tag, sizeof(tag));
	*step = KEEPER_STEP_OPEN;
	result = keeper_open_event(request, &item, step);
	return result < 0 ? result : event_table_adopt(table, &item);
}

static void event_close(const struct event_table *table, const struct open_event *event)
{
	close(event->fd);
	keeper_release(table->session, event->handle);
}

int event_table_adopt(struct event_table *table, const struct keeper_item *item)
{
	struct open_event event = { .handle = item->handle, .fd = item->fd };
	int result = ioctl(event.fd, PERF_EVENT_IOC_ID, &event.id) < 0 ? -errno : 0;

	memcpy(&event.tag, &item->tag, sizeof(event.tag));
	if (result == 0)
		result = ARRAY_RESERVE(table->items, table->room, table->count + 1);
	if (result < 0)
		event_close(table, &event);
	else
		table->items[table->count++] = event;
	return result;
}

int event_table_switch(const struct event_table *table, size_t first, int cpu, bool enabled)
{
	int result = 0;

	for (size_t i = first; i < table->count; i++)
		if (table->items[i].tag.switched && (cpu < 0 || table->items[i].tag.cpu == cpu) &&
		    ioctl(table->items[i].fd, enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) <
			    0)
			result = -errno;
	return result;
}

void event_table_close(struct event_table *table,
		       bool (*is_unwanted)(const void *context, const struct open_event *event),
		       const void *context)
{
	size_t kept = 0;

	EVENT_TABLE_FOR_EACH(event, table) {
		if (!is_unwanted || is_unwanted(context, event))
			event_close(table, event);
		else
			table->items[kept++] = *event;
	}
	table->count = kept;
}

void event_table_free(struct event_table *table)
{
	EVENT_TABLE_FOR_EACH(event, table)
		close(event->fd);
	free(table->items);
}
