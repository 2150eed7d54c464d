#include "client/query/answer/interval.h"

#include <stdlib.h>
#include <sys/param.h>

/* What the table and malloc add to a group. */
#define GROUP_OVERHEAD 96

struct interval *interval_new(struct key_head head)
{
	struct interval *interval = memory_zeroed(sizeof(*interval));

	interval->head = (struct key_head){ .start = head.start, .no_clock = head.no_clock };
	interval->groups.value_size = interval->gathered.value_size = sizeof(struct group);
	return interval;
}

void interval_free(struct interval *interval)
{
	groups_release(&interval->groups);
	groups_release(&interval->gathered);
	table_release(&interval->losses);
	free(interval);
}

static size_t group_bytes(struct text key, const struct group *group)
{
	return sizeof(*group) + GROUP_OVERHEAD + key.size + group->names_size +
	       group->histogram.size * sizeof(*group->histogram.counts);
}

static struct group *gathered_get(struct interval *interval, struct text key)
{
	size_t size = key.size - key_split(key).values.size;
	struct key_head *head = memcpy(memory_check(malloc(size)), key.at, size);
	uint32_t id;

	head->overflow = true;
	id = table_add(&interval->gathered, head, size, NULL);
	free(head);
	return table_value(&interval->gathered, id);
}

static bool interval_is_over(const struct interval *interval)
{
	return interval->kept > INTERVAL_KEYS_MAX || interval->bytes > INTERVAL_BYTES_MAX;
}

struct placement interval_add(struct interval *interval, struct text key, struct group *from)
{
	struct placement placement = { interval };
	bool added = false;
	uint32_t id = 0;

	interval->full |= interval_is_over(interval);
	if (!key_split(key).head.overflow)
		id = interval->full ? table_find(&interval->groups, key.at, key.size)
				    : table_add(&interval->groups, key.at, key.size, &added);
	interval->kept += added;
	placement.kept = id && id <= interval->kept;
	placement.group = placement.kept ? table_value(&interval->groups, id) : gathered_get(interval, key);
	if (added) {
		*placement.group = (struct group){ .names = from->names,
						   .named = from->named,
						   .names_size = from->names_size };
		from->names = NULL;
		interval->bytes += group_bytes(key, placement.group);
	} else {
		group_share_names(placement.group, from);
	}
	placement_grow(&placement, group_add(placement.group, from));
	return placement;
}

void interval_trim(struct interval *interval)
{
	for (; interval_is_over(interval); interval->kept--) {
		struct text key = table_key(&interval->groups, interval->kept);
		struct group *group = table_value(&interval->groups, interval->kept);

		group_add(gathered_get(interval, key), group);
		interval->bytes -= group_bytes(key, group);
		interval->full = true;
		free(group->histogram.counts);
		free(group->names);
		*group = (struct group){ 0 };
	}
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int text_compare(struct text a, struct text b)
{
	return (a.size && b.size ? memcmp(a.at, b.at, MIN(a.size, b.size)) : 0) ?: COMPARE(a.size, b.size);
}

/* Shorter JSON comes first, which puts whole numbers in their order. */
static int values_compare(struct text a, struct text b)
{
	int order = 0;

	while (!order && a.size && b.size) {
		struct piece first = piece_take(&a), second = piece_take(&b);

		order = COMPARE(first.form, second.form);
		if (!order && first.form == PIECE_JSON)
			order = COMPARE(first.text.size, second.text.size);
		order = order ?: text_compare(first.text, second.text);
	}
	return order;
}

static int kinds_compare(const struct key_parts *a, const struct key_parts *b)
{
	return COMPARE(a->head.kind, b->head.kind)
		       ?: text_compare(a->metric, b->metric) ?: text_compare(a->bounds, b->bounds);
}

bool groups_are_alike(const struct sorted_group *a, const struct sorted_group *b)
{
	struct key_parts first = key_split(a->key), second = key_split(b->key);

	return kinds_compare(&first, &second) == 0;
}

static int groups_compare(const void *left, const void *right, void *by_sum)
{
	const struct sorted_group *a = left, *b = right;
	struct key_parts first = key_split(a->key), second = key_split(b->key);
	int order = kinds_compare(&first, &second) ?: COMPARE(first.head.overflow, second.head.overflow);

	if (!order && *(bool *)by_sum)
		order = COMPARE(b->group->sum, a->group->sum);
	return order ?: COMPARE(b->group->count, a->group->count) ?: values_compare(first.values, second.values);
}

static void groups_list(const struct table *groups, struct sorted_group *list, size_t *count)
{
	for (uint32_t id = 1; id <= groups->count; id++) {
		const struct group *group = table_value(groups, id);

		if (group->count || group->sum)
			list[(*count)++] = (struct sorted_group){ table_key(groups, id), group };
	}
}

struct sorted_group *interval_sort(const struct interval *interval, bool by_sum, size_t *count)
{
	struct sorted_group *list = memory_zeroed(
		((size_t)interval->groups.count + interval->gathered.count + 1) * sizeof(*list));

	*count = 0;
	groups_list(&interval->groups, list, count);
	groups_list(&interval->gathered, list, count);
	qsort_r(list, *count, sizeof(*list), groups_compare, &by_sum);
	return list;
}
