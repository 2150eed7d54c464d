#include "client/lib/read/picker.h"

#include "client/lib/read/byte_masks.h"
#include "client/lib/read/times.h"

#include <endian.h>
#include <stdlib.h>

#define KEY_BUCKET_BITS 10
#define EVENT_NAME_BYTES 128

/* The object that a key is in. */
enum scope {
	SCOPE_NONE, /* one that nothing is picked from */
	SCOPE_LINE,
	SCOPE_FIELDS,
	SCOPE_NAMES,
	SCOPE_LABELS,
	SCOPE_COUNT,
};

static const char *const scope_keys[] = {
	[SCOPE_FIELDS] = "fields", [SCOPE_NAMES] = "names", [SCOPE_LABELS] = "labels"
};

/* Keys are numbered from 1. Number 0 is in no line. */
struct wanted_key {
	struct text name;
	/* The last eight bytes of its opening quote and its name, and which of them there are. */
	uint64_t ending, ending_mask;
	enum scope opens;
	unsigned next; /* in its bucket */
};

/* A field that a term may stand for. */
struct candidate {
	unsigned field, name;
};

struct pick {
	const struct term *term;
	bool is_plain; /* it is the line's `key`, and nothing else */
	unsigned key, label;
	struct candidate *candidates;
	size_t candidate_count, candidate_capacity;
};

struct picks {
	struct pick *items;
	size_t count, capacity;
	struct wanted_key *keys;
	size_t key_count, key_capacity;
	unsigned fields_key;
	uint16_t buckets[SCOPE_COUNT][1 << KEY_BUCKET_BITS];
};

/* Where the current line has a key. */
struct found {
	uint64_t line; /* the rest is stale unless this is the picker's `number` */
	const char *at;
	const struct token *token; /* NULL until the value is asked for */
	struct token skimmed;
};

struct joined {
	char *bytes;
	size_t capacity;
};

struct picker {
	const struct picks *picks;
	struct text line;
	uint64_t number;
	bool met_damage;
	struct found *found;
	struct joined *joined; /* for each pick */
	size_t pick_count;
	struct scanner scanner;
	struct time_reader times;
};

/* By a key's last two bytes, since skimming meets a key at its end. */
static inline unsigned bucket_of(const char *last_two)
{
	uint16_t bytes;

	memcpy(&bytes, last_two, sizeof(bytes));
	return bytes * 0x9e3779b1U >> (32 - KEY_BUCKET_BITS);
}

static unsigned bucket_of_name(struct text name)
{
	return name.size > 1 ? bucket_of(name.at + name.size - 2)
	       : name.size   ? bucket_of((char[]){ '"', name.at[0] })
			     : 0;
}

static struct wanted_key key_make(struct text name)
{
	struct wanted_key key = { .name = name };

	for (size_t i = 0; i <= name.size; i++) {
		key.ending = key.ending >> 8 | (uint64_t)(unsigned char)(i ? name.at[i - 1] : '"') << 56;
		key.ending_mask = key.ending_mask >> 8 | 0xffULL << 56;
	}
	return key;
}

static unsigned key_find(const struct picks *picks, enum scope scope, struct text name)
{
	unsigned key = picks->buckets[scope][bucket_of_name(name)];

	while (key && !text_equal(picks->keys[key].name, name))
		key = picks->keys[key].next;
	return key;
}

static unsigned key_add(struct picks *picks, enum scope scope, const char *name)
{
	uint16_t *bucket = &picks->buckets[scope][bucket_of_name(text_of(name))];
	unsigned key = key_find(picks, scope, text_of(name));

	if (key)
		return key;
	memory_reserve(picks->keys, picks->key_capacity, picks->key_count + 2);
	picks->keys[++picks->key_count] = key_make(text_of(name));
	picks->keys[picks->key_count].next = *bucket;
	return *bucket = (uint16_t)picks->key_count;
}

