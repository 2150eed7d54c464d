/* The lines of `syscall:` events, from made-up records. In the expected text, ` stands for a double quote. */
#include "stream/encode/encode.h"
#include "tests/support/call_record.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/un.h>

#include <cmocka.h>

static struct call_record record;

#define RECORD(...) (record = (struct call_record){ .head = { __VA_ARGS__ } })
#define TEXT(text) call_record_add(&record, text, sizeof(text))

static const char *line_of(const char *call)
{
	static char line[1 << 17];
	struct json json = { line, line + sizeof(line) - 1 };
	struct traced_event *event = call_event_new(call, 0);
	struct encoder *encoder = encoder_new(0);

	assert_int_equal(encoder_add_event(encoder, event), 0);
	encode_sample(
		encoder, &json,
		&(struct sample){ event, .pid = -1, .tid = -1, .cpu = -1, .raw = call_record_raw(&record) },
		&(struct sample_context){ 0 });
	*json.at = '\0';
	for (char *at = line; (at = strchr(at, '"'));)
		*at = '`';
	encoder_free(encoder);
	event_destroy(event);
	return strchr(line + 1, ',') + 1;
}

#define assert_shows(call, part)                                                                             \
	do {                                                                                                 \
		if (!strstr(line_of(call), part))                                                            \
			fail_msg("%s lacks %s", line_of(call), part);                                        \
	} while (0)

static uint32_t file_add(struct syscall_file file, const void *bytes, size_t size)
{
	uint32_t location = call_record_add(&record, &file, sizeof(file));

	call_record_add(&record, bytes, size);
	return location + (uint32_t)(size << 16);
}

static void a_failed_open(void **state)
{
	(void)state;
	RECORD(.arguments = { AT_FDCWD, 0x1000, O_CLOEXEC }, .ret = -2, .duration = 8120, .absent = 1);
	record.head.data[1] = TEXT("/etc/x");
	assert_string_equal(
		line_of("openat"),
		"`fields`:{`dfd`:-100,`filename`:`/etc/x`,`flags`:524288,`mode`:0,`ret`:-2,`duration`:8120},"
		"`names`:{`dfd`:`AT_FDCWD`,`flags`:`O_RDONLY|O_CLOEXEC`,`ret`:`ENOENT`}");
}

static void a_bad_pointer_costs_only_its_field(void **state)
{
	(void)state;
	RECORD(.ret = -14, .absent = 1);
	record.head.data[1] = TEXT("b");
	assert_string_equal(line_of("rename"),
			    "`fields`:{`newname`:`b`,`ret`:-14,`duration`:0},`names`:{`ret`:`EFAULT`}");
	RECORD(.cut = 1);
	record.head.data[0] = call_record_add(&record, "abc", 3);
	record.head.data[1] = TEXT("");
	assert_string_equal(line_of("rename"),
			    "`fields`:{`oldname`:`abc`,`newname`:``,`ret`:0,`duration`:0},`cut`:[`oldname`]");
}

static void an_unfinished_call_has_no_result(void **state)
{
	(void)state;
	RECORD(.flags = SYSCALL_RECORD_UNFINISHED, .arguments = { 0, 0x7f00, 8 }, .ret = -38, .duration = 5,
	       .cut = 1 << SYSCALL_FIELD_DURATION);
	record.head.data[0] = file_add((struct syscall_file){ SYSCALL_FILE_PIPE, .inode = 77 }, "", 0);
	assert_string_equal(line_of("read"),
			    "`fields`:{`fd`:0,`buf`:`0x7f00`,`count`:8,`duration`:5},"
			    "`names`:{`fd`:`pipe:[77]`},`cut`:[`duration`],`unfinished`:true");
}

static void an_exec_has_its_words_and_their_odd_bytes(void **state)
{
	(void)state;
	RECORD(.ppid = 7, .uid = 1000, .cut = 2);
	record.head.data[0] = TEXT("/bin/ls");
	record.head.data[1] = call_record_add(&record, "ls\0\0a\xff\0cu", 9);
	record.head.cwd = TEXT("/tmp");
	assert_string_equal(
		line_of("execve"),
		"`fields`:{`filename`:`/bin/ls`,`argv`:[`ls`,``,`a\uFFFD`,`cu`],`envp`:`0x0`,`ppid`:7,`uid`:1000,"
		"`cwd`:`/tmp`,`ret`:0,`duration`:0},`cut`:[`argv`],`bytes`:{`fields.argv[2]`:`61ff`}");
}

static void a_descriptor_is_named_by_what_it_refers_to(void **state)
{
	const struct sockaddr_in both[2] = { { AF_INET, htons(80), { htonl(0x0a000001) } },
					     { AF_INET, htons(9) } };
	char path[SYSCALL_PATH_MAX + 1] = "", expected[SYSCALL_PATH_MAX + 64];

	(void)state;
	RECORD(.cut = 1);
	record.head.data[0] = file_add((struct syscall_file){ SYSCALL_FILE_PATH }, "/\xff ", 4);
	assert_shows("close", "`names`:{`fd`:`/\uFFFD `},`cut`:[`names.fd`],`bytes`:{`names.fd`:`2fff20`}");
	RECORD();
	record.head.data[0] = file_add((struct syscall_file){ SYSCALL_FILE_DELETED },
				       memset(path, 'a', SYSCALL_PATH_MAX), sizeof(path));
	snprintf(expected, sizeof(expected), "`fd`:`%s (deleted)`", path);
	assert_shows("close", expected);
	record.head.data[0] = file_add((struct syscall_file){ SYSCALL_FILE_SOCKET, 16, 16 }, both, 32);
	assert_shows("close", "`fd`:`10.0.0.1:80`");
	record.head.data[0] = file_add((struct syscall_file){ SYSCALL_FILE_SOCKET, 0, 16 }, &both[1], 16);
	assert_shows("close", "`fd`:`local:0.0.0.0:9`");
	record.head.data[0] = file_add((struct syscall_file){ SYSCALL_FILE_SOCKET, .inode = 5 }, "", 0);
	assert_shows("close", "`fd`:`socket:[5]`");
}

