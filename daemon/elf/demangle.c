#include "elf/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

typedef int demangler(const char *mangled, int options, demangle_callbackref callback, void *context);

struct sink {
	char *text;
	size_t size;
	int options;
	jmp_buf full;
};

/* A short name can refer back to its own parts so that it expands to gigabytes. Only longjmp can stop the
 * demangler, and it leaks nothing: the callback variants keep their state on the stack. */
static void sink_write(const char *piece, size_t size, void *context)
{
	struct sink *sink = context;
	size_t room = SYMBOL_NAME_MAX - 1 - sink->size;

	memcpy(sink->text + sink->size, piece, MIN(size, room));
	sink->size += MIN(size, room);
	if (size > room)
		longjmp(sink->full, 1);
}

static bool sink_fill(struct sink *sink, demangler *language, const char *mangled)
{
	sink->size = 0;
	if (setjmp(sink->full))
		return true;
	return language(mangled, sink->options, sink_write, sink) != 0;
}

static size_t demangle_with(int options, const char *name, char text[SYMBOL_NAME_MAX])
{
	size_t size = (size_t)(strchrnul(name, '@') - name);
	struct sink sink = { .text = text, .options = options };
	char mangled[SYMBOL_NAME_MAX];

	size = MIN(size, sizeof(mangled) - 1);
	memcpy(mangled, name, size);
	mangled[size] = '\0';
	/* Rust goes first, because its older names are valid C++ too. */
	if (sink_fill(&sink, rust_demangle_callback, mangled) ||
	    sink_fill(&sink, cplus_demangle_v3_callback, mangled))
		size = sink.size;
	else
		memcpy(text, mangled, size);
	text[size] = '\0';
	return size;
}

size_t demangle(const char *name, char text[SYMBOL_NAME_MAX])
{
	return demangle_with(DMGL_NO_OPTS, name, text);
}

void demangle_signature(const char *name, char text[SYMBOL_NAME_MAX])
{
	demangle_with(DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP, name, text);
}
