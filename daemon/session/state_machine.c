#include "session/state_machine.h"

static bool needs_switch(enum life_state state, const struct life_wishes *wishes,
			 const struct life_facts *facts)
{
	return state == LIFE_OPENED || wishes->paused != facts->pause_recorded ||
	       (wishes->ending && !facts->ending_recorded) ||
	       !(state_machine_wants_events(wishes, facts) ? facts->enabled : facts->disabled);
}

static enum life_step own_step(enum life_state state, const struct life_wishes *wishes,
			       const struct life_facts *facts)
{
	bool trigger_due = facts->trigger_waits && (facts->trigger_covered || state == LIFE_DRAINED);

	if (state == LIFE_OPENING || state == LIFE_FAILED)
		return STEP_NONE;
	if (state == LIFE_ENDED && !facts->events_open)
		return STEP_NONE;
	if (state == LIFE_ENDED)
		return wishes->stopped ? STEP_CLOSE : wishes->keep ? STEP_KEEP : STEP_NONE;
	/* The previous worker wrote the last line, and died before it had closed the events. */
	if (facts->stream_ended)
		return STEP_END;
	if (state == LIFE_SWITCHING && facts->switch_done)
		return STEP_CONCLUDE_SWITCH;
	if (state == LIFE_SWITCHING)
		return wishes->pass && !facts->passes_held ? STEP_PASS : STEP_NONE;
	if (needs_switch(state, wishes, facts))
		return STEP_SWITCH;
	/* These two can find a loss: a CPU that came online untraced, or a replaced file. They come first, so
	 * that the `lost` line precedes the end of the stream and is in a trigger's snapshot. */
	if (wishes->attach)
		return STEP_ATTACH;
	if (facts->has_probes &&
	    (facts->probes_due || wishes->ending || (trigger_due && facts->probes_before_trigger)))
		return STEP_CHECK_PROBES;
	if (state == LIFE_DRAINING)
		return STEP_DRAIN;
	if (trigger_due)
		return STEP_TRIGGER;
	if (state == LIFE_DRAINED)
		return facts->saved ? STEP_END : STEP_NONE;
	if (facts->report_due)
		return STEP_REPORT;
	return wishes->pass ? STEP_PASS : STEP_NONE;
}

enum life_step state_machine_next(enum life_state state, const struct life_wishes *wishes,
				  const struct life_facts *facts)
{
	enum life_step step = own_step(state, wishes, facts);

	return facts->snapshot_waits && (facts->snapshot_turn || step == STEP_NONE) ? STEP_SNAPSHOT : step;
}

enum life_state state_machine_after(enum life_state state, enum life_step step, bool ending_recorded)
{
	switch (step) {
	case STEP_SWITCH:
		return LIFE_SWITCHING;
	case STEP_CONCLUDE_SWITCH:
		return ending_recorded ? LIFE_DRAINING : LIFE_STEADY;
	case STEP_DRAIN:
		return LIFE_DRAINED;
	case STEP_END:
		return LIFE_ENDED;
	default:
		return state;
	}
}

bool state_machine_is_settled(enum life_state state, const struct life_wishes *wishes,
			      const struct life_facts *facts)
{
	if (state == LIFE_STEADY)
		return facts->saved && !needs_switch(state, wishes, facts);
	return state == LIFE_FAILED || (state == LIFE_ENDED && own_step(state, wishes, facts) == STEP_NONE);
}
