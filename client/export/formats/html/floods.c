#include "client/export/formats/html/floods.h"

#include "client/export/formats/html/cells.h"
#include "client/export/formats/html/coverage.h"

#include <inttypes.h>
#include <sys/param.h>

#define FLOODS_MAX 16384
/* From here on all times are close together, and it is the units that are gathered. */
#define GRID_BITS_MAX 63

static void flood_join(struct floods *floods, struct flood flood)
{
	bool added;
	struct flood *joined;
	int64_t key[] = { flood.subject, floods->grid_bits < GRID_BITS_MAX ? flood.unit : UNIT_OTHERS,
			  flood.until >> floods->grid_bits };

	floods->list.value_size = sizeof(flood);
	joined = table_value(&floods->list, table_add(&floods->list, key, sizeof(key), &added));
	*joined = (struct flood){ flood.subject, (uint32_t)key[1],
				  added ? flood.since : MIN(joined->since, flood.since),
				  MAX(joined->until, flood.until), joined->count + flood.count };
}

static void floods_coarsen(struct floods *floods)
{
	struct floods coarser = { .grid_bits = floods->grid_bits + 1 };

	for (uint32_t id = 1; id <= floods->list.count; id++)
		flood_join(&coarser, *(const struct flood *)table_value(&floods->list, id));
	floods_release(floods);
	*floods = coarser;
}

void floods_add(struct floods *floods, struct flood flood)
{
	flood_join(floods, flood);
	while (floods->list.count > FLOODS_MAX && floods->grid_bits < GRID_BITS_MAX)
		floods_coarsen(floods);
}

void floods_shift(struct floods *floods, int64_t offset)
{
	for (uint32_t id = 1; id <= floods->list.count; id++) {
		struct flood *flood = table_value(&floods->list, id);

		flood->since = coverage_clamp((__int128)flood->since + offset);
		flood->until = coverage_clamp((__int128)flood->until + offset);
	}
}

void floods_write(const struct floods *floods, FILE *file, int64_t origin)
{
	fprintf(file, "\"hasMergedFloods\":%d,\"floods\":[", floods->grid_bits > 0);
	for (uint32_t id = 1; id <= floods->list.count; id++) {
		const struct flood *flood = table_value(&floods->list, id);

		fprintf(file, "%s[%" PRIu32 ",%" PRIu32 ",%" PRId64 ",%" PRId64 ",%" PRIu64 "]",
			id > 1 ? "," : "", flood->subject, flood->unit, flood->since - origin,
			flood->until - origin, flood->count);
	}
	fputs("],\n", file);
}

void floods_release(struct floods *floods)
{
	table_release(&floods->list);
}
