/* Event names and the attrs they become. The expected numbers follow from linux/perf_event.h and the formats.
 */
#include "catalog/attrs.h"
#include "catalog/kernel_filter.h"
#include "decode/syscall/calls.h"
#include "proto/spec.h"
#include "tests/support/made_up_host.h"

#include <json.h>
#include <linux/hw_breakpoint.h>

#include <setjmp.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <cmocka.h>

#define assert_says(text)                                                                                    \
	do {                                                                                                 \
		if (!strstr(error.message, text))                                                            \
			fail_msg("\"%s\" lacks \"%s\"", error.message, text);                                \
	} while (0)

static struct event_def *defs;
static size_t count;
static struct error error;
static struct sampling sampling;

static int resolve_spec(const struct spec *spec)
{
	free(defs);
	defs = NULL;
	count = 0;
	error.message[0] = '\0';
	return catalog_resolve(spec, 9, &defs, &count, &error);
}

static int try_resolve(const char *names)
{
	return resolve_spec(&(struct spec){ .events = &(struct spec_event){ names }, .event_count = 1 });
}

static struct perf_event_attr *resolve(const char *names)
{
	if (try_resolve(names) < 0)
		fail_msg("%s: %s", names, error.message);
	return &defs[0].attr;
}

static const char *names_of(const char *names)
{
	static char joined[4096];
	size_t size = 0;

	resolve(names);
	for (size_t i = 0; i < count; i++)
		size += (size_t)snprintf(joined + size, sizeof(joined) - size, "%s%s", i ? " " : "",
					 defs[i].name);
	return joined;
}

static void names_have_the_kernels_numbers(void **state)
{
	static const struct {
		const char *name;
		uint32_t type;
		uint64_t config;
	} cases[] = {
		{ "cpu-clock", 1, 0 },
		{ "cs", 1, 3 },
		{ "major-faults", 1, 6 },
		{ "sched:sched_switch", 2, 301 },
		{ "cpu_core/branch-misses/", 0, 0x400000005 },
		{ "cpu_atom/L1-dcache-load-misses/", 3, 0xa00010000 },
		{ "cpu_atom/dTLB-stores/", 3, 0xa00000103 },
		{ "cpu_atom/LLC-prefetch-misses/", 3, 0xa00010202 },
		{ "cpu_atom/branch-loads/", 3, 0xa00000005 },
		{ "cpu_atom/r1a8/", 10, 0x1a8 },
		{ "cpu_core/event=0x3c,umask=1,edge/", 4, 0x4013c },
		{ "cpu_core/event=0x1c2/", 4, 0x1000000c2 },
		{ "cpu_core/ event = 010 /", 4, 10 },
		{ "cpu_core/per-core,umask=2/", 4, 0x211 },
		{ "mem-loads", 4, 0x1cd },
		{ "intel_pt//", 8, 0x300e601 },
		{ "intel_pt/cyc,tsc=0,psb_period=1/u", 8, 0x100e203 },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_int_equal(resolve(cases[i].name)->config, cases[i].config);
		assert_int_equal(defs[0].attr.type, cases[i].type);
		assert_int_equal(count, 1);
	}
	assert_int_equal(defs[0].kind, EVENT_AUX);
	assert_int_equal(resolve("cpu_core/ldlat=30,mem-loads/")->config1, 30);
}

static void lists_and_globs_give_each_event_once(void **state)
{
	(void)state;
	assert_string_equal(names_of("sched:sched_wakeup, sched:*,cs\r\n"),
			    "sched:sched_wakeup sched:sched_switch cs");
	assert_string_equal(names_of("*:*"), "sched:sched_switch sched:sched_wakeup syscalls:sys_enter_read");
	assert_string_equal(names_of("*:*switch:k,cs:u,cs/period=5/u,cs/name='mine'/"),
			    "sched:sched_switch:k cs:u cs/period=5/u mine");
	assert_string_equal(names_of("imc/config=1/"), "uncore_imc_0/config=1/ uncore_imc_1/config=1/");
}

