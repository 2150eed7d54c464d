#include "client/cli/command.h"
#include "client/cli/print_reply.h"
#include "client/cli/private_daemon.h"
#include "proto/util/array.h"
#include "proto/util/json_get.h"
#include "proto/util/program_path.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <glob.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define PMUS "/sys/bus/event_source/devices/"

enum verdict {
	VERDICT_OK,
	VERDICT_LIMITED, /* some feature is missing */
	VERDICT_BLOCKED, /* this user cannot trace at all */
};

struct findings {
	struct json_object *list;
	bool blocked;
};

/* `fix` is left out of a finding that needs none. */
__attribute__((format(printf, 5, 6))) static void note(struct findings *findings, const char *check,
						       enum verdict verdict, const char *fix,
						       const char *format, ...)
{
	static const char *const verdicts[] = { "ok", "limited", "blocked" };
	struct json_object *finding = command_params("check", check);
	char detail[ERROR_MESSAGE_MAX];

	FORMAT_INTO(detail, format);
	member_set_string(finding, "status", verdicts[verdict]);
	member_set_string(finding, "detail", detail);
	if (verdict != VERDICT_OK && fix)
		member_set_string(finding, "fix", fix);
	json_object_array_add(findings->list, finding);
	findings->blocked |= verdict == VERDICT_BLOCKED;
}

static bool file_mentions(const char *path, const char *text)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char line[4096];

	while (file && !found && fgets(line, sizeof(line), file))
		found = strstr(line, text);
	if (file)
		fclose(file);
	return found;
}

static long file_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char line[32];
	long number = file && fgets(line, sizeof(line), file) ? strtol(line, NULL, 10) : 0;

	if (file)
		fclose(file);
	return number;
}

static void status_check(struct findings *findings, struct json_object *status)
{
	struct json_object *errors = member(status, "config_errors"), *memory = member(status, "memory");
	bool same = strcmp(member_string(status, "version"), PACKAGE_VERSION) == 0;
	bool tight = member_unsigned(memory, "used") > member_unsigned(memory, "budget") / 10 * 9;

	note(findings, "daemon", same ? VERDICT_OK : VERDICT_LIMITED,
	     "install the same version on both sides, and restart the daemon",
	     "version %s answers, with %d sessions", member_string(status, "version"),
	     (int)member_unsigned(status, "sessions"));
	if (member_bool(status, "restart_needed"))
		note(findings, "keeper", VERDICT_LIMITED, "restart the daemon: systemctl restart perfstream",
		     "perfstreamd was upgraded, and a reload does not replace its keeper");
	note(findings, "memory budget", tight ? VERDICT_LIMITED : VERDICT_OK,
	     "stop a session, or give some a smaller -m or --backlog", "%s of %s in use",
	     size_text(member_unsigned(memory, "used")).text,
	     size_text(member_unsigned(memory, "budget")).text);
	for (size_t i = 0; i < array_length(errors); i++)
		note(findings, "failed session", VERDICT_LIMITED,
		     "correct the cause and reload; perfstreamd --check tries session files first", "%s",
		     json_object_get_string(json_object_array_get_idx(errors, i)));
}

static void events_check(struct findings *findings, struct connection *connection)
{
	struct json_object *result = NULL;
	struct error error;

	if (connection_call(connection, "event.list", command_params("glob", "*:*"), &result, &error) < 0)
		note(findings, "daemon's events", VERDICT_LIMITED, NULL, "%s", error.message);
	else
		note(findings, "daemon's events",
		     array_length(member(result, "events")) ? VERDICT_OK : VERDICT_LIMITED,
		     "use a kernel with CONFIG_EVENT_TRACING", "it knows %zu tracepoints",
		     array_length(member(result, "events")));
	json_object_put(result);
}

/* Has the daemon open a session on its own keeper and close it again, so the answer is the one that a real
 * session gets. It takes the right to start sessions; for others there is no finding. */
static void calls_check(struct findings *findings, struct connection *connection, struct json_object *status)
{
	struct json_object *params = json_object_new_object();
	char spec[256];
	struct error error;

	snprintf(spec, sizeof(spec),
		 "{\"name\":\"doctor-%d\",\"events\":[\"syscall:openat\"],\"tids\":[%d],\"count\":true}",
		 getpid(), (int)member_unsigned(status, "pid"));
	json_object_object_add(params, "spec", json_tokener_parse(spec));
	if (connection_call(connection, "session.check", params, NULL, &error) == 0)
		note(findings, "system calls", VERDICT_OK, NULL,
		     "syscall: events, with paths, command lines and peers");
	else if (error.code != ERROR_DENIED || strstr(error.message, "syscall:openat"))
		note(findings, "system calls", VERDICT_LIMITED, NULL, "%s", error.message);
}

