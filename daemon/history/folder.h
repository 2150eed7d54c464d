/* Where a history lies: the folder history/NAME of the data directory, with its numbered files.
 *
 * Calls block, any thread may make them, and they return a negative errno. Only the file with the highest
 * number grows, and the oldest may vanish at any time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As in "0000000007-20261231T165333Z.jsonl.zst". The number gives the order, since clocks step. */
struct history_file_name {
	uint64_t number; /* from 1 */
	char text[56];
};

struct history_file_name history_file_name(uint64_t number, int64_t wall);

/* Returns a descriptor. No session's name leads out of the folder "history". */
int history_folder_open(int state_fd, const char *session, bool create);

/* The files from number `first` on, oldest first. The caller frees `*names`. */
int history_folder_list(int folder_fd, uint64_t first, struct history_file_name **names, size_t *count);

/* Waits until the files from number `first` on are on the disk, with their names. */
int history_folder_sync(int state_fd, const char *session, uint64_t first);

/* Removes the files, oldest first, then the settings, and then the folder unless it holds anything else. */
int history_folder_remove(int state_fd, const char *session);

/* Calls `found` with the session's name of each history. */
void history_folders_visit(int state_fd, void (*found)(void *context, const char *session), void *context);
