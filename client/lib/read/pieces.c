#include "client/lib/read/pieces.h"

#include "client/lib/escape.h"
#include "client/lib/read/earlier.h"
#include "proto/util/array.h"

#include <inttypes.h>
#include <stdlib.h>

#define NAME_SHOWN_MAX 100
#define TIME_BYTES 32

/* A `lost` line that stands for lines which its reader missed. Another piece may have them. */
struct miss {
	uint64_t first, last;
	int64_t count;
	bool uncounted; /* they told of gaps that `count` cannot include */
	enum loss_kind kind;
};

/* What a `session` line says. */
struct header {
	char *label, *key;
	uint32_t session;
};

struct stream {
	uint32_t number, session;
	uint32_t recorder; /* of a snapshot, and else 0 */
	char *label;	   /* for messages; NULL while no `session` line is known */
	bool joined_late;  /* a live stream, which may rightly begin at any line */
	bool selected;	   /* the daemon has left out other events, so its numbers have holes */
	bool ended, failed, restart_told;
	uint64_t end_seq;
	uint64_t lost_by_lines, lost_by_end;
	char first_time[TIME_BYTES];
	struct ranges seen, missed;
	struct earlier earlier;
	struct miss *misses;
	size_t miss_count, miss_capacity;
};

/* Streams are stored under their number, and found by a key through an entry that points to them. */
struct stream_entry {
	struct stream *stream;
	bool owns;
};

static struct stream_entry *pieces_entry(struct pieces *pieces, struct text key)
{
	pieces->streams.value_size = sizeof(struct stream_entry);
	return table_value(&pieces->streams, table_add_text(&pieces->streams, key, NULL));
}

static struct stream *pieces_add_stream(struct pieces *pieces)
{
	uint32_t number = pieces->streams.count + 1;
	struct stream *stream = memory_zeroed(sizeof(*stream));

	stream->number = number;
	stream->session = pieces->sessions;
	*pieces_entry(pieces, (struct text){ (const char *)&number, sizeof(number) }) =
		(struct stream_entry){ stream, true };
	return stream;
}

/* The lines that came before the input's first `session` line belong to it, unless they are older. */
static struct stream *pieces_adopt(struct pieces *pieces, struct text started)
{
	struct stream *stream = pieces->current;

	if (!stream || stream->label || stream->number != 1 || !stream->seen.highest ||
	    (started.size && started.size == strlen(stream->first_time) &&
	     memcmp(stream->first_time, started.at, started.size) < 0))
		return pieces_add_stream(pieces);
	return stream;
}

static char *session_label(const struct line *line)
{
	struct text name = line_string(line, "name");
	char *plain = escape_plain(name);
	char *label = name.size && name.size <= NAME_SHOWN_MAX ? memory_format("\"%s\"", plain)
							       : memory_format("the stream");

	free(plain);
	return label;
}

/* The stream of a replay has no session id. It is identified by its `session` line and the line after that,
 * which may be NULL. */
static void pieces_settle_header(struct pieces *pieces, const struct line *first)
{
	struct header *header = pieces->header;
	struct stream_entry alone = { 0 }, *entry = &alone;

	if (first && first->seq && (first->ts || first->type != LINE_SAMPLE)) {
		char *key =
			memory_format("%s/%" PRIu64, header->key, first->ts ?: text_hash(first->root->text));

		entry = pieces_entry(pieces, text_of(key));
		free(key);
	}
	if (!entry->stream) {
		entry->stream = pieces_adopt(pieces, (struct text){ 0 });
		entry->stream->label = memory_format("%s", header->label);
		entry->stream->session = header->session;
	}
	pieces->current = entry->stream;
	pieces->header = NULL;
	free(header->label);
	free(header->key);
	free(header);
}

static uint64_t member_hash(const struct line *line, const char *key)
{
	return text_hash(line_string(line, key));
}

static bool pieces_take_session(struct pieces *pieces, const struct line *line)
{
	struct text id = line_string(line, "id");
	bool snapshot = text_is(line_string(line, "source"), "snapshot");
	struct stream_entry alone = { 0 }, *entry = &alone;
	struct stream *stream;

	pieces->at_seam = true;
	if (pieces->current)
		earlier_place(&pieces->current->earlier, UINT64_MAX);
	if (!id.size) {
		pieces->header = memory_zeroed(sizeof(*pieces->header));
		*pieces->header =
			(struct header){ session_label(line),
					 memory_format("replay %" PRIu64 "/%" PRIu64,
						       member_hash(line, "name"), member_hash(line, "host")),
					 ++pieces->sessions };
		return true;
	}
	if (!snapshot) {
		char *key = memory_format("live %" PRIu32 "/%" PRIu64, line->machine, text_hash(id));

		entry = pieces_entry(pieces, text_of(key));
		free(key);
	}
	stream = entry->stream ?: pieces_adopt(pieces, line_string(line, "started"));
	pieces->current = entry->stream = stream;
	stream->selected |= token_member(line->root, "selected") != NULL;
	if (stream->label)
		return false;
	stream->label = session_label(line);
	stream->session = ++pieces->sessions;
	stream->recorder = snapshot ? table_add_text(&pieces->recorders, id, NULL) : 0;
	stream->joined_late = !snapshot;
	return true;
}

