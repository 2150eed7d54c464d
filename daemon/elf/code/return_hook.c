#include "elf/code/return_hook.h"

#include "elf/code/flow.h"
#include "elf/code/go.h"
#include "elf/elf_open.h"
#include "proto/util/array.h"

#include <fnmatch.h>

#define FUNCTIONS_MAX 2048U
#define BYTES_MAX (2U << 20)

/* Functions of the C and C++ libraries that throw nothing, call nothing of their caller's, and are no
 * cancellation points. Those from abort on end the process. */
static const char contained[] =
	"?(__|__libc_)@(malloc|calloc|realloc|free|memalign|aligned_alloc|posix_memalign|_Zd[la]Pv*|"
	"mem@(cpy|pcpy|move|set|cmp|chr|rchr|mem)|bcmp|st[rp]?(n)cpy|"
	"str@(?(n)@(len|cmp|casecmp|cat|dup)|?(r)chr|chrnul|str|?(c)spn|pbrk|to?(u)l?(l)|tod)|"
	"errno_location|tls_get_addr|clock_gettime|pthread_mutex_@(lock|trylock|unlock)|"
	"@(sqrt|exp|log|pow|sin|cos|floor|ceil|round|fmod)?(f)|"
	"abort|assert_fail|stack_chk_fail|_exit"
	")?(_chk)";

static bool is_contained(const char *name)
{
	return fnmatch(contained, name, FNM_EXTMATCH) == 0;
}

static bool needs_only_libc(Elf *elf)
{
	Elf_Scn *section = sections_find(elf, SHT_DYNAMIC);
	Elf_Data *data = elf_getdata(section, NULL);
	bool needs = false;
	GElf_Shdr header;
	GElf_Dyn entry;

	for (int i = 0; gelf_getshdr(section, &header) && gelf_getdyn(data, i, &entry); i++) {
		const char *name =
			entry.d_tag == DT_NEEDED ? elf_strptr(elf, header.sh_link, entry.d_un.d_val) : NULL;

		if (name && fnmatch("@(lib@(c|m|rt|dl|pthread).so*|ld-*)", name, FNM_EXTMATCH) != 0)
			return false;
		needs |= name != NULL;
	}
	return needs;
}

/* A program whose process holds only its own code and the C library, and asks that for nothing which unwinds
 * or switches a stack. Nothing of the kind is known about the process that loads a library. */
static bool is_plain_c_program(const struct elf_code *code)
{
	static const char *const signs[] = { "_Unwind_",    "pthread_cancel", "pthread_exit", "thrd_exit",
					     "swapcontext", "setcontext",     "dlopen",	      "dlmopen",
					     "dlsym",	    "dlvsym",	      "backtrace",    "sigaltstack" };

	for (size_t i = 0; i < ARRAY_LENGTH(signs); i++)
		if (code_mentions(code, signs[i]))
			return false;
	return code_mentions(code, "__libc_start_main") && needs_only_libc(code_elf(code)) &&
	       !go_file_is(code);
}

/* The functions that can run while the probed one has not returned. */
struct reach {
	struct elf_code *code;
	bool plain; /* so what cannot be followed is harmless too */
	struct code_range functions[FUNCTIONS_MAX];
	size_t count;
	uint64_t bytes;
};

static bool reach_add(struct reach *reach, const struct addresses *targets)
{
	for (size_t i = 0; i < targets->count; i++) {
		struct code_range range;
		size_t known = 0;

		if (!targets->items[i] || !code_range_at(reach->code, targets->items[i], &range)) {
			if (!reach->plain)
				return false;
			continue;
		}
		while (known < reach->count && reach->functions[known].address != range.address)
			known++;
		if (known == FUNCTIONS_MAX)
			return false;
		if (known == reach->count)
			reach->functions[reach->count++] = range;
	}
	return true;
}

static int reach_visit(struct reach *reach, const struct code_range *function)
{
	struct flow flow;
	int result;

	if (is_contained(function->name))
		return 1;
	if (function->is_stub)
		return reach->plain;
	reach->bytes += function->size;
	if (reach->bytes > BYTES_MAX || go_function_is(reach->code, function->address, function->name))
		return 0;
	result = flow_scan(reach->code, function, false, &flow);
	if (result == 0)
		result = !flow.switches_stack &&
			 (reach->plain ||
			  (!flow.calls_kernel && (!flow.obstacle || flow.obstacle == FLOW_UNPROBEABLE))) &&
			 reach_add(reach, &flow.calls) && reach_add(reach, &flow.tail_calls);
	flow_clear(&flow);
	return result;
}

int return_hook_is_harmless(struct elf_code *code, const struct code_range *function)
{
	struct reach *reach = calloc(1, sizeof(*reach));
	int result = 1;

	if (!reach)
		return -ENOMEM;
	reach->code = code;
	reach->plain = is_plain_c_program(code);
	reach->functions[reach->count++] = *function;
	for (size_t i = 0; result == 1 && i < reach->count; i++)
		result = reach_visit(reach, &reach->functions[i]);
	free(reach);
	return result;
}
