/* A few x86 instructions with one branch of each sort, and random runs through them as Intel PT. */
#pragma once

#include "decode/branch.h"
#include "producer/hwtrace/pt/code.h"
#include "tests/support/dice.h"
#include "tests/support/pt_writer.h"

#include <string.h>

#define TOY 0x401000ULL

static const unsigned char toy_code[] = {
	0x90,			      /*  0: nop */
	0x74, 0x05,		      /*  1: je 8 */
	0xe8, 0x08, 0x00, 0x00, 0x00, /*  3: call 16 */
	0xff, 0xe0,		      /*  8: jmp *%rax, to 0 or 10 */
	0x0f, 0x05,		      /* 10: syscall */
	0xeb, 0xf2,		      /* 12: jmp 0 */
	0xeb, 0xfe,		      /* 14: jmp 14 */
	0x90,			      /* 16: nop */
	0xc3,			      /* 17: ret */
	0xcd, 0x80,		      /* 18: int $0x80 */
	0x48, 0xcf,		      /* 20: iretq */
	0x40, 0x48, 0xb8, 0xc3, 0xc3,
	0xc3, 0xc3, /* 22: in 32-bit mode inc, dec and mov; in 64-bit mode, half a mov */
	0xff, 0xe0, /* 29: jmp *%eax */
};

/* The caller frees `branches` and the writer's bytes. */
struct toy {
	struct pt_writer writer;
	uint64_t dice;
	size_t sync_period;
	struct branch *branches; /* those that it took */
	size_t count, room;
};

static inline void toy_log(struct toy *toy, uint64_t from, uint64_t to, uint16_t flags, uint8_t size)
{
	if (toy->count == toy->room) {
		struct branch *branches =
			reallocarray(toy->branches, toy->room = 2 * toy->room + 64, sizeof(*branches));

		if (!branches)
			abort();
		toy->branches = branches;
	}
	toy->branches[toy->count++] = (struct branch){ from, to, flags, size };
}

static inline void toy_begin(struct toy *toy)
{
	pt_put_sync(&toy->writer, 0);
	pt_put_begin(&toy->writer, TOY);
	toy_log(toy, 0, TOY, 257, 0);
}

static inline void toy_end(struct toy *toy)
{
	pt_put_interrupt(&toy->writer, TOY);
	toy_log(toy, TOY, 0, 545, 0);
}

/* From the first instruction back to it. */
static inline void toy_lap(struct toy *toy)
{
	struct pt_writer *writer = &toy->writer;
	const bool skips = dice_below(&toy->dice, 2), leaves = !dice_below(&toy->dice, 4);

	writer->tsc += !!writer->tsc;
	if (writer->size - writer->sync >= toy->sync_period)
		pt_put_sync(writer, TOY);
	pt_put_bit(writer, skips);
	if (skips) {
		toy_log(toy, TOY + 1, TOY + 8, 9, 2);
	} else {
		pt_note_call(writer, TOY + 8);
		pt_put_return(writer, TOY + 8);
		toy_log(toy, TOY + 3, TOY + 16, 3, 5);
		toy_log(toy, TOY + 17, TOY + 8, 5, 1);
	}
	pt_put_ip(writer, ppt_tip, leaves ? TOY + 10 : TOY);
	toy_log(toy, TOY + 8, leaves ? TOY + 10 : TOY, 1, 2);
	if (leaves) {
		pt_put_ip(writer, ppt_tip_pgd, 0);
		pt_put_begin(writer, TOY + 12);
		toy_log(toy, TOY + 10, 0, 19 | 512, 2);
		toy_log(toy, 0, TOY + 12, 257, 0);
		toy_log(toy, TOY + 12, TOY, 1, 2);
	}
}

static inline void toy_run(struct toy *toy, size_t bytes)
{
	const size_t end = toy->writer.size + bytes;

	toy_begin(toy);
	while (toy->writer.size < end)
		toy_lap(toy);
	toy_end(toy);
}

static inline void toy_clear(struct toy *toy)
{
	free(toy->writer.bytes);
	free(toy->branches);
	*toy = (struct toy){ 0 };
}

static inline bool toy_find(void *context, uint64_t address, struct pt_mapping *mapping)
{
	(void)context;
	if (address - TOY >= sizeof(toy_code))
		return false;
	*mapping = (struct pt_mapping){ TOY, TOY + sizeof(toy_code), 0, 1 };
	return true;
}

static inline size_t toy_read(void *context, uint64_t address, void *buffer, size_t size)
{
	(void)context;
	memcpy(buffer, toy_code + (address - TOY), size);
	return size;
}

#define TOY_MEMORY (&(const struct pt_memory){ toy_find, toy_read, NULL })
