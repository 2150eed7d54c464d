/* What a format may need to know about the kernel that wrote it. Each callback may be NULL, and each may be
 * called from any thread. It must outlive the plans that were compiled with it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct plan_kernel {
	const char *arch; /* as uname -m spells it; NULL leaves out system call names */
	unsigned int long_size;
	bool (*type_size)(void *context, const char *type, uint64_t *size);
	bool (*enum_value)(void *context, const char *name, int64_t *value);
	/* Loads the kernel's symbols for the next two callbacks, or returns NULL. It is slow, so it is
	 * called while compiling a plan that names functions and not at the first sample. */
	void *(*functions_load)(void *context);
	const char *(*function_name)(void *functions, uint64_t address);
	void (*functions_free)(void *functions);
	void *context;
	/* The most bytes of a string argument that a system call's event holds. It leaves `size` alone
	 * where that is unknown. */
	void (*user_string_max)(void *context, uint64_t *size);
};
