#include "proto/util/cpu_set.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

static int number_read(const char **at)
{
	char *end;
	unsigned long value;

	*at += strspn(*at, SPACE);
	if (!isdigit((unsigned char)**at))
		return -1;
	value = strtoul(*at, &end, 10);
	*at = end + strspn(end, SPACE);
	return value < CPU_SET_MAX ? (int)value : -1;
}

int cpu_set_parse(const char *text, struct cpu_set *set)
{
	struct cpu_set result = { 0 };
	const char *at = text + strspn(text, SPACE);

	for (bool more = *at; more; more = *at++ == ',') {
		int first = number_read(&at), last = first;

		if (*at == '-') {
			at++;
			last = number_read(&at);
		}
		if (first < 0 || last < first || (*at && *at != ','))
			return -EINVAL;
		while (first <= last)
			cpu_set_add(&result, first++);
	}
	*set = result;
	return 0;
}

int cpu_set_next(const struct cpu_set *set, int after)
{
	for (int cpu = after + 1; cpu < CPU_SET_MAX; cpu = (cpu | 63) + 1) {
		uint64_t rest = set->words[cpu / 64] >> (cpu % 64);

		if (rest)
			return cpu + __builtin_ctzll(rest);
	}
	return -1;
}

int cpu_set_count(const struct cpu_set *set)
{
	int count = 0;

	for (int word = 0; word < CPU_SET_MAX / 64; word++)
		count += __builtin_popcountll(set->words[word]);
	return count;
}
