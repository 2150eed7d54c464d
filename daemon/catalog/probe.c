/* uprobes and kprobes. The keeper makes each a tracepoint for as long as its session lasts. The uprobe PMU
 * would need no tracefs, but an inherited event of that PMU reads its path again, in the task that forks. */
#include "catalog/catalog_internal.h"
#include "host/keeper_client.h"
#include "proto/suggest.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <gelf.h>
#include <libiberty/demangle.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VERSION_HIDDEN 0x8000
#define BUILD_ID_MAX 64

bool probe_is_named(const char *text)
{
	return (text[0] == 'u' || text[0] == 'k') && (!strncmp(text + 1, "probe:", strlen("probe:")) ||
						      !strncmp(text + 1, "retprobe:", strlen("retprobe:")));
}

struct symbol_search {
	struct suggestion name;
	bool demangle;
	int rank; /* of the best match so far, or 0 */
	bool ambiguous;
	GElf_Sym symbol;
};

static bool symbol_matches(struct symbol_search *search, const char *name)
{
	char *plain = search->demangle ? cplus_demangle(name, DMGL_AUTO) : NULL;
	const char *shown = plain ? plain : name;
	size_t size = strlen(search->name.typed);
	bool matches = !strncmp(shown, search->name.typed, size) && (!shown[size] || shown[size] == '@');

	if (!search->rank && labs((long)strlen(shown) - (long)size) <= 2)
		suggestion_offer(&search->name, shown);
	free(plain);
	return matches;
}

/* A global function wins over a static one, and the version that new programs link to over an old one. */
static void table_search(Elf *elf, Elf_Scn *table, size_t strings, Elf_Data *versions,
			 struct symbol_search *search)
{
	Elf_Data *data = elf_getdata(table, NULL);
	GElf_Sym symbol;

	for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
		int type = GELF_ST_TYPE(symbol.st_info), rank;
		const char *name = elf_strptr(elf, strings, symbol.st_name);
		GElf_Versym version = 0;
		bool old;

		if (!name || symbol.st_shndx == SHN_UNDEF ||
		    (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
		    !symbol_matches(search, name))
			continue;
		gelf_getversym(versions, i, &version);
		old = (version & VERSION_HIDDEN) || (strchr(name, '@') && !strstr(name, "@@"));
		rank = GELF_ST_BIND(symbol.st_info) == STB_LOCAL ? 1 : old ? 2 : 3;
		if (rank == search->rank && symbol.st_value != search->symbol.st_value)
			search->ambiguous = true;
		if (rank > search->rank) {
			search->rank = rank;
			search->symbol = symbol;
			search->ambiguous = false;
		}
	}
}

static void file_search(Elf *elf, struct symbol_search *search)
{
	Elf_Data *versions = NULL;
	Elf_Scn *section = NULL;
	GElf_Shdr header;

	while ((section = elf_nextscn(elf, section)))
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_GNU_versym)
			versions = elf_getdata(section, NULL);
	while ((section = elf_nextscn(elf, section)))
		if (gelf_getshdr(section, &header) &&
		    (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
			table_search(elf, section, header.sh_link,
				     header.sh_type == SHT_DYNSYM ? versions : NULL, search);
}

static void debug_file_search(Elf *elf, struct symbol_search *search)
{
	char hex[2 * BUILD_ID_MAX + 1], path[PATH_MAX];
	const void *id;
	ssize_t size = dwelf_elf_gnu_build_id(elf, &id);
	Elf *debug;
	int fd;

	if (size < 2 || size > BUILD_ID_MAX)
		return;
	for (ssize_t i = 0; i < size; i++)
		snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)id)[i]);
	snprintf(path, sizeof(path), "/usr/lib/debug/.build-id/%.2s/%s.debug", hex, hex + 2);
	fd = keeper_open_elf(path);
	if (fd < 0)
		return;
	debug = elf_begin(fd, ELF_C_READ, NULL);
	file_search(debug, search);
	elf_end(debug);
	close(fd);
}

static bool address_to_offset(Elf *elf, uint64_t address, uint64_t *offset)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
		    address - segment.p_vaddr < segment.p_filesz) {
			*offset = address - segment.p_vaddr + segment.p_offset;
			return true;
		}
	}
	return false;
}

static int symbol_find(Elf *elf, const char *path, const char *name, uint64_t *address, uint64_t *size,
		       struct error *error)
{
	struct symbol_search search = { .name.typed = name, .demangle = strstr(name, "::") };

	file_search(elf, &search);
	if (!search.rank)
		debug_file_search(elf, &search);
	if (!search.rank && search.name.best[0])
		return error_set(error, ERROR_NO_EVENT, "no function \"%s\" in %s; did you mean \"%s\"?",
				 name, path, search.name.best);
	if (!search.rank)
		return error_set(
			error, ERROR_NO_EVENT,
			"no function \"%s\" in %s; it may be inlined, stripped or in a library that the file "
			"loads",
			name, path);
	if (search.ambiguous)
		return error_set(
			error, ERROR_PARAMS,
			"%s has several functions named \"%s\"; give the mangled name or the address, as nm "
			"shows them",
			path, name);
	if (GELF_ST_TYPE(search.symbol.st_info) == STT_GNU_IFUNC)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"\"%s\" in %s only picks an implementation when the file is loaded, so a probe there "
			"would miss every call; probe the implementation itself",
			name, path);
	*address = search.symbol.st_value;
	*size = search.symbol.st_size;
	return 0;
}

