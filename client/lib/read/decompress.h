/* Undoes zstd or gzip, piece by piece. Files that were joined with cat read as one. */
#pragma once

#include "client/lib/containers.h"

#include <sys/types.h>

#define DECOMPRESS_MARK_SIZE 4

struct decompressor;

/* NULL unless these first bytes of a file are those of a compressed one. */
struct decompressor *decompressor_new(struct text start);
void decompressor_free(struct decompressor *decompressor);

/* Takes bytes off `packed`, and returns how many it wrote. It may have more to write even if `packed` is
 * empty. After damage it returns -1, and `*fault` names it. */
ssize_t decompressor_run(struct decompressor *decompressor, struct text *packed, char *out, size_t room,
			 const char **fault);
/* False where the bytes so far end in the middle of a frame. */
bool decompressor_is_whole(const struct decompressor *decompressor);
