#include "analyze/rule.h"

#include "durable/durable.h"
#include "proto/util/array.h"
#include "proto/util/text.h"

#include <json.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#define SERIES_DEFAULT 1000
#define SERIES_MAX 100000
#define IDLE_DEFAULT_NS (3600 * NS_PER_SECOND)
/* The recorder opens its events separately, so it stamps an event with a slightly different time than the
 * sample that fires a trigger has. */
#define TRIGGER_MARGIN_NS (10 * NS_PER_MS)

static int pair_find(struct rule *rule, const struct json_path *place, const struct rule_scope *world)
{
	const char *name = "";

	if (json_path_string(place, &name) < 0)
		return -1;
	for (size_t i = 0; i < world->pair_count; i++) {
		rule->pair = &world->pairs[i];
		if (!strcmp(name, rule->pair->name))
			return 0;
	}
	json_path_fail(place, "no pair is named \"%.200s\"; the spec has%s", name,
		       world->pair_count ? "" : " none");
	for (size_t i = 0; i < world->pair_count; i++)
		json_path_list_word(place, i, world->pairs[i].name);
	return -1;
}

static int subject_read(struct rule *rule, const struct json_path *place, const struct rule_scope *world,
			struct scope *scope)
{
	struct json_path event = json_path_member(place, "event"), pair = json_path_member(place, "pair");
	struct json_path where = json_path_member(place, "where");

	if (!event.json == !pair.json)
		return json_path_fail(place, "needs either \"event\" or \"pair\"");
	if (pair.json ? pair_find(rule, &pair, world) < 0
		      : event_set_init(&rule->events, world->events, place->error) < 0 ||
				event_set_read(&rule->events, &event) < 0)
		return -1;
	*scope = rule->pair ? rule->pair->scope : (struct scope){ &rule->events };
	return condition_read(scope, &where, &rule->where);
}

/* The name alone decides a metric's type in Prometheus, so sessions that share a name cannot disagree. */
static int metric_name_check(const struct metric *metric, const struct json_path *place)
{
	static const char *const reserved[] = { "perfstream_daemon_", "perfstream_session_" };
	static const char *const suffixes[] = { "_total", "_count", "_sum", "_bucket" };
	struct json_path name = json_path_member(place, "name");

	for (size_t i = 0; i < ARRAY_LENGTH(reserved); i++)
		if (!strncmp(metric->name, reserved[i], strlen(reserved[i])))
			return json_path_fail(&name, "names that begin with %s are the daemon's own",
					      reserved[i]);
	if (metric->kind != METRIC_HISTOGRAM && !text_ends_with(metric->name, "_total"))
		return json_path_fail(&name, "the name of a %s must end in _total, as in \"%s_total\"",
				      metric_kind_names[metric->kind], metric->name);
	for (size_t i = 0; metric->kind == METRIC_HISTOGRAM && i < ARRAY_LENGTH(suffixes); i++)
		if (text_ends_with(metric->name, suffixes[i]))
			return json_path_fail(&name, "the name of a histogram must not end in %s",
					      suffixes[i]);
	return 0;
}

static bool is_nearly_whole(double value)
{
	return fabs(value - round(value)) <= fabs(value) * 1e-15;
}

static int value_read(struct rule *rule, struct metric *metric, const struct json_path *place,
		      const struct scope *scope)
{
	struct json_path value = json_path_member(place, "value"), scale = json_path_member(place, "scale");
	const char *text = metric->kind == METRIC_COUNTER ? "1" : "duration";
	double factor = 1;

	if (metric->kind == METRIC_COUNTER && (value.json || scale.json))
		return json_path_fail(value.json ? &value : &scale,
				      "a counter counts events; to add values up, use a sum");
	if (metric->kind != METRIC_COUNTER && !value.json && !rule->pair)
		return json_path_fail(place, "needs a \"value\", such as \"fields.bytes\"");
	if (value_string(JSON_PATH_SOURCE(place), "value", &text) < 0 ||
	    operand_compile(scope, &value, text, &rule->value) < 0 ||
	    value_number(JSON_PATH_SOURCE(place), "scale", 1e-18, 1e18, &factor) < 0)
		return -1;
	if (rule->value.is_text)
		return json_path_fail(&value, "%s is text, and a %s needs a number", text,
				      metric_kind_names[metric->kind]);
	/* Dividing by 1e9 is exact where multiplying by 1e-9 is not, but 1 / 1e-9 is a little off 1e9. */
	metric->divisor = (rule->value.is_time ? 1e9 : 1) / factor;
	if (is_nearly_whole(metric->divisor))
		metric->divisor = round(metric->divisor);
	if (rule->value.is_time && !scale.json)
		metric->unit = "seconds";
	return 0;
}

