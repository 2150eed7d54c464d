#include "decode/syscall/numbers.h"

#include "decode/tracepoint/system_names.h"
#include "proto/util/array.h"

#include <errno.h>
#include <linux/net.h>
#include <stdio.h>

/* Since Linux 5.1 a new call has the same number everywhere. These are the ones that libseccomp may lack. */
#define RECENT_FIRST 439
static const char *const recent[] = {
	"faccessat2",	     "process_madvise",
	"epoll_pwait2",	     "mount_setattr",
	"quotactl_fd",	     "landlock_create_ruleset",
	"landlock_add_rule", "landlock_restrict_self",
	"memfd_secret",	     "process_mrelease",
	"futex_waitv",	     "set_mempolicy_home_node",
	"cachestat",	     "fchmodat2",
	"map_shadow_stack",  "futex_wake",
	"futex_wait",	     "futex_requeue",
	"statmount",	     "listmount",
	"lsm_get_self_attr", "lsm_set_self_attr",
	"lsm_list_modules",  "mseal",
	"setxattrat",	     "getxattrat",
	"listxattrat",	     "removexattrat",
	"open_tree_attr",    "file_getattr",
	"file_setattr",
};
#define X86_64_URETPROBE 335
#define X86_64_UPROBE 336

static const char *const socket_calls[] = {
	[SYS_SOCKET] = "socket",
	[SYS_BIND] = "bind",
	[SYS_CONNECT] = "connect",
	[SYS_LISTEN] = "listen",
	[SYS_ACCEPT] = "accept",
	[SYS_GETSOCKNAME] = "getsockname",
	[SYS_GETPEERNAME] = "getpeername",
	[SYS_SOCKETPAIR] = "socketpair",
	[SYS_SEND] = "send",
	[SYS_RECV] = "recv",
	[SYS_SENDTO] = "sendto",
	[SYS_RECVFROM] = "recvfrom",
	[SYS_SHUTDOWN] = "shutdown",
	[SYS_SETSOCKOPT] = "setsockopt",
	[SYS_GETSOCKOPT] = "getsockopt",
	[SYS_SENDMSG] = "sendmsg",
	[SYS_RECVMSG] = "recvmsg",
	[SYS_ACCEPT4] = "accept4",
	[SYS_RECVMMSG] = "recvmmsg",
	[SYS_SENDMMSG] = "sendmmsg",
};

enum machine {
	X86_64 = 1,
	I386 = 2,
	ARM64 = 4,
	ARM = 8,
};

/* The forms of calls that no suffix explains, or whose arguments are in another order. */
static const struct form {
	const char *name, *call;
	unsigned int machines;
	const char *registers; /* a digit for each argument, or NULL if they are in order */
} forms[] = {
	{ "_newselect", "select", I386 | ARM },
	{ "arm_fadvise64_64", "fadvise64", ARM, "0241" },
	{ "arm_sync_file_range", "sync_file_range", ARM, "0241" },
	{ "clone", "clone", I386 | ARM64 | ARM, "01243" },
	{ "fadvise64_64", "fadvise64", I386 },
	{ "fstatat64", "newfstatat", I386 | ARM },
	{ "fstatfs64", "fstatfs", I386 | ARM, "02" },
	{ "mmap", "old_mmap", I386 },
	{ "select", "old_select", I386 },
	{ "statfs64", "statfs", I386 | ARM, "02" },
	{ "sync_file_range2", "sync_file_range", ARM, "0241" },
	{ "ugetrlimit", "getrlimit", I386 | ARM },
};

static const struct form *form_find(const char *name, unsigned int machines)
{
	for (size_t i = 0; i < ARRAY_LENGTH(forms); i++)
		if (forms[i].machines & machines && !strcmp(forms[i].name, name))
			return &forms[i];
	return NULL;
}

const struct system_call *call_find_by_form(const char *name)
{
	static const char *const suffixes[] = { "_time64", "64", "32" };
	const struct form *form = form_find(name, I386 | ARM);
	char stem[64];

	if (form)
		return call_find(form->call);
	for (size_t i = 0; i < ARRAY_LENGTH(suffixes); i++) {
		int size = (int)strlen(name) - (int)strlen(suffixes[i]);

		if (size <= 0 || strcmp(name + size, suffixes[i]) != 0)
			continue;
		snprintf(stem, sizeof(stem), "%.*s", size, name);
		if (call_find(stem))
			return call_find(stem);
	}
	return NULL;
}

