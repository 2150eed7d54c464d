/* `metric` lines as text: a row for a counter or a sum, and bars or a row of percentiles for a histogram. */
#pragma once

#include <stdio.h>

struct json_object;

/* The bars fit into `columns`. */
void metric_print(FILE *out, struct json_object *line, size_t columns);

/* For a histogram with too many series to draw: the titles of a table, and the row of one series. */
void metric_print_titles(FILE *out, struct json_object *line);
void metric_print_row(FILE *out, struct json_object *line);
