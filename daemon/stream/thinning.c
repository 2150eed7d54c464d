#include "stream/thinning.h"

#include "durable/durable.h"
#include "proto/util/hash.h"
#include "stream/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define ALLOWANCES 512
#define WAYS 8 /* the places that a kind can have in the table */
#define REPORT_INTERVAL_NS (5 * NS_PER_SECOND)

struct allowance {
	uint64_t key;
	uint64_t used_until;	     /* when it will be whole again */
	uint64_t count, from, until; /* of the lines that were left out and are not reported yet */
};

/* It is filled in only for a `count`, so most of these pages are never used. */
struct allowance_names {
	char name[512], group[1024];
	bool is_span, is_unit;
};

struct thinning_file {
	struct allowance allowances[ALLOWANCES];
	struct allowance_names names[ALLOWANCES];
};

DURABLE_LAYOUT(DURABLE_THINNING, struct thinning_file);

struct thinning {
	struct durable *durable;
	struct output *output;
	struct thinning_file *file;
	uint64_t line_ns; /* how much of an allowance one line takes */
	uint64_t report_due;
};

size_t thinning_durable_size(void)
{
	return sizeof(struct thinning_file);
}

struct thinning *thinning_new(struct durable *durable, struct output *output, uint64_t rate)
{
	struct thinning_file *file = durable_part(durable, DURABLE_THINNING, sizeof(*file));
	struct thinning *self = file ? malloc(sizeof(*self)) : NULL;

	if (self)
		*self = (struct thinning){ durable, output, file, NS_PER_SECOND / rate };
	return self;
}

void thinning_free(struct thinning *thinning)
{
	free(thinning);
}

static void count_write(struct thinning *self, struct allowance *allowance)
{
	const struct allowance_names *names = &self->file->names[allowance - self->file->allowances];

	if (!allowance->count)
		return;
	output_lost(self->output,
		    &(struct loss){ .where = LOSS_THINNED,
				    .count = allowance->count,
				    .cpu = -1,
				    .ts = allowance->from,
				    .until = allowance->until,
				    .thinned = &(struct loss_subject){
					    names->is_span ? "name" : "event", names->name,
					    names->is_unit ? "unit" : "cgroup", names->group } });
	durable_touch(self->durable, allowance, sizeof(*allowance));
	allowance->count = 0;
}

static const char *group_of(const struct line_kind *kind)
{
	return kind->cgroup ? kind->cgroup->unit ?: kind->cgroup->path : "";
}

/* Returns it ready to be changed. A new kind takes the place of the one that has used least, so a flood is
 * not forgotten. */
static struct allowance *allowance_take(struct thinning *self, const struct line_kind *kind)
{
	const char *group = group_of(kind);
	uint64_t key = hash_bytes(hash_word(0, (uint64_t)kind->variant << 1 | kind->is_span), kind->name,
				  strlen(kind->name) + 1);
	struct allowance *ways, *found;

	key = hash_bytes(key, group, strlen(group) + 1);
	found = ways = &self->file->allowances[hash_index(key, __builtin_ctz(ALLOWANCES / WAYS)) * WAYS];
	for (struct allowance *way = ways; way < ways + WAYS && found->key != key; way++)
		if (way->key == key || way->used_until < found->used_until)
			found = way;
	durable_touch(self->durable, found, sizeof(*found));
	if (found->key != key) {
		count_write(self, found);
		*found = (struct allowance){ key };
	}
	return found;
}

static void allowance_count(struct thinning *self, struct allowance *allowance, const struct line_kind *kind,
			    uint64_t count, uint64_t from, uint64_t until)
{
	struct allowance_names *names = &self->file->names[allowance - self->file->allowances];

	if (!allowance->count) {
		durable_touch(self->durable, names, sizeof(*names));
		snprintf(names->name, sizeof(names->name), "%s", kind->name);
		snprintf(names->group, sizeof(names->group), "%s", group_of(kind));
		names->is_span = kind->is_span;
		names->is_unit = kind->cgroup && kind->cgroup->unit;
		allowance->from = allowance->until = from;
	}
	allowance->count += count;
	allowance->from = MIN(allowance->from, from);
	allowance->until = MAX(allowance->until, until);
}

bool thinning_admits(struct thinning *thinning, const struct line_kind *kind, uint64_t ts)
{
	struct allowance *allowance = allowance_take(thinning, kind);

	if (allowance->used_until >= ts + THINNING_BURST_NS) {
		allowance_count(thinning, allowance, kind, 1, ts, ts);
		return false;
	}
	allowance->used_until = MAX(allowance->used_until, ts) + thinning->line_ns;
	return true;
}

void thinning_count(struct thinning *thinning, const struct line_kind *kind, uint64_t count, uint64_t from,
		    uint64_t until)
{
	allowance_count(thinning, allowance_take(thinning, kind), kind, count, from, until);
}

void thinning_report(struct thinning *thinning, uint64_t now)
{
	if (!thinning || now < thinning->report_due)
		return;
	if (now != UINT64_MAX)
		thinning->report_due = now + REPORT_INTERVAL_NS;
	for (size_t i = 0; i < ALLOWANCES; i++)
		count_write(thinning, &thinning->file->allowances[i]);
}