/* `long_offsets` is for the 32-bit forms that were added for large files. */
static enum syscall_integer integer_of(enum call_integer integer, bool narrow, bool long_offsets)
{
	switch (integer) {
	case CALL_INT:
		return SYSCALL_INTEGER_S32;
	case CALL_UINT:
		return SYSCALL_INTEGER_U32;
	case CALL_U16:
		return SYSCALL_INTEGER_U16;
	case CALL_LONG:
		return narrow ? SYSCALL_INTEGER_S32 : SYSCALL_INTEGER_64;
	case CALL_ULONG:
	case CALL_POINTER:
		return narrow ? SYSCALL_INTEGER_U32 : SYSCALL_INTEGER_64;
	case CALL_OFFSET:
		if (narrow && !long_offsets)
			return SYSCALL_INTEGER_S32;
		break;
	default:
		break;
	}
	return narrow ? SYSCALL_INTEGER_PAIR : SYSCALL_INTEGER_64;
}

static struct call_number number_of(const char *name, enum machine machine)
{
	const struct form *form = form_find(name, machine);
	const struct system_call *call = call_find(form ? form->call : name) ?: call_find_by_form(name) ?: call_find("unknown");
	struct call_argument arguments[SYSCALL_ARGUMENTS];
	struct call_number number = { call };
	size_t count = call_arguments(call, arguments);
	uint8_t source = 0;

	number.entry.flags = (call->flags & CALL_EXECS ? SYSCALL_CALL_EXEC : 0) |
			     (call->flags & CALL_FORKS ? SYSCALL_CALL_FORK : 0) |
			     (call->flags & CALL_EXITS ? SYSCALL_CALL_NO_RETURN : 0);
	for (size_t i = 0; i < count; i++) {
		const struct call_type *type = arguments[i].type;
		enum syscall_integer integer =
			integer_of(type->integer, machine & (I386 | ARM), strcmp(name, call->name) != 0);

		if (form && form->registers)
			source = (uint8_t)(form->registers[i] - '0');
		else if (machine == ARM && integer == SYSCALL_INTEGER_PAIR)
			source += source % 2; /* a pair begins at an even register */
		number.entry.arguments[i] =
			(struct syscall_argument){ type->reads, integer, source, type->size };
		source += integer == SYSCALL_INTEGER_PAIR ? 2 : 1;
	}
	return number;
}

static const char *name_of(const struct system_calls *known, enum machine machine, size_t number)
{
	if (number - RECENT_FIRST < ARRAY_LENGTH(recent))
		return recent[number - RECENT_FIRST];
	if (number == SYSCALL_NUMBER_EXITED && machine & (X86_64 | ARM64))
		return "exited";
	if (machine == X86_64 && (number == X86_64_URETPROBE || number == X86_64_UPROBE))
		return number == X86_64_UPROBE ? "uprobe" : "uretprobe";
	if (machine == I386 && number - SYSCALL_SOCKETCALL_BASE < ARRAY_LENGTH(socket_calls))
		return socket_calls[number - SYSCALL_SOCKETCALL_BASE];
	return known ? system_call_name(known, machine & (I386 | ARM), (int64_t)number) : NULL;
}

int call_numbers(const char *arch, enum syscall_abi abi, struct call_number numbers[SYSCALL_NUMBERS])
{
	const enum machine wide = strcmp(arch, "x86_64") ? ARM64 : X86_64;
	const enum machine machine = abi == SYSCALL_ABI_64 ? wide : wide == X86_64 ? I386 : ARM;
	const struct call_number unknown = number_of("unknown", machine);
	struct system_calls *known;

	if (system_calls_new(arch, &known) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < SYSCALL_NUMBERS; i++) {
		const char *name = name_of(known, machine, i);

		if (name && !strcmp(name, "socketcall"))
			numbers[i] = (struct call_number){ .entry.flags = SYSCALL_CALL_SOCKETCALL };
		else
			numbers[i] = name ? number_of(name, machine) : unknown;
	}
	system_calls_free(known);
	return 0;
}
