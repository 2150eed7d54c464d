/* A timeline in the Trace Event Format, written as the lines come.
 *
 * Slices on one track must nest. A call can outlast a time slice, so a thread that has branches shows its
 * calls, and its time slices appear only on the CPUs' tracks. Spans can overlap, so they are asynchronous. */
#include "client/lib/escape.h"
#include "client/export/export.h"
#include "client/export/formats/calls.h"
#include "proto/util/array.h"

#include <inttypes.h>
#include <stdlib.h>

/* Linux pids are below 2^22. Tracks that are not tasks get ids from there on, and the next machine's tasks
 * come after those. */
#define ID_SYSTEM (1 << 22)
#define ID_PER_MACHINE (1 << 23)

struct track {
	int64_t pid, tid; /* as they are written */
};

struct thread {
	struct chrome *chrome;
	struct track track;
	uint32_t comm;
	uint64_t decoder_gaps; /* as of its latest branch */
	uint64_t call_time;    /* of its latest call or return */
	struct call_stack calls;
};

/* Who runs on a CPU, and since when. */
struct cpu {
	struct track track;
	int64_t number; /* -1 where it has no track */
	int64_t tid;	/* 0 for idle or not known */
	uint64_t since, gaps;
	uint32_t comm;
	struct thread *thread; /* NULL where only the tid is known */
};

struct chrome {
	struct export *export;
	FILE *file;
	struct table threads, processes, cpus, names;
	uint64_t events, spans, branches;
	uint64_t gaps, decoder_gaps;
	uint64_t now;
	bool switch_lines; /* if so, sched_switch is shown like any other sample */
};

static int64_t chrome_id(uint32_t machine, int64_t id)
{
	return (int64_t)(machine - 1) * ID_PER_MACHINE + (id < 0 || id > INT32_MAX ? ID_SYSTEM : id);
}

static void chrome_time(const struct chrome *chrome, const char *key, uint64_t ns)
{
	fprintf(chrome->file, ",\"%s\":%" PRIu64 ".%03u", key, ns / 1000, (unsigned)(ns % 1000));
}

static void chrome_string(const struct chrome *chrome, const char *before, struct text text,
			  const char *after)
{
	fputs_unlocked(before, chrome->file);
	putc_unlocked('"', chrome->file);
	escape_json(chrome->file, text);
	putc_unlocked('"', chrome->file);
	fputs_unlocked(after, chrome->file);
}

/* Leaves the event's object open. */
static void chrome_begin(struct chrome *chrome, char phase, struct track track, uint64_t ts, struct text name)
{
	fprintf(chrome->file,
		"%s\n{\"ph\":\"%c\",\"pid\":%" PRId64 ",\"tid\":%" PRId64 ",\"ts\":%" PRIu64 ".%03u",
		chrome->events++ ? "," : "", phase, track.pid, track.tid, ts / 1000, (unsigned)(ts % 1000));
	if (name.at)
		chrome_string(chrome, ",\"name\":", name, "");
}

static void chrome_name(struct chrome *chrome, const char *what, struct track track, struct text name)
{
	chrome_begin(chrome, 'M', track, 0, text_of(what));
	chrome_string(chrome, ",\"args\":{\"name\":", name, "}}");
}

static bool chrome_process_is_new(struct chrome *chrome, int64_t pid)
{
	bool added;

	table_add(&chrome->processes, &pid, sizeof(pid), &added);
	return added;
}

/* The process that holds what belongs to no task. */
static struct track chrome_system(struct chrome *chrome, uint32_t machine)
{
	struct track track = { chrome_id(machine, -1), chrome_id(machine, -1) };

	if (chrome_process_is_new(chrome, track.pid))
		chrome_name(chrome, "process_name", track, text_of("System"));
	return track;
}

static void call_step(struct call_stack *stack, char phase, struct text name)
{
	struct thread *thread = stack->owner;

	/* A viewer sorts by time, and a step back would pair the wrong ends. */
	if (stack->time > thread->call_time)
		thread->call_time = stack->time;
	chrome_begin(thread->chrome, phase, thread->track, thread->call_time, name);
	fputs_unlocked(",\"cat\":\"call\"}", thread->chrome->file);
}

static void call_enter(struct call_stack *stack, struct call *call, struct call *parent,
		       const struct call_site *site)
{
	char scratch[FRAME_SCRATCH];

	(void)call, (void)parent;
	call_step(stack, 'B', site ? frame_name(site->frame, scratch) : text_of("[not traced]"));
}

static void call_leave(struct call_stack *stack, struct call *call, struct call *parent, uint64_t branch_id)
{
	(void)call, (void)parent, (void)branch_id;
	call_step(stack, 'E', (struct text){ 0 });
}

