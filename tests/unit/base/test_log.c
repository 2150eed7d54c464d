#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static int saved_stderr, ends[2];

static void capture_begin(void)
{
	assert_int_equal(pipe(ends), 0);
	saved_stderr = dup(STDERR_FILENO);
	dup2(ends[1], STDERR_FILENO);
	close(ends[1]);
}

static const char *capture_end(void)
{
	static char text[1 << 16];
	ssize_t size;

	dup2(saved_stderr, STDERR_FILENO);
	close(saved_stderr);
	size = read(ends[0], text, sizeof(text) - 1);
	close(ends[0]);
	text[size > 0 ? size : 0] = '\0';
	return text;
}

static void message_is_one_harmless_line(void **state)
{
	(void)state;
	capture_begin();
	errno = ENOENT;
	log_session(LOG_WARNING, "caf\xc3\xa9", "%s: %m", "a\nb\033[2J\xc2\x9b");
	assert_int_equal(errno, ENOENT);
	assert_string_equal(
		capture_end(),
		"perfstreamd: warning: session \"caf\xc3\xa9\": a?b?[2J??: No such file or directory\n");
}

static void flood_of_one_message_hides_no_other(void **state)
{
	char expected[1 << 12], *at = expected;

	(void)state;
	capture_begin();
	for (int i = 0; i < 20 * LOG_BURST; i++)
		log_info("flood %d", i);
	log_error("other");
	for (int i = 0; i < LOG_BURST; i++)
		at += sprintf(at, "perfstreamd: flood %d\n", i);
	sprintf(at, "perfstreamd: other\n");
	assert_string_equal(capture_end(), expected);
}

static void full_pipe_does_not_block(void **state)
{
	static const char page[4096];

	(void)state;
	capture_begin();
	assert_int_equal(fcntl(STDERR_FILENO, F_SETPIPE_SZ, getpagesize()), getpagesize());
	for (int size = 0; size < getpagesize(); size += sizeof(page))
		assert_int_equal(write(STDERR_FILENO, page, sizeof(page)), sizeof(page));
	alarm(60);
	log_error("dropped");
	alarm(0);
	capture_end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(message_is_one_harmless_line),
		cmocka_unit_test(flood_of_one_message_hides_no_other),
		cmocka_unit_test(full_pipe_does_not_block),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
