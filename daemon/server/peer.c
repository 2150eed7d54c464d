#include "server/peer.h"

#include "history/histories.h"
#include "session/session.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

static bool peer_is_in(const struct peer *peer, gid_t group)
{
	for (size_t i = 0; i < peer->group_count; i++)
		if (peer->groups[i] == group)
			return true;
	return false;
}

int peer_identify(int fd, uid_t owner, gid_t control_group, struct peer *peer)
{
	struct ucred credentials;
	socklen_t size = sizeof(credentials), groups_size = 0;
	gid_t *groups;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0 ||
	    (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) < 0 && errno != ERANGE))
		return -errno;
	groups = malloc(sizeof(gid_t) + groups_size);
	if (!groups || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &groups_size) < 0) {
		free(groups);
		return -ENOMEM;
	}
	groups[0] = credentials.gid;
	*peer = (struct peer){ credentials.pid, credentials.uid, groups, 1 + groups_size / sizeof(gid_t) };
	peer->controls = peer->uid == 0 || peer->uid == owner ||
			 (control_group != (gid_t)-1 && peer_is_in(peer, control_group));
	return 0;
}

void peer_release(struct peer *peer)
{
	free(peer->groups);
}

bool peer_may_read(const struct peer *peer, const struct session_info *session)
{
	for (size_t i = 0; session && !peer->controls && i < session->reader_count; i++)
		if (peer_is_in(peer, session->readers[i]))
			return true;
	return peer->controls;
}

uint64_t peer_first_history_file(const struct peer *peer, const struct history *history)
{
	if (!history)
		return 0;
	return peer->controls ? 1 : history_first_readable(history, peer->groups, peer->group_count);
}
