#include "host/unit_name.h"

#include "proto/util/array.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALIAS_HOPS_MAX 8

/* Where systemd looks for unit files, in the order of systemd.unit(5). */
static const char *const folders[] = {
	"/etc/systemd/system.control",	 "/run/systemd/system.control",	 "/run/systemd/transient",
	"/run/systemd/generator.early",	 "/etc/systemd/system",		 "/etc/systemd/system.attached",
	"/run/systemd/system",		 "/run/systemd/system.attached", "/run/systemd/generator",
	"/usr/local/lib/systemd/system", "/usr/lib/systemd/system",	 "/lib/systemd/system",
	"/run/systemd/generator.late",
};

/* sshd.service is a link to ssh.service, and the cgroup has the latter name. */
static bool unit_follow_alias(char unit[CGROUP_NAME_BYTES])
{
	char path[PATH_MAX], link[PATH_MAX];

	for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
		const char *name;
		ssize_t size;

		snprintf(path, sizeof(path), "%s/%s", folders[i], unit);
		size = readlink(path, link, sizeof(link) - 1);
		if (size < 0 && errno == ENOENT)
			continue;
		if (size < 0)
			return false;
		link[size] = '\0';
		name = basename(link);
		if (!cgroup_is_unit_name(name) || strstr(name, "@.") || !strcmp(name, unit) ||
		    strlen(name) > NAME_MAX)
			return false;
		memcpy(unit, name, strlen(name) + 1);
		return true;
	}
	return false;
}

int unit_name_parse(const char *typed, char unit[CGROUP_NAME_BYTES], struct error *error)
{
	static const char *const without_cgroup[] = { ".target", ".timer", ".path", ".device", ".automount" };
	const char *type = strrchr(typed, '.');
	size_t size = 0;

	for (size_t i = 0; type && i < ARRAY_LENGTH(without_cgroup); i++)
		if (!strcmp(type, without_cgroup[i]))
			return error_set(
				error, ERROR_PARAMS,
				"the unit \"%s\" runs no processes of its own; name the service that it starts",
				typed);
	if (!*typed || strpbrk(typed, "/*?["))
		return error_set(error, ERROR_PARAMS,
				 "\"%s\" is no unit name; name one unit or slice, or give a path to --cgroup",
				 typed);
	for (const unsigned char *at = (const unsigned char *)typed; *at && size < CGROUP_NAME_BYTES; at++)
		size += (size_t)snprintf(unit + size, CGROUP_NAME_BYTES - size,
					 isalnum(*at) || strchr(":-_.\\@", *at) ? "%c" : "\\x%02x", *at);
	if (size < CGROUP_NAME_BYTES && !cgroup_is_unit_name(unit))
		size += (size_t)snprintf(unit + size, CGROUP_NAME_BYTES - size, ".service");
	if (size >= CGROUP_NAME_BYTES)
		return error_set(error, ERROR_PARAMS, "a unit's name has at most %d bytes", NAME_MAX);
	if (strrchr(unit, '.')[-1] == '@')
		return error_set(
			error, ERROR_PARAMS,
			"the unit \"%s\" is a template; name an instance, or the slice that holds them all",
			unit);
	for (int hop = 0; hop < ALIAS_HOPS_MAX && unit_follow_alias(unit);)
		hop++;
	return 0;
}

static bool file_exists(const char *name)
{
	char path[PATH_MAX];
	struct stat status;

	for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
		snprintf(path, sizeof(path), "%s/%s", folders[i], name);
		if (lstat(path, &status) == 0)
			return true;
	}
	return false;
}

bool unit_name_has_file(const char *unit)
{
	const char *at = strchr(unit, '@');
	char template[CGROUP_NAME_BYTES];

	if (file_exists(unit))
		return true;
	if (!at)
		return false;
	snprintf(template, sizeof(template), "%.*s@%s", (int)(at - unit), unit, strrchr(unit, '.'));
	return file_exists(template);
}

/* Names are compared without their type, which would make any two short names look alike. */
struct search {
	struct suggestion suggestion;
	const char *type;
};

static void search_offer(struct search *search, const char *name)
{
	const char *type = strrchr(name, '.'), *instance = strchr(search->suggestion.typed, '@');
	char stem[CGROUP_NAME_BYTES];
	bool is_template;

	if (!type || type == name || strcmp(type, search->type) != 0)
		return;
	is_template = type[-1] == '@';
	if (is_template && !instance)
		return;
	snprintf(stem, sizeof(stem), "%.*s%s", (int)(type - name), name, is_template ? instance + 1 : "");
	suggestion_offer(&search->suggestion, stem);
}

static bool cgroup_offer(void *context, const char *path, uint64_t id)
{
	(void)id;
	search_offer(context, basename(path));
	return cgroup_is_slice_name(path);
}

void unit_name_suggest(const char *unit, const char *mount, char nearest[CGROUP_NAME_BYTES])
{
	char stem[CGROUP_NAME_BYTES];
	struct search search = { { .typed = stem }, strrchr(unit, '.') };

	snprintf(stem, sizeof(stem), "%.*s", (int)(search.type - unit), unit);
	/* Of two names that are equally near, the first wins, so those that run come first. */
	cgroup_tree_walk(mount, cgroup_offer, &search);
	for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
		DIR *folder = opendir(folders[i]);

		if (!folder)
			continue;
		for (struct dirent *entry; (entry = readdir(folder));)
			search_offer(&search, entry->d_name);
		closedir(folder);
	}
	if (!search.suggestion.best[0] || snprintf(nearest, CGROUP_NAME_BYTES, "%s%s", search.suggestion.best,
						   search.type) >= CGROUP_NAME_BYTES)
		nearest[0] = '\0';
}
