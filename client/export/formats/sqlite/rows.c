/* Turns lines into rows. Memory holds the distinct names and threads, and nothing per sample. */
#include "client/export/export.h"
#include "client/export/formats/calls.h"
#include "client/export/formats/sqlite/fields.h"
#include "client/export/formats/sqlite/paths.h"

#include <stdlib.h>

#define SWITCH_OUT 1
#define SWITCH_PREEMPT 2

struct thread {
	struct writer *writer;
	uint32_t id, comm; /* 0 while unknown */
	struct text name;
	uint64_t gaps; /* as of its latest branch */
	struct call_stack calls;
};

/* A function and its file, as rows. `symbol` is the file's "unknown" one where the function has no name. */
struct place {
	uint32_t dso, symbol;
};

struct last_place {
	struct place place;
	uint32_t machine;
	struct text dso, symbol;
};

struct writer {
	struct export *export;
	struct database database;
	struct fields fields;
	struct table events, traces, threads, names, dsos, symbols;
	struct paths paths;
	struct last_place last;
	struct thread nobody;
	uint32_t machine, machines, comms;
	uint64_t session, samples, calls, gaps;
	char *key; /* for look-ups by a number and a text */
	size_t key_capacity;
};

static const struct cell null;

static uint32_t writer_intern(struct writer *writer, struct table *table, uint32_t owner, struct text name,
			      bool *added)
{
	memory_reserve(writer->key, writer->key_capacity, sizeof(owner) + name.size);
	memcpy(writer->key, &owner, sizeof(owner));
	memcpy(writer->key + sizeof(owner), name.at, name.size);
	return table_add(table, writer->key, sizeof(owner) + name.size, added);
}

static struct text interned_name(const struct table *table, uint32_t id)
{
	struct text key = table_key(table, id);

	return (struct text){ key.at + sizeof(uint32_t), key.size - sizeof(uint32_t) };
}

static struct place writer_find_place(struct writer *writer, const struct frame *frame)
{
	struct text dso = text_is(frame->dso, "[kernel]") ? text_of("[kernel.kallsyms]") : frame->dso;
	struct text symbol = frame->symbol.size ? frame->symbol : text_of("unknown");
	struct place place = { 0 };
	bool added = false;

	if (dso.size)
		place.dso = writer_intern(writer, &writer->dsos, writer->machine, dso, &added);
	if (added)
		database_insert(&writer->database, TABLE_DSOS, cell_integer(place.dso),
				cell_integer(writer->machine), cell_text(path_basename(dso)), cell_text(dso));
	if (dso.size || frame->symbol.size)
		place.symbol = writer_intern(writer, &writer->symbols, place.dso, symbol, &added);
	if (added)
		database_insert(&writer->database, TABLE_SYMBOLS, cell_integer(place.symbol),
				cell_integer(place.dso), cell_text(symbol));
	return place;
}

/* Most branches begin in the function where the last one ended, and most end there too. */
static struct place writer_place(struct writer *writer, const struct frame *frame)
{
	struct place place = writer->last.place;

	if (place.dso && writer->last.machine == writer->machine &&
	    text_equal(frame->symbol, writer->last.symbol) && text_equal(frame->dso, writer->last.dso))
		return place;
	place = writer_find_place(writer, frame);
	if (place.dso)
		writer->last =
			(struct last_place){ place, writer->machine, interned_name(&writer->dsos, place.dso),
					     interned_name(&writer->symbols, place.symbol) };
	return place;
}

/* As in perf, a path has an address only where it has no function. */
static uint64_t writer_path(struct writer *writer, uint64_t parent, const struct frame *frame,
			    uint32_t symbol)
{
	return paths_add(&writer->paths, &writer->database, parent, symbol,
			 frame && !frame->symbol.size ? frame->ip : 0);
}

static void call_enter(struct call_stack *stack, struct call *call, struct call *parent,
		       const struct call_site *site)
{
	struct writer *writer = ((struct thread *)stack->owner)->writer;
	uint32_t symbol = site ? site->symbol ?: writer_place(writer, site->frame).symbol : 0;

	call->path =
		writer_path(writer, parent ? parent->path : PATH_ROOT, site ? site->frame : NULL, symbol);
}

