/* Masks the passwords, tokens and keys in a command line, without allocating memory.
 *
 * A secret is the value that follows a secret's name, as in `--password=x`, `--password x`, `-token x` and
 * `API_KEY=x`, the password in a URL, or the value of a well-known option such as `mysql -px`. It may lie
 * within an argument, such as the script of `sh -c`. Where it is unclear how far a secret reaches, too much
 * is masked rather than too little. */
#pragma once

#include "decode/bytes.h"

#include <stdbool.h>

/* Stands for a secret of any length. */
#define SECRET_MASK "***"

/* Further names of secrets: globs, which match a whole name without its dashes, in any case. One such as "-p"
 * also takes a value that is attached, as in `-pSECRET`. */
struct secret_patterns {
	const char *const *globs;
	size_t count;
};

/* Copies `argv`, in which a NUL ends each argument, to `out` with a mask in place of each secret. `cut` says
 * that `argv` is only the beginning of the command line. Returns the size of the copy. That is more than
 * `room` if it does not fit, in which case `out` holds its beginning. */
size_t secrets_mask(const struct secret_patterns *patterns, struct bytes argv, bool cut, unsigned char *out,
		    size_t room);
