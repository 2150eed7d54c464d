/* What the keeper hands over, and what it refuses, with this process as the traced one. */
#include "privsep/build_id.h"
#include "privsep/process_files.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cmocka.h>

static char folder[] = "/tmp/perfstream-mapped-XXXXXX";

static const char *path_of(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return path;
}

/* The least that has a build id: a header, one segment, and a note of another kind before the id's. */
static int write_program(const char *name, uint16_t type, uint8_t id)
{
	struct __attribute__((packed)) tiny {
		Elf64_Ehdr file;
		Elf64_Phdr segment;
		Elf64_Nhdr other;
		char other_name[8], other_value[4];
		Elf64_Nhdr note;
		char name[4];
		uint8_t id[8];
	} tiny = {
		.file = { { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB },
			  type,
			  .e_phoff = sizeof(Elf64_Ehdr),
			  .e_phnum = 1 },
		.segment = { PT_NOTE, .p_offset = offsetof(struct tiny, other),
			     .p_filesz = sizeof(tiny) - offsetof(struct tiny, other), .p_align = 4 },
		.other = { 5, 3, NT_GNU_BUILD_ID },
		.other_name = "else",
		.note = { 4, 8, NT_GNU_BUILD_ID },
		.name = "GNU",
		.id = { id },
	};
	int fd = open(path_of(name), O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	assert_int_equal(write(fd, &tiny, sizeof(tiny)), sizeof(tiny));
	return fd;
}

static struct file_identity by_id(uint8_t id)
{
	return (struct file_identity){ .build_id = { { id }, 8 } };
}

static struct file_identity by_inode(const char *path)
{
	struct stat file;

	assert_int_equal(stat(path, &file), 0);
	return (struct file_identity){ .major = major(file.st_dev),
				       .minor = minor(file.st_dev),
				       .inode = file.st_ino };
}

/* 0 where it is handed over. */
static int ask(enum mapped_kind kind, const char *path, struct file_identity identity, int given_fd)
{
	struct mapped_request request = { kind, getpid(), .identity = identity };
	int fd;

	snprintf(request.path, sizeof(request.path), "%s", path);
	fd = mapped_open(&request, given_fd);
	if (fd < 0)
		return fd;
	assert_int_equal(fcntl(fd, F_GETFL) & O_ACCMODE, O_RDONLY);
	assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	return close(fd);
}

static void a_path_gives_only_the_file_with_that_identity(void **state)
{
	struct file_identity other;

	(void)state;
	close(write_program("a", ET_DYN, 1));
	close(write_program("b", ET_EXEC, 2));
	other = by_inode(path_of("b"));
	assert_int_equal(ask(MAPPED_PATH, path_of("a"), by_id(1), -1), 0);
	assert_int_equal(ask(MAPPED_PATH, path_of("a"), by_inode(path_of("a")), -1), 0);
	assert_int_equal(ask(MAPPED_PATH, path_of("a"), by_id(2), -1), -ESTALE);
	assert_int_equal(ask(MAPPED_PATH, path_of("a"), other, -1), -ESTALE);
	assert_int_equal(ask(MAPPED_PATH, path_of("a"), (struct file_identity){ 0 }, -1), -ESTALE);
	assert_int_equal(unlink(path_of("a")) | unlink(path_of("b")), 0);
}

static void *rename_until(void *stop)
{
	int at = open(folder, O_PATH | O_CLOEXEC);

	while (!*(atomic_bool *)stop && (renameat(at, "x", at, "y") == 0 || renameat(at, "y", at, "x") == 0))
		continue;
	renameat(at, "y", at, "x");
	close(at);
	return NULL;
}

/* Build ids' folders and libraries' names are such links. */
static void a_link_that_leads_upwards_is_followed_while_other_files_are_renamed(void **state)
{
	atomic_bool stop = false;
	char upwards[PATH_MAX];
	pthread_t renamer;
	int failures = 0;

	(void)state;
	close(write_program("a", ET_DYN, 1));
	close(write_program("x", ET_DYN, 2));
	snprintf(upwards, sizeof(upwards), "../%s/a", strrchr(folder, '/') + 1);
	assert_int_equal(symlink(upwards, path_of("link")), 0);
	assert_int_equal(pthread_create(&renamer, NULL, rename_until, &stop), 0);
	for (int i = 0; i < 2000; i++)
		failures += ask(MAPPED_PATH, path_of("link"), by_id(1), -1) != 0;
	stop = true;
	pthread_join(renamer, NULL);
	assert_int_equal(unlink(path_of("a")), 0);
	assert_int_equal(unlink(path_of("x")), 0);
	assert_int_equal(unlink(path_of("link")), 0);
	assert_int_equal(failures, 0);
}

static void knowing_its_inode_gives_no_file_that_is_not_a_program(void **state)
{
	int fd = write_program("core", ET_CORE, 1);

	(void)state;
	assert_int_equal(ask(MAPPED_PATH, path_of("core"), by_inode(path_of("core")), -1), -ESTALE);
	assert_int_equal(pwrite(fd, "text", 4, 0), 4);
	assert_int_equal(ask(MAPPED_PATH, path_of("core"), by_inode(path_of("core")), -1), -ESTALE);
	assert_int_equal(close(fd) | unlink(path_of("core")), 0);
}

static void a_fifo_is_not_even_opened(void **state)
{
	int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	char events[512];

	(void)state;
	assert_int_equal(mkfifo(path_of("fifo"), 0600), 0);
	assert_true(inotify_add_watch(watch, path_of("fifo"), IN_OPEN) > 0);
	/* Some kernels report a mere handle as an open. */
	close(open(path_of("fifo"), O_PATH | O_CLOEXEC));
	if (read(watch, events, sizeof(events)) > 0)
		inotify_add_watch(watch, path_of("fifo"), IN_ACCESS);
	assert_int_equal(ask(MAPPED_PATH, path_of("fifo"), by_inode(path_of("fifo")), -1), -ESTALE);
	assert_int_equal(mapped_open_unverified(path_of("fifo")), -ESTALE);
	assert_int_equal(read(watch, events, sizeof(events)), -1);
	assert_int_equal(close(watch) | unlink(path_of("fifo")), 0);
}

static void a_link_of_proc_does_not_lead_out_of_the_root(void **state)
{
	(void)state;
	assert_int_equal(ask(MAPPED_MEMORY, "", by_inode("/proc/self/exe"), -1), 0);
	assert_int_equal(ask(MAPPED_PATH, "/proc/self/exe", by_inode("/proc/self/exe"), -1), -ELOOP);
	assert_int_equal(ask(MAPPED_MEMORY, "", by_id(1), -1), -ESTALE);
}

static void a_debug_file_needs_the_build_id_of_the_given_program(void **state)
{
	int right = write_program("right", ET_DYN, 1), wrong = write_program("wrong", ET_DYN, 2);

	(void)state;
	close(write_program("debug", ET_DYN, 1));
	assert_int_equal(ask(MAPPED_DEBUG, path_of("debug"), by_id(2), right), 0);
	assert_int_equal(ask(MAPPED_DEBUG, path_of("debug"), by_id(1), wrong), -ESTALE);
	assert_int_equal(ask(MAPPED_DEBUG, path_of("debug"), by_id(1), -1), -EINVAL);
	assert_int_equal(close(right) | close(wrong), 0);
	assert_int_equal(unlink(path_of("right")) | unlink(path_of("wrong")) | unlink(path_of("debug")), 0);
}

static void a_malformed_request_is_refused(void **state)
{
	struct mapped_request unended = { MAPPED_PATH };

	(void)state;
	memset(unended.path, '/', sizeof(unended.path));
	assert_int_equal(mapped_open(&unended, -1), -EINVAL);
	assert_int_equal(mapped_open(&(struct mapped_request){ MAPPED_JIT + 1 }, -1), -EINVAL);
	assert_int_equal(mapped_open(&(struct mapped_request){ MAPPED_JIT, 0 }, -1), -EINVAL);
	assert_int_equal(mapped_open(&(struct mapped_request){ MAPPED_PATH, -1 }, -1), -EINVAL);
	assert_int_equal(ask(MAPPED_PATH, "/", (struct file_identity){ .build_id.size = 21 }, -1), -EINVAL);
}

static void a_note_that_is_cut_off_has_no_build_id(void **state)
{
	const uint32_t note[] = { 4, 8, NT_GNU_BUILD_ID, 0x554e47, 7, 0 };
	struct build_id id;

	(void)state;
	for (size_t size = 0; size <= sizeof(note); size++)
		assert_int_equal(build_id_from_notes(note, size, 4, &id), size == sizeof(note));
	assert_true(id.size == 8 && id.bytes[0] == 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_path_gives_only_the_file_with_that_identity),
		cmocka_unit_test(a_link_that_leads_upwards_is_followed_while_other_files_are_renamed),
		cmocka_unit_test(knowing_its_inode_gives_no_file_that_is_not_a_program),
		cmocka_unit_test(a_fifo_is_not_even_opened),
		cmocka_unit_test(a_link_of_proc_does_not_lead_out_of_the_root),
		cmocka_unit_test(a_debug_file_needs_the_build_id_of_the_given_program),
		cmocka_unit_test(a_malformed_request_is_refused),
		cmocka_unit_test(a_note_that_is_cut_off_has_no_build_id),
	};
	int failed = mkdtemp(folder) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;

	rmdir(folder);
	return failed;
}