static bool range_fits(const struct range *range, const struct line *line)
{
	if (line->seq == range->first)
		return line->ts == range->first_ts;
	return !line->ts || (line->ts >= range->min_ts && line->ts <= range->max_ts);
}

static bool pieces_take_numbered(struct pieces *pieces, const struct line *line)
{
	const struct range *range = ranges_find(&pieces->current->seen, line->seq);
	struct stream *stream;

	if (range && range_fits(range, line))
		return false;
	/* A known `seq` with another time belongs to a different stream, whose `session` line the input
	 * lacks. */
	if (range)
		pieces->current = pieces_add_stream(pieces);
	stream = pieces->current;
	if (!stream->seen.highest) {
		struct text time = line_string(line, "time");

		if (time.size && time.size < TIME_BYTES)
			memcpy(stream->first_time, time.at, time.size);
	}
	ranges_add(&stream->seen, line->seq, line->ts);
	return true;
}

static bool stream_take_miss(struct stream *stream, struct miss miss)
{
	if (ranges_next_hole(&stream->seen, miss.first) > miss.last ||
	    !ranges_fill(&stream->missed, miss.first, miss.last))
		return false;
	memory_reserve(stream->misses, stream->miss_capacity, stream->miss_count + 1);
	stream->misses[stream->miss_count++] = miss;
	return true;
}

static bool pieces_take_lost(struct pieces *pieces, const struct line *line, bool shared)
{
	struct stream *stream = pieces->current;
	struct text where = line_string(line, "where");
	enum loss_kind kind = loss_kind_of_text(where);
	int64_t count = line_integer(line, "count", -1);
	int64_t first = line_integer(line, "from_seq", 0), last = line_integer(line, "to_seq", 0);
	bool uncounted = line_flag(line, "uncounted");

	if (!line->seq && first > 0 && last >= first && kind >= LOSS_SUBSCRIBER)
		return stream_take_miss(
			stream, (struct miss){ (uint64_t)first, (uint64_t)last, count, uncounted, kind });
	/* Each reader adds this line to the start of a session that has replaced another. */
	if (!line->seq && stream->label && kind == LOSS_RESTART) {
		shared |= stream->restart_told;
		stream->restart_told = true;
	}
	if (!line->seq && stream->joined_late && kind != LOSS_RESTART &&
	    earlier_add_total(&stream->earlier, kind, count, uncounted)) {
		loss_add(&pieces->loss, where, 0); /* places are listed in the order of the input */
		return true;
	}
	if (line->seq)
		earlier_add_numbered(&stream->earlier, kind, count, line->seq);
	stream->lost_by_lines += count < 0 ? 0 : (uint64_t)count;
	if (!shared)
		loss_add(&pieces->loss, where, count);
	if (!shared && uncounted && count >= 0)
		loss_add(&pieces->loss, where, -1);
	return !shared;
}

static bool pieces_take_line(struct pieces *pieces, const struct line *line)
{
	struct stream *stream;
	bool shared;

	if (!pieces->current)
		pieces->current = pieces_add_stream(pieces);
	if (line->seq)
		earlier_place(&pieces->current->earlier, line->seq);
	if (line->seq && !pieces_take_numbered(pieces, line))
		return false;
	stream = pieces->current;
	shared = stream->recorder && overlap_has(&pieces->overlap, stream->recorder, stream->number, line);
	if (line->type == LINE_LOST)
		return pieces_take_lost(pieces, line, shared);
	if (line->type == LINE_END) {
		stream->ended = true;
		stream->end_seq = line->seq;
		stream->failed |= text_is(line_string(line, "reason"), "error");
		stream->lost_by_end += (uint64_t)line_integer(line, "lost", 0);
	}
	return !shared;
}

void pieces_begin_file(struct pieces *pieces)
{
	pieces->at_seam = true;
}

bool pieces_take(struct pieces *pieces, struct line *line)
{
	if (pieces->header)
		pieces_settle_header(pieces, line->type == LINE_SESSION ? NULL : line);
	if (line->type == LINE_SESSION) {
		if (!pieces_take_session(pieces, line))
			return false;
		line->session = pieces->sessions;
		line->after_gap = true;
		return true;
	}
	if (!pieces_take_line(pieces, line)) {
		pieces->repeats++;
		pieces->at_seam = true;
		return false;
	}
	/* Within a piece, numbers that are skipped come from a filter, which leaves the rest connected. */
	line->session = pieces->current->session;
	line->after_gap =
		pieces->last_stream &&
		(pieces->last_stream != pieces->current || (line->seq && line->seq < pieces->last_seq) ||
		 (pieces->at_seam && (!line->seq || line->seq != pieces->last_seq + 1)));
	pieces->last_stream = pieces->current;
	pieces->last_seq = line->seq;
	pieces->at_seam = false;
	return true;
}

