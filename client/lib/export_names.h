/* The format of `perfstream export` that a file's name implies. */
#pragma once

#include "proto/util/array.h"
#include "proto/util/text.h"

/* NULL where it implies none. */
static inline const char *export_format_of(const char *path)
{
	static const struct {
		const char *suffix, *format;
	} names[] = {
		{ ".folded", "folded" }, { ".svg", "svg" },   { ".pprof", "pprof" },   { ".pb.gz", "pprof" },
		{ ".json", "chrome" },	 { ".db", "sqlite" }, { ".sqlite", "sqlite" }, { ".html", "html" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
		if (text_ends_with(path, names[i].suffix) && strcmp(path, names[i].suffix) != 0)
			return names[i].format;
	return NULL;
}
