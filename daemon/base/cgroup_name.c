#include "base/cgroup_name.h"

#include <stdio.h>
#include <string.h>

#define CONTAINER_ID_DIGITS 64
#define DECIMAL "0123456789"
#define HEX DECIMAL "abcdef"

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) > strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

bool cgroup_is_slice_name(const char *name)
{
	return ends_with(name, ".slice");
}

bool cgroup_is_unit_name(const char *name)
{
	return ends_with(name, ".service") || ends_with(name, ".scope") || ends_with(name, ".socket") ||
	       ends_with(name, ".mount") || ends_with(name, ".swap") || cgroup_is_slice_name(name);
}

/* Takes the next name off a path. systemd puts "_" before a name that may clash with a controller's file. */
static bool name_take(const char **path, char name[CGROUP_NAME_BYTES])
{
	size_t size;

	*path += strspn(*path, "/");
	*path += **path == '_';
	size = strcspn(*path, "/");
	snprintf(name, CGROUP_NAME_BYTES, "%.*s", (int)size, *path);
	*path += size;
	return size || **path;
}

/* Whatever lies below the first unit that is no slice is that unit's own business, even another systemd. */
bool cgroup_path_unit(const char *path, char unit[CGROUP_NAME_BYTES])
{
	while (name_take(&path, unit))
		if (!cgroup_is_slice_name(unit))
			return cgroup_is_unit_name(unit);
	return false;
}

bool cgroup_path_in_unit(const char *path, const char *unit)
{
	char name[CGROUP_NAME_BYTES];

	while (name_take(&path, name) && strcmp(name, unit) != 0)
		if (!cgroup_is_slice_name(name))
			return false;
	return !strcmp(name, unit);
}

/* A socket with Accept=yes names each instance NUMBER-LOCAL-PEER, NUMBER-PID-UID or NUMBER-unknown; newer
 * versions of systemd put in more numbers. postgresql@15-main.service is none of these. */
static bool instance_is_connection(const char *instance)
{
	const char *rest = instance + strspn(instance, DECIMAL), *end = strrchr(instance, '.');

	if (rest == instance || *rest++ != '-')
		return false;
	return ends_with(instance, "-unknown.service") ||
	       (strchr(rest, '-') && rest + strspn(rest, HEX ".:_-") > end);
}

/* Where the part of a unit's name that varies begins, or NULL. It reaches up to the unit's type. */
static const char *unit_id_find(const char *unit, const char *type)
{
	const char *at = strchr(unit, '@');

	/* Programs make scopes as they run, and tell them apart by some word with a digit in it. */
	if (!strcmp(type, ".scope")) {
		at = strpbrk(unit + strcspn(unit, "-.@"), DECIMAL);
		while (at && !strchr("-.@", at[-1]))
			at--;
		return at;
	}
	if (strcmp(type, ".service") != 0)
		return NULL;
	if (at)
		return instance_is_connection(at + 1) ? at + 1 : NULL;
	/* systemd-run has used run-PID, run-uNUMBER, run-rHEX and run-pPID-iNUMBER. */
	if (!strncmp(unit, "run-", strlen("run-"))) {
		at = unit + strlen("run-");
		return strpbrk(at, DECIMAL) && at + 1 + strspn(at + 1, HEX "-i") == type ? at : NULL;
	}
	/* Podman names the service of a health check for its container. */
	return strspn(unit, HEX) == CONTAINER_ID_DIGITS ? unit : NULL;
}

bool cgroup_unit_pattern(const char *unit, char pattern[CGROUP_NAME_BYTES])
{
	const char *type = strrchr(unit, '.'), *id = type ? unit_id_find(unit, type) : NULL;

	if (id)
		stpcpy(stpcpy(mempcpy(pattern, unit, (size_t)(id - unit)), "*"), type);
	return id;
}

/* ID, RUNTIME-ID, RUNTIME-ID.scope or SLICE:RUNTIME:ID. A container's monitor, conmon, runs outside it. */
static const char *container_id_find(char *name)
{
	size_t size = strlen(name) - (ends_with(name, ".scope") ? strlen(".scope") : 0);
	char *id;

	if (size < CONTAINER_ID_DIGITS || strstr(name, "-conmon-"))
		return NULL;
	id = name + size - CONTAINER_ID_DIGITS;
	if (strspn(id, HEX) != CONTAINER_ID_DIGITS || (id > name && !strchr("-:", id[-1])))
		return NULL;
	name[size] = '\0';
	return id;
}

/* Where containers nest, the innermost is the one that the task was started in. */
bool cgroup_path_container(const char *path, char container[CGROUP_NAME_BYTES])
{
	char name[CGROUP_NAME_BYTES];
	bool found = false, in_lxc = false;

	while (name_take(&path, name)) {
		const char *id = container_id_find(name);

		if (!id && !strncmp(name, "lxc.payload.", strlen("lxc.payload.")))
			id = name + strlen("lxc.payload.");
		if (!id && in_lxc)
			id = name;
		in_lxc = !strcmp(name, "lxc") || !strcmp(name, "lxc.payload");
		if (id && *id) {
			snprintf(container, CGROUP_NAME_BYTES, "%s", id);
			found = true;
		}
	}
	return found;
}
