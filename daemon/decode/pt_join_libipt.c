#include "decode/pt_join.h"

#include <intel-pt.h>
#include <stdlib.h>
#include <string.h>

#define PSB_PLUS_MAX 256
/* How many bytes must agree, not counting PADs and PSBs, which are the same everywhere. */
#define EVIDENCE_MIN 12
#define EVIDENCE_WITH_HINT_MIN 4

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

/* How much an overlap of `size` bytes says, up to EVIDENCE_MIN. What may be padding counts where it agrees.
 */
static size_t evidence(struct bytes older, size_t sure, struct bytes newer, size_t size)
{
	size_t count = 0;

	for (size_t at = sure; at < older.size && size < newer.size && older.data[at] == newer.data[size];
	     at++)
		size++;
	for (size_t i = 0; i < size && count < EVIDENCE_MIN; i++)
		count += newer.data[i] && newer.data[i] != psb[0] && newer.data[i] != psb[1];
	return count;
}

/* The longest end of `text` that `pattern` begins with, by Knuth, Morris and Pratt. `borders[n]` then gives
 * the next shorter one after n. */
static size_t longest_overlap(struct bytes text, struct bytes pattern, uint32_t *borders)
{
	size_t length = 0;

	for (size_t i = 1; i < pattern.size; i++) {
		while (length && pattern.data[i] != pattern.data[length])
			length = borders[length];
		length += pattern.data[i] == pattern.data[length];
		borders[i + 1] = (uint32_t)length;
	}
	length = 0;
	for (size_t i = 0; i < text.size; i++) {
		while (length && (length == pattern.size || text.data[i] != pattern.data[length]))
			length = borders[length];
		length += text.data[i] == pattern.data[length];
	}
	return length;
}

/* A loop writes the same bytes again and again, so agreement alone proves little. An overlap is believed
 * where it holds a PSB, which comes at any point of a loop, and no shorter one does; or where it occurs
 * nowhere else. */
static struct pt_overlap join_by_content(struct bytes older, size_t sure, struct bytes newer)
{
	const struct bytes text = { older.data, sure },
			   pattern = { newer.data, newer.size < sure ? newer.size : sure };
	const size_t sync = pt_find_sync(newer, 0);
	const size_t with_sync = sync == PT_NOT_FOUND ? SIZE_MAX : sync + sizeof(psb);
	uint32_t *borders =
		pattern.size && pattern.size < UINT32_MAX ? calloc(pattern.size + 1, sizeof(*borders)) : NULL;
	size_t longest, shorter;

	if (!borders)
		return (struct pt_overlap){ 0, true };
	longest = longest_overlap(text, pattern, borders);
	shorter = borders[longest];
	free(borders);
	if (evidence(older, sure, newer, longest) < EVIDENCE_MIN)
		return (struct pt_overlap){ 0, true };
	if (longest >= with_sync)
		return (struct pt_overlap){
			longest, shorter >= with_sync && evidence(older, sure, newer, shorter) >= EVIDENCE_MIN
		};
	if (find(text, 0, newer.data, longest) == sure - longest &&
	    find(newer, 1, newer.data, longest) == PT_NOT_FOUND)
		return (struct pt_overlap){ longest, false };
	return (struct pt_overlap){ 0, true };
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
	    evidence(older, sure, newer, sure - hint) >= EVIDENCE_WITH_HINT_MIN)
		return (struct pt_overlap){ sure - hint, false };
	overlap = join_by_content(older, sure, newer);
	if (overlap.gap && anchor.time)
		overlap.fresh = first_sync_after(newer, anchor.time);
	return overlap;
}
