/* A group is the lines that become one `row`: its key says which they are, and it holds what they add up to.
 */
#pragma once

#include "client/lib/containers.h"
#include "client/query/answer/histogram.h"
#include "client/query/answer/question.h"

#include <stdio.h>

/* Lines of different kinds never share a group, and neither do two metrics. */
enum group_kind {
	GROUP_SAMPLES,
	GROUP_SPANS,
	GROUP_METRIC,
	GROUP_KINDS,
};

/* A key is this head, and then pieces. A metric's first two are its name and its buckets' bounds, each with a
 * comma behind it. The others are the values of --by. */
struct key_head {
	int64_t start; /* of the interval; 0 without --every */
	uint8_t kind;
	bool no_clock; /* `start` is a `ts`, because the line has no `time` */
	bool overflow; /* it gathers keys that found no room, and has no values */
} __attribute__((packed));

struct key_parts {
	struct key_head head;
	struct text metric, bounds, values;
};

struct group {
	uint64_t count;
	uint64_t measured; /* the lines that have a number for --hist */
	wide_int sum, min, max;
	struct histogram histogram; /* a metric's has the metric's buckets, counted from 0 */
	char *names;		    /* a piece for each value of --by, or NULL */
	uint32_t named;		    /* a bit for each of those on which all lines agree */
	uint32_t names_size;
};

/* A piece is stored as a 32-bit word with its size and form, and then its text. */
#define PIECE_FORM_BITS 2

struct piece {
	struct text text;
	enum {
		PIECE_ABSENT,
		PIECE_JSON,
		PIECE_STRING, /* unescaped */
	} form;
};

static inline struct piece piece_of(const struct token *token)
{
	return token ? (struct piece){ token->text, token->type == TOKEN_STRING ? PIECE_STRING : PIECE_JSON }
		     : (struct piece){ 0 };
}

/* Takes the first piece off `pieces`. */
static inline struct piece piece_take(struct text *pieces)
{
	struct piece piece;
	uint32_t word;

	memcpy(&word, pieces->at, sizeof(word));
	piece = (struct piece){ { pieces->at + sizeof(word), word >> PIECE_FORM_BITS },
				word & ((1 << PIECE_FORM_BITS) - 1) };
	*pieces = (struct text){ piece.text.at + piece.text.size,
				 pieces->size - sizeof(word) - piece.text.size };
	return piece;
}

struct key_parts key_split(struct text key);

/* Adds all of `from` but its names. Returns the bytes by which `into` grew. */
size_t group_add(struct group *into, const struct group *from);
/* Keeps only the names that `from` has too. */
void group_share_names(struct group *into, const struct group *from);
/* Frees a table of groups. */
void groups_release(struct table *groups);

/* Writes a `row` line without its closing brace. */
void group_write(FILE *out, const struct question *question, struct text key, const struct group *group);
/* Writes `,"name":value`, with a string for what JavaScript would round. */
void integer_write(FILE *out, const char *name, wide_int value);
/* Writes the start of an interval, as `time` or `ts`. */
void start_write(FILE *out, struct key_head head);
