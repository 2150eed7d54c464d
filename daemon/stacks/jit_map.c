#include "stacks/jit_map.h"

#include "base/heap.h"
#include "elf/demangle.h"
#include "base/address_search.h"
#include "proto/util/hash.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* Real lines are longer than this on average. A file of shorter ones is ignored, because its entries would
 * take more memory than its text. */
#define LINE_BYTES_MIN 16U

struct jit_entry {
	uint64_t address; /* first, for `address_search` */
	uint32_t size;
	uint32_t name; /* in the text, and so also the entry's age */
};

void jit_map_clear(struct jit_map *map)
{
	free(map->entries);
	free(map->text);
	memset(map, 0, sizeof(*map));
}

size_t jit_map_memory(const struct jit_map *map)
{
	return map->text_size + map->count * sizeof(struct jit_entry);
}

static bool read_number(char **at, uint64_t *value)
{
	if (!isxdigit((unsigned char)**at))
		return false;
	*value = strtoull(*at, at, 16);
	if (!isblank((unsigned char)**at))
		return false;
	*at += strspn(*at, " \t");
	return true;
}

/* Ends the name with a NUL, where `end` is the line's newline. */
static bool entry_parse(const struct jit_map *map, char *line, char *end, struct jit_entry *entry)
{
	uint64_t address, size;

	while (end > line && isspace((unsigned char)end[-1]))
		end--;
	*end = '\0';
	if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		line += strlen(BYTE_ORDER_MARK);
	line += strspn(line, " \t");
	if (!read_number(&line, &address) || !read_number(&line, &size) || !size || size > UINT32_MAX ||
	    !*line)
		return false;
	line[MIN(end - line, SYMBOL_NAME_MAX - 1)] = '\0';
	*entry = (struct jit_entry){ address, (uint32_t)size, (uint32_t)(line - map->text) };
	return true;
}

static bool entry_reaches(const struct jit_entry *entry, uint64_t address)
{
	return address - entry->address < entry->size;
}

/* Walks entries in address order, and keeps those that no newer one overlaps. */
struct sweep {
	struct jit_entry *kept, *heap; /* all entries seen so far, kept or not, the newest on top */
	size_t kept_count, heap_count;
};

static bool entry_is_newer(const void *a, const void *b)
{
	return ((const struct jit_entry *)a)->name > ((const struct jit_entry *)b)->name;
}

static void sweep_add(struct sweep *sweep, struct jit_entry entry)
{
	const struct jit_entry *last = sweep->kept_count ? &sweep->kept[sweep->kept_count - 1] : NULL;

	if (last && last->name < entry.name && entry_reaches(last, entry.address))
		sweep->kept_count--;
	while (sweep->heap_count && !entry_reaches(&sweep->heap[0], entry.address))
		heap_pop(sweep->heap, sweep->heap_count--, sizeof(entry), entry_is_newer);
	if (!sweep->heap_count || sweep->heap[0].name < entry.name)
		sweep->kept[sweep->kept_count++] = entry;
	heap_push(sweep->heap, sweep->heap_count++, &entry, sizeof(entry), entry_is_newer);
}

static bool entries_merge(struct jit_map *map, struct jit_entry *added, size_t added_count)
{
	size_t bytes = (map->count + added_count) * sizeof(*added), old = 0, new = 0;
	struct sweep sweep = { malloc(bytes), malloc(bytes) };
	bool room = sweep.kept && sweep.heap;

	qsort(added, added_count, sizeof(*added), address_compare);
	while (room && (old < map->count || new < added_count)) {
		bool take_old = new == added_count ||
				(old < map->count && map->entries[old].address <= added[new].address);

		sweep_add(&sweep, take_old ? map->entries[old++] : added[new ++]);
	}
	free(sweep.heap);
	free(map->entries);
	map->entries = sweep.kept;
	map->count = sweep.kept_count;
	return room;
}

/* It goes line by line, so the result is the same in whatever pieces the file was read. */
static uint64_t lines_hash(uint64_t hash, const char *line, size_t size)
{
	for (const char *limit = line + size, *end; (end = memchr(line, '\n', (size_t)(limit - line)));
	     line = end + 1)
		hash = hash_bytes(hash, line, (size_t)(end - line));
	return hash;
}

/* Whether the file still has the lines that were read. Its size and inode do not tell. */
static bool lines_remain(const struct jit_map *map, int fd)
{
	char *text = malloc(map->text_size + 1);
	bool same = text &&
		    pread(fd, text, map->text_size, (off_t)(map->read_to - map->text_size)) ==
			    (ssize_t)map->text_size &&
		    lines_hash(0, text, map->text_size) == map->hash;

	free(text);
	return same;
}

/* Takes the whole lines among `size` bytes that were put behind the text. */
static bool lines_take(struct jit_map *map, size_t size, bool within_line)
{
	size_t capacity = size / LINE_BYTES_MIN + 1024, count = 0;
	struct jit_entry *added = malloc(capacity * sizeof(*added));
	char *first = map->text + map->text_size, *line = first, *end;
	bool fits = added != NULL;

	map->hash = lines_hash(map->hash, first, size);
	for (; fits && (end = memchr(line, '\n', (size_t)(first + size - line))); line = end + 1) {
		count += !(within_line && line == first) && entry_parse(map, line, end, &added[count]);
		fits = count < capacity;
	}
	fits = fits && (!count || entries_merge(map, added, count));
	free(added);
	map->text_size += (size_t)(line - first);
	map->read_to += (size_t)(line - first);
	return fits;
}

void jit_map_update(struct jit_map *map, int fd)
{
	bool within_line = false;
	struct stat file;
	uint64_t size;
	ssize_t got;
	char *text;

	if (fstat(fd, &file) < 0 || (file.st_ino == map->inode && (uint64_t)file.st_size == map->seen_size &&
				     memcmp(&file.st_mtim, &map->seen_time, sizeof(file.st_mtim)) == 0))
		return;
	size = (uint64_t)file.st_size;
	if (file.st_ino != map->inode || size < map->read_to ||
	    size - map->read_to > JIT_MAP_BYTES_MAX - map->text_size || !lines_remain(map, fd)) {
		jit_map_clear(map);
		/* Half, so that it can grow for a while before it has to be read again. */
		within_line = size > JIT_MAP_BYTES_MAX;
		map->read_to = within_line ? size - JIT_MAP_BYTES_MAX / 2 : 0;
	}
	text = realloc(map->text, map->text_size + (size - map->read_to) + 1);
	if (text)
		map->text = text;
	got = text ? pread(fd, text + map->text_size, size - map->read_to, (off_t)map->read_to) : -1;
	if (got < 0 || !lines_take(map, (size_t)got, within_line)) {
		jit_map_clear(map);
		map->read_to = size;
	}
	map->inode = file.st_ino;
	map->seen_size = size;
	map->seen_time = file.st_mtim;
}

bool jit_map_find(const struct jit_map *map, uint64_t address, struct symbol *symbol)
{
	size_t end = address_search(map->entries, map->count, sizeof(struct jit_entry), address);
	const struct jit_entry *entry = end ? &map->entries[end - 1] : NULL;

	if (!entry || !entry_reaches(entry, address))
		return false;
	*symbol = (struct symbol){ map->text + entry->name, (uint32_t)strlen(map->text + entry->name),
				   entry->address };
	return true;
}
