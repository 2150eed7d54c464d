#include "keeper/bpf_load.h"

#include "base/fd.h"
#include "base/log.h"
#include "bpf/object.h"
#include "privsep/syscall_abi.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINKS_MAX 32

struct bpf_programs {
	struct bpf_object *object;
	struct bpf_link *links[LINKS_MAX];
	size_t link_count;
	int iterators[KEEPER_PART_COUNTS]; /* the descriptors of their links */
};

static bool forbidden;

void bpf_programs_forbid(void)
{
	forbidden = true;
}

void bpf_programs_free(struct bpf_programs *programs)
{
	if (!programs)
		return;
	while (programs->link_count)
		bpf_link__destroy(programs->links[--programs->link_count]);
	bpf_object__close(programs->object);
	free(programs);
}

/* libbpf's warnings say why the kernel refused a program, with the verifier's log, whose end matters most. */
__attribute__((format(printf, 2, 0))) static int libbpf_log(enum libbpf_print_level level, const char *format,
							    va_list arguments)
{
	static const size_t shown = 800;
	char *text, *rest, *line;
	int size;

	if (level != LIBBPF_WARN || (size = vasprintf(&text, format, arguments)) < 0)
		return 0;
	rest = (size_t)size > shown ? text + size - shown : text;
	while ((line = strsep(&rest, "\n")))
		if (*line)
			log_warning("%s", line);
	free(text);
	return 0;
}

/* The file lists the modes, with the current one in brackets. */
static bool kernel_is_locked_down(void)
{
	char *modes = NULL;
	bool locked = fd_read_all(open("/sys/kernel/security/lockdown", O_RDONLY | O_CLOEXEC), 256, &modes,
				  NULL) == 0 &&
		      strstr(modes, "[confidentiality]");

	free(modes);
	return locked;
}

/* Looks for what would make a load fail with an errno that does not tell the cause. */
static enum keeper_obstacle obstacle_find(void)
{
	size_t size;

	if (forbidden)
		return KEEPER_OBSTACLE_OPTION;
	if (kernel_is_locked_down())
		return KEEPER_OBSTACLE_LOCKDOWN;
	if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
		return KEEPER_OBSTACLE_BTF;
	return syscall_object(&size) ? KEEPER_OBSTACLE_NONE : KEEPER_OBSTACLE_BUILD;
}

static struct bpf_map *map_find(const struct bpf_programs *programs, const char *name)
{
	return bpf_object__find_map_by_name(programs->object, name);
}

static int map_fd(const struct bpf_programs *programs, const char *name)
{
	return bpf_map__fd(map_find(programs, name));
}

static int programs_load(struct bpf_programs *programs, struct keeper_programs wanted)
{
	struct bpf_program *program;
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "perfstream");
	int cpus = libbpf_num_possible_cpus();
	size_t size;
	const void *file = syscall_object(&size);

	if (cpus < 0)
		return cpus;
	if (wanted.rule_count > TALLY_RULES || wanted.waiting_max > TALLY_WAITING_MAX)
		return -EINVAL;
	programs->object = bpf_object__open_mem(file, size, &options);
	if (!programs->object)
		return -errno;
	bpf_map__set_max_entries(map_find(programs, SYSCALL_MAP_OUTPUTS), (uint32_t)cpus * SYSCALL_OUTPUTS);
	if (wanted.rule_count)
		bpf_map__set_max_entries(map_find(programs, TALLY_MAP), (uint32_t)cpus * wanted.rule_count);
	if (wanted.waiting_max)
		bpf_map__set_max_entries(map_find(programs, TALLY_MAP_WAITS), wanted.waiting_max);
	if (wanted.counting)
		bpf_map__set_max_entries(map_find(programs, SYSCALL_MAP_COUNTS), (uint32_t)cpus);
	bpf_object__for_each_program(program, programs->object)
	{
		bpf_program__set_autoload(program,
					  syscall_program_suits(bpf_program__name(program), wanted.sources,
								wanted.off_cpu_has_stack));
	}
	return bpf_object__load(programs->object);
}

static int programs_attach(struct bpf_programs *programs)
{
	struct bpf_program *program;

	bpf_object__for_each_program(program, programs->object)
	{
		struct bpf_link *link;

		if (!bpf_program__autoload(program))
			continue;
		if (programs->link_count == LINKS_MAX)
			return -E2BIG;
		link = bpf_program__attach(program);
		if (!link)
			return -errno;
		programs->links[programs->link_count++] = link;
		if (bpf_program__expected_attach_type(program) != BPF_TRACE_ITER)
			continue;
		if (strcmp(bpf_program__name(program), SYSCALL_ITERATOR_FIND) == 0)
			programs->iterators[KEEPER_PART_FIND] = bpf_link__fd(link);
		else if (strncmp(bpf_program__name(program), TALLY_ITERATOR_OPEN,
				 strlen(TALLY_ITERATOR_OPEN)) == 0)
			programs->iterators[KEEPER_PART_OPEN_SPANS] = bpf_link__fd(link);
		else
			programs->iterators[KEEPER_PART_UNFINISHED] = bpf_link__fd(link);
	}
	return 0;
}

int bpf_programs_load(struct keeper_programs wanted, struct bpf_programs **programs,
		      enum keeper_obstacle *obstacle)
{
	struct bpf_programs *self;
	int result;

	libbpf_set_print(libbpf_log);
	*obstacle = obstacle_find();
	if (*obstacle)
		return -EOPNOTSUPP;
	self = calloc(1, sizeof(*self));
	if (!self)
		return -ENOMEM;
	memset(self->iterators, -1, sizeof(self->iterators));
	result = programs_load(self, wanted);
	if (result == 0)
		result = programs_attach(self);
	if (result < 0) {
		bpf_programs_free(self);
		return result;
	}
	*programs = self;
	return map_fd(self, SYSCALL_MAP_SESSION);
}

/* The kernel refuses a slot that the map lacks, and writes only to a bpf-output event of the right CPU. */
int bpf_programs_set_output(const struct bpf_programs *programs, uint32_t slot, int event_fd)
{
	if (!programs || event_fd < 0)
		return -EBADF;
	return bpf_map_update_elem(map_fd(programs, SYSCALL_MAP_OUTPUTS), &slot, &event_fd, BPF_ANY);
}

static int program_info_open(const struct bpf_programs *programs, const char *name)
{
	const struct bpf_program *program = bpf_object__find_program_by_name(programs->object, name);
	char path[64];
	int fd;

	if (!bpf_program__autoload(program))
		return -ENOENT;
	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", bpf_program__fd(program));
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int bpf_programs_open_part(const struct bpf_programs *programs, uint32_t part)
{
	static const char *const informed[] = { SYSCALL_PROGRAM_ENTRY, SYSCALL_PROGRAM_RETURN,
						TALLY_PROGRAM_ENTRY, TALLY_PROGRAM_RETURN };
	int fd;

	if (!programs || part >= KEEPER_PARTS)
		return -EINVAL;
	if (part >= KEEPER_PART_ENTRY_INFO)
		return program_info_open(programs, informed[part - KEEPER_PART_ENTRY_INFO]);
	if (part < KEEPER_PART_COUNTS)
		return bpf_iter_create(programs->iterators[part]);
	fd = fcntl(map_fd(programs, part == KEEPER_PART_COUNTS ? SYSCALL_MAP_COUNTS : TALLY_MAP),
		   F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno : fd;
}
