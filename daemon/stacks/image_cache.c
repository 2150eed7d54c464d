#include "stacks/image_cache.h"

#include "base/clock.h"
#include "base/hash.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OBJECTS_MAX 4096U
#define BUCKETS 4096U
#define HELD_MAX 48U
#define BINDINGS_MAX 16384U
#define FAILURES_MAX 1024U
#define HOLD_NS (2 * NS_PER_SECOND)
#define RETRY_NS (2 * NS_PER_SECOND)
/* Reading and dropping files in turn would cost a core, so what was used this recently stays. */
#define IN_USE_NS (2 * NS_PER_SECOND)

/* An identity does not settle a file's symbols: an inode can be overwritten, and GNU ld gives programs the
 * same build id if only the names of their local functions differ. So each mapping is bound to the stamp of
 * the file that was found for it. All zero stands for no file. */
struct stamp {
	uint64_t inode, size, seconds, nanoseconds;
};

/* It is copied into a new file each time. */
#define VDSO_STAMP ((struct stamp){ .size = 1 })

struct entry {
	struct object object;
	struct entry *next;
	size_t place;
	uint32_t hash;
	struct file_identity identity;
	struct stamp stamp;
	struct image *image;
	int fd;
	uint64_t held_since, held_until, postponed_until;
	char path[];
};

struct image_cache {
	struct file_search *finder;
	struct image_cache_clock *clock;
	bool live, unwind;
	size_t budget, count, next_held;
	uint64_t serial;
	/* The last call before each of the last two ticks that were IN_USE_NS apart. */
	uint64_t idle_call, recent_call, recent_time;
	struct entry *all[OBJECTS_MAX], *buckets[BUCKETS], *held[HELD_MAX];
	struct binding {
		uint64_t key;
		struct stamp stamp;
	} bindings[BINDINGS_MAX];
	struct failure {
		uint64_t key, until;
	} failures[FAILURES_MAX];
};

/* One call of `image_load`. */
struct load {
	struct image_cache *objects;
	struct entry *entry;
	const struct process *process;
};

int image_cache_new(struct file_search *finder, struct image_cache_clock *clock, bool live, size_t budget,
		    struct image_cache **objects)
{
	struct image_cache *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->finder = finder;
	self->clock = clock;
	self->live = live;
	self->budget = budget;
	*objects = self;
	return 0;
}

static void entry_close(struct image_cache *objects, struct entry *entry)
{
	if (!entry || entry->fd < 0)
		return;
	close(entry->fd);
	entry->fd = -1;
	for (size_t i = 0; i < HELD_MAX; i++)
		if (objects->held[i] == entry)
			objects->held[i] = NULL;
}

static void entry_unload(struct image_cache *objects, struct entry *entry)
{
	image_free(entry->image);
	entry->image = NULL;
	objects->clock->generation++;
}

static void entry_free(struct image_cache *objects, struct entry *entry)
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

void image_cache_free(struct image_cache *objects)
{
	while (objects && objects->count)
		entry_free(objects, objects->all[0]);
	free(objects);
}

/* The one that has gone unused for longest, if that is since `call` or before. */
static struct entry *entry_oldest(const struct image_cache *objects, uint64_t call, bool loaded)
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

static struct entry *entry_new(struct image_cache *objects, const struct map_file *file, struct stamp stamp)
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
		.stamp = stamp,
		.fd = -1,
	};
	memcpy(entry->path, file->path, file->path_size + 1);
	objects->buckets[file->hash % BUCKETS] = objects->all[objects->count++] = entry;
	return entry;
}

static bool entry_is_of(const struct entry *entry, const struct map_file *file)
{
	return entry->hash == file->hash && strcmp(entry->path, file->path) == 0 &&
	       memcmp(&entry->identity, &file->identity, sizeof(file->identity)) == 0;
}

static struct entry *entry_get(struct image_cache *objects, const struct map_file *file, struct stamp stamp)
{
	struct entry *entry = objects->buckets[file->hash % BUCKETS];

	while (entry && (memcmp(&entry->stamp, &stamp, sizeof(stamp)) != 0 || !entry_is_of(entry, file)))
		entry = entry->next;
	entry = entry ? entry : entry_new(objects, file, stamp);
	if (entry)
		entry->object.used = objects->clock->call;
	return entry;
}

static struct stamp stamp_of(int fd)
{
	struct stat file = { 0 };

	fstat(fd, &file);
	return (struct stamp){ file.st_ino, (uint64_t)file.st_size, (uint64_t)file.st_mtim.tv_sec,
			       (uint64_t)file.st_mtim.tv_nsec };
}

/* A file may be written to while it is held, or while it is read. */
static bool entry_is_intact(const struct entry *entry)
{
	struct stamp now = stamp_of(entry->fd);

	return entry->path[0] != '/' || memcmp(&now, &entry->stamp, sizeof(now)) == 0;
}

static void entry_hold(struct image_cache *objects, struct entry *entry, int fd)
{
	entry->held_until = clock_now() + HOLD_NS;
	if (entry->fd >= 0) {
		close(fd);
		return;
	}
	entry_close(objects, objects->held[objects->next_held]);
	objects->held[objects->next_held] = entry;
	objects->next_held = (objects->next_held + 1) % HELD_MAX;
	entry->fd = fd;
	entry->held_since = clock_now();
}

/* The same in a child, and for each part of a mapping. In a replay, and for the vDSO, only the file counts.
 */