/* A call is numbered when a row first needs the number, which keeps the rows nearly in the order of ids. */
static void call_leave(struct call_stack *stack, struct call *call, struct call *parent, uint64_t branch_id)
{
	const struct thread *thread = stack->owner;
	struct writer *writer = thread->writer;

	if (!call->id)
		call->id = ++writer->calls;
	if (parent && !parent->id)
		parent->id = ++writer->calls;
	database_insert(&writer->database, TABLE_CALLS, cell_integer(call->id), cell_integer(thread->id),
			cell_integer(thread->comm), cell_integer(call->path), cell_integer(call->time),
			cell_integer(stack->time), cell_integer(stack->branches - call->branches_before),
			cell_integer(call->branch_id), cell_integer(branch_id),
			cell_integer(parent ? parent->path : PATH_ROOT), cell_integer(call->flags),
			cell_integer(parent ? parent->id : 0));
}

static const struct call_sink call_sink = { call_enter, call_leave };

static struct thread *writer_add_thread(struct writer *writer, int64_t pid, int64_t tid, uint32_t process)
{
	int64_t key[] = { writer->machine, pid, tid };
	bool added;
	uint32_t id = table_add(&writer->threads, key, sizeof(key), &added);
	struct thread *thread = table_value(&writer->threads, id);

	if (added) {
		*thread = (struct thread){ writer, id, .calls = { &call_sink, thread } };
		database_insert(&writer->database, TABLE_THREADS, cell_integer(id),
				cell_integer(writer->machine), cell_integer(process ?: id),
				cell_integer((uint64_t)pid), cell_integer((uint64_t)tid));
	}
	return thread;
}

static struct thread *writer_thread(struct writer *writer, int64_t pid, int64_t tid)
{
	struct thread *process;

	if (tid < 0)
		return &writer->nobody;
	process = writer_add_thread(writer, pid, pid < 0 ? tid : pid, 0);
	return tid == pid ? process : writer_add_thread(writer, pid, tid, process->id);
}

/* The line's running task, under the name that it has there. */
static struct thread *writer_task(struct writer *writer, const struct line *line)
{
	struct thread *thread = writer_thread(writer, line->pid, line->tid);

	if (!line->comm.at || (thread->comm && text_equal(thread->name, line->comm)))
		return thread;
	if (line->type == LINE_BRANCH && calls_began_anew(&thread->calls, line))
		calls_flush(&thread->calls);
	thread->comm = ++writer->comms;
	thread->name = table_key(&writer->names, table_add_text(&writer->names, line->comm, NULL));
	database_insert(&writer->database, TABLE_COMMS, cell_integer(thread->comm), cell_text(line->comm),
			cell_integer(thread->id), cell_integer(line->ts));
	database_insert(&writer->database, TABLE_COMM_THREADS, cell_integer(thread->comm),
			cell_integer(thread->id));
	return thread;
}

static uint32_t writer_event(struct writer *writer, struct text name)
{
	bool added = false;
	uint32_t id = name.at ? table_add_text(&writer->events, name, &added) : 0;

	if (added)
		database_insert(&writer->database, TABLE_SELECTED_EVENTS, cell_integer(id), cell_text(name));
	return id;
}

/* Queries written for perf find the branches of "intel_pt//u" under "branches:u". */
static uint32_t writer_branch_event(struct writer *writer, struct text trace)
{
	bool added;
	uint32_t *event = table_value(&writer->traces, table_add_text(&writer->traces, trace, &added));

	if (added) {
		struct text modifiers = path_basename(trace);
		char *name = modifiers.size && modifiers.size < trace.size
				     ? memory_format("branches:%.*s", (int)modifiers.size, modifiers.at)
				     : memory_format("branches");

		*event = writer_event(writer, text_of(name));
		free(name);
	}
	return *event;
}

static struct cell cell_member(const struct line *line, const char *key)
{
	return cell_token(token_member(line->root, key));
}

static struct cell cell_string(const struct line *line, const char *key)
{
	return cell_text(line_string(line, key));
}

static struct cell cell_offset(const struct frame *frame)
{
	return cell_integer(frame->symbol.size ? frame->offset : 0);
}

/* The raw value from the kernel, which a line carries next to its decoded bits. */
static uint64_t bits_of(const struct line *line, const char *key)
{
	uint64_t value;

	return token_integer(token_member(token_member(line->root, key), "value"), &value) ? value : 0;
}

