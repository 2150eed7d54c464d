/* Preloaded into the daemon, this plays the kernel's part of Intel PT. The event becomes a dummy, and its
 * ring and area become the file that mock_pt_cpu.c writes. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "mock_pt.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The last word of the control page is unused, and holds the id of the event. */
#define ID_OFFSET (MOCK_PAGE - 8)

long mock_syscall(long number, ...) __asm__("syscall");
void *mock_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) __asm__("mmap");

long mock_syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	struct perf_event_attr attr, *asked;
	long rest[5], fd;
	va_list list;
	__u64 id;
	int file;

	va_start(list, number);
	asked = va_arg(list, void *);
	for (int i = 0; i < 5; i++)
		rest[i] = va_arg(list, long);
	va_end(list);
	if (number != SYS_perf_event_open || asked->type != MOCK_PMU_TYPE)
		return real(number, asked, rest[0], rest[1], rest[2], rest[3], rest[4]);
	attr = *asked;
	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_DUMMY;
	fd = real(number, &attr, rest[0], rest[1], rest[2], rest[3]);
	file = open(MOCK_PT, O_RDWR);
	if (ioctl((int)fd, PERF_EVENT_IOC_ID, &id) < 0 || pwrite(file, &id, sizeof(id), ID_OFFSET) < 0)
		abort();
	close(file);
	return fd;
}

void *mock_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	void *(*real)(void *, size_t, int, int, int, off_t) = dlsym(RTLD_NEXT, "mmap");
	__u64 id, mocked = 0;
	int file;

	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0)
		return real(address, size, protection, flags, fd, offset);
	file = open(MOCK_PT, O_RDWR);
	if (pread(file, &mocked, sizeof(mocked), ID_OFFSET) < 0)
		abort();
	/* Other events can only be sent to a ring that is mapped. */
	if (id == mocked && !offset)
		real(NULL, size, protection, flags, fd, 0);
	address = real(address, size, protection, flags, id == mocked ? file : fd, offset);
	close(file);
	return address;
}