static unsigned key_add_nested(struct picks *picks, enum scope scope, const char *name)
{
	unsigned outer = key_add(picks, SCOPE_LINE, scope_keys[scope]);

	picks->keys[outer].opens = scope;
	if (scope == SCOPE_FIELDS)
		picks->fields_key = outer;
	return key_add(picks, scope, name);
}

static unsigned picks_append(struct picks *picks, struct pick pick)
{
	memory_reserve(picks->items, picks->capacity, picks->count + 1);
	picks->items[picks->count] = pick;
	return (unsigned)picks->count++;
}

unsigned picks_add_key(struct picks *picks, const char *key)
{
	return picks_append(picks, (struct pick){ .is_plain = true, .key = key_add(picks, SCOPE_LINE, key) });
}

static void pick_add_candidate(struct picks *picks, struct pick *pick, const char *field)
{
	memory_reserve(pick->candidates, pick->candidate_capacity, pick->candidate_count + 1);
	pick->candidates[pick->candidate_count].field = key_add_nested(picks, SCOPE_FIELDS, field);
	pick->candidates[pick->candidate_count++].name = key_add_nested(picks, SCOPE_NAMES, field);
}

unsigned picks_add(struct picks *picks, const struct term *term)
{
	struct pick pick = { .term = term };
	enum term_kind kind = term->kind;

	if (kind == TERM_OWN || kind == TERM_KEY || kind == TERM_WORD)
		pick.key = key_add(picks, SCOPE_LINE, term->text);
	if (kind == TERM_LABEL || kind == TERM_WORD || kind == TERM_OWN)
		pick.label = key_add_nested(picks, SCOPE_LABELS, term->text);
	if (kind == TERM_WORD || kind == TERM_FIELD || kind == TERM_SYMBOL) {
		pick_add_candidate(picks, &pick, term->text);
		for (const char *const *other = term_other_names(term); other && *other; other++)
			pick_add_candidate(picks, &pick, *other);
	}
	pick.is_plain = kind == TERM_KEY && !term->has_element;
	return picks_append(picks, pick);
}

struct picks *picks_new(void)
{
	struct picks *picks = memory_zeroed(sizeof(*picks));

	picks_add_key(picks, "type");
	picks_add_key(picks, "event");
	picks_add_key(picks, "time");
	return picks;
}

void picks_free(struct picks *picks)
{
	if (!picks)
		return;
	for (size_t i = 0; i < picks->count; i++)
		free(picks->items[i].candidates);
	free(picks->items);
	free(picks->keys);
	free(picks);
}

unsigned picks_count(const struct picks *picks)
{
	return (unsigned)picks->count;
}

const struct term *picks_term(const struct picks *picks, unsigned pick)
{
	return picks->items[pick].term;
}

struct picker *picker_new(const struct picks *picks)
{
	struct picker *picker = memory_zeroed(sizeof(*picker));

	picker->picks = picks;
	picker->number = 1;
	picker->pick_count = picks->count;
	picker->found = memory_zeroed((picks->key_count + 1) * sizeof(*picker->found));
	picker->joined = memory_zeroed(picks->count * sizeof(*picker->joined));
	return picker;
}

void picker_free(struct picker *picker)
{
	if (!picker)
		return;
	for (size_t i = 0; i < picker->pick_count; i++)
		free(picker->joined[i].bytes);
	scanner_release(&picker->scanner);
	free(picker->joined);
	free(picker->found);
	free(picker);
}

/* The state of skimming one line. */
struct skim {
	const char *start;
	const char *closed;	 /* behind the brace that ends the line's object */
	const char *nested_at;	 /* where the value of the last key that opens a scope begins */
	const uint16_t *buckets; /* of the scope that it is in */
	enum scope nested;
	unsigned depth;
};

