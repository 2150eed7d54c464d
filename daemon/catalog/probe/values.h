/* The values that a probe's sites offer, before --args chooses among them: a function's arguments, its
 * result, or the operands of a static probe. */
#pragma once

#include "catalog/probe/convention.h"
#include "catalog/probe/probe_internal.h"

enum argument_type {
	ARGUMENT_SKIPPED,
	ARGUMENT_SIGNED,
	ARGUMENT_UNSIGNED,
	ARGUMENT_POINTER,
	ARGUMENT_BOOL,
	ARGUMENT_STRING,
};

/* An entry of --args. */
struct argument {
	char name[FETCH_NAME_MAX];
	enum argument_type type;
	unsigned int size; /* of an integer */
};

struct argument_list {
	struct argument items[SIGNATURE_PARAMETERS_MAX];
	unsigned int count; /* 0 without --args, and with "auto" */
	bool is_auto;
};

struct value {
	char name[SIGNATURE_NAME_MAX]; /* as declared, or empty */
	enum shape_kind kind;
	unsigned int size;
	bool is_assumed;    /* nothing declares it: it is what the next register or stack slot holds */
	struct place place; /* of a static probe only an example, since each site has its own */
	bool is_variable, sizes_differ; /* of an operand: it is no constant at some site; its size varies */
};

struct values {
	struct value items[SIGNATURE_PARAMETERS_MAX];
	unsigned int count, pointer_size;
};

/* argument_list.c */
int argument_list_parse(const struct probe_request *request, struct argument_list *list, struct error *error);
/* Sets an error about the request's --args, and returns -1. */
int argument_list_fail(const struct probe_request *request, struct error *error, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* values.c. The obstacles point into `sites`. */
int values_find(const struct probe_request *request, const struct probe_file *file,
		const struct probe_sites *sites, const struct argument_list *list, struct values *values,
		struct error *error);

/* kernel_signature.c. As `signature_read`, from BTF. */
int kernel_signature_read(const char *function, struct signature *signature);