/* A private daemon that cannot start is no finding here: `programs_check` or `rights_check` says why. */
static void private_calls_check(struct findings *findings, struct endpoint endpoint)
{
	struct private_daemon *daemon = NULL;
	struct connection *connection = NULL;
	struct json_object *status = NULL;
	struct error error;

	if (private_daemon_connect(&endpoint, &daemon, &connection, &error) == 0 &&
	    connection_call(connection, "daemon.status", NULL, &status, &error) == 0)
		calls_check(findings, connection, status);
	json_object_put(status);
	connection_close(connection);
	private_daemon_release(daemon);
}

/* Returns true if tracing would use a private daemon, which has only this user's rights. */
static bool daemon_check(struct findings *findings, const struct endpoint *endpoint)
{
	struct connection *connection = NULL;
	struct json_object *status = NULL;
	struct error error;
	int result = connection_open(endpoint, &connection, &error);
	bool absent = !endpoint->socket && !endpoint->host && (result == -ENOENT || result == -ECONNREFUSED);

	if (absent) {
		note(findings, "daemon", VERDICT_LIMITED,
		     "for named sessions: systemctl enable --now perfstream.socket",
		     "no service runs, so trace, stat and top start a private daemon");
	} else if (result < 0 || connection_call(connection, "daemon.status", NULL, &status, &error) < 0) {
		note(findings, "daemon", VERDICT_BLOCKED, NULL, "%s", error.message);
	} else {
		status_check(findings, status);
		events_check(findings, connection);
		calls_check(findings, connection, status);
	}
	json_object_put(status);
	connection_close(connection);
	return absent;
}

/* Opens an event on this process that is never enabled. */
static void rights_check(struct findings *findings)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_DUMMY,
					.disabled = 1,
					.exclude_kernel = 1 };
	long paranoid = file_number("/proc/sys/kernel/perf_event_paranoid");
	int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC), cause = errno;
	const char *fix = geteuid() ? "use sudo, or start the service and join the group perfstream"
				    : "in a container, grant CAP_SYS_ADMIN and allow perf_event_open";

	if (fd < 0) {
		note(findings, "rights", VERDICT_BLOCKED, fix,
		     "perf_event_open fails: %s; perf_event_paranoid is %ld", strerror(cause), paranoid);
		return;
	}
	close(fd);
	note(findings, "rights", geteuid() ? VERDICT_LIMITED : VERDICT_OK, fix, "%s",
	     geteuid() ? "this user can profile their own programs, but tracepoints need root"
		       : "root can open events");
}

static void kernel_check(struct findings *findings)
{
	struct utsname host = { 0 };

	uname(&host);
	if (strverscmp(host.release, "5.10") < 0)
		note(findings, "kernel", VERDICT_BLOCKED, "use Linux 5.10 or later", "Linux %s is too old",
		     host.release);
	else if (access("/proc/sys/kernel/perf_event_paranoid", F_OK) < 0)
		note(findings, "kernel", VERDICT_BLOCKED, "use a kernel with CONFIG_PERF_EVENTS",
		     "Linux %s has no perf events", host.release);
	else if (strverscmp(host.release, "6.0") < 0)
		note(findings, "kernel", VERDICT_LIMITED, "use Linux 6.0 or later",
		     "Linux %s cannot always say how many samples were lost", host.release);
	else
		note(findings, "kernel", VERDICT_OK, NULL, "Linux %s on %s", host.release, host.machine);
}

