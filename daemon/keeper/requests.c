#include "keeper/requests.h"

#include "keeper/bpf_load.h"
#include "keeper/held_fds.h"
#include "keeper/perf_open.h"
#include "privsep/file_policy.h"
#include "privsep/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Lets thousands of releases queue behind a slow open, so that the worker's loop need not wait. */
#define EVENTS_BUFFER_BYTES (4 << 20)

/* Owned by the channel's thread. Only the events channel's `fd` is closed by `requests_free`. */
struct channel {
	enum wire_channel kind;
	int fd, state_fd;
	struct held_fds *held;
	struct tracefs_burst burst;
};

struct requests {
	struct held_fds *held;
	pthread_t events_thread;
	int events_fd;
};

static int add_probe(struct held_fds *held, const struct wire_request *request, int file_fd, char *tracepoint)
{
	struct holding holding = { .kind = HOLDING_PROBE, .item = { .session = request->session, .fd = -1 } };
	int result = held_fds_reserve(held);

	if (result >= 0)
		result = probe_add(request->session, file_fd, &request->probe, &holding.probe, tracepoint);
	if (holding.probe.number)
		held_fds_add(held, &holding);
	return result;
}

static int add_programs(struct held_fds *held, const struct wire_request *request, struct wire_reply *reply)
{
	struct holding holding = { .kind = HOLDING_PROGRAMS,
				   .item = { .session = request->session, .tag = request->tag } };
	enum keeper_obstacle obstacle = KEEPER_OBSTACLE_NONE;
	int result = held_fds_find_programs(held, request->session) ? -EEXIST : held_fds_reserve(held);

	if (result >= 0)
		result = bpf_programs_load(request->programs, &holding.programs, &obstacle);
	reply->step = obstacle;
	if (result < 0)
		return result;
	holding.item.fd = result;
	reply->items[reply->item_count++] = held_fds_add(held, &holding);
	return 0;
}

static int answer_events(struct channel *channel, const struct wire_request *request, int given_fd,
			 struct wire_reply *reply)
{
	enum keeper_step step = KEEPER_STEP_OPEN;
	int result;

	if (!request->session && request->verb != WIRE_LIST)
		return -EINVAL;

	switch (request->verb) {
	case WIRE_OPEN_EVENT:
		tracefs_burst_begin(&channel->burst);
		result = perf_open_event(channel->held, request, given_fd, reply->items, &step);
		reply->step = step;
		reply->item_count = result >= 0;
		return result;
	case WIRE_CREATE_MEMORY:
		result = perf_open_memory(channel->held, request, reply->items);
		reply->item_count = result >= 0;
		return result;
	case WIRE_ADD_PROBE:
		tracefs_burst_begin(&channel->burst);
		return add_probe(channel->held, request, given_fd, reply->tracepoint);
	case WIRE_LOAD_PROGRAMS:
		return add_programs(channel->held, request, reply);
	case WIRE_SET_OUTPUT:
		return bpf_programs_set_output(
			held_fds_find_programs(channel->held, request->session), request->output.slot,
			held_fds_find_event(channel->held, request->session, request->output.handle));
	case WIRE_REMOVE_PROBE:
		return held_fds_release_probe(channel->held, request->session, request->handle);
	case WIRE_LIST:
		reply->list_cursor = request->list_cursor;
		reply->item_count =
			held_fds_list(channel->held, &reply->list_cursor, reply->items, WIRE_FDS_MAX);
		return 0;
	case WIRE_RELEASE:
		held_fds_release(channel->held, request->session, request->handle);
		return 0;
	default:
		return -EINVAL;
	}
}

