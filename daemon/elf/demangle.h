/* C++ and Rust names as their programmers wrote them, without parameter lists. */
#pragma once

#include <stddef.h>

#define SYMBOL_NAME_MAX 4096

/* Writes `name` without its symbol version, demangled if possible and cut to fit. Returns its length. */
size_t demangle(const char *name, char text[SYMBOL_NAME_MAX]);
