/* One machine instruction, as far as placing a probe depends on it. */
#pragma once

#include "decode/bytes.h"

#include <stdbool.h>
#include <stdint.h>

#define INSTRUCTION_BYTES_MAX 15U

enum instruction_set {
	INSTRUCTIONS_X86_64,
	INSTRUCTIONS_X86_32,
	INSTRUCTIONS_ARM64,
};

enum instruction_kind {
	INSTRUCTION_PLAIN,
	INSTRUCTION_NOP,
	INSTRUCTION_CALL,
	INSTRUCTION_JUMP,
	INSTRUCTION_BRANCH, /* a conditional jump */
	INSTRUCTION_RETURN,
	INSTRUCTION_TRAP, /* nothing runs after it */
	INSTRUCTION_SYSTEM_CALL,
	INSTRUCTION_STACK_SWITCH, /* loads the stack pointer, as a coroutine library does */
};

struct instruction {
	enum instruction_kind kind;
	unsigned int size;
	bool indirect;	 /* a call or jump that has no `target` */
	uint64_t target; /* of a call, jump or branch */
	uint64_t data;	 /* a fixed address that it reads, writes or takes, or 0 */

	/* These tell a switch statement's jump from a call through a pointer. Registers count from 1. */
	unsigned int written; /* the register that gets the result, or 0 */
	unsigned int through; /* the register that an indirect jump goes to, or 0 */
	bool adds;	      /* the result is the sum of two values, neither of them a constant */
	bool indexes;	      /* it reads an element of an array */

	bool probeable;	      /* the kernel can run it under a probe, and with the same effect */
	bool keeps_registers; /* it is known to change no general register */
	/* arm64: any trap between these two makes the store fail, and the program try again. */
	bool loads_exclusive, stores_exclusive;
};

struct decoder;

/* NULL with errno set to ENOMEM, or to ELIBACC if Capstone cannot be loaded. */
struct decoder *decoder_new(enum instruction_set set);
void decoder_free(struct decoder *decoder);

/* Decodes the start of `code`, which is at `address`. False if that is no instruction that is known. */
bool instruction_decode(struct decoder *decoder, struct bytes code, uint64_t address,
			struct instruction *instruction);
