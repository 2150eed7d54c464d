/* Holds the picker against the scanner on each line, and runs the input through a query. */
#include "client/lib/read/byte_masks.h"
#include "client/query/scan.h"
#include "proto/util/array.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct {
	const char *typed, *outer, *key;
} values[] = {
	{ "line.comm", NULL, "comm" }, { "line.a", NULL, "a" },		  { "fields.ret", "fields", "ret" },
	{ "fields.a", "fields", "a" }, { "labels.ret", "labels", "ret" },
};

/* Of a key that is repeated, the last counts. */
static const struct token *member_find(const struct token *root, const char *outer, const char *key)
{
	const struct token *found = NULL;

	token_for_each(member, root)
	{
		if (!outer && text_is(member->key, key))
			found = member;
		if (outer && text_is(member->key, outer) && member->type == TOKEN_OBJECT)
			token_for_each(inner, member) found = text_is(inner->key, key) ? inner : found;
	}
	return found && found->type != TOKEN_NULL ? found : NULL;
}

/* The picker uses only one of the two on any one CPU. */
static void compare_masks(const uint8_t *data, size_t size)
{
#ifdef WIDE_VECTORS
	for (size_t at = 0; at + MASK_BYTES <= size && __builtin_cpu_supports("avx2"); at += MASK_BYTES) {
		struct byte_masks narrow = byte_masks_of((const char *)data + at),
				  wide = byte_masks_of_wide((const char *)data + at);

		if (narrow.quotes != wide.quotes || narrow.unusual != wide.unusual ||
		    (narrow.marks ^ wide.marks) & ~wide.unusual)
			abort();
	}
#else
	(void)data;
	(void)size;
#endif
}

static void compare_lines(const uint8_t *data, size_t size)
{
	char *copy = memcpy(memory_zeroed(size + 1), data, size);
	struct term terms[ARRAY_LENGTH(values)];
	unsigned numbers[ARRAY_LENGTH(values)];
	struct picks *picks = picks_new();
	struct scanner scanner = { 0 };
	struct picker *picker;
	struct error error;

	copy[size] = '\n';
	for (size_t i = 0; i < ARRAY_LENGTH(values); i++) {
		if (term_parse(values[i].typed, &terms[i], &error) < 0)
			abort();
		numbers[i] = picks_add(picks, &terms[i]);
	}
	picker = picker_new(picks);
	for (struct text lines = { copy, size + 1 }; lines.size;) {
		const char *start = lines.at, *newline = memchr(start, '\n', lines.size);
		const struct token *root =
			scanner_run(&scanner, (struct text){ start, (size_t)(newline - start) });
		bool is_object = root && root->type == TOKEN_OBJECT, taken = picker_next(picker, &lines);

		if (lines.at != newline + 1 || (is_object && !taken))
			abort();
		for (size_t i = 0; taken && i < ARRAY_LENGTH(values); i++) {
			const struct token *ours = picker_value(picker, numbers[i]);
			const struct token *theirs =
				is_object ? member_find(root, values[i].outer, values[i].key) : ours;

			if (!ours != !theirs ||
			    (ours && (ours->type != theirs->type || !text_equal(ours->text, theirs->text))))
				abort();
		}
	}
	picker_free(picker);
	picks_free(picks);
	for (size_t i = 0; i < ARRAY_LENGTH(values); i++)
		term_release(&terms[i]);
	scanner_release(&scanner);
	free(copy);
}

/* The input's size chooses among the kinds of query. */
static void run_query(const uint8_t *data, size_t size)
{
	static const char condition[] =
		"ret? < 0 || argv[0] ~ 'a*' || path? == comm || !(names.ret? == ENOENT)";
	static const struct question_text question = { .by = "comm,event", .hist = "ret?" };
	struct query query = { .picks = picks_new(), .window = { MOMENT_MIN, MOMENT_MAX } };
	struct screen screen = { .out = fopen("/dev/null", "w") };
	struct files files = { 0 };
	struct source source = { .files = &files, .input.signal_fd = -1 };
	int fd = memfd_create("input", 0);
	char *path = memory_format("/proc/self/fd/%d", fd);
	struct error error;

	query.pick_seq = picks_add_key(query.picks, "seq");
	query.pick_ts = picks_add_key(query.picks, "ts");
	if (size & 1)
		query.window = (struct time_window){ 1700000001000000000, 1700000004000000000 };
	if (pwrite(fd, data, size, 0) != (ssize_t)size ||
	    where_new(condition, query.picks, &query.where, &error) < 0 ||
	    (size & 2 && question_new(&question, query.picks, &query.question, &error) < 0) ||
	    files_list(&files, (const char *[]){ path, path }, size & 4 ? 2 : 1, true, &error) < 0)
		abort();
	scan_run(&query, &source, &screen, &error);

	source_release(&source);
	files_release(&files);
	screen_close(&screen);
	picks_free(query.picks);
	where_free(query.where);
	if (query.question)
		question_free(query.question);
	free(path);
	close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	compare_masks(data, size);
	compare_lines(data, size);
	if (size % 64 < 8) /* a query takes a hundred times as long */
		run_query(data, size);
	return 0;
}