static struct thread *chrome_thread(struct chrome *chrome, const struct line *line)
{
	static const struct call_sink sink = { call_enter, call_leave };
	struct track track = { chrome_id(line->machine, line->pid), chrome_id(line->machine, line->tid) };
	struct thread *thread;
	bool added;

	thread = table_value(&chrome->threads, table_add(&chrome->threads, &track, sizeof(track), &added));
	if (added)
		*thread = (struct thread){ chrome, track, .calls = { &sink, thread } };
	if (line->pid < 0 || line->tid < 0)
		chrome_system(chrome, line->machine);
	else if (line->comm.at &&
		 !(thread->comm && text_equal(table_key(&chrome->names, thread->comm), line->comm))) {
		if (line->type == LINE_BRANCH && calls_began_anew(&thread->calls, line))
			calls_flush(&thread->calls);
		thread->comm = table_add_text(&chrome->names, line->comm, NULL);
		chrome_name(chrome, "thread_name", track, line->comm);
		if (chrome_process_is_new(chrome, track.pid) || line->pid == line->tid)
			chrome_name(chrome, "process_name", track, line->comm);
	}
	return thread;
}

static bool line_has_cpu(const struct line *line)
{
	return line->cpu >= 0 && line->cpu < ID_SYSTEM - 1;
}

/* Where a recording has no CPU numbers, each thread gets a nameless CPU of its own. */
static struct cpu *chrome_cpu(struct chrome *chrome, const struct line *line)
{
	struct track track = { -1, chrome_id(line->machine, line->tid) };
	struct cpu *cpu;
	char name[32];
	bool added;

	if (line_has_cpu(line)) {
		track = chrome_system(chrome, line->machine);
		track.tid += 1 + line->cpu;
	}
	cpu = table_value(&chrome->cpus, table_add(&chrome->cpus, &track, sizeof(track), &added));
	if (added)
		*cpu = (struct cpu){ .track = track, .number = line_has_cpu(line) ? line->cpu : -1 };
	if (added && cpu->number >= 0) {
		snprintf(name, sizeof(name), "CPU %" PRId64, cpu->number);
		chrome_name(chrome, "thread_name", track, text_of(name));
	}
	return cpu;
}

/* Ends the time slice that is open on a CPU. After a loss it may have ended long ago, and is dropped. */
static bool cpu_leave(struct chrome *chrome, struct cpu *cpu, uint64_t ts, struct text state)
{
	bool known = cpu->tid > 0 && cpu->gaps == chrome->gaps && cpu->since <= ts;

	if (known && cpu->number >= 0) {
		chrome_begin(chrome, 'X', cpu->track, cpu->since, table_key(&chrome->names, cpu->comm));
		chrome_time(chrome, "dur", ts - cpu->since);
		fprintf(chrome->file, ",\"cat\":\"cpu\",\"args\":{\"tid\":%" PRId64 "}}", cpu->tid);
	}
	if (known && cpu->thread && !cpu->thread->calls.branches) {
		chrome_begin(chrome, 'X', cpu->thread->track, cpu->since, text_of("running"));
		chrome_time(chrome, "dur", ts - cpu->since);
		chrome_string(chrome, ",\"cat\":\"sched\",\"args\":{\"end_state\":", state, "");
		if (cpu->number >= 0)
			fprintf(chrome->file, ",\"cpu\":%" PRId64, cpu->number);
		fputs("}}", chrome->file);
	}
	cpu->tid = 0;
	return known;
}

static void cpu_enter(struct chrome *chrome, struct cpu *cpu, uint64_t ts, uint64_t tid, struct text comm)
{
	cpu->tid = (int64_t)tid;
	cpu->since = ts;
	cpu->gaps = chrome->gaps;
	cpu->comm = table_add_text(&chrome->names, comm, NULL);
	cpu->thread = NULL;
}

static void chrome_switch(struct chrome *chrome, const struct line *line)
{
	struct cpu *cpu = chrome_cpu(chrome, line);

	chrome->switch_lines = true;
	if (line_flag(line, "out") && cpu->tid == line->tid) {
		cpu->thread = chrome_thread(chrome, line);
		cpu_leave(chrome, cpu, line->ts,
			  text_of(line_flag(line, "preempt") ? "preempted" : "waiting"));
	} else if (!line_flag(line, "out") && line->tid > 0) {
		cpu_enter(chrome, cpu, line->ts, (uint64_t)line->tid, line->comm);
		cpu->thread = chrome_thread(chrome, line);
	}
}

/* Returns true if a time slice now shows this sample. It is false if the switch to this task was not seen, as
 * in a session that traces only that task. */
