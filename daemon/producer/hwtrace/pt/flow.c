#include "producer/hwtrace/pt/flow.h"

#include "producer/hwtrace/pt/join.h"

#include <intel-pt.h>
#include <stdlib.h>

/* As many return addresses as the processor remembers for compressing returns. */
#define RETURNS_MAX 64
/* More direct branches than this in a row count as an endless loop: the file is not the code that ran. */
#define HELD_MAX 512
/* One step adds at most this many items. */
#define STEP_ITEMS 4
#define RUNS_WITHOUT_TRACE_MAX 65536

/* The state that `pt_flow_start` resets. */
struct position {
	int status; /* of the last query */
	uint64_t ip, tsc;
	unsigned int bits;
	bool enabled, in_tx, aborted;
	uint64_t entered_at; /* the address at which it came upon a running program, until the first run */
	size_t sync;	     /* the last synchronisation point that the flow passed */
	size_t read_sync, next_sync; /* the last one that libipt did, and the one after it */
	bool has_event;
	struct pt_event event;
	size_t event_sync; /* the last synchronisation point before `event` */
	struct pt_mapping mapping;
	unsigned int return_top, return_count;
	size_t item_count, confirmed, taken;
	size_t runs_without_trace;
};

struct pt_flow {
	struct pt_config config;
	struct pt_query_decoder *decoder;
	struct pt_code *code;
	struct pt_memory memory;
	struct position at;
	uint64_t returns[RETURNS_MAX];
	struct pt_item items[HELD_MAX + STEP_ITEMS];
};

struct pt_flow *pt_flow_new(const struct pt_setup *setup, struct pt_code *code,
			    const struct pt_memory *memory)
{
	struct pt_flow *flow = calloc(1, sizeof(*flow));

	if (!flow)
		return NULL;
	flow->code = code;
	flow->memory = *memory;
	pt_config_init(&flow->config);
	flow->config.cpuid_0x15_eax = setup->tsc_per_ctc_denominator;
	flow->config.cpuid_0x15_ebx = setup->tsc_per_ctc_numerator;
	flow->config.mtc_freq = setup->mtc_period & 15;
	flow->config.nom_freq = setup->nominal_ratio;
	if (setup->family) {
		flow->config.cpu = (struct pt_cpu){ pcv_intel, setup->family, setup->model, setup->stepping };
		pt_cpu_errata(&flow->config.errata, &flow->config.cpu);
	}
	return flow;
}

void pt_flow_free(struct pt_flow *flow)
{
	if (flow)
		pt_qry_free_decoder(flow->decoder);
	free(flow);
}

static struct pt_item *hold(struct pt_flow *flow, enum pt_item_kind kind)
{
	struct pt_item *item = &flow->items[flow->at.item_count++];

	*item = (struct pt_item){ .kind = kind, .tsc = flow->at.tsc };
	return item;
}

static void confirm(struct pt_flow *flow)
{
	flow->at.confirmed = flow->at.item_count;
	flow->at.runs_without_trace = 0;
}

static struct pt_item *hold_branch(struct pt_flow *flow, uint64_t from, uint64_t to, unsigned int flags,
				   uint8_t size)
{
	struct pt_item *item = hold(flow, PT_ITEM_BRANCH);

	item->branch = (struct branch){ from, to, (uint16_t)flags, size, flow->at.in_tx };
	/* The trace begins on this very instruction. */
	if (from && from == flow->at.entered_at && !(flags & BRANCH_TRACE_END))
		item->branch.flags |= BRANCH_TRACE_BEGIN;
	flow->at.entered_at = 0;
	return item;
}

/* libipt itself tells only the synchronisation point that it started at. */
static size_t last_read_sync(struct pt_flow *flow)
{
	const struct bytes trace = { flow->config.begin, (size_t)(flow->config.end - flow->config.begin) };
	struct position *at = &flow->at;
	uint64_t offset = 0;

	pt_qry_get_offset(flow->decoder, &offset);
	while (at->next_sync < offset) {
		at->read_sync = at->next_sync;
		at->next_sync = pt_find_sync(trace, at->read_sync + PT_PSB_BYTES);
	}
	return at->read_sync;
}

/* Ends the flow, and drops the direct branches that no packet has confirmed. */
static void stop(struct pt_flow *flow, enum pt_item_kind kind)
{
	struct pt_item *item;

	flow->at.item_count = flow->at.confirmed;
	item = hold(flow, kind);
	item->offset = last_read_sync(flow);
	item->branch.to = flow->at.ip;
	confirm(flow);
}

