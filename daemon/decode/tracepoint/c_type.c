#include "decode/tracepoint/c_type.h"

#include "proto/util/array.h"

#include <stdio.h>
#include <string.h>

#define LONG 0xff /* as wide as the kernel's long */

/* The typedefs that are the same on every architecture. Those of system call arguments are all here, so that
 * a recording from another kernel reads them right and a trace of system calls needs no BTF. */
static const struct known_type {
	const char *names; /* each between spaces */
	uint8_t size;
	bool is_signed, is_pointer;
} known_types[] = {
	{ " bool _Bool u8 __u8 uint8_t u_char ", 1 },
	{ " s8 __s8 int8_t ", 1, true },
	{ " u16 __u16 __be16 __le16 uint16_t ushort umode_t old_uid_t old_gid_t ", 2 },
	{ " s16 __s16 int16_t ", 2, true },
	{ " u32 __u32 __be32 __le32 uint32_t uint uid_t gid_t qid_t dev_t gfp_t fmode_t ", 4 },
	{ " s32 __s32 int32_t pid_t clockid_t timer_t mqd_t key_t key_serial_t rwf_t old_time32_t ", 4,
	  true },
	{ " u64 __u64 __be64 __le64 uint64_t ", 8 },
	{ " s64 __s64 int64_t loff_t time64_t ktime_t ", 8, true },
	{ " size_t ulong uintptr_t aio_context_t old_sigset_t ", LONG },
	{ " ssize_t off_t ", LONG, true },
	{ " cap_user_header_t cap_user_data_t __sighandler_t ", LONG, false, true },
};

static bool is_among(const struct lexer *lexer, const char *words)
{
	if (lexer->kind != TOKEN_WORD)
		return false;
	for (const char *at = words + 1; *at; at += strcspn(at, " ") + 1)
		if (!strncmp(at, lexer->start, lexer->size) && at[lexer->size] == ' ')
			return true;
	return false;
}

static const struct known_type *known_type(const struct lexer *lexer)
{
	for (size_t i = 0; i < ARRAY_LENGTH(known_types); i++)
		if (is_among(lexer, known_types[i].names))
			return &known_types[i];
	return NULL;
}

static bool is_qualifier(const struct lexer *lexer)
{
	return is_among(lexer, " const volatile restrict __user __force __iomem __rcu ");
}

static bool is_basic(const struct lexer *lexer)
{
	return is_among(lexer, " unsigned signed char short int long void ");
}

static bool is_tag(const struct lexer *lexer)
{
	return is_among(lexer, " struct union enum ");
}

bool c_type_begins(const struct lexer *lexer)
{
	return is_qualifier(lexer) || is_basic(lexer) || is_tag(lexer) || known_type(lexer);
}

static void take_basic(struct lexer *lexer, unsigned int long_size, struct c_type *type)
{
	bool is_unsigned = false, said_signed = false;
	unsigned int longs = 0;

	type->size = 4;
	for (; is_basic(lexer) || is_qualifier(lexer); lexer_next(lexer)) {
		is_unsigned |= lexer_is(lexer, "unsigned");
		said_signed |= lexer_is(lexer, "signed");
		if (lexer_is(lexer, "char") || lexer_is(lexer, "void"))
			type->size = 1;
		else if (lexer_is(lexer, "short"))
			type->size = 2;
		else if (lexer_is(lexer, "long"))
			type->size = longs++ ? 8 : (uint8_t)long_size;
	}
	type->is_char = type->size == 1 && !is_unsigned && !said_signed;
	type->is_signed = !is_unsigned && !type->is_char;
}

static void take_named(struct lexer *lexer, unsigned int long_size, struct c_type *type)
{
	const struct known_type *known = known_type(lexer);
	struct lexer tag = { .start = "" };

	if (is_tag(lexer)) {
		tag = *lexer;
		lexer_next(lexer);
	} else if (known) {
		type->size = known->size == LONG ? (uint8_t)long_size : known->size;
		type->is_signed = known->is_signed;
		type->is_pointer = known->is_pointer;
	}
	if (lexer->kind != TOKEN_WORD)
		return;
	(void)snprintf(type->name, sizeof(type->name), "%.*s%s%.*s", (int)tag.size, tag.start,
		       tag.size ? " " : "", (int)lexer->size, lexer->start);
	lexer_next(lexer);
}

bool c_type_take(struct lexer *lexer, unsigned int long_size, struct c_type *type)
{
	*type = (struct c_type){ 0 };
	while (is_qualifier(lexer))
		lexer_next(lexer);
	if (lexer->kind != TOKEN_WORD)
		return false;
	if (is_basic(lexer))
		take_basic(lexer, long_size, type);
	else
		take_named(lexer, long_size, type);
	for (; is_qualifier(lexer) || lexer_is(lexer, "*"); lexer_next(lexer))
		if (lexer_is(lexer, "*"))
			*type = (struct c_type){ .size = (uint8_t)long_size, .is_pointer = true };
	return true;
}
