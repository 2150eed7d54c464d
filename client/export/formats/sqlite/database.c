#include "client/export/formats/sqlite/database.h"

#include <stdarg.h>
#include <stdlib.h>

/* A stream writes larger integers as decimal strings. */
#define JSON_INTEGER_MAX ((1ULL << 53) - 1)

struct cell cell_token(const struct token *token)
{
	uint64_t value;
	bool negative;

	if (!token || token->type == TOKEN_NULL)
		return (struct cell){ 0 };
	if (token->type == TOKEN_TRUE || token->type == TOKEN_FALSE)
		return cell_integer(token->type == TOKEN_TRUE);
	if (token->type == TOKEN_REAL)
		return (struct cell){ SQLITE_FLOAT, .real = strtod(token->text.at, NULL) };
	if (!token_integer(token, &value))
		return cell_text(token->text);
	negative = token->text.at[0] == '-';
	if (token->type == TOKEN_STRING &&
	    (token->text.at[negative] == '0' || (negative ? -value : value) <= JSON_INTEGER_MAX))
		return cell_text(token->text);
	return negative || value <= INT64_MAX ? cell_integer(value) : cell_text(token->text);
}

void database_note(struct database *database, int result)
{
	int cause = 0;

	if (result == SQLITE_OK || result == SQLITE_DONE || database->failure)
		return;
	if (result == SQLITE_IOERR)
		sqlite3_file_control(database->handle, NULL, SQLITE_FCNTL_LAST_ERRNO, &cause);
	database->failure = memory_format("%s", cause ? strerror(cause) : sqlite3_errmsg(database->handle));
}

void database_run(struct database *database, const char *format, ...)
{
	va_list arguments;
	char *sql;

	if (database->failure)
		return;
	va_start(arguments, format);
	sql = sqlite3_vmprintf(format, arguments);
	va_end(arguments);
	database_note(database, sql ? sqlite3_exec(database->handle, sql, NULL, NULL, NULL) : SQLITE_NOMEM);
	sqlite3_free(sql);
}

void database_open(struct database *database, const char *path)
{
	/* With this in front, a name that begins with "file:" is not taken for a URI. */
	char *plain = memory_format("%s%s", *path == '/' ? "" : "./", path);

	sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
	sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
	database_note(database, sqlite3_open_v2(plain, &database->handle, SQLITE_OPEN_READWRITE, NULL));
	free(plain);
	/* The file gets its name only when it is whole and synced, so it needs no journal. */
	database_run(database,
		     "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
		     "PRAGMA locking_mode = EXCLUSIVE; PRAGMA user_version = %d; BEGIN",
		     DATABASE_VERSION);
	for (size_t i = 0; i < TABLE_COUNT; i++)
		database_run(database, "CREATE TABLE %s %s", schema_tables[i].name, schema_tables[i].columns);
	database_run(database, "%s", schema_begin);
}

void database_prepare(struct database *database, const char *sql, sqlite3_stmt **statement)
{
	database_note(database,
		      sql ? sqlite3_prepare_v2(database->handle, sql, -1, statement, NULL) : SQLITE_NOMEM);
}

static void insert_prepare(struct database *database, enum database_table table, size_t count)
{
	const struct table_schema *schema = &schema_tables[table];
	sqlite3_str *builder = sqlite3_str_new(database->handle);
	char *sql;

	/* A JSON object may have a key twice, and then the last one counts. */
	sqlite3_str_appendf(builder, "INSERT OR %s INTO %s VALUES (%s",
			    table == TABLE_FIELDS ? "REPLACE" : "FAIL", schema->name, schema->values ?: "?");
	for (size_t i = 1; !schema->values && i < count; i++)
		sqlite3_str_appendall(builder, ", ?");
	sqlite3_str_appendall(builder, ")");
	sql = sqlite3_str_finish(builder);
	database_prepare(database, sql, &database->inserts[table]);
	sqlite3_free(sql);
}

void database_insert_cells(struct database *database, enum database_table table, const struct cell *cells,
			   size_t count)
{
	sqlite3_stmt *insert;

	if (!database->failure && !database->inserts[table])
		insert_prepare(database, table, count);
	if (database->failure)
		return;
	insert = database->inserts[table];
	for (int i = 0; i < (int)count; i++) {
		const struct cell *cell = &cells[i];
		struct cell *bound = &database->bound[table][i];

		/* A parameter keeps its value, and most columns are the same as in the row before. */
		if (cell->type == SQLITE_INTEGER && bound->type == SQLITE_INTEGER &&
		    cell->integer == bound->integer)
			continue;
		*bound = *cell;
		if (cell->type == SQLITE_INTEGER)
			sqlite3_bind_int64(insert, i + 1, cell->integer);
		else if (cell->type == SQLITE_TEXT)
			sqlite3_bind_text(insert, i + 1, cell->text.at, (int)cell->text.size, SQLITE_STATIC);
		else if (cell->type == SQLITE_FLOAT)
			sqlite3_bind_double(insert, i + 1, cell->real);
		else
			sqlite3_bind_null(insert, i + 1);
	}
	database_note(database, sqlite3_step(insert));
	sqlite3_reset(insert);
}

void database_finish(struct database *database)
{
	database_run(database, "%s COMMIT", schema_finish);
}

int database_check(const struct database *database, const char *name, struct error *error)
{
	return database->failure
		       ? error_set(error, ERROR_SYSTEM, "cannot write %s: %s", name, database->failure)
		       : 0;
}

void database_close(struct database *database)
{
	for (size_t i = 0; i < TABLE_COUNT; i++)
		sqlite3_finalize(database->inserts[i]);
	sqlite3_close(database->handle);
	free(database->failure);
}
