/* A session's life cycle: which step comes next, and which state follows it. These functions are pure;
 * lifecycle.c gathers their inputs and carries the steps out.
 *
 *	OPENING -> OPENED -> SWITCHING -> DRAINING -> DRAINED -> ENDED
 *	  ^  |                 ^   |
 *	  |  v                 |   v
 *	 FAILED                STEADY
 *
 * To switch is to enable or disable the events. A pass reads a bounded amount from the rings and turns it
 * into lines. Steps run one at a time, except that passes and snapshots go on during a switch. */
#pragma once

#include <stdbool.h>

enum life_state {
	LIFE_OPENING,
	LIFE_FAILED,	/* to open; it may be tried again */
	LIFE_OPENED,	/* or adopted from the previous worker, and not yet switched by this one */
	LIFE_SWITCHING, /* a job enables or disables the events */
	LIFE_STEADY,	/* tracing, or paused */
	LIFE_DRAINING,	/* the events are disabled for good, and the rings are being emptied */
	LIFE_DRAINED,
	LIFE_ENDED, /* its last line is published */
};

enum life_step {
	STEP_NONE,
	STEP_SWITCH,	      /* record the wishes in durable memory, and begin to switch */
	STEP_CONCLUDE_SWITCH, /* record that the events are switched */
	STEP_ATTACH,	      /* open events on CPUs or a cgroup that have appeared */
	STEP_CHECK_PROBES,    /* look for new files of user probes, and probe them */
	STEP_TRIGGER,	      /* store the snapshot of the oldest trigger */
	STEP_REPORT,	      /* write `counter` lines */
	STEP_PASS,
	STEP_DRAIN,    /* passes that hold nothing back for ordering, until the rings are empty */
	STEP_END,      /* write the last lines, and close the events unless it is a recorder */
	STEP_CLOSE,    /* close a recorder's events */
	STEP_SNAPSHOT, /* make one piece of a snapshot for a client */
	STEP_KEEP,     /* store a recorder's snapshot, since its rings go with the daemon */
};

/* What clients, timers and the kernel have asked for. */
struct life_wishes {
	bool paused, stopped;
	const char *ending; /* the reason for the `end` line, or NULL */
	bool attach, pass;
	bool keep; /* see STEP_KEEP */
};

struct life_facts {
	/* What durable memory says. While the events are being switched, they are neither enabled nor
	 * disabled. */
	bool enabled, disabled, pause_recorded, ending_recorded, stream_ended;
	bool events_open;
	bool switch_done; /* its job has returned */
	bool over_budget; /* it has used more than its `cpu_budget` */
	bool saved;	  /* no write of its state file is due or under way */
	bool passes_held; /* until a resume is complete */
	bool report_due;

	bool has_probes, probes_due;
	bool trigger_waits;
	bool trigger_covered;	    /* the stream has reached the end of that trigger's time window */
	bool probes_before_trigger; /* the probes were last checked before the end of that window */

	bool snapshot_waits;
	bool snapshot_turn; /* snapshots alternate with the other steps, so that neither starves */
};

enum life_step state_machine_next(enum life_state state, const struct life_wishes *wishes,
				  const struct life_facts *facts);

/* The state once `step` is complete. `ending_recorded` is as in the facts. */
enum life_state state_machine_after(enum life_state state, enum life_step step, bool ending_recorded);

/* Whether every wish of a client is fulfilled. */
bool state_machine_is_settled(enum life_state state, const struct life_wishes *wishes,
			      const struct life_facts *facts);

static inline bool state_machine_wants_events(const struct life_wishes *wishes,
					      const struct life_facts *facts)
{
	return !wishes->ending && !wishes->paused && !facts->over_budget;
}
