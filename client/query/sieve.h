/* Selects the lines that a query wants, and holds them or their counts until they are reported. Each block
 * that is being read has one. */
#pragma once

#include "client/lib/read/ranges.h"
#include "client/lib/read/vocabulary.h"
#include "client/query/answer/tally.h"
#include "client/query/source.h"

struct line;

struct sieve {
	const struct query *query;
	struct picker *picker;
	struct vocabulary *vocabulary;
	struct table events; /* whether each passes -e */
	struct text block;

	/* What is held: a tally for a question, and else lines. */
	struct tally *tally;
	char *lines;
	size_t size, capacity;
	uint64_t samples;
};

/* The lines that `sieve_take_run` took from the start of a block. */
struct run {
	struct text first, last;
	uint64_t count;
	struct range range; /* only for pieces */
	struct text rest;   /* what it left */
};

void sieve_init(struct sieve *sieve, const struct query *query);
void sieve_release(struct sieve *sieve);

/* Takes lines up to the first that needs to know what came before the block, as a `lost` line does. For
 * pieces it also stops where their `seq` skips. */
void sieve_take_run(struct sieve *sieve, const struct block *block, bool is_piece, struct run *run);
/* Takes back all that it holds. */
void sieve_undo_run(struct sieve *sieve, struct run *run);

/* Holds the picker's line, which is in the window, if -e and --where select it. */
void sieve_offer(struct sieve *sieve);
/* Holds it in any case. */
void sieve_hold(struct sieve *sieve);

/* Whether lines of this type describe the stream, and so pass -e and --where. */
bool type_is_about_stream(struct text type);
/* False for a `lost` line that counts the samples of one event, if the query wants none of those. */
bool sieve_wants_loss(struct sieve *sieve, const struct line *line);
/* Whether a frame may have lines that the query wants. The context is a sieve that no other thread uses. */
bool sieve_wants_frame(void *context, const struct history_frame *frame);