static void an_exclamation_mark_leaves_events_out_wherever_it_stands(void **state)
{
	struct spec_event apart[] = { { "!*wakeup" }, { "sched:*", "prev_pid == 1" } };

	(void)state;
	assert_string_equal(names_of("*:*, !sched:*"), "syscalls:sys_enter_read");
	assert_string_equal(names_of("!sched:sched_switch,sched:*:k,cs"), "sched:sched_wakeup:k cs");
	assert_string_equal(names_of("{cycles,instructions}:u,!cpu_atom/*,cs"),
			    "cpu_core/cycles/u cpu_core/instructions/u cs");
	assert_int_equal(defs[1].leader, 0);
	assert_string_equal(names_of("{!*switch,sched:*,cs},mem:0x10,!mem:*"), "sched:sched_wakeup cs");
	assert_int_equal(resolve_spec(&(struct spec){ .events = apart, .event_count = 2 }), 0);
	assert_int_equal(count, 1);
	assert_string_equal(defs[0].name, "sched:sched_switch");

	apart[0].filter = "prev_pid == 2";
	assert_int_equal(resolve_spec(&(struct spec){ .events = apart, .event_count = 2 }), -1);
	assert_says("takes no filter");
}

static void a_glob_that_is_too_long_to_list_is_refused(void **state)
{
	struct json_object *result;
	char glob[600] = "";

	(void)state;
	memset(glob, '*', sizeof(glob) - 2);
	glob[sizeof(glob) - 2] = '@';
	assert_int_equal(catalog_list(glob, &result, &error), -1);
	assert_says("longer than 511 bytes");
}

static void root_is_never_told_to_be_root(void **state)
{
	static const int codes[] = { -EACCES, -EPERM, -ENODEV };

	(void)state;
	for (int root = 0; root < 2; root++) {
		host.keeper_is_root = root;
		for (size_t i = 0; i < sizeof(codes) / sizeof(codes[0]); i++) {
			host.tracefs_error = codes[i];
			assert_int_equal(try_resolve("sched:sched_switch"), -1);
			assert_int_equal(!strstr(error.message, "root"), root);
		}
		host.tracefs_error = 0;
		host.probe_error = -EPERM;
		assert_int_equal(try_resolve("uprobe:" HOST_PROGRAM ":cpu_set_parse"), -1);
		assert_int_equal(!strstr(error.message, "root"), root);
		resolve("cs");
		catalog_explain_open(&defs[0], -EACCES, &error);
		assert_says(root ? "CAP_SYS_ADMIN" : "as root");
		assert_int_equal(!strstr(error.message, "as root"), root);
	}
}

static void a_hybrid_processor_gets_a_group_for_each_kind_of_core(void **state)
{
	(void)state;
	assert_string_equal(
		names_of("cs,{cycles,instructions}:uD"),
		"cs cpu_atom/cycles/uD cpu_core/cycles/uD cpu_atom/instructions/uD cpu_core/instructions/uD");
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(defs[i].leader, i < 3 ? -1 : (int)i - 2);
		assert_int_equal(defs[i].attr.pinned, i == 1 || i == 2);
		assert_int_equal(cpu_set_next(&defs[i].cpus, -1), !i ? -1 : i % 2 ? 4 : 0);
	}
	assert_int_equal(defs[3].attr.config, 0xa00000001);
	assert_string_equal(names_of("cycles/freq=99/"), "cpu_atom/cycles,freq=99/ cpu_core/cycles,freq=99/");
}

static void uncore_pmus_get_a_group_each(void **state)
{
	(void)state;
	host_put(HOST_PMUS "uncore_imc_0/cpumask", "0");
	host_put(HOST_PMUS "uncore_imc_1/cpumask", "0");
	resolve("{imc/config=1/,imc/config=2/}");
	assert_int_equal(count, 4);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(defs[i].leader, i < 2 ? -1 : (int)i - 2);
}

static void an_ordinary_processor_keeps_the_plain_names(void **state)
{
	(void)state;
	host_remove(HOST_PMUS "cpu_atom");
	host_remove(HOST_PMUS "cpu_core");
	assert_string_equal(names_of("cycles:pp,r1a8"), "cycles:pp r1a8");
	assert_true(defs[0].attr.type == 0 && defs[0].attr.config == 0 && defs[0].attr.precise_ip == 2);
	assert_true(defs[1].attr.type == 4 && defs[1].attr.config == 0x1a8 && !defs[1].has_cpus);
	catalog_explain_open(&defs[0], -ENOENT, &error);
	assert_says("no hardware counters");
}

