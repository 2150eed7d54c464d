#include "privsep/wire.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(WIRE_FDS_MAX * sizeof(int))];
};

int wire_send(int socket, const void *message, size_t size, const struct wire_fds *fds)
{
	struct iovec data = { .iov_base = (void *)message, .iov_len = size };
	struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
	union control control = { .bytes = { 0 } };

	if (fds && fds->count) {
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(fds->count * sizeof(int));
		memcpy(CMSG_DATA(&control.header), fds->fds, fds->count * sizeof(int));
		header.msg_control = &control;
		header.msg_controllen = CMSG_SPACE(fds->count * sizeof(int));
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

ssize_t wire_receive(int socket, void *message, size_t capacity, struct wire_fds *fds, size_t fds_max)
{
	union control control;
	struct iovec data = { .iov_base = message, .iov_len = capacity };
	/* CMSG_SPACE would round up, and so make room for one descriptor more. */
	struct msghdr header = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = CMSG_LEN(fds_max * sizeof(int)) };
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
	const struct cmsghdr *rights;

	fds->count = 0;
	fds->truncated = false;
	if (size < 0)
		return -errno;

	rights = CMSG_FIRSTHDR(&header);
	if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
		fds->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds->fds, CMSG_DATA(rights), fds->count * sizeof(int));
	}
	fds->truncated = header.msg_flags & MSG_CTRUNC;
	if (size == 0 || (header.msg_flags & MSG_TRUNC)) {
		wire_fds_close(fds);
		return size ? -EMSGSIZE : -EPIPE;
	}
	return size;
}

void wire_fds_close(struct wire_fds *fds)
{
	while (fds->count)
		close(fds->fds[--fds->count]);
}
