#include "client/lib/unnamed.h"

#include "proto/util/text.h"

#define LACKING_MIN 10
/* Lines are read up to this many bytes, and one byte in 64 beyond them. */
#define READ_FREELY (1U << 20)
#define READ_SHARE 64
#define ANONYMOUS "[anon]"

static bool begins_with(struct text text, const char *start)
{
	return text.size >= strlen(start) && memcmp(text.at, start, strlen(start)) == 0;
}

void unnamed_add_frame(struct unnamed *unnamed, bool has_symbol, struct text dso)
{
	/* The kernel, a module or the vDSO: no advice below would help. */
	if (begins_with(dso, "[") && !text_is(dso, ANONYMOUS) && !text_is(dso, "[jit]"))
		return;
	unnamed->leaf_nameless |= !unnamed->frames++ && !has_symbol;
	if (!has_symbol && !unnamed->nameless++)
		snprintf(unnamed->dso, sizeof(unnamed->dso), "%.*s", (int)dso.size, dso.at ?: "");
}

static void place_count(struct unnamed *unnamed)
{
	size_t chosen = 0;

	for (size_t i = 0; i < UNNAMED_PLACES; i++) {
		if (strcmp(unnamed->places[i].dso, unnamed->dso) == 0) {
			unnamed->places[i].count++;
			return;
		}
		if (unnamed->places[i].count < unnamed->places[chosen].count)
			chosen = i;
	}
	memcpy(unnamed->places[chosen].dso, unnamed->dso, sizeof(unnamed->dso));
	unnamed->places[chosen].count++;
}

void unnamed_end_stack(struct unnamed *unnamed)
{
	unnamed->stacks += unnamed->frames > 0;
	if (unnamed->leaf_nameless || (unnamed->nameless && unnamed->nameless * 3 >= unnamed->frames)) {
		unnamed->lacking++;
		place_count(unnamed);
	}
	unnamed->frames = unnamed->nameless = 0;
	unnamed->leaf_nameless = false;
}

/* What follows the first `mark`, or an absent text. No string holds a mark with a quote in it, because JSON
 * would have escaped that. */
static struct text text_after(struct text text, const char *mark)
{
	const char *found = text.at ? memmem(text.at, text.size, mark, strlen(mark)) : NULL;

	if (!found)
		return (struct text){ 0 };
	found += strlen(mark);
	return (struct text){ found, (size_t)(text.at + text.size - found) };
}

static struct text text_before(struct text text, const char *mark)
{
	struct text rest = text_after(text, mark);

	return rest.at ? (struct text){ text.at, text.size - rest.size - strlen(mark) } : text;
}

static void line_add(struct unnamed *unnamed, struct text line)
{
	static const char frame_start[] = "{\"ip\":\"";

	for (struct text rest = text_after(line, "\"stack\":["); (rest = text_after(rest, frame_start)).at;) {
		struct text frame = text_before(rest, frame_start);

		unnamed_add_frame(unnamed, begins_with(text_after(frame, "\""), ",\"symbol\":"),
				  text_before(text_after(frame, "\"dso\":\""), "\""));
	}
	unnamed_end_stack(unnamed);
}

void unnamed_add_lines(struct unnamed *unnamed, const char *lines, size_t size)
{
	struct text rest = { lines, size };

	unnamed->bytes_seen += size;
	for (; rest.size && unnamed->bytes_read < READ_FREELY + unnamed->bytes_seen / READ_SHARE;
	     rest = text_after(rest, "\n")) {
		struct text line = text_before(rest, "\n");

		unnamed->bytes_read += line.size;
		line_add(unnamed, line);
	}
}

void unnamed_report(const struct unnamed *unnamed)
{
	size_t worst = 0;
	const char *dso;
	int percent;

	if (unnamed->lacking < LACKING_MIN || unnamed->lacking * 5 < unnamed->stacks)
		return;
	for (size_t i = 1; i < UNNAMED_PLACES; i++)
		if (unnamed->places[i].count > unnamed->places[worst].count)
			worst = i;
	dso = unnamed->places[worst].dso;
	percent = (int)(unnamed->lacking * 100 / unnamed->stacks);
	if (strcmp(dso, ANONYMOUS) == 0 || begins_with(text_of(dso), "/memfd:"))
		text_complain(
			"%d%% of the stacks lack names, most often in code that a JIT made. /tmp/perf-PID.map must "
			"list it when the sample is taken; a map written at exit is too late. For Java, run "
			"`jcmd PID Compiler.perfmap` before tracing; start Node with --perf-basic-prof, and Python "
			"with -X perf",
			percent);
	else if (*dso)
		text_complain(
			"%d%% of the stacks lack names, most often in %s, which is stripped or could not be "
			"read. Install its debug symbols (on Debian, a -dbg or -dbgsym package) or run an "
			"unstripped build, and trace again",
			percent, dso);
	else
		text_complain(
			"%d%% of the stacks lack names, most often because what their process had mapped is "
			"not known. If records were lost, raise -m and trace again",
			percent);
}
