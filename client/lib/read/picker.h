/* Picks a few values out of stream lines, several times faster than a parser would.
 *
 *	picks = picks_new();
 *	comm = picks_add(picks, &term);		// for each value, before the first picker
 *	picker = picker_new(picks);		// one for each thread
 *	while (picker_next(picker, &lines))
 *		value = picker_value(picker, comm);
 *
 * It reads every JSON object rightly. A line as the daemon writes it is only skimmed: its quotes and brackets
 * must pair up, and a value is looked at when it is asked for. Any other line goes through json_scan.h.
 * Running out of memory ends the program, as in containers.h. */
#pragma once

#include "client/lib/read/json_scan.h"
#include "proto/condition/clause.h"

/* The values that are wanted. Threads may share it once nothing more is added. */
struct picks;
struct picker;

/* Every `struct picks` begins with these keys of the line. */
enum {
	PICK_TYPE,
	PICK_EVENT,
	PICK_TIME,
};

struct picks *picks_new(void);
void picks_free(struct picks *picks);

/* Returns the number by which to ask for the value. The term outlives `picks`. It is no constant, and has no
 * side. Its meaning is that of proto/condition/clause.h. */
unsigned picks_add(struct picks *picks, const struct term *term);
/* The same for a key of the line itself, which may well be absent from all lines. */
unsigned picks_add_key(struct picks *picks, const char *key);
unsigned picks_count(const struct picks *picks);
/* NULL for what `picks_add_key` added. */
const struct term *picks_term(const struct picks *picks, unsigned pick);

struct picker *picker_new(const struct picks *picks);
void picker_free(struct picker *picker);

/* Takes the first line off `lines`, each of which ends in a newline. False if that is no JSON object. All
 * that the picker returns lasts until the next call. */
bool picker_next(struct picker *picker, struct text *lines);
/* With its newline. */
struct text picker_line(const struct picker *picker);

/* NULL where the line lacks the value, or has null. A string's `text` is unescaped, and that of anything else
 * is its JSON. For names.X it is the field's name, or else
 * the field. */
const struct token *picker_value(struct picker *picker, unsigned pick);
/* The field's entry in `names`, or absent. */
struct text picker_name(struct picker *picker, unsigned pick);
/* False unless the value is an integer, also as a decimal or hex string. */
bool picker_integer(struct picker *picker, unsigned pick, __int128_t *number);
/* The value as text, without regard to `names`. An array of strings is joined by spaces. Absent for other
 * arrays and for objects. */
struct text picker_text(struct picker *picker, unsigned pick);
/* The line's `time`, in nanoseconds since 1970. */
bool picker_time(struct picker *picker, int64_t *time);

static inline struct text picker_type(struct picker *picker)
{
	return token_string(picker_value(picker, PICK_TYPE));
}

/* Whether the line has the key, whatever its value is. */
bool picker_has(struct picker *picker, unsigned pick);
/* Whether a value that was asked for since the last call was malformed, and so came out as absent. */
bool picker_met_damage(struct picker *picker);
