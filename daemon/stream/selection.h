/* Which of a session's lines a subscriber wants, told from their text. It serves lines that come from a disk,
 * and the choice by time; the backlog knows each line's event without reading it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct selection {
	char **globs; /* of events, and its own; none selects all */
	size_t glob_count;
	int64_t since; /* the wall clock, or MOMENT_MIN */
};

/* Copies the glob. Returns 0 or -ENOMEM. */
int selection_add(struct selection *selection, const char *glob);
void selection_release(struct selection *selection);

bool selection_glob_takes(const char *glob, const char *event);
bool selection_takes_event(const struct selection *selection, const char *event);

/* Moves the selected ones of some whole lines to the front, and returns their size. */
size_t selection_apply(const struct selection *selection, char *lines, size_t size);

/* Clocks step, so lines from before `since` may come anywhere. These two give the size of the run of whole
 * lines at the front that are too old, or recent enough; one of them is not 0. A line without a time, such as
 * `lost`, is too old only if the next line with one is. */
size_t lines_too_old(const char *lines, size_t size, int64_t since);
size_t lines_recent(const char *lines, size_t size, int64_t since);
