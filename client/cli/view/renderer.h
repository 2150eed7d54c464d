/* Stream lines as text for people. A line of an unknown type is shown by its keys, like any record. */
#pragma once

#include <stddef.h>
#include <stdio.h>

struct renderer;

/* NULL without memory. */
struct renderer *renderer_new(void);
void renderer_free(struct renderer *renderer);

/* Takes whole lines. */
void renderer_print(struct renderer *renderer, FILE *out, const char *lines, size_t size);