/* Takes the result of a query. Returns whether it succeeded. */
static bool answered(struct pt_flow *flow, int status)
{
	uint64_t tsc;

	if (status < 0) {
		stop(flow, status == -pte_eos ? PT_ITEM_END : PT_ITEM_CORRUPT);
		return false;
	}
	flow->at.status = status;
	if (pt_qry_time(flow->decoder, &tsc, NULL, NULL) >= 0)
		flow->at.tsc = tsc;
	return true;
}

static void enter(struct pt_flow *flow, struct pt_item *item, uint64_t ip)
{
	item->enters = true;
	flow->at.enabled = true;
	flow->at.ip = ip;
	flow->at.mapping = (struct pt_mapping){ 0 };
}

void pt_flow_start(struct pt_flow *flow, struct bytes trace, bool continues)
{
	uint64_t ip = 0;

	pt_qry_free_decoder(flow->decoder);
	flow->config.begin = (uint8_t *)trace.data;
	flow->config.end = flow->config.begin + trace.size;
	flow->decoder = pt_qry_alloc_decoder(&flow->config);
	flow->at = (struct position){ .bits = 64 };
	if (!answered(flow, pt_qry_sync_set(flow->decoder, &ip, 0)))
		return;
	/* libipt tells the time only after the first query. */
	flow->at.tsc = pt_sync_time(trace, 0);
	hold(flow, PT_ITEM_SYNC);
	if (!(flow->at.status & pts_ip_suppressed)) {
		enter(flow, &flow->items[0], ip);
		flow->at.entered_at = continues ? 0 : ip;
	}
	confirm(flow);
}

/* Where an event takes effect, for those that name a place. */
static bool event_place(const struct pt_event *event, uint64_t *ip)
{
	switch (event->type) {
	case ptev_async_disabled:
		*ip = event->variant.async_disabled.at;
		return true;
	case ptev_async_branch:
		*ip = event->variant.async_branch.from;
		return true;
	case ptev_exec_mode:
		*ip = event->variant.exec_mode.ip;
		return !event->ip_suppressed;
	case ptev_tsx:
		*ip = event->variant.tsx.ip;
		return !event->ip_suppressed;
	default:
		return false;
	}
}

static bool event_matters(const struct pt_event *event)
{
	/* Since version 2.1, libipt says at each PSB whether tracing is on, as the PSB's mode event does. */
	if (event->type == ptev_enabled || event->type == ptev_disabled)
		return !event->status_update;
	return event->type == ptev_async_disabled || event->type == ptev_async_branch ||
	       event->type == ptev_overflow || event->type == ptev_exec_mode || event->type == ptev_tsx;
}

/* The branches before the event keep the time they had. */
static void fetch_event(struct pt_flow *flow)
{
	struct position *at = &flow->at;
	uint64_t tsc = at->tsc;

	at->event_sync = last_read_sync(flow);
	if (answered(flow, pt_qry_event(flow->decoder, &at->event, sizeof(at->event)))) {
		at->has_event = event_matters(&at->event);
		at->tsc = tsc;
	}
}

static void consume_event(struct pt_flow *flow)
{
	flow->at.has_event = false;
	if (flow->at.event.has_tsc)
		flow->at.tsc = flow->at.event.tsc;
}

/* libipt reads ahead, so only the events of a PSB tell when the flow itself gets there. */
static void note_sync(struct pt_flow *flow)
{
	struct position *at = &flow->at;
	struct pt_item *item;
	uint64_t ip;

	if (at->event_sync == at->sync || (at->enabled && !at->event.status_update))
		return;
	at->sync = at->event_sync;
	item = hold(flow, PT_ITEM_SYNC);
	item->offset = at->sync;
	if (at->event.status_update && event_place(&at->event, &ip)) {
		at->entered_at = at->enabled ? 0 : ip;
		enter(flow, item, ip);
	}
}

static void apply_async(struct pt_flow *flow, uint64_t from, uint64_t to, bool disables)
{
	unsigned int flags = disables ? BRANCH_ASYNC : BRANCH_ASYNC | BRANCH_CALL | BRANCH_INTERRUPT;

	if (flow->at.aborted)
		flags = BRANCH_TX_ABORT;
	hold_branch(flow, from, to, flags | BRANCH_TAKEN | (disables ? BRANCH_TRACE_END : 0), 0);
	flow->at.aborted = false;
	flow->at.enabled = !disables;
	flow->at.ip = to;
}

static void apply_overflow(struct pt_flow *flow)
{
	struct position *at = &flow->at;

	at->item_count = at->confirmed;
	at->enabled = at->in_tx = at->aborted = false;
	at->return_count = 0;
	hold(flow, PT_ITEM_OVERFLOW);
	if (!at->event.ip_suppressed) {
		enter(flow, &flow->items[at->item_count - 1], at->event.variant.overflow.ip);
		at->entered_at = at->ip;
	}
}

