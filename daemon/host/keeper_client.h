/* The worker's requests to the keeper, which does everything that needs privilege.
 *
 * Calls block, are safe from any thread, and return a negative errno on failure. Every descriptor that they
 * give is the caller's, and is close-on-exec. Events, plain files and traced processes' files travel on
 * separate channels, so that a slow open of one kind never holds up another. In a program without a keeper,
 * such as a replay, the calls that open files do so with that program's own rights, and the others
 * fail with -ENOTCONN. */
#pragma once

#include "privsep/fetch.h"
#include "privsep/request.h"

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

struct keeper_event {
	uint32_t session;
	struct keeper_tag tag;
	struct perf_event_attr attr;
	pid_t pid; /* a thread, -1 for all, or KEEPER_PID_SELF */
	int cpu;
	int cgroup_fd;	       /* used instead of `pid` unless it is -1 */
	uint32_t group_handle; /* or 0 */
	const char *filter;    /* or NULL */
	/* With a size, the keeper maps the event's ring, and then its AUX area, and so keeps them alive. A
	 * ring with attr.write_backward is mapped read-only, as is the AUX area with `aux_overwrite`. Both
	 * are powers of two, and `ring_bytes` leaves out the header page. The AUX area follows the ring. */
	uint64_t ring_bytes, aux_bytes;
	bool aux_overwrite;
};

/* On failure nothing stays open, and `*step` says where it happened. */
int keeper_open_event(const struct keeper_event *event, struct keeper_item *item, enum keeper_step *step);

/* Zeroed shared memory of a fixed size. */
int keeper_create_memory(uint32_t session, struct keeper_tag tag, uint64_t size, struct keeper_item *item);

/* Registers one site of a probe in tracefs until its session is released. A uprobe has the open ELF file, and
 * a kprobe has -1. If `tracepoint` is empty, this makes an event and writes its folder under events/ there.
 * Otherwise it adds the site to that user probe, or fails with -EBUSY if it was ever opened. -EOPNOTSUPP says
 * that the kernel has no probes of that kind. */
int keeper_add_probe(uint32_t session, int file_fd, const struct fetch_site *site, char tracepoint[192]);

/* The number at the end of such a `tracepoint`, or 0 for an empty one. */
static inline uint32_t keeper_probe_number(const char *tracepoint)
{
	return tracepoint[0] ? (uint32_t)strtoul(strrchr(tracepoint, '/') + 2, NULL, 10) : 0;
}

/* Removes one of the session's probes by that number, in the background. Release its events first. */
int keeper_remove_probe(uint32_t session, uint32_t number);

/* Loads and attaches a copy of the built-in BPF programs. The item is the map that holds their
 * `struct syscall_session`. On failure `*obstacle` may name the cause. */
int keeper_load_programs(uint32_t session, struct keeper_tag tag, struct keeper_programs programs,
			 struct keeper_item *item, enum keeper_obstacle *obstacle);

/* Puts the event with this handle into a slot of the programs' SYSCALL_MAP_OUTPUTS. */
int keeper_set_output(uint32_t session, uint32_t slot, uint32_t handle);

/* Returns a descriptor. Reading an iterator's to its end runs it once, on the reader's thread. */
int keeper_open_part(uint32_t session, enum keeper_part part);

/* Everything the keeper holds, in the order it was made. The caller frees `*items`. */
int keeper_list(struct keeper_item **items, size_t *count);

/* Returns at once; the keeper closes in the background. Handle 0 releases the whole session. The caller
 * closes and unmaps its own copies first, because the last close is the slow one. */
int keeper_release(uint32_t session, uint32_t handle);

/* Opens a file or a folder below a root for reading, if it is one that a worker has a use for. */
int keeper_open(enum keeper_root root, const char *path);

/* Opens a file that every user may read, such as "/proc/1/stat". It asks the keeper only where /proc hides
 * other users' tasks, since asking costs several times as much. */
int keeper_open_public(const char *proc_path);

/* Opens and reads it whole, up to `limit` bytes (-EFBIG beyond), and adds a NUL. `size` may be NULL. */
int keeper_read(enum keeper_root root, const char *path, size_t limit, char **text, size_t *size);

/* Opens a regular ELF file by its path on the host: a uprobe's target, or a separate debug file. */
int keeper_open_elf(const char *path);

/* The state directory, which the worker may write to. -ENOENT where the daemon has none. */
int keeper_open_state(void);

/* Sends any request on the channel for traced processes' files; see privsep/process_files.h. */
struct mapped_request;
int keeper_open_mapped(const struct mapped_request *mapped, int given_fd);

/* Whether the keeper runs as root, or without a keeper this program. Advice on a refusal depends on it. */
bool keeper_is_root(void);

/* Tells the keeper that the event loop is not stuck. Call it every second; it never blocks. */
void keeper_heartbeat(void);

/* Tells the keeper, and so systemd, that requests are being served, with a line of status. Never blocks. */
void keeper_ready(const char *status);

/* Connects this process to a keeper, through the control socket and the channels of privsep/wire.h. */
void keeper_attach(int control_fd, const int *channel_fds);
