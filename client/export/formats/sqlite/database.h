/* The database under the SQLite export: its schema, and fast appends to its tables.
 *
 * The first failure is kept and later calls do nothing, so a caller checks once per line. */
#pragma once

#include "client/lib/read/json_scan.h"
#include "proto/error.h"

#include <sqlite3.h>

/* In `PRAGMA user_version`. It goes up when a table or view changes in a way that could break a query. */
#define DATABASE_VERSION 1
/* In one insert. */
#define DATABASE_CELLS_MAX 24

enum database_table {
	TABLE_SELECTED_EVENTS,
	TABLE_MACHINES,
	TABLE_THREADS,
	TABLE_COMMS,
	TABLE_COMM_THREADS,
	TABLE_DSOS,
	TABLE_SYMBOLS,
	TABLE_BRANCH_TYPES,
	TABLE_SAMPLES,
	TABLE_CALL_PATHS,
	TABLE_CALLS,
	TABLE_CONTEXT_SWITCHES,
	TABLE_SESSIONS,
	TABLE_SAMPLE_DETAILS,
	TABLE_FIELD_NAMES,
	TABLE_FIELDS,
	TABLE_EVENT_VIEWS,
	TABLE_LOSSES,
	TABLE_INCOMPLETE,
	TABLE_SPANS,
	TABLE_COUNTERS,
	TABLE_METRICS,
	TABLE_RECORDS,
	TABLE_COUNT,
};

struct table_schema {
	const char *name;
	const char *columns; /* in parentheses, as in CREATE TABLE */
	const char *values;  /* a row of an INSERT, where it is not simply a parameter for each column */
};

extern const struct table_schema schema_tables[TABLE_COUNT];
/* SQL to run when the tables are empty, and when they are full. */
extern const char schema_begin[], schema_finish[];

/* A zeroed cell is NULL. */
struct cell {
	int type; /* 0, SQLITE_INTEGER, SQLITE_FLOAT or SQLITE_TEXT */
	union {
		int64_t integer;
		double real;
		struct text text;
	};
};

/* Beyond 2^63 it comes out negative, as perf stores a kernel's addresses. */
static inline struct cell cell_integer(uint64_t value)
{
	return (struct cell){ SQLITE_INTEGER, .integer = (int64_t)value };
}

static inline struct cell cell_text(struct text text)
{
	return (struct cell){ text.at ? SQLITE_TEXT : 0, .text = text };
}

/* A JSON value as SQLite's own. An integer stays exact: past 2^63 it is text. So are arrays and objects. */
struct cell cell_token(const struct token *token);

struct database {
	sqlite3 *handle;
	sqlite3_stmt *inserts[TABLE_COUNT];
	struct cell bound[TABLE_COUNT][DATABASE_CELLS_MAX];
	char *failure;
};

void database_open(struct database *database, const char *path);
/* The format is sqlite3_mprintf's: %w inside double quotes for a name. */
void database_run(struct database *database, const char *format, ...);
/* The caller finalizes the statement, and passes the results of using it to `database_note`. */
void database_prepare(struct database *database, const char *sql, sqlite3_stmt **statement);
void database_note(struct database *database, int result);
void database_insert_cells(struct database *database, enum database_table table, const struct cell *cells,
			   size_t count);
#define database_insert(database, table, ...)                                                                \
	database_insert_cells(database, table, (const struct cell[]){ __VA_ARGS__ },                         \
			      sizeof((const struct cell[]){ __VA_ARGS__ }) / sizeof(struct cell))
void database_finish(struct database *database);
/* `name` is the file's, for the message. */
int database_check(const struct database *database, const char *name, struct error *error);
void database_close(struct database *database);
