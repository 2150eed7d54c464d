#include "elf/arguments/usdt_operand.h"

#include "proto/util/array.h"

#include <ctype.h>
#include <stdio.h>

#define OPERAND_MAX 512
#define SYMBOL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$"
#define ARM64_SP 31

/* Each function that reads a part of an operand returns NULL, or an obstacle such as these. */
#define UNKNOWN "in a form that is not known"
#define INDEXED "at an address that the kernel would have to compute"
#define FLOATING "in a floating-point register"

/* A sum such as table+8, 8+table or -16, with the symbol's address added in. */
struct sum {
	uint64_t value;
	bool has_symbol;
};

static bool skip(const char **at, const char *word)
{
	bool found = !strncmp(*at, word, strlen(word));

	if (found)
		*at += strlen(word);
	return found;
}

static const char *symbol_read(const struct usdt_scope *scope, const char **at, uint64_t *address)
{
	size_t size = strspn(*at, SYMBOL_CHARACTERS);
	char name[OPERAND_MAX];
	int result;

	snprintf(name, sizeof(name), "%.*s", (int)size, *at);
	*at += size;
	if (!size || **at == '@')
		return UNKNOWN;
	result = scope->find_variable(scope->context, name, address);
	if (result == -ENOTUNIQ)
		return "in one of several variables of that name";
	return result < 0 ? "at a symbol that the file no longer has" : NULL;
}

static const char *sum_read(const struct usdt_scope *scope, const char **at, struct sum *sum)
{
	*sum = (struct sum){ 0 };
	do {
		const char *obstacle;
		uint64_t term = 0;
		bool negative;
		char *end;

		skip(at, "+");
		negative = skip(at, "-");
		if (isdigit((unsigned char)**at)) {
			errno = 0;
			term = strtoull(*at, &end, 0);
			*at = end;
			obstacle = errno ? UNKNOWN : NULL;
		} else {
			obstacle = negative || sum->has_symbol ? UNKNOWN : symbol_read(scope, at, &term);
			sum->has_symbol = true;
		}
		if (obstacle)
			return obstacle;
		sum->value += negative ? -term : term;
	} while (**at == '+' || **at == '-');
	return NULL;
}

/* The address of a symbol is known beforehand only in a program that is always loaded at the same place. */
static const char *constant_read(const struct usdt_scope *scope, const char **at, int64_t *number)
{
	struct sum sum;
	const char *obstacle = sum_read(scope, at, &sum);

	*number = (int64_t)sum.value;
	return obstacle ?: sum.has_symbol && !scope->notes->fixed_addresses ? UNKNOWN : NULL;
}

static const char *load_add(struct fetch_source *source, int64_t offset)
{
	source->offsets[source->loads++] = (int32_t)offset;
	return offset == (int32_t)offset ? NULL : UNKNOWN;
}

/* The name says nothing of the value's size: only the number before the @ does. */
static const char *x86_register_read(const char **at, struct fetch_source *source)
{
	/* In the order of DWARF's numbers. */
	static const char *const names[][4] = {
		{ "rax", "eax", "ax", "al" },	   { "rdx", "edx", "dx", "dl" },
		{ "rcx", "ecx", "cx", "cl" },	   { "rbx", "ebx", "bx", "bl" },
		{ "rsi", "esi", "si", "sil" },	   { "rdi", "edi", "di", "dil" },
		{ "rbp", "ebp", "bp", "bpl" },	   { "rsp", "esp", "sp", "spl" },
		{ "r8", "r8d", "r8w", "r8b" },	   { "r9", "r9d", "r9w", "r9b" },
		{ "r10", "r10d", "r10w", "r10b" }, { "r11", "r11d", "r11w", "r11b" },
		{ "r12", "r12d", "r12w", "r12b" }, { "r13", "r13d", "r13w", "r13b" },
		{ "r14", "r14d", "r14w", "r14b" }, { "r15", "r15d", "r15w", "r15b" },
	};
	const char *name;
	size_t size;

	if (!skip(at, "%"))
		return UNKNOWN;
	name = *at;
	size = strspn(name, SYMBOL_CHARACTERS);
	*at += size;
	for (size_t number = 0; number < ARRAY_LENGTH(names); number++)
		for (size_t i = 0; i < ARRAY_LENGTH(names[0]); i++)
			if (strlen(names[number][i]) == size && !strncmp(name, names[number][i], size)) {
				*source = (struct fetch_source){ .base = FETCH_REGISTER,
								 .number = (int64_t)number };
				return NULL;
			}
	if (skip(&name, "xmm") || skip(&name, "st"))
		return FLOATING;
	if (skip(&name, "fs:") || skip(&name, "gs:"))
		return "in a thread-local variable";
	return size == 2 && name[1] == 'h' ? "in the second byte of a register" : UNKNOWN;
}

/* variable+8(%rip), or variable+8 alone. The variable moves with the site, wherever the file is loaded. */
static const char *x86_variable_read(const struct usdt_scope *scope, const char **at,
				     struct fetch_source *source)
{
	struct sum sum;
	const char *obstacle = sum_read(scope, at, &sum);

	skip(at, "(%rip)");
	*source = (struct fetch_source){
		.base = FETCH_NEAR_SITE,
		.number = (int64_t)(scope->site->offset + sum.value - scope->site->address),
	};
	return obstacle ?: sum.has_symbol ? NULL : UNKNOWN;
}

