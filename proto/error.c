#include "proto/error.h"

#include <stdarg.h>
#include <stdio.h>

int(error_set)(struct error *error, int code, const char *format, ...)
{
	va_list arguments;

	error->code = code;
	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
	return -1;
}

int(error_no_memory)(struct error *error)
{
	return error_set(error, ERROR_SYSTEM, "out of memory");
}
