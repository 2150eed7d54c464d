#include "stacks/map_files.h"

#include "proto/util/array.h"
#include "proto/util/hash.h"

#include <string.h>
#include <sys/param.h>

#define FILES_MAX 16384U
#define PIECES_MAX 32768U
#define BUCKETS 8192U
#define PIECE_BYTES 60U
#define DELETED " (deleted)"

struct stored_file {
	uint32_t next, references, hash, path_size, first_piece;
	struct file_identity identity;
};

struct piece {
	uint32_t next;
	char text[PIECE_BYTES];
};

struct map_files {
	struct cell_list file_list, piece_list;
	uint32_t buckets[BUCKETS];
	struct stored_file files[FILES_MAX];
	struct piece pieces[PIECES_MAX];
};

DURABLE_LAYOUT(DURABLE_MAPS, struct map_files);

static bool is_anonymous(const char *name)
{
	static const char *const prefixes[] = { "//anon", "[anon",     "[heap]",	"[stack",
						"/SYSV",  "/dev/zero", "/anon_hugepage" };

	for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++)
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return !name[0];
}

void map_file_init(struct map_file *file, const char *name, const struct file_identity *identity)
{
	bool anonymous = is_anonymous(name);
	const char *path = anonymous ? MAP_FILE_ANONYMOUS : name;
	size_t length = strlen(path), size = MIN(length, sizeof(file->path) - 1), suffix = strlen(DELETED);

	if (size > suffix && memcmp(path + size - suffix, DELETED, suffix) == 0)
		size -= suffix;
	file->identity = identity && !anonymous ? *identity : (struct file_identity){ 0 };
	memcpy(file->path, path, size);
	file->path[size] = '\0';
	file->path_size = (uint32_t)size;
	file->hash = (uint32_t)hash_bytes(hash_bytes(0, path, size), &file->identity, sizeof(file->identity));
}

size_t map_files_size(void)
{
	return sizeof(struct map_files);
}

static bool stored_equals(const struct map_files *files, const struct stored_file *stored,
			  const struct map_file *file)
{
	uint32_t piece = stored->first_piece;

	if (stored->hash != file->hash || stored->path_size != file->path_size ||
	    memcmp(&stored->identity, &file->identity, sizeof(file->identity)) != 0)
		return false;
	for (size_t at = 0; at < file->path_size; at += PIECE_BYTES, piece = files->pieces[piece].next)
		if (memcmp(files->pieces[piece].text, file->path + at,
			   MIN(file->path_size - at, PIECE_BYTES)) != 0)
			return false;
	return true;
}

uint32_t map_files_find(const struct map_files *files, const struct map_file *file)
{
	uint32_t number = files->buckets[file->hash % BUCKETS];

	while (number && !stored_equals(files, &files->files[number], file))
		number = files->files[number].next;
	return number;
}

static void pieces_give(struct map_files *files, struct journal *journal, uint32_t first)
{
	uint32_t last = first;

	if (!first)
		return;
	while (files->pieces[last].next)
		last = files->pieces[last].next;
	cells_give(journal, &files->piece_list, first, &files->pieces[last].next);
}

static uint32_t pieces_take(struct map_files *files, struct journal *journal, const char *text, size_t size)
{
	uint32_t first = 0, *link = &first;

	for (size_t at = 0; at < size; at += PIECE_BYTES) {
		uint32_t piece = CELLS_TAKE(journal, &files->piece_list, files->pieces);

		if (!piece) {
			pieces_give(files, journal, first);
			return 0;
		}
		memcpy(files->pieces[piece].text, text + at, MIN(size - at, PIECE_BYTES));
		*link = piece;
		link = &files->pieces[piece].next;
		*link = 0;
	}
	return first;
}

uint32_t map_files_get(struct map_files *files, struct journal *journal, const struct map_file *file)
{
	uint32_t number = map_files_find(files, file), *bucket = &files->buckets[file->hash % BUCKETS], first;

	if (number) {
		journal_set(journal, &files->files[number].references, files->files[number].references + 1);
		return number;
	}
	first = pieces_take(files, journal, file->path, file->path_size);
	number = first ? CELLS_TAKE(journal, &files->file_list, files->files) : 0;
	if (!number) {
		pieces_give(files, journal, first);
		return 0;
	}
	files->files[number] =
		(struct stored_file){ *bucket, 1, file->hash, file->path_size, first, file->identity };
	journal_set(journal, bucket, number);
	return number;
}

void map_files_put(struct map_files *files, struct journal *journal, uint32_t number)
{
	struct stored_file *stored = &files->files[number];
	uint32_t *link = &files->buckets[stored->hash % BUCKETS];

	journal_set(journal, &stored->references, stored->references - 1);
	if (stored->references)
		return;
	while (*link != number)
		link = &files->files[*link].next;
	journal_set(journal, link, stored->next);
	pieces_give(files, journal, stored->first_piece);
	cells_give(journal, &files->file_list, number, &stored->next);
}

void map_files_read(const struct map_files *files, uint32_t number, struct map_file *file)
{
	const struct stored_file *stored = &files->files[number];
	uint32_t piece = stored->first_piece;

	file->identity = stored->identity;
	file->hash = stored->hash;
	file->path_size = stored->path_size;
	for (size_t at = 0; at < stored->path_size; at += PIECE_BYTES, piece = files->pieces[piece].next)
		memcpy(file->path + at, files->pieces[piece].text, MIN(stored->path_size - at, PIECE_BYTES));
	file->path[stored->path_size] = '\0';
}