static void features_check(struct findings *findings)
{
	static const struct {
		const char *check, *path, *text; /* without `text`, `path` is a pattern that must match */
		const char *gives, *fix;
	} features[] = {
		{ "tracepoints", "/proc/filesystems", "tracefs", "SYSTEM:NAME events, and most recipes",
		  "use a kernel with CONFIG_EVENT_TRACING" },
		{ "uprobes", PMUS "uprobe", NULL, "uprobe: and uretprobe: events",
		  "use a kernel with CONFIG_UPROBE_EVENTS" },
		{ "kprobes", PMUS "kprobe", NULL, "kprobe: and kretprobe: events",
		  "use a kernel with CONFIG_KPROBE_EVENTS" },
		{ "breakpoints", PMUS "breakpoint", NULL, "mem: events",
		  "use a kernel with CONFIG_HAVE_HW_BREAKPOINT" },
		{ "hardware events", PMUS "{cpu,cpu_core,armv*}", NULL,
		  "cycles, instructions and cache events",
		  "let a virtual machine see the PMU, or profile with cpu-clock" },
		{ "Intel PT", PMUS "intel_pt", NULL, "live branch traces",
		  "it takes an Intel processor, and mostly bare metal" },
		{ "BTF", "/sys/kernel/btf/vmlinux", NULL,
		  "syscall: events, and names for the enum values of some tracepoints",
		  "use a kernel with CONFIG_DEBUG_INFO_BTF" },
		{ "cgroup v2", "/proc/self/mounts", " cgroup2 ", "units and containers in samples",
		  "mount cgroup2, as systemd does" },
		{ "systemd", "/run/systemd/system", NULL, "the service, and --unit",
		  "run perfstreamd yourself, and use --cgroup" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(features); i++) {
		glob_t matches = { 0 };
		bool there = features[i].text ? file_mentions(features[i].path, features[i].text)
					      : glob(features[i].path, GLOB_BRACE, NULL, &matches) == 0;

		globfree(&matches);
		note(findings, features[i].check, there ? VERDICT_OK : VERDICT_LIMITED, features[i].fix,
		     "%s%s", there ? "" : "missing; needed for ", features[i].gives);
	}
	if (file_number("/proc/sys/kernel/kptr_restrict") >= 2)
		note(findings, "kernel symbols", VERDICT_LIMITED, "sysctl kernel.kptr_restrict=1",
		     "their addresses are hidden even from root");
}

static void programs_check(struct findings *findings, bool daemon_needed)
{
	static const char *const names[] = { "perfstreamd",	  "perfstream-worker", "perfstream-replay",
					     "perfstream-export", "perfstream-query",  "perfstream-forward" };
	char path[PATH_MAX];
	struct error error;
	bool all = true;

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (program_find(i == 0 ? SBINDIR : PKGLIBEXECDIR, names[i], path, &error) == 0)
			continue;
		note(findings, "programs", i <= 1 && daemon_needed ? VERDICT_BLOCKED : VERDICT_LIMITED,
		     "install the whole package; forward is built only with libnats", "%s", error.message);
		all = false;
	}
	if (all)
		note(findings, "programs", VERDICT_OK, NULL, "the daemon and all helpers are installed");
}

static void findings_print(FILE *out, struct json_object *result)
{
	for (size_t i = 0; i < array_length(member(result, "findings")); i++) {
		struct json_object *finding = json_object_array_get_idx(member(result, "findings"), i);

		fprintf(out, "%-8s %-16s ", member_string(finding, "status"),
			member_string(finding, "check"));
		cell_print(out, member(finding, "detail"), CELL_TEXT, SIZE_MAX);
		if (member(finding, "fix"))
			fprintf(out, "\n%26s-> %s", "", member_string(finding, "fix"));
		fputc('\n', out);
	}
}

static int doctor_run(struct options *options)
{
	struct json_object *result = json_object_new_object();
	struct findings findings = { json_object_new_array() };
	bool absent = daemon_check(&findings, &options->endpoint);

	json_object_object_add(result, "findings", findings.list);
	if (absent) {
		rights_check(&findings);
		private_calls_check(&findings, options->endpoint);
	}
	if (!options->endpoint.host) {
		kernel_check(&findings);
		features_check(&findings);
		programs_check(&findings, absent);
	}
	return print_reply(options, result, "findings", findings_print) || findings.blocked;
}

const struct command command_doctor = {
	.name = "doctor",
	.synopsis = "",
	.summary = "say what this host supports, and how to fix the rest",
	.help = "Checks the daemon, your rights and the kernel's features. It exits 1 if you\n"
		"cannot trace at all. With -H it checks only the way to the daemon and its state.\n\n"
		"Example:\n"
		"  perfstream doctor\n",
	.option_groups = OPTIONS_OUTPUT,
	.run = doctor_run,
};