static inline bool skim_key_is(const struct skim *skim, const char *quote, const struct wanted_key *key)
{
	size_t before = (size_t)(quote - skim->start);
	uint64_t word;

	memcpy(&word, before < sizeof(word) ? skim->start : quote - sizeof(word), sizeof(word));
	word = le64toh(word) << (before < sizeof(word) ? 8 * (sizeof(word) - before) : 0);
	if ((word & key->ending_mask) != key->ending)
		return false;
	return key->name.size < sizeof(word) ||
	       (before > key->name.size && *(quote - key->name.size - 1) == '"' &&
		memcmp(quote - key->name.size, key->name.at, key->name.size) == 0);
}

static inline void skim_key(struct picker *picker, struct skim *skim, const char *colon)
{
	const struct picks *picks = picker->picks;

	for (unsigned key = skim->buckets[bucket_of(colon - 3)]; __builtin_expect(key != 0, 0);
	     key = picks->keys[key].next) {
		struct found *found = &picker->found[key];

		if (!skim_key_is(skim, colon - 1, &picks->keys[key]))
			continue;
		found->line = picker->number;
		found->at = colon + 1;
		found->token = NULL;
		if (picks->keys[key].opens) {
			skim->nested = picks->keys[key].opens;
			skim->nested_at = colon + 1;
		}
		return;
	}
}

static inline bool skim_bracket(const struct picks *picks, struct skim *skim, const char *at)
{
	if (*at == ' ' || skim->closed)
		return false;
	if ((*at | 0x20) == '}')
		skim->closed = --skim->depth ? NULL : at + 1;
	else if (++skim->depth == 2 && (at != skim->nested_at || *at == '['))
		skim->nested = SCOPE_NONE;
	skim->buckets = picks->buckets[skim->depth == 1	  ? SCOPE_LINE
				       : skim->depth == 2 ? skim->nested
							  : SCOPE_NONE];
	return true;
}

/* Without backslashes each quote opens or closes a string, and without spaces each key touches its colon.
 * Returns the newline of such a line, and NULL for any other. */
__attribute__((always_inline)) static inline const char *
line_skim(struct picker *picker, const char *start, const char *end,
	  struct byte_masks (*masks_of)(const char *))
{
	struct skim skim = { .start = start, .buckets = picker->picks->buckets[SCOPE_NONE] };
	uint64_t in_string = 0;

	if (end - start < (ptrdiff_t)sizeof(uint64_t) || start[0] != '{' || start[1] != '"')
		return NULL;
	for (const char *at = start;; at += MASK_BYTES) {
		char tail[MASK_BYTES];
		struct byte_masks masks;
		uint64_t strings, marks;

		if (end - at < MASK_BYTES)
			memcpy(memset(tail, 0, sizeof(tail)), at, (size_t)(end - at));
		masks = masks_of(end - at < MASK_BYTES ? tail : at);
		strings = mask_between_quotes(masks.quotes) ^ in_string;
		in_string = -(strings >> 63);
		marks = masks.marks & ~strings & (masks.unusual - 1) & ~masks.unusual;
		for (; marks; marks &= marks - 1) {
			const char *mark = at + __builtin_ctzll(marks);

			if (__builtin_expect(*mark == ':', 1))
				skim_key(picker, &skim, mark);
			else if (!skim_bracket(picker->picks, &skim, mark))
				return NULL;
		}
		if (masks.unusual) {
			at += __builtin_ctzll(masks.unusual);
			if (at != skim.closed)
				return NULL;
			at += *at == '\r';
			return *at == '\n' ? at : NULL;
		}
	}
}

#ifdef WIDE_VECTORS
WIDE_VECTORS static const char *line_skim_wide(struct picker *picker, const char *start, const char *end)
{
	return line_skim(picker, start, end, byte_masks_of_wide);
}
#endif

static const char *picker_skim(struct picker *picker, const char *start, const char *end)
{
#ifdef WIDE_VECTORS
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
		return line_skim_wide(picker, start, end);
#endif
	return line_skim(picker, start, end, byte_masks_of);
}

