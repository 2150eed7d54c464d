/* Who is at the other end of a connection, as the kernel reports it, and what they may do. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct history;
struct session_info;

struct peer {
	pid_t pid; /* 0 where it has none in this pid namespace */
	uid_t uid;
	gid_t *groups;
	size_t group_count;
	bool controls; /* root, the daemon's owner and the control group may do everything */
};

int peer_identify(int fd, uid_t owner, gid_t control_group, struct peer *peer);
void peer_release(struct peer *peer);

/* `session` is NULL for a session that has not started, which only those in control can see. */
bool peer_may_read(const struct peer *peer, const struct session_info *session);

/* The number of the first file of a history that it may read. 0 if it may read none, or `history` is NULL. */
uint64_t peer_first_history_file(const struct peer *peer, const struct history *history);