static int bound_add(struct metric *metric, const struct json_path *place, double shown)
{
	/* Values are whole, so a bound is rounded down, but not for a mere error of binary fractions. */
	double exact = shown * metric->divisor;
	double bound = is_nearly_whole(exact) ? round(exact) : floor(exact);
	size_t index = metric->bucket_count++;

	if (fabs(bound) >= 0x1p63)
		return json_path_fail(place, "is beyond the range of 64-bit values");
	metric->bounds[index] = (int64_t)bound;
	metric_format_real(shown, metric->bound_texts[index]);
	if (index && (metric->bounds[index] <= metric->bounds[index - 1] ||
		      !strcmp(metric->bound_texts[index], metric->bound_texts[index - 1])))
		return json_path_fail(
			place, "must be above the bound before it, by at least one of the value's units");
	return 0;
}

/* 1, 2, 5, 10 and so on: from a microsecond to 100 seconds, or from 1 to a thousand million. */
static int bounds_default(struct metric *metric, const struct json_path *place, bool is_time)
{
	static const uint64_t steps[] = { 1, 2, 5 };
	uint64_t last = is_time ? 100 * NS_PER_SECOND : 1000000000;

	for (uint64_t decade = is_time ? 1000 : 1; decade <= last; decade *= 10)
		for (size_t i = 0; i < 3 && decade * steps[i] <= last; i++)
			if (bound_add(metric, place, (double)(decade * steps[i]) / metric->divisor) < 0)
				return -1;
	return 0;
}

static int buckets_read(struct metric *metric, const struct json_path *place, bool is_time)
{
	struct json_path buckets = json_path_member(place, "buckets");

	if (metric->kind != METRIC_HISTOGRAM)
		return buckets.json ? json_path_fail(&buckets, "only a histogram has buckets") : 0;
	if (value_array(JSON_PATH_SOURCE(place), "buckets", METRIC_BOUNDS_MAX, &buckets.json) < 0 ||
	    (!buckets.json && bounds_default(metric, &buckets, is_time) < 0))
		return -1;
	for (size_t i = 0; i < json_path_count(&buckets); i++) {
		struct json_path item = json_path_item(&buckets, i);
		double bound = json_object_get_double(item.json);
		uint64_t ns;

		if (is_time && json_object_is_type(item.json, json_type_string) &&
		    duration_parse(json_object_get_string(item.json), &ns) == 0)
			bound = (double)ns / metric->divisor;
		else if (!json_object_is_type(item.json, json_type_int) &&
			 !json_object_is_type(item.json, json_type_double))
			return json_path_fail(&item, "must be a number%s",
					      is_time ? ", or a time such as \"10ms\"" : "");
		if (bound_add(metric, &item, bound) < 0)
			return -1;
	}
	metric->bucket_count++;
	return 0;
}

static bool metrics_agree(const struct metric *one, const struct metric *other)
{
	if (one->kind != other->kind || one->divisor != other->divisor ||
	    one->labels.count != other->labels.count ||
	    memcmp(one->bounds, other->bounds, sizeof(one->bounds)) != 0)
		return false;
	for (size_t i = 0; i < one->labels.count; i++)
		if (strcmp(one->labels.names[i], other->labels.names[i]) != 0)
			return false;
	return true;
}

