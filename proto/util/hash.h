/* Hashes for tables. Where traced programs choose the keys, begin from a random seed. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t hash_word(uint64_t hash, uint64_t word)
{
	__uint128_t product = (__uint128_t)(hash ^ word) * 0x9e3779b97f4a7c15ULL;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
	const unsigned char *at = bytes;
	uint64_t word;

	hash = hash_word(hash, size);
	for (; size >= sizeof(word); at += sizeof(word), size -= sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		hash = hash_word(hash, word);
	}
	for (word = 0; size; size--)
		word = word << 8 | *at++;
	return hash_word(hash, word);
}

/* An index into a table of 2^bits entries, for keys that nobody can choose, or where a collision is cheap. */
static inline size_t hash_index(uint64_t key, unsigned int bits)
{
	return key * 0x9e3779b97f4a7c15ULL >> (64 - bits);
}

/* The power of two that a table of `count` entries fills by half at most. */
static inline uint32_t hash_slot_count(uint32_t count)
{
	uint32_t slots = 2;

	while (slots < 2 * count)
		slots *= 2;
	return slots;
}