/* The `samples` row of a sample or a branch. Returns its event. */
static uint32_t writer_sample_row(struct writer *writer, const struct line *line, uint64_t path)
{
	const struct frame *frame =
		line->depth && line->type == LINE_SAMPLE ? frame_holder(line->stack) : &line->from;
	struct place from = writer_place(writer, frame), to = writer_place(writer, &line->to);
	struct thread *thread = writer_task(writer, line);
	bool branch = line->type == LINE_BRANCH;
	uint32_t event =
		branch ? writer_branch_event(writer, line->event) : writer_event(writer, line->event);
	uint64_t flags = line->flags | (line->in_tx ? BRANCH_IN_TX : 0);

	writer->samples++;
	database_insert(&writer->database, TABLE_SAMPLES, cell_integer(event), cell_integer(writer->machine),
			cell_integer(thread->id), cell_integer(line->comm.at ? thread->comm : 0),
			cell_integer(from.dso), cell_integer(from.symbol), cell_offset(frame),
			cell_integer(line->from.ip ?: frame->ip), cell_integer(line->ts),
			cell_integer((uint64_t)line->cpu), cell_integer(to.dso), cell_integer(to.symbol),
			cell_offset(&line->to),
			cell_integer(branch ? line->to.ip : (uint64_t)line_integer(line, "addr", 0)),
			cell_integer(line->period ?: 1),
			cell_integer(branch ? 0 : (uint64_t)line_integer(line, "weight", 0)),
			cell_integer(branch ? 0 : bits_of(line, "transaction")),
			cell_integer(branch ? 0 : bits_of(line, "data_src")),
			cell_integer(flags & BRANCH_KIND_FLAGS_MAX & ~BRANCH_IN_TX),
			cell_integer((flags & BRANCH_IN_TX) != 0), cell_integer(path), cell_integer(flags));
	if (!branch)
		return event;
	if (thread->gaps != writer->gaps)
		calls_flush(&thread->calls);
	thread->gaps = writer->gaps;
	calls_add(&thread->calls, line, writer->samples, frame->symbol.size ? from.symbol : 0,
		  line->to.symbol.size ? to.symbol : 0);
	return event;
}

/* The call path of the line's stack, or 0. */
static uint64_t writer_stack_path(struct writer *writer, const struct line *line)
{
	uint64_t path = line->depth ? PATH_ROOT : 0;

	for (size_t i = line->depth; i--;)
		path = writer_path(writer, path, &line->stack[i],
				   writer_place(writer, &line->stack[i]).symbol);
	return path;
}

static void writer_sample(struct writer *writer, const struct line *line)
{
	uint32_t event = writer_sample_row(writer, line, writer_stack_path(writer, line));

	database_insert(&writer->database, TABLE_SAMPLE_DETAILS, cell_integer(writer->samples),
			cell_integer(writer->session), cell_member(line, "seq"), cell_string(line, "time"),
			cell_string(line, "unit"), cell_string(line, "cgroup"),
			cell_string(line, "container"), cell_integer(line_flag(line, "late")),
			cell_integer(line->stack_truncated));
	if (line->fields)
		fields_add(&writer->fields, &writer->database, line, writer->samples, event);
}

static void writer_switch(struct writer *writer, const struct line *line)
{
	bool out = line_flag(line, "out");
	const struct thread *task = writer_task(writer, line);
	const struct thread *other =
		writer_thread(writer, line_integer(line, out ? "next_pid" : "prev_pid", -1),
			      line_integer(line, out ? "next_tid" : "prev_tid", -1));
	const struct thread *from = out ? task : other, *to = out ? other : task;

	database_insert(
		&writer->database, TABLE_CONTEXT_SWITCHES, null, cell_integer(writer->machine),
		cell_integer(line->ts), cell_integer((uint64_t)line->cpu), cell_integer(from->id),
		cell_integer(from->comm), cell_integer(to->id), cell_integer(to->comm),
		cell_integer(out ? SWITCH_OUT | (line_flag(line, "preempt") ? SWITCH_PREEMPT : 0) : 0));
}

static void writer_lost(struct writer *writer, const struct line *line)
{
	if (line->tid > 0 && line->pid > 0)
		calls_flush(&writer_thread(writer, line->pid, line->tid)->calls);
	else
		writer->gaps++;
	database_insert(&writer->database, TABLE_LOSSES, null, cell_integer(writer->session),
			cell_integer(writer->samples), cell_string(line, "where"), cell_member(line, "count"),
			cell_member(line, "ts"), cell_member(line, "until"), cell_member(line, "cpu"),
			cell_string(line, "reason"), cell_text(line->root->text));
}

