#include "proto/condition/code_names.h"

#include "proto/util/array.h"

#include <signal.h>

#define ERRNO_KERNEL_FIRST 512

static struct code_name name_join(const char *prefix, const char *rest)
{
	struct code_name name = { "" };

	if (rest && strlen(prefix) + strlen(rest) < sizeof(name.text))
		stpcpy(stpcpy(name.text, prefix), rest);
	return name;
}

struct code_name code_error_name(int64_t code)
{
	/* These never reach a program, so libc has no names for them, but a tracepoint sees them. */
	static const char *const kernel_names[] = {
		"ERESTARTSYS",
		"ERESTARTNOINTR",
		"ERESTARTNOHAND",
		"ENOIOCTLCMD",
		"ERESTART_RESTARTBLOCK",
		"EPROBE_DEFER",
		"EOPENSTALE",
		"ENOPARAM",
		NULL,
		"EBADHANDLE",
		"ENOTSYNC",
		"EBADCOOKIE",
		"ENOTSUPP",
		"ETOOSMALL",
		"ESERVERFAULT",
		"EBADTYPE",
		"EJUKEBOX",
		"EIOCBQUEUED",
		"ERECALLCONFLICT",
		"ENOGRACE",
	};
	const uint64_t kernel_index = (uint64_t)code - ERRNO_KERNEL_FIRST;

	_Static_assert(ERRNO_KERNEL_FIRST + ARRAY_LENGTH(kernel_names) <= CODE_NAMED_MAX, "all are below it");
	if (kernel_index < ARRAY_LENGTH(kernel_names))
		return name_join("", kernel_names[kernel_index]);
	return name_join("", code > 0 && code < CODE_NAMED_MAX ? strerrorname_np((int)code) : NULL);
}

struct code_name code_signal_name(int64_t code)
{
	return name_join("SIG", code > 0 && code < NSIG ? sigabbrev_np((int)code) : NULL);
}
