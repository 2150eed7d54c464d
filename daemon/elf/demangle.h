/* C++ and Rust names as their programmers wrote them. */
#pragma once

#include <stddef.h>

#define SYMBOL_NAME_MAX 4096

/* Writes `name` without its symbol version and parameters, demangled if possible and cut to fit. Returns its
 * length. */
size_t demangle(const char *name, char text[SYMBOL_NAME_MAX]);

/* The same with the parameters, which tell overloads apart: "shop::sell(long) const". */
void demangle_signature(const char *name, char text[SYMBOL_NAME_MAX]);
