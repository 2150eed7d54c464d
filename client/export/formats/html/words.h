/* The stream's text in the page's data, which is JSON inside a script element. */
#pragma once

#include "client/lib/containers.h"

#include <stdio.h>

/* The longest name, path or command line that a page shows, in bytes. */
#define PAGE_TEXT_MAX 1024
#define ELLIPSIS "…"

/* Text of bounded size. */
struct phrase {
	size_t size;
	bool is_cut;
	char bytes[PAGE_TEXT_MAX + sizeof(ELLIPSIS)];
};

static inline void phrase_clear(struct phrase *phrase)
{
	phrase->size = 0;
	phrase->is_cut = false;
}

/* Ends it with an ellipsis. Nothing more is added. */
void phrase_cut(struct phrase *phrase);
/* Cuts it at PAGE_TEXT_MAX. */
void phrase_add(struct phrase *phrase, struct text text);

static inline struct text phrase_text(const struct phrase *phrase)
{
	return (struct text){ phrase->bytes, phrase->size };
}

/* As many whole characters as fit into `size` bytes. */
struct text text_beginning(struct text text, size_t size);

/* A JSON string, with its quotes. It has no "<", so nothing in it can end the element. */
void string_write(FILE *file, struct text text);
/* A JSON array of the table's keys, after a null, so that an id is an index. */
void strings_write(FILE *file, const struct table *table);
