/* Follows a program through one unbroken stretch of Intel PT. It starts at a synchronisation point: a PSB
 * packet, which the processor writes regularly and after which it repeats its whole state.
 *
 * libipt's query decoder reads the packets and keeps the time. A direct branch leaves no packet, so it is
 * held back until a later packet shows that the program got past it. That way, a trace that breaks off yields
 * no branch that never ran. */
#pragma once

#include "decode/branch.h"
#include "decode/event.h"
#include "producer/hwtrace/pt/code.h"
#include "proto/stream/branch.h"

/* The processor that wrote a trace, and how it was set up. Zero is "not known". */
struct pt_setup {
	uint16_t family;
	uint8_t model, stepping;
	uint32_t tsc_per_ctc_numerator, tsc_per_ctc_denominator;
	uint8_t mtc_period, nominal_ratio;
};

enum pt_item_kind {
	PT_ITEM_BRANCH,
	PT_ITEM_SYNC,	  /* the flow is at the synchronisation point at `offset` */
	PT_ITEM_OVERFLOW, /* the processor dropped packets, and the flow goes on behind them */
	/* Each of the kinds below ends the flow. */
	PT_ITEM_END,
	PT_ITEM_NO_CODE, /* at `branch.to` */
	PT_ITEM_CORRUPT,
	PT_ITEM_GAP, /* only from producer/hwtrace/pt/stream.h: trace is missing between two buffers */
};

struct pt_item {
	enum pt_item_kind kind;
	bool enters;   /* code runs from here on, perhaps another thread's; none of it was looked up yet */
	bool repeated; /* only from producer/hwtrace/pt/stream.h: it was given before */
	uint64_t tsc;  /* its low 56 bits, or 0 */
	size_t offset; /* with an error, the last synchronisation point that libipt had read */
	struct branch branch;
};

struct pt_flow;

/* It borrows `code` and copies the rest. Returns NULL for lack of memory. */
struct pt_flow *pt_flow_new(const struct pt_setup *setup, struct pt_code *code,
			    const struct pt_memory *memory);
void pt_flow_free(struct pt_flow *flow);

/* `trace` begins with a PSB packet, and stays in place until the next start. With `continues`, the
 * branches before it are known, so this is not where the trace begins. */
void pt_flow_start(struct pt_flow *flow, struct bytes trace, bool continues);
void pt_flow_next(struct pt_flow *flow, struct pt_item *item);
