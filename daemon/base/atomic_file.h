/* Files in the state directory that are whole or absent, whenever the host goes down. Calls block, and return
 * a negative errno. */
#pragma once

#include <dirent.h>

/* Opens a folder below `parent_fd`, and makes it first if need be. */
int folder_open(int parent_fd, const char *name);

/* The entries whose names end in `suffix`, sorted, hidden ones aside. The caller frees each and the list. */
int folder_list(int folder_fd, const char *suffix, struct dirent ***entries);

/* A file that is being written has a hidden name. `draft_commit` closes it and renames it to `name`; if
 * that fails, it removes the file. */
struct draft {
	int folder_fd, fd;
	char name[32];
};

int draft_open(int folder_fd, struct draft *draft);
int draft_commit(struct draft *draft, const char *name);
void draft_discard(struct draft *draft);

/* Removes the drafts that a dead worker left. */
void folder_sweep(int folder_fd);
