/* Single-steps an x86-64 program, logs its branches, and writes the Intel PT that a processor would.
 *
 *	step_libipt [KEY=NUMBER...] FOLDER [PROGRAM [ARGUMENT...]]
 *
 * Stepping is slow, so without PROGRAM it writes the last run again, as the keys now say. FOLDER receives
 *`maps`, the program's mappings at its end, `trace`, and `log`, which has a line for each branch ("FROM TO
 *FLAGS TSC") and one for each slice ("slice OFFSET FIRST_TSC LAST_TSC"). A slice is the program's time
 *between two context switches, and begins with a PSB. The keys:
 *
 *	tsc	the time of the first instruction; 0 for a trace without times
 *	slice	instructions in a slice. The next slice begins twice as many cycles later
 *	sync	bytes between two PSBs
 *	plain	1 to leave returns uncompressed
 *	repeat	how often the whole run is written; the log has the first only
 *
 * It tells branches by their own opcodes, and shares nothing with the decoder. */
#include "tests/support/pt_writer.h"

#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum sort {
	OTHER,
	JUMP,
	INDIRECT_JUMP,
	CALL,
	INDIRECT_CALL,
	RETURN,
	CONDITIONAL,
	SYSTEM_CALL
};

struct step {
	uint64_t ip;
	uint64_t behind; /* the address after a call or a conditional jump */
	enum sort sort;
};

static struct step *steps;
static size_t step_count;
static uint64_t first_tsc, slice = UINT32_MAX, sync_period = 2048, plain, repeat = 1;

static FILE *open_in(const char *folder, const char *name, const char *mode)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, mode);
	if (!file)
		err(1, "%s", path);
	return file;
}

static struct step classify(pid_t child, uint64_t ip)
{
	const long word = ptrace(PTRACE_PEEKTEXT, child, ip, NULL);
	struct step step = { .ip = ip };
	unsigned char bytes[sizeof(word) + 1] = { 0 }, *at = bytes;

	memcpy(bytes, &word, sizeof(word));
	while (at < bytes + 6 && *at && (strchr("\x2e\x3e\x66\x67\xf2\xf3", *at) || (*at & 0xf0) == 0x40))
		at++;
	if ((*at & 0xf0) == 0x70 || (*at & 0xfc) == 0xe0 || (*at == 0x0f && (at[1] & 0xf0) == 0x80)) {
		step.sort = CONDITIONAL;
		step.behind = ip + (uint64_t)(at - bytes) + (*at == 0x0f ? 6 : 2);
	} else if (*at == 0xe8) {
		step.sort = CALL;
	} else if (*at == 0xe9 || *at == 0xeb) {
		step.sort = JUMP;
	} else if (*at == 0xc2 || *at == 0xc3) {
		step.sort = RETURN;
	} else if (*at == 0xff && (at[1] >> 3 & 7) == 2) {
		step.sort = INDIRECT_CALL;
	} else if (*at == 0xff && (at[1] >> 3 & 7) == 4) {
		step.sort = INDIRECT_JUMP;
	} else if (*at == 0x0f && at[1] == 0x05) {
		step.sort = SYSTEM_CALL;
	}
	return step;
}

static void append(struct step step)
{
	static size_t room;

	if (step_count == room)
		steps = reallocarray(steps, room = 2 * room + 4096, sizeof(*steps));
	if (!steps)
		err(1, "steps");
	steps[step_count++] = step;
}

static void add_step(pid_t child)
{
	struct step *last = step_count ? &steps[step_count - 1] : NULL;
	uint64_t ip = 0, sp = 0;

#ifdef __x86_64__
	struct user_regs_struct registers;

	if (ptrace(PTRACE_GETREGS, child, NULL, &registers) < 0)
		err(1, "PTRACE_GETREGS");
	ip = registers.rip;
	sp = registers.rsp;
#endif
	/* A repeated string instruction stops once for each round. */
	if (last && last->ip == ip)
		return;
	if (last && (last->sort == CALL || last->sort == INDIRECT_CALL))
		last->behind = (uint64_t)ptrace(PTRACE_PEEKDATA, child, sp, NULL);
	append(classify(child, ip));
}

static void save_maps(pid_t child, FILE *copy)
{
	char text[PATH_MAX];
	FILE *maps;

	snprintf(text, sizeof(text), "/proc/%d/maps", child);
	maps = fopen(text, "re");
	if (!maps)
		err(1, "%s", text);
	while (fgets(text, sizeof(text), maps))
		fputs(text, copy);
	fclose(maps);
	fclose(copy);
}

static void run(const char *folder, char **command)
{
	cpu_set_t here;
	pid_t child;
	int status;

	/* On one CPU, a step costs no wake-up across CPUs. */
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	sched_setaffinity(0, sizeof(here), &here);
	child = fork();
	if (!child) {
		ptrace(PTRACE_TRACEME, 0, NULL, NULL);
		execve(command[0], command, (char *[]){ NULL });
		err(1, "%s", command[0]);
	}
	if (waitpid(child, &status, 0) < 0 ||
	    ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL) < 0)
		errx(1, "the program did not start");
	while (status >> 16 != PTRACE_EVENT_EXIT) {
		if (!WIFSTOPPED(status) || WSTOPSIG(status) != SIGTRAP)
			errx(1, "the program got a signal");
		add_step(child);
		ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
		waitpid(child, &status, 0);
	}
	save_maps(child, open_in(folder, "maps", "we"));
	ptrace(PTRACE_CONT, child, NULL, NULL);
	waitpid(child, &status, 0);
}

