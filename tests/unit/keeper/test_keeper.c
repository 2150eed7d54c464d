/* Both ends of the link in one process, against the real kernel. */
#include "base/fd.h"
#include "host/keeper_client.h"
#include "keeper/closer.h"
#include "keeper/held_fds.h"
#include "keeper/requests.h"
#include "privsep/file_policy.h"
#include "privsep/tracefs.h"
#include "proto/util/quantity.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define CAPACITY 300
#define PATIENCE_MS 60000

static struct closer *closer;
static struct held_fds *store;
static struct requests *channels;
static struct wire_fds worker_fds;
static int control[2];

static void worker_arrive(void)
{
	assert_int_equal(requests_new(store, -1, &worker_fds, &channels), 0);
	keeper_attach(control[0], worker_fds.fds);
}

static void worker_die(void)
{
	wire_fds_close(&worker_fds);
	requests_free(channels);
}

static int set_up(void **state)
{
	(void)state;
	assert_int_equal(closer_new(&closer), 0);
	assert_int_equal(held_fds_new(closer, CAPACITY, &store), 0);
	worker_arrive();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	worker_die();
	held_fds_free(store);
	closer_free(closer);
	return 0;
}

static void need_tracefs(void)
{
	if (tracefs_root() < 0)
		skip();
}

static size_t held_count(void)
{
	struct keeper_item *items;
	size_t count;

	assert_int_equal(keeper_list(&items, &count), 0);
	for (size_t i = 0; i < count; i++)
		close(items[i].fd);
	free(items);
	return count;
}

static size_t open_event_count(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	assert_non_null(folder);
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		char target[64] = "";

		if (readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) > 0)
			count += strcmp(target, "anon_inode:[perf_event]") == 0;
	}
	if (folder)
		closedir(folder);
	return count;
}

static void wait_for_closer(void)
{
	/* The reply to this comes after every release before it. */
	held_count();
	while (!closer_wait(closer))
		;
}

static struct keeper_event tracepoint_event(uint32_t session, const char *tracepoint)
{
	struct keeper_event event = {
		.session = session, .pid = KEEPER_PID_SELF, .cpu = -1, .cgroup_fd = -1
	};
	char path[256], *id;

	snprintf(path, sizeof(path), "events/%s/id", tracepoint);
	assert_int_equal(keeper_read(KEEPER_ROOT_TRACEFS, path, 32, &id, NULL), 0);
	event.attr.type = PERF_TYPE_TRACEPOINT;
	event.attr.config = strtoull(id, NULL, 10);
	free(id);
	return event;
}

static uint32_t open_and_drop(const struct keeper_event *event)
{
	struct keeper_item item;
	enum keeper_step step;

	assert_int_equal(keeper_open_event(event, &item, &step), 0);
	close(item.fd);
	return item.handle;
}

static void assert_refused(const struct keeper_event *event, int code, enum keeper_step expected)
{
	enum keeper_step step = !expected;
	struct keeper_item item;

	assert_int_equal(keeper_open_event(event, &item, &step), code);
	assert_int_equal(step, expected);
}

static bool probe_is_registered(const char *tracepoint)
{
	int fd = openat(tracefs_root(), "uprobe_events", O_RDONLY);
	char *list, word[256];
	bool found;

	assert_int_equal(fd_read_all(fd, 1 << 24, &list, NULL), 0);
	snprintf(word, sizeof(word), ":%s ", tracepoint);
	found = strstr(list, word);
	free(list);
	return found;
}

/* The kernel decodes the instruction at a site when its event is opened, so a site must be code. */
static int first_site(void)
{
	return 1;
}

static int second_site(void)
{
	return 2;
}

static int third_site(void)
{
	return 3;
}

