/* Plays the keeper, the kernel and the processor for a hardware trace: each ring and AUX area is plain shared
 * memory, which the toy program's trace is written to.
 *
 * It defines the keeper's calls and ioctl, so a program includes it once, and it cannot be part of the
 * library. */
#pragma once

#include "catalog/attrs.h"
#include "host/keeper_client.h"
#include "tests/support/pt_toy.h"
#include "tests/support/record_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include <cmocka.h>

#define PID 4242
#define EVENTS_MAX 16

static struct fake_event {
	struct keeper_event request;
	struct keeper_item item; /* the keeper's own copy */
	int given_fd, output_fd;
	bool enabled, released;
	struct perf_event_mmap_page *page;
	unsigned char *ring, *area;
} fakes[EVENTS_MAX];
static size_t fake_count;
static bool clock_is_withheld;
static struct toy toy;
static size_t toy_sent;

static inline size_t file_size(const struct keeper_event *request)
{
	return (size_t)getpagesize() + request->ring_bytes + request->aux_bytes;
}

/* The kernel refuses a second trace of it. */
#define TRACED_THREAD 31337

int keeper_open_event(const struct keeper_event *event, struct keeper_item *item, enum keeper_step *step)
{
	struct fake_event *fake = &fakes[fake_count];

	*step = event->filter ? KEEPER_STEP_FILTER : KEEPER_STEP_OPEN;
	if (event->filter && !strncmp(event->filter, "start ", 6))
		return -EOPNOTSUPP;
	if (event->pid == TRACED_THREAD && event->attr.type != PERF_TYPE_SOFTWARE)
		return -EBUSY;
	*fake = (struct fake_event){
		*event, { event->session, (uint32_t)++fake_count, memfd_create("aux", 0), event->tag }
	};
	assert_return_code(ftruncate(fake->item.fd, (off_t)file_size(event)), errno);
	fake->page = mmap(NULL, file_size(event), PROT_READ | PROT_WRITE, MAP_SHARED, fake->item.fd, 0);
	fake->ring = (unsigned char *)fake->page + getpagesize();
	fake->area = fake->ring + event->ring_bytes;
	/* One nanosecond a cycle. */
	fake->page->time_mult = 1;
	fake->page->cap_user_time_zero = !clock_is_withheld;
	*item = fake->item;
	item->fd = fake->given_fd = dup(fake->item.fd);
	return 0;
}

int keeper_release(uint32_t session, uint32_t handle)
{
	(void)session;
	fakes[handle - 1].released = true;
	return 0;
}

int keeper_open(enum keeper_root root, const char *path)
{
	(void)root, (void)path;
	return -ENOENT;
}

int keeper_open_public(const char *proc_path)
{
	(void)proc_path;
	return -ENOENT;
}

int keeper_read(enum keeper_root root, const char *path, size_t limit, char **text, size_t *size)
{
	(void)limit, (void)text, (void)size;
	return keeper_open(root, path);
}

int keeper_open_mapped(const struct mapped_request *mapped, int given_fd)
{
	(void)mapped, (void)given_fd;
	return -ENOENT;
}

bool keeper_is_root(void)
{
	return false;
}

int keeper_open_elf(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int keeper_add_probe(uint32_t session, int file_fd, const struct fetch_site *site, char tracepoint[192])
{
	(void)session, (void)file_fd, (void)site, (void)tracepoint;
	return -EOPNOTSUPP;
}

int ioctl(int fd, unsigned long request, ...)
{
	struct fake_event *fake = fakes + fake_count;
	va_list rest;

	while (fake > fakes && fake[-1].given_fd != fd)
		fake--;
	if (fake-- == fakes)
		return -1;
	va_start(rest, request);
	if (request == PERF_EVENT_IOC_ID)
		*va_arg(rest, uint64_t *) = fake->item.handle;
	else if (request == PERF_EVENT_IOC_SET_OUTPUT)
		fake->output_fd = va_arg(rest, int);
	else
		fake->enabled = request == PERF_EVENT_IOC_ENABLE;
	va_end(rest);
	return 0;
}

static inline uint64_t counter(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	skip();
	return 0;
#endif
}

static inline void put_record(struct fake_event *fake, struct record_writer *writer)
{
	const struct perf_event_header *header = record_finish(writer);

	for (size_t i = 0; i < header->size; i++)
		fake->ring[fake->page->data_head++ % fake->request.ring_bytes] =
			((const unsigned char *)header)[i];
}

static inline void put_side_band(struct fake_event *fake, struct record_writer *writer, int32_t tid)
{
	record_put_sample_id(
		writer, SAMPLING_BASE,
		&(struct sample){ .pid = PID, .tid = tid, .time = counter(), .id = fake->item.handle });
	put_record(fake, writer);
}

static inline void put_switch(struct fake_event *fake, int32_t tid, bool out)
{
	put_side_band(fake, record_begin(PERF_RECORD_SWITCH, out ? PERF_RECORD_MISC_SWITCH_OUT : 0), tid);
}

/* Sends up to `size` more bytes of the toy's trace. Where they do not fit, it stops the event as the kernel
 * does. */
static inline void put_trace(struct fake_event *fake, size_t size)
{
	const uint64_t area = fake->request.aux_bytes, start = fake->page->aux_head;
	const size_t room =
		fake->request.aux_overwrite ? SIZE_MAX : area - 1 - (start - fake->page->aux_tail);
	struct record_writer *writer = record_begin(PERF_RECORD_AUX, 0);

	assert_true(fake->enabled);
	size = MIN(size, toy.writer.size - toy_sent);
	for (size_t i = 0; i < MIN(size, room); i++)
		fake->area[fake->page->aux_head++ % area] = toy.writer.bytes[toy_sent + i];
	toy_sent += size;
	fake->enabled = size <= room;
	record_put_u64(writer, start);
	record_put_u64(writer, MIN(size, room));
	record_put_u64(writer, fake->enabled ? 0 : PERF_AUX_FLAG_TRUNCATED);
	put_side_band(fake, writer, PID);
	if (fake->request.aux_overwrite)
		fake->page->aux_head %= area;
}
