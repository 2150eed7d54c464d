#include "client/export/formats/sqlite/paths.h"

#define PATHS_RECENT_MAX 65536
#define KEY_SIZE 3

static void paths_forget(struct paths *paths, struct database *database)
{
	if (!paths->forgotten) {
		database_run(database,
			     "CREATE INDEX call_paths_idx ON call_paths (parent_id, symbol_id, ip)");
		database_prepare(database,
				 "SELECT id FROM call_paths WHERE parent_id = ? AND symbol_id = ? AND ip = ?",
				 &paths->select);
	}
	paths->forgotten = PATH_ROOT + paths->count;
	table_release(&paths->recent);
}

static uint64_t paths_select(struct paths *paths, struct database *database, const uint64_t key[KEY_SIZE])
{
	uint64_t id;

	for (int i = 0; i < KEY_SIZE; i++)
		sqlite3_bind_int64(paths->select, i + 1, (int64_t)key[i]);
	id = sqlite3_step(paths->select) == SQLITE_ROW ? (uint64_t)sqlite3_column_int64(paths->select, 0) : 0;
	database_note(database, sqlite3_reset(paths->select));
	return id;
}

uint64_t paths_add(struct paths *paths, struct database *database, uint64_t parent, uint32_t symbol,
		   uint64_t ip)
{
	uint64_t key[KEY_SIZE] = { parent, symbol, ip }, *id;

	if (paths->recent.count == PATHS_RECENT_MAX)
		paths_forget(paths, database);
	paths->recent.value_size = sizeof(*id);
	id = table_value(&paths->recent, table_add(&paths->recent, key, sizeof(key), NULL));
	/* A path that was added since `recent` was last emptied has all its children in memory, so only an
	 * older parent needs a look-up. */
	if (!*id && parent <= paths->forgotten && paths->select)
		*id = paths_select(paths, database, key);
	if (!*id) {
		*id = PATH_ROOT + ++paths->count;
		database_insert(database, TABLE_CALL_PATHS, cell_integer(*id), cell_integer(parent),
				cell_integer(symbol), cell_integer(ip));
	}
	return *id;
}

void paths_release(struct paths *paths)
{
	sqlite3_finalize(paths->select);
	table_release(&paths->recent);
}