static bool chrome_sched_switch(struct chrome *chrome, const struct line *line)
{
	struct cpu *cpu = chrome_cpu(chrome, line);
	uint64_t previous, next;
	bool told;

	if (!token_integer(token_member(line->fields, "prev_pid"), &previous) ||
	    !token_integer(token_member(line->fields, "next_pid"), &next))
		return false;
	told = previous == 0;
	if (previous && (uint64_t)cpu->tid == previous) {
		cpu->thread = line->tid > 0 ? chrome_thread(chrome, line) : NULL;
		told = cpu_leave(chrome, cpu, line->ts,
				 token_string(token_member(line->names, "prev_state")));
	}
	cpu_enter(chrome, cpu, line->ts, next, token_string(token_member(line->fields, "next_comm")));
	return told;
}

/* Closes an event, with the line's own keys as its arguments. */
static void chrome_arguments(const struct chrome *chrome, const struct line *line)
{
	static const char *const shown[] = { "type", "ts", "pid", "tid", "comm", "event", "stack" };
	const char *comma = "";

	fputs(",\"args\":{", chrome->file);
	token_for_each(member, line->root)
	{
		bool skip = false;

		for (size_t i = 0; i < ARRAY_LENGTH(shown); i++)
			skip |= text_is(member->key, shown[i]);
		if (skip)
			continue;
		chrome_string(chrome, comma, member->key, ":");
		if (member->type == TOKEN_STRING)
			chrome_string(chrome, "", member->text, "");
		else
			fwrite_unlocked(member->text.at, 1, member->text.size, chrome->file);
		comma = ",";
	}
	if (line->depth)
		fprintf(chrome->file, "%s\"stack\":[", comma);
	for (size_t i = 0; i < line->depth; i++) {
		char scratch[FRAME_SCRATCH];

		chrome_string(chrome, "", frame_name(&line->stack[i], scratch),
			      i + 1 < line->depth ? "," : "]");
	}
	fputs("}}", chrome->file);
}

static void chrome_instant(struct chrome *chrome, const struct line *line)
{
	struct text name = line->type == LINE_SAMPLE && line->event.at ? line->event : line->type_name;
	bool global = line->type == LINE_LOST;

	chrome_begin(chrome, 'i', chrome_thread(chrome, line)->track, line->ts ?: chrome->now, name);
	chrome_string(chrome, global ? ",\"s\":\"g\",\"cat\":" : ",\"s\":\"t\",\"cat\":", line->type_name,
		      "");
	chrome_arguments(chrome, line);
}

/* An exiting task has no `switch` line for its last time slice. */
static void chrome_exit(struct chrome *chrome, const struct line *line)
{
	struct cpu *cpu = chrome->switch_lines ? chrome_cpu(chrome, line) : NULL;

	if (cpu && cpu->tid == line->tid)
		cpu_leave(chrome, cpu, line->ts, text_of("exited"));
	chrome_instant(chrome, line);
}

/* A slice that ends at the line's time, and may overlap any other. */
static void chrome_asynchronous(struct chrome *chrome, const struct line *line, struct text name,
				const char *category, uint64_t duration)
{
	struct track track = chrome_thread(chrome, line)->track;

	chrome->spans++;
	chrome_begin(chrome, 'b', track, duration < line->ts ? line->ts - duration : 0, name);
	fprintf(chrome->file, ",\"cat\":\"%s\",\"id2\":{\"local\":\"0x%" PRIx64 "\"}", category,
		chrome->spans);
	chrome_arguments(chrome, line);
	chrome_begin(chrome, 'e', track, line->ts, name);
	fprintf(chrome->file, ",\"cat\":\"%s\",\"id2\":{\"local\":\"0x%" PRIx64 "\"}}", category,
		chrome->spans);
}

static void chrome_span(struct chrome *chrome, const struct line *line)
{
	struct text name = line_string(line, "name");

	chrome_asynchronous(chrome, line, name.at ? name : line->type_name, "span",
			    (uint64_t)line_integer(line, "duration", 0));
}

/* Returns false for any line but a system call with a duration. */
static bool chrome_system_call(struct chrome *chrome, const struct line *line)
{
	struct thread *thread;
	uint64_t duration;

	if (!line_call_duration(line, &duration) || duration > line->ts)
		return false;
	thread = chrome_thread(chrome, line);
	/* Slices on one track must nest, and a call that sleeps begins in one time slice and ends in another.
	 */
	if (chrome->cpus.count || thread->calls.branches) {
		chrome_asynchronous(chrome, line, line->event, "syscall", duration);
		return true;
	}
	chrome_begin(chrome, 'X', thread->track, line->ts - duration, line->event);
	chrome_time(chrome, "dur", duration);
	fputs(",\"cat\":\"syscall\"", chrome->file);
	chrome_arguments(chrome, line);
	return true;
}

