/* The version of the running kernel. Vendors backport features, so test for the feature itself where that
 * can be done. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/utsname.h>

/* `version` is like "5.16". */
static inline bool kernel_is_at_least(const char *version)
{
	struct utsname host;

	return uname(&host) == 0 && strverscmp(host.release, version) >= 0;
}
