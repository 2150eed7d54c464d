/* Runs the input through one of the exports, and holds the scanner against json-c on each of its lines. */
#include "client/export/export.h"

#include <json-c/json.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* json-c is the more forgiving, so it must take whatever the scanner does, and agree on the shape. */
static void compare_line(struct scanner *scanner, const char *bytes, size_t size)
{
	char *line = memcpy(memory_zeroed(size + 1), bytes, size);
	const struct token *root = scanner_run(scanner, (struct text){ line, size });
	struct json_tokener *tokener = json_tokener_new_ex(SCAN_DEPTH_MAX + 1);
	struct json_object *value = root ? json_tokener_parse_ex(tokener, line, (int)size + 1) : NULL;
	size_t members = 0;

	if (root && json_tokener_get_error(tokener) != json_tokener_success)
		abort();
	token_for_each(member, root) members++;
	if (root && root->type == TOKEN_ARRAY && members != json_object_array_length(value))
		abort();
	json_object_put(value);
	json_tokener_free(tokener);
	free(line);
}

static void run_format(const struct format *format, const uint8_t *data, size_t size)
{
	int fd = memfd_create("input", 0);
	char *input = memory_format("/proc/self/fd/%d", fd), path[] = P_tmpdir "/perfstream-fuzz-database";
	struct export export = { .format = format, .paths = &input, .path_count = 1, .input.signal_fd = -1 };
	struct error error;

	if (format->compares && size % 2)
		export.base = input;
	if (pwrite(fd, data, size, 0) != (ssize_t)size)
		abort();
	/* It is never committed, so the name itself is not written. */
	if (outfile_open(&export.output, format->database ? path : "/dev/null", &error) < 0)
		abort();
	/* Only the input may be at fault: anything else means that it has reached SQL as more than text. */
	if (export_run(&export, &error) < 0 && error.code == ERROR_SYSTEM)
		abort();
	export_release(&export);
	free(input);
	close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct format *const formats[] = {
		&format_html,	&format_folded, &format_svg, &format_pprof, &format_chrome,
#ifdef HAVE_SQLITE
		&format_sqlite,
#endif
	};
	struct scanner scanner = { 0 };

	for (const char *at = (const char *)data, *end = at + size, *newline; at < end; at = newline + 1) {
		newline = memchr(at, '\n', (size_t)(end - at)) ?: end;
		compare_line(&scanner, at, (size_t)(newline - at));
	}
	scanner_release(&scanner);
	run_format(formats[size % (sizeof(formats) / sizeof(*formats))], data, size);
	return 0;
}
