/* Which files a bare name such as "libssl" or "postgres" stands for. */
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

/* Whether the last part of `path` is `name`, alone or with a version behind it: "libc" is libc.so.6 and
 * libc-2.31.so but not libcrypt.so.1, and "python3" is python3.11. */
static inline bool file_is_named(const char *path, const char *name)
{
	const char *slash = strrchr(path, '/'), *rest = slash ? slash + 1 : path;

	if (strncmp(rest, name, strlen(name)) != 0)
		return false;
	rest += strlen(name);
	return !*rest || (!strncmp(rest, ".so", 3) && (!rest[3] || rest[3] == '.')) ||
	       ((*rest == '.' || *rest == '-') && isdigit((unsigned char)rest[1]));
}
