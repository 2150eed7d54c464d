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

	if (text_is(where, "thinned") && count >= 0) {
		loss->thinned += (uint64_t)count;
		return;
	}
	if (!where.size || where.size > 32 ||
	    (loss->places.count >= LOSS_PLACES_MAX && !table_find(&loss->places, where.at, where.size)))
		where = text_of("elsewhere");
	loss->places.value_size = sizeof(*place);
	place = table_value(&loss->places, table_add_text(&loss->places, where, NULL));
	place->gaps += count < 0;
	place->samples += count < 0 ? 0 : (uint64_t)count;
}

/* Returns "12 samples (kernel 10, subscriber 2)", or the same for gaps, or NULL if the total is 0. */
static char *loss_describe_part(const struct loss *loss, bool gaps)
{
	uint64_t total = gaps ? 0 : loss->unplaced;
	char *list = total ? memory_format(", counted only by the end line %" PRIu64, total) : NULL, *part;

	for (uint32_t id = 1; id <= loss->places.count; id++) {
		const struct place *place = table_value(&loss->places, id);
		uint64_t count = gaps ? place->gaps : place->samples;
		char *name = escape_plain(table_key(&loss->places, id));

		if (count)
			memory_append(&list, memory_format(", %s %" PRIu64, name, count));
		total += count;
		free(name);
	}
	part = list ? memory_format("%" PRIu64 " %s%s (%s)", total, gaps ? "gap" : "sample",
				    total == 1 ? "" : "s", list + 2)
		    : NULL;
	free(list);
	return part;
}

char *loss_describe(const struct loss *loss)
{
	char *samples = loss_describe_part(loss, false), *gaps = loss_describe_part(loss, true);
	char *sentence = samples ? memory_format("lost %s", samples) : NULL;

	if (gaps)
		memory_append(&sentence, memory_format("%s in %s",
						       samples ? " and an unknown number"
							       : "lost an unknown number of samples",
						       gaps));
	free(samples);
	free(gaps);
	return sentence;
}

void loss_release(struct loss *loss)
{
	table_release(&loss->places);
}
