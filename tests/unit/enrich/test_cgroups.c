/* Units, containers and cgroup targets, on made-up hosts of each kind. A folder's inode stands for its id. */
#include "base/clock.h"
#include "durable/durable.h"
#include "enrich/cgroups.h"
#include "host/cgroup_tree.h"
#include "host/cgroup_watch.h"
#include "proto/spec.h"
#include "tests/support/made_up_host.h"

#include <poll.h>
#include <sys/mman.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define V2 "sys/fs/cgroup"

static struct durable *durable;
static struct cgroups *cgroups;
static struct cgroup_watch *target;
static struct error error;
static int memory_fd;

static void task_put(int32_t tid, const char *membership)
{
	char name[64];

	snprintf(name, sizeof(name), "proc/%d/task/%d/cgroup", tid, tid);
	host_put(name, membership);
}

static uint64_t cgroup_put(const char *folder)
{
	struct stat status;

	host_put(folder, NULL);
	assert_int_equal(stat(host_path(folder), &status), 0);
	return status.st_ino;
}

static void host_make_hybrid(bool perf_on_v1)
{
	host_remove(V2);
	host_put(V2 "/unified/cgroup.controllers", "");
	if (perf_on_v1) {
		host_put(V2 "/perf_event/cgroup.procs", "");
		task_put(getpid(), "5:net_cls,perf_event:/\n1:name=systemd:/\n0::/");
	}
}

static void worker_start(void)
{
	cgroups_free(cgroups);
	durable_free(durable);
	assert_int_equal(durable_attach(memory_fd, durable_file_size(cgroups_durable_size()), &durable), 0);
	assert_int_equal(cgroups_new(durable, true, &cgroups), 0);
}

static const char *path_of(uint64_t id, int32_t tid, uint64_t ts)
{
	static const struct traced_event event = { .attr.sample_type = PERF_SAMPLE_CGROUP };
	const struct cgroup *cgroup = cgroups_find(
		cgroups, &(struct sample){ &event, .pid = tid, .tid = tid, .time = ts, .cgroup = id });

	return cgroup ? cgroup->path : "";
}

static void paths_name_their_unit_and_container(void **state)
{
	static const char *const cases[][3] = {
		{ "/system.slice/nginx.service", "nginx.service", "" },
		{ "/system.slice/system-getty.slice/getty@tty1.service/sub", "getty@tty1.service", "" },
		{ "/system.slice/_cpu.service", "cpu.service", "" },
		{ "/system.slice/a\\x2db.mount", "a\\x2db.mount", "" },
		{ "/user.slice/user-1000.slice/user@1000.service/app.slice/x.service", "user@1000.service",
		  "" },
		{ "/system.slice", "", "" },
		{ "/mine/nginx.service", "", "" },
		{ "/system.slice/docker-" ID ".scope/init.scope", "docker-" ID ".scope", ID },
		{ "/docker/" ID, "", ID },
		{ "/kubepods/burstable/pod1234/" ID, "", ID },
		{ "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:" ID,
		  "containerd.service", ID },
		{ "/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon-" ID ".scope", "" },
		{ "/docker/a" ID, "", "" },
		{ "/lxc.payload.web/system.slice/x.service", "", "web" },
	};
	char name[CGROUP_NAME_BYTES];

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_string_equal(cgroup_path_unit(cases[i][0], name) ? name : "", cases[i][1]);
		assert_string_equal(cgroup_path_container(cases[i][0], name) ? name : "", cases[i][2]);
	}
}

