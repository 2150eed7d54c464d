/* Reads the code that a running process has mapped, from /proc/PID/maps. It blocks. */
#pragma once

#include "privsep/process_files.h"

#include <stdio.h>

struct proc_mapping {
	uint64_t start, end, offset;
	struct file_identity identity;
	char *path; /* in the line that was parsed */
};

/* What the thread `tid` has mapped now, or NULL. */
FILE *proc_maps_open(int32_t tid);

/* Takes one line apart, in place. False unless it is of an executable mapping. */
bool proc_maps_parse(char *line, struct proc_mapping *mapping);
