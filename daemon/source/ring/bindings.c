#include "source/ring/bindings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int bindings_reset(struct bindings *bindings, size_t count)
{
	struct binding *slots;
	size_t size = 16;

	while (size < 2 * count)
		size *= 2;
	slots = calloc(size, sizeof(*slots));
	if (!slots)
		return -ENOMEM;
	free(bindings->slots);
	*bindings = (struct bindings){ slots, size - 1 };
	return 0;
}

int bindings_copy(struct bindings *copy, const struct bindings *bindings)
{
	size_t size = (bindings->mask + 1) * sizeof(struct binding);
	struct binding *slots = malloc(size);

	if (!slots)
		return -ENOMEM;
	*copy = (struct bindings){ memcpy(slots, bindings->slots, size), bindings->mask };
	return 0;
}

void bindings_release(struct bindings *bindings)
{
	free(bindings->slots);
	*bindings = (struct bindings){ 0 };
}