static int metric_share(struct rule *rule, const struct metric *wanted, const struct json_path *place,
			struct rule_scope *world)
{
	for (size_t i = 0; i < world->metric_count; i++) {
		struct metric *metric = &world->metrics[i];

		if (strcmp(metric->name, wanted->name) != 0)
			continue;
		if (!metrics_agree(metric, wanted))
			return json_path_fail(
				place,
				"an earlier metric is named %s too, with another kind, scale, buckets or list of labels",
				metric->name);
		metric->key_max = MAX(metric->key_max, wanted->key_max);
		metric->max_series = MAX(metric->max_series, wanted->max_series);
		metric->max_idle_ns = MAX(metric->max_idle_ns, wanted->max_idle_ns);
		rule->metric = metric;
		return 0;
	}
	rule->metric = &world->metrics[world->metric_count++];
	*rule->metric = *wanted;
	return 0;
}

/* Refuses a counter or a sum over a tracepoint that is sampled by period or frequency, because users would
 * read it as the total of all hits. Counting the samples of a clock is fine. */
static int total_check(const struct rule *rule, const struct metric *metric, const struct json_path *place)
{
	if (rule->pair || metric->kind == METRIC_HISTOGRAM || rule->value.source == OPERAND_PERIOD)
		return 0;
	for (size_t i = 0; i < rule->events.list->count; i++) {
		const struct traced_event *event = rule->events.list->events[i];

		if (rule->events.chosen[i] && event->plan && event_skips_hits(&event->attr))
			return json_path_fail(
				place,
				"%s needs every hit of %s, but a period or frequency skips some; a sum of \"period\" makes up for them",
				metric->name, event->name);
	}
	return 0;
}

int rule_read_metric(struct rule *rule, const struct json_path *place, struct rule_scope *world)
{
	static const char *const keys[] = { "name",   "kind",	    "event",	"pair",	   "where",
					    "labels", "value",	    "scale",	"buckets", "help",
					    "unit",   "max_series", "max_idle", NULL };
	struct json_path labels = json_path_member(place, "labels"), help = json_path_member(place, "help");
	struct json_path unit = json_path_member(place, "unit");
	const struct value_source *source = JSON_PATH_SOURCE(place);
	uint64_t max_series = SERIES_DEFAULT, max_idle_ns = IDLE_DEFAULT_NS;
	struct metric metric = { .help = "" };
	int kind = 0;
	struct scope scope;

	if (json_path_object(place, keys, 2) < 0 || json_path_name(place, false, &metric.name) < 0 ||
	    value_choice(source, "kind", metric_kind_names, &kind) < 0)
		return -1;
	metric.kind = (enum metric_kind)kind;
	if (metric_name_check(&metric, place) < 0 || subject_read(rule, place, world, &scope) < 0 ||
	    labels_read(&scope, &labels, &rule->labels) < 0 || value_read(rule, &metric, place, &scope) < 0 ||
	    total_check(rule, &metric, place) < 0 || buckets_read(&metric, place, rule->value.is_time) < 0 ||
	    value_string(source, "help", &metric.help) < 0 ||
	    value_string(source, "unit", &metric.unit) < 0 ||
	    (unit.json && json_path_check_name(&unit, metric.unit, true) < 0) ||
	    value_unsigned(source, "max_series", 1, SERIES_MAX, &max_series) < 0 ||
	    value_duration(source, "max_idle", NS_PER_MS, SPAN_MAX_NS, &max_idle_ns) < 0)
		return -1;
	if (strlen(metric.help) > METRIC_HELP_MAX)
		return json_path_fail(&help, "is longer than %d bytes", METRIC_HELP_MAX);
	metric.labels = rule->labels.names;
	metric.key_max = rule->labels.key_max;
	metric.max_series = metric.labels.count ? (uint32_t)max_series : 1;
	metric.max_idle_ns = metric.labels.count ? max_idle_ns : 0;
	rule->labels.gathers_units = true;
	return metric_share(rule, &metric, place, world);
}

