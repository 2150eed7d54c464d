#include "host/btf.h"

#include "proto/util/array.h"
#include "base/fd.h"
#include "host/kallsyms.h"
#include "host/keeper_client.h"

#include <bpf/btf.h>
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* An enumerator and its value, or a type, spelled as in C, and its size. */
struct fact {
	char *name;
	int64_t value;
	bool is_type;
};

/* Sorted, because BTF itself can only be searched from end to end. */
struct facts {
	struct fact *all;
	size_t count, room;
	bool has_kernel;
	struct btf *kernel; /* until the modules, whose BTF builds on it, are read too */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct facts facts;

static void add_fact(const char *tag, const char *name, int64_t value, bool is_type)
{
	struct fact fact = { .value = value, .is_type = is_type };

	if (!name || !*name || (is_type && value <= 0))
		return;
	if (ARRAY_RESERVE(facts.all, facts.room, facts.count + 1) == 0 &&
	    asprintf(&fact.name, "%s%s", tag, name) >= 0)
		facts.all[facts.count++] = fact;
}

static void add_enumerators(const struct btf *btf, const struct btf_type *type)
{
	for (uint32_t i = 0; i < btf_vlen(type); i++) {
		if (btf_is_enum64(type)) {
			const struct btf_enum64 *member = &btf_enum64(type)[i];

			add_fact("", btf__name_by_offset(btf, member->name_off),
				 (int64_t)btf_enum64_value(member), false);
		} else {
			/* Before Linux 6.0 no enum is marked as signed. Either reading has the same 32 bits.
			 */
			const struct btf_enum *member = &btf_enum(type)[i];

			add_fact("", btf__name_by_offset(btf, member->name_off),
				 btf_kflag(type) ? (int64_t)member->val : (int64_t)(uint32_t)member->val,
				 false);
		}
	}
}

static void add_types(const struct btf *btf, uint32_t first)
{
	for (uint32_t id = first; id < btf__type_cnt(btf); id++) {
		const struct btf_type *type = btf__type_by_id(btf, id);
		const char *name = btf__name_by_offset(btf, type->name_off);

		if (btf_is_any_enum(type)) {
			add_enumerators(btf, type);
			add_fact("enum ", name, type->size, true);
		} else if (btf_is_composite(type)) {
			add_fact(btf_is_union(type) ? "union " : "struct ", name, type->size, true);
		} else if (btf_is_typedef(type)) {
			add_fact("", name, btf__resolve_size(btf, id), true);
		}
	}
}

static int compare_facts(const void *left_fact, const void *right_fact)
{
	const struct fact *left = left_fact, *right = right_fact;

	return left->is_type != right->is_type ? left->is_type - right->is_type
					       : strcmp(left->name, right->name);
}

/* libbpf reads a module's BTF only by a path. */
static struct btf *read_btf(const char *name, struct btf *base)
{
	char path[300];
	struct btf *btf;
	int fd;

