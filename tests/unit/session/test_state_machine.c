#include "session/state_machine.h"
#include "tests/support/dice.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define WISHES(...) (&(struct life_wishes){ __VA_ARGS__ })
#define TRACING(...) (&(struct life_facts){ .enabled = true, .events_open = true, __VA_ARGS__ })
#define ENDING(...)                                                                                          \
	(&(struct life_facts){ .disabled = true, .ending_recorded = true, .events_open = true, __VA_ARGS__ })
#define assert_next(state, wishes, facts, step)                                                              \
	assert_int_equal(state_machine_next(state, wishes, facts), step)

static const struct life_wishes nothing, pass = { .pass = true },
					 stop = { .stopped = true, .ending = "stopped" };

static void each_change_of_wish_or_budget_switches(void **state)
{
	(void)state;
	assert_next(LIFE_STEADY, &nothing, TRACING(), STEP_NONE);
	assert_next(LIFE_OPENED, &nothing, TRACING(), STEP_SWITCH);
	assert_next(LIFE_STEADY, WISHES(.paused = true), TRACING(), STEP_SWITCH);
	assert_next(LIFE_STEADY, &stop, TRACING(), STEP_SWITCH);
	assert_next(LIFE_STEADY, &nothing, TRACING(.over_budget = true), STEP_SWITCH);
	assert_next(LIFE_STEADY, &nothing, &(struct life_facts){ .disabled = true }, STEP_SWITCH);
}

static void only_passes_run_beside_a_switch(void **state)
{
	(void)state;
	assert_next(LIFE_SWITCHING, WISHES(.attach = true), TRACING(.report_due = true), STEP_NONE);
	assert_next(LIFE_SWITCHING, &pass, TRACING(), STEP_PASS);
	assert_next(LIFE_SWITCHING, &pass, TRACING(.passes_held = true), STEP_NONE);
	assert_next(LIFE_SWITCHING, &pass, TRACING(.switch_done = true), STEP_CONCLUDE_SWITCH);
}

static void end_follows_losses_drain_triggers_and_saving(void **state)
{
	(void)state;
	assert_next(LIFE_DRAINING, WISHES(.ending = "exited", .attach = true), ENDING(), STEP_ATTACH);
	assert_next(LIFE_DRAINING, &stop, ENDING(.has_probes = true), STEP_CHECK_PROBES);
	assert_next(LIFE_DRAINING, &stop, ENDING(.trigger_waits = true), STEP_DRAIN);
	assert_next(LIFE_DRAINED, &stop, ENDING(.trigger_waits = true, .saved = true), STEP_TRIGGER);
	assert_next(LIFE_DRAINED, &stop, ENDING(), STEP_NONE);
	assert_next(LIFE_DRAINED, &stop, ENDING(.saved = true), STEP_END);
	assert_next(LIFE_DRAINED, &stop, ENDING(.stream_ended = true, .has_probes = true), STEP_END);
	assert_next(LIFE_ENDED, WISHES(.ending = "exited"), ENDING(), STEP_NONE);
	assert_next(LIFE_ENDED, &stop, ENDING(), STEP_CLOSE);
}

static void trigger_waits_for_its_window_and_the_probes(void **state)
{
	struct life_facts *facts =
		TRACING(.trigger_waits = true, .has_probes = true, .probes_before_trigger = true);

	(void)state;
	assert_next(LIFE_STEADY, &pass, facts, STEP_PASS);
	facts->trigger_covered = true;
	assert_next(LIFE_STEADY, &pass, facts, STEP_CHECK_PROBES);
	facts->probes_before_trigger = false;
	assert_next(LIFE_STEADY, &pass, facts, STEP_TRIGGER);
}

static void snapshots_take_turns_with_passes(void **state)
{
	(void)state;
	assert_next(LIFE_STEADY, &pass, TRACING(.snapshot_waits = true), STEP_PASS);
	assert_next(LIFE_STEADY, &pass, TRACING(.snapshot_waits = true, .snapshot_turn = true),
		    STEP_SNAPSHOT);
	assert_next(LIFE_STEADY, &nothing, TRACING(.snapshot_waits = true), STEP_SNAPSHOT);
}

/* A session without a kernel behind it. */
struct model {
	enum life_state state;
	struct life_wishes wishes;
	struct life_facts facts;
	bool switch_to, events_on, rings_hold_records;
};

