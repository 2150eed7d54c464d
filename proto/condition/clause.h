/* The condition language: text in, a small tree out. It knows no events. Every evaluator works from this
 * tree: the kernel's filters, the BPF programs, the daemon's analysis, and queries over lines. They must give
 * the same answers, so the rules stand here, in terms of the line. docs/conditions.md has them for users.
 *
 *  - A value that the line lacks is unknown. Every comparison with it is false, also !=. So is a comparison
 *    of a number with text, except for the next rule. A ! turns either result around.
 *  - Compared with a text constant, a field stands for its entry in `names`. Without one it stands for its
 *    own text, which for a number is the number as the line shows it. So `ret != ENOENT` holds for 3.
 *  - Otherwise a field is a number if the line shows one, also as a hex or decimal string, and else text.
 *  - An array of strings is one text, joined by spaces. An array of numbers has only elements.
 *  - A value alone holds if it is not zero, or not empty. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These bound the depth of a tree, and the work for each event. */
#define CLAUSE_PARTS_MAX 128
#define CLAUSE_FILTER_PARTS_MAX 2048

enum term_kind {
	TERM_NONE,   /* the right side of a value that stands alone */
	TERM_NUMBER, /* 42, -1, 0x40, 0644, 10ms, 4K */
	/* 'text'. Without quotes: what is shaped like 10.0.0.1:80, 8:1, [::1]:443, syscall:read or
	 * /etc/hosts, and behind a sign a word that begins with a capital, such as ENOENT or
	 * O_WRONLY|O_CREAT. */
	TERM_TEXT,
	/* pid, tid, cpu, period, comm, unit, cgroup, container or event: always the line's own key. A sample
	 * without `period` has 1. `common_pid` is read as `tid`, and `common_cpu` as `cpu`. */
	TERM_OWN,
	/* Any other word. In a line with `fields`, the field for which `term_means_field` holds. In another
	 * line, its key of that name, such as a span's `duration`, or else its label. */
	TERM_WORD,
	TERM_FIELD,  /* fields.NAME */
	TERM_SYMBOL, /* names.NAME: always text, and the field's own where it has no name */
	TERM_LABEL,  /* labels.NAME */
	TERM_KEY,    /* line.NAME: any key of the line, such as `ip` or `type` */
	TERM_KERNEL, /* only in filters: CPUS{0-3}, or the name behind `FIELD.function ==` */
};

/* Only the daemon's pairs have sides. Whoever reads lines refuses them. */
enum term_side {
	SIDE_NONE,
	SIDE_START, /* start.VALUE */
	SIDE_END,
};

/* One side of a comparison, or a value for --by, a label or a key. */
struct term {
	enum term_kind kind;
	char *text; /* a value's name without prefix or suffix, or a text constant; it holds no NUL */
	size_t size;
	__int128_t number;
	bool is_time;	  /* a number with a unit of time; it is in nanoseconds */
	bool is_bare;	  /* a text without quotes. As flags, its parts may come in any order. */
	bool has_element; /* NAME[2] */
	uint32_t element;
	bool is_optional; /* NAME?: it is no mistake if no event has the field */
	enum term_side side;
	bool in_user, as_function; /* by the kernel's suffixes, .ustring and .function */
};

enum relation {
	RELATION_OR,
	RELATION_AND,
	RELATION_NOT,
	RELATION_TRUTH, /* of `left` alone */
	RELATION_EQUAL,
	RELATION_UNEQUAL,
	RELATION_AT_MOST,
	RELATION_AT_LEAST,
	RELATION_LESS,
	RELATION_GREATER,
	RELATION_BITS,
	RELATION_GLOB,
};

/* || and && have `first` and `second`, ! has `first`, and the rest have terms. A constant is on the left only
 * if one is on the right too. A pattern is always a TERM_TEXT on the right. */
struct clause {
	enum relation relation;
	struct clause *first, *second;
	struct term left, right;
	bool negated; /* only in filters: the pattern began with a !, which `right` lacks */
	char *typed;  /* a comparison as it was written, for messages */
};

enum clause_use {
	CLAUSE_WHERE,
	/* An event's `filter`. It may hold what only the kernel understands, and its words are all TERM_WORD,
	 * because there an event's field `pid` or `comm` comes before the task's. */
	CLAUSE_FILTER,
};

/* These fail with ERROR_PARAMS and a phrase for the caller to put behind the place, as in "--where: %s". */
int clause_parse(const char *text, enum clause_use use, struct clause **clause, struct error *error);
void clause_free(struct clause *clause);
/* For text that holds one term and nothing else. The term needs releasing also after a failure. */
int term_parse(const char *text, struct term *term, struct error *error);
void term_release(struct term *term);

const char *relation_sign(enum relation relation); /* "==" */

static inline bool term_is_constant(const struct term *term)
{
	return term->kind == TERM_NUMBER || term->kind == TERM_TEXT || term->kind == TERM_KERNEL;
}

/* Whether it is one of the words of TERM_OWN, also in a filter. */
bool term_is_own_key(const struct term *term);

/* Whether a term stands for this field of this event. That is so if the names are equal. Besides, the words
 * `path` and `address` stand for a system call's first path and its socket address, whatever their names. */
bool term_means_field(const struct term *term, const char *event, const char *field);
/* The names of all fields that such a word may stand for, and then NULL. NULL for any other term. */
const char *const *term_other_names(const struct term *term);

/* Decides a comparison of two numbers, or RELATION_TRUTH of `left`. */
static inline bool relation_holds(enum relation relation, __int128_t left, __int128_t right)
{
	switch (relation) {
	case RELATION_TRUTH:
		return left != 0;
	case RELATION_EQUAL:
		return left == right;
	case RELATION_UNEQUAL:
		return left != right;
	case RELATION_AT_MOST:
		return left <= right;
	case RELATION_AT_LEAST:
		return left >= right;
	case RELATION_LESS:
		return left < right;
	case RELATION_GREATER:
		return left > right;
	default:
		return relation == RELATION_BITS && (left & right);
	}
}

/* Decides a comparison whose right side is a TERM_TEXT, for the left side's text, which needs no NUL. With &,
 * it holds if the two have a flag in common. Patterns match bytes, in any locale. Two values that are both
 * text have only == and !=, which compare their bytes. */
bool clause_holds_for_text(const struct clause *clause, const char *text, size_t size);

/* Text that begins with a capital may be a symbolic name. These say whether it is one of an error or a
 * signal, which is known everywhere, or another, such as TCP_SYN_SENT. */
bool clause_has_known_name(const struct clause *clause);
bool clause_has_unchecked_name(const struct clause *clause);
/* Whether the types of both sides are the same in every event. `clause_parse` has then checked them. */
bool clause_has_known_types(const struct clause *clause);

/* The flags in a name such as "O_WRONLY|O_CREAT". Some tracepoints put a comma or a space between theirs. */
struct flags {
	const char *at, *end;
};

static inline bool flags_separated_by(char byte)
{
	return byte == '|' || byte == ',' || byte == ' ';
}

/* Cuts the first flag off. False if none is left. */
bool flags_next(struct flags *flags, struct flags *flag);
