#include "stream/thinning.h"

#include "durable/durable.h"
#include "proto/util/hash.h"
#include "stream/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define ALLOWANCES 512 /* in each table */
#define WAYS 8	       /* the places that a key can have in a table */
#define REPORT_INTERVAL_NS (5 * NS_PER_SECOND)

enum table {
	TABLE_OWN,   /* by kind and unit */
	TABLE_KINDS, /* all units share one for each kind */
	TABLE_UNITS, /* all kinds share one for each unit; these count nothing */
	TABLES,
};

struct allowance {
	uint64_t key;
	uint64_t used_until;	     /* when it will be whole again */
	uint64_t count, from, until; /* of the lines that were left out and are not reported yet */
};

/* It is filled in only for a `count`, so most of these pages are never used. */
struct allowance_names {
	uint64_t kind_key;
	bool is_span, is_unit;
	char name[512], group[1024];
};

struct thinning_file {
	uint64_t reports_used_until; /* the allowance of the `lost` lines that name a unit */
	struct allowance allowances[TABLES * ALLOWANCES];
	struct allowance_names names[TABLE_UNITS * ALLOWANCES];
};

DURABLE_LAYOUT(DURABLE_THINNING, struct thinning_file);

struct thinning {
	struct durable *durable;
	struct output *output;
	struct thinning_file *file;
	uint64_t line_ns; /* how much of its own allowance one line takes */
	uint64_t report_due;
};

struct keys {
	uint64_t of[TABLES];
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

static uint64_t used_at(uint64_t used_until, uint64_t ts)
{
	return MAX(used_until, ts) - ts;
}

static struct allowance_names *names_of(const struct thinning *self, const struct allowance *allowance)
{
	return &self->file->names[allowance - self->file->allowances];
}

static const char *group_of(const struct line_kind *kind)
{
	return kind->cgroup ? kind->cgroup->unit ?: kind->cgroup->path : "";
}

static struct keys keys_of(const struct line_kind *kind)
{
	const char *group = group_of(kind);
	struct keys keys;

	keys.of[TABLE_KINDS] = hash_bytes(hash_word(0, (uint64_t)kind->variant << 1 | kind->is_span),
					  kind->name, strlen(kind->name) + 1);
	keys.of[TABLE_UNITS] = hash_bytes(0, group, strlen(group) + 1);
	keys.of[TABLE_OWN] = hash_bytes(keys.of[TABLE_KINDS], group, strlen(group) + 1);
	return keys;
}

/* Returns the key's place, or else the one that has used least, so that a flood is not forgotten. It is ready
 * to be changed. */
static struct allowance *place_find(struct thinning *self, enum table table, uint64_t key)
{
	size_t set = hash_index(key, __builtin_ctz(ALLOWANCES / WAYS));
	struct allowance *ways = &self->file->allowances[(size_t)table * ALLOWANCES + set * WAYS];
	struct allowance *found = ways;

	for (struct allowance *way = ways; way < ways + WAYS && found->key != key; way++)
		if (way->key == key || way->used_until < found->used_until)
			found = way;
	durable_touch(self->durable, found, sizeof(*found));
	return found;
}

static void count_add(struct allowance *allowance, uint64_t count, uint64_t from, uint64_t until)
{
	allowance->from = allowance->count ? MIN(allowance->from, from) : from;
	allowance->until = allowance->count ? MAX(allowance->until, until) : until;
	allowance->count += count;
}

static void count_write(struct thinning *self, struct allowance *allowance, const char *reason)
{
	const struct allowance_names *names = names_of(self, allowance);

	output_lost(self->output,
		    &(struct loss){ .where = LOSS_THINNED,
				    .count = allowance->count,
				    .cpu = -1,
				    .ts = allowance->from,
				    .until = allowance->until,
				    .reason = reason,
				    .thinned = &(struct loss_subject){
					    names->is_span ? "name" : "event", names->name,
					    names->is_unit ? "unit" : "cgroup", names->group } });
}

static void shared_report(struct thinning *self, struct allowance *shared)
{
	if (!shared->count)
		return;
	count_write(self, shared, "of more units than can be named");
	durable_touch(self->durable, shared, sizeof(*shared));
	shared->count = 0;
}

static struct allowance *shared_take(struct thinning *self, enum table table, uint64_t key)
{
	struct allowance *shared = place_find(self, table, key);

