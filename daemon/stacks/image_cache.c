#include "stacks/image_cache.h"

#include "base/clock.h"
#include "base/log.h"
#include "elf/elf_open.h"
#include "proto/util/hash.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENTRIES_MAX 4096U
#define BUCKETS 4096U
#define HELD_MAX 48U
#define BINDINGS_MAX 16384U
#define FAILURES_MAX 1024U
#define HOLD_NS (2 * NS_PER_SECOND)
#define RETRY_NS (2 * NS_PER_SECOND)
/* An image that was used this recently is not evicted: loading and evicting the same files in turn would
 * keep a core busy. */
#define IN_USE_NS (2 * NS_PER_SECOND)
/* A session that is left on would in time hold the symbols of every program that ever ran. So beyond
 * RESTING_BYTES, images go away that no stack has needed for FORGET_NS. */
#define FORGET_NS (300 * NS_PER_SECOND)
#define RESTING_BYTES (4U << 20)

/* Tells versions of a file apart. Its identity is not enough: an inode can be overwritten, and GNU ld
 * gives programs the same build id if only the names of their local functions differ. So each mapping is
 * bound to the stamp of the file that was found for it. All zero stands for no file. */
struct stamp {
	uint64_t inode, size, seconds, nanoseconds;
};

/* The vDSO is copied into a new file each time it is opened, so its real stamp would never repeat. */
#define VDSO_STAMP ((struct stamp){ .size = 1 })

struct entry {
	struct cached_file cached; /* first, so that it leads back here */
	struct entry *next;
	size_t index;
	uint32_t hash;
	struct file_identity identity;
	struct stamp stamp;
	struct image *image;
	int fd;
	uint64_t held_since, held_until, postponed_until;
	char path[];
};

struct image_cache {
	struct file_search *search;
	struct image_cache_clock *clock;
	bool live, unwind;
	size_t budget, count, next_held;
	uint64_t serial;
	struct source_loader sources;
	uint64_t sources_retry; /* when frames that went without lines should ask again, or 0 */
	/* Every IN_USE_NS, `recent_call` moves to `idle_call` and takes the current call. So an entry last
	 * used at or before `idle_call` has been idle for at least that long. */
	uint64_t idle_call, recent_call, recent_time;
	uint64_t swept_call, swept_time; /* of the latest look for images to forget */
	struct entry *all[ENTRIES_MAX], *buckets[BUCKETS], *held[HELD_MAX];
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
	struct image_cache *cache;
	struct entry *entry;
	const struct process *process;
};

int image_cache_new(struct file_search *search, struct image_cache_clock *clock, bool live, size_t budget,
		    struct image_cache **cache)
{
	struct image_cache *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->search = search;
	self->clock = clock;
	self->live = self->sources.live = live;
	self->budget = budget;
	*cache = self;
	return 0;
}

static void entry_close(struct image_cache *cache, struct entry *entry)
{
	if (!entry || entry->fd < 0)
		return;
	close(entry->fd);
	entry->fd = -1;
	for (size_t i = 0; i < HELD_MAX; i++)
		if (cache->held[i] == entry)
			cache->held[i] = NULL;
}

static void entry_unload(struct image_cache *cache, struct entry *entry)
{
	if (entry->image == cache->sources.image)
		source_loader_cancel(&cache->sources);
	image_free(entry->image);
	entry->image = NULL;
	cache->clock->generation++;
}

static void entry_free(struct image_cache *cache, struct entry *entry)
{
	struct entry **link = &cache->buckets[entry->hash % BUCKETS];

	while (*link != entry)
		link = &(*link)->next;
	*link = entry->next;
	cache->all[entry->index] = cache->all[--cache->count];
	cache->all[entry->index]->index = entry->index;
	entry_close(cache, entry);
	entry_unload(cache, entry);
	free(entry);
}

void image_cache_free(struct image_cache *cache)
{
	while (cache && cache->count)
		entry_free(cache, cache->all[0]);
	free(cache);
}

/* The least recently used entry, with or without an image as `loaded` says, among those last used at or
 * before `call`. */
static struct entry *entry_oldest(const struct image_cache *cache, uint64_t call, bool loaded)
{
	struct entry *oldest = NULL;

	for (size_t i = 0; i < cache->count; i++) {
		struct entry *entry = cache->all[i];

		if (entry->cached.used <= call && !entry->image == !loaded &&
		    (!oldest || entry->cached.used < oldest->cached.used))
			oldest = entry;
	}
	return oldest;
}

