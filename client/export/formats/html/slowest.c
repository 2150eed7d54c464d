#include "client/export/formats/html/slowest.h"

#include "client/export/formats/html/facts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define BYTES_MAX (16U << 20)
#define FRAMES_MAX 128
#define FRAME_TEXT_MAX 256

enum wait_string {
	WAIT_COMM,
	WAIT_OBJECT,
	WAIT_RESULT,
	WAIT_STACK,
	WAIT_STRINGS
};

struct kept_wait {
	struct kept_wait *slower;
	struct wait wait;
	int64_t pid;
	size_t size; /* of all this */
	uint32_t sizes[WAIT_STRINGS];
	char strings[];
};

struct list_key {
	uint32_t group;
	struct place place;
};

struct list {
	struct kept_wait *fastest;
	uint64_t floor;
	size_t count;
};

struct standing {
	size_t slower_count;
	uint64_t duration;
	struct list *list;
};

static struct list *list_at(struct slowest *slowest, struct list_key key)
{
	slowest->lists.value_size = sizeof(struct list);
	return table_value(&slowest->lists, table_add(&slowest->lists, &key, sizeof(key), NULL));
}

static struct list_key list_key_of(const struct slowest *slowest, uint32_t id)
{
	struct list_key key;

	memcpy(&key, table_key(&slowest->lists, id).at, sizeof(key));
	return key;
}

static void list_drop_fastest(struct slowest *slowest, struct list *list)
{
	struct kept_wait *kept = list->fastest;

	list->fastest = kept->slower;
	list->floor = MAX(list->floor, kept->wait.duration);
	list->count--;
	slowest->bytes -= kept->size;
	free(kept);
}

static void list_insert(struct slowest *slowest, struct list *list, struct kept_wait *kept)
{
	struct kept_wait **link = &list->fastest;

	while (*link && (*link)->wait.duration < kept->wait.duration)
		link = &(*link)->slower;
	kept->slower = *link;
	*link = kept;
	slowest->bytes += kept->size;
	if (++list->count > SLOWEST_LISTED)
		list_drop_fastest(slowest, list);
}

static char *text_put(char *out, struct text text)
{
	text = text_beginning(text, FRAME_TEXT_MAX);
	for (size_t i = 0; i < text.size; i++)
		*out++ = text.at[i] == '\n' || text.at[i] == '\t' ? ' ' : text.at[i];
	return out;
}

/* A line for each frame, leaf first: its name, a tab, and its source or its file. The next call overwrites
 * it. */
static struct text stack_text(const struct line *line)
{
	static char bytes[(FRAMES_MAX + 1) * (2 * FRAME_TEXT_MAX + 32)];
	char *out = bytes, scratch[FRAME_SCRATCH];

	for (size_t i = 0; i < MIN(line->depth, FRAMES_MAX); i++) {
		const struct frame *frame = &line->stack[i];

		out = text_put(out, frame_name(frame, scratch));
		*out++ = '\t';
		if (frame->symbol.size)
			out = text_put(out, path_basename(frame->file.size ? frame->file : frame->dso));
		if (frame->symbol.size && frame->file.size)
			out += sprintf(out, ":%" PRIu64, frame->line);
		*out++ = '\n';
	}
	if (line->depth > FRAMES_MAX || (line->depth && line->stack_truncated))
		out = text_put(out, text_of("[truncated]"));
	return (struct text){ bytes, (size_t)(out - bytes) };
}

static struct kept_wait *kept_wait_new(const struct line *line, struct wait wait)
{
	struct text strings[WAIT_STRINGS] = { [WAIT_COMM] = text_beginning(line->comm, PAGE_TEXT_MAX),
					      [WAIT_RESULT] =
						      text_beginning(fact_result(line), PAGE_TEXT_MAX),
					      [WAIT_STACK] = stack_text(line) };
	size_t size = sizeof(struct kept_wait);
	struct kept_wait *kept;
	struct phrase object;
	char *out;

	fact_object(line, &object);
	strings[WAIT_OBJECT] = phrase_text(&object);
	for (enum wait_string i = 0; i < WAIT_STRINGS; i++)
		size += strings[i].size;
	kept = memory_check(malloc(size));
	*kept = (struct kept_wait){ .wait = wait,
				    .pid = line->pid < 0 ? line->tid : line->pid,
				    .size = size };
	out = kept->strings;
	for (enum wait_string i = 0; i < WAIT_STRINGS; i++) {
		kept->sizes[i] = (uint32_t)strings[i].size;
		out = mempcpy(out, strings[i].at ?: "", strings[i].size);
	}
	return kept;
}

