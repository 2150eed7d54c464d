/* A call stack, as `stacks_resolve` gives it. Its texts end in NUL, and may not be UTF-8. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* With these a stack always fits into a line: one that has more frames or more text is cut short. */
#define STACK_FRAMES_MAX 1024
#define STACK_TEXT_MAX (96U << 10)

/* Room in which whoever writes a frame out can keep the result. Other frames may share it. */
struct frame_memo {
	uint64_t serial, ip; /* of the frame that it holds */
	uint32_t size;
	bool leaf;
	char text[224];
};

struct frame {
	uint64_t ip;
	const char *symbol; /* demangled, or NULL */
	const char *dso;    /* a path, "[kernel]", "[MODULE]", "[bpf]", "[vdso]", "[jit]", or NULL */
	uint32_t symbol_size, dso_size;
	uint64_t symbol_offset; /* of `ip` from the start of `symbol` */
	uint64_t offset;	/* of `ip` in the file, with `has_offset` */
	bool has_offset;
	uint64_t serial;	 /* with `ip`, it stands for all of the above */
	struct frame_memo *memo; /* or NULL */
};

struct stack {
	const struct frame *frames; /* leaf first */
	size_t count;
	bool truncated; /* there were more callers */
};
