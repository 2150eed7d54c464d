/* A tracepoint's `fields`, `names` and `cut`. */
#include "stream/encode/encode_internal.h"

#include "decode/tracepoint/plan.h"
#include "stream/encode/digits.h"

static inline uint64_t load_u64(const unsigned char *at)
{
	uint64_t value;

	memcpy(&value, at, sizeof(value));
	return value;
}

static inline uint32_t load_u32(const unsigned char *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return value;
}

static inline char *write_element(char *at, const struct field *field, uint64_t value)
{
	if (field->form == FORM_POINTERS || field->form == FORM_POINTER)
		return digits_address(at, value);
	return field->is_signed ? digits_signed(at, (int64_t)value) : digits_unsigned(at, value);
}

static void write_array(struct json *json, const struct field *field, struct bytes bytes)
{
	char *first = json->at;

	for (size_t done = 0; done + field->width <= bytes.size && json_room(json, 1 + DIGITS_ROOM);
	     done += field->width) {
		*json->at = ',';
		json->at = write_element(json->at + 1, field, field_load(field, bytes.data + done));
	}
	json_enclose(json, first, "[]");
}

/* What the rest of the line must say about a field. */
enum flaw {
	FLAW_NOT_UTF8 = 1,
	FLAW_CUT = 2,
	FLAW_UNFINISHED = 4,
};

static unsigned int write_words(struct json *json, struct bytes words)
{
	char *first = json->at;
	struct bytes word;
	bool valid = true;

	while (words_next(&words, &word)) {
		json_literal(json, ",");
		valid &= json_string(json, word.data, word.size);
	}
	json_enclose(json, first, "[]");
	return valid ? 0 : FLAW_NOT_UTF8;
}

/* For all but the integers that are always shown. Returns the field's flaws. */
static __attribute__((noinline)) unsigned int write_other(struct encoder *encoder, struct json *json,
							  const struct step *step, struct bytes raw)
{
	struct text scratch = text_in(encoder->scratch, sizeof(encoder->scratch));
	const struct field *field = step->field;
	unsigned int flaws = 0;
	struct bytes bytes;
	uint64_t value;

	if (field->guarded && field_is_withheld(field, raw))
		return 0;
	if (field->form == FORM_INTEGER || field->form == FORM_POINTER) {
		if (!field_read_integer(field, raw, &value))
			return field->is_result ? FLAW_UNFINISHED : 0;
		phrase_write(json, step->key.text, step->key.size);
		if (json_room(json, DIGITS_ROOM))
			json->at = write_element(json->at, field, value);
	} else if (field->info.kind == VALUE_ARRAY) {
		if (!field_locate(field, raw, &bytes))
			return 0;
		phrase_write(json, step->key.text, step->key.size);
		if (field->form == FORM_WORDS)
			flaws = write_words(json, bytes);
		else
			write_array(json, field, bytes);
	} else if (field_read_string(field, raw, &scratch, &bytes)) {
		phrase_write(json, step->key.text, step->key.size);
		flaws = json_string(json, bytes.data, bytes.size) ? 0 : FLAW_NOT_UTF8;
	}
	return flaws | (field->cutting && field_is_cut(field, raw) ? FLAW_CUT : 0);
}

static inline char *write_integer(char *at, const struct step *step, const unsigned char *value)
{
	switch (step->kind) {
	case STEP_U64:
		return digits_unsigned(at, load_u64(value));
	case STEP_S64:
		return digits_signed(at, (int64_t)load_u64(value));
	case STEP_U32:
		return digits_unsigned(at, load_u32(value));
	case STEP_S32:
		return digits_signed(at, (int32_t)load_u32(value));
	case STEP_POINTER:
		return digits_address(at, field_load(step->field, value));
	default:
		return digits_signed(at, (int64_t)field_load(step->field, value));
	}
}

/* Returns the name's flaws. */
static unsigned int write_fresh_name(struct encoder *encoder, struct json *json,
				     const struct event_text *text, size_t index, const struct sample *sample)
{
	const struct step *step = &text->steps[index];
	struct bytes name;

	if (!plan_read_name(text->event->plan, index, sample->raw, sample_is_narrow(sample), encoder->scratch,
			    &name))
		return 0;
	phrase_write(json, step->key.text, step->key.size);
	return (json_string(json, name.data, name.size) ? 0 : FLAW_NOT_UTF8) |
	       (step->field->naming == NAMING_DESCRIPTOR && field_is_cut(step->field, sample->raw) ? FLAW_CUT
												   : 0);
}