static void model_disturb(struct model *model, uint64_t *dice)
{
	struct life_wishes *wishes = &model->wishes;
	struct life_facts *facts = &model->facts;
	bool *flags[] = { &wishes->paused,     &wishes->pass,	       &wishes->attach,
			  &facts->over_budget, &facts->report_due,     &facts->trigger_covered,
			  &facts->probes_due,  &facts->snapshot_waits, &facts->passes_held };

	*flags[dice_below(dice, sizeof(flags) / sizeof(*flags))] ^= true;
	model->rings_hold_records |= model->events_on;
	facts->trigger_waits |= model->events_on && !dice_below(dice, 8);
	if (!dice_below(dice, 40))
		wishes->ending = "duration";
	wishes->stopped |= wishes->ending && !dice_below(dice, 8);
}

static enum life_step model_step(struct model *model)
{
	struct life_wishes *wishes = &model->wishes;
	struct life_facts *facts = &model->facts;
	enum life_step step = state_machine_next(model->state, wishes, facts);

	if (state_machine_is_settled(model->state, wishes, facts)) {
		assert_int_equal(model->events_on, !wishes->paused && !wishes->ending && !facts->over_budget);
		assert_int_equal(facts->stream_ended, wishes->ending != NULL);
		assert_false(wishes->stopped && facts->events_open);
	}
	if (step != STEP_NONE && step != STEP_SNAPSHOT) {
		assert_int_equal(facts->stream_ended, step == STEP_CLOSE);
		assert_true(model->state != LIFE_SWITCHING || step == STEP_PASS ||
			    step == STEP_CONCLUDE_SWITCH);
	}
	if (step == STEP_SWITCH) {
		model->switch_to = state_machine_wants_events(wishes, facts);
		facts->pause_recorded = wishes->paused;
		facts->ending_recorded = wishes->ending != NULL;
		facts->enabled = facts->disabled = facts->saved = false;
	} else if (step == STEP_CONCLUDE_SWITCH) {
		assert_true(facts->switch_done);
		model->events_on = facts->enabled = model->switch_to;
		facts->disabled = !model->switch_to;
		facts->switch_done = false;
	} else if (step == STEP_END) {
		assert_false(model->events_on || model->rings_hold_records || facts->trigger_waits);
		assert_true(facts->saved && !facts->has_probes);
		facts->stream_ended = true;
	} else if (step == STEP_CHECK_PROBES) {
		facts->has_probes = !wishes->ending;
		facts->probes_due = false;
	}
	model->rings_hold_records &= step != STEP_DRAIN;
	wishes->pass &= step != STEP_PASS;
	wishes->attach &= step != STEP_ATTACH;
	facts->report_due &= step != STEP_REPORT;
	facts->trigger_waits &= step != STEP_TRIGGER;
	facts->events_open &= step != STEP_CLOSE;
	facts->snapshot_waits &= step != STEP_SNAPSHOT;
	facts->snapshot_turn = step != STEP_SNAPSHOT;
	model->state = state_machine_after(model->state, step, facts->ending_recorded);
	return step;
}

static void model_finish_jobs(struct model *model)
{
	model->facts.switch_done = model->state == LIFE_SWITCHING;
	model->facts.saved = true;
}

static void any_history_keeps_the_invariants_and_settles(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 5000; seed++) {
		struct model model = { LIFE_OPENED, .facts = { .disabled = true,
							       .events_open = true,
							       .has_probes = seed & 1 } };
		uint64_t dice = seed;
		int steps = 0;

		for (uint64_t left = dice_below(&dice, 200); left; left--) {
			if (dice_below(&dice, 2))
				model_disturb(&model, &dice);
			if (!dice_below(&dice, 3))
				model_finish_jobs(&model);
			model_step(&model);
		}
		do {
			model_finish_jobs(&model);
			assert_true(++steps < 20);
		} while (model_step(&model) != STEP_NONE);
		assert_true(state_machine_is_settled(model.state, &model.wishes, &model.facts));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_change_of_wish_or_budget_switches),
		cmocka_unit_test(only_passes_run_beside_a_switch),
		cmocka_unit_test(end_follows_losses_drain_triggers_and_saving),
		cmocka_unit_test(trigger_waits_for_its_window_and_the_probes),
		cmocka_unit_test(snapshots_take_turns_with_passes),
		cmocka_unit_test(any_history_keeps_the_invariants_and_settles),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
