/* The files in sessions.d, read and checked as far as that can be done without opening anything. */
#pragma once

#include "proto/spec.h"

#include <limits.h>

struct session_file {
	char name[NAME_MAX + 1];
	char stem[NAME_MAX + 1]; /* the name without ".json"; empty if it ends otherwise */
	char path[PATH_MAX];
	char *text;
	size_t size;
	struct json_object *given; /* with the session's name, which is the file's unless it gives one */
	struct spec *spec;	   /* NULL where the file is broken */
	struct error error;	   /* then, with the file and the line */
};

struct session_files {
	struct session_file *files;
	size_t count;
};

/* A folder that does not exist has no files. It blocks. */
int session_files_read(const char *config_dir, struct session_files *files, struct error *error);
void session_files_release(struct session_files *files);

/* Puts the file and the line before a message about its session. */
void session_file_blame(const struct session_file *file, struct error *error);