/* A few values make up most of a stream, and naming one may mean a walk through a long table. */
static unsigned int write_name(struct encoder *encoder, struct json *json, const struct event_text *text,
			       size_t index, const struct sample *sample)
{
	const struct step *step = &text->steps[index];
	const char *start = json->at;
	struct name_text *cached;
	uint64_t value;

	if (step->field->name_needs_others || step->end > sample->raw.size || sample_is_narrow(sample))
		return write_fresh_name(encoder, json, text, index, sample);
	if (!step->field->is_present)
		value = field_load(step->field, sample->raw.data + step->offset);
	else if (!field_read_integer(step->field, sample->raw, &value))
		return 0;
	if (step->field->naming == NAMING_ERRNO && (int64_t)value >= 0)
		return 0;
	cached = &encoder->names[hash_index(value + (uintptr_t)step, NAME_TEXT_BITS)];
	if (cached->step == step && cached->value == value) {
		phrase_write(json, cached->text, cached->size);
		return 0;
	}
	write_fresh_name(encoder, json, text, index, sample);
	if (!json->full && (size_t)(json->at - start) <= sizeof(cached->text)) {
		cached->step = step;
		cached->value = value;
		cached->size = (size_t)(json->at - start);
		memcpy(cached->text, start, cached->size);
	}
	return 0;
}

static __attribute__((noinline)) unsigned int write_names(struct encoder *encoder, struct json *json,
							  const struct event_text *text,
							  const struct sample *sample)
{
	char *before = json->at, *first;
	unsigned int flaws = 0;

	json_literal(json, ",\"names\":");
	first = json->at;
	for (size_t i = 0; i < text->named_count && !json->full; i++)
		flaws |= write_name(encoder, json, text, text->named[i], sample);
	if (json->at == first)
		json->at = before;
	else
		json_enclose(json, first, "{}");
	return flaws;
}

static __attribute__((noinline)) void write_cut(struct json *json, const struct event_text *text,
						struct bytes raw)
{
	char *first;

	json_literal(json, ",\"cut\":");
	first = json->at;
	for (const struct step *step = text->steps; step < text->steps + text->step_count; step++) {
		if (!field_is_cut(step->field, raw))
			continue;
		json_literal(json, ",\"");
		if (step->field->naming == NAMING_DESCRIPTOR)
			json_literal(json, "names.");
		/* The key lies between ," and a colon. */
		json_raw(json, step->key.text + 2, step->key.size - 3);
	}
	json_enclose(json, first, "[]");
}

bool encode_fields(struct encoder *encoder, struct json *json, const struct event_text *text,
		   const struct sample *sample)
{
	const struct bytes raw = sample->raw;
	const struct step *step = text->steps, *last = step + text->step_count;
	const char *end = json->end;
	unsigned int flaws = 0;
	char *first, *at;

	json_literal(json, ",\"fields\":");
	/* `at` is a local copy, since the compiler must assume that each store of text changes `json->at`. */
	for (at = first = json->at; step < last; step++) {
		if (step->kind == STEP_OTHER) {
			json->at = at;
			flaws |= write_other(encoder, json, step, raw);
			at = json->at;
			if (json->full)
				return true;
		} else if (step->key.size + PHRASE_BLOCK + DIGITS_ROOM > (size_t)(end - at)) {
			json->full = true;
			return true;
		} else if (step->end <= raw.size) {
			at = write_integer(phrase_copy(at, step->key.text, step->key.size), step,
					   raw.data + step->offset);
		}
	}
	json->at = at;
	json_enclose(json, first, "{}");
	if (text->named_count)
		flaws |= write_names(encoder, json, text, sample);
	if (flaws & FLAW_CUT)
		write_cut(json, text, raw);
	if (flaws & FLAW_UNFINISHED)
		json_literal(json, ",\"unfinished\":true");
	return !(flaws & FLAW_NOT_UTF8);
}

static void originals_add_words(struct originals *originals, const struct field *field, struct bytes words)
{
	struct bytes word;

	for (size_t i = 0; words_next(&words, &word); i++) {
		char key[64] = "";
		struct text text = text_in(key, sizeof(key) - 1);

		text_string(&text, field->info.name);
		text_string(&text, "[");
		text_number(&text, i, 10, 1);
		text_string(&text, "]");
		originals_add(originals, "fields.", key, word);
	}
}

void originals_add_fields(struct originals *originals, const struct event_text *text, struct bytes raw)
{
	char buffer[PLAN_TEXT_MAX];

	for (size_t i = 0; i < text->step_count && !originals->json->full; i++) {
		const struct field *field = text->steps[i].field;
		struct text scratch = text_in(buffer, sizeof(buffer));
		struct bytes string;

		if (field->form == FORM_WORDS && field_locate(field, raw, &string))
			originals_add_words(originals, field, string);
		else if ((field->form == FORM_TEXT || field->form == FORM_ANY_ADDRESS) &&
			 !field_is_withheld(field, raw) && field_read_string(field, raw, &scratch, &string))
			originals_add(originals, "fields.", field->info.name, string);
		else if (field->naming == NAMING_DESCRIPTOR &&
			 plan_read_name(text->event->plan, i, raw, false, buffer, &string))
			originals_add(originals, "names.", field->info.name, string);
	}
}
