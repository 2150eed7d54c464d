#include "pipeline/masking.h"

#include "decode/tracepoint/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct masking {
	struct secret_patterns patterns;
	/* A __data_loc has 16 bits for its offset and 16 for its size. That leaves room for the largest
	 * record and a second command line, which masks make at most half as long again. */
	unsigned char copy[UINT16_MAX];
	const struct field *command_lines[]; /* by an event's index; NULL where it has none */
};

static const struct field *command_line_of(const struct traced_event *event)
{
	for (size_t i = 0; event->plan && i < plan_field_count(event->plan); i++)
		if (plan_field(event->plan, i)->form == FORM_WORDS)
			return plan_field(event->plan, i);
	return NULL;
}

int masking_new(const struct secret_patterns *patterns, struct traced_event *const *events, size_t count,
		struct masking **masking)
{
	struct masking *result = NULL;

	for (size_t i = 0; i < count; i++) {
		const struct field *field = command_line_of(events[i]);

		if (!field)
			continue;
		if (!result && !(result = calloc(1, sizeof(*result) + count * sizeof(const struct field *))))
			return -ENOMEM;
		result->patterns = *patterns;
		result->command_lines[events[i]->index] = field;
	}
	*masking = result;
	return 0;
}

void masking_free(struct masking *masking)
{
	free(masking);
}

/* A mask may be longer than its secret, so the masked command line goes after all the other fields. */
void masking_apply(struct masking *masking, struct sample *sample)
{
	const struct field *field = masking->command_lines[sample->event->index];
	struct bytes raw = sample->raw, argv;
	size_t room = sizeof(masking->copy) - raw.size, size;
	uint32_t location;

	if (!field || !field_locate(field, raw, &argv) || !argv.size)
		return;
	size = secrets_mask(&masking->patterns, argv, field_is_cut(field, raw), masking->copy + raw.size,
			    room);
	size = MIN(size, room);
	location = (uint32_t)(size << 16 | raw.size);
	memcpy(masking->copy, raw.data, raw.size);
	/* A line can show the raw data as a whole. */
	memset(masking->copy + (argv.data - raw.data), 0, argv.size);
	memcpy(masking->copy + field->info.offset, &location, sizeof(location));
	sample->raw = (struct bytes){ masking->copy, raw.size + size };
}
