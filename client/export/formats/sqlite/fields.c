#include "client/export/formats/sqlite/fields.h"

#include <stdlib.h>

/* Keeps the search in `names` and `cut` short, whatever a line holds. */
#define SEARCH_MAX FIELDS_PER_VIEW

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
		if (++searched == SEARCH_MAX)
			break;
	}
	return (struct cell){ 0 };
}

/* The list has the field itself, or its symbolic form as "names.KEY". */
static bool is_listed(const struct token *list, struct text key)
{
	const size_t prefix = strlen("names.");
	size_t searched = 0;

	token_for_each(item, list)
	{
		struct text text = item->text;

		if (text.size > prefix && !memcmp(text.at, "names.", prefix))
			text = (struct text){ text.at + prefix, text.size - prefix };
		if (text_equal(text, key))
			return true;
		if (++searched == SEARCH_MAX)
			break;
	}
	return false;
}

void fields_add(struct fields *fields, struct database *database, const struct line *line, uint64_t sample,
		uint32_t event)
{
	const struct token *cut = token_member(line->root, "cut");
	struct event_columns *list;

	fields->events.value_size = sizeof(struct event_columns);
	fields->columns.value_size = sizeof(struct column);
	list = table_value(&fields->events, table_add(&fields->events, &event, sizeof(event), NULL));
	token_for_each(field, line->fields)
	{
		uint32_t id = fields_column(fields, database, list, event, field->key);
		struct column *column = table_value(&fields->columns, id);
		struct cell value = cell_token(field), symbolic = symbolic_form(line->names, field->key);

		column->has_number |= value.type && value.type != SQLITE_TEXT && field->type != TOKEN_STRING;
		column->has_text |= value.type == SQLITE_TEXT;
		column->has_symbolic |= symbolic.type != 0;
		database_insert(database, TABLE_FIELDS, cell_integer(sample), cell_integer(id), value,
				symbolic, cell_integer(is_listed(cut, field->key)));
	}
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

static void view_create(const struct fields *fields, struct database *database, uint32_t index,
			uint32_t event, const char *name)
{
	sqlite3_str *builder = sqlite3_str_new(NULL);
	char *sql;

	sqlite3_str_appendf(builder,
			    "CREATE VIEW \"%w\" AS SELECT x.id AS sample_id, x.time AS sample_time,"
			    " x.cpu AS sample_cpu, t.pid AS sample_pid, t.tid AS sample_tid,"
			    " c.comm AS sample_comm, d.unit AS sample_unit",
			    name);
	view_append_columns(fields, builder,
			    ((struct event_columns *)table_value(&fields->events, index))->first);
	sqlite3_str_appendf(builder,
			    " FROM samples x LEFT JOIN threads t ON t.id = x.thread_id"
			    " LEFT JOIN comms c ON c.id = x.comm_id LEFT JOIN sample_details d ON d.id = x.id"
			    " WHERE x.evsel_id = %u AND x.id > 0",
			    event);
	/* Without memory this is NULL, and the schema then fails to load. */
	sql = sqlite3_str_finish(builder);
	database_run(database, "INSERT INTO sqlite_master VALUES ('view', %Q, %Q, 0, %Q)", name, name, sql);
	database_insert(database, TABLE_EVENT_VIEWS, cell_integer(event), cell_text(text_of(name)));
	sqlite3_free(sql);
}

/* CREATE VIEW scans the whole schema, which for thousands of events would take longer than all else. So the
 * views are written into it as rows, and loading it once at the end checks them. */
void fields_create_views(const struct fields *fields, struct database *database, const struct table *events)
{
	struct table taken = { 0 };

	database_run(database, "PRAGMA writable_schema = ON");
	for (uint32_t i = 1; i <= fields->events.count; i++) {
		uint32_t event = *(const uint32_t *)(const void *)table_key(&fields->events, i).at;
		char *name = view_name(&taken, event ? table_key(events, event) : text_of(""), event);

		view_create(fields, database, i, event, name);
		free(name);
	}
	database_run(database, "PRAGMA writable_schema = RESET; SELECT 1 FROM samples LIMIT 0");
	table_release(&taken);
}

void fields_release(struct fields *fields)
{
	table_release(&fields->names);
	table_release(&fields->columns);
	table_release(&fields->events);
}
