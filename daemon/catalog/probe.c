/* uprobes and kprobes. The keeper registers each as a tracepoint for as long as its session lasts. The
 * uprobe PMU would need no tracefs, but when its event is inherited, the kernel reads the path again from
 * the memory of the task that forks. */
#include "catalog/catalog_internal.h"
#include "host/keeper_client.h"
#include "elf/image.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int catalog_find_function(int fd, const char *path, const char *name, uint64_t *offset, uint64_t *size,
			  struct error *error)
{
	struct symbol_search search = { 0 };
	int code;

	/* Guessing the base of a number could put a probe into the middle of an instruction. */
	if (name[0] >= '1' && name[0] <= '9')
		return error_set(error, ERROR_PARAMS,
				 "cannot probe \"%s\" in %s: write an address in hex, with 0x before it",
				 name, path);
	if (!catalog_parse_address(name, &search.symbol.st_value))
		search.name.typed = name;
	code = image_search(fd, &search, offset);
	if (code == -ENOEXEC)
		return error_set(error, ERROR_PARAMS, "cannot probe %s: it is no ELF program or library",
				 path);
	if (code == -ENOENT && search.name.best[0])
		return error_set(error, ERROR_NO_EVENT, "no function \"%s\" in %s; did you mean \"%s\"?",
				 name, path, search.name.best);
	if (code == -ENOENT)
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
	if (code < 0)
		return error_set(error, ERROR_PARAMS, "cannot probe \"%s\": it is not in the code of %s",
				 name, path);
	if (search.name.typed)
		*size = search.symbol.st_size;
	return 0;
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
	char path[EVENT_NAME_MAX], *function;
	uint64_t offset = 0;
	int fd, result;

	snprintf(path, sizeof(path), "%s", strchr(text, ':') + 1);
	if (text[0] == 'k' && !path[0])
		return error_set(resolver->error, ERROR_PARAMS,
				 "\"%s\" lacks a kernel function; write %sSYMBOL", text, text);
	if (text[0] == 'k')
		return probe_register(resolver, text, -1, 0, path);
	function = path_end(path);
	if (!function || !function[1] || path[0] != '/')
		return error_set(
			resolver->error, ERROR_PARAMS,
			"\"%s\" needs an absolute path and a function, as in uprobe:/bin/bash:readline",
			text);
	*function++ = '\0';
	fd = keeper_open_elf(path);
	if (fd < 0)
		return error_set(resolver->error, ERROR_NO_EVENT, "cannot probe %s: %s", path,
				 fd == -ENOEXEC || fd == -EINVAL ? "it is no ELF program or library"
								 : strerror(-fd));
	result = catalog_find_function(fd, path, function, &offset, &(uint64_t){ 0 }, resolver->error);
	if (!result)
		result = probe_register(resolver, text, fd, offset, NULL);
	close(fd);
	return result;
}
