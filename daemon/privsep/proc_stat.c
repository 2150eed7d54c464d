#include "privsep/proc_stat.h"

#include "base/fd.h"

#include <stdlib.h>
#include <string.h>

/* The numbers that proc(5) gives the fields. */
enum {
	FIELD_STATE = 3,
	FIELD_PARENT = 4,
	FIELD_FLAGS = 9,
	FIELD_THREADS = 20,
	FIELD_START = 22
};

bool proc_stat_read(int fd, struct proc_stat *stat)
{
	uint64_t fields[FIELD_START + 1];
	char text[1024];
	const char *name_end, *at;

	fd_read_short(fd, text, sizeof(text));
	/* The name, which is the second field, may hold spaces and parentheses. */
	at = name_end = strrchr(text, ')');
	for (int number = FIELD_STATE; number <= FIELD_START; number++) {
		if (!at || !(at = strchr(at + 1, ' ')))
			return false;
		fields[number] = strtoull(at, NULL, 10);
	}
	*stat = (struct proc_stat){ name_end[2], (int32_t)fields[FIELD_PARENT], fields[FIELD_FLAGS],
				    fields[FIELD_THREADS], fields[FIELD_START] };
	return true;
}