static struct entry *entry_new(struct image_cache *cache, const struct map_file *file, struct stamp stamp)
{
	struct entry *entry;

	if (cache->count == ENTRIES_MAX) {
		entry = entry_oldest(cache, cache->clock->call - 1, false);
		entry = entry ? entry : entry_oldest(cache, cache->clock->call - 1, true);
		if (!entry)
			return NULL;
		entry_free(cache, entry);
	}
	entry = malloc(sizeof(*entry) + file->path_size + 1);
	if (!entry)
		return NULL;
	*entry = (struct entry){
		.cached = { ++cache->serial, 0, entry->path, file->path_size },
		.next = cache->buckets[file->hash % BUCKETS],
		.index = cache->count,
		.hash = file->hash,
		.identity = file->identity,
		.stamp = stamp,
		.fd = -1,
	};
	memcpy(entry->path, file->path, file->path_size + 1);
	cache->buckets[file->hash % BUCKETS] = cache->all[cache->count++] = entry;
	return entry;
}

static bool entry_is_of(const struct entry *entry, const struct map_file *file)
{
	return entry->hash == file->hash && strcmp(entry->path, file->path) == 0 &&
	       memcmp(&entry->identity, &file->identity, sizeof(file->identity)) == 0;
}

static struct entry *entry_get(struct image_cache *cache, const struct map_file *file, struct stamp stamp)
{
	struct entry *entry = cache->buckets[file->hash % BUCKETS];

	while (entry && (memcmp(&entry->stamp, &stamp, sizeof(stamp)) != 0 || !entry_is_of(entry, file)))
		entry = entry->next;
	entry = entry ? entry : entry_new(cache, file, stamp);
	if (entry)
		entry->cached.used = cache->clock->call;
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

static void entry_hold(struct image_cache *cache, struct entry *entry, int fd)
{
	entry->held_until = clock_now() + HOLD_NS;
	if (entry->fd >= 0) {
		close(fd);
		return;
	}
	entry_close(cache, cache->held[cache->next_held]);
	cache->held[cache->next_held] = entry;
	cache->next_held = (cache->next_held + 1) % HELD_MAX;
	entry->fd = fd;
	entry->held_since = clock_now();
}

/* The key of a mapping's binding. It stays the same after a fork, and when the mapping is split. In a
 * replay, and for the vDSO, it depends on the file alone. */
static uint64_t mapping_key(const struct image_cache *cache, const struct mapping *mapping)
{
	uint64_t key = hash_bytes(mapping->file.hash, mapping->file.path, mapping->file.path_size);

	if (!cache->live || mapping->file.path[0] != '/')
		return key;
	return hash_word(hash_word(key, mapping->start - mapping->offset), mapping->time);
}

static struct entry *entry_bound(struct image_cache *cache, const struct mapping *mapping)
{
	uint64_t key = mapping_key(cache, mapping);
	const struct binding *binding = &cache->bindings[key % BINDINGS_MAX];

	return binding->key == key ? entry_get(cache, &mapping->file, binding->stamp) : NULL;
}

static void entry_bind(struct image_cache *cache, const struct entry *entry, const struct mapping *mapping)
{
	uint64_t key = mapping_key(cache, mapping);

	cache->bindings[key % BINDINGS_MAX] = (struct binding){ key, entry->stamp };
}

/* Finds the file and binds the mapping to it. It stays open if it is yet to be read, or for the caller. */
static struct entry *entry_open(struct image_cache *cache, const struct process *process,
				const struct mapping *mapping, bool keep_open)
{
	uint64_t attempt = hash_word(file_search_roots_hash(cache->search, process), mapping->file.hash);
	struct failure *failure = &cache->failures[attempt % FAILURES_MAX];
	struct entry *entry;
	int fd;

	if (failure->key == attempt && (!cache->live || clock_now() < failure->until))
		return NULL;
	fd = file_search_open(cache->search, process, mapping);
	if (fd < 0) {
		*failure = (struct failure){ attempt, clock_now() + RETRY_NS };
		return NULL;
	}
	entry = entry_get(cache, &mapping->file, mapping->file.path[0] == '/' ? stamp_of(fd) : VDSO_STAMP);
	if (entry)
		entry_bind(cache, entry, mapping);
	if (entry && (keep_open || !entry->image))
		entry_hold(cache, entry, fd);
	else
		close(fd);
	return entry;
}

static bool entry_is_loaded_or_open(const struct entry *entry)
{
	return entry && (entry->image || entry->fd >= 0);
}

/* An inode that was open here before it was mapped, and has not changed since, is what was mapped. That
 * spares the keeper a request for libc at every exec. */
static struct entry *entry_held(struct image_cache *cache, const struct mapping *mapping)
{
	struct entry *entry = cache->buckets[mapping->file.hash % BUCKETS];