static enum scope picker_note(struct picker *picker, enum scope scope, const struct token *member)
{
	unsigned key = key_find(picker->picks, scope, member->key);

	if (!key)
		return SCOPE_NONE;
	picker->found[key].line = picker->number;
	picker->found[key].token = member;
	return member->type == TOKEN_OBJECT ? picker->picks->keys[key].opens : SCOPE_NONE;
}

static bool picker_parse(struct picker *picker)
{
	const struct token *root =
		scanner_run(&picker->scanner, (struct text){ picker->line.at, picker->line.size - 1 });

	picker->number++;
	if (!root || root->type != TOKEN_OBJECT)
		return false;
	token_for_each(member, root)
	{
		enum scope scope = picker_note(picker, SCOPE_LINE, member);

		if (scope)
			token_for_each(inner, member) picker_note(picker, scope, inner);
	}
	return true;
}

bool picker_next(struct picker *picker, struct text *lines)
{
	const char *start = lines->at, *end = start + lines->size, *newline;
	bool skimmed;

	picker->number++;
	newline = picker_skim(picker, start, end);
	skimmed = newline;
	if (!skimmed)
		newline = memchr(start, '\n', lines->size);
	picker->line = (struct text){ start, (size_t)(newline + 1 - start) };
	*lines = (struct text){ newline + 1, (size_t)(end - newline - 1) };
	return skimmed || picker_parse(picker);
}

struct text picker_line(const struct picker *picker)
{
	return picker->line;
}

/* Takes strings and integers, which nearly all values are. */
static bool value_skim(const char *at, const char *line_end, struct token *token)
{
	const char *digits = at + (*at == '-'), *end = digits;

	if (*at == '"') {
		end = memchr(at + 1, '"', (size_t)(line_end - at - 1));
		*token = (struct token){ .text = { at + 1, (size_t)(end - at - 1) },
					 .type = TOKEN_STRING,
					 .span = 1 };
		end++;
	} else {
		while (*end >= '0' && *end <= '9')
			end++;
		if (end == digits || (*digits == '0' && end > digits + 1))
			return false;
		*token = (struct token){ .text = { at, (size_t)(end - at) },
					 .type = TOKEN_INTEGER,
					 .span = 1 };
	}
	return *end == ',' || *end == '}';
}

static inline bool key_is_there(const struct picker *picker, unsigned key)
{
	return picker->found[key].line == picker->number;
}

static bool key_read(struct picker *picker, unsigned key)
{
	struct found *found = &picker->found[key];

	if (value_skim(found->at, picker->line.at + picker->line.size, &found->skimmed)) {
		found->token = &found->skimmed;
		return true;
	}
	if (picker_parse(picker) && key_is_there(picker, key))
		return true;
	picker->met_damage = true;
	return false;
}

static inline const struct token *key_value(struct picker *picker, unsigned key)
{
	const struct found *found = &picker->found[key];

	if (!key_is_there(picker, key) || (!found->token && !key_read(picker, key)))
		return NULL;
	return found->token && found->token->type != TOKEN_NULL ? found->token : NULL;
}

static bool candidate_fits_event(struct picker *picker, const struct pick *pick,
				 const struct candidate *candidate)
{
	struct text event = token_string(key_value(picker, picker->picks->items[PICK_EVENT].key));
	char name[EVENT_NAME_BYTES];

	if (!event.size || event.size >= sizeof(name))
		return false;
	*(char *)mempcpy(name, event.at, event.size) = '\0';
	return term_means_field(pick->term, name, picker->picks->keys[candidate->field].name.at);
}

static inline bool line_is(struct picker *picker, const char *type)
{
	return text_is(token_string(key_value(picker, picker->picks->items[PICK_TYPE].key)), type);
}

/* A metric is of no task. Its `comm` is a label, and its own `unit` says "seconds". */
static inline unsigned own_key(struct picker *picker, const struct pick *pick)
{
	return line_is(picker, "metric") ? pick->label : pick->key;
}

