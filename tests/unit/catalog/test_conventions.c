/* Where calling conventions put values. The system tests compare x86-64 and i386 with real compilers. The
 * places here follow from AAPCS64 and from Go's abi-internal.md. */
#include "catalog/probe/convention.h"
#include "proto/util/array.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

/* A letter for each type. */
static struct shape shape_of(char letter)
{
	switch (letter) {
	case 'b':
		return (struct shape){ SHAPE_SIGNED, 1, 1, .part_count = 1, .parts = { { 0, 1 } } };
	case 'l':
		return (struct shape){ SHAPE_SIGNED, 8, 8, .part_count = 1, .parts = { { 0, 8 } } };
	case 'w':
		return (struct shape){ SHAPE_SIGNED, 16, 16, .part_count = 1, .parts = { { 0, 16 } } };
	case 'd':
		return (struct shape){ SHAPE_FLOAT, 8, 8, .part_count = 1, .parts = { { 0, 8, true } } };
	case 'P': /* two longs */
		return (struct shape){ SHAPE_COMPOSITE, 16, 8, .part_count = 2,
				       .parts = { { 0, 8 }, { 8, 8 } } };
	case 'M': /* a double and a long */
		return (struct shape){ SHAPE_COMPOSITE, 16, 8, .part_count = 2,
				       .parts = { { 0, 8, true }, { 8, 8 } } };
	case 'H': /* three doubles */
		return (struct shape){ SHAPE_COMPOSITE, 24, 8, .part_count = 3,
				       .parts = { { 0, 8, true }, { 8, 8, true }, { 16, 8, true } } };
	case 'A': /* an array of three longs */
		return (struct shape){ SHAPE_COMPOSITE,
				       24,
				       8,
				       .has_array = true,
				       .part_count = 3,
				       .parts = { { 0, 8 }, { 8, 8 }, { 16, 8 } } };
	case 'v':
		return (struct shape){ SHAPE_VOID };
	default:
		return (struct shape){ SHAPE_UNKNOWN };
	}
}

static const char *place_text(const struct place *place)
{
	static char text[32];
	const struct fetch_source *source = &place->words[0];

	if (place->obstacle)
		return "none";
	snprintf(text, sizeof(text), source->loads ? "r%d+%d" : "r%d", (int)source->number,
		 source->offsets[0]);
	return text;
}

static void the_last_argument_is_where_the_others_leave_it(void **state)
{
	static const struct {
		enum machine machine;
		enum convention_kind kind;
		const char *types; /* the result, then the parameters */
		const char *last, *result;
	} cases[] = {
		{ MACHINE_ARM64, CONVENTION_PLATFORM, "ldHl", "r0", "r0" },
		{ MACHINE_ARM64, CONVENTION_PLATFORM, "Al", "r0", "none" },
		{ MACHINE_ARM64, CONVENTION_PLATFORM, "dMAl", "r3", "none" },
		{ MACHINE_ARM64, CONVENTION_PLATFORM, "llwl", "r4", "r0" },
		{ MACHINE_ARM64, CONVENTION_PLATFORM, "llllllllPl", "r31+16", "r0" },
		{ MACHINE_ARM64, CONVENTION_PLATFORM, "lllllllllbb", "r31+8", "r0" },
		{ MACHINE_ARM64, CONVENTION_PLATFORM, "l?l", "none", "r0" },
		{ MACHINE_X86_64, CONVENTION_PLATFORM, "llllllPl", "r9", "r0" },
		{ MACHINE_X86_64, CONVENTION_PLATFORM, "?l", "none", "none" },
		{ MACHINE_ARM64, CONVENTION_GO, "lMAl", "r1", "r0" },
		{ MACHINE_ARM64, CONVENTION_GO, "lPPPPPPPPbl", "r31+16", "r0" },
		{ MACHINE_X86_64, CONVENTION_GO, "lPPPPPl", "r11", "r0" },
		{ MACHINE_X86_64, CONVENTION_GO_STACK, "bblb", "r7+24", "r7+32" },
		{ MACHINE_ARM64, CONVENTION_GO_STACK, "lPl", "r31+24", "r31+32" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct signature signature = { .result = shape_of(cases[i].types[0]) };
		struct place places[SIGNATURE_PARAMETERS_MAX], result;

		for (const char *letter = cases[i].types + 1; *letter; letter++)
			signature.parameters[signature.count++].shape = shape_of(*letter);
		convention_place(&(struct convention){ cases[i].machine, cases[i].kind, 8 }, &signature,
				 places, &result);
		assert_string_equal(place_text(&places[signature.count - 1]), cases[i].last);
		assert_string_equal(place_text(&result), cases[i].result);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		the_last_argument_is_where_the_others_leave_it) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
