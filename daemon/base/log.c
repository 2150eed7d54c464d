#include "base/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The location would always be this file. */
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#define MESSAGE_MAX 3072 /* leaves a whole line within PIPE_BUF */
#define SITES_MAX 256

/* One place in the code that logs, known by its format's address. */
struct site {
	const char *format;
	time_t window_start;
	unsigned int written, suppressed;
};

static pthread_mutex_t sites_lock = PTHREAD_MUTEX_INITIALIZER;
static struct site sites[SITES_MAX];
static void (*redirected)(void *context, const char *message);
static void *redirected_context;

void log_redirect(void (*notice)(void *context, const char *message), void *context)
{
	redirected = notice;
	redirected_context = context;
}

/* Whether the message may pass, and if so, how many before it did not. */
static bool site_admit(const char *format, unsigned int *suppressed)
{
	struct site *site = sites;
	struct timespec now;
	bool admitted;

	clock_gettime(CLOCK_MONOTONIC, &now);
	pthread_mutex_lock(&sites_lock);
	while (site < &sites[SITES_MAX - 1] && site->format && site->format != format)
		site++;
	site->format = format;
	if (!site->written || now.tv_sec - site->window_start >= LOG_WINDOW_SECONDS) {
		site->window_start = now.tv_sec;
		site->written = 0;
	}
	admitted = site->written < LOG_BURST;
	if (admitted) {
		site->written++;
		*suppressed = site->suppressed;
		site->suppressed = 0;
	} else {
		site->suppressed++;
	}
	pthread_mutex_unlock(&sites_lock);
	return admitted;
}

/* The variable alone proves nothing, because it is inherited by programs whose output is redirected. */
static bool stderr_is_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char ours[48];

	if (!stream || fstat(STDERR_FILENO, &status) < 0)
		return false;
	snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return strcmp(stream, ours) == 0;
}

/* Messages quote paths and names, which must neither forge a line nor drive a terminal. */
static void mask_controls(char *text)
{
	for (unsigned char *at = (unsigned char *)text; *at; at++) {
		if (at[0] < 0x20 || at[0] == 0x7f)
			at[0] = '?';
		else if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
			at[0] = at[1] = '?';
	}
}

static void write_journal(int level, const char *session, const char *line)
{
	/* Without a session, the list of fields ends one early. */
	sd_journal_send("MESSAGE=%s", line, "PRIORITY=%d", level, "SYSLOG_IDENTIFIER=perfstreamd",
			session ? "PERFSTREAM_SESSION=%s" : NULL, session, NULL);
}

/* A pipe that nobody reads must not stall the loop. */
static void write_stderr(int level, const char *line)
{
	struct pollfd output = { .fd = STDERR_FILENO, .events = POLLOUT };

	if (poll(&output, 1, 0) == 1)
		dprintf(STDERR_FILENO, "perfstreamd: %s%s\n", level == LOG_WARNING ? "warning: " : "", line);
}

void log_session(int level, const char *session, const char *format, ...)
{
	char message[MESSAGE_MAX], line[MESSAGE_MAX + 256], prefix[128] = "", suffix[64] = "";
	unsigned int suppressed = 0;
	int saved_errno = errno;
	va_list arguments;

	if (level != LOG_NOTICE && !site_admit(format, &suppressed))
		return;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (session)
		snprintf(prefix, sizeof(prefix), "session \"%s\": ", session);
	if (suppressed)
		snprintf(suffix, sizeof(suffix), " (%u similar messages were left out)", suppressed);
	snprintf(line, sizeof(line), "%s%s%s", prefix, message, suffix);
	mask_controls(line);

	if (redirected)
		redirected(redirected_context, line);
	else if (stderr_is_journal())
		write_journal(level, session, line);
	else
		write_stderr(level, line);
	errno = saved_errno;
}
