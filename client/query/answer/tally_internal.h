/* What a tally hands to the answer. */
#pragma once

#include "client/lib/read/series.h"
#include "client/query/answer/group.h"
#include "client/query/answer/tally.h"

/* One number of --hist. Only the answer has histograms, so that their memory does not grow with the threads.
 */
struct measure {
	uint32_t group;
	int32_t bucket;
};

/* A `metric` line. */
struct reading {
	struct series_reading totals;
	uint32_t group;
	uint32_t labels;     /* a bit for each value of --by that it has */
	uint64_t metric;     /* a hash of its name */
	size_t first_bucket; /* in the tally's `buckets` */
};

/* The `time` of a line, and what to add to a `ts` for its `time`. */
struct line_clock {
	int64_t time, offset;
	bool known;
};

/* A `lost` line. What it lacks is 0. */
struct loss_note {
	char where[16];
	uint32_t subject; /* what was thinned, in the tally's `subjects` */
	uint64_t count, from_seq, to_seq;
	bool uncounted;
	int64_t ts, until, duration;
	struct line_clock clock, ahead; /* of the nearest lines before and behind it in its block */
};

/* What the lines had for --sum or --hist. */
struct number_use {
	bool as_number, as_other;
};

enum note_kind {
	NOTE_READING,
	NOTE_LOSS,
	NOTE_SESSION,
};

/* A line whose meaning depends on the lines before it. */
struct note {
	enum note_kind kind;
	union {
		struct reading reading;
		struct loss_note loss;
		struct {
			uint64_t id;	 /* a hash */
			int64_t started; /* or MOMENT_MIN */
		} session;
	};
};

struct tally {
	const struct question *question;
	struct table groups;
	struct measure *measures;
	size_t measure_count, measure_capacity;
	struct table subjects; /* JSON members, each after a comma */
	struct note *notes;
	size_t note_count, note_capacity;
	uint64_t *buckets;
	size_t bucket_count, bucket_capacity;

	struct number_use sum_use, hist_use;
	struct text block;
	struct line_clock clock; /* of the block's last line that has one */

	struct key_head last; /* the last line's interval */
	int64_t last_end;
	char *key;
	size_t key_size, key_capacity;
	struct scanner scanner;
};

void tally_clear(struct tally *tally);

/* These build the `key` for the picker's line. */
void key_begin(struct tally *tally, struct picker *picker, enum group_kind kind);
void key_append(struct tally *tally, struct piece piece);

/* Lines are given with their newlines. */
void note_metric(struct tally *tally, struct picker *picker);
void note_loss(struct tally *tally, struct text line);
void note_session(struct tally *tally, struct text line);
int64_t line_ts(struct text line);
/* Of the nearest line of the block that ends before `end`. */
struct line_clock clock_before(struct text block, const char *end);
