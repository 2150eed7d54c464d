/* The names that lines give to errors and signals. */
#pragma once

#include <stdint.h>

/* Above every error and signal that has a name. */
#define CODE_NAMED_MAX 540

/* Empty for a number without a name. */
struct code_name {
	char text[24];
};

struct code_name code_error_name(int64_t code);	 /* "ENOENT" for 2 */
struct code_name code_signal_name(int64_t code); /* "SIGKILL" for 9 */
