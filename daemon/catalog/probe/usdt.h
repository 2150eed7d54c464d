/* Static probes, whose names here are PROVIDER:NAME. A function with an `error` returns 0, or -1 with it set.
 */
#pragma once

#include "catalog/probe/probe_internal.h"

/* usdt.c. Sets the path and the name of `request` from what follows "usdt:". */
int probe_usdt_parse(const char *rest, struct probe_request *request, struct error *error);

/* The notes of one file, which must outlive them. NULL with the error set. */
struct usdt_file *probe_usdt_open(const struct probe_file *file, struct error *error);
void probe_usdt_close(struct usdt_file *usdt);

/* Gives each name once, in order, until `take` returns something other than 0. Returns that. */
int probe_usdt_each(const struct usdt_file *usdt, int (*take)(void *context, const char *name),
		    void *context);

/* Whether the probe that `request` names is there, and all of its sites can be probed. */
int probe_usdt_check(const struct usdt_file *usdt, const struct probe_request *request, struct error *error);

/* What `probe_sites_find` is to a function. */
int probe_usdt_sites(const struct probe_request *request, const struct probe_file *file,
		     struct probe_sites *sites, struct error *error);

/* listing.c. Adds an event for each probe that the glob in `request->name` matches. */
int probe_usdt_expand(struct resolver *resolver, const struct probe_request *request);