static void socket_addresses_have_their_usual_notation(void **state)
{
	const struct sockaddr_in6 ipv6 = { AF_INET6, htons(443), 0, IN6ADDR_LOOPBACK_INIT };

	(void)state;
	RECORD();
	record.head.data[1] = call_record_add(&record, &ipv6, sizeof(ipv6));
	assert_shows("connect", "`uservaddr`:`[::1]:443`");
	assert_shows("sendmsg", "`msg`:`0x0`,`addr`:`[::1]:443`");
	record.head.data[1] = call_record_add(&record, &(struct sockaddr_un){ AF_UNIX, "/run/x\0junk" }, 110);
	assert_shows("connect", "`uservaddr`:`/run/x`");
	record.head.data[1] = call_record_add(&record, &(struct sockaddr_un){ AF_UNIX, "\0name" }, 7);
	assert_shows("connect", "`uservaddr`:`@name`");
	record.head.data[1] = call_record_add(&record, &(struct sockaddr){ AF_NETLINK, "\0\0\7" }, 6);
	assert_shows("connect", "`uservaddr`:`AF_NETLINK:00000700`");
}

static void values_have_names(void **state)
{
	static const struct {
		const char *call;
		uint64_t arguments[SYSCALL_ARGUMENTS];
		const char *names;
	} cases[] = {
		{ "open",
		  { 0, O_WRONLY | O_CREAT | O_SYNC, 0640 },
		  "{`flags`:`O_WRONLY|O_CREAT|O_SYNC`,`mode`:`0640`}" },
		{ "open",
		  { 0, O_RDWR | O_TMPFILE | 1U << 30, 0 },
		  "{`flags`:`O_RDWR|O_TMPFILE|0x40000000`,`mode`:`0000`}" },
		{ "open", { 0, O_DIRECTORY, 0777 }, "{`flags`:`O_RDONLY|O_DIRECTORY`}" },
		{ "mknod", { 0, S_IFIFO | 0600 }, "{`mode`:`S_IFIFO|0600`}" },
		{ "access", { 0 }, "{`mode`:`F_OK`}" },
		{ "kill", { 1, 15 }, "{`sig`:`SIGTERM`}" },
		{ "socket",
		  { AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 17 },
		  "{`family`:`AF_INET6`,`type`:`SOCK_DGRAM|SOCK_CLOEXEC`,`protocol`:`IPPROTO_UDP`}" },
		{ "socket", { AF_UNIX, SOCK_STREAM }, "{`family`:`AF_UNIX`,`type`:`SOCK_STREAM`}" },
		{ "setsockopt", { 3, 6, 1 }, "{`level`:`SOL_TCP`,`optname`:`TCP_NODELAY`}" },
		{ "setsockopt",
		  { 3, SOL_SOCKET, SO_REUSEADDR },
		  "{`level`:`SOL_SOCKET`,`optname`:`SO_REUSEADDR`}" },
		{ "fcntl", { 3, F_SETFD, 1 }, "{`cmd`:`F_SETFD`,`arg`:`FD_CLOEXEC`}" },
		{ "clone",
		  { 0x1200011 },
		  "{`clone_flags`:`CLONE_CHILD_CLEARTID|CLONE_CHILD_SETTID|SIGCHLD`}" },
		{ "futex", { 0, 128 }, "{`op`:`FUTEX_WAIT|FUTEX_PRIVATE_FLAG`}" },
		{ "mmap",
		  { 0, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1 },
		  "{`prot`:`PROT_READ`,`flags`:`MAP_PRIVATE|MAP_ANONYMOUS`,`ret`:`0x7f00`}" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		RECORD(.ret = 0x7f00, .absent = 0x3f);
		memcpy(record.head.arguments, cases[i].arguments, sizeof(cases[i].arguments));
		assert_shows(cases[i].call, cases[i].names);
	}
}

static void structures_give_fields(void **state)
{
	(void)state;
	RECORD();
	record.head.data[2] = call_record_add(&record, (uint64_t[]){ O_CREAT, 0600 }, 16);
	assert_shows("openat2", "`flags`:`O_RDONLY|O_CREAT`,`mode`:`0600`");
	record.head.data[0] = call_record_add(&record, (int[]){ 3, 4 }, 8);
	assert_shows("pipe2", "`fildes`:[3,4]");
	RECORD();
	record.head.data[3] = call_record_add(&record, &(int){ 111 }, 4);
	assert_shows("getsockopt", "`error`:`ECONNREFUSED`");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failed_open),
		cmocka_unit_test(a_bad_pointer_costs_only_its_field),
		cmocka_unit_test(an_unfinished_call_has_no_result),
		cmocka_unit_test(an_exec_has_its_words_and_their_odd_bytes),
		cmocka_unit_test(a_descriptor_is_named_by_what_it_refers_to),
		cmocka_unit_test(socket_addresses_have_their_usual_notation),
		cmocka_unit_test(values_have_names),
		cmocka_unit_test(structures_give_fields),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
