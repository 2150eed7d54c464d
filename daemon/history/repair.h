/* Takes up a history as a kill, a power cut or a clean end left it. */
#pragma once

#include "history/files.h"

/* Fills `files` from its folder, and cuts off what is torn. A file without a summary is closed as abandoned,
 * except for the newest: that stays open, since its session may still run. It blocks, and returns 0 or a
 * negative errno. */
int history_repair(struct history_files *files);