/* Turns the address in `data` into an offset in this program, which is the first object. */
static int offset_find(struct dl_phdr_info *program, size_t size, void *data)
{
	uint64_t *place = data;

	(void)size;
	for (const Elf64_Phdr *part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum;
	     part++) {
		uint64_t into = *place - program->dlpi_addr - part->p_vaddr;

		if (part->p_type == PT_LOAD && into < part->p_filesz) {
			*place = part->p_offset + into;
			return 1;
		}
	}
	return -1;
}

static struct fetch_site site_at(int (*function)(void))
{
	struct fetch_site site = { .offset = (uintptr_t)function };

	assert_int_equal(dl_iterate_phdr(offset_find, &site.offset), 1);
	return site;
}

extern const char __executable_start[]; /* NOLINT: the linker's name */

/* Where a function lies in this program's file. The kernel probes only what it can read as an instruction. */
#define OFFSET_OF(function) ((uintptr_t)(function) - (uintptr_t)__executable_start)

static void add_uprobe(uint32_t session, char *tracepoint)
{
	struct fetch_site site = site_at(first_site);
	int fd = keeper_open_elf("/proc/self/exe");

	*tracepoint = '\0';
	assert_int_equal(keeper_add_probe(session, fd, &site, tracepoint), 0);
	close(fd);
}

static void next_worker_gets_everything_in_order(void **state)
{
	struct keeper_item item, *items;
	size_t count;

	(void)state;
	for (uint32_t i = 0; i < 2 * WIRE_FDS_MAX + 1; i++) {
		assert_int_equal(keeper_create_memory(1 + i % 2, (struct keeper_tag){ { i } }, 4096, &item),
				 0);
		assert_int_equal(pwrite(item.fd, &i, sizeof(i), 0), sizeof(i));
		assert_int_equal(ftruncate(item.fd, 0), -1);
		close(item.fd);
	}
	assert_int_equal(keeper_release(1, item.handle), 0);
	worker_die();
	worker_arrive();

	assert_int_equal(keeper_list(&items, &count), 0);
	assert_int_equal(count, 2 * WIRE_FDS_MAX);
	for (uint32_t i = 0, content; i < count; i++) {
		assert_int_equal(pread(items[i].fd, &content, sizeof(content), 0), sizeof(content));
		assert_int_equal(content, i);
		assert_int_equal(items[i].tag.words[0], i);
		assert_int_equal(items[i].session, 1 + i % 2);
		close(items[i].fd);
	}
	free(items);
	assert_int_equal(keeper_release(2, 0), 0);
	assert_int_equal(held_count(), WIRE_FDS_MAX);
}

static void release_behind_an_unread_reply_is_done(void **state)
{
	struct wire_request request = { .verb = WIRE_CREATE_MEMORY, .session = 1, .size = 4096 };
	struct pollfd reply = { .fd = worker_fds.fds[WIRE_EVENTS], .events = POLLIN };

	(void)state;
	assert_int_equal(wire_send(reply.fd, &request, offsetof(struct wire_request, text) + 1, NULL), 0);
	assert_int_equal(poll(&reply, 1, PATIENCE_MS), 1);
	for (int i = 0; i < 100; i++)
		assert_int_equal(keeper_release(2, 0), 0);
	assert_int_equal(keeper_release(1, 0), 0);
	worker_die();
	worker_arrive();
	assert_int_equal(held_count(), 0);
}

static void malformed_requests_get_an_error(void **state)
{
	static union {
		struct wire_request request;
		char bytes[2 * sizeof(struct wire_request)];
	} message;
	const size_t text = offsetof(struct wire_request, text);
	const size_t sizes[] = { 1, text, text + 1, text + 2, sizeof(message) };

	(void)state;
	memset(&message, 'x', sizeof(message));
	message.request.text[1] = '\0';
	for (size_t channel = 0; channel < WIRE_CHANNELS; channel++) {
		for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
			struct wire_reply reply;
			struct wire_fds fds;

			assert_int_equal(wire_send(worker_fds.fds[channel], &message, sizes[i], NULL), 0);
			assert_true(wire_receive(worker_fds.fds[channel], &reply, sizeof(reply), &fds, 1) >
				    0);
			assert_int_equal(reply.status, -EINVAL);
			assert_int_equal(fds.count, 0);
		}
	}
}

