/* Notes what `lost`, `session` and `metric` lines say. Their meaning depends on earlier blocks, which a tally
 * has not seen, so `answer_merge` applies the notes later. */
#include "client/query/answer/tally_internal.h"

#include "client/lib/escape.h"
#include "client/lib/read/times.h"
#include "client/lib/stream_reader.h"
#include "proto/util/array.h"
#include "proto/util/hash.h"
#include "proto/util/moment.h"
#include "proto/util/quantity.h"

#include <math.h>
#include <stdlib.h>

#define NEIGHBOURS_MAX 64 /* lines that are searched for a clock */
#define TS_KEY "\"ts\":"

int64_t line_ts(struct text line)
{
	const char *key = memmem(line.at, line.size, TS_KEY, strlen(TS_KEY));

	return key ? strtoll(key + strlen(TS_KEY), NULL, 10) : 0;
}

static struct line_clock clock_of(struct text line)
{
	struct line_clock clock = { 0 };

	clock.known = moment_of_line(line.at, line.size, &clock.time) &&
		      !__builtin_sub_overflow(clock.time, line_ts(line), &clock.offset);
	return clock;
}

/* Neither search passes a `session` line, beyond which `ts` may be of another boot. */
struct line_clock clock_before(struct text block, const char *end)
{
	struct line_clock clock = { 0 };

	for (int i = 0; i < NEIGHBOURS_MAX && block.size && end > block.at && !clock.known; i++) {
		const char *newline = memrchr(block.at, '\n', (size_t)(end - 1 - block.at));
		const char *start = newline ? newline + 1 : block.at;

		if (stream_line_is(start, (size_t)(end - start), "session"))
			break;
		clock = clock_of((struct text){ start, (size_t)(end - start) });
		end = start;
	}
	return clock;
}

static struct line_clock clock_after(struct text block, const char *start)
{
	struct line_clock clock = { 0 };

	for (int i = 0; i < NEIGHBOURS_MAX && start < block.at + block.size && !clock.known; i++) {
		size_t size = stream_line_size(start, (size_t)(block.at + block.size - start));

		if (stream_line_is(start, size, "session"))
			break;
		clock = clock_of((struct text){ start, size });
		start += size;
	}
	return clock;
}

static const struct token *line_scan(struct tally *tally, struct text line)
{
	return scanner_run(&tally->scanner, (struct text){ line.at, line.size - 1 });
}

static uint64_t member_get(const struct token *object, const char *key)
{
	uint64_t value;

	return token_integer(token_member(object, key), &value) && value <= INT64_MAX ? value : 0;
}

static bool member_is_true(const struct token *object, const char *key)
{
	const struct token *token = token_member(object, key);

	return token && token->type == TOKEN_TRUE;
}

static struct note *note_add(struct tally *tally, enum note_kind kind)
{
	memory_reserve(tally->notes, tally->note_capacity, tally->note_count + 1);
	tally->notes[tally->note_count] = (struct note){ .kind = kind };
	return &tally->notes[tally->note_count++];
}

/* Returns 0 for a line that names no event. */
static uint32_t subject_note(struct tally *tally, const struct token *root)
{
	static const char *const keys[] = { "event", "name", "unit", "cgroup" };
	struct text subject = { 0 };
	char *text = NULL;
	FILE *out = memory_check(open_memstream(&text, &subject.size));
	uint32_t id;

	for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
		struct text value = token_string(token_member(root, keys[i]));

		if (!value.size)
			continue;
		fprintf(out, ",\"%s\":\"", keys[i]);
		escape_json(out, value);
		fputc('"', out);
	}
	fclose(out);
	subject.at = text;
	id = subject.size ? table_add_text(&tally->subjects, subject, NULL) : 0;
	free(text);
	return id;
}

void note_loss(struct tally *tally, struct text line)
{
	const struct token *root = line_scan(tally, line), *count = token_member(root, "count");
	struct text where = token_string(token_member(root, "where"));
	struct loss_note *loss = &note_add(tally, NOTE_LOSS)->loss;

	*loss = (struct loss_note){
		.subject = text_is(where, "thinned") ? subject_note(tally, root) : 0,
		.count = member_get(root, "count"),
		.from_seq = member_get(root, "from_seq"),
		.to_seq = member_get(root, "to_seq"),
		.uncounted = !count || count->type == TOKEN_NULL || member_is_true(root, "uncounted"),
		.ts = (int64_t)member_get(root, "ts"),
		.until = (int64_t)member_get(root, "until"),
		.duration = (int64_t)member_get(root, "duration"),
	};
	for (size_t i = 0; i < where.size && i + 1 < sizeof(loss->where); i++)
		loss->where[i] = where.at[i] >= 'a' && where.at[i] <= 'z' ? where.at[i] : '_';
	if (line.at < tally->block.at || line.at >= tally->block.at + tally->block.size)
		return;
	loss->clock = clock_before(tally->block, line.at);
	if (!loss->clock.known)
		loss->ahead = clock_after(tally->block, line.at + line.size);
	/* Only a block's first line follows on from the block before. Another may follow a `session` line. */
	if (!loss->clock.known && line.at != tally->block.at)
		loss->clock = loss->ahead;
}

