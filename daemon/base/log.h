/* The daemon's messages: to the journal, with fields, where systemd connected standard error to it, and to
 * standard error otherwise.
 *
 * It needs no set-up, is safe from any thread, and leaves errno alone, so "%m" works. A message is one line
 * without a final newline. Each format may be logged LOG_BURST times in LOG_WINDOW_SECONDS; the next one that
 * is logged says how many were left out. LOG_NOTICE is for the record of who did what, and is never left out.
 */
#pragma once

#include <stddef.h>
#include <syslog.h>

#define LOG_BURST 50
#define LOG_WINDOW_SECONDS 10

/* `level` is syslog's, LOG_ERR to LOG_INFO. `session` is a session's name, which becomes the journal field
 * PERFSTREAM_SESSION, or NULL. */
void log_session(int level, const char *session, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* For a program that is not the daemon: `notice` gets the messages instead. Call it before any thread starts.
 */
void log_redirect(void (*notice)(void *context, const char *message), void *context);

#define log_error(...) log_session(LOG_ERR, NULL, __VA_ARGS__)
/* Logs an error and is -1, so that a caller can fail in one statement. */
#define log_failure(...) (log_error(__VA_ARGS__), -1)
#define log_warning(...) log_session(LOG_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_session(LOG_INFO, NULL, __VA_ARGS__)
