/* Tells a mistyped field or event from one that merely matched nothing, by what the lines have. */
#pragma once

#include "client/lib/read/picker.h"

/* It is for one thread at a time. */
struct vocabulary;

/* `picks` is complete. It and the globs of -e, of which there may be none, outlive the vocabulary. */
struct vocabulary *vocabulary_new(const struct picks *picks, const char *const *globs, size_t glob_count);
void vocabulary_free(struct vocabulary *vocabulary);

/* Takes note of the picker's line. Give it all lines, also those that are not selected. */
void vocabulary_learn(struct vocabulary *vocabulary, struct picker *picker);
void vocabulary_learn_event(struct vocabulary *vocabulary, struct text event);
/* Takes the picks below `end` for met, because somebody else has checked them. */
void vocabulary_trust(struct vocabulary *vocabulary, unsigned end);
void vocabulary_merge(struct vocabulary *vocabulary, const struct vocabulary *other);

/* Whether every value and glob has been met. Learning then costs nothing. */
bool vocabulary_is_settled(const struct vocabulary *vocabulary);
/* Fails with ERROR_PARAMS and a suggestion for the first that has not, unless there were no events at all. */
int vocabulary_check(const struct vocabulary *vocabulary, struct error *error);
