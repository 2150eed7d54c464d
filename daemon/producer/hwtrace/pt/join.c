#include "producer/hwtrace/pt/join.h"

#include <intel-pt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PSB_PLUS_MAX 256
/* How many bytes must agree, not counting PADs and PSBs, which are the same everywhere. */
#define EVIDENCE_WITH_HINT 4
#define EVIDENCE_WITHOUT_SYNC 12
#define EVIDENCE_WITH_SYNC 32 /* the packets after a PSB are much the same too */

static const unsigned char psb[PT_PSB_BYTES] = { 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82,
						 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82 };

static size_t find(struct bytes haystack, size_t from, const unsigned char *needle, size_t size)
{
	const unsigned char *found =
		from < haystack.size ? memmem(haystack.data + from, haystack.size - from, needle, size)
				     : NULL;

	return found ? (size_t)(found - haystack.data) : PT_NOT_FOUND;
}

size_t pt_find_sync(struct bytes trace, size_t from)
{
	size_t sync = find(trace, from, psb, sizeof(psb));

	/* The packet before it may end in the same two bytes. The one after it cannot begin with them. */
	while (sync != PT_NOT_FOUND && sync + sizeof(psb) + 2 <= trace.size &&
	       !memcmp(trace.data + sync + sizeof(psb), psb, 2))
		sync += 2;
	return sync;
}

/* `*end` receives where the TSC packet ends. */
static uint64_t read_sync_time(struct bytes trace, size_t sync, size_t *end)
{
	uint8_t *begin = (uint8_t *)trace.data + sync;
	struct pt_config config = { sizeof(config), begin,
				    begin + (trace.size - sync < PSB_PLUS_MAX ? trace.size - sync
									      : PSB_PLUS_MAX) };
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	struct pt_packet packet = { .type = ppt_invalid };
	int status = pt_pkt_sync_set(decoder, 0);
	uint64_t offset = 0;

	while (status >= 0 && packet.type != ppt_tsc && packet.type != ppt_psbend)
		status = pt_pkt_next(decoder, &packet, sizeof(packet));
	pt_pkt_get_offset(decoder, &offset);
	pt_pkt_free_decoder(decoder);
	*end = sync + offset;
	return status >= 0 && packet.type == ppt_tsc ? packet.payload.tsc.tsc : 0;
}

uint64_t pt_sync_time(struct bytes trace, size_t sync)
{
	size_t end;

	return read_sync_time(trace, sync, &end);
}

/* A PSB and its time, which together occur once in a whole trace. */
struct anchor {
	size_t start, end;
	uint64_t time;
};

static struct anchor last_anchor(struct bytes trace)
{
	size_t syncs[2] = { PT_NOT_FOUND, PT_NOT_FOUND };
	struct anchor anchor = { 0 };

	for (size_t sync = pt_find_sync(trace, 0); sync != PT_NOT_FOUND;
	     sync = pt_find_sync(trace, sync + sizeof(psb))) {
		syncs[1] = syncs[0];
		syncs[0] = sync;
	}
	/* The buffer may end between the last one and its time. */
	for (size_t i = 0; i < 2 && !anchor.time && syncs[i] != PT_NOT_FOUND; i++) {
		anchor.start = syncs[i];
		anchor.time = read_sync_time(trace, anchor.start, &anchor.end);
	}
	return anchor;
}

/* Nothing before the first PSB that is later than `time` can be new. */
static size_t first_sync_after(struct bytes trace, uint64_t time)
{
	size_t sync = pt_find_sync(trace, 0);

	while (sync != PT_NOT_FOUND) {
		uint64_t own = pt_sync_time(trace, sync);

		if (!own || own > time)
			return sync;
		sync = pt_find_sync(trace, sync + sizeof(psb));
	}
	return trace.size;
}

/* How many bytes of an overlap of `size` bytes count as evidence, up to EVIDENCE_WITH_SYNC. Bytes that may be
 * padding count if they match. */
static size_t evidence(struct bytes older, size_t sure, struct bytes newer, size_t size)
{
	size_t count = 0;

	for (size_t at = sure; at < older.size && size < newer.size && older.data[at] == newer.data[size];
	     at++)
		size++;
	for (size_t i = 0; i < size && count < EVIDENCE_WITH_SYNC; i++)
		count += newer.data[i] && newer.data[i] != psb[0] && newer.data[i] != psb[1];
	return count;
}