/* Saves the steps, or reads the saved ones where there are none. */
static void keep_steps(const char *folder)
{
	FILE *file = open_in(folder, "steps", step_count ? "we" : "re");
	struct step step;

	if (step_count)
		fwrite(steps, sizeof(step), step_count, file);
	else
		while (fread(&step, sizeof(step), 1, file) == 1)
			append(step);
	if (ferror(file) || fclose(file))
		err(1, "steps");
}

static void log_branch(FILE *log, const struct pt_writer *writer, uint64_t from, uint64_t to,
		       unsigned int flags)
{
	if (log)
		fprintf(log, "%" PRIu64 " %" PRIu64 " %u %" PRIu64 "\n", from, to, flags,
			writer->written_tsc);
}

static void encode_step(struct pt_writer *writer, FILE *log, const struct step *step, uint64_t next)
{
	static const unsigned int flags[] = {
		[JUMP] = 1,	   [INDIRECT_JUMP] = 1,	    [CALL] = 3, [INDIRECT_CALL] = 3, [RETURN] = 5,
		[CONDITIONAL] = 9, [SYSTEM_CALL] = 19 | 512
	};

	if (step->sort == CONDITIONAL)
		pt_put_bit(writer, next != step->behind);
	if (step->sort == INDIRECT_CALL || (step->sort == CALL && next != step->behind))
		pt_note_call(writer, step->behind);
	if (step->sort == INDIRECT_CALL || step->sort == INDIRECT_JUMP)
		pt_put_ip(writer, ppt_tip, next);
	if (step->sort == RETURN)
		pt_put_return(writer, next);
	if (step->sort == SYSTEM_CALL)
		pt_put_ip(writer, ppt_tip_pgd, 0);
	if (step->sort != OTHER && (step->sort != CONDITIONAL || next != step->behind))
		log_branch(log, writer, step->ip, step->sort == SYSTEM_CALL ? 0 : next, flags[step->sort]);
}

static void encode_slice(struct pt_writer *writer, FILE *log, size_t first, size_t end)
{
	bool on = false;

	if (log)
		fprintf(log, "slice %zu %" PRIu64 " %" PRIu64 "\n", writer->size, writer->tsc,
			writer->tsc + (end - first));
	pt_put_sync(writer, 0);
	for (size_t i = first; i < end; i++, writer->tsc += !!first_tsc) {
		if (!on) {
			pt_put_begin(writer, steps[i].ip);
			log_branch(log, writer, 0, steps[i].ip, 257);
		} else if (writer->size - writer->sync >= sync_period) {
			pt_put_sync(writer, steps[i].ip);
		}
		encode_step(writer, log, &steps[i], i + 1 < step_count ? steps[i + 1].ip : 0);
		on = steps[i].sort != SYSTEM_CALL;
	}
	if (on) {
		pt_put_interrupt(writer, steps[end].ip);
		log_branch(log, writer, steps[end].ip, 0, 545);
	}
	writer->tsc += first_tsc ? end - first : 0;
}

static bool take_option(const char *word)
{
	static const struct {
		const char *key;
		uint64_t *value;
	} options[] = { { "tsc=", &first_tsc },
			{ "slice=", &slice },
			{ "sync=", &sync_period },
			{ "plain=", &plain },
			{ "repeat=", &repeat } };

	for (size_t i = 0; i < sizeof(options) / sizeof(options[0]); i++) {
		if (!strncmp(word, options[i].key, strlen(options[i].key))) {
			*options[i].value = strtoull(word + strlen(options[i].key), NULL, 10);
			return true;
		}
	}
	return false;
}

int main(int count, char **words)
{
	struct pt_writer writer = { 0 };
	FILE *log, *trace;

	for (words++, count--; count && take_option(*words); count--)
		words++;
	if (!count || !slice)
		errx(2, "usage: step_libipt [KEY=NUMBER...] FOLDER [PROGRAM [ARGUMENT...]]");
	if (count > 1)
		run(words[0], words + 1);
	keep_steps(words[0]);
	log = open_in(words[0], "log", "we");
	trace = open_in(words[0], "trace", "we");
	writer.tsc = first_tsc;
	writer.plain_returns = plain;
	for (uint64_t round = 0; round < repeat; round++)
		for (size_t first = 0; first < step_count; first += slice)
			encode_slice(&writer, round ? NULL : log, first,
				     step_count - first < slice ? step_count : first + slice);
	if (fwrite(writer.bytes, 1, writer.size, trace) != writer.size || fclose(trace) || fclose(log))
		err(1, "%s", words[0]);
	free(writer.bytes);
	free(steps);
	return 0;
}
