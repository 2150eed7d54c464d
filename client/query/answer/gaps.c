#include "client/query/answer/gaps.h"

#include "proto/util/moment.h"

#include <sys/param.h>

static void gap_extend(struct gap *gap, int64_t since, int64_t until)
{
	gap->since = MIN(gap->since, since);
	gap->until = MAX(gap->until, until);
	gap->written = false;
}

void gaps_add(struct gaps *gaps, int64_t since, int64_t until, struct text where)
{
	struct gap gap = { since, until }, *neighbour;
	size_t at = gaps->count;

	if (since >= until)
		return;
	gaps->any = true;
	snprintf(gap.where, sizeof(gap.where), "%.*s", (int)where.size, where.at);
	while (at && gaps->items[at - 1].since > since)
		at--;
	neighbour = &gaps->items[at ? at - 1 : 0];
	if (at && !neighbour->written && neighbour->until >= since && !strcmp(neighbour->where, gap.where)) {
		gap_extend(neighbour, since, until);
	} else if (gaps->count == GAPS_MAX) {
		gap_extend(neighbour, since, until);
		snprintf(neighbour->where, sizeof(neighbour->where), "several");
	} else {
		memmove(&gaps->items[at + 1], &gaps->items[at], (gaps->count++ - at) * sizeof(gap));
		gaps->items[at] = gap;
	}
}

bool gaps_overlap(const struct gaps *gaps, int64_t since, int64_t until)
{
	for (size_t i = 0; i < gaps->count && gaps->items[i].since < until; i++)
		if (gaps->items[i].until > since)
			return true;
	return false;
}

int64_t gaps_skip(const struct gaps *gaps, int64_t moment)
{
	for (size_t i = 0; i < gaps->count && gaps->items[i].since <= moment; i++)
		moment = MAX(moment, gaps->items[i].until);
	return moment;
}

static void gap_write(FILE *out, const struct gap *gap)
{
	fprintf(out, "{\"type\":\"gap\",\"where\":\"%s\"", gap->where);
	if (gap->since != MOMENT_MIN)
		fprintf(out, ",\"since\":\"%s\"", moment_text(gap->since).text);
	if (gap->until != MOMENT_MAX)
		fprintf(out, ",\"until\":\"%s\"", moment_text(gap->until).text);
	fputs("}\n", out);
}

void unrecorded_write(FILE *out, int64_t since, int64_t until)
{
	gap_write(out, &(struct gap){ since, until, "unrecorded" });
}

void gaps_write(struct gaps *gaps, FILE *out, int64_t until)
{
	size_t at = 0, kept = 0;

	for (; at < gaps->count && gaps->items[at].since < until; at++) {
		struct gap *gap = &gaps->items[at];

		if (!gap->written)
			gap_write(out, gap);
		gap->written = true;
		if (gap->until > until)
			gaps->items[kept++] = *gap;
	}
	if (kept == at)
		return;
	memmove(&gaps->items[kept], &gaps->items[at], (gaps->count - at) * sizeof(*gaps->items));
	gaps->count -= at - kept;
}
