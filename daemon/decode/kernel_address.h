/* Recognises the kernel's addresses, for sessions that must not show them. Types do not tell: many
 * tracepoints keep a pointer in an `unsigned long`, and a kprobe's arguments are all signed integers. So the
 * value decides. */
#pragma once

#include "decode/tracepoint/field.h"

/* The kernel's half of the address space begins here with five levels of page tables. On arm64, four of these
 * bits may hold a tag. */
#ifdef __aarch64__
#define KERNEL_ADDRESS_MIN 0xf000000000000000
#else
#define KERNEL_ADDRESS_MIN 0xff00000000000000
#endif
/* Nothing in the last 16 MiB is placed at random, and that is where error codes and other small negative
 * numbers are. */
#define KERNEL_ADDRESS_MAX 0xffffffffff000000

static inline bool is_kernel_address(uint64_t value)
{
	return value >= KERNEL_ADDRESS_MIN && value < KERNEL_ADDRESS_MAX;
}

/* Whether any aligned word of `bytes` is a kernel address. */
bool words_hold_kernel_address(struct bytes bytes);

/* Whether a field has room for a kernel address: as its value, an element, a member of a structure, or in
 * hex in its text. */
bool field_can_hold_kernel_address(const struct field *field);

/* Whether a `guarded` field holds a kernel address in this sample, and is therefore left out. */
bool field_is_withheld(const struct field *field, struct bytes raw);
