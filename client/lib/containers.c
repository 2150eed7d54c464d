#include "client/lib/containers.h"

#include "proto/util/hash.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct table_entry {
	size_t size;
	char bytes[]; /* the value, then the key */
};

struct table_slot {
	uint32_t hash, id;
};

void *memory_check(void *memory)
{
	if (!memory) {
		fputs("perfstream: out of memory\n", stderr);
		exit(EXIT_FAILURE);
	}
	return memory;
}

void *memory_zeroed(size_t size)
{
	return memory_check(calloc(1, size));
}

void *memory_grow(void *items, size_t *capacity, size_t count, size_t item_size)
{
	size_t wanted = count > *capacity * 2 ? count : *capacity * 2;
	char *grown = memory_check(reallocarray(items, wanted, item_size));

	memset(grown + *capacity * item_size, 0, (wanted - *capacity) * item_size);
	*capacity = wanted;
	return grown;
}

char *memory_format(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	return memory_check(text);
}

void memory_append(char **string, char *more)
{
	char *longer = memory_format("%s%s", *string ?: "", more);

	free(*string);
	free(more);
	*string = longer;
}

uint64_t text_hash(struct text text)
{
	return hash_bytes(0, text.at, text.size);
}

static size_t table_key_offset(const struct table *table)
{
	return (table->value_size + 7) & ~(size_t)7;
}

struct text table_key(const struct table *table, uint32_t id)
{
	const struct table_entry *entry = table->entries[id - 1];

	return (struct text){ entry->bytes + table_key_offset(table), entry->size };
}

void *table_value(const struct table *table, uint32_t id)
{
	return table->entries[id - 1]->bytes;
}

/* The key's slot, or the free one where it belongs. */
static struct table_slot *table_probe(const struct table *table, struct text key, uint32_t hash)
{
	for (size_t i = hash;; i++) {
		struct table_slot *slot = &table->slots[i & (table->slot_count - 1)];

		if (!slot->id || (slot->hash == hash && text_equal(table_key(table, slot->id), key)))
			return slot;
	}
}

static void table_grow(struct table *table)
{
	size_t count = table->slot_count ? table->slot_count * 2 : 16;
	struct table_slot *slots = memory_zeroed(count * sizeof(*slots));

	for (size_t i = 0; i < table->slot_count; i++) {
		size_t at = table->slots[i].hash;

		if (!table->slots[i].id)
			continue;
		while (slots[at & (count - 1)].id)
			at++;
		slots[at & (count - 1)] = table->slots[i];
	}
	free(table->slots);
	table->slots = slots;
	table->slot_count = count;
}

uint32_t table_find(const struct table *table, const void *key, size_t size)
{
	return table->count
		       ? table_probe(table, (struct text){ key, size }, (uint32_t)hash_bytes(0, key, size))
				 ->id
		       : 0;
}

uint32_t table_add(struct table *table, const void *key, size_t size, bool *added)
{
	uint32_t hash = (uint32_t)hash_bytes(0, key, size);
	struct table_entry *entry;
	struct table_slot *slot;

	if (table->count >= table->slot_count / 2)
		table_grow(table);
	slot = table_probe(table, (struct text){ key, size }, hash);
	if (added)
		*added = !slot->id;
	if (slot->id)
		return slot->id;

	entry = memory_zeroed(sizeof(*entry) + table_key_offset(table) + size + 1);
	entry->size = size;
	memcpy(entry->bytes + table_key_offset(table), key, size);
	if (table->count == table->capacity)
		table->entries =
			memory_grow(table->entries, &table->capacity, table->capacity + 1, sizeof(void *));
	table->entries[table->count++] = entry;
	*slot = (struct table_slot){ hash, table->count };
	return slot->id;
}

void table_release(struct table *table)
{
	for (uint32_t i = 0; i < table->count; i++)
		free(table->entries[i]);
	free(table->entries);
	free(table->slots);
	*table = (struct table){ .value_size = table->value_size };
}
