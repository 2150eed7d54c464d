/* Finds the bytes that give JSON its structure, 64 at a time. Bit N of a mask stands for byte N. */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define MASK_BYTES 64
/* This many bytes must be readable. */
#define MASK_READ_BYTES (MASK_BYTES + 1)

/* A set of pairs of bytes, known by their low four bits. A pair is in it if its two entries share a bit. */
struct byte_pairs {
	uint8_t first[16], second[16];
	unsigned count;
};

static inline void byte_pairs_add(struct byte_pairs *pairs, char first, char second)
{
	uint8_t bit = (uint8_t)(1 << pairs->count++ % 8);

	pairs->first[first & 15] |= bit;
	pairs->second[second & 15] |= bit;
}

struct byte_masks {
	uint64_t quotes, colons;
	uint64_t marks;	  /* brackets, braces and spaces; perhaps unusual bytes too */
	uint64_t pairs;	  /* where one of the pairs begins, and perhaps elsewhere too */
	uint64_t unusual; /* backslashes, control characters such as the newline, and what is not ASCII */
};

typedef signed char byte_vector __attribute__((vector_size(16)));

/* Each byte is 0 or -1. */
static inline uint64_t byte_vector_bits(byte_vector vector)
{
#if defined(__SSE2__)
	return (unsigned)_mm_movemask_epi8((__m128i)vector);
#elif defined(__aarch64__)
	const uint8x16_t weights = { 1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128 };
	uint8x16_t bits = vandq_u8((uint8x16_t)vector, weights);

	return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
#else
	uint64_t bits = 0;

	for (int i = 0; i < 16; i++)
		bits |= (uint64_t)(vector[i] & 1) << i;
	return bits;
#endif
}

static inline struct byte_masks byte_masks_of(const char *at, const struct byte_pairs *pairs)
{
	struct byte_masks masks = { .pairs = pairs->count ? UINT64_MAX : 0 };

#pragma GCC unroll 4
	for (int i = 0; i < MASK_BYTES; i += 16) {
		byte_vector bytes, folded;

		memcpy(&bytes, at + i, sizeof(bytes));
		folded = bytes | 0x20; /* turns [ and ] into { and } */
		masks.quotes |= byte_vector_bits(bytes == '"') << i;
		masks.colons |= byte_vector_bits(bytes == ':') << i;
		masks.marks |= byte_vector_bits((bytes == ' ') | (folded == '{') | (folded == '}')) << i;
		masks.unusual |= byte_vector_bits((bytes < ' ') | (bytes == '\\')) << i;
	}
	return masks;
}

#if defined(__x86_64__)
/* The same for a CPU that has AVX2, which can afford to look for the pairs. */
#define WIDE_VECTORS __attribute__((target("avx2,bmi,bmi2")))

typedef signed char wide_vector __attribute__((vector_size(32)));

WIDE_VECTORS static inline uint64_t wide_vector_bits(wide_vector vector)
{
	return (unsigned)_mm256_movemask_epi8((__m256i)vector);
}

/* Looks each byte up by its low four bits. One that is not ASCII gives 0. */
WIDE_VECTORS static inline wide_vector wide_vector_look_up(const uint8_t table[16], wide_vector bytes)
{
	return (wide_vector)_mm256_shuffle_epi8(
		_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)), (__m256i)bytes);
}

WIDE_VECTORS static inline struct byte_masks byte_masks_of_wide(const char *at,
								const struct byte_pairs *pairs)
{
	static const uint8_t marks[16] = { [' ' & 15] = ' ', ['{' & 15] = '{', ['}' & 15] = '}' };
	struct byte_masks masks = { 0 };

#pragma GCC unroll 2
	for (int i = 0; i < MASK_BYTES; i += 32) {
		wide_vector bytes, next;

		memcpy(&bytes, at + i, sizeof(bytes));
		memcpy(&next, at + i + 1, sizeof(next));
		masks.quotes |= wide_vector_bits(bytes == '"') << i;
		masks.colons |= wide_vector_bits(bytes == ':') << i;
		masks.marks |= wide_vector_bits(wide_vector_look_up(marks, bytes) == (bytes | 0x20)) << i;
		masks.pairs |= wide_vector_bits((wide_vector_look_up(pairs->first, bytes) &
						 wide_vector_look_up(pairs->second, next)) == 0)
			       << i;
		masks.unusual |= wide_vector_bits((bytes < ' ') | (bytes == '\\')) << i;
	}
	masks.pairs = ~masks.pairs;
	return masks;
}
#endif

/* Sets the bits from each opening quote up to its closing one, where no quote is escaped. */
static inline uint64_t mask_between_quotes(uint64_t quotes)
{
#pragma GCC unroll 6
	for (int shift = 1; shift < MASK_BYTES; shift *= 2)
		quotes ^= quotes << shift;
	return quotes;
}
