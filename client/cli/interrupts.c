#include "client/cli/interrupts.h"

#include "proto/util/quantity.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

/* timeout(1) and sudo can deliver one request twice: directly, and to the process group. */
#define ECHO_MS 250

/* Global, because a signal handler has no other context. */
static struct {
	int epoll_fd, pipe[2];
	unsigned causes;
	int patience;
	uint64_t last_quit_ms;
	bool interrupt_ignored;
} wake;

static bool quit_is_new(int number)
{
	uint64_t now = monotonic_ms();

	if (wake.last_quit_ms && now - wake.last_quit_ms < ECHO_MS)
		return false;
	wake.last_quit_ms = now;
	if (wake.patience-- == 0) {
		signal(number, SIG_DFL);
		raise(number);
	}
	return true;
}

static void signal_note(int number, siginfo_t *info, void *context)
{
	struct interrupts pending = { INTERRUPT_QUIT };
	int saved = errno;

	(void)context;
	if (number == SIGCHLD)
		pending.causes = INTERRUPT_CHILD;
	else if (number == SIGWINCH || number == SIGCONT)
		pending.causes = INTERRUPT_RESIZE;
	else if (number == SIGTSTP)
		pending.causes = INTERRUPT_SUSPEND;
	else if (number == SIGHUP && (wake.causes & INTERRUPT_REOPEN))
		pending.causes = INTERRUPT_REOPEN;
	else if (!quit_is_new(number))
		return;
	else if (number == SIGINT && wake.interrupt_ignored) /* the traced command ignores it too */
		pending.relay = SIGTERM;
	else if (number != SIGINT || info->si_code != SI_KERNEL)
		pending.relay = number;
	/* If the pipe is full the note is dropped, but the reader wakes up anyway. */
	(void)!write(wake.pipe[1], &pending, sizeof(pending));
	errno = saved;
}

static void signal_catch(int number)
{
	struct sigaction action = { .sa_sigaction = signal_note,
				    .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP };
	sigset_t set;

	sigfillset(&action.sa_mask);
	sigaction(number, &action, NULL);
	sigemptyset(&set);
	sigaddset(&set, number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
}

static bool signal_is_ignored(int number)
{
	struct sigaction action;

	return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static int watch(int fd, unsigned events, unsigned cause)
{
	return epoll_ctl(wake.epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events, { .u32 = cause } });
}

int interrupts_start(unsigned causes, int patience, struct error *error)
{
	wake.causes = causes;
	wake.patience = patience;
	wake.interrupt_ignored = signal_is_ignored(SIGINT);
	wake.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (wake.epoll_fd < 0 || pipe2(wake.pipe, O_CLOEXEC | O_NONBLOCK) < 0 ||
	    watch(wake.pipe[0], EPOLLIN, 0) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot watch for signals: %s", strerror(errno));

	signal_catch(SIGINT);
	signal_catch(SIGTERM);
	if ((causes & INTERRUPT_REOPEN) || !signal_is_ignored(SIGHUP))
		signal_catch(SIGHUP);
	if (causes & INTERRUPT_CHILD)
		signal_catch(SIGCHLD);
	if (causes & INTERRUPT_SUSPEND)
		signal_catch(SIGTSTP);
	if (causes & INTERRUPT_RESIZE) {
		signal_catch(SIGWINCH);
		signal_catch(SIGCONT);
	}
	return wake.epoll_fd;
}

void interrupts_watch_input(void)
{
	watch(STDIN_FILENO, EPOLLIN, INTERRUPT_INPUT);
}

void interrupts_watch_output(int fd)
{
	struct stat status;

	if (fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode))
		watch(fd, EPOLLONESHOT, INTERRUPT_OUTPUT_CLOSED);
}

struct interrupts interrupts_take(int timeout_ms)
{
	struct interrupts pending = { 0 }, note;
	struct epoll_event events[3];
	int count = epoll_wait(wake.epoll_fd, events, 3, timeout_ms);

	for (int i = 0; i < count; i++)
		pending.causes |= events[i].data.u32;
	while (read(wake.pipe[0], &note, sizeof(note)) == sizeof(note)) {
		pending.causes |= note.causes;
		pending.relay = note.relay ? note.relay : pending.relay;
	}
	return pending;
}
