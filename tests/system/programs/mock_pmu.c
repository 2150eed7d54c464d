/* Preloaded into the daemon, this plays the kernel's driver for the processor that $MOCK_PROCESSOR names. A
 * hardware event that the driver accepts becomes the software event task-clock.
 *
 *   any      has two counters. Disabled members are left out of the check that a group fits.
 *   hybrid   has PMU 10 on CPU 0 and PMU 11 on the others. An event names its PMU, and a group has one PMU.
 *   arm      has the same two PMUs, and picks one by the event's CPU. An event for any CPU gets CPU 0's.
 *   amd      gives precise events to IBS, which excludes nothing. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#define COUNTERS 2
#define FIRST_PMU 10
#define DESCRIPTORS_MAX 4096

/* By the descriptor of its leader. */
static struct group {
	int counters, pmu;
} groups[DESCRIPTORS_MAX];

long mock_syscall(long number, ...) __asm__("syscall");

static bool processor_is(const char *name)
{
	const char *chosen = getenv("MOCK_PROCESSOR");

	return chosen && !strcmp(chosen, name);
}

/* Adds a hardware event to its group, or returns the errno that refuses it. */
static int driver_add(const struct perf_event_attr *attr, int cpu, bool leads, struct group *group)
{
	int pmu = (int)(attr->config >> 32);

	if (processor_is("amd") && attr->precise_ip &&
	    (attr->exclude_guest || attr->exclude_host || attr->exclude_user || attr->exclude_kernel ||
	     attr->exclude_hv || attr->exclude_idle))
		return EINVAL;
	if (processor_is("hybrid") && cpu >= 0 && pmu != FIRST_PMU + (cpu > 0))
		return ENOENT;
	if (group->pmu && group->pmu != pmu)
		return EINVAL;
	group->pmu = pmu;
	group->counters += leads || !attr->disabled;
	return group->counters > COUNTERS ? EINVAL : 0;
}

long mock_syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	struct perf_event_attr attr, *asked;
	struct group group = { 0 };
	int cpu, leader, fault;
	long rest[5], fd;
	va_list list;

	va_start(list, number);
	asked = va_arg(list, void *);
	for (int i = 0; i < 5; i++)
		rest[i] = va_arg(list, long);
	va_end(list);
	if (number != SYS_perf_event_open)
		return real(number, asked, rest[0], rest[1], rest[2], rest[3], rest[4]);
	attr = *asked;
	cpu = (int)rest[1];
	leader = (int)rest[2];
	if (leader >= 0)
		group = groups[leader % DESCRIPTORS_MAX];
	if (attr.type == PERF_TYPE_HARDWARE) {
		fault = driver_add(&attr, cpu, leader < 0, &group);
		if (fault) {
			errno = fault;
			return -1;
		}
		if (processor_is("arm") && cpu < 0)
			cpu = 0;
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_TASK_CLOCK;
		attr.precise_ip = 0;
	}
	fd = real(number, &attr, rest[0], cpu, leader, rest[3]);
	if (fd >= 0)
		groups[(leader < 0 ? fd : leader) % DESCRIPTORS_MAX] = group;
	return fd;
}
