#include "enrich/objects.h"

#include "state/clock.h"
#include "state/hash.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OBJECTS_MAX 4096U
#define BUCKETS 4096U
#define HELD_MAX 48U
#define FAILURES_MAX 1024U
#define HOLD_NS (2 * NS_PER_SECOND)
#define RETRY_NS (2 * NS_PER_SECOND)
/* Reading and dropping files in turn would cost a core, so what was used this recently stays. */
#define IN_USE_NS (2 * NS_PER_SECOND)

struct entry {
	struct object object;
	struct entry *next;
	size_t place;
	uint32_t hash;
	struct file_identity identity;
	struct image *image;
	bool can_unwind;
	int fd;
	uint64_t held_until, postponed_until;
	/* An inode can be overwritten. This content is that of the mappings made from `since` to `checked`.
	 */
	uint64_t since, checked;
	struct timespec modified;
	off_t size;
	char path[];
};

struct objects {
	struct finder *finder;
	struct objects_clock *clock;
	bool live;
	size_t budget, count, next_held;
	uint64_t serial;
	/* The last call before each of the last two ticks that were IN_USE_NS apart. */
	uint64_t idle_call, recent_call, recent_time;
	struct entry *all[OBJECTS_MAX], *buckets[BUCKETS], *held[HELD_MAX];
	struct failure {
		uint64_t key, until;
	} failures[FAILURES_MAX];
};

/* One call of `image_load`. */
struct load {
	struct objects *objects;
	struct entry *entry;
	const struct process *process;
};

int objects_new(struct finder *finder, struct objects_clock *clock, bool live, size_t budget,
		struct objects **objects)
{
	struct objects *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->finder = finder;
	self->clock = clock;
	self->live = live;
	self->budget = budget;
	*objects = self;
	return 0;
}

static void entry_close(struct objects *objects, struct entry *entry)
{
	if (!entry || entry->fd < 0)
		return;
	close(entry->fd);
	entry->fd = -1;
	for (size_t i = 0; i < HELD_MAX; i++)
		if (objects->held[i] == entry)
			objects->held[i] = NULL;
}

static void entry_unload(struct objects *objects, struct entry *entry)
{
	image_free(entry->image);
	entry->image = NULL;
	objects->clock->generation++;
}

static void entry_free(struct objects *objects, struct entry *entry)
{
	struct entry **link = &objects->buckets[entry->hash % BUCKETS];

	while (*link != entry)
		link = &(*link)->next;
	*link = entry->next;
	objects->all[entry->place] = objects->all[--objects->count];
	objects->all[entry->place]->place = entry->place;
	entry_close(objects, entry);
	entry_unload(objects, entry);
	free(entry);
}

void objects_free(struct objects *objects)
{
	while (objects && objects->count)
		entry_free(objects, objects->all[0]);
	free(objects);
}

/* The one that has gone unused for longest, if that is since `call` or before. */
static struct entry *entry_oldest(const struct objects *objects, uint64_t call, bool loaded)
{
	struct entry *oldest = NULL;

	for (size_t i = 0; i < objects->count; i++) {
		struct entry *entry = objects->all[i];

		if (entry->object.used <= call && !entry->image == !loaded &&
		    (!oldest || entry->object.used < oldest->object.used))
			oldest = entry;
	}
	return oldest;
}

static struct entry *entry_new(struct objects *objects, const struct map_file *file)
{
	struct entry *entry;

	if (objects->count == OBJECTS_MAX) {
		entry = entry_oldest(objects, objects->clock->call - 1, false);
		entry = entry ? entry : entry_oldest(objects, objects->clock->call - 1, true);
		if (!entry)
			return NULL;
		entry_free(objects, entry);
	}
	entry = malloc(sizeof(*entry) + file->path_size + 1);
	if (!entry)
		return NULL;
	*entry = (struct entry){
		.object = { ++objects->serial, 0, entry->path, file->path_size },
		.next = objects->buckets[file->hash % BUCKETS],
		.place = objects->count,
		.hash = file->hash,
		.identity = file->identity,
		.fd = -1,
	};
	memcpy(entry->path, file->path, file->path_size + 1);
	objects->buckets[file->hash % BUCKETS] = objects->all[objects->count++] = entry;
	return entry;
}

static struct entry *entry_get(struct objects *objects, const struct map_file *file)
{
	struct entry *entry = objects->buckets[file->hash % BUCKETS];

	while (entry && (entry->hash != file->hash || strcmp(entry->path, file->path) != 0 ||
			 memcmp(&entry->identity, &file->identity, sizeof(file->identity)) != 0))
		entry = entry->next;
	return entry ? entry : entry_new(objects, file);
}

static bool is_by_inode(const struct objects *objects, const struct entry *entry)
{
	return objects->live && !entry->identity.build_id.size && entry->identity.inode;
}

static bool entry_has_content(const struct entry *entry, const struct stat *file)
{
	return file->st_size == entry->size && file->st_mtim.tv_sec == entry->modified.tv_sec &&
	       file->st_mtim.tv_nsec == entry->modified.tv_nsec;
}

