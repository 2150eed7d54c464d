/* Reads kernel memory at a plain address. What cannot be read is zero.
 *
 * The verifier allows `->` only on a pointer that came from a hook's arguments by way of other such pointers.
 * For all else there is a helper, which costs as much as dozens of loads. Since Linux 6.2 an address can be
 * cast to a pointer instead. An older kernel refuses a program that so much as mentions the cast, so the
 * programs are built twice, with and without DIRECT_LOADS. */
#pragma once

#include "bpf/kernel_types.h"

#if DIRECT_LOADS

extern void *bpf_rdonly_cast(const void *address, __u32 type) __ksym;

/* Any struct serves that begins with a 64-bit integer. */
#define KERNEL_LOAD(type, address)                                                                           \
	(*(volatile type *)bpf_rdonly_cast((void *)(address), bpf_core_type_id_kernel(struct timespec64)))

#else

static __always_inline __u64 kernel_load(__u64 address, __u32 size)
{
	__u64 value = 0;

	bpf_probe_read_kernel(&value, size, (void *)address);
	return value;
}

#define KERNEL_LOAD(type, address) ((type)kernel_load(address, sizeof(type)))

#endif

#define KERNEL_OFFSET(type, member) bpf_core_field_offset(((struct type *)0)->member)
#define KERNEL_READ(type, address, member)                                                                   \
	KERNEL_LOAD(typeof(((struct type *)0)->member), (__u64)(address) + KERNEL_OFFSET(type, member))
#define KERNEL_POINTER(type, address, member)                                                                \
	KERNEL_LOAD(__u64, (__u64)(address) + KERNEL_OFFSET(type, member))
