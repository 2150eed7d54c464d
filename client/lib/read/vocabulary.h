/* Tells a mistyped field, event or name, or a comparison of the wrong types, from one that merely matched
 * nothing. It goes by what the lines have. */
#pragma once

#include "client/lib/read/where.h"

/* It is for one thread at a time. */
struct vocabulary;

/* `picks` is complete. It, `where`, which may be NULL, and the globs of -e outlive the vocabulary. */
struct vocabulary *vocabulary_new(const struct picks *picks, const struct where *where,
				  const char *const *globs, size_t glob_count);
void vocabulary_free(struct vocabulary *vocabulary);

/* Takes note of the picker's line. Give it all lines, also those that are not selected. */
void vocabulary_learn(struct vocabulary *vocabulary, struct picker *picker);
/* Takes the picks below `end`, which are the condition's, and its names for met, because somebody else has
 * checked them. */
void vocabulary_trust(struct vocabulary *vocabulary, unsigned end);
void vocabulary_merge(struct vocabulary *vocabulary, const struct vocabulary *other);

/* Whether every value, name, comparison and glob has been met. Learning then costs nothing. */
bool vocabulary_is_settled(const struct vocabulary *vocabulary);
/* Fails with ERROR_PARAMS and a suggestion for the first that has not, as far as the lines can tell. */
int vocabulary_check(const struct vocabulary *vocabulary, struct error *error);
/* Fails likewise for what is only worth a remark, because other lines might have shown it to be right: a name
 * or the types of a comparison, and a field if no line came. TCP_FIN_WAIT2 may be just as absent from lines
 * with TCP_FIN_WAIT1 as a slip of the finger is. */
int vocabulary_remark(const struct vocabulary *vocabulary, struct error *error);