	(void)snprintf(path, sizeof(path), "kernel/btf/%s", name);
	fd = keeper_open(KEEPER_ROOT_SYS, path);
	if (fd < 0)
		return NULL;
	btf = btf__parse_raw_split(fd_link(fd).text, base);
	close(fd);
	return btf;
}

static bool search_modules(struct btf *kernel, bool (*take)(void *, const struct btf *, uint32_t),
			   void *context)
{
	bool found = false;
	DIR *folder = fd_to_folder(keeper_open(KEEPER_ROOT_SYS, "kernel/btf"));

	for (const struct dirent *entry; folder && !found && (entry = readdir(folder));) {
		struct btf *btf;

		if (entry->d_name[0] == '.' || !strcmp(entry->d_name, "vmlinux"))
			continue;
		btf = read_btf(entry->d_name, kernel);
		found = btf && take(context, btf, btf__type_cnt(kernel));
		btf__free(btf);
	}
	if (folder)
		closedir(folder);
	return found;
}

bool btf_search(bool (*take)(void *context, const struct btf *btf, uint32_t first), void *context)
{
	struct btf *kernel = read_btf("vmlinux", NULL);
	bool found = kernel && (take(context, kernel, 1) || search_modules(kernel, take, context));

	btf__free(kernel);
	return found;
}

static bool add_module(void *context, const struct btf *btf, uint32_t first)
{
	(void)context;
	add_types(btf, first);
	return false;
}

/* Reads the kernel's own types first and the modules' only when those were not enough. */
static bool read_more(void)
{
	if (!facts.has_kernel) {
		facts.has_kernel = true;
		facts.kernel = read_btf("vmlinux", NULL);
		if (facts.kernel)
			add_types(facts.kernel, 1);
	} else if (facts.kernel) {
		search_modules(facts.kernel, add_module, NULL);
		btf__free(facts.kernel);
		facts.kernel = NULL;
	} else {
		return false;
	}
	if (facts.count)
		qsort(facts.all, facts.count, sizeof(struct fact), compare_facts);
	return true;
}

/* Two source files of the kernel may give one name different values. Such a name counts as unknown. */
static bool is_unambiguous(const struct fact *found)
{
	const struct fact *fact = found, *end = facts.all + facts.count;

	while (fact > facts.all && !compare_facts(fact - 1, found))
		fact--;
	for (; fact < end && !compare_facts(fact, found); fact++)
		if (fact->value != found->value)
			return false;
	return true;
}

static bool find_fact(const char *name, bool is_type, int64_t *value)
{
	const struct fact key = { .name = (char *)name, .is_type = is_type }, *found = NULL;
	bool known;

	pthread_mutex_lock(&lock);
	do {
		if (facts.count)
			found = bsearch(&key, facts.all, facts.count, sizeof(key), compare_facts);
	} while (!found && read_more());
	known = found && is_unambiguous(found);
	if (known)
		*value = found->value;
	pthread_mutex_unlock(&lock);
	return known;
}

void btf_trim(void)
{
	pthread_mutex_lock(&lock);
	if (facts.has_kernel) {
		for (size_t i = 0; i < facts.count; i++)
			free(facts.all[i].name);
		free(facts.all);
		btf__free(facts.kernel);
		facts = (struct facts){ 0 };
		malloc_trim(0);
	}
	pthread_mutex_unlock(&lock);
}

static bool type_size(void *context, const char *type, uint64_t *size)
{
	(void)context;
	return find_fact(type, true, (int64_t *)size);
}

static bool enum_value(void *context, const char *name, int64_t *value)
{
	(void)context;
	return find_fact(name, false, value);
}

static void *functions_load(void *context)
{
	struct kernel_symbols *symbols = NULL;

	(void)context;
	return kernel_symbols_get(&symbols) < 0 ? NULL : symbols;
}

static const char *function_name(void *functions, uint64_t address)
{
	struct kernel_symbol symbol;

	return kernel_symbols_find(functions, address, &symbol) ? symbol.name : NULL;
}

static void functions_free(void *functions)
{
	kernel_symbols_put(functions);
}

static void user_string_max(void *context, uint64_t *size)
{
	char *text;

	(void)context;
	if (keeper_read(KEEPER_ROOT_TRACEFS, "syscall_user_buf_size", 32, &text, NULL) < 0)
		return;
	*size = strtoull(text, NULL, 10);
	free(text);
}

static struct utsname host;

static void read_host(void)
{
	uname(&host);
}

const struct plan_kernel *btf_running_kernel(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static const struct plan_kernel kernel = {
		.arch = host.machine,
		.long_size = sizeof(long),
		.type_size = type_size,
		.enum_value = enum_value,
		.functions_load = functions_load,
		.function_name = function_name,
		.functions_free = functions_free,
		.user_string_max = user_string_max,
	};

	pthread_once(&once, read_host);
	return &kernel;
}
