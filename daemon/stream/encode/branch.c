#include "stream/encode/branch.h"

#include "proto/stream/branch.h"
#include "stream/encode/encode_internal.h"

#include <stdlib.h>

#define END_TEXT_BITS 13
#define KIND_TEXTS 61

struct end_text {
	uint64_t address;
	struct branch_place place;
	uint16_t size; /* 0 while unused */
	bool is_from;
	char text[11 * PHRASE_BLOCK];
};

struct kind_text {
	uint16_t flags, size;
	char text[3 * PHRASE_BLOCK];
};

struct branch_texts {
	struct end_text ends[1U << END_TEXT_BITS];
	struct kind_text kinds[KIND_TEXTS];
};

static void write_key(struct json *json, const char *end, const char *rest)
{
	json_literal(json, ",\"");
	json_raw(json, end, strlen(end));
	json_raw(json, rest, strlen(rest));
	json_literal(json, "\":");
}

/* Returns false where a name is not UTF-8. */
static bool write_new_end(const struct encoder *encoder, struct json *json, const struct branch_line *line,
			  const char *end, uint64_t address)
{
	const struct frame *frame = address ? line->locate(line->locator, address) : NULL;
	bool valid = true;

	write_key(json, end, "");
	json_address(json, address_shown(encoder, address));
	if (frame && frame->symbol) {
		write_key(json, end, "_symbol");
		valid = json_string(json, frame->symbol, frame->symbol_size);
		write_key(json, end, "_symbol_offset");
		json_unsigned(json, frame->symbol_offset);
	}
	if (frame && frame->dso) {
		write_key(json, end, "_dso");
		valid &= json_string(json, frame->dso, frame->dso_size);
	}
	if (frame && frame->has_offset) {
		write_key(json, end, "_offset");
		json_unsigned(json, frame->offset);
	}
	return valid;
}

static bool write_end(const struct encoder *encoder, struct json *json, const struct branch_line *line,
		      bool is_from)
{
	const uint64_t address = is_from ? line->branch.from : line->branch.to;
	const struct branch_place *place = is_from ? &line->from : &line->to;
	struct end_text *text =
		&encoder->branch_texts->ends[hash_index(2 * address + is_from, END_TEXT_BITS)];
	const char *start = json->at;

	if (text->size && text->address == address && text->is_from == is_from &&
	    text->place.file == place->file && text->place.offset == place->offset) {
		phrase_write(json, text->text, text->size);
		return true;
	}
	if (!write_new_end(encoder, json, line, is_from ? "from" : "to", address))
		return false;
	if (place->file && !json->full && (size_t)(json->at - start) <= sizeof(text->text)) {
		text->address = address;
		text->place = *place;
		text->is_from = is_from;
		text->size = (uint16_t)(json->at - start);
		memcpy(text->text, start, text->size);
	}
	return true;
}

static void write_kind(struct branch_texts *texts, struct json *json, uint16_t flags)
{
	struct kind_text *text = &texts->kinds[flags % KIND_TEXTS];

	if (text->flags != flags || !text->size) {
		struct json kept = { text->text, text->text + sizeof(text->text) };
		char name[BRANCH_KIND_BYTES];

		json_member(&kept, "kind", json_text, branch_kind_name(flags, name) ? name : "unknown");
		json_member(&kept, "flags", json_bare, flags);
		text->flags = flags;
		text->size = (uint16_t)(kept.at - text->text);
	}
	phrase_write(json, text->text, text->size);
}

void encode_branch(struct encoder *encoder, struct json *json, const struct branch_line *line)
{
	struct originals originals = { json };
	bool valid;

	if (!encoder->branch_texts)
		encoder->branch_texts = calloc(1, sizeof(*encoder->branch_texts));
	if (!encoder->branch_texts) {
		json->full = true;
		return;
	}
	if (line->ts)
		encode_time(encoder, json, line->ts);
	json_member(json, "event", json_text, line->event->name);
	if (line->cpu >= 0)
		json_member(json, "cpu", json_signed, line->cpu);
	valid = encode_task_members(encoder, json, line->pid, line->tid, &line->context);
	if (line->context.late)
		json_literal(json, ",\"late\":true");
	write_kind(encoder->branch_texts, json, line->branch.flags);
	if (line->branch.in_tx)
		json_literal(json, ",\"in_tx\":true");
	if (line->branch.size)
		json_member(json, "size", json_bare, line->branch.size);
	valid &= write_end(encoder, json, line, true);
	valid &= write_end(encoder, json, line, false);
	if (valid)
		return;
	originals_add_task(&originals, &line->context);
	if (line->branch.from)
		originals_add_frame(&originals, "from_", line->locate(line->locator, line->branch.from));
	if (line->branch.to)
		originals_add_frame(&originals, "to_", line->locate(line->locator, line->branch.to));
	originals_close(&originals);
}
