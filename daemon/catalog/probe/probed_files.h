/* Puts the user probe of a running session on further files. All of this blocks. */
#pragma once

#include "catalog/catalog.h"
#include "catalog/probe/target_files.h"

/* The path or bare name in the name of `def`. */
void probed_files_path(const struct event_def *def, char *path, size_t size);

/* The files that the path of `def` means now. If there is none, `absence` says why. */
const struct target_files *probed_files_find(struct target_view *view, const struct event_def *def,
					     struct error *absence);

/* Makes an event in tracefs for one of them, with the fields of `def`, and describes it in `probed`. */
int probed_files_add(const struct spec *spec, struct event_def *def, const struct target_file *found,
		     uint32_t session, struct probed_file *probed, struct error *error);
