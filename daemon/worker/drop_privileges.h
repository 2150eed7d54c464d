/* Turns a worker, which starts with the keeper's rights, into an unprivileged process. */
#pragma once

struct wire_setup;

/* Becomes the setup's user and group for good, without capabilities. Returns 0, or -1 with errno set. */
int drop_privileges(const struct wire_setup *setup);