	while (entry && !(entry->fd >= 0 && entry->held_since <= mapping->time &&
			  entry_is_of(entry, &mapping->file) && entry_is_intact(entry)))
		entry = entry->next;
	return entry;
}

void image_cache_hold(struct image_cache *cache, const struct process *process, const struct mapping *mapping)
{
	struct entry *held;

	if (mapping->file.path[0] != '/' || entry_bound(cache, mapping))
		return;
	held = entry_held(cache, mapping);
	if (!held) {
		entry_open(cache, process, mapping, true);
		return;
	}
	entry_bind(cache, held, mapping);
	held->held_until = clock_now() + HOLD_NS;
}

static int load_open_debug(void *context)
{
	const struct load *load = context;

	return file_search_open_debug(load->cache->search, load->process, load->entry->path, load->entry->fd);
}

static uint64_t cache_memory(const struct image_cache *cache)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < cache->count; i++)
		bytes += cache->all[i]->image ? image_memory(cache->all[i]->image) : 0;
	return bytes;
}

/* Evicts images last used at or before the call `idle`, until at most `most` bytes are left. */
static int cache_shrink(struct image_cache *cache, uint64_t most, uint64_t idle)
{
	for (uint64_t bytes = cache_memory(cache); bytes > most;) {
		struct entry *oldest = entry_oldest(cache, idle, true);

		if (!oldest)
			return -EAGAIN;
		bytes -= image_memory(oldest->image);
		entry_unload(cache, oldest);
	}
	return 0;
}

static int cache_reserve(struct image_cache *cache, uint64_t bytes)
{
	if (bytes > cache->budget)
		return -EFBIG;
	return cache_shrink(cache, cache->budget - bytes,
			    cache->live ? cache->idle_call : cache->clock->call - 1);
}

/* Symbols matter more than source lines, so a reader of lines is cancelled if its memory is needed. */
static int load_reserve(void *context, uint64_t bytes)
{
	struct image_cache *cache = ((const struct load *)context)->cache;

	if (cache->sources.reader && bytes <= cache->budget &&
	    cache_reserve(cache, bytes + cache->sources.memory) < 0) {
		source_loader_cancel(&cache->sources);
		cache->sources_retry = clock_now() + RETRY_NS;
	}
	return cache_reserve(cache, bytes);
}

static void entry_load(struct image_cache *cache, struct entry *entry, const struct process *process)
{
	struct load load = { cache, entry, process };
	struct image_source source = { entry->fd, cache->unwind, load_open_debug, load_reserve, &load };

	if (image_load(&source, &entry->image) < 0) {
		entry->postponed_until = clock_now() + RETRY_NS;
	} else if (!entry_is_intact(entry)) {
		entry_unload(cache, entry);
		entry_close(cache, entry);
	}
}

struct cached_file *image_cache_load(struct image_cache *cache, const struct process *process,
				     const struct mapping *mapping, struct image **image)
{
	struct entry *entry = entry_bound(cache, mapping);

	if (!entry_is_loaded_or_open(entry))
		entry = entry_open(cache, process, mapping, false);
	if (!entry_is_loaded_or_open(entry))
		entry = entry_get(cache, &mapping->file, (struct stamp){ 0 });
	*image = NULL;
	if (!entry)
		return NULL;
	entry->cached.used = cache->clock->call;
	if (!entry->image && entry->fd >= 0 &&
	    (!entry->postponed_until || clock_now() >= entry->postponed_until))
		entry_load(cache, entry, process);
	*image = entry->image;
	return &entry->cached;
}

/* The memory that a reader of source lines may have now, or 0. A quarter of the budget stays free for names.
 * It takes what is free, and idle images give way only where that is little: their files may be gone, while a
 * span that began in one is still open. */
static uint64_t source_reserve(struct image_cache *cache, struct source_memory memory)
{
	uint64_t kept = cache->budget / 4, most = MIN(memory.ample, cache->budget - kept);
	uint64_t needed = MIN(most, memory.least + kept / 2);

	if (cache_reserve(cache, needed + kept) < 0 && cache_reserve(cache, memory.least + kept) < 0)
		return 0;
	return MIN(most, cache->budget - kept - cache_memory(cache));
}