void note_session(struct tally *tally, struct text line)
{
	const struct token *root = line_scan(tally, line);
	struct note *note = note_add(tally, NOTE_SESSION);

	note->session.id = text_hash(token_string(token_member(root, "id"))) | 1;
	if (!time_parse(token_string(token_member(root, "started")), &note->session.started))
		note->session.started = MOMENT_MIN;
}

/* A metric's amount is asked for as `duration`, in nanoseconds, if it is in seconds, and else as `value`. */
static bool amount_is_asked(const struct question_value *value, bool in_seconds)
{
	return (value->term.kind == TERM_WORD || value->term.kind == TERM_KEY) &&
	       strcmp(value->term.text, in_seconds ? "duration" : "value") == 0;
}

static bool token_is_number(const struct token *token)
{
	return token && (token->type == TOKEN_INTEGER || token->type == TOKEN_REAL);
}

static wide_int amount_of(const struct token *token, bool in_seconds)
{
	long double amount = token_is_number(token) ? strtold(token->text.at, NULL) : 0;

	amount = roundl(in_seconds ? amount * NS_PER_SECOND : amount);
	return fabsl(amount) < 0x1p100L ? (wide_int)amount : 0;
}

/* Notes the buckets' counts, and returns their bounds as the key has them. The caller frees those. */
static char *buckets_read(struct tally *tally, const struct token *buckets, bool in_seconds,
			  struct reading *reading)
{
	char *bounds = NULL;
	size_t size;
	FILE *out = memory_check(open_memstream(&bounds, &size));

	reading->first_bucket = tally->bucket_count;
	token_for_each(bucket, buckets)
	{
		uint64_t count;

		if (bucket->span != 3 || !token_integer(bucket + 2, &count) ||
		    reading->totals.bucket_count == METRIC_BUCKETS_MAX)
			break;
		if (token_is_number(bucket + 1) && in_seconds)
			fprintf(out, "%.0f,", (double)amount_of(bucket + 1, true));
		else if (token_is_number(bucket + 1))
			fprintf(out, "%.*s,", (int)bucket[1].text.size, bucket[1].text.at);
		memory_reserve(tally->buckets, tally->bucket_capacity, tally->bucket_count + 1);
		tally->buckets[tally->bucket_count++] = count;
		reading->totals.bucket_count++;
	}
	fclose(out);
	return memory_check(bounds);
}

static void labels_append(struct tally *tally, const struct token *root, struct reading *reading)
{
	for (size_t i = 0; i < tally->question->by_count; i++) {
		const struct term *term = &tally->question->by[i].term;
		const struct token *label = token_member(token_member(root, "labels"), term->text);

		if (term->kind == TERM_WORD && strcmp(term->text, "name") == 0)
			label = token_member(root, "name");
		key_append(tally, piece_of(label));
		reading->labels |= (uint32_t)(label != NULL) << i;
	}
}

static bool metric_can_answer(const struct question *question, struct text kind, bool in_seconds)
{
	if (question->hist.typed &&
	    !(text_is(kind, "histogram") && amount_is_asked(&question->hist, in_seconds)))
		return false;
	return question->sum.typed ? amount_is_asked(&question->sum, in_seconds) : !text_is(kind, "sum");
}

void note_metric(struct tally *tally, struct picker *picker)
{
	const struct question *question = tally->question;
	const struct token *root = line_scan(tally, picker_line(picker)),
			   *labels = token_member(root, "labels");
	struct text name = token_string(token_member(root, "name")),
		    kind = token_string(token_member(root, "kind")),
		    overflow = token_string(token_member(labels, "overflow"));
	bool in_seconds = text_is(token_string(token_member(root, "unit")), "seconds");
	struct reading *reading;
	char *bounds = NULL;

	/* The series "idle" only takes over what retired ones had counted. */
	if (!labels || !metric_can_answer(question, kind, in_seconds) || text_is(overflow, "idle"))
		return;
	reading = &note_add(tally, NOTE_READING)->reading;
	*reading = (struct reading){
		.metric = text_hash(name),
		.totals.series = hash_bytes(text_hash(name), labels->text.at, labels->text.size),
		.totals.ts = member_get(root, "ts"),
		.totals.retired = member_is_true(root, "retired"),
		.totals.count = member_get(root, text_is(kind, "counter") ? "value" : "count"),
	};
	if (question->sum.typed)
		reading->totals.sum =
			amount_of(token_member(root, "sum") ?: token_member(root, "value"), in_seconds);
	if (question->hist.typed)
		bounds = buckets_read(tally, token_member(root, "buckets"), in_seconds, reading);
	key_begin(tally, picker, GROUP_METRIC);
	key_append(tally, (struct piece){ name, PIECE_STRING });
	key_append(tally, (struct piece){ text_of(bounds ?: ""), PIECE_JSON });
	if (overflow.size && question->by_count)
		((struct key_head *)tally->key)->overflow = true;
	else
		labels_append(tally, root, reading);
	reading->group = table_add(&tally->groups, tally->key, tally->key_size, NULL);
	free(bounds);
}
