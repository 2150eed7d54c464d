/* Calling conventions: where a function's arguments are when it is entered, and its result when it returns.
 * They are those of the System V ABI for x86-64 and i386, of AAPCS64, and of Go's internal ABI. */
#pragma once

#include "elf/arguments/signature.h"
#include "privsep/fetch.h"

enum machine {
	MACHINE_X86_64,
	MACHINE_I386,
	MACHINE_ARM64,
};

enum convention_kind {
	CONVENTION_PLATFORM,
	CONVENTION_GO,
	CONVENTION_GO_STACK,
};

struct convention {
	enum machine machine;
	enum convention_kind kind;
	unsigned int pointer_size;
};

/* Where the first two words of a value are. */
struct place {
	const char *obstacle; /* or NULL. It says why they cannot be fetched, and follows "it is ". */
	struct fetch_source words[2];
	bool follows_gap; /* the signature lacks a parameter before this one, so its number is not known */
};

/* `places` gets one entry for each parameter. */
void convention_place(const struct convention *convention, const struct signature *signature,
		      struct place *places, struct place *result);
