/* A sample of a `syscall:` event, written like the call that it was:
 *
 *     read(3</etc/hosts>, 0x7ffd1c2e, 4096) = 174  3.1 us
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct json_object;

bool call_is_event(const char *event);

/* Writes the line's `event`, `fields`, `names`, `cut` and `unfinished`, without a newline. */
void call_print(FILE *out, struct json_object *line);