	if (shared->key != key) {
		shared_report(self, shared);
		*shared = (struct allowance){ key };
	}
	return shared;
}

/* Moves a unit's count to that of its kind. */
static void own_pool(struct thinning *self, const struct allowance *own)
{
	const struct allowance_names *own_names = names_of(self, own);
	struct allowance *shared = shared_take(self, TABLE_KINDS, own_names->kind_key);
	struct allowance_names *names = names_of(self, shared);

	if (!shared->count) {
		durable_touch(self->durable, names, offsetof(struct allowance_names, group));
		memcpy(names->name, own_names->name, sizeof(names->name));
		names->is_span = own_names->is_span;
	}
	count_add(shared, own->count, own->from, own->until);
}

/* With a line for each of very many units, the reports would be a flood themselves. */
static void own_report(struct thinning *self, struct allowance *own)
{
	uint64_t *used_until = &self->file->reports_used_until;

	if (!own->count)
		return;
	if (used_at(*used_until, own->until) < THINNING_BURST_NS) {
		durable_touch(self->durable, used_until, sizeof(*used_until));
		*used_until = MAX(*used_until, own->until) + self->line_ns;
		count_write(self, own, NULL);
	} else {
		own_pool(self, own);
	}
	durable_touch(self->durable, own, sizeof(*own));
	own->count = 0;
}

static struct allowance *own_take(struct thinning *self, const struct keys *keys)
{
	struct allowance *own = place_find(self, TABLE_OWN, keys->of[TABLE_OWN]);

	if (own->key != keys->of[TABLE_OWN]) {
		own_report(self, own);
		*own = (struct allowance){ keys->of[TABLE_OWN] };
	}
	return own;
}

static void own_count(struct thinning *self, struct allowance *own, const struct line_kind *kind,
		      uint64_t count, uint64_t from, uint64_t until)
{
	struct allowance_names *names = names_of(self, own);

	if (!own->count) {
		durable_touch(self->durable, names, sizeof(*names));
		snprintf(names->name, sizeof(names->name), "%s", kind->name);
		snprintf(names->group, sizeof(names->group), "%s", group_of(kind));
		names->kind_key = keys_of(kind).of[TABLE_KINDS];
		names->is_span = kind->is_span;
		names->is_unit = kind->cgroup && kind->cgroup->unit;
	}
	count_add(own, count, from, until);
}

/* The more a line's own allowance is used, the less it may have of the shared ones: down to half of them. So
 * floods leave the other half to those that are calm. */
static bool shared_admit(struct thinning *self, const struct keys *keys, uint64_t own_used, uint64_t ts)
{
	struct allowance *kind = shared_take(self, TABLE_KINDS, keys->of[TABLE_KINDS]);
	struct allowance *unit = shared_take(self, TABLE_UNITS, keys->of[TABLE_UNITS]);

	if (used_at(MAX(kind->used_until, unit->used_until), ts) + own_used / 2 >= THINNING_BURST_NS)
		return false;
	kind->used_until = MAX(kind->used_until, ts) + self->line_ns / THINNING_SHARED_FACTOR;
	unit->used_until = MAX(unit->used_until, ts) + self->line_ns / THINNING_SHARED_FACTOR;
	return true;
}

bool thinning_admits(struct thinning *thinning, const struct line_kind *kind, uint64_t ts)
{
	const struct keys keys = keys_of(kind);
	struct allowance *own = own_take(thinning, &keys);
	uint64_t used = used_at(own->used_until, ts);

	if (used < THINNING_BURST_NS) {
		/* Also if the shared ones refuse the line, so that a flood is known as one. */
		own->used_until = ts + used + thinning->line_ns;
		if (shared_admit(thinning, &keys, used, ts))
			return true;
	}
	own_count(thinning, own, kind, 1, ts, ts);
	return false;
}

void thinning_count(struct thinning *thinning, const struct line_kind *kind, uint64_t count, uint64_t from,
		    uint64_t until)
{
	const struct keys keys = keys_of(kind);

	own_count(thinning, own_take(thinning, &keys), kind, count, from, until);
}

void thinning_report(struct thinning *thinning, uint64_t now)
{
	if (!thinning || now < thinning->report_due)
		return;
	if (now != UINT64_MAX)
		thinning->report_due = now + REPORT_INTERVAL_NS;
	for (size_t i = 0; i < ALLOWANCES; i++)
		own_report(thinning, &thinning->file->allowances[(size_t)TABLE_OWN * ALLOWANCES + i]);
	for (size_t i = 0; i < ALLOWANCES; i++)
		shared_report(thinning, &thinning->file->allowances[(size_t)TABLE_KINDS * ALLOWANCES + i]);
}
