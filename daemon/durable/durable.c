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

struct part {
	uint64_t offset, size; /* the offset is 0 until the part is first asked for */
};

struct durable_file {
	uint32_t versions[PARTS_MAX]; /* by id. It must stay first, so that any worker can compare it. */
	struct part parts[PARTS_MAX];
	uint64_t logged, transactions;
	_Alignas(PART_ALIGN) unsigned char log[DURABLE_LOG_BYTES];
};

DURABLE_LAYOUT(DURABLE_HEADER, struct durable_file, struct undo);

#define ROW_VERSION(name, id, version) [id] = (version),
static const uint32_t versions[PARTS_MAX] = { DURABLE_LAYOUTS(ROW_VERSION) };

struct durable {
	struct durable_file *file;
	size_t size;
	bool shared;
	double share;
};

/* Stores after all earlier stores and before all later ones. A worker dies between two instructions, so only
 * the compiler could leave them in another order. */
static void store_in_order(volatile uint64_t *at, uint64_t value)
{
	atomic_signal_fence(memory_order_seq_cst);
	*at = value;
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
		store_in_order(&file->logged, length);
	}
	return 0;
}

/* Marks a new file with this worker's versions, or checks those of a file that another worker left. */
static int versions_agree(struct durable_file *file)
{
	static const uint32_t unused[PARTS_MAX];

	if (!memcmp(file->versions, unused, sizeof(unused)))
		memcpy(file->versions, versions, sizeof(versions));
	return memcmp(file->versions, versions, sizeof(versions)) ? -EPROTO : 0;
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
	int result;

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
	*self = (struct durable){ file, file_size, fd >= 0, 1 };
	result = versions_agree(file);
	if (result == 0)
		result = log_roll_back(self);
	if (result < 0) {
		durable_free(self);
		return result;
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

void *durable_part(struct durable *durable, enum durable_id id, size_t size)
{
	struct part *parts = durable->file->parts, part = parts[id];

	if (!part.offset) {
		part = (struct part){ sizeof(struct durable_file), size };
		for (size_t i = 0; i < PARTS_MAX; i++)
			part.offset = MAX(part.offset, roundup(parts[i].offset + parts[i].size, PART_ALIGN));
	}
	if (part.size != size || part.offset < sizeof(struct durable_file) || part.offset > durable->size ||
	    size > durable->size - part.offset)
		return NULL;
	/* The offset comes last, so that a worker that dies here leaves no part without a size. */
	parts[id].size = size;
	store_in_order(&parts[id].offset, part.offset);
	return (char *)durable->file + part.offset;
}

void durable_set_share(struct durable *durable, double share)
{
	durable->share = share;
}

size_t durable_allowance(const struct durable *durable, size_t full)
{
	return (size_t)((double)full * durable->share);
}

void durable_touch(struct durable *durable, const void *at, size_t size)
{
	struct durable_file *file = durable->file;
	struct undo undo = { (uint64_t)((const char *)at - (const char *)file), size };
	uint64_t end = file->logged + roundup(size, 8) + sizeof(undo);

	if (!durable->shared)
		return;
	/* Only a caller that ignores `durable_is_full` gets here. Going on would corrupt the state. */
	if (end > DURABLE_LOG_BYTES)
		abort();
	memcpy(file->log + file->logged, at, size);
	memcpy(file->log + end - sizeof(undo), &undo, sizeof(undo));
	store_in_order(&file->logged, end);
}

void durable_commit(struct durable *durable)
{
	store_in_order(&durable->file->logged, 0);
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