static void only_listed_files_open(void **state)
{
	static const struct {
		const char *path;
		enum keeper_root root;
	} refused[] = {
		{ "self/environ", KEEPER_ROOT_PROC },
		{ "1/mem", KEEPER_ROOT_PROC },
		{ "1/root/etc/passwd", KEEPER_ROOT_PROC },
		{ "1/task/../environ", KEEPER_ROOT_PROC },
		{ "kcore", KEEPER_ROOT_PROC },
		{ "/etc/passwd", KEEPER_ROOT_PROC },
		{ "", KEEPER_ROOT_PROC },
		{ "trace_pipe", KEEPER_ROOT_TRACEFS },
		{ "events/../instances", KEEPER_ROOT_TRACEFS },
		{ "fs/cgroup/../../kernel", KEEPER_ROOT_SYS },
		{ "forward.env", KEEPER_ROOT_CONFIG },
		{ "sessions.d/..", KEEPER_ROOT_CONFIG },
		{ "kallsyms", (enum keeper_root)99 },
	};
	char path[64], *text;
	size_t size;

	(void)state;
	for (size_t i = 0; i < sizeof(refused) / sizeof(*refused); i++)
		assert_int_equal(keeper_open(refused[i].root, refused[i].path), -EPERM);

	snprintf(path, sizeof(path), "%d/task/%d/stat", getpid(), getpid());
	assert_int_equal(keeper_read(KEEPER_ROOT_PROC, path, 4096, &text, &size), 0);
	assert_int_equal(strtol(text, NULL, 10), getpid());
	assert_int_equal(strlen(text), size);
	free(text);

	/* It lies behind a link, and holds "1\n". */
	assert_int_equal(
		keeper_read(KEEPER_ROOT_SYS, "bus/event_source/devices/software/type", 1, &text, NULL),
		-EFBIG);
	assert_int_equal(
		keeper_read(KEEPER_ROOT_SYS, "bus/event_source/devices/software/type", 2, &text, NULL), 0);
	assert_string_equal(text, "1\n");
	free(text);
}

static void only_programs_open_as_elf(void **state)
{
	(void)state;
	assert_int_equal(keeper_open_elf("/etc/passwd"), -ENOEXEC);
	assert_int_equal(keeper_open_elf("/dev/zero"), -ENOEXEC);
	assert_int_equal(keeper_open_elf("/"), -ENOEXEC);
	assert_int_equal(keeper_open_elf("test_keeper"), -EINVAL);
	assert_int_equal(close(keeper_open_elf("/bin/sh")), 0);
}

static void refused_events_leave_nothing_open(void **state)
{
	struct keeper_event good, event;
	char *type;

	(void)state;
	need_tracefs();
	good = tracepoint_event(1, "syscalls/sys_enter_lseek");

	event = good;
	event.attr.sigtrap = event.attr.remove_on_exec = true;
	assert_refused(&event, -EPERM, KEEPER_STEP_OPEN);
	event = good;
	event.ring_bytes = 3 << 16;
	assert_refused(&event, -EINVAL, KEEPER_STEP_OPEN);
	event = good;
	event.filter = "no_such_field == 1";
	assert_refused(&event, -EINVAL, KEEPER_STEP_FILTER);
	event = good;
	event.attr.inherit = true;
	event.ring_bytes = 1 << 16;
	assert_refused(&event, -EINVAL, KEEPER_STEP_MAP);
	event = good;
	event.session = 2;
	event.group_handle = open_and_drop(&good);
	assert_refused(&event, -EBADF, KEEPER_STEP_OPEN);
	if (keeper_read(KEEPER_ROOT_SYS, "bus/event_source/devices/uprobe/type", 32, &type, NULL) == 0) {
		event = good;
		event.attr.type = strtoul(type, NULL, 10);
		assert_refused(&event, -EPERM, KEEPER_STEP_OPEN);
		free(type);
	}

	wait_for_closer();
	assert_int_equal(open_event_count(), 1);
}

