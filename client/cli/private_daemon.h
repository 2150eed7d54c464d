/* A daemon for one client, where no service runs. It ends when this process does, however that happens. */
#pragma once

#include "client/lib/connection.h"

struct private_daemon;

/* Connects to the endpoint. If that is the default and nothing listens there, it starts a private daemon
 * instead, sets `*daemon` even if connecting then fails, and points the endpoint at it. */
int private_daemon_connect(struct endpoint *endpoint, struct private_daemon **daemon,
			   struct connection **connection, struct error *error);
/* Does not wait for it to end. */
void private_daemon_release(struct private_daemon *daemon);

bool private_daemon_runs(const struct private_daemon *daemon);

/* Replaces the error of a broken connection with the daemon's last log message, if there is one. */
void private_daemon_explain(const struct private_daemon *daemon, struct error *error);