static void chrome_counter(struct chrome *chrome, const struct line *line)
{
	const struct token *value = token_member(line->root, "value");

	if (!value || !line->event.at || (value->type != TOKEN_INTEGER && value->type != TOKEN_REAL)) {
		chrome_instant(chrome, line);
		return;
	}
	chrome_begin(chrome, 'C', chrome_system(chrome, line->machine), line->ts, line->event);
	fprintf(chrome->file, ",\"args\":{\"value\":%.*s}}", (int)value->text.size, value->text.at);
}

static uint32_t chrome_symbol(struct chrome *chrome, const struct frame *frame)
{
	return frame->symbol.size ? table_add_text(&chrome->names, frame->symbol, NULL) : 0;
}

static void chrome_branch(struct chrome *chrome, const struct line *line)
{
	struct thread *thread = chrome_thread(chrome, line);

	if (thread->decoder_gaps != chrome->decoder_gaps)
		calls_flush(&thread->calls);
	thread->decoder_gaps = chrome->decoder_gaps;
	calls_add(&thread->calls, line, ++chrome->branches, chrome_symbol(chrome, &line->from),
		  chrome_symbol(chrome, &line->to));
}

static void chrome_lost(struct chrome *chrome, const struct line *line)
{
	if (line->tid > 0 && line->pid > 0)
		calls_flush(&chrome_thread(chrome, line)->calls);
	else
		chrome->decoder_gaps++;
	chrome->gaps++;
	/* Before the first time is known, a mark at 0 would stretch the timeline over the whole uptime. */
	if (line->ts || chrome->now)
		chrome_instant(chrome, line);
}

static int chrome_add(void *state, const struct line *line, struct error *error)
{
	struct chrome *chrome = state;

	if (line->type == LINE_SAMPLE && !line->ts && !token_member(line->root, "ts"))
		return error_set(
			error, ERROR_PARSE,
			"a timeline needs times, and these samples have no \"ts\"; record with perf record -T");
	chrome->now = line->ts ?: chrome->now;
	chrome->gaps += line->after_gap;
	chrome->decoder_gaps += line->after_gap;
	switch (line->type) {
	case LINE_BRANCH:
		chrome_branch(chrome, line);
		return 1;
	case LINE_SPAN:
		chrome_span(chrome, line);
		return 1;
	case LINE_COUNTER:
		chrome_counter(chrome, line);
		return 1;
	case LINE_LOST:
		chrome_lost(chrome, line);
		return 0;
	case LINE_SESSION:
		chrome->switch_lines = false;
		chrome->now = 0;
		return 0;
	case LINE_METRIC:
	case LINE_END:
		return 0;
	case LINE_SAMPLE:
		if (chrome_system_call(chrome, line))
			return 1;
		break;
	default:
		break;
	}
	if (line->type == LINE_SWITCH)
		chrome_switch(chrome, line);
	else if (text_is(line->type_name, "exit"))
		chrome_exit(chrome, line);
	else if (line->type != LINE_SAMPLE && !line->ts)
		return 0;
	else if (!line_has_cpu(line) || chrome->switch_lines || !text_is(line->event, "sched:sched_switch") ||
		 !chrome_sched_switch(chrome, line))
		chrome_instant(chrome, line);
	return 1;
}

static void *chrome_open(struct export *export)
{
	struct chrome *chrome = memory_zeroed(sizeof(*chrome));

	chrome->export = export;
	chrome->file = export->output.file;
	chrome->threads.value_size = sizeof(struct thread);
	chrome->cpus.value_size = sizeof(struct cpu);
	fputs("{\"traceEvents\":[", chrome->file);
	return chrome;
}

/* A time slice that is still open is left out: its task may have exited, or left unseen. */
static int chrome_finish(void *state, struct error *error)
{
	struct chrome *chrome = state;

	(void)error;
	for (uint32_t id = 1; id <= chrome->threads.count; id++)
		calls_flush(&((struct thread *)table_value(&chrome->threads, id))->calls);
	fputs("\n],\"otherData\":{\"generator\":\"perfstream\"", chrome->file);
	if (chrome->export->loss)
		chrome_string(chrome, ",\"loss\":", text_of(chrome->export->loss), "");
	fputs("}}\n", chrome->file);
	return 0;
}

static void chrome_free(void *state)
{
	struct chrome *chrome = state;

	for (uint32_t id = 1; id <= chrome->threads.count; id++)
		calls_release(&((struct thread *)table_value(&chrome->threads, id))->calls);
	table_release(&chrome->threads);
	table_release(&chrome->processes);
	table_release(&chrome->cpus);
	table_release(&chrome->names);
	free(chrome);
}

const struct format format_chrome = {
	.name = "chrome",
	.takes = "events",
	.open = chrome_open,
	.add = chrome_add,
	.finish = chrome_finish,
	.free = chrome_free,
};
