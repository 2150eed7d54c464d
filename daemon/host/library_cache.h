/* The dynamic loader's list of the host's libraries, /etc/ld.so.cache. It blocks. */
#pragma once

/* Calls `visit` for each library of this machine's architecture, with a name such as "libc.so.6". */
void library_cache_visit(void (*visit)(void *context, const char *name, const char *path), void *context);
