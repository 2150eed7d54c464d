/* The labels of a metric or a span, and their values for one event, packed into a key.
 *
 * A key is each label's value followed by a NUL. An unknown value is empty, which to Prometheus is the same
 * as no label. */
#pragma once

#include "analyze/operand.h"

#define LABELS_MAX 8
#define LABEL_VALUE_MAX 255
#define LABELS_KEY_MAX (LABELS_MAX * (LABEL_VALUE_MAX + 1))

struct json;

struct label_names {
	const char *names[LABELS_MAX];
	size_t count;
};

struct labels {
	struct label_names names;
	struct operand values[LABELS_MAX];
	size_t key_max;
	bool gathers_units; /* one-off units count under a pattern, such as "session-*.scope" */
};

/* Reads an object from names to operands. The labels start zeroed. Release them even after a failure. */
int labels_read(const struct scope *scope, const struct json_path *place, struct labels *labels);
void labels_release(struct labels *labels);

/* Returns the key's size. The values are the bytes that the kernel gave. */
size_t labels_key(const struct labels *labels, const struct facts *facts, char key[LABELS_KEY_MAX]);

/* Turns bytes that are not UTF-8 into U+FFFD, so that keys which would look the same are the same. Returns
 * the new size. */
size_t labels_key_clean(char key[LABELS_KEY_MAX], size_t size);

/* Writes ,"labels":{...} */
void labels_encode(const struct label_names *names, const char *key, struct json *json);
