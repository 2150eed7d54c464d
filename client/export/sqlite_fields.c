#include "client/export/sqlite_fields.h"

#include <stdlib.h>

/* Keeps the search for a symbolic form short, whatever a line holds. */
#define SYMBOLIC_SEARCH_MAX FIELDS_PER_VIEW

struct column_key {
	uint32_t event, name;
};

struct column {
	uint32_t next; /* of the same event */
	bool has_number, has_text, has_symbolic;
};

struct event_columns {
	uint32_t first, last;
};

static uint32_t fields_column(struct fields *fields, struct database *database, struct event_columns *list,
			      uint32_t event, struct text name)
{
	struct column_key key = { event, table_add_text(&fields->names, name, NULL) };
	bool added;
	uint32_t id = table_add(&fields->columns, &key, sizeof(key), &added);

	if (!added)
		return id;
	database_insert(database, TABLE_FIELD_NAMES, cell_integer(id), cell_integer(event), cell_text(name));
	if (list->last)
		((struct column *)table_value(&fields->columns, list->last))->next = id;
	else
		list->first = id;
	list->last = id;
	return id;
}

static struct cell symbolic_form(const struct token *names, struct text key)
{
	size_t searched = 0;

	token_for_each(name, names)
	{
		if (text_equal(name->key, key))
			return cell_text(name->text);
		if (++searched == SYMBOLIC_SEARCH_MAX)
			break;
	}
	return (struct cell){ 0 };
}

int fields_add(struct fields *fields, struct database *database, const struct line *line, uint64_t sample,
	       uint32_t event, struct error *error)
{
	struct event_columns *list;

	fields->events.value_size = sizeof(struct event_columns);
	fields->columns.value_size = sizeof(struct column);
	list = table_value(&fields->events, table_add(&fields->events, &event, sizeof(event), NULL));
	if (fields->events.count > FIELDS_EVENTS_MAX)
		return error_set(error, ERROR_LIMIT,
				 "a database holds the fields of at most %d events; choose some with -e",
				 FIELDS_EVENTS_MAX);
	token_for_each(field, line->fields)
	{
		uint32_t id = fields_column(fields, database, list, event, field->key);
		struct column *column = table_value(&fields->columns, id);
		struct cell value = cell_token(field), symbolic = symbolic_form(line->names, field->key);

		column->has_number |= value.type && value.type != SQLITE_TEXT && field->type != TOKEN_STRING;
		column->has_text |= value.type == SQLITE_TEXT;
		column->has_symbolic |= symbolic.type != 0;
		database_insert(database, TABLE_FIELDS, cell_integer(sample), cell_integer(id), value,
				symbolic);
	}
	return 0;
}

static void view_append_columns(const struct fields *fields, sqlite3_str *sql, uint32_t id)
{
	static const char select[] =
		", (SELECT %s FROM fields WHERE sample_id = x.id AND field_id = %u) AS \"%w%s\"";

	for (int count = 0; id && count < FIELDS_PER_VIEW; count++) {
		const struct column *column = table_value(&fields->columns, id);
		const struct column_key *key = (const void *)table_key(&fields->columns, id).at;
		const char *name = table_key(&fields->names, key->name).at;
		/* The cast gives a text of many digits, which was stored as a number, its type back. */
		const char *value = column->has_text && !column->has_number ? "CAST(value AS TEXT)" : "value";

		sqlite3_str_appendf(sql, select, value, id, name, "");
		if (column->has_symbolic)
			sqlite3_str_appendf(sql, select, "symbolic", id, name, "_name");
		id = column->next;
	}
}

/* A view has its event's name, unless SQLite would take that for something else's. The caller frees it. */
static char *view_name(struct table *taken, struct text name, uint32_t event)
{
	char *folded = memory_format("%s", name.at);
	bool usable;

	for (char *at = folded; *at; at++)
		*at = *at >= 'A' && *at <= 'Z' ? (char)(*at | 0x20) : *at;
	table_add_text(taken, text_of(folded), &usable);
	/* Every name of the schema is of these letters alone, as are those that SQLite reserves. */
	usable &= folded[strspn(folded, "abcdefghijklmnopqrstuvwxyz0123456789_")] &&
		  strncmp(folded, "sqlite_", 7) != 0;
	free(folded);
	return usable ? memory_format("%s", name.at) : memory_format("event_%u", event);
}

void fields_create_views(const struct fields *fields, struct database *database, const struct table *events)
{
	struct table taken = { 0 };

	for (uint32_t i = 1; i <= fields->events.count; i++) {
		uint32_t event = *(const uint32_t *)(const void *)table_key(&fields->events, i).at;
		char *name = view_name(&taken, event ? table_key(events, event) : text_of(""), event),
		     *columns;
		sqlite3_str *sql = sqlite3_str_new(NULL);

		view_append_columns(fields, sql,
				    ((struct event_columns *)table_value(&fields->events, i))->first);
		if (sqlite3_str_errcode(sql) != SQLITE_OK && !database->failure)
			database->failure = memory_format("out of memory");
		columns = sqlite3_str_finish(sql);
		database_run(
			database,
			"CREATE VIEW \"%w\" AS SELECT x.id AS sample_id, x.time AS sample_time,"
			" x.cpu AS sample_cpu, t.pid AS sample_pid, t.tid AS sample_tid, c.comm AS sample_comm,"
			" d.unit AS sample_unit%s FROM samples x LEFT JOIN threads t ON t.id = x.thread_id"
			" LEFT JOIN comms c ON c.id = x.comm_id LEFT JOIN sample_details d ON d.id = x.id"
			" WHERE x.evsel_id = %u AND x.id > 0",
			name, columns ?: "", event);
		database_insert(database, TABLE_EVENT_VIEWS, cell_integer(event), cell_text(text_of(name)));
		sqlite3_free(columns);
		free(name);
	}
	table_release(&taken);
}

void fields_release(struct fields *fields)
{
	table_release(&fields->names);
	table_release(&fields->columns);
	table_release(&fields->events);
}
