/* `perfstreamd --check`, in a worker: reads the session files, has each one rehearsed
 * (see server/methods/rehearsal.h), and prints the verdicts. */
#pragma once

struct registry;

/* The daemon at the other end of `daemon_fd` rehearses them. With -1 this process does, beside the empty
 * `registry`. Returns the exit status. */
int check_run(const char *config_dir, int daemon_fd, struct registry *registry);