int rule_read_trigger(struct rule *rule, const struct json_path *place, const struct rule_scope *world)
{
	static const char *const keys[] = { "name",   "event", "pair",	   "where", "over",
					    "before", "after", "cooldown", NULL };
	struct json_path over = json_path_member(place, "over");
	const struct value_source *source = JSON_PATH_SOURCE(place);
	struct trigger *trigger = &rule->trigger;
	struct scope scope;

	*trigger = (struct trigger){
		.before_ns = NS_PER_SECOND,
		.after_ns = NS_PER_SECOND / 10,
		.cooldown_ns = 60 * NS_PER_SECOND,
	};
	if (json_path_object(place, keys, 1) < 0 || json_path_name(place, true, &trigger->name) < 0 ||
	    subject_read(rule, place, world, &scope) < 0 ||
	    value_duration(source, "over", 0, SPAN_MAX_NS, &trigger->over_ns) < 0 ||
	    value_duration(source, "before", 0, SPAN_MAX_NS, &trigger->before_ns) < 0 ||
	    value_duration(source, "after", 0, 60 * NS_PER_SECOND, &trigger->after_ns) < 0 ||
	    value_duration(source, "cooldown", 0, SPAN_MAX_NS, &trigger->cooldown_ns) < 0)
		return -1;
	if (over.json && !rule->pair)
		return json_path_fail(&over, "only the spans of a \"pair\" have a length");
	return 0;
}

void rule_release(struct rule *rule)
{
	event_set_release(&rule->events);
	condition_free(rule->where);
	labels_release(&rule->labels);
	operand_release(&rule->value);
}

/* The time before is counted from a span's start, so that the snapshot holds the whole span. */
static void trigger_offer(const struct trigger *trigger, const struct facts *facts,
			  const struct analysis_wiring *wiring)
{
	uint64_t ts = facts->end->time, length = facts->start ? ts - facts->start->time : 0;
	struct trigger_hit hit = { trigger->name, ts,
				   MIN(MAX(trigger->before_ns, TRIGGER_MARGIN_NS) + length, ts),
				   MAX(trigger->after_ns, TRIGGER_MARGIN_NS) };

	if (length < trigger->over_ns || ts < *trigger->quiet_until)
		return;
	durable_touch(wiring->durable, trigger->quiet_until, sizeof(*trigger->quiet_until));
	*trigger->quiet_until = ts + MAX(trigger->cooldown_ns, trigger->after_ns);
	wiring->triggered(wiring->context, &hit);
}

static __attribute__((noinline)) uint32_t series_by_text(const struct rule *rule, const struct facts *facts)
{
	char key[LABELS_KEY_MAX];

	return metric_find(rule->metric, key, labels_key(&rule->labels, facts, key));
}

uint32_t rule_find_series(struct rule *rule, const struct facts *facts)
{
	uint64_t print = rule->metric->generation;
	size_t slot;

	for (size_t i = 0; i < rule->labels.names.count; i++)
		if (!operand_fingerprint(&rule->labels.values[i], facts, &print))
			return series_by_text(rule, facts);
	slot = print % RULE_RECENT_SLOTS;
	if (rule->recent[slot].print != print) {
		rule->recent[slot].series = series_by_text(rule, facts);
		rule->recent[slot].print = print;
	}
	return rule->recent[slot].series;
}

void rule_apply(struct rule *rule, const struct facts *facts, const struct analysis_wiring *wiring)
{
	__int128_t value;

	if (!condition_holds(rule->where, facts))
		return;
	if (!rule->metric) {
		trigger_offer(&rule->trigger, facts, wiring);
		return;
	}
	/* To Prometheus a sum is a counter, and a counter that falls has been reset. */
	if (!operand_number(&rule->value, facts, &value) || (value < 0 && rule->metric->kind == METRIC_SUM))
		return;
	if (rule->value.guarded && operand_is_withheld(&rule->value, facts))
		return;
	metric_add(rule->metric, rule_find_series(rule, facts), value);
}