bool pieces_take_range(struct pieces *pieces, struct range range)
{
	struct stream *stream = pieces->current;

	if (pieces->header || !stream || stream->recorder || !stream->seen.highest ||
	    !ranges_add_whole(&stream->seen, range))
		return false;
	earlier_place(&stream->earlier, range.first);
	pieces->last_stream = stream;
	pieces->last_seq = range.last;
	pieces->at_seam = false;
	return true;
}

bool pieces_have(const struct pieces *pieces, uint64_t first, uint64_t last)
{
	return pieces->current && ranges_next_hole(&pieces->current->seen, first) > last;
}

/* Counts the missed lines that no other piece supplies. If another piece supplies only some lines of a miss,
 * the number of lost samples is known only if all the missed lines were samples. */
static void stream_settle_losses(struct stream *stream, struct loss *loss)
{
	stream->lost_by_lines += earlier_settle(&stream->earlier, loss);
	for (const struct miss *miss = stream->misses; miss && miss < stream->misses + stream->miss_count;
	     miss++) {
		uint64_t size = miss->last - miss->first + 1;
		uint64_t absent = ranges_fill(&stream->seen, miss->first, miss->last);
		int64_t count = absent == size || !miss->count ? miss->count
				: miss->count == (int64_t)size ? (int64_t)absent
							       : -1;

		if (!absent)
			continue;
		loss_add(loss, text_of(loss_kind_names[miss->kind]), count);
		if (miss->uncounted && count >= 0)
			loss_add(loss, text_of(loss_kind_names[miss->kind]), -1);
		stream->lost_by_lines += count < 0 ? 0 : (uint64_t)count;
	}
	if (stream->lost_by_end > stream->lost_by_lines)
		loss->unplaced += stream->lost_by_end - stream->lost_by_lines;
}

/* One kind of fault: the words for the first stream that has it, and how many have it. */
struct fault {
	char *words;
	uint32_t streams;
};

static void fault_add(struct fault *fault, const struct stream *stream, char *words)
{
	if (!fault->streams++)
		fault->words = memory_format("%s %s", stream->label ?: "the stream", words);
	free(words);
}

static void stream_find_holes(struct stream *stream, struct fault *fault)
{
	uint64_t start = stream->joined_late ? stream->seen.lowest : 1, first, count;

	if (!stream->seen.highest || stream->selected)
		return;
	first = ranges_next_hole(&stream->seen, start);
	count = ranges_fill(&stream->seen, start, stream->seen.highest->last);
	if (count)
		fault_add(fault, stream,
			  memory_format("is missing %" PRIu64 " line%s from seq %" PRIu64
					" on (a piece is absent, or a filter took them out)",
					count, count == 1 ? "" : "s", first));
}

char *pieces_describe_faults(struct pieces *pieces, bool *has_holes)
{
	struct fault faults[3] = { 0 }, *failed = &faults[0], *unended = &faults[1], *holes = &faults[2];
	char *sentence = NULL;

	if (pieces->header)
		pieces_settle_header(pieces, NULL);
	for (uint32_t id = 1; id <= pieces->streams.count; id++) {
		const struct stream_entry *entry = table_value(&pieces->streams, id);
		struct stream *stream = entry->stream;

		if (!entry->owns)
			continue;
		stream_settle_losses(stream, &pieces->loss);
		if (stream->failed)
			fault_add(failed, stream, memory_format("ended in an error"));
		if (!stream->ended || (stream->end_seq && stream->end_seq < stream->seen.highest->last))
			fault_add(unended, stream, memory_format("has no end line, so it was cut short"));
		stream_find_holes(stream, holes);
	}
	*has_holes = holes->streams;
	for (size_t i = 0; i < ARRAY_LENGTH(faults); i++) {
		if (faults[i].streams)
			memory_append(&sentence,
				      memory_format("%s%s", sentence ? ", and " : "", faults[i].words));
		if (faults[i].streams > 1)
			memory_append(&sentence,
				      memory_format(" (likewise %" PRIu32 " more)", faults[i].streams - 1));
		free(faults[i].words);
	}
	return sentence;
}

char *pieces_describe(struct pieces *pieces)
{
	bool has_holes;
	char *faults = pieces_describe_faults(pieces, &has_holes), *sentence = loss_describe(&pieces->loss);

	if (faults)
		memory_append(&sentence, memory_format("%s%s", sentence ? ", and " : "", faults));
	free(faults);
	return sentence;
}

void pieces_release(struct pieces *pieces)
{
	if (pieces->header)
		pieces_settle_header(pieces, NULL);
	for (uint32_t id = 1; id <= pieces->streams.count; id++) {
		const struct stream_entry *entry = table_value(&pieces->streams, id);

		if (!entry->owns)
			continue;
		ranges_release(&entry->stream->seen);
		ranges_release(&entry->stream->missed);
		earlier_release(&entry->stream->earlier);
		free(entry->stream->misses);
		free(entry->stream->label);
		free(entry->stream);
	}
	table_release(&pieces->streams);
	table_release(&pieces->recorders);
	overlap_release(&pieces->overlap);
	loss_release(&pieces->loss);
}