/* Writes the rows whose columns are simply keys of the line. */
static void writer_copy(struct writer *writer, const struct line *line)
{
	struct database *database = &writer->database;
	struct cell session = cell_integer(writer->session), time = cell_member(line, "ts");
	struct cell name = cell_string(line, "name"), unit = cell_string(line, "unit");

	if (line->type == LINE_SESSION)
		database_insert(database, TABLE_SESSIONS, session, cell_integer(writer->machine),
				cell_integer(writer->samples + 1), name, cell_string(line, "id"),
				cell_string(line, "host"), cell_string(line, "boot_id"),
				cell_string(line, "started"), cell_text(line->root->text));
	else if (line->type == LINE_SPAN)
		database_insert(database, TABLE_SPANS, null, session, name, cell_member(line, "start"), time,
				cell_member(line, "duration"), cell_member(line, "pid"),
				cell_member(line, "tid"), cell_text(line->comm), unit,
				cell_member(line, "labels"), cell_member(line, "unfinished"),
				cell_integer(writer_stack_path(writer, line)),
				cell_integer(line->stack_truncated));
	else if (line->type == LINE_COUNTER)
		database_insert(database, TABLE_COUNTERS, null, session, cell_text(line->event), time,
				cell_member(line, "interval"), cell_member(line, "value"),
				cell_member(line, "total"), cell_member(line, "raw"),
				cell_member(line, "enabled"), cell_member(line, "running"),
				cell_member(line, "scaled"), unit);
	else if (line->type == LINE_METRIC)
		database_insert(database, TABLE_METRICS, null, session, name, time, cell_string(line, "kind"),
				cell_member(line, "labels"), cell_member(line, "value"),
				cell_member(line, "count"), cell_member(line, "sum"),
				cell_member(line, "buckets"), unit);
	else
		database_insert(database, TABLE_RECORDS, null, session, cell_text(line->type_name), time,
				cell_member(line, "cpu"), cell_member(line, "pid"), cell_member(line, "tid"),
				cell_text(line->root->text));
}

static int writer_add(void *state, const struct line *line, struct error *error)
{
	struct writer *writer = state;

	writer->machine = line->machine;
	if (writer->machine > writer->machines) {
		writer->machines = writer->machine;
		database_insert(&writer->database, TABLE_MACHINES, cell_integer(writer->machine));
	}
	writer->session = line->session;
	writer->gaps += line->after_gap;
	if (line->type == LINE_BRANCH)
		writer_sample_row(writer, line, 0);
	else if (line->type == LINE_SWITCH)
		writer_switch(writer, line);
	else if (line->type == LINE_LOST)
		writer_lost(writer, line);
	else if (line->type == LINE_SAMPLE)
		writer_sample(writer, line);
	else
		writer_copy(writer, line);
	if (database_check(&writer->database, writer->export->output.name, error) < 0)
		return -1;
	return line->type != LINE_SESSION && line->type != LINE_END;
}

static void *writer_open(struct export *export)
{
	struct writer *writer = memory_zeroed(sizeof(*writer));
	char name[BRANCH_KIND_BYTES];

	writer->export = export;
	writer->threads.value_size = sizeof(struct thread);
	writer->traces.value_size = sizeof(uint32_t);
	writer->nobody = (struct thread){ writer, .calls = { &call_sink, &writer->nobody } };
	database_open(&writer->database, export->output.temporary);
	for (unsigned flags = 0; flags <= BRANCH_KIND_FLAGS_MAX; flags++)
		if (branch_kind_name(flags, name))
			database_insert(&writer->database, TABLE_BRANCH_TYPES, cell_integer(flags),
					cell_text(text_of(name)));
	return writer;
}

static struct call_stack *writer_stack(struct writer *writer, uint32_t thread)
{
	return thread ? &((struct thread *)table_value(&writer->threads, thread))->calls
		      : &writer->nobody.calls;
}

static int writer_finish(void *state, struct error *error)
{
	struct writer *writer = state;

	for (uint32_t id = 0; id <= writer->threads.count; id++)
		calls_flush(writer_stack(writer, id));
	if (writer->export->loss)
		database_insert(&writer->database, TABLE_INCOMPLETE,
				cell_text(text_of(writer->export->loss)));
	fields_create_views(&writer->fields, &writer->database, &writer->events);
	database_finish(&writer->database);
	return database_check(&writer->database, writer->export->output.name, error);
}

static void writer_free(void *state)
{
	struct writer *writer = state;

	for (uint32_t id = 0; id <= writer->threads.count; id++)
		calls_release(writer_stack(writer, id));
	paths_release(&writer->paths);
	database_close(&writer->database);
	fields_release(&writer->fields);
	table_release(&writer->events);
	table_release(&writer->traces);
	table_release(&writer->threads);
	table_release(&writer->names);
	table_release(&writer->dsos);
	table_release(&writer->symbols);
	free(writer->key);
	free(writer);
}

const struct format format_sqlite = {
	.name = "sqlite",
	.takes = "events",
	.database = true,
	.open = writer_open,
	.add = writer_add,
	.finish = writer_finish,
	.free = writer_free,
};
