/* Made-up records of `syscall:` events, and a filter's tests run as the BPF programs run them. */
#pragma once

#include "decode/event.h"
#include "decode/syscall/calls.h"
#include "decode/tracepoint/plan.h"

#include <stdio.h>
#include <stdlib.h>

struct call_record {
	struct syscall_record head;
	unsigned char data[SYSCALL_RECORD_MAX];
	size_t data_size;
};

static inline struct traced_event *call_event_new(const char *call, uint32_t index)
{
	struct plan *plan;
	char name[64];

	if (!call_find(call) || plan_compile_call(call_find(call), &plan) < 0)
		abort();
	snprintf(name, sizeof(name), CALL_PREFIX "%s", call);
	return event_create(name, index, &(struct perf_event_attr){ .sample_period = 1 }, plan);
}

/* Returns the __data_loc of the bytes. */
static inline uint32_t call_record_add(struct call_record *record, const void *bytes, size_t size)
{
	size_t offset = sizeof(record->head) + record->data_size;

	memcpy(record->data + record->data_size, bytes, size);
	record->data_size += size;
	return (uint32_t)(size << 16 | offset);
}

static inline struct bytes call_record_raw(const struct call_record *record)
{
	return (struct bytes){ (const unsigned char *)record, sizeof(record->head) + record->data_size };
}

static inline uint64_t call_operand(const struct syscall_record *record, unsigned int operand, uint32_t cpu)
{
	uint64_t comm[2];

	memcpy(comm, record->comm, sizeof(comm));
	switch (operand) {
	case SYSCALL_FIELD_RET:
		return (uint64_t)record->ret;
	case SYSCALL_FIELD_DURATION:
		return record->duration;
	/* The task is the only thread of its process, in the first pid namespace. */
	case SYSCALL_OPERAND_PID:
	case SYSCALL_OPERAND_TID:
	case SYSCALL_OPERAND_GLOBAL_TID:
		return (uint64_t)record->global_tid;
	case SYSCALL_OPERAND_CPU:
		return cpu;
	case SYSCALL_OPERAND_COMM_LOW:
	case SYSCALL_OPERAND_COMM_HIGH:
		return comm[operand - SYSCALL_OPERAND_COMM_LOW];
	default:
		if (operand >= SYSCALL_ARGUMENTS)
			abort();
		return record->arguments[operand];
	}
}

static inline bool call_tests_accept(const struct syscall_test *tests, uint16_t next,
				     const struct syscall_record *record, uint32_t cpu)
{
	for (int step = 0; step < SYSCALL_FILTER_STEPS && next > SYSCALL_FILTER_REJECT; step++) {
		const struct syscall_test *test = &tests[next];
		uint64_t value = call_operand(record, test->operand, cpu) & test->mask;
		bool can_be_absent =
			test->operand == SYSCALL_FIELD_RET || test->operand == SYSCALL_FIELD_DURATION;

		if (can_be_absent && record->absent >> test->operand & 1)
			next = test->if_absent;
		else
			next = value - test->low <= test->high - test->low ? test->if_true : test->if_false;
	}
	return next != SYSCALL_FILTER_REJECT;
}
