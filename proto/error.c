#include "proto/error.h"

int(error_set)(struct error *error, int code, const char *format, ...)
{
	error->code = code;
	FORMAT_INTO(error->message, format);
	return -1;
}

int(error_no_memory)(struct error *error)
{
	return error_set(error, ERROR_SYSTEM, "out of memory");
}
