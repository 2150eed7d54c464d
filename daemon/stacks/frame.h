/* A call stack, as `stacks_resolve` gives it. Its texts end in NUL, and may not be UTF-8. */
#pragma once

#include "elf/source/place.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* With these a stack always fits into a line: one that has more frames or more text is cut short. */
#define STACK_FRAMES_MAX 1024
#define STACK_TEXT_MAX (96U << 10)
/* Of JSON. The frames beyond it keep their names, and go without lines. */
#define STACK_SOURCE_MAX (160U << 10)

#define FRAME_MEMO_BLOCK 32U

/* The encoder keeps a frame's JSON here, to copy it when the frame comes again. Different frames may share
 * a memo, so compare `serial` and `ip` before using it. */
struct frame_memo {
	uint64_t serial, ip; /* of the frame that it holds */
	uint32_t size, capacity;
	bool leaf;
	char *text; /* its capacity is a multiple of FRAME_MEMO_BLOCK */
};

/* Where a frame's code came from. */
struct frame_source {
	struct frame_source *next; /* for the frame cache */
	uint32_t json_size;	   /* at most */
	uint32_t inlined_count;
	struct frame_memo memo; /* for the frame, if it has a capacity; its text follows `places` */
	/* The inlined functions, innermost first, and then the place in the frame's own function. */
	struct source_place places[];
};

struct frame {
	uint64_t ip;
	const char *symbol; /* demangled, or NULL */
	const char *dso;    /* a path, "[kernel]", "[MODULE]", "[bpf]", "[vdso]", "[jit]", or NULL */
	uint32_t symbol_size, dso_size;
	uint64_t symbol_offset; /* of `ip` from the start of `symbol` */
	uint64_t offset;	/* of `ip` in the file, with `has_offset` */
	bool has_offset;
	const struct frame_source *source; /* or NULL */
	uint64_t serial;		   /* frames with the same `serial` and `ip` are equal */
	struct frame_memo *memo;	   /* or NULL */
};

static inline void frame_set_dso(struct frame *frame, const char *dso)
{
	frame->dso = dso;
	frame->dso_size = (uint32_t)strlen(dso);
}

struct stack {
	const struct frame *frames; /* leaf first */
	size_t count;
	bool truncated; /* there were more callers */
};

/* A stack that is unwound and has no names yet. It may be stored, also for another worker. */
struct bare_stack {
	const uint64_t *words; /* one for each frame, leaf first; only `stacks_name` can read them */
	size_t count;
	bool truncated;
	int32_t pid, tid;
	uint64_t time; /* of the address space that the frames lie in */
};

/* The bytes from `offset` on in the verified file `fd` were mapped from `start` to `end`. */
struct code {
	uint64_t start, end, offset;
	uint64_t file; /* the same number means the same content */
	int fd;	       /* borrowed until the next call; use pread, since the file may shrink */
};
