#include "keeper/perf_open.h"

#include "base/fd.h"
#include "keeper/held_fds.h"
#include "privsep/file_policy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AREA_BYTES_MAX (UINT64_C(1) << 36)
#define MEMORY_BYTES_MAX (UINT64_C(1) << 40)

/* Also true where the type cannot be read, so that the event is refused. */
static bool pmu_has_type(const char *type_path, uint32_t type)
{
	char *text = NULL;
	int result = fd_read_all(file_policy_open(KEEPER_ROOT_SYS, type_path), 32, &text, NULL);
	bool same = result < 0 ? result != -ENOENT : strtoul(text, NULL, 10) == type;

	free(text);
	return same;
}

/* These two PMUs read `config1` as a pointer, which would point into the keeper's memory. */
static bool attr_has_pointer(const struct perf_event_attr *attr)
{
	return attr->type >= PERF_TYPE_MAX &&
	       (pmu_has_type("bus/event_source/devices/kprobe/type", attr->type) ||
		pmu_has_type("bus/event_source/devices/uprobe/type", attr->type));
}

static bool area_is_valid(uint64_t bytes)
{
	return bytes <= AREA_BYTES_MAX && !(bytes & (bytes - 1)) && bytes % (uint64_t)getpagesize() == 0;
}

static int event_check(const struct wire_event *event)
{
	/* sigtrap would let a worker signal, and so kill, any task. */
	if (event->attr.sigtrap || attr_has_pointer(&event->attr))
		return -EPERM;
	if (!area_is_valid(event->ring_bytes) || !area_is_valid(event->aux_bytes))
		return -EINVAL;
	/* An AUX area is announced by writing to the ring's header. */
	if (event->aux_bytes && (!event->ring_bytes || event->attr.write_backward))
		return -EINVAL;
	return 0;
}

static int event_open(const struct held_fds *held, const struct wire_request *request, int cgroup_fd)
{
	const struct wire_event *event = &request->event;
	struct perf_event_attr attr = event->attr;
	unsigned long flags = PERF_FLAG_FD_CLOEXEC;
	pid_t pid = event->pid == KEEPER_PID_SELF ? getpid() : event->pid;
	int group_fd = -1, fd;

	if (cgroup_fd >= 0) {
		pid = cgroup_fd;
		flags |= PERF_FLAG_PID_CGROUP;
	} else if (pid == 0 || pid < -1) {
		return -EINVAL;
	}
	if (event->group_handle) {
		group_fd = held_fds_find_event(held, request->session, event->group_handle);
		if (group_fd < 0)
			return group_fd;
	}
	attr.size = sizeof(attr);
	fd = (int)syscall(SYS_perf_event_open, &attr, pid, event->cpu, group_fd, flags);
	return fd < 0 ? -errno : fd;
}

static int area_map(int fd, size_t offset, size_t size, bool overwrite, struct held_mapping *mapping)
{
	void *at = mmap(NULL, size, PROT_READ | (overwrite ? 0 : PROT_WRITE), MAP_SHARED, fd, (off_t)offset);

	if (at == MAP_FAILED)
		return -errno;
	*mapping = (struct held_mapping){ at, size };
	return 0;
}

static int event_map(const struct wire_event *event, struct holding *holding)
{
	size_t ring_size = (size_t)getpagesize() + event->ring_bytes;
	int result = area_map(holding->item.fd, 0, ring_size, event->attr.write_backward, &holding->ring);
	struct perf_event_mmap_page *header = holding->ring.at;

	if (!header || !event->aux_bytes)
		return result;
	header->aux_offset = ring_size;
	header->aux_size = event->aux_bytes;
	return area_map(holding->item.fd, ring_size, event->aux_bytes, event->aux_overwrite, &holding->aux);
}

int perf_open_event(struct held_fds *held, const struct wire_request *request, int cgroup_fd,
		    struct keeper_item *item, enum keeper_step *step)
{
	const struct wire_event *event = &request->event;
	struct holding holding = { .kind = HOLDING_EVENT,
				   .item = { .session = request->session, .tag = request->tag } };
	int result = event_check(event);

	*step = KEEPER_STEP_OPEN;
	if (result == 0)
		result = held_fds_reserve(held);
	if (result < 0)
		return result;
	holding.item.fd = event_open(held, request, cgroup_fd);
	if (holding.item.fd < 0)
		return holding.item.fd;
	if (event->attr.type == PERF_TYPE_TRACEPOINT) {
		holding.tracepoint = (uint16_t)event->attr.config;
		probes_note_open(holding.tracepoint);
	}

	if (request->text[0] && ioctl(holding.item.fd, PERF_EVENT_IOC_SET_FILTER, request->text) < 0) {
		*step = KEEPER_STEP_FILTER;
		result = -errno;
	} else if (event->ring_bytes) {
		*step = KEEPER_STEP_MAP;
		result = event_map(event, &holding);
	}
	if (result < 0) {
		held_fds_discard(held, &holding);
		return result;
	}
	*item = held_fds_add(held, &holding);
	return 0;
}

int perf_open_memory(struct held_fds *held, const struct wire_request *request, struct keeper_item *item)
{
	struct holding holding = { .kind = HOLDING_MEMORY,
				   .item = { .session = request->session, .tag = request->tag } };
	int result;

	if (!request->size || request->size > MEMORY_BYTES_MAX)
		return -EINVAL;
	result = held_fds_reserve(held);
	if (result < 0)
		return result;
	holding.item.fd = memfd_create("perfstream", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (holding.item.fd < 0)
		return -errno;
	if (ftruncate(holding.item.fd, (off_t)request->size) < 0 ||
	    fcntl(holding.item.fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
		result = -errno;
		held_fds_discard(held, &holding);
		return result;
	}
	*item = held_fds_add(held, &holding);
	return 0;
}
