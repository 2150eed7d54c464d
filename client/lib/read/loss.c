#include "client/lib/read/loss.h"

#include "client/lib/escape.h"

#include <inttypes.h>
#include <stdlib.h>

/* More than the stream format has. It keeps the sentence short whatever the input says. */
#define LOSS_PLACES_MAX 16

struct place {
	uint64_t samples, gaps;
};

void loss_add(struct loss *loss, struct text where, int64_t count)
{
	struct place *place;

	if (!where.size || where.size > 32 ||
	    (loss->places.count >= LOSS_PLACES_MAX && !table_find(&loss->places, where.at, where.size)))
		where = text_of("elsewhere");
	loss->places.value_size = sizeof(*place);
	place = table_value(&loss->places, table_add_text(&loss->places, where, NULL));
	place->gaps += count < 0;
	place->samples += count < 0 ? 0 : (uint64_t)count;
}

/* Appends "12 samples (kernel 10, subscriber 2)", or the same for gaps, unless the total is 0. */
static void loss_describe_part(const struct loss *loss, bool gaps, char **sentence)
{
	uint64_t total = gaps ? 0 : loss->unplaced;
	char *list = total ? memory_format(", counted only by the end line %" PRIu64, total) : NULL;

	for (uint32_t id = 1; id <= loss->places.count; id++) {
		const struct place *place = table_value(&loss->places, id);
		uint64_t count = gaps ? place->gaps : place->samples;
		char *name = escape_plain(table_key(&loss->places, id));

		if (count)
			memory_append(&list, memory_format(", %s %" PRIu64, name, count));
		total += count;
		free(name);
	}
	if (list)
		memory_append(sentence,
			      memory_format("%s%" PRIu64 " %s%s (%s)", *sentence ? " and " : "lost ", total,
					    gaps ? "uncounted gap" : "sample", total == 1 ? "" : "s",
					    list + 2));
	free(list);
}

char *loss_describe(const struct loss *loss)
{
	char *sentence = NULL;

	loss_describe_part(loss, false, &sentence);
	loss_describe_part(loss, true, &sentence);
	return sentence;
}

void loss_release(struct loss *loss)
{
	table_release(&loss->places);
}