static const char *x86_read(const struct usdt_scope *scope, const char **at, struct fetch_source *source)
{
	const char *bracket = strchr(*at, '('), *obstacle;
	int64_t offset = 0;

	if (**at == '%')
		return x86_register_read(at, source);
	if (skip(at, "$"))
		return constant_read(scope, at, &source->number);
	if (!bracket || !strcmp(bracket, "(%rip)"))
		return x86_variable_read(scope, at, source);
	if (strchr(bracket, ','))
		return INDEXED;
	if (*at != bracket && (obstacle = constant_read(scope, at, &offset)))
		return obstacle;
	/* The processor would ignore the upper half of the register, and the kernel would not. */
	if (!skip(at, "(") || (scope->notes->machine == EM_X86_64 && (*at)[0] && (*at)[1] == 'e'))
		return UNKNOWN;
	obstacle = x86_register_read(at, source);
	return obstacle ?: skip(at, ")") ? load_add(source, offset) : UNKNOWN;
}

static const char *arm64_register_read(const char **at, struct fetch_source *source)
{
	char kind = **at, *end;

	*source = (struct fetch_source){ .base = FETCH_REGISTER, .number = ARM64_SP };
	if (skip(at, "sp"))
		return NULL;
	if (skip(at, "xzr") || skip(at, "wzr")) {
		*source = (struct fetch_source){ .base = FETCH_CONSTANT };
		return NULL;
	}
	if (!kind || !isdigit((unsigned char)(*at)[1]))
		return UNKNOWN;
	source->number = strtol(*at + 1, &end, 10);
	*at = end;
	if (strchr("vqdshb", kind))
		return FLOATING;
	return (kind == 'x' || kind == 'w') && source->number < ARM64_SP ? NULL : UNKNOWN;
}

/* What follows the base register in [x0, 16], [x0, #:lo12:variable] or [x0, x1, lsl 3]. */
static const char *arm64_offset_read(const struct usdt_scope *scope, const char **at, int64_t *offset)
{
	const char *obstacle;
	struct sum sum;

	*at += strspn(*at, " ");
	skip(at, "#");
	if (**at == 'x' || **at == 'w')
		return INDEXED;
	if (!skip(at, ":lo12:"))
		return constant_read(scope, at, offset);
	/* The register holds the variable's page, and a file is loaded at a multiple of the page size. */
	obstacle = sum_read(scope, at, &sum);
	*offset = (int64_t)(sum.value & 0xfff);
	return obstacle;
}

static const char *arm64_read(const struct usdt_scope *scope, const char **at, struct fetch_source *source)
{
	const char *obstacle;
	int64_t offset = 0;

	if (skip(at, "#") || **at == '-' || isdigit((unsigned char)**at))
		return constant_read(scope, at, &source->number);
	if (!skip(at, "["))
		return arm64_register_read(at, source);
	obstacle = arm64_register_read(at, source);
	if (!obstacle && skip(at, ","))
		obstacle = arm64_offset_read(scope, at, &offset);
	return obstacle ?: skip(at, "]") ? load_add(source, offset) : UNKNOWN;
}

/* Probes in assembly code may give no size. They pass whole registers. */
static void size_read(const struct usdt_scope *scope, const char **at, struct usdt_operand *operand)
{
	const char *rest = *at;
	bool is_signed = skip(&rest, "-");
	size_t digits = strspn(rest, "0123456789");
	const char *end = rest + digits;
	bool is_floating = skip(&end, "f");

	if (!digits || digits > 4 || !skip(&end, "@")) {
		operand->size = scope->notes->machine == EM_386 ? 4 : 8;
		operand->is_signed = true;
		return;
	}
	operand->size = (unsigned int)strtoul(rest, NULL, 10);
	operand->is_signed = is_signed && !is_floating;
	operand->is_floating = is_floating;
	*at = end;
}

/* A space between brackets does not end an operand. */
static size_t operand_length(const char *text)
{
	bool inside = false;
	const char *at;

	for (at = text; *at && (inside || *at != ' '); at++)
		if (strchr("[]()", *at))
			inside = *at == '[' || *at == '(';
	return (size_t)(at - text);
}

static const char *place_read(const struct usdt_scope *scope, struct usdt_operand *operand)
{
	struct fetch_source *source = &operand->source;
	char text[OPERAND_MAX];
	const char *at = text, *obstacle;

	if (operand->text_size >= sizeof(text))
		return UNKNOWN;
	snprintf(text, sizeof(text), "%.*s", (int)operand->text_size, operand->text);
	obstacle = (scope->notes->machine == EM_AARCH64 ? arm64_read : x86_read)(scope, &at, source);
	if (obstacle || *at)
		return obstacle ?: UNKNOWN;
	if (scope->notes->machine == EM_386 && operand->size == 8 && source->base == FETCH_REGISTER &&
	    !source->loads)
		return "in two registers, of which the note names one";
	return NULL;
}

bool usdt_operand_next(const struct usdt_scope *scope, const char **list, struct usdt_operand *operand)
{
	*list += strspn(*list, " ");
	/* Old versions of <sys/sdt.h> wrote a colon for a probe without arguments. */
	if (!**list || !strcmp(*list, ":"))
		return false;
	*operand = (struct usdt_operand){ .source.base = FETCH_CONSTANT };
	size_read(scope, list, operand);
	operand->text = *list;
	operand->text_size = operand_length(*list);
	*list += operand->text_size;
	if (operand->size == 1 || operand->size == 2 || operand->size == 4 || operand->size == 8) {
		operand->obstacle = place_read(scope, operand);
	} else {
		operand->size = 8;
		operand->obstacle = "not 1, 2, 4 or 8 bytes long";
	}
	return true;
}