int probe_find_function(int fd, const char *path, const char *place, uint64_t *offset, uint64_t *size,
			struct error *error)
{
	uint64_t address = 0;
	int result = 0;
	Elf *elf;

	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ, NULL);
	if (elf_kind(elf) != ELF_K_ELF)
		result = error_set(error, ERROR_PARAMS, "cannot probe %s: it is no ELF program or library",
				   path);
	else if (place[0] >= '1' && place[0] <= '9') /* a guess at its base could break an instruction */
		result = error_set(error, ERROR_PARAMS,
				   "cannot probe \"%s\" in %s: write an address in hex, with 0x before it",
				   place, path);
	else if (!syntax_address(place, &address))
		result = symbol_find(elf, path, place, &address, size, error);
	if (!result && !address_to_offset(elf, address, offset))
		result = error_set(error, ERROR_PARAMS, "cannot probe \"%s\": it is not in the code of %s",
				   place, path);
	elf_end(elf);
	return result;
}

static int probe_explain(const struct event_def *def, int code, struct error *error)
{
	bool kernel = def->name[0] == 'k';

	if ((code == -EACCES || code == -EPERM) && keeper_is_root())
		return error_set(
			error, ERROR_DENIED,
			"cannot create \"%s\": the kernel forbids it; probes need a kernel that is not locked "
			"down and, in a container, CAP_SYS_ADMIN",
			def->name);
	if (code == -EACCES || code == -EPERM)
		return error_set(
			error, ERROR_DENIED,
			"cannot create \"%s\": probes need root, and a kernel that is not locked down; run "
			"this as root, or through the perfstream service",
			def->name);
	if (code == -EOPNOTSUPP || code == -ENODEV || (kernel && !pmu_exists("kprobe")))
		return error_set(error, ERROR_UNSUPPORTED,
				 "cannot create \"%s\": this kernel lacks CONFIG_%s_EVENTS", def->name,
				 kernel ? "KPROBE" : "UPROBE");
	if (kernel && code == -EADDRNOTAVAIL)
		return error_set(error, ERROR_NO_EVENT,
				 "cannot create \"%s\": the kernel has several functions of that name",
				 def->name);
	if (kernel && (code == -ENOENT || code == -EINVAL))
		return error_set(
			error, ERROR_NO_EVENT,
			"cannot create \"%s\": the kernel has no such function, or none that may be probed; "
			"see /proc/kallsyms",
			def->name);
	return error_set(error, ERROR_SYSTEM, "cannot create \"%s\": %s", def->name, strerror(-code));
}

static uint64_t inode_of(int fd)
{
	struct stat status;

	return fd >= 0 && fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static int probe_register(struct resolver *resolver, const char *text, int fd, uint64_t offset,
			  const char *symbol)
{
	struct event_def *def = resolver_add(resolver, EVENT_PROBE, text);
	int code;

	if (!def)
		return -1;
	def->probed_inode = inode_of(fd);
	if (!resolver->session)
		return 0;
	code = keeper_add_probe(resolver->session, fd, offset, symbol, text[1] == 'r', def->tracepoint);
	if (!code)
		code = tracepoint_read_id(def);
	return code < 0 ? probe_explain(def, code, resolver->error) : 0;
}

/* The last colon that is not half of a C++ or Rust "::". */
static char *path_end(char *text)
{
	char *found = NULL;

	for (char *at = text; (at = strchr(at, ':')); at += strspn(at, ":"))
		if (at[1] != ':')
			found = at;
	return found;
}

bool catalog_probe_is_outdated(const struct event_def *def)
{
	char path[sizeof(def->name)], *end;
	uint64_t inode;
	int fd;

	if (!def->probed_inode)
		return false;
	snprintf(path, sizeof(path), "%s", strchr(def->name, ':') + 1);
	if ((end = path_end(path)))
		*end = '\0';
	fd = keeper_open_elf(path);
	inode = inode_of(fd);
	if (fd >= 0)
		close(fd);
	return inode && inode != def->probed_inode;
}

int probe_resolve(struct resolver *resolver, const char *text)
{
	char path[EVENT_NAME_MAX], *place;
	uint64_t offset = 0;
	int fd, result;

	snprintf(path, sizeof(path), "%s", strchr(text, ':') + 1);
	if (text[0] == 'k' && !path[0])
		return error_set(resolver->error, ERROR_PARAMS,
				 "\"%s\" lacks a kernel function; write %sSYMBOL", text, text);
	if (text[0] == 'k')
		return probe_register(resolver, text, -1, 0, path);
	place = path_end(path);
	if (!place || !place[1] || path[0] != '/')
		return error_set(
			resolver->error, ERROR_PARAMS,
			"\"%s\" needs an absolute path and a function, as in uprobe:/bin/bash:readline",
			text);
	*place++ = '\0';
	fd = keeper_open_elf(path);
	if (fd < 0)
		return error_set(resolver->error, ERROR_NO_EVENT, "cannot probe %s: %s", path,
				 fd == -ENOEXEC || fd == -EINVAL ? "it is no ELF program or library"
								 : strerror(-fd));
	result = probe_find_function(fd, path, place, &offset, &(uint64_t){ 0 }, resolver->error);
	if (!result)
		result = probe_register(resolver, text, fd, offset, NULL);
	close(fd);
	return result;
}
