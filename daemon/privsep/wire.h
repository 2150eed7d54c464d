/* The messages between the keeper and a worker, on SOCK_SEQPACKET pairs that last as long as that worker.
 *
 * The two may be different builds after an upgrade. So two things never change: a worker is started with the
 * one argument --worker=VERSION and its control socket on WIRE_CONTROL_FD, and it exits with
 * WIRE_EXIT_OTHER_VERSION if that version of these messages is not its own.
 *
 * The keeper knows nothing of the shared memory that it holds for workers. Its first worker gives the layout
 * a name, and the keeper passes that name to each later one. A worker with another layout exits with
 * WIRE_EXIT_OTHER_LAYOUT, and the keeper then restarts in full. */
#pragma once

#include "privsep/fetch.h"
#include "privsep/process_files.h"
#include "privsep/request.h"
#include "privsep/upgrade.h"

#include <limits.h>
#include <linux/perf_event.h>
#include <sys/types.h>

#define WIRE_WORKER_OPTION "--worker="
/* Raise the number with any change to a structure here, or in one that they contain. */
#define WIRE_WORKER_ARGUMENT WIRE_WORKER_OPTION "4"
#define WIRE_CONTROL_FD 3
#define WIRE_EXIT_OTHER_VERSION 76
#define WIRE_EXIT_OTHER_LAYOUT 77

#define WIRE_LAYOUT_BYTES 32
#define WIRE_FDS_MAX 128
#define WIRE_TEXT_MAX 4096 /* with its NUL; also the kernel's limit for a path and for a filter */
#define WIRE_TRACEPOINT_MAX 192

enum wire_channel {
	WIRE_FILES,
	WIRE_MAPPED,
	WIRE_EVENTS,
	WIRE_CHANNELS,
};

/* The keeper's only message on the control socket. It carries the channels, then the listening socket, then
 * the metrics socket if there is one. For a check, a connection to the running daemon takes the place of
 * both, if there is one. */
struct wire_setup {
	uint64_t memory_budget;			 /* for all rings, backlogs and tables */
	uint64_t descriptor_limit, locked_limit; /* RLIMIT_NOFILE and RLIMIT_MEMLOCK */
	pid_t keeper_pid;
	uid_t owner; /* who started the daemon */
	uid_t user;  /* who the worker becomes, with `group` */
	gid_t group;
	gid_t control_group;	   /* the group `perfstream`, or -1 */
	uint32_t restarts;	   /* how many workers this keeper had before */
	bool after_crash;	   /* the last one died of its own fault, not of SIGKILL or SIGTERM */
	bool reloaded;		   /* a reload was asked for since a worker was last ready */
	bool check, has_state_dir; /* for `perfstreamd --check`: whether the daemon would have one */
	struct keeper_program keeper_program;
	char config_dir[PATH_MAX];	/* or empty */
	char layout[WIRE_LAYOUT_BYTES]; /* empty for the first worker */
};

/* What a worker sends on the control socket. */
struct wire_report {
	uint32_t ready; /* or only a heartbeat */
	char status[220];
	char layout[WIRE_LAYOUT_BYTES]; /* in a worker's first report */
};

enum wire_verb {
	WIRE_OPEN_EVENT = 1,
	WIRE_CREATE_MEMORY,
	WIRE_ADD_PROBE,
	WIRE_LIST,
	WIRE_RELEASE, /* has no reply */
	WIRE_OPEN_FILE,
	WIRE_OPEN_STATE,
	WIRE_OPEN_ELF,
	WIRE_OPEN_MAPPED,
	WIRE_LOAD_PROGRAMS,
	WIRE_SET_OUTPUT,
	WIRE_OPEN_PART,
	WIRE_REMOVE_PROBE,
};

struct wire_event {
	struct perf_event_attr attr;
	uint64_t ring_bytes, aux_bytes;
	int32_t pid, cpu;
	uint32_t group_handle, aux_overwrite;
};

struct wire_probe {
	uint32_t event; /* the number in the name of the event that gets this site, or 0 for a new event */
	struct fetch_site site;
};

/* Sent up to the NUL that ends `text`, with at most one descriptor. */
struct wire_request {
	uint32_t verb, session;
	struct keeper_tag tag;
	union {
		struct wire_event event;
		struct {
			uint32_t handle, slot;
		} output;
		struct mapped_request mapped;
		uint64_t size, list_cursor;
		uint32_t handle, root, part;
		struct keeper_programs programs;
	};
	union {
		char text[WIRE_TEXT_MAX]; /* a filter or a path */
		struct wire_probe probe;  /* sent whole */
	};
};

/* Sent up to its last item, with a descriptor for each item, or with the file that was asked for. */
struct wire_reply {
	int32_t status; /* 0 or a negative errno */
	uint32_t step;	/* an enum keeper_step, or for WIRE_LOAD_PROGRAMS an enum keeper_obstacle */
	uint32_t item_count;
	uint64_t list_cursor;
	char tracepoint[WIRE_TRACEPOINT_MAX];
	struct keeper_item items[WIRE_FDS_MAX];
};

struct wire_fds {
	size_t count;
	bool truncated; /* more were sent than the receiver had room for */
	int fds[WIRE_FDS_MAX];
};

/* `fds` may be NULL. Returns 0 or a negative errno. */
int wire_send(int socket, const void *message, size_t size, const struct wire_fds *fds);

/* Takes up to `fds_max` descriptors. Returns the message's size, -EPIPE once the other end is closed, or
 * -EMSGSIZE for a message that is too long. */
ssize_t wire_receive(int socket, void *message, size_t capacity, struct wire_fds *fds, size_t fds_max);

void wire_fds_close(struct wire_fds *fds);
