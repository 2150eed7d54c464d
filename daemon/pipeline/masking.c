#include "pipeline/masking.h"

#include "decode/tracepoint/plan.h"
#include "privsep/syscall_abi.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Where an event can have secrets. */
struct exposure {
	const struct field *command_line; /* or NULL */
	bool has_paths;
};

struct masking {
	struct secret_patterns patterns;
	/* A __data_loc has 16 bits for its offset and 16 for its size. That leaves room for the largest
	 * record and a second copy of its strings, which masks make at most half as long again. */
	unsigned char copy[UINT16_MAX];
	struct exposure exposures[]; /* by an event's index */
};

static bool field_is_path(const struct field *field)
{
	return field->form == FORM_TEXT && field->place != PLACE_FIXED;
}

static struct exposure exposure_of(const struct traced_event *event)
{
	struct exposure exposure = { 0 };

	for (size_t i = 0; event->plan && i < plan_field_count(event->plan); i++) {
		const struct field *field = plan_field(event->plan, i);

		if (field->form == FORM_WORDS)
			exposure.command_line = field;
		exposure.has_paths |= plan_call(event->plan) && field_is_path(field);
	}
	return exposure;
}

int masking_new(const struct secret_patterns *patterns, struct traced_event *const *events, size_t count,
		struct masking **masking)
{
	struct masking *result = NULL;

	for (size_t i = 0; i < count; i++) {
		struct exposure exposure = exposure_of(events[i]);

		if (!exposure.command_line && !exposure.has_paths)
			continue;
		if (!result && !(result = calloc(1, sizeof(*result) + count * sizeof(exposure))))
			return -ENOMEM;
		result->patterns = *patterns;
		result->exposures[events[i]->index] = exposure;
	}
	*masking = result;
	return 0;
}

void masking_free(struct masking *masking)
{
	free(masking);
}

/* A mask may be longer than its secret, so the masked text goes after all the other fields. */
static void field_mask(struct masking *masking, struct sample *sample, const struct field *field,
		       struct bytes text)
{
	struct bytes raw = sample->raw;
	size_t room = sizeof(masking->copy) - raw.size, size;
	uint32_t location;

	size = secrets_mask(&masking->patterns, text, field_is_cut(field, raw), masking->copy + raw.size,
			    room);
	size = MIN(size, room);
	location = (uint32_t)(size << 16 | raw.size);
	if (raw.data != masking->copy)
		memcpy(masking->copy, raw.data, raw.size);
	/* A pair keeps the raw data of its start as a whole. */
	memset(masking->copy + (text.data - raw.data), 0, text.size);
	memcpy(masking->copy + field->info.offset, &location, sizeof(location));
	sample->raw = (struct bytes){ masking->copy, raw.size + size };
}

/* git, for one, first tries a URL of its command line as a path. */
static void urls_mask(struct masking *masking, struct sample *sample)
{
	const struct plan *plan = sample->event->plan;
	const size_t fixed = sizeof(struct syscall_record);
	struct bytes text;

	/* Few records get past this. */
	if (sample->raw.size <= fixed || !memchr(sample->raw.data + fixed, ':', sample->raw.size - fixed))
		return;
	for (size_t i = 0; i < plan_field_count(plan); i++) {
		const struct field *field = plan_field(plan, i);

		if (field_is_path(field) && field_locate(field, sample->raw, &text) && text.size &&
		    memmem(text.data, text.size, "://", 3))
			field_mask(masking, sample, field, text);
	}
}

void masking_apply(struct masking *masking, struct sample *sample)
{
	const struct exposure *exposure = &masking->exposures[sample->event->index];
	struct bytes argv;

	if (exposure->has_paths)
		urls_mask(masking, sample);
	if (exposure->command_line && field_locate(exposure->command_line, sample->raw, &argv) && argv.size)
		field_mask(masking, sample, exposure->command_line, argv);
}