void slowest_add(struct slowest *slowest, const struct line *line, struct wait wait, struct place place)
{
	struct list *list = list_at(slowest, (struct list_key){ wait.group, place });

	if (wait.duration < list->floor ||
	    (list->count == SLOWEST_LISTED && wait.duration <= list->fastest->wait.duration)) {
		list->floor = MAX(list->floor, wait.duration);
		return;
	}
	list_insert(slowest, list, kept_wait_new(line, wait));
	while (slowest->bytes > BYTES_MAX)
		slowest_prune(slowest);
}

void slowest_regroup(struct slowest *slowest, const struct regrouping *regrouping)
{
	struct slowest coarser = { 0 };

	for (uint32_t id = 1; id <= slowest->lists.count; id++) {
		struct list *from = table_value(&slowest->lists, id), *to;
		struct list_key key = list_key_of(slowest, id);

		to = list_at(&coarser, (struct list_key){ key.group, place_regroup(key.place, regrouping) });
		to->floor = MAX(to->floor, from->floor);
		for (struct kept_wait *kept; (kept = from->fastest);) {
			from->fastest = kept->slower;
			list_insert(&coarser, to, kept);
		}
	}
	table_release(&slowest->lists);
	*slowest = coarser;
}

static int standing_compare(const void *left, const void *right)
{
	const struct standing *a = left, *b = right;

	if (a->slower_count != b->slower_count)
		return a->slower_count > b->slower_count ? -1 : 1;
	return a->duration < b->duration ? -1 : a->duration > b->duration;
}

bool slowest_prune(struct slowest *slowest)
{
	struct standing *standings = NULL;
	size_t count = 0, capacity = 0;

	for (uint32_t id = 1; id <= slowest->lists.count; id++) {
		struct list *list = table_value(&slowest->lists, id);
		size_t slower_count = list->count;

		for (const struct kept_wait *kept = list->fastest; kept; kept = kept->slower) {
			memory_reserve(standings, capacity, count + 1);
			standings[count++] = (struct standing){ --slower_count, kept->wait.duration, list };
		}
	}
	if (!standings)
		return false;
	qsort(standings, count, sizeof(*standings), standing_compare);
	for (size_t i = 0; i < (count + 1) / 2; i++)
		list_drop_fastest(slowest, standings[i].list);
	free(standings);
	return true;
}

static void key_write(FILE *file, struct list_key key, int64_t first_bin, uint64_t duration, bool is_first)
{
	fprintf(file, "%s[%" PRIu32 ",%u,%u,%" PRIu64, is_first ? "" : ",", key.group, key.place.unit,
		place_column(key.place, first_bin), duration);
}

static void kept_wait_write(const struct kept_wait *kept, FILE *file, struct table *strings, int64_t origin)
{
	const char *at = kept->strings;

	fprintf(file, ",%" PRIu32 ",%" PRId64 ",%" PRId64, kept->wait.subject, kept->wait.time - origin,
		kept->pid);
	for (enum wait_string i = 0; i < WAIT_STRINGS; at += kept->sizes[i++])
		fprintf(file, ",%" PRIu32, table_add(strings, at, kept->sizes[i], NULL));
	fputc(']', file);
}

void slowest_write(const struct slowest *slowest, FILE *file, int64_t first_bin, int64_t origin)
{
	struct table strings = { 0 };
	size_t floors = 0, waits = 0;

	fputs("{\"floors\":[", file);
	for (uint32_t id = 1; id <= slowest->lists.count; id++) {
		const struct list *list = table_value(&slowest->lists, id);

		/* What lies below a whole list can be in no selection's list. */
		if (!list->floor ||
		    (list->count == SLOWEST_LISTED && list->floor <= list->fastest->wait.duration))
			continue;
		key_write(file, list_key_of(slowest, id), first_bin, list->floor, !floors++);
		fputc(']', file);
	}
	fputs("]\n,\"waits\":[", file);
	for (uint32_t id = 1; id <= slowest->lists.count; id++) {
		const struct list *list = table_value(&slowest->lists, id);

		for (const struct kept_wait *kept = list->fastest; kept; kept = kept->slower) {
			key_write(file, list_key_of(slowest, id), first_bin, kept->wait.duration, !waits++);
			kept_wait_write(kept, file, &strings, origin);
		}
	}
	fputs("]\n,\"strings\":", file);
	strings_write(file, &strings);
	fputc('}', file);
	table_release(&strings);
}

void slowest_release(struct slowest *slowest)
{
	for (uint32_t id = 1; id <= slowest->lists.count; id++)
		for (struct list *list = table_value(&slowest->lists, id); list->fastest;)
			list_drop_fastest(slowest, list);
	table_release(&slowest->lists);
}
