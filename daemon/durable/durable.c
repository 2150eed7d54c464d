#include "durable/durable.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#define PART_ALIGN 64U
#define PARTS_MAX 32U

/* An entry of the log is the old bytes, padded to 8, and then this, so that the log can be read backwards. */
struct undo {
	uint64_t offset, size;
};

struct durable_file {
	uint64_t logged, transactions;
	_Alignas(PART_ALIGN) unsigned char log[DURABLE_LOG_BYTES];
};

struct durable {
	struct durable_file *file;
	size_t size, given;
	bool shared;
};

/* A worker dies between two instructions, with all earlier stores done. Only the compiler could reorder them.
 */
static void log_set_length(struct durable_file *file, uint64_t length)
{
	atomic_signal_fence(memory_order_seq_cst);
	*(volatile uint64_t *)&file->logged = length;
	atomic_signal_fence(memory_order_seq_cst);
}

static int log_roll_back(struct durable *durable)
{
	struct durable_file *file = durable->file;

	while (file->logged) {
		uint64_t length = file->logged;
		struct undo undo;

		if (length > DURABLE_LOG_BYTES || length < sizeof(undo))
			return -EBADMSG;
		length -= sizeof(undo);
		memcpy(&undo, file->log + length, sizeof(undo));
		if (undo.size > length || roundup(undo.size, 8) > length || undo.offset < sizeof(*file) ||
		    undo.offset > durable->size - undo.size)
			return -EBADMSG;
		length -= roundup(undo.size, 8);
		memcpy((char *)file + undo.offset, file->log + length, undo.size);
		log_set_length(file, length);
	}
	return 0;
}

size_t durable_file_size(size_t bytes)
{
	return sizeof(struct durable_file) + bytes + (size_t)PARTS_MAX * PART_ALIGN;
}

int durable_attach(int fd, size_t file_size, struct durable **durable)
{
	int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
	struct durable *self;
	void *file;

	if (file_size < sizeof(struct durable_file))
		return -EBADMSG;
	file = mmap(NULL, file_size, PROT_READ | PROT_WRITE, flags, fd, 0);
	if (file == MAP_FAILED)
		return -errno;
	self = malloc(sizeof(*self));
	if (!self) {
		munmap(file, file_size);
		return -ENOMEM;
	}
	*self = (struct durable){ file, file_size, sizeof(struct durable_file), fd >= 0 };
	if (log_roll_back(self) < 0) {
		durable_free(self);
		return -EBADMSG;
	}
	self->file->transactions++;
	*durable = self;
	return 0;
}

void durable_free(struct durable *durable)
{
	if (!durable)
		return;
	munmap(durable->file, durable->size);
	free(durable);
}

void *durable_part(struct durable *durable, size_t size)
{
	size_t start = roundup(durable->given, PART_ALIGN);

	if (start > durable->size || size > durable->size - start)
		return NULL;
	durable->given = start + size;
	return (char *)durable->file + start;
}

void durable_touch(struct durable *durable, const void *at, size_t size)
{
	struct durable_file *file = durable->file;
	struct undo undo = { (uint64_t)((const char *)at - (const char *)file), size };
	uint64_t end = file->logged + roundup(size, 8) + sizeof(undo);

	if (!durable->shared)
		return;
	/* Only a caller that ignores `durable_is_full` gets here. Going on would corrupt the state silently.
	 */
	if (end > DURABLE_LOG_BYTES)
		abort();
	memcpy(file->log + file->logged, at, size);
	memcpy(file->log + end - sizeof(undo), &undo, sizeof(undo));
	log_set_length(file, end);
}

void durable_commit(struct durable *durable)
{
	log_set_length(durable->file, 0);
	durable->file->transactions++;
}

uint64_t durable_transaction(const struct durable *durable)
{
	return durable->file->transactions;
}

bool durable_is_full(const struct durable *durable)
{
	return durable->file->logged > DURABLE_LOG_BYTES - DURABLE_LOG_SLACK;
}
