#include "elf/source/reader.h"

#include "elf/elf_open.h"
#include "elf/go_table.h"
#include "elf/source/convert.h"
#include "proto/util/array.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define READER_NAME "perfstream-source"
#define BASE_BYTES (4U << 20)
/* A split unit's .dwo files cannot be measured beforehand. */
#define SPARE_BYTES (28U << 20)
/* Of memory for a byte of DWARF, if it is all in one unit. */
#define GROWTH_MAX 8U

/* The command line has these numbers. */
enum argument {
	ARGUMENT_FILE,
	ARGUMENT_SHARED,
	ARGUMENT_TABLE,
	ARGUMENT_LIFELINE, /* a socket, by whose closing each side learns that the other has ended */
	ARGUMENT_MEMORY,
	ARGUMENT_COUNT,
};

/* libdw exits with 1 when it has no memory left. */
enum reader_status {
	STATUS_DONE,
	STATUS_TOO_LARGE,
};

struct source_reader {
	pid_t pid;
	int table_fd, lifeline;
};

static bool program_serves;

static uint64_t dwarf_bytes(int fd, struct source_memory *memory)
{
	Elf *elf = fd < 0 ? NULL : elf_open(fd);
	struct dwarf_size dwarf = source_dwarf_size(elf, fd);
	uint64_t go = dwarf.size ? 0 : go_table_cost(elf);

	memory->least += (dwarf.packed_part + go) * 4 / 3;
	memory->ample += (dwarf.size + go) * GROWTH_MAX;
	elf_end(elf);
	return dwarf.size;
}

struct source_memory source_reader_memory(struct source_files files)
{
	struct source_memory memory = { BASE_BYTES, BASE_BYTES + SPARE_BYTES };

	dwarf_bytes(files.fd, &memory);
	dwarf_bytes(files.shared_fd, &memory);
	return memory;
}

bool source_reader_accepts(Elf *elf, int fd)
{
	return program_serves && (source_dwarf_size(elf, fd).size || go_table_cost(elf));
}

static bool limit_set(int resource, uint64_t value)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) < 0)
		return false;
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, value);
	return setrlimit(resource, &limit) == 0;
}

/* Files that are mapped for reading do not count as data. AddressSanitizer's terabytes do. */
static bool limits_set(int lifeline, uint64_t heap)
{
#ifdef __SANITIZE_ADDRESS__
	heap = RLIM_INFINITY;
#endif
	alarm(SOURCE_READER_SECONDS);
	/* SIGIO ends this process when the other end is closed. */
	return fcntl(lifeline, F_SETOWN, getpid()) == 0 && fcntl(lifeline, F_SETFL, O_ASYNC) == 0 &&
	       poll(&(struct pollfd){ lifeline }, 1, 0) == 0 && limit_set(RLIMIT_CORE, 0) &&
	       limit_set(RLIMIT_DATA, heap);
}

static enum reader_status reader_run(const int64_t numbers[ARGUMENT_COUNT])
{
	uint64_t memory = (uint64_t)numbers[ARGUMENT_MEMORY];
	int fd = (int)numbers[ARGUMENT_FILE], result;
	struct source_writer *writer;

	if (!limits_set((int)numbers[ARGUMENT_LIFELINE], memory - memory / 4) ||
	    !(writer = source_writer_new((int)numbers[ARGUMENT_TABLE], (uint32_t)MIN(memory / 4, INT32_MAX))))
		return STATUS_TOO_LARGE;
	if (dwarf_bytes(fd, &(struct source_memory){ 0 }))
		source_from_dwarf(fd, (int)numbers[ARGUMENT_SHARED], writer);
	else
		source_from_go(fd, writer);
	result = source_writer_finish(writer);
	return result == 0 || result == -ENOENT ? STATUS_DONE : STATUS_TOO_LARGE;
}

void source_reader_main(int argc, char **argv)
{
	int64_t numbers[ARGUMENT_COUNT];

	program_serves = true;
	if (argc != 1 + ARGUMENT_COUNT || strcmp(argv[0], READER_NAME) != 0)
		return;
	prctl(PR_SET_NAME, READER_NAME);
	for (int i = 0; i < ARGUMENT_COUNT; i++)
		numbers[i] = strtoll(argv[1 + i], NULL, 10);
	_exit((int)reader_run(numbers));
}

/* /proc/self/exe is this very program even after an upgrade has replaced its file. */
static int reader_spawn(const int64_t numbers[ARGUMENT_COUNT], pid_t *pid)
{
	char texts[ARGUMENT_COUNT][24], name[] = READER_NAME, *words[ARGUMENT_COUNT + 2] = { name };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t signals;
	int error = 0;

	posix_spawn_file_actions_init(&actions);
	for (int i = 0; i < ARGUMENT_COUNT; i++) {
		snprintf(words[1 + i] = texts[i], sizeof(texts[i]), "%" PRId64, numbers[i]);
		/* Onto itself, which keeps it open across the exec. */
		if (i != ARGUMENT_MEMORY && numbers[i] >= 0 && !error)
			error = posix_spawn_file_actions_adddup2(&actions, (int)numbers[i], (int)numbers[i]);
	}
	/* Ctrl-C goes to the terminal's process group, and a trace still has lines to write after it. */
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes,
				 POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
	sigemptyset(&signals);
	posix_spawnattr_setsigmask(&attributes, &signals);
	sigfillset(&signals);
	posix_spawnattr_setsigdefault(&attributes, &signals);
	if (!error)
		error = posix_spawn(pid, "/proc/self/exe", &actions, &attributes, words, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return -error;
}

int source_reader_start(struct source_files files, uint64_t memory, struct source_reader **reader)
{
	struct source_reader *self = malloc(sizeof(*self));
	int ends[2], result;

	if (!self || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		result = -errno;
		free(self);
		return result;
	}
	self->lifeline = ends[0];
	self->table_fd = memfd_create("source", MFD_CLOEXEC);
	result = self->table_fd < 0 ? -errno
				    : reader_spawn((int64_t[]){ files.fd, files.shared_fd, self->table_fd,
								ends[1], (int64_t)memory },
						   &self->pid);
	close(ends[1]);
	if (result == 0) {
		*reader = self;
		return 0;
	}
	if (self->table_fd >= 0)
		close(self->table_fd);
	close(self->lifeline);
	free(self);
	return result;
}

bool source_reader_wait(struct source_reader *reader, int milliseconds)
{
	return poll(&(struct pollfd){ reader->lifeline }, 1, milliseconds) > 0;
}

static const char *problem_of(int status)
{
	if (WIFEXITED(status) && WEXITSTATUS(status) == STATUS_DONE)
		return NULL;
	if (WIFEXITED(status) && WEXITSTATUS(status) == STATUS_TOO_LARGE)
		return "needs more memory than it may take";
	return WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "takes too long to read" : "is damaged";
}

struct source_table *source_reader_finish(struct source_reader *reader, const char **problem)
{
	struct source_table *table;
	int status = 0;

	if (!source_reader_wait(reader, 0))
		kill(reader->pid, SIGKILL);
	while (waitpid(reader->pid, &status, 0) < 0 && errno == EINTR)
		;
	table = source_table_open(reader->table_fd);
	*problem = table ? NULL : problem_of(status);
	close(reader->table_fd);
	close(reader->lifeline);
	free(reader);
	return table;
}
