#include "decode/tracepoint/system_names.h"

#include "proto/condition/code_names.h"

#include <errno.h>
#include <fnmatch.h>
#include <seccomp.h>
#include <stdlib.h>

struct system_calls {
	char *names[SYSTEM_CALLS_MAX], *narrow_names[SYSTEM_CALLS_MAX];
};

static bool matches(const char *pattern, const char *arch)
{
	return fnmatch(pattern, arch, FNM_EXTMATCH) == 0;
}

bool system_numbers_are_generic(const char *arch)
{
	return !arch || !matches("@(alpha|mips|parisc|sparc)*", arch);
}

void system_name_errno(struct text *text, int64_t result)
{
	if (result < 0 && result > -CODE_NAMED_MAX)
		text_string(text, code_error_name(-result).text);
}

void system_name_signal(struct text *text, int64_t number)
{
	text_string(text, code_signal_name(number).text);
}

static uint32_t seccomp_arch(const char *arch)
{
	if (matches("i[3-6]86", arch))
		return SCMP_ARCH_X86;
	if (matches("arm64", arch))
		return SCMP_ARCH_AARCH64;
	if (matches("armv*l", arch))
		return SCMP_ARCH_ARM;
	return seccomp_arch_resolve_name(arch);
}

/* The 32-bit programs that a kernel runs. */
static uint32_t narrow_arch(uint32_t token)
{
	switch (token) {
	case SCMP_ARCH_X86_64:
		return SCMP_ARCH_X86;
	case SCMP_ARCH_AARCH64:
		return SCMP_ARCH_ARM;
	default:
		return token & __AUDIT_ARCH_64BIT ? 0 : token;
	}
}

int system_calls_new(const char *arch, struct system_calls **calls)
{
	uint32_t token = arch ? seccomp_arch(arch) : 0, narrow = narrow_arch(token);
	struct system_calls *made = token ? calloc(1, sizeof(*made)) : NULL;

	if (token && !made)
		return -ENOMEM;
	for (int number = 0; made && number < SYSTEM_CALLS_MAX; number++) {
		made->names[number] = seccomp_syscall_resolve_num_arch(token, number);
		made->narrow_names[number] = narrow ? seccomp_syscall_resolve_num_arch(narrow, number) : NULL;
	}
	*calls = made;
	return 0;
}

void system_calls_free(struct system_calls *calls)
{
	for (size_t number = 0; calls && number < SYSTEM_CALLS_MAX; number++) {
		free(calls->names[number]);
		free(calls->narrow_names[number]);
	}
	free(calls);
}

const char *system_call_name(const struct system_calls *calls, bool narrow, int64_t number)
{
	char *const *names = narrow ? calls->narrow_names : calls->names;

	return number >= 0 && number < SYSTEM_CALLS_MAX ? names[number] : NULL;
}