static void modifiers_choose_what_is_counted(void **state)
{
	const struct perf_event_attr *attr = resolve("cs:u");

	(void)state;
	assert_true(!attr->exclude_user && attr->exclude_kernel && attr->exclude_hv && defs[0].chose_mode);
	attr = resolve("{cs:u}:k");
	assert_true(!attr->exclude_user && !attr->exclude_kernel && attr->exclude_hv);
	attr = resolve("mem-loads:GIP");
	assert_true(attr->exclude_host && !attr->exclude_guest && attr->exclude_idle &&
		    attr->precise_ip == 3);
	assert_false(defs[0].chose_mode);
}

static void an_uncore_event_has_its_cpus_scale_and_unit(void **state)
{
	(void)state;
	assert_string_equal(names_of("energy-pkg"), "power/energy-pkg/");
	assert_true(defs[0].cpu_wide && cpu_set_count(&defs[0].cpus) == 1 && !defs[0].attr.exclude_guest);
	assert_true(defs[0].scale * 4294967296.0 == 1);
	assert_string_equal(defs[0].unit, "Joules");
}

static void a_breakpoint_has_an_address_a_length_and_an_access(void **state)
{
	const struct perf_event_attr *attr = resolve("mem:0x1000/8:w:u,mem:4098");

	(void)state;
	assert_true(attr->bp_addr == 0x1000 && attr->bp_len == 8 && attr->bp_type == HW_BREAKPOINT_W);
	assert_true(attr->exclude_kernel);
	attr = &defs[1].attr;
	assert_true(attr->bp_addr == 4098 && attr->bp_len == 2 && attr->bp_type == HW_BREAKPOINT_RW);
}

static void a_uprobe_lands_on_its_functions_code(void **state)
{
	int fd = keeper_open_elf(HOST_PROGRAM);
	unsigned char code[16];

	(void)state;
	assert_string_equal(names_of("uprobe:" HOST_PROGRAM ":cpu_set_parse,cs"),
			    "uprobe:" HOST_PROGRAM ":cpu_set_parse cs");
	assert_true(!host.probe_on_return && defs[0].kind == EVENT_PROBE && defs[0].attr.config == 900);
	assert_int_equal(pread(fd, code, sizeof(code), (off_t)host.probe_offset), sizeof(code));
	assert_memory_equal(code, (const void *)cpu_set_parse, sizeof(code));
	close(fd);
}

static void bad_names_say_what_is_wrong(void **state)
{
	static const char *const cases[][2] = {
		{ "sched:sched_swich", "did you mean \"sched:sched_switch\"?" },
		{ "sched_switch", "did you mean \"sched:sched_switch\"?" },
		{ "sched", "did you mean \"sched:*\"?" },
		{ "cpu-clok", "did you mean \"cpu-clock\"?" },
		{ "nosuch:*", "no event matches \"nosuch:*\"" },
		{ "sched:..", "no event" },
		{ "sched:enable", "no event" },
		{ "iTLB-stores", "no event" },
		{ "sched:*,!sched_switch", "\"!sched_switch\" matches none" },
		{ "sched:*,!", "matches none" },
		{ "sched:*,!*", "leave out all" },
		{ "cs,,cs", "empty" },
		{ "cs:q", "no list of modifiers" },
		{ "cs:pppp", "too much precision" },
		{ "cs/period=0/", "takes a number from 1" },
		{ "cs/perod=3/", "did you mean \"period\"?" },
		{ "cs/period=3", "closing slash" },
		{ "sched:sched_switch/config=600/", "no term \"config\"" },
		{ "cs/name=x/,faults/name=x/", "two different events" },
		{ "{cs,faults", "closing brace" },
		{ "cs}", "opening brace" },
		{ "{cs,{faults}}", "another group" },
		{ "intel_pt", "did you mean \"intel_pt//u\"?" },
		{ "arm_spe_0//", "has no PMU \"arm_spe_0\"" },
		{ "cpu_core/umask=256/", "8 bits" },
		{ "cpu_core/evnt=1/", "did you mean \"event\"?" },
		{ "cpu_core/per-core/", "needs a parameter" },
		{ "cpu_core/future=1/", "config9" },
		{ "power/energy-pkg.unit/", "has no event or term" },
		{ "mem:foo", "no breakpoint" },
		{ "mem:0x10:wx", "either code or data" },
		{ "kprobe:do_sys_open", "CONFIG_KPROBE_EVENTS" },
		{ "uprobe:bin/bash:main", "absolute path" },
		{ "uprobe:bash:main", "no file of that name" },
		{ "uprobe:/missing:main", "No such file" },
		{ "uprobe:" HOST_PROGRAM ":cpu_set_pars", "did you mean \"cpu_set_parse\"?" },
		{ "uprobe:" HOST_PROGRAM ":0xffffffffff", "not in the code" },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		try_resolve(cases[i][0]);
		assert_says(cases[i][1]);
		assert_null(defs);
	}
	host.tracefs_error = -EACCES;
	assert_int_equal(try_resolve("sched:sched_switch"), -1);
	assert_int_equal(error.code, ERROR_DENIED);
}