/* The keys that hold a pick's value and its name in this line. */
static struct candidate pick_locate(struct picker *picker, const struct pick *pick)
{
	if (pick->term && pick->term->kind == TERM_OWN)
		return (struct candidate){ .field = own_key(picker, pick) };
	for (size_t i = 0; i < pick->candidate_count; i++)
		if (key_is_there(picker, pick->candidates[i].field) &&
		    (i == 0 || candidate_fits_event(picker, pick, &pick->candidates[i])))
			return pick->candidates[i];
	if (pick->candidate_count && key_is_there(picker, picker->picks->fields_key))
		return (struct candidate){ 0 };
	return (struct candidate){ .field = key_is_there(picker, pick->key) ? pick->key : pick->label };
}

static const struct token *array_element(const struct token *array, uint32_t index)
{
	if (!array || array->type != TOKEN_ARRAY)
		return NULL;
	token_for_each(member, array) if (!index--) return member->type == TOKEN_NULL ? NULL : member;
	return NULL;
}

const struct token *picker_value(struct picker *picker, unsigned pick)
{
	static const struct token one = { .text = { "1", 1 }, .type = TOKEN_INTEGER, .span = 1 };
	const struct pick *wanted = &picker->picks->items[pick];
	const struct token *value;
	struct candidate keys;

	if (wanted->is_plain)
		return key_value(picker, wanted->key);
	if (wanted->term->kind == TERM_OWN && !wanted->term->has_element &&
	    (value = key_value(picker, own_key(picker, wanted))))
		return value;
	keys = pick_locate(picker, wanted);
	if (wanted->term->has_element)
		return array_element(key_value(picker, keys.field), wanted->term->element);
	value = wanted->term->kind == TERM_SYMBOL ? key_value(picker, keys.name) : NULL;
	value = value ?: key_value(picker, keys.field);
	if (!value && wanted->term->kind == TERM_OWN && strcmp(wanted->term->text, "period") == 0 &&
	    line_is(picker, "sample"))
		return &one;
	return value;
}

bool picker_has(struct picker *picker, unsigned pick)
{
	return key_is_there(picker, pick_locate(picker, &picker->picks->items[pick]).field);
}

struct text picker_name(struct picker *picker, unsigned pick)
{
	const struct pick *wanted = &picker->picks->items[pick];

	if (wanted->is_plain || wanted->term->has_element)
		return (struct text){ 0 };
	return token_string(key_value(picker, pick_locate(picker, wanted).name));
}

bool picker_integer(struct picker *picker, unsigned pick, __int128_t *number)
{
	const struct token *value = picker_value(picker, pick);
	uint64_t bits;

	if (!token_integer(value, &bits))
		return false;
	*number = value->text.at[0] == '-' ? -(__int128_t)-bits : bits;
	return true;
}

struct text picker_text(struct picker *picker, unsigned pick)
{
	const struct token *value = picker_value(picker, pick);
	struct joined *joined = &picker->joined[pick];
	char *end;

	if (!value || value->type == TOKEN_OBJECT)
		return (struct text){ 0 };
	if (value->type != TOKEN_ARRAY)
		return value->text;
	memory_reserve(joined->bytes, joined->capacity, value->text.size);
	end = joined->bytes;
	token_for_each(member, value)
	{
		if (member->type != TOKEN_STRING)
			return (struct text){ 0 };
		if (member > value + 1)
			*end++ = ' ';
		end = mempcpy(end, member->text.at, member->text.size);
	}
	return (struct text){ joined->bytes, (size_t)(end - joined->bytes) };
}

bool picker_time(struct picker *picker, int64_t *time)
{
	return time_read(&picker->times, token_string(picker_value(picker, PICK_TIME)), time);
}

bool picker_met_damage(struct picker *picker)
{
	bool met = picker->met_damage;

	picker->met_damage = false;
	return met;
}
