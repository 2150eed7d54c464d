/* Failures as both ends see them: a JSON-RPC code and one sentence for the user.
 *
 * A function that takes a `struct error *` fills it when it fails and leaves it alone otherwise. The sentence
 * says what failed, why, and what to do, with no program name in front and no newline behind. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

enum error_code {
	ERROR_PARSE = -32700,
	ERROR_REQUEST = -32600,
	ERROR_METHOD = -32601,
	ERROR_PARAMS = -32602, /* also every fault in a session spec */
	ERROR_INTERNAL = -32603,
	ERROR_DENIED = 1,
	ERROR_NO_SESSION = 2,
	ERROR_EXISTS = 3,
	ERROR_NO_EVENT = 4,
	ERROR_NO_TARGET = 5,
	ERROR_LIMIT = 6,
	ERROR_UNSUPPORTED = 7,
	ERROR_STATE = 8,  /* the session cannot do that now */
	ERROR_CURSOR = 9, /* the cursor is another session's */
	ERROR_SYSTEM = 10,
};

#define ERROR_MESSAGE_MAX 2048

struct error {
	int code;
	char message[ERROR_MESSAGE_MAX];
};

/* Both return -1, so that a caller can fail in one statement. */
int error_set(struct error *error, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));
int error_no_memory(struct error *error);

/* Inside a function like printf: writes the message that `format` begins to the array `buffer`. */
#define FORMAT_INTO(buffer, format)                                                                          \
	do {                                                                                                 \
		va_list arguments;                                                                           \
		va_start(arguments, format);                                                                 \
		vsnprintf(buffer, sizeof(buffer), format, arguments);                                        \
		va_end(arguments);                                                                           \
	} while (0)

#ifdef __clang_analyzer__ /* which cannot see into them */
#define error_set(...) (error_set(__VA_ARGS__), -1)
#define error_no_memory(error) (error_no_memory(error), -1)
#endif
