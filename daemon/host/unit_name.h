/* The names of systemd's units, and which of them have a unit file on this host. Calls may block. */
#pragma once

#include "host/cgroup_tree.h"
#include "proto/error.h"
#include "proto/util/suggest.h"

/* Completes a name as systemctl does: ".service" where it has no type, \xNN for what a name cannot hold, and
 * the real name for an alias. */
int unit_name_parse(const char *typed, char unit[CGROUP_NAME_BYTES], struct error *error);

/* Whether it has a file of its own, or is an instance of a template. */
bool unit_name_has_file(const char *unit);

/* Gives the nearest name of the same type among the unit files and the cgroups of `mount`, or "". */
void unit_name_suggest(const char *unit, const char *mount, char nearest[CGROUP_NAME_BYTES]);