/* Applies the event at the flow's present address. */
static void apply_event(struct pt_flow *flow)
{
	struct position *at = &flow->at;
	const struct pt_event *event = &at->event;
	const bool begins = event->type == ptev_enabled;
	const bool goes_on =
		event->type == ptev_exec_mode || event->type == ptev_tsx || event->type == ptev_overflow;

	if (begins ? at->enabled : !at->enabled && !goes_on) {
		/* A trace may begin with an event that ends something from before its start. */
		if (at->enabled)
			stop(flow, PT_ITEM_CORRUPT);
		at->has_event = false;
		return;
	}
	consume_event(flow);
	note_sync(flow);
	if (begins) {
		enter(flow,
		      hold_branch(flow, 0, event->variant.enabled.ip, BRANCH_TAKEN | BRANCH_TRACE_BEGIN, 0),
		      event->variant.enabled.ip);
	} else if (event->type == ptev_async_disabled) {
		apply_async(flow, at->ip, event->ip_suppressed ? 0 : event->variant.async_disabled.ip, true);
	} else if (event->type == ptev_async_branch) {
		apply_async(flow, at->ip, event->ip_suppressed ? 0 : event->variant.async_branch.to, false);
	} else if (event->type == ptev_overflow) {
		apply_overflow(flow);
	} else if (event->type == ptev_tsx) {
		at->in_tx = event->variant.tsx.speculative;
		at->aborted = event->variant.tsx.aborted;
	} else if (event->variant.exec_mode.mode != ptem_unknown) {
		at->bits = event->variant.exec_mode.mode == ptem_64bit	 ? 64
			   : event->variant.exec_mode.mode == ptem_32bit ? 32
									 : 16;
	}
	confirm(flow);
}

/* A run, at the address where it lies now. */
struct placed {
	const struct pt_run *run;
	uint64_t last, next, target;
};

static void take_branch(struct pt_flow *flow, const struct placed *placed, uint64_t to)
{
	struct position *at = &flow->at;
	const struct pt_run *run = placed->run;

	/* A call to the next instruction is how code finds its own address, and is never returned from. */
	if (run->flags & BRANCH_CALL && run->exit != PT_EXIT_FAR &&
	    (run->exit != PT_EXIT_DIRECT || run->displacement)) {
		flow->returns[at->return_top++ % RETURNS_MAX] = placed->next;
		at->return_count += at->return_count < RETURNS_MAX;
	}
	hold_branch(flow, placed->last, to, run->flags, run->size);
	at->ip = to;
}

static void follow_indirect(struct pt_flow *flow, const struct placed *placed)
{
	uint64_t to = 0;

	if (!answered(flow, pt_qry_indirect_branch(flow->decoder, &to)))
		return;
	if (flow->at.status & pts_ip_suppressed) {
		stop(flow, PT_ITEM_CORRUPT);
		return;
	}
	take_branch(flow, placed, to);
	confirm(flow);
}

/* A return to the address behind its call is written as one "taken" bit. */
static void follow_return(struct pt_flow *flow, const struct placed *placed)
{
	struct position *at = &flow->at;
	uint64_t expected = 0;
	int taken = 0, status = pt_qry_cond_branch(flow->decoder, &taken);

	if (at->return_count) {
		at->return_count--;
		expected = flow->returns[--at->return_top % RETURNS_MAX];
	}
	if (status == -pte_bad_query) {
		follow_indirect(flow, placed);
	} else if (status >= 0 && (!taken || !expected)) {
		stop(flow, PT_ITEM_CORRUPT);
	} else if (answered(flow, status)) {
		take_branch(flow, placed, expected);
		confirm(flow);
	}
}

static void follow_run(struct pt_flow *flow, const struct placed *placed)
{
	int taken = 0;

	switch (placed->run->exit) {
	case PT_EXIT_NONE:
		flow->at.ip = placed->next;
		break;
	case PT_EXIT_DIRECT:
		take_branch(flow, placed, placed->target);
		break;
	case PT_EXIT_CONDITIONAL:
		if (!answered(flow, pt_qry_cond_branch(flow->decoder, &taken)))
			return;
		if (taken)
			take_branch(flow, placed, placed->target);
		else
			flow->at.ip = placed->next;
		confirm(flow);
		break;
	case PT_EXIT_RETURN:
		follow_return(flow, placed);
		break;
	default:
		follow_indirect(flow, placed);
	}
}

