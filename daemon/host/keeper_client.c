#include "host/keeper_client.h"

#include "proto/util/array.h"
#include "base/fd.h"
#include "privsep/file_policy.h"
#include "privsep/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int control = -1;

static struct {
	int fd;
	pthread_mutex_t lock; /* held from a request to its reply */
} channels[WIRE_CHANNELS] = {
	[WIRE_EVENTS] = { -1, PTHREAD_MUTEX_INITIALIZER },
	[WIRE_FILES] = { -1, PTHREAD_MUTEX_INITIALIZER },
	[WIRE_MAPPED] = { -1, PTHREAD_MUTEX_INITIALIZER },
};

void keeper_attach(int control_fd, const int *channel_fds)
{
	control = control_fd;
	for (size_t i = 0; i < WIRE_CHANNELS; i++)
		channels[i].fd = channel_fds[i];
}

static bool has_keeper(void)
{
	return control >= 0;
}

bool keeper_is_root(void)
{
	struct ucred keeper;
	socklen_t size = sizeof(keeper);

	if (!has_keeper())
		return geteuid() == 0;
	/* Both ends of a socket pair show the credentials of the process that made it. */
	return getsockopt(control, SOL_SOCKET, SO_PEERCRED, &keeper, &size) == 0 && keeper.uid == 0;
}

static bool request_set_text(struct wire_request *request, const char *text)
{
	return !text || memccpy(request->text, text, '\0', sizeof(request->text));
}

static int request_send(enum wire_channel channel, const struct wire_request *request, int given_fd)
{
	struct wire_fds given = { .count = given_fd >= 0, .fds = { given_fd } };
	size_t size = request->verb == WIRE_ADD_PROBE ? sizeof(request->probe) : strlen(request->text) + 1;

	if (!has_keeper())
		return -ENOTCONN;
	return wire_send(channels[channel].fd, request, offsetof(struct wire_request, text) + size, &given);
}

/* `reply` holds zeroes where none came. On failure `fds` is empty. */
static int call(enum wire_channel channel, const struct wire_request *request, int given_fd,
		struct wire_reply *reply, struct wire_fds *fds)
{
	ssize_t result;

	memset(reply, 0, sizeof(*reply));
	pthread_mutex_lock(&channels[channel].lock);
	result = request_send(channel, request, given_fd);
	if (result >= 0)
		result = wire_receive(channels[channel].fd, reply, sizeof(*reply), fds, WIRE_FDS_MAX);
	pthread_mutex_unlock(&channels[channel].lock);

	if (result < 0)
		return (int)result;
	if (fds->truncated) {
		wire_fds_close(fds);
		return -EMFILE;
	}
	for (size_t i = 0; i < reply->item_count; i++)
		reply->items[i].fd = fds->fds[i];
	return reply->status;
}

static int call_for_item(const struct wire_request *request, int given_fd, struct keeper_item *item,
			 enum keeper_step *step)
{
	struct wire_reply reply;
	struct wire_fds fds = { 0 };
	int result = call(WIRE_EVENTS, request, given_fd, &reply, &fds);

	if (result >= 0) {
		*item = reply.items[0];
		return 0;
	}
	/* The keeper made it, but there was no room here for its descriptor. */
	if (reply.item_count)
		keeper_release(request->session, reply.items[0].handle);
	*step = reply.step;
	return result;
}

static int call_for_file(enum wire_channel channel, const struct wire_request *request, int given_fd)
{
	struct wire_reply reply;
	struct wire_fds fds = { 0 };
	int result = call(channel, request, given_fd, &reply, &fds);

	return result < 0 ? result : fds.fds[0];
}

int keeper_open_event(const struct keeper_event *event, struct keeper_item *item, enum keeper_step *step)
{
	struct wire_request request = {
		.verb = WIRE_OPEN_EVENT,
		.session = event->session,
		.tag = event->tag,
		.event = { .attr = event->attr,
			   .ring_bytes = event->ring_bytes,
			   .aux_bytes = event->aux_bytes,
			   .pid = event->pid,
			   .cpu = event->cpu,
			   .group_handle = event->group_handle,
			   .aux_overwrite = event->aux_overwrite },
	};

	if (!request_set_text(&request, event->filter)) {
		*step = KEEPER_STEP_FILTER;
		return -E2BIG;
	}
	return call_for_item(&request, event->cgroup_fd, item, step);
}

int keeper_create_memory(uint32_t session, struct keeper_tag tag, uint64_t size, struct keeper_item *item)
{
	struct wire_request request = {
		.verb = WIRE_CREATE_MEMORY, .session = session, .tag = tag, .size = size
	};
	enum keeper_step step;

	return call_for_item(&request, -1, item, &step);
}

