#include "producer/hwtrace/address_filter.h"

#include "catalog/catalog.h"
#include "host/keeper_client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct filter {
	char action[16], start[512], size[32], path[4096];
};

static int explain(const char *typed, struct error *error)
{
	return error_set(
		error, ERROR_PARAMS,
		"cannot read the address filter \"%s\"; it is filter, start or stop, then a function, * or "
		"OFFSET/SIZE, then @ and an absolute path, as in \"filter main @ /bin/app\"",
		typed);
}

/* Returns how much of `text` it took, or 0. */
static int take_filter(const char *text, struct filter *filter)
{
	int head = 0, size = 0, tail = 0;

	*filter = (struct filter){ 0 };
	if (sscanf(text, " %15[a-z] %511[^@/, ] %n", filter->action, filter->start, &head) != 2 ||
	    (text[head] == '/' && sscanf(text + head, "/ %31[^@, ] %n", filter->size, &size) != 1) ||
	    sscanf(text + head + size, "@ %4095[^, \n]%n", filter->path, &tail) != 1 ||
	    filter->path[0] != '/')
		return 0;
	/* perf's name for a stop that has a size. */
	if (!strcmp(filter->action, "tracestop"))
		strcpy(filter->action, "stop");
	if (strcmp(filter->action, "filter") != 0 && strcmp(filter->action, "start") != 0 &&
	    strcmp(filter->action, "stop") != 0)
		return 0;
	return head + size + tail + (int)strspn(text + head + size + tail, ", \n");
}

static int find_range(const struct filter *filter, uint64_t *offset, uint64_t *size, struct error *error)
{
	int fd = keeper_open_elf(filter->path), result = 0;

	if (fd < 0)
		return error_set(error, ERROR_PARAMS, "cannot filter by %s: %s", filter->path, strerror(-fd));
	if (!strcmp(filter->start, "*"))
		*size = (uint64_t)lseek(fd, 0, SEEK_END);
	else if (!catalog_parse_address(filter->start, offset))
		result = catalog_find_function(fd, filter->path, filter->start, offset, size, error);
	close(fd);
	return result;
}

static int write_filters(FILE *out, const char *typed, struct error *error)
{
	const char *at = typed;

	do {
		uint64_t offset = 0, size = 0;
		struct filter filter;
		int taken = take_filter(at, &filter);

		if (!taken)
			return explain(typed, error);
		if (find_range(&filter, &offset, &size, error) < 0)
			return -1;
		if (filter.size[0] && !catalog_parse_address(filter.size, &size))
			return explain(typed, error);
		(void)fprintf(out, "%s%s %#" PRIx64, at == typed ? "" : ",", filter.action, offset);
		if (size && strcmp(filter.action, "start") != 0)
			(void)fprintf(out, "/%#" PRIx64, size);
		(void)fprintf(out, "@%s", filter.path);
		at += taken;
	} while (*at);
	return 0;
}

int address_filter_resolve(const char *typed, char **resolved, struct error *error)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	int result = out ? write_filters(out, typed, error) : error_no_memory(error);

	if (out && fclose(out) && !result)
		result = error_no_memory(error);
	if (result < 0)
		free(text);
	else
		*resolved = text;
	return result;
}
