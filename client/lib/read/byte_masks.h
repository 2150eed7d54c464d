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

struct byte_masks {
	uint64_t quotes;
	uint64_t marks;	  /* colons, brackets, braces and spaces; perhaps unusual bytes too */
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

static inline struct byte_masks byte_masks_of(const char *at)
{
	struct byte_masks masks = { 0 };

#pragma GCC unroll 4
	for (int i = 0; i < MASK_BYTES; i += 16) {
		byte_vector bytes, folded;

		memcpy(&bytes, at + i, sizeof(bytes));
		folded = bytes | 0x20; /* turns [ and ] into { and } */
		masks.quotes |= byte_vector_bits(bytes == '"') << i;
		masks.marks |=
			byte_vector_bits((bytes == ':') | (bytes == ' ') | (folded == '{') | (folded == '}'))
			<< i;
		masks.unusual |= byte_vector_bits((bytes < ' ') | (bytes == '\\')) << i;
	}
	return masks;
}

#if defined(__x86_64__)
/* The same in a third of the instructions, for a CPU that has AVX2. */
#define WIDE_VECTORS __attribute__((target("avx2,bmi,bmi2")))

WIDE_VECTORS static inline struct byte_masks byte_masks_of_wide(const char *at)
{
	typedef signed char wide_vector __attribute__((vector_size(32)));
	/* By a folded byte's low four bits, the only mark that it can be. */
	const __m256i marks = _mm256_broadcastsi128_si256(
		_mm_setr_epi8(' ', 0, 0, 0, 0, 0, 0, 0, 0, 0, ':', '{', 0, '}', 0, 0));
	struct byte_masks masks = { 0 };

#pragma GCC unroll 2
	for (int i = 0; i < MASK_BYTES; i += 32) {
		wide_vector bytes, is_mark;

		memcpy(&bytes, at + i, sizeof(bytes));
		is_mark = (wide_vector)_mm256_shuffle_epi8(marks, (__m256i)bytes) == (bytes | 0x20);
		masks.quotes |= (uint64_t)(unsigned)_mm256_movemask_epi8((__m256i)(bytes == '"')) << i;
		masks.marks |= (uint64_t)(unsigned)_mm256_movemask_epi8((__m256i)is_mark) << i;
		masks.unusual |=
			(uint64_t)(unsigned)_mm256_movemask_epi8((__m256i)((bytes < ' ') | (bytes == '\\')))
			<< i;
	}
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