/* Takes over `fd`, which the finder has verified for a mapping made at `time`. */
static bool entry_adopt(struct objects *objects, struct entry *entry, int fd, uint64_t time)
{
	struct stat file;
	bool changed =
		fstat(fd, &file) < 0 || (is_by_inode(objects, entry) && !entry_has_content(entry, &file));

	if (changed && entry->image && entry->object.used == objects->clock->call) {
		close(fd);
		return false;
	}
	if (changed && entry->image)
		entry_unload(objects, entry);
	if (changed)
		entry->object.serial = ++objects->serial;
	if (changed || time < entry->since)
		entry->since = time;
	entry->checked = clock_now();
	entry->modified = file.st_mtim;
	entry->size = file.st_size;
	entry_close(objects, entry);
	entry_close(objects, objects->held[objects->next_held]);
	objects->held[objects->next_held] = entry;
	objects->next_held = (objects->next_held + 1) % HELD_MAX;
	entry->fd = fd;
	entry->held_until = entry->checked + HOLD_NS;
	return true;
}

/* A file that one process cannot show may be within reach of another. */
static bool entry_open(struct objects *objects, struct entry *entry, const struct process *process,
		       const struct mapping *mapping)
{
	uint64_t key = hash_word(finder_reach(objects->finder, process), entry->object.serial);
	struct failure *failure = &objects->failures[key % FAILURES_MAX];
	int fd;

	if (failure->key == key && (!objects->live || clock_now() < failure->until))
		return false;
	fd = finder_open(objects->finder, process, mapping);
	if (fd >= 0)
		return entry_adopt(objects, entry, fd, mapping->time);
	*failure = (struct failure){ key, clock_now() + RETRY_NS };
	return false;
}

/* Whether what the entry holds, if anything, is what `mapping` mapped. */
static bool entry_covers(const struct objects *objects, const struct entry *entry,
			 const struct mapping *mapping)
{
	return !is_by_inode(objects, entry) ||
	       (mapping->time >= entry->since && mapping->time <= entry->checked);
}

void objects_hold(struct objects *objects, const struct process *process, const struct mapping *mapping)
{
	struct entry *entry = mapping->file.path[0] == '/' ? entry_get(objects, &mapping->file) : NULL;

	if (!entry)
		return;
	if ((!entry->image && entry->fd < 0) || !entry_covers(objects, entry, mapping))
		entry_open(objects, entry, process, mapping);
	else if (!entry->image)
		entry->held_until = clock_now() + HOLD_NS;
	entry->object.used = objects->clock->call;
}

static int load_open_debug(void *context, const char *link)
{
	const struct load *load = context;

	return finder_open_debug(load->objects->finder, load->process, load->entry->path, load->entry->fd,
				 link);
}

static int load_reserve(void *context, uint64_t bytes)
{
	struct objects *objects = ((const struct load *)context)->objects;
	uint64_t idle = objects->live ? objects->idle_call : objects->clock->call - 1;

	if (bytes > objects->budget)
		return -EFBIG;
	for (size_t i = 0; i < objects->count; i++)
		bytes += objects->all[i]->image ? image_memory(objects->all[i]->image) : 0;
	while (bytes > objects->budget) {
		struct entry *oldest = entry_oldest(objects, idle, true);

		if (!oldest)
			return -EAGAIN;
		bytes -= image_memory(oldest->image);
		entry_unload(objects, oldest);
	}
	return 0;
}

/* A file may be written to while it is held, or while it is read. */
static bool entry_is_intact(const struct entry *entry)
{
	struct stat file;

	if (entry->identity.build_id.size)
		return mapped_has_identity(entry->fd, &entry->identity);
	return fstat(entry->fd, &file) == 0 && entry_has_content(entry, &file);
}

static void entry_load(struct objects *objects, struct entry *entry, const struct process *process,
		       bool unwind)
{
	struct load load = { objects, entry, process };
	struct image_source source = { entry->fd, unwind, load_open_debug, load_reserve, &load };

	entry->can_unwind = unwind;
	if (image_load(&source, &entry->image) < 0) {
		entry->postponed_until = clock_now() + RETRY_NS;
	} else if (!entry_is_intact(entry)) {
		entry_unload(objects, entry);
		entry_close(objects, entry);
	}
}

struct object *objects_load(struct objects *objects, const struct process *process,
			    const struct mapping *mapping, bool unwind, struct image **image)
{
	struct entry *entry = entry_get(objects, &mapping->file);

	*image = NULL;
	if (!entry)
		return NULL;
	if (entry->image && unwind && !entry->can_unwind && entry->object.used != objects->clock->call)
		entry_unload(objects, entry);
	if ((entry_covers(objects, entry, mapping) && (entry->image || entry->fd >= 0)) ||
	    entry_open(objects, entry, process, mapping)) {
		if (!entry->image && (!entry->postponed_until || clock_now() >= entry->postponed_until))
			entry_load(objects, entry, process, unwind);
		*image = entry->image;
	}
	entry->object.used = objects->clock->call;
	return &entry->object;
}

int objects_open(struct objects *objects, const struct process *process, const struct mapping *mapping,
		 uint64_t *serial)
{
	struct entry *entry = entry_get(objects, &mapping->file);

	if (!entry || ((entry->fd < 0 || !entry_covers(objects, entry, mapping) || !entry_is_intact(entry)) &&
		       !entry_open(objects, entry, process, mapping)))
		return -1;
	entry->object.used = objects->clock->call;
	entry->held_until = clock_now() + HOLD_NS;
	*serial = entry->object.serial;
	return entry->fd;
}

void objects_tick(struct objects *objects)
{
	uint64_t now = clock_now();

	for (size_t i = 0; i < HELD_MAX; i++)
		if (objects->held[i] && now >= objects->held[i]->held_until)
			entry_close(objects, objects->held[i]);
	if (now < objects->recent_time + IN_USE_NS)
		return;
	objects->idle_call = objects->recent_call;
	objects->recent_call = objects->clock->call;
	objects->recent_time = now;
}
