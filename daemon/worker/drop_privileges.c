#include "worker/drop_privileges.h"

#include "privsep/wire.h"

#include <grp.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

static int drop_capabilities(void)
{
	cap_t none = cap_init();
	int result = none ? cap_set_proc(none) : -1;

	cap_free(none);
	return result;
}

int drop_privileges(const struct wire_setup *setup)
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
	/* Other processes of `nobody` must not use ptrace to send requests to the keeper. */
	return prctl(PR_SET_DUMPABLE, 0);
}