static void last_close_waits_for_openers_but_duplicates_do_not(void **state)
{
	struct tracefs_burst other_daemon = { 0 };
	struct keeper_event event;
	uint64_t released;

	(void)state;
	need_tracefs();
	event = tracepoint_event(1, "syscalls/sys_enter_lseek");
	for (int i = 0; i < 50; i++)
		open_and_drop(&event);
	while (!other_daemon.active)
		tracefs_burst_begin(&other_daemon);

	released = monotonic_ms();
	keeper_release(1, 0);
	while (open_event_count() > 1)
		poll(NULL, 0, 1);
	poll(NULL, 0, 200);
	/* It yields for half a second, which a loaded machine may have used up. */
	assert_true(open_event_count() == 1 || monotonic_ms() - released >= 500);
	tracefs_burst_end(&other_daemon);
	wait_for_closer();
	assert_int_equal(open_event_count(), 0);
}

static void descriptors_waiting_to_close_fail_no_open(void **state)
{
	struct keeper_event event;

	(void)state;
	need_tracefs();
	event = tracepoint_event(1, "syscalls/sys_enter_lseek");
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < CAPACITY; i++)
			open_and_drop(&event);
		assert_int_equal(open_event_count(), CAPACITY);
		assert_refused(&event, -EMFILE, KEEPER_STEP_OPEN);
		keeper_release(1, 0);
	}
}

static void events_can_be_released_without_the_memory(void **state)
{
	struct keeper_event event;
	struct keeper_item memory;

	(void)state;
	need_tracefs();
	assert_int_equal(keeper_create_memory(1, (struct keeper_tag){ { 0 } }, 4096, &memory), 0);
	close(memory.fd);
	event = tracepoint_event(1, "syscalls/sys_enter_lseek");
	open_and_drop(&event);
	open_and_drop(&event);
	event.session = 2;
	open_and_drop(&event);

	keeper_release(1, KEEPER_HANDLE_EVENTS);
	wait_for_closer();
	assert_int_equal(open_event_count(), 1);
	assert_int_equal(held_count(), 2);
}

static void probe_goes_with_its_session(void **state)
{
	char kept[192], orphan[192];
	struct keeper_event event;

	(void)state;
	need_tracefs();
	add_uprobe(1, kept);
	add_uprobe(2, orphan);
	event = tracepoint_event(1, kept);
	event.attr.disabled = true;
	open_and_drop(&event);

	worker_die();
	worker_arrive();
	wait_for_closer();
	assert_false(probe_is_registered(orphan));
	assert_true(probe_is_registered(kept));

	keeper_release(1, 0);
	wait_for_closer();
	assert_false(probe_is_registered(kept));
}

static void an_event_takes_more_sites_until_it_is_opened(void **state)
{
	struct fetch_site site = site_at(second_site);
	int fd = keeper_open_elf("/proc/self/exe");
	struct keeper_event event;
	char tracepoint[192];

	(void)state;
	need_tracefs();
	add_uprobe(1, tracepoint);
	assert_int_equal(keeper_add_probe(2, fd, &site, tracepoint), -EBUSY);
	assert_int_equal(keeper_add_probe(1, fd, &site, tracepoint), 0);
	event = tracepoint_event(1, tracepoint);
	event.attr.disabled = true;
	open_and_drop(&event);
	site = site_at(third_site);
	assert_int_equal(keeper_add_probe(1, fd, &site, tracepoint), -EBUSY);
	close(fd);

	keeper_release(1, 0);
	wait_for_closer();
	assert_false(probe_is_registered(tracepoint));
}