struct matches {
	size_t longest, second; /* the longest ends of the text that the pattern begins with */
	size_t by_chance;	/* the most of the pattern's beginning that occurs anywhere else in either */
};

/* By Knuth, Morris and Pratt. Finds nothing for lack of memory. */
static struct matches find_matches(struct bytes text, struct bytes pattern)
{
	uint32_t *borders =
		pattern.size && pattern.size < UINT32_MAX ? calloc(pattern.size + 1, sizeof(*borders)) : NULL;
	struct matches matches = { 0 };
	size_t length = 0;

	if (!borders)
		return matches;
	for (size_t i = 1; i < pattern.size; i++) {
		while (length && pattern.data[i] != pattern.data[length])
			length = borders[length];
		length += pattern.data[i] == pattern.data[length];
		borders[i + 1] = (uint32_t)length;
		matches.by_chance = MAX(matches.by_chance, length);
	}
	length = 0;
	for (size_t i = 0; i < text.size; i++) {
		for (; length && (length == pattern.size || text.data[i] != pattern.data[length]);
		     length = borders[length])
			matches.by_chance = MAX(matches.by_chance, length);
		length += text.data[i] == pattern.data[length];
	}
	matches.longest = length;
	matches.second = borders[length];
	free(borders);
	return matches;
}

/* A loop writes the same bytes again and again, so matching bytes alone prove little. We trust an overlap in
 * two cases: it holds a PSB (which falls at a random point of a loop) and no shorter overlap does; or it is
 * far longer than any match by chance. An overlap that we do not trust is skipped too, so that no branch is
 * written twice. */
static struct pt_overlap join_by_content(struct bytes older, size_t sure, struct bytes newer)
{
	const struct matches matches = find_matches((struct bytes){ older.data, sure },
						    (struct bytes){ newer.data, MIN(newer.size, sure) });
	const size_t sync = pt_find_sync(newer, 0);
	const size_t with_sync = sync == PT_NOT_FOUND ? SIZE_MAX : sync + sizeof(psb);
	const size_t said = evidence(older, sure, newer, matches.longest);
	bool believed;

	if (matches.longest < with_sync)
		believed = said >= EVIDENCE_WITHOUT_SYNC && matches.longest >= 3 * matches.by_chance;
	else
		believed = said >= EVIDENCE_WITH_SYNC &&
			   (matches.second < with_sync ||
			    evidence(older, sure, newer, matches.second) < EVIDENCE_WITH_SYNC);
	return (struct pt_overlap){ believed || matches.longest > with_sync ? matches.longest : 0,
				    !believed };
}

struct pt_overlap pt_join(struct bytes older, size_t sure, struct bytes newer, uint64_t hint)
{
	const struct bytes text = { older.data, sure };
	const struct anchor anchor = last_anchor(text);
	struct pt_overlap overlap;
	size_t found = PT_NOT_FOUND;

	if (anchor.time)
		found = find(newer, 0, older.data + anchor.start, anchor.end - anchor.start);
	if (found != PT_NOT_FOUND && sure - anchor.start <= newer.size - found &&
	    !memcmp(older.data + anchor.start, newer.data + found, sure - anchor.start))
		return (struct pt_overlap){ found + sure - anchor.start, false };
	/* A writer that does not know its offsets stores the same one each time. */
	if (hint && hint < sure && sure - hint <= newer.size &&
	    !memcmp(older.data + hint, newer.data, sure - hint) &&
	    evidence(older, sure, newer, sure - hint) >= EVIDENCE_WITH_HINT)
		return (struct pt_overlap){ sure - hint, false };
	overlap = join_by_content(older, sure, newer);
	if (overlap.gap && pt_find_sync(text, 0) != PT_NOT_FOUND) {
		/* The newer one may reach further back than the older. */
		found = find(newer, 1, older.data, sure);
		if (found != PT_NOT_FOUND && find(newer, found + 1, older.data, sure) == PT_NOT_FOUND)
			return (struct pt_overlap){ found + sure, false };
	}
	if (overlap.gap && anchor.time)
		overlap.fresh = first_sync_after(newer, anchor.time);
	return overlap;
}
