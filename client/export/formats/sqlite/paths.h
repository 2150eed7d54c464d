/* Gives each distinct call path one row of `call_paths`.
 *
 * A long trace can keep finding new paths. So memory holds only the recent ones, and the others are looked up
 * in the database. */
#pragma once

#include "client/export/formats/sqlite/database.h"

#define PATH_ROOT 1

/* Zeroed, it knows only the root. */
struct paths {
	struct table recent;
	uint64_t count;	    /* without the root */
	uint64_t forgotten; /* the last id that was given before `recent` was emptied */
	sqlite3_stmt *select;
};

uint64_t paths_add(struct paths *paths, struct database *database, uint64_t parent, uint32_t symbol,
		   uint64_t ip);
void paths_release(struct paths *paths);
