#include "stream/encode/stack.h"

#include "stream/encode/encode_internal.h"

#include <string.h>

_Static_assert(FRAME_MEMO_BLOCK % PHRASE_BLOCK == 0, "a memo is copied in whole blocks");

/* A caller without a `dso` is in no known mapping, so its `ip` may be a word of the program's data that
 * the unwinder took for an address. */
static bool ip_is_secret(const struct frame *frame, bool leaf)
{
	return frame->ip >> 63 || (!leaf && !frame->dso);
}

/* Returns false if the file's name was not UTF-8. */
static bool encode_position(struct json *json, const struct source_place *place)
{
	bool valid = !place->file || json_member(json, "file", json_string, place->file, strlen(place->file));

	if (place->file && place->line)
		json_member(json, "line", json_unsigned, place->line);
	return valid;
}

static void originals_add_name(struct originals *originals, const char *key, const char *name)
{
	if (name)
		originals_add(originals, "", key, (struct bytes){ (const void *)name, strlen(name) });
}

static void encode_inlined(struct json *json, const struct source_place *place)
{
	const char *symbol = place->symbol ?: "[unknown]";
	struct originals originals = { json };
	bool valid;

	json_literal(json, "{\"symbol\":");
	valid = json_string(json, symbol, strlen(symbol));
	if (!encode_position(json, place) || !valid) {
		originals_add_name(&originals, "symbol", symbol);
		originals_add_name(&originals, "file", place->file);
	}
	originals_close(&originals);
	json_literal(json, "}");
}

static bool encode_source(struct json *json, const struct frame_source *source)
{
	bool valid = encode_position(json, &source->places[source->inlined_count]);

	for (uint32_t i = 0; i < source->inlined_count; i++) {
		if (i)
			json_literal(json, ",");
		else
			json_literal(json, ",\"inlined\":[");
		encode_inlined(json, &source->places[i]);
	}
	if (source->inlined_count)
		json_literal(json, "]");
	return valid;
}

static void encode_frame(struct json *json, const struct frame *frame, bool leaf, bool hides_kernel)
{
	struct originals originals = { json };
	bool valid = true;

	json_literal(json, "{\"ip\":");
	json_address(json, hides_kernel && ip_is_secret(frame, leaf) ? 0 : frame->ip);
	if (frame->symbol)
		valid = json_member(json, "symbol", json_string, frame->symbol, frame->symbol_size);
	if (frame->symbol && leaf)
		json_member(json, "symbol_offset", json_unsigned, frame->symbol_offset);
	if (frame->dso)
		valid &= json_member(json, "dso", json_string, frame->dso, frame->dso_size);
	if (frame->has_offset && (leaf || !frame->symbol))
		json_member(json, "offset", json_unsigned, frame->offset);
	if (frame->source && !encode_source(json, frame->source))
		originals_add_name(&originals, "file",
				   frame->source->places[frame->source->inlined_count].file);
	if (!valid)
		originals_add_frame(&originals, "", frame);
	originals_close(&originals);
	json_literal(json, "}");
}

static void encode_and_remember(struct json *json, const struct frame *frame, bool leaf, bool hides_kernel)
{
	struct frame_memo *memo = frame->memo;
	const char *start = json->at;

	if (!leaf)
		json_literal(json, ",");
	encode_frame(json, frame, leaf, hides_kernel);
	if (!memo || json->full || (size_t)(json->at - start) > memo->capacity)
		return;
	*memo = (struct frame_memo){ frame->serial,  frame->ip, (uint32_t)(json->at - start),
				     memo->capacity, leaf,	memo->text };
	memcpy(memo->text, start, memo->size);
}

void encode_stack(struct json *json, const struct stack *stack, bool hides_kernel)
{
	json_literal(json, ",\"stack\":[");
	for (size_t i = 0; i < stack->count; i++) {
		const struct frame *frame = &stack->frames[i];
		const struct frame_memo *memo = frame->memo;

		if (memo && memo->serial == frame->serial && memo->ip == frame->ip && memo->leaf == !i)
			phrase_write(json, memo->text, memo->size);
		else
			encode_and_remember(json, frame, !i, hides_kernel);
	}
	json_literal(json, "]");
	if (stack->truncated)
		json_literal(json, ",\"stack_truncated\":true");
}