/* Returns whether the loader is idle. */
static bool sources_finish(struct image_cache *cache, bool wait)
{
	if (source_loader_finish(&cache->sources, wait))
		cache->clock->generation++;
	return !cache->sources.reader;
}

static int source_start(struct image_cache *cache, struct entry *entry, struct source_files files)
{
	struct source_memory memory = source_reader_memory(files);
	uint64_t bytes;

	if (memory.least > cache->budget / 3 * 2) {
		log_warning("frames in %s have no source lines: its debug information is too large",
			    entry->path);
		return -EFBIG;
	}
	bytes = sources_finish(cache, true) ? source_reserve(cache, memory) : 0;
	return bytes ? source_loader_start(&cache->sources, entry->image, entry->path, files, bytes)
		     : -EAGAIN;
}

static bool file_has_source(int fd)
{
	Elf *elf = fd < 0 ? NULL : elf_open(fd);
	bool has = source_reader_accepts(elf, fd);

	elf_end(elf);
	return has;
}

/* The debug file that the image was read with may be out of reach by now, as when its container has ended. */
static int entry_start_source(struct image_cache *cache, struct entry *entry, const struct process *process)
{
	int debug_fd = file_search_open_debug(cache->search, process, entry->path, entry->fd),
	    result = -ENOENT;
	struct source_files files = { file_has_source(debug_fd) ? debug_fd : entry->fd };

	files.shared_fd = file_search_open_shared_debug(cache->search, process, files.fd);
	if (!file_has_source(files.fd))
		result = -EAGAIN;
	else if (files.shared_fd == -ENOENT)
		log_warning("frames in %s have no source lines: the file in its .gnu_debugaltlink is missing",
			    entry->path);
	else
		result = source_start(cache, entry, files);
	if (files.shared_fd >= 0)
		close(files.shared_fd);
	if (debug_fd >= 0)
		close(debug_fd);
	return result;
}

void image_cache_load_source(struct image_cache *cache, const struct process *process,
			     const struct mapping *mapping, struct cached_file *file)
{
	struct entry *entry = (struct entry *)file;
	int result = -EAGAIN;

	if (!image_wants_source(entry->image) || entry->image == cache->sources.image)
		return;
	if (clock_now() >= entry->postponed_until) {
		if ((entry->fd >= 0 && entry_is_intact(entry)) ||
		    entry_open(cache, process, mapping, true) == entry)
			result = entry_start_source(cache, entry, process);
		entry->postponed_until = result == -EAGAIN ? clock_now() + RETRY_NS : 0;
	}
	if (result == 0)
		sources_finish(cache, true);
	else if (result != -EAGAIN)
		image_set_source(entry->image, NULL);
	else if (!cache->sources_retry)
		cache->sources_retry = entry->postponed_until;
}

struct source_loader *image_cache_source_loader(struct image_cache *cache)
{
	return &cache->sources;
}

int image_cache_open(struct image_cache *cache, const struct process *process, const struct mapping *mapping,
		     uint64_t *serial)
{
	struct entry *entry = entry_bound(cache, mapping);

	if (!entry || entry->fd < 0 || !entry_is_intact(entry))
		entry = entry_open(cache, process, mapping, true);
	if (!entry)
		return -1;
	entry->held_until = clock_now() + HOLD_NS;
	*serial = entry->cached.serial;
	return entry->fd;
}

void image_cache_want_unwinding(struct image_cache *cache)
{
	for (size_t i = 0; !cache->unwind && i < cache->count; i++)
		entry_unload(cache, cache->all[i]);
	cache->unwind = true;
}

void image_cache_tick(struct image_cache *cache)
{
	uint64_t now = clock_now();

	for (size_t i = 0; i < HELD_MAX; i++)
		if (cache->held[i] && now >= cache->held[i]->held_until)
			entry_close(cache, cache->held[i]);
	sources_finish(cache, false);
	if (cache->sources_retry && now >= cache->sources_retry) {
		cache->sources_retry = 0;
		cache->clock->generation++;
	}
	if (now < cache->recent_time + IN_USE_NS)
		return;
	cache->idle_call = cache->recent_call;
	cache->recent_call = cache->clock->call;
	cache->recent_time = now;
	if (!cache->live || now < cache->swept_time + FORGET_NS)
		return;
	cache_shrink(cache, RESTING_BYTES, cache->swept_call);
	malloc_trim(0);
	cache->swept_call = cache->clock->call;
	cache->swept_time = now;
}