static void start_removes_only_dead_daemons_probes(void **state)
{
	const char *dead = "perfstream_1/p7";
	char live[192];
	int fd;

	(void)state;
	need_tracefs();
	add_uprobe(1, live);
	fd = openat(tracefs_root(), "uprobe_events", O_WRONLY | O_APPEND);
	assert_true(dprintf(fd, "p:%s /proc/self/exe:0x1000\n", dead) > 0);
	close(fd);

	/* A new program, because a fork would share our claim. */
	if (fork() == 0) {
		execl("/proc/self/exe", "test_keeper", "start", NULL);
		_exit(EXIT_FAILURE);
	}
	assert_true(wait(NULL) > 0);
	assert_false(probe_is_registered(dead));
	assert_true(probe_is_registered(live));
}

static void kprobe_symbol_is_one_word(void **state)
{
	const char *const symbols[] = { "", "0xffffffff81000000", "schedule x=%ax", "schedule\n-:other",
					"a/b" };
	struct fetch_site site = { 0 };
	char tracepoint[192] = "";

	(void)state;
	for (size_t i = 0; i < sizeof(symbols) / sizeof(*symbols); i++) {
		snprintf(site.symbol, sizeof(site.symbol), "%s", symbols[i]);
		assert_int_equal(keeper_add_probe(1, -1, &site, tracepoint), -EINVAL);
	}
}

/* The programs get no target, so they trace nothing. */
static void programs_take_only_what_is_their_sessions(void **state)
{
	struct keeper_event output = { .session = 1, .pid = KEEPER_PID_SELF, .cpu = 0, .cgroup_fd = -1 };
	enum keeper_obstacle obstacle;
	struct keeper_item programs;
	uint32_t own, foreign;

	(void)state;
	if (keeper_load_programs(1, (struct keeper_tag){ 0 }, (struct keeper_programs){ 0 }, &programs,
				 &obstacle) < 0)
		skip();
	close(programs.fd);
	output.attr =
		(struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_BPF_OUTPUT };
	own = open_and_drop(&output);
	output.session = 2;
	foreign = open_and_drop(&output);

	assert_int_equal(keeper_set_output(1, 0, own), 0);
	assert_int_equal(keeper_set_output(1, UINT32_MAX, own), -E2BIG);
	assert_int_equal(keeper_set_output(1, 0, foreign), -EBADF);
	assert_int_equal(keeper_set_output(1, 0, programs.handle), -EBADF);
	assert_int_equal(keeper_set_output(2, 0, foreign), -EBADF);
	assert_int_equal(keeper_open_part(1, 1000), -EINVAL);
	assert_int_equal(keeper_open_part(2, KEEPER_PART_FIND), -EINVAL);
	assert_int_equal(keeper_load_programs(1, (struct keeper_tag){ 0 }, (struct keeper_programs){ 0 },
					      &programs, &obstacle),
			 -EEXIST);

	keeper_release(1, KEEPER_HANDLE_EVENTS);
	assert_int_equal(keeper_open_part(1, KEEPER_PART_FIND), -EINVAL);
	assert_int_equal(held_count(), 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(next_worker_gets_everything_in_order),
		TEST(release_behind_an_unread_reply_is_done),
		TEST(malformed_requests_get_an_error),
		TEST(only_listed_files_open),
		TEST(only_programs_open_as_elf),
		TEST(refused_events_leave_nothing_open),
		TEST(last_close_waits_for_openers_but_duplicates_do_not),
		TEST(descriptors_waiting_to_close_fail_no_open),
		TEST(events_can_be_released_without_the_memory),
		TEST(programs_take_only_what_is_their_sessions),
		TEST(probe_goes_with_its_session),
		TEST(start_removes_only_dead_daemons_probes),
		TEST(an_event_takes_more_sites_until_it_is_opened),
		TEST(kprobe_symbol_is_one_word),
	};

	probes_init();
	if (argc == 2 && strcmp(argv[1], "start") == 0)
		return EXIT_SUCCESS;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
		return EXIT_FAILURE;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
