/* A function's parameters and result, from DWARF: as much of their types as it takes to tell where a calling
 * convention puts them. The file is untrusted, so reading has limits of time and memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SIGNATURE_PARAMETERS_MAX 32
#define SIGNATURE_NAME_MAX 32
#define SHAPE_PARTS_MAX 32

enum shape_kind {
	SHAPE_UNKNOWN,
	SHAPE_VOID,
	SHAPE_SIGNED,
	SHAPE_UNSIGNED,
	SHAPE_BOOL,
	SHAPE_POINTER,
	SHAPE_C_STRING, /* a pointer to plain char */
	SHAPE_STRING,	/* a pointer and a length, as in Go and Rust */
	SHAPE_FLOAT,
	SHAPE_COMPOSITE,
};

/* A number or a pointer in a value, however deeply it is nested. */
struct shape_part {
	uint16_t offset;
	uint8_t size;
	bool is_float;
};

struct shape {
	enum shape_kind kind;
	uint32_t size, alignment;
	bool is_long_double;
	bool by_reference;     /* a C++ class that cannot be copied byte by byte */
	bool has_deleted_copy; /* a C++ class for which it is not clear whether it can */
	bool has_array;	       /* of more than one element */
	bool is_misaligned;    /* a part is, as in a packed structure */
	bool has_more_parts;   /* than `parts` holds */
	uint8_t part_count;
	struct shape_part parts[SHAPE_PARTS_MAX];
};

/* Where the compiler says that a parameter is at the function's first instruction. */
enum whereabouts {
	WHERE_UNKNOWN,
	WHERE_REGISTER, /* in `registers`, by their numbers in DWARF */
	WHERE_STACK,	/* `stack_offset` bytes above the stack pointer of before the call */
};

struct parameter {
	char name[SIGNATURE_NAME_MAX]; /* empty if it has none, or a longer one */
	struct shape shape;
	enum whereabouts where;
	/* The place is given for a range of instructions. One that is given for the whole function may hold
	 * only once its prologue has run. */
	bool is_exact;
	uint8_t register_count, registers[2];
	uint32_t stack_offset;
};

struct signature {
	struct parameter parameters[SIGNATURE_PARAMETERS_MAX];
	unsigned int count;
	bool has_more;	     /* it is variadic, or `parameters` is full */
	bool is_irregular;   /* the compiler says that it does not follow the calling convention */
	struct shape result; /* in Go, the first */
};

/* Reads the signature of the function that begins at `address`. Fails with -ENOENT where the file does not
 * describe it, -EBADMSG where the description is damaged, and -EFBIG beyond the limits. */
int signature_read(int fd, uint64_t address, struct signature *signature);