static uint64_t mapping_key(const struct image_cache *objects, const struct mapping *mapping)
{
	uint64_t key = hash_bytes(mapping->file.hash, mapping->file.path, mapping->file.path_size);

	if (!objects->live || mapping->file.path[0] != '/')
		return key;
	return hash_word(hash_word(key, mapping->start - mapping->offset), mapping->time);
}

static struct entry *entry_bound(struct image_cache *objects, const struct mapping *mapping)
{
	uint64_t key = mapping_key(objects, mapping);
	const struct binding *binding = &objects->bindings[key % BINDINGS_MAX];

	return binding->key == key ? entry_get(objects, &mapping->file, binding->stamp) : NULL;
}

static void entry_bind(struct image_cache *objects, const struct entry *entry, const struct mapping *mapping)
{
	uint64_t key = mapping_key(objects, mapping);

	objects->bindings[key % BINDINGS_MAX] = (struct binding){ key, entry->stamp };
}

/* Finds the file and binds the mapping to it. It stays open if it is yet to be read, or for the caller. */
static struct entry *entry_open(struct image_cache *objects, const struct process *process,
				const struct mapping *mapping, bool keep_open)
{
	uint64_t attempt = hash_word(file_search_reach(objects->finder, process), mapping->file.hash);
	struct failure *failure = &objects->failures[attempt % FAILURES_MAX];
	struct entry *entry;
	int fd;

	if (failure->key == attempt && (!objects->live || clock_now() < failure->until))
		return NULL;
	fd = file_search_open(objects->finder, process, mapping);
	if (fd < 0) {
		*failure = (struct failure){ attempt, clock_now() + RETRY_NS };
		return NULL;
	}
	entry = entry_get(objects, &mapping->file, mapping->file.path[0] == '/' ? stamp_of(fd) : VDSO_STAMP);
	if (entry)
		entry_bind(objects, entry, mapping);
	if (entry && (keep_open || !entry->image))
		entry_hold(objects, entry, fd);
	else
		close(fd);
	return entry;
}

static bool entry_is_at_hand(const struct entry *entry)
{
	return entry && (entry->image || entry->fd >= 0);
}

/* An inode that was open here before it was mapped, and has not changed since, is what was mapped. That
 * spares the keeper a request for libc at every exec. */
static struct entry *entry_held(struct image_cache *objects, const struct mapping *mapping)
{
	struct entry *entry = objects->buckets[mapping->file.hash % BUCKETS];

	while (entry && !(entry->fd >= 0 && entry->held_since <= mapping->time &&
			  entry_is_of(entry, &mapping->file) && entry_is_intact(entry)))
		entry = entry->next;
	return entry;
}

void image_cache_hold(struct image_cache *objects, const struct process *process,
		      const struct mapping *mapping)
{
	struct entry *held;

	if (mapping->file.path[0] != '/' || entry_bound(objects, mapping))
		return;
	held = entry_held(objects, mapping);
	if (!held) {
		entry_open(objects, process, mapping, true);
		return;
	}
	entry_bind(objects, held, mapping);
	held->held_until = clock_now() + HOLD_NS;
}

static int load_open_debug(void *context, const char *link)
{
	const struct load *load = context;

	return file_search_open_debug(load->objects->finder, load->process, load->entry->path,
				      load->entry->fd, link);
}

static int load_reserve(void *context, uint64_t bytes)
{
	struct image_cache *objects = ((const struct load *)context)->objects;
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

static void entry_load(struct image_cache *objects, struct entry *entry, const struct process *process)
{
	struct load load = { objects, entry, process };
	struct image_source source = { entry->fd, objects->unwind, load_open_debug, load_reserve, &load };

	if (image_load(&source, &entry->image) < 0) {
		entry->postponed_until = clock_now() + RETRY_NS;
	} else if (!entry_is_intact(entry)) {
		entry_unload(objects, entry);
		entry_close(objects, entry);
	}
}

struct object *image_cache_load(struct image_cache *objects, const struct process *process,
				const struct mapping *mapping, struct image **image)
{
	struct entry *entry = entry_bound(objects, mapping);

	if (!entry_is_at_hand(entry))
		entry = entry_open(objects, process, mapping, false);
	if (!entry_is_at_hand(entry))
		entry = entry_get(objects, &mapping->file, (struct stamp){ 0 });
	*image = NULL;
	if (!entry)
		return NULL;
	entry->object.used = objects->clock->call;
	if (!entry->image && entry->fd >= 0 &&
	    (!entry->postponed_until || clock_now() >= entry->postponed_until))
		entry_load(objects, entry, process);
	*image = entry->image;
	return &entry->object;
}

int image_cache_open(struct image_cache *objects, const struct process *process,
		     const struct mapping *mapping, uint64_t *serial)
{
	struct entry *entry = entry_bound(objects, mapping);

	if (!entry || entry->fd < 0 || !entry_is_intact(entry))
		entry = entry_open(objects, process, mapping, true);
	if (!entry)
		return -1;
	entry->held_until = clock_now() + HOLD_NS;
	*serial = entry->object.serial;
	return entry->fd;
}

void image_cache_want_unwinding(struct image_cache *objects)
{
	for (size_t i = 0; !objects->unwind && i < objects->count; i++)
		entry_unload(objects, objects->all[i]);
	objects->unwind = true;
}

void image_cache_tick(struct image_cache *objects)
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
