/* One `metric` line as text: a row for a counter or a sum, and bars for a histogram. */
#pragma once

#include <stdio.h>

struct json_object;

/* The bars fit into `columns`. */
void metric_print(FILE *out, struct json_object *line, size_t columns);
