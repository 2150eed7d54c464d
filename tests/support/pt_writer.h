/* Writes Intel PT as a processor would, with libipt's encoder. It is a header because libipt is optional. */
#pragma once

#include <intel-pt.h>
#include <stdbool.h>
#include <stdlib.h>

#define PT_WRITER_RETURNS 64

/* Zeroed, it is empty, compresses returns and writes times where `tsc` is set. The caller frees `bytes`. */
struct pt_writer {
	bool plain_returns;
	uint64_t tsc;

	unsigned char *bytes;
	size_t size, room, sync; /* the last is where the latest PSB lies */
	uint64_t written_tsc, last_ip;
	uint8_t bits, bit_count;
	uint64_t returns[PT_WRITER_RETURNS];
	unsigned int return_top, return_count;
};

static inline void pt_put_now(struct pt_writer *writer, struct pt_packet packet)
{
	struct pt_config config = { sizeof(config) };
	struct pt_encoder *encoder;
	int size;

	if (writer->size + 32 > writer->room) {
		unsigned char *bytes = realloc(writer->bytes, writer->room = 2 * writer->room + 4096);

		if (!bytes)
			abort();
		writer->bytes = bytes;
	}
	config.begin = writer->bytes + writer->size;
	config.end = writer->bytes + writer->room;
	encoder = pt_alloc_encoder(&config);
	size = pt_enc_next(encoder, &packet);
	if (size < 0)
		abort();
	writer->size += (size_t)size;
	pt_free_encoder(encoder);
}

static inline void pt_put_waiting_bits(struct pt_writer *writer)
{
	if (writer->bit_count)
		pt_put_now(writer, (struct pt_packet){ ppt_tnt_8,
						       .payload.tnt = { writer->bit_count, writer->bits } });
	writer->bits = writer->bit_count = 0;
}

static inline void pt_put(struct pt_writer *writer, struct pt_packet packet)
{
	pt_put_waiting_bits(writer);
	pt_put_now(writer, packet);
}

static inline void pt_put_bit(struct pt_writer *writer, bool taken)
{
	writer->bits = (uint8_t)(2U * writer->bits + taken);
	if (++writer->bit_count == 6)
		pt_put_waiting_bits(writer);
}

/* An address of 0 is left out, as one outside the traced code is. */
static inline void pt_put_ip(struct pt_writer *writer, enum pt_packet_type type, uint64_t ip)
{
	const uint64_t changed = ip ^ writer->last_ip;
	enum pt_ip_compression form = pt_ipc_sext_48;

	if (!ip)
		form = pt_ipc_suppressed;
	else if (writer->last_ip && !(changed >> 32))
		form = changed >> 16 ? pt_ipc_update_32 : pt_ipc_update_16;
	pt_put(writer, (struct pt_packet){ type, .payload.ip = { form, ip } });
	if (ip)
		writer->last_ip = ip;
}

static inline void pt_put_time(struct pt_writer *writer)
{
	if (writer->tsc)
		pt_put(writer, (struct pt_packet){ ppt_tsc, .payload.tsc = { writer->tsc } });
	writer->written_tsc = writer->tsc;
}

static inline void pt_put_mode(struct pt_writer *writer, enum pt_exec_mode mode)
{
	pt_put(writer,
	       (struct pt_packet){ ppt_mode,
				   .payload.mode = { pt_mol_exec, { .exec = pt_set_exec_mode(mode) } } });
}

static inline void pt_put_transaction(struct pt_writer *writer, bool inside, bool aborted, uint64_t ip)
{
	pt_put(writer, (struct pt_packet){ ppt_mode,
					   .payload.mode = { pt_mol_tsx, { .tsx = { inside, aborted } } } });
	pt_put_ip(writer, ppt_fup, ip);
}

/* `ip` is the next instruction, or 0 while tracing is off. */
static inline void pt_put_sync(struct pt_writer *writer, uint64_t ip)
{
	pt_put_waiting_bits(writer);
	writer->sync = writer->size;
	writer->last_ip = writer->return_count = 0;
	pt_put(writer, (struct pt_packet){ ppt_psb });
	pt_put_time(writer);
	if (ip) {
		pt_put_mode(writer, ptem_64bit);
		pt_put_ip(writer, ppt_fup, ip);
	}
	pt_put(writer, (struct pt_packet){ ppt_psbend });
}

static inline void pt_put_begin(struct pt_writer *writer, uint64_t ip)
{
	pt_put_time(writer);
	pt_put_mode(writer, ptem_64bit);
	pt_put_ip(writer, ppt_tip_pge, ip);
}

/* An interrupt into the untraced kernel, before the instruction at `ip`. */
static inline void pt_put_interrupt(struct pt_writer *writer, uint64_t ip)
{
	pt_put_ip(writer, ppt_fup, ip);
	pt_put_ip(writer, ppt_tip_pgd, 0);
}

static inline void pt_note_call(struct pt_writer *writer, uint64_t return_address)
{
	writer->returns[writer->return_top++ % PT_WRITER_RETURNS] = return_address;
	writer->return_count += writer->return_count < PT_WRITER_RETURNS;
}

static inline void pt_put_return(struct pt_writer *writer, uint64_t to)
{
	uint64_t expected = 0;

	if (writer->return_count) {
		writer->return_count--;
		expected = writer->returns[--writer->return_top % PT_WRITER_RETURNS];
	}
	if (to == expected && !writer->plain_returns)
		pt_put_bit(writer, true);
	else
		pt_put_ip(writer, ppt_tip, to);
}