static void a_cgroup_is_named_however_it_came_and_went(void **state)
{
	uint64_t early = cgroup_put(V2 "/early/"), with_task, without_task;

	(void)state;
	worker_start();
	with_task = cgroup_put(V2 "/with/");
	without_task = cgroup_put(V2 "/a/without/");
	host_remove(V2 "/early");
	task_put(7, "0::/with");
	assert_string_equal(path_of(early, 7, 1), "/early");
	assert_string_equal(path_of(with_task, 7, 1), "/with");
	assert_string_equal(path_of(without_task, 7, 1), "/a/without");
	assert_string_equal(path_of(UINT64_MAX / 3, 7, 1), "");
	assert_string_equal(path_of(1, 7, 1), "");
	cgroups_record(cgroups, &(struct record){ .type = PERF_RECORD_CGROUP,
						  .cgroup = { UINT64_MAX / 3, "/brief" } });
	assert_string_equal(path_of(UINT64_MAX / 3, 7, 1), "/brief");
	durable_commit(durable);
	worker_start();
	assert_string_equal(path_of(early, 7, 1), "/early");
	assert_string_equal(path_of(UINT64_MAX / 3, 7, 1), "/brief");
}

static void old_paths_give_way_and_are_never_mixed_up(void **state)
{
	const uint64_t first = 1ULL << 40, count = 50000;
	char path[256];

	(void)state;
	worker_start();
	for (uint64_t id = first; id < first + count; id++) {
		snprintf(path, sizeof(path), "/%0*llu", (int)(id % 200), (unsigned long long)id);
		cgroups_add(cgroups, id, path);
		durable_commit(durable);
	}
	for (uint64_t id = first + count - 1; id >= first + count - 2000; id--)
		assert_int_equal(strtoull(path_of(id, 0, 1) + 1, NULL, 10), id);
	for (uint64_t id = first; id < first + 100; id++)
		assert_string_equal(path_of(id, 0, 1), "");
}

static void task_fork(int32_t parent, int32_t child, uint64_t ts)
{
	cgroups_record(cgroups, &(struct record){ .type = PERF_RECORD_FORK,
						  .task = { child, parent, child, parent, ts } });
}

static void with_perf_event_on_v1_tasks_are_followed_instead_of_ids(void **state)
{
	uint64_t misleading;

	(void)state;
	host_make_hybrid(true);
	misleading = cgroup_put(V2 "/unified/wrong.service/");
	task_put(1, "0::/init.scope");
	task_put(7, "5:net_cls,perf_event:/\n0::/system.slice/a.service");
	worker_start();
	assert_string_equal(path_of(misleading, 7, 1), "/system.slice/a.service");
	task_fork(7, 8, 2);
	task_fork(1, 9, 2);
	assert_string_equal(path_of(1, 8, 3), "/system.slice/a.service");
	assert_string_equal(path_of(1, 9, 3), "");

	task_put(7, "1:name=systemd:/b.service");
	cgroups_record(cgroups, &(struct record){ .type = PERF_RECORD_COMM, .comm = { 7, 7, "b", true } });
	assert_string_equal(path_of(1, 7, 4), "/b.service");
	task_put(7, "0::/c.service (deleted)");
	assert_string_equal(path_of(1, 7, NS_PER_SECOND), "/c.service");
	cgroups_record(cgroups, &(struct record){ .type = PERF_RECORD_EXIT, .task = { 7, 1, 7, 1 } });
	task_put(7, "0::/successor.service");
	assert_string_equal(path_of(1, 7, 2 * NS_PER_SECOND), "/c.service");
}

static int target_make(struct spec spec)
{
	cgroup_watch_free(target);
	target = NULL;
	return cgroup_watch_new(&spec, NULL, &target, &error);
}

static uint64_t target_id(void)
{
	uint64_t id = 0;
	int fd = cgroup_watch_find(target, &id);

	assert_true(fd == -ENOENT || !close(fd));
	return id;
}

static bool target_is_due(void)
{
	return poll(&(struct pollfd){ cgroup_watch_fd(target), POLLIN }, 1, 0);
}