static void no_filter_is_dropped_silently(void **state)
{
	struct spec_event twice[] = { { "sched:*" }, { "sched:sched_switch", "prev_pid == 1" } };

	(void)state;
	resolve_spec(&(struct spec){ .events = twice, .event_count = 2 });
	assert_says("different filters");
	resolve_spec(&(struct spec){ .events = &(struct spec_event){ "sched:*,cs", "cpu == 1" },
				     .event_count = 1 });
	assert_says("\"cs\" has no fields");
}

static void a_bad_filter_is_explained(void **state)
{
	static const char *const cases[][2] = {
		{ "prev_comm == \"a && b\" && (prev_pdi > 1)", "did you mean \"prev_pid\"?" },
		{ "cpu == 1 || zzz == 2", "it has common_pid, comm, prev_comm, prev_pid" },
		{ "prev_pid = 1", "\"==\"" },
		{ "prev_pid == \"1\"", "holds a number" },
		{ "prev_pid == INIT", "have no names" },
		{ "prev_comm ~ \"a", "not closed" },
		{ "((", "a value is missing" },
	};
	struct traced_event *event;
	char filter[KERNEL_FILTER_MAX];

	(void)state;
	resolve("sched:sched_switch");
	assert_int_equal(catalog_load(&defs[0], 0, &event, &error), 0);
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_int_equal(kernel_filter_translate(event, cases[i][0], filter, &error), -1);
		assert_says(cases[i][1]);
	}
	event_destroy(event);
}

static void every_listed_name_resolves(void **state)
{
	struct json_object *result, *events;

	(void)state;
	host_remove(HOST_PMUS "cpu_core/events/per-core");
	assert_int_equal(catalog_list(NULL, &result, &error), 0);
	events = json_object_object_get(result, "events");
	assert_int_equal(json_object_array_length(events), 12 + 10 + 32 + 3 + 3 + call_count);
	for (size_t i = 0; i < json_object_array_length(events); i++)
		resolve(json_object_get_string(
			json_object_object_get(json_object_array_get_idx(events, i), "name")));
	json_object_put(result);
}

static struct perf_event_attr *configure(const char *names, const struct spec *spec)
{
	resolve(names);
	return sampling_configure(spec, defs, count, &sampling, &error) < 0 ? NULL : &defs[0].attr;
}

#define LIVE (SAMPLING_BASE | PERF_SAMPLE_CGROUP)
#define WORDS(...)                                                                                           \
	{                                                                                                    \
		(const char *[]){ __VA_ARGS__ }, sizeof((const char *[]){ __VA_ARGS__ }) / sizeof(char *)    \
	}

static void the_period_field_is_there_for_every_hit_and_not_for_every_nth(void **state)
{
	(void)state;
	assert_int_equal(configure("sched:sched_switch", &(struct spec){ 0 })->sample_type,
			 LIVE | PERF_SAMPLE_RAW | PERF_SAMPLE_PERIOD);
	assert_true(defs[0].attr.sample_period == 1 && !defs[0].attr.freq);
	assert_int_equal(
		configure("sched:sched_switch", &(struct spec){ .period = 7, .sample = WORDS("period") })
			->sample_type,
		LIVE | PERF_SAMPLE_RAW);
	assert_true(configure("cpu-clock,cs/period=1/", &(struct spec){ .frequency = 99 })->freq);
	assert_true(defs[0].attr.sample_freq == 99 && !defs[1].attr.freq && defs[1].attr.sample_period == 1);
}