int keeper_add_probe(uint32_t session, int file_fd, const struct fetch_site *site, char tracepoint[192])
{
	const char *name = strstr(tracepoint, "/p");
	struct wire_request request = { .verb = WIRE_ADD_PROBE,
					.session = session,
					.probe = { name ? (uint32_t)strtoul(name + 2, NULL, 10) : 0,
						   *site } };
	struct wire_reply reply;
	struct wire_fds fds = { 0 };
	int result;

	result = call(WIRE_EVENTS, &request, file_fd, &reply, &fds);
	if (result >= 0)
		memcpy(tracepoint, reply.tracepoint, sizeof(reply.tracepoint));
	return result;
}

int keeper_load_programs(uint32_t session, struct keeper_tag tag, struct keeper_programs programs,
			 struct keeper_item *item, enum keeper_obstacle *obstacle)
{
	struct wire_request request = {
		.verb = WIRE_LOAD_PROGRAMS, .session = session, .tag = tag, .programs = programs
	};
	enum keeper_step step = 0;
	int result = call_for_item(&request, -1, item, &step);

	*obstacle = (enum keeper_obstacle)step;
	return result;
}

int keeper_set_output(uint32_t session, uint32_t slot, uint32_t handle)
{
	struct wire_request request = { .verb = WIRE_SET_OUTPUT,
					.session = session,
					.output = { handle, slot } };
	struct wire_reply reply;
	struct wire_fds fds = { 0 };

	return call(WIRE_EVENTS, &request, -1, &reply, &fds);
}

int keeper_open_part(uint32_t session, enum keeper_part part)
{
	struct wire_request request = { .verb = WIRE_OPEN_PART, .session = session, .part = part };

	return call_for_file(WIRE_EVENTS, &request, -1);
}

int keeper_list(struct keeper_item **items, size_t *count)
{
	struct wire_request request = { .verb = WIRE_LIST };
	struct keeper_item *list = NULL;
	size_t length = 0, capacity = 0;
	int result;

	while ((result = ARRAY_RESERVE(list, capacity, length + WIRE_FDS_MAX)) == 0) {
		struct wire_reply reply;
		struct wire_fds fds = { 0 };

		result = call(WIRE_EVENTS, &request, -1, &reply, &fds);
		if (result < 0)
			break;
		memcpy(list + length, reply.items, reply.item_count * sizeof(*list));
		length += reply.item_count;
		if (reply.item_count < WIRE_FDS_MAX) {
			*items = list;
			*count = length;
			return 0;
		}
		request.list_cursor = reply.list_cursor;
	}
	while (length)
		close(list[--length].fd);
	free(list);
	return result;
}

/* With no reply to match, it need not wait for the lock behind another thread's slow open. */
int keeper_remove_probe(uint32_t session, uint32_t number)
{
	struct wire_request request = { .verb = WIRE_REMOVE_PROBE, .session = session, .handle = number };

	return call(WIRE_EVENTS, &request, -1, &(struct wire_reply){ 0 }, &(struct wire_fds){ 0 });
}

int keeper_release(uint32_t session, uint32_t handle)
{
	struct wire_request request = { .verb = WIRE_RELEASE, .session = session, .handle = handle };

	return request_send(WIRE_EVENTS, &request, -1);
}

int keeper_open(enum keeper_root root, const char *path)
{
	struct wire_request request = { .verb = WIRE_OPEN_FILE, .root = root };

	if (!request_set_text(&request, path))
		return -ENAMETOOLONG;
	return has_keeper() ? call_for_file(WIRE_FILES, &request, -1) : file_policy_open(root, path);
}

int keeper_open_public(const char *proc_path)
{
	int fd = open(proc_path, O_RDONLY | O_CLOEXEC);

	return fd >= 0 ? fd : keeper_open(KEEPER_ROOT_PROC, proc_path + strlen("/proc/"));
}

int keeper_read(enum keeper_root root, const char *path, size_t limit, char **text, size_t *size)
{
	return fd_read_all(keeper_open(root, path), limit, text, size);
}

int keeper_open_elf(const char *path)
{
	struct wire_request request = { .verb = WIRE_OPEN_ELF };

	if (!request_set_text(&request, path))
		return -ENAMETOOLONG;
	return has_keeper() ? call_for_file(WIRE_MAPPED, &request, -1) : file_policy_open_elf(path);
}

int keeper_open_state(void)
{
	struct wire_request request = { .verb = WIRE_OPEN_STATE };

	return has_keeper() ? call_for_file(WIRE_FILES, &request, -1) : -ENOENT;
}

int keeper_open_mapped(const struct mapped_request *mapped, int given_fd)
{
	struct wire_request request = { .verb = WIRE_OPEN_MAPPED, .mapped = *mapped };

	return has_keeper() ? call_for_file(WIRE_MAPPED, &request, given_fd) : mapped_open(mapped, given_fd);
}

static void report_send(const struct wire_report *report)
{
	if (has_keeper())
		send(control, report, sizeof(*report), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void keeper_heartbeat(void)
{
	report_send(&(struct wire_report){ .ready = false });
}

void keeper_ready(const char *status)
{
	struct wire_report report = { .ready = true };

	snprintf(report.status, sizeof(report.status), "%s", status ? status : "");
	report_send(&report);
}