static void a_unit_is_found_when_it_starts_and_restarts(void **state)
{
	uint64_t id;

	(void)state;
	cgroup_put(V2 "/system.slice/other.service/web@a\\x20b.service/");
	assert_int_equal(target_make((struct spec){ .unit = "web@a b" }), 0);
	assert_int_equal(target_id(), 0);
	assert_false(target_is_due());
	cgroup_put(V2 "/system.slice/system-web.slice/");
	assert_true(target_is_due());
	assert_int_equal(target_id(), 0);
	for (int start = 0; start < 2; start++) {
		id = cgroup_put(V2 "/system.slice/system-web.slice/web@a\\x20b.service/");
		assert_true(target_is_due());
		assert_int_equal(target_id(), id);
		assert_string_equal(cgroup_watch_path(target),
				    "/system.slice/system-web.slice/web@a\\x20b.service");
		host_remove(V2 "/system.slice/system-web.slice/web@a\\x20b.service");
		assert_true(target_is_due());
		assert_int_equal(target_id(), 0);
	}
}

static void a_cgroup_may_be_spelled_in_several_ways(void **state)
{
	static const char *const spellings[] = { "/a/b", "a/b/", "//a/./b", "/sys/fs/cgroup/unified/a/b" };
	uint64_t id;

	(void)state;
	host_make_hybrid(false);
	id = cgroup_put(V2 "/unified/a/b/");
	for (size_t i = 0; i < sizeof(spellings) / sizeof(spellings[0]); i++) {
		assert_int_equal(target_make((struct spec){ .cgroup = spellings[i] }), 0);
		assert_int_equal(target_id(), id);
	}
	host_remove(V2 "/unified/a/b");
	assert_true(target_is_due());
	assert_int_equal(target_id(), 0);
}

static void with_perf_event_on_v1_only_its_own_cgroups_confine_events(void **state)
{
	(void)state;
	host_make_hybrid(true);
	cgroup_put(V2 "/unified/a/");
	assert_int_equal(target_make((struct spec){ .cgroup = "/a" }), 0);
	assert_true(cgroup_watch_is_wide(target) && cgroup_watch_covers(target, "/a/b"));
	assert_false(cgroup_watch_covers(target, "/ab"));
	assert_int_equal(target_make((struct spec){ .unit = "user.slice" }), 0);
	assert_true(cgroup_watch_is_wide(target) && cgroup_watch_covers(target, "/user.slice/x.scope"));
	assert_false(cgroup_watch_covers(target, "/x.service/user.slice"));
	assert_int_equal(target_make((struct spec){ .unit = "a", .count = true }), -1);
	cgroup_put(V2 "/perf_event/docker/");
	assert_int_equal(target_make((struct spec){ .cgroup = "docker" }), 0);
	assert_true(!cgroup_watch_is_wide(target) && target_id());
}

static void bad_targets_say_what_is_wrong(void **state)
{
	static const char *const cases[][3] = {
		{ "/missing", NULL, "no cgroup \"/missing\"" },
		{ "a/../..", NULL, "\"..\"" },
		{ NULL, "getty@.service", "template" },
		{ NULL, "daily.timer", "runs no processes" },
		{ NULL, "web*", "no unit name" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_int_equal(target_make((struct spec){ .cgroup = cases[i][0], .unit = cases[i][1] }),
				 -1);
		assert_non_null(strstr(error.message, cases[i][2]));
	}
}

static int set_up(void **state)
{
	(void)state;
	host_make();
	host_put(V2 "/cgroup.controllers", "");
	memory_fd = memfd_create("durable", MFD_CLOEXEC);
	return ftruncate(memory_fd, (off_t)durable_file_size(cgroups_durable_size()));
}

static int tear_down(void **state)
{
	(void)state;
	host_remove("");
	return close(memory_fd);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(paths_name_their_unit_and_container),
		TEST(a_cgroup_is_named_however_it_came_and_went),
		TEST(old_paths_give_way_and_are_never_mixed_up),
		TEST(with_perf_event_on_v1_tasks_are_followed_instead_of_ids),
		TEST(a_unit_is_found_when_it_starts_and_restarts),
		TEST(a_cgroup_may_be_spelled_in_several_ways),
		TEST(with_perf_event_on_v1_only_its_own_cgroups_confine_events),
		TEST(bad_targets_say_what_is_wrong),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