static const char *release = "7.3.0";

int uname(struct utsname *name)
{
	int result = (int)syscall(SYS_uname, name);

	snprintf(name->release, sizeof(name->release), "%s", release);
	return result;
}

static void the_side_band_asks_for_nothing_that_corrupts_the_records_of_others(void **state)
{
	const struct spec profile = { .call_graph = SPEC_CALL_GRAPH_FP, .records = WORDS("all") };
	const char *const releases[] = { "5.10.0", "6.1.0-50-amd64", "6.12.9", "7.2.1",
					 "7.3.0",  "7.10.0",	     "10.0" };
	const struct perf_event_attr *side_band = &sampling.side_band;

	(void)state;
	for (size_t i = 0; i < sizeof(releases) / sizeof(*releases); i++) {
		release = releases[i];
		configure("cs:u", &profile);
		assert_true(side_band->mmap2 && !side_band->build_id);
		assert_int_equal(side_band->ksymbol + side_band->bpf_event + side_band->text_poke,
				 i < 4 ? 0 : 3);
	}
}

static void the_side_band_asks_only_for_what_it_may(void **state)
{
	const struct perf_event_attr *side_band = &sampling.side_band;

	(void)state;
	configure("cs:u", &(struct spec){ 0 });
	assert_true(side_band->exclude_kernel && side_band->comm && side_band->task && !side_band->mmap2);
	configure("cs:u", &(struct spec){ .call_graph = SPEC_CALL_GRAPH_DWARF, .records = WORDS("all") });
	assert_true(side_band->mmap2 && side_band->context_switch && !side_band->build_id &&
		    !side_band->namespaces);
	assert_true(defs[0].attr.exclude_callchain_user && defs[0].attr.sample_stack_user == 8192);
	configure("cs:u", &(struct spec){ .records = WORDS("namespaces") });
	assert_true(side_band->namespaces);
}

static void a_group_can_sample_by_its_leader_or_share_a_trace(void **state)
{
	(void)state;
	assert_true(configure("{cpu-clock,faults}:S", &(struct spec){ 0 })->read_format & PERF_FORMAT_GROUP);
	assert_int_equal(defs[1].attr.sample_period, 0);
	assert_false(configure("{intel_pt//,mem-loads}", &(struct spec){ 0 })->use_clockid);
	assert_false(defs[1].attr.use_clockid);
}

static void bad_words_say_what_is_wrong(void **state)
{
	(void)state;
	assert_null(configure("cs", &(struct spec){ .sample = WORDS("regs-user") }));
	assert_says("did you mean \"regs_user\"?");
	assert_null(configure("cs", &(struct spec){ .sample = WORDS("branch_stack") }));
	assert_says("needs a hardware event");
	assert_null(configure("cs", &(struct spec){ .records = WORDS("frok") }));
	assert_says("did you mean \"fork\"?");
}

static int set_up(void **state)
{
	(void)state;
	host_make();
	host_add_events();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	host_remove("");
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(names_have_the_kernels_numbers),
		TEST(lists_and_globs_give_each_event_once),
		TEST(an_exclamation_mark_leaves_events_out_wherever_it_stands),
		TEST(a_glob_that_is_too_long_to_list_is_refused),
		TEST(root_is_never_told_to_be_root),
		TEST(a_hybrid_processor_gets_a_group_for_each_kind_of_core),
		TEST(uncore_pmus_get_a_group_each),
		TEST(an_ordinary_processor_keeps_the_plain_names),
		TEST(modifiers_choose_what_is_counted),
		TEST(an_uncore_event_has_its_cpus_scale_and_unit),
		TEST(a_breakpoint_has_an_address_a_length_and_an_access),
		TEST(a_uprobe_lands_on_its_functions_code),
		TEST(bad_names_say_what_is_wrong),
		TEST(no_filter_is_dropped_silently),
		TEST(a_bad_filter_is_explained),
		TEST(every_listed_name_resolves),
		TEST(the_period_field_is_there_for_every_hit_and_not_for_every_nth),
		TEST(the_side_band_asks_only_for_what_it_may),
		TEST(the_side_band_asks_for_nothing_that_corrupts_the_records_of_others),
		TEST(a_group_can_sample_by_its_leader_or_share_a_trace),
		TEST(bad_words_say_what_is_wrong),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