/* Returns a descriptor. */
static int answer_file(struct channel *channel, const struct wire_request *request, int given_fd)
{
	if (channel->kind == WIRE_EVENTS)
		return bpf_programs_open_part(held_fds_find_programs(channel->held, request->session),
					      request->part);
	if (channel->kind == WIRE_MAPPED && request->verb == WIRE_OPEN_MAPPED)
		return mapped_open(&request->mapped, given_fd);
	if (channel->kind == WIRE_MAPPED && request->verb == WIRE_OPEN_ELF)
		return request->text[0] == '/' ? file_policy_open_elf(request->text) : -EINVAL;

	if (channel->kind == WIRE_FILES && request->verb == WIRE_OPEN_FILE) {
		if (request->root == KEEPER_ROOT_TRACEFS)
			tracefs_burst_begin(&channel->burst);
		return file_policy_open(request->root, request->text);
	}
	if (channel->kind == WIRE_FILES && request->verb == WIRE_OPEN_STATE) {
		int fd;

		if (channel->state_fd < 0)
			return -ENOENT;
		fd = openat(channel->state_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		return fd < 0 ? -errno : fd;
	}
	return -EINVAL;
}

static bool request_is_whole(const struct wire_request *request, ssize_t size)
{
	return size > (ssize_t)offsetof(struct wire_request, text) &&
	       ((const char *)request)[size - 1] == '\0' &&
	       (request->verb != WIRE_ADD_PROBE ||
		size == offsetof(struct wire_request, probe) + sizeof(request->probe));
}

/* Returns false once the worker is gone and all its requests are read. */
static bool serve_one(struct channel *channel)
{
	struct wire_request request;
	struct wire_reply reply = { 0 };
	struct wire_fds given, sent = { 0 };
	ssize_t size = wire_receive(channel->fd, &request, sizeof(request), &given, 1);
	int given_fd = given.count ? given.fds[0] : -1, file = -1;
	bool whole = request_is_whole(&request, size);

	/* A worker that died with a reply unread leaves an error in front of its last releases. */
	if (size == -ECONNRESET)
		return true;
	if (size < 0 && size != -EMSGSIZE)
		return false;

	if (!whole) {
		reply.status = -EINVAL;
	} else if (given.truncated) {
		reply.status = -EMFILE;
	} else if (channel->kind == WIRE_EVENTS && request.verb != WIRE_OPEN_PART) {
		reply.status = answer_events(channel, &request, given_fd, &reply);
	} else {
		file = answer_file(channel, &request, given_fd);
		reply.status = file < 0 ? file : 0;
	}
	wire_fds_close(&given);
	if (whole && request.verb == WIRE_RELEASE)
		return true;

	for (size_t i = 0; i < reply.item_count; i++)
		sent.fds[sent.count++] = reply.items[i].fd;
	if (file >= 0)
		sent.fds[sent.count++] = file;
	size = wire_send(channel->fd, &reply,
			 offsetof(struct wire_reply, items) + reply.item_count * sizeof(*reply.items), &sent);
	if (file >= 0)
		close(file);
	if (size < 0) {
		/* The worker never learns of what was made, and if it lives it still waits for a reply. */
		if (reply.item_count && request.verb != WIRE_LIST)
			held_fds_release(channel->held, request.session, reply.items[0].handle);
		reply = (struct wire_reply){ .status = (int32_t)size };
		wire_send(channel->fd, &reply, offsetof(struct wire_reply, items), NULL);
	}
	return true;
}

static void *channel_run(void *argument)
{
	struct channel *channel = argument;

	do
		tracefs_burst_linger(&channel->burst, channel->fd);
	while (serve_one(channel));

	tracefs_burst_end(&channel->burst);
	if (channel->kind != WIRE_EVENTS)
		close(channel->fd);
	free(channel);
	return NULL;
}

/* Returns the keeper's end. */
static int channel_start(const struct channel *model, struct wire_fds *worker_fds, pthread_t *thread)
{
	int ends[2], bytes = EVENTS_BUFFER_BYTES, code = ENOMEM;
	struct channel *channel;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	worker_fds->fds[worker_fds->count++] = ends[1];
	if (model->kind == WIRE_EVENTS &&
	    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)) < 0)
		setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));

	channel = malloc(sizeof(*channel));
	if (channel) {
		*channel = *model;
		channel->fd = ends[0];
		code = pthread_create(thread, NULL, channel_run, channel);
	}
	if (code) {
		close(ends[0]);
		free(channel);
	}
	return code ? -code : ends[0];
}

int requests_new(struct held_fds *held, int state_fd, struct wire_fds *worker_fds, struct requests **result)
{
	struct requests *requests = calloc(1, sizeof(*requests));

	if (!requests)
		return -ENOMEM;
	requests->held = held;
	/* The thread that must be joined starts last, so that no failure comes after it. */
	for (int kind = 0; kind < WIRE_CHANNELS; kind++) {
		struct channel model = { .kind = kind, .state_fd = state_fd, .held = held };
		pthread_t thread = 0;
		int fd = channel_start(&model, worker_fds, &thread);

		if (fd < 0) {
			free(requests);
			return fd;
		}
		if (kind == WIRE_EVENTS) {
			requests->events_thread = thread;
			requests->events_fd = fd;
		} else {
			pthread_detach(thread);
		}
	}
	*result = requests;
	return 0;
}

void requests_free(struct requests *requests)
{
	if (!requests)
		return;
	/* Something other than the worker might still hold its end. What is queued stays readable. */
	shutdown(requests->events_fd, SHUT_RDWR);
	pthread_join(requests->events_thread, NULL);
	close(requests->events_fd);
	held_fds_release_orphans(requests->held);
	free(requests);
}
