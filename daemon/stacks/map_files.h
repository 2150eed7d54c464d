/* The files that mappings refer to, each stored once in durable memory and counted by reference. */
#pragma once

#include "durable/pool.h"
#include "privsep/process_files.h"

/* The path of executable memory that no file backs. */
#define MAP_FILE_ANONYMOUS "[anon]"

struct map_file {
	struct file_identity identity; /* all zero where none was recorded */
	uint32_t hash, path_size;
	char path[PATH_MAX];
};

/* Takes a name as the kernel gives it, and a file's identity or NULL. */
void map_file_init(struct map_file *file, const char *name, const struct file_identity *identity);

struct map_files;

size_t map_files_size(void);

/* Returns a new reference, or 0 where there is no room. Equal files have equal numbers. */
uint32_t map_files_get(struct map_files *files, struct journal *journal, const struct map_file *file);
void map_files_put(struct map_files *files, struct journal *journal, uint32_t number);

/* The number of a file that is stored already, or 0. */
uint32_t map_files_find(const struct map_files *files, const struct map_file *file);
void map_files_read(const struct map_files *files, uint32_t number, struct map_file *file);
