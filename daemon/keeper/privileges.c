#include "keeper/privileges.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ACCOUNT "perfstream"
#define NOBODY_ID 65534

void privileges_choose(struct wire_setup *setup)
{
	const struct group *group = getgrnam(ACCOUNT);
	const struct passwd *user;

	setup->control_group = group ? group->gr_gid : (gid_t)-1;
	setup->owner = setup->user = geteuid();
	setup->group = getegid();
	if (setup->owner != 0)
		return;

	user = getpwnam(ACCOUNT);
	if (!user || user->pw_uid == 0)
		user = getpwnam("nobody");
	setup->user = user ? user->pw_uid : NOBODY_ID;
	setup->group = user ? user->pw_gid : NOBODY_ID;
}

static int drop_capabilities(void)
{
	cap_t none = cap_init();
	int result = none ? cap_set_proc(none) : -1;

	cap_free(none);
	return result;
}

static int become(const struct wire_setup *setup)
{
	/* Where this is refused, no_new_privs still keeps an exec from gaining anything. */
	for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
		cap_drop_bound(capability);

	if (setup->owner == 0 && setgroups(0, NULL) < 0)
		return -1;
	if (setresgid(setup->group, setup->group, setup->group) < 0 ||
	    setresuid(setup->user, setup->user, setup->user) < 0)
		return -1;
	if (drop_capabilities() < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return -1;
	/* Other processes of `nobody` must not reach the link through ptrace. */
	return prctl(PR_SET_DUMPABLE, 0);
}

int privileges_enter_worker(struct wire_setup *setup, int *listen_fd, int *metrics_fd)
{
	struct wire_fds fds;

	/* Whatever started the daemon may have left descriptors open. */
	syscall(SYS_close_range, WIRE_CONTROL_FD + 1, ~0U, 0);
	if (wire_receive(WIRE_CONTROL_FD, setup, sizeof(*setup), &fds, WIRE_CHANNELS + 2) != sizeof(*setup) ||
	    fds.count < WIRE_CHANNELS + (setup->check ? 0U : 1U)) {
		log_error("only the daemon itself may start a worker");
		return -1;
	}
	if (become(setup) < 0) {
		log_error("the worker cannot give up its privileges and become user %u: %m", setup->user);
		return -1;
	}
	/* A change of user clears this, so it comes last. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != setup->keeper_pid || chdir("/") < 0)
		return -1;

	/* A reload that is sent to both processes by name concerns only the keeper. */
	signal(SIGHUP, SIG_IGN);
	fcntl(WIRE_CONTROL_FD, F_SETFD, FD_CLOEXEC);
	keeper_attach(WIRE_CONTROL_FD, fds.fds);
	*listen_fd = fds.count > WIRE_CHANNELS ? fds.fds[WIRE_CHANNELS] : -1;
	*metrics_fd = fds.count > WIRE_CHANNELS + 1 ? fds.fds[WIRE_CHANNELS + 1] : -1;
	return 0;
}