/* Tracing ends on the first branch that needs trace, or, with address filters, where the flow gets to the
 * address that the event names. Returns false where that lies beyond this run. */
static bool disable_in_run(struct pt_flow *flow, const struct placed *placed)
{
	struct position *at = &flow->at;
	const struct pt_run *run = placed->run;
	const uint64_t to = at->event.ip_suppressed ? 0 : at->event.variant.disabled.ip;
	const bool falls = run->exit == PT_EXIT_NONE || run->exit == PT_EXIT_CONDITIONAL;
	const bool runs_out = to > at->ip && (to <= placed->last || (to == placed->next && falls));

	if (!runs_out && (run->exit == PT_EXIT_NONE || (run->exit == PT_EXIT_DIRECT && to != placed->target)))
		return false;
	consume_event(flow);
	if (runs_out)
		hold_branch(flow, to, 0, BRANCH_TAKEN | BRANCH_TRACE_END, 0);
	else
		hold_branch(flow, placed->last, to, run->flags | BRANCH_TRACE_END, run->size);
	at->enabled = false;
	confirm(flow);
	return true;
}

/* An event is next in the trace, so only direct branches can lie before it. Returns whether it dealt with the
 * run. */
static bool meet_event(struct pt_flow *flow, const struct placed *placed)
{
	const struct pt_event *event = &flow->at.event;
	uint64_t place = 0;

	if (event->type == ptev_disabled)
		return disable_in_run(flow, placed);
	/* A change of mode comes ahead of the far branch that causes it. */
	if (event->type == ptev_exec_mode && !event->status_update)
		return false;
	event_place(event, &place);
	if (place >= flow->at.ip && place <= placed->last)
		flow->at.ip = place;
	else if (placed->run->exit > PT_EXIT_DIRECT)
		stop(flow, PT_ITEM_CORRUPT);
	else
		return false;
	return true;
}

static void step_run(struct pt_flow *flow)
{
	struct position *at = &flow->at;
	struct pt_mapping *mapping = &at->mapping;
	struct placed placed = { 0 };

	if ((at->ip >= mapping->start && at->ip < mapping->end) ||
	    flow->memory.find(flow->memory.context, at->ip, mapping))
		placed.run = pt_code_run(flow->code, &flow->memory, mapping, at->ip, at->bits);
	if (!placed.run) {
		/* More trace follows and no event came between, so the branches that led here were taken. */
		if (!at->has_event)
			confirm(flow);
		stop(flow, PT_ITEM_NO_CODE);
		return;
	}
	placed.last = at->ip + placed.run->last;
	placed.next = placed.last + placed.run->size;
	placed.target = placed.next + (uint64_t)(int64_t)placed.run->displacement;
	if (at->bits < 64)
		placed.target &= UINT32_MAX;
	if (!at->has_event || !meet_event(flow, &placed))
		follow_run(flow, &placed);
	if (at->entered_at != at->ip)
		at->entered_at = 0;
}

static void step_event(struct pt_flow *flow)
{
	struct position *at = &flow->at;
	uint64_t place;

	if (at->enabled &&
	    (event_place(&at->event, &place) ? place != at->ip : at->event.type == ptev_disabled)) {
		step_run(flow);
	} else if (at->enabled && at->event.status_update && at->event.ip_suppressed) {
		/* A PSB says that tracing is off, and no packet had turned it off. */
		stop(flow, PT_ITEM_CORRUPT);
	} else {
		apply_event(flow);
	}
}

static void step(struct pt_flow *flow)
{
	struct position *at = &flow->at;
	int taken;

	if (at->item_count >= HELD_MAX || ++at->runs_without_trace > RUNS_WITHOUT_TRACE_MAX) {
		stop(flow, PT_ITEM_CORRUPT);
	} else if (at->has_event) {
		step_event(flow);
	} else if (at->status & pts_event_pending) {
		at->runs_without_trace = 0;
		fetch_event(flow);
	} else if (at->status & pts_eos) {
		stop(flow, PT_ITEM_END);
	} else if (at->enabled) {
		step_run(flow);
	} else {
		/* While tracing is off, only an event may come next, or a packet that the end cuts short. */
		stop(flow,
		     pt_qry_cond_branch(flow->decoder, &taken) == -pte_eos ? PT_ITEM_END : PT_ITEM_CORRUPT);
	}
}

void pt_flow_next(struct pt_flow *flow, struct pt_item *item)
{
	struct position *at = &flow->at;

	if (at->taken == at->item_count)
		at->taken = at->confirmed = at->item_count = 0;
	while (at->taken == at->confirmed)
		step(flow);
	*item = flow->items[at->taken++];
}
