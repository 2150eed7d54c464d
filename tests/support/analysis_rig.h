/* An analysis fed with made-up samples, over real durable memory and a real output.
 *
 * Its events test:begin and test:finish both have the fields id, ret (named as an errno), big (unsigned),
 * target (a pid_t), name, path (a dynamic string) and args[2]. test:clock has none, and is sampled by
 * frequency. The functions abort where the machine fails them. */
#pragma once

#include "analyze/analysis.h"

enum rig_event {
	RIG_BEGIN,
	RIG_FINISH,
	RIG_CLOCK,
	RIG_EVENTS,
};

struct rig_hit {
	enum rig_event event;
	uint64_t ts;
	int32_t tid, cpu, target;
	int64_t id, ret;
	uint64_t big, args[2];
	const char *comm, *unit, *name, *path;
	bool late, own;
};

struct rig {
	struct spec *spec;
	struct traced_event *events[RIG_EVENTS];
	struct analysis *analysis; /* NULL where the spec asks for none */
	struct analysis_wiring wiring;
	int durable_fd, lines_fd;
	struct json_object *lines;
	struct trigger_hit last_hit;
	unsigned int hit_count;
};

/* `keys` are the spec's members but for its events, with ` for each double quote. NULL if they are refused.
 */
struct rig *rig_new(const char *keys, struct error *error);
void rig_free(struct rig *rig);

void rig_feed(struct rig *rig, const struct rig_hit *hit);

/* Goes on as a new worker would after this one was killed. */
void rig_restart(struct rig *rig);

/* The lines written since the last call, parsed. They are valid until the next one. */
struct json_object *rig_lines(struct rig *rig);
