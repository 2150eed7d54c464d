#include "catalog/attrs.h"

#include "base/kernel_version.h"
#include "catalog/call_graph.h"
#include "proto/util/array.h"
#include "decode/record.h"
#include "host/keeper_client.h"
#include "proto/spec.h"
#include "proto/util/suggest.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

/* In nanoseconds. Given a shorter period, a clock event still waits this long, but reports the shorter
 * one. */
#define CLOCK_PERIOD_MIN 10000
#define DEFAULT_FREQUENCY 999 /* not in step with any timer */
#define RAW_SYSCALLS "raw_syscalls/"
#define RECORD(type) (1ULL << PERF_RECORD_##type)

#ifdef __aarch64__
#define REGISTERS_ALL ((1ULL << 33) - 1)
#else
#define REGISTERS_ALL 0xff0fffULL /* a 64-bit kernel refuses ds, es, fs and gs */
#endif

enum feature {
	FEATURE_LOST,
	FEATURE_CGROUP,
	FEATURE_NAMESPACES, /* takes CAP_PERFMON */
	FEATURE_COUNT,
};

/* Tests for a feature by opening a dummy event, since vendors backport features to older versions. Only
 * success and EINVAL are remembered: another error may be temporary. */
static bool kernel_has(enum feature feature)
{
	static _Atomic int answers[FEATURE_COUNT];
	struct keeper_event event = {
		.session = SAMPLING_PROBE_SESSION,
		.attr = { .type = PERF_TYPE_SOFTWARE,
			  .size = sizeof(event.attr),
			  .config = PERF_COUNT_SW_DUMMY,
			  .disabled = 1,
			  .exclude_kernel = 1,
			  .exclude_hv = 1,
			  .read_format = feature == FEATURE_LOST ? PERF_FORMAT_LOST : 0,
			  .sample_type = feature == FEATURE_CGROUP ? PERF_SAMPLE_CGROUP : 0,
			  .namespaces = feature == FEATURE_NAMESPACES },
		.pid = KEEPER_PID_SELF,
		.cpu = -1,
		.cgroup_fd = -1,
	};
	struct keeper_item item;
	enum keeper_step step;
	int code;

	if (answers[feature])
		return answers[feature] > 0;
	code = keeper_open_event(&event, &item, &step);
	if (code == -EINVAL)
		answers[feature] = -1;
	if (code < 0)
		return false;
	close(item.fd);
	keeper_release(item.session, item.handle);
	answers[feature] = 1;
	return true;
}

static const struct {
	const char *word;
	uint64_t bit;
} sample_words[] = {
	{ "ip", PERF_SAMPLE_IP },
	{ "tid", PERF_SAMPLE_TID },
	{ "time", PERF_SAMPLE_TIME },
	{ "addr", PERF_SAMPLE_ADDR },
	{ "read", PERF_SAMPLE_READ },
	{ "callchain", PERF_SAMPLE_CALLCHAIN },
	{ "id", PERF_SAMPLE_ID },
	{ "cpu", PERF_SAMPLE_CPU },
	{ "period", PERF_SAMPLE_PERIOD },
	{ "stream_id", PERF_SAMPLE_STREAM_ID },
	{ "raw", PERF_SAMPLE_RAW },
	{ "branch_stack", PERF_SAMPLE_BRANCH_STACK },
	{ "regs_user", PERF_SAMPLE_REGS_USER },
	{ "stack_user", PERF_SAMPLE_STACK_USER },
	{ "weight", PERF_SAMPLE_WEIGHT },
	{ "data_src", PERF_SAMPLE_DATA_SRC },
	{ "identifier", PERF_SAMPLE_IDENTIFIER },
	{ "transaction", PERF_SAMPLE_TRANSACTION },
	{ "regs_intr", PERF_SAMPLE_REGS_INTR },
	{ "phys_addr", PERF_SAMPLE_PHYS_ADDR },
	{ "aux", PERF_SAMPLE_AUX },
	{ "cgroup", PERF_SAMPLE_CGROUP },
	{ "data_page_size", PERF_SAMPLE_DATA_PAGE_SIZE },
	{ "code_page_size", PERF_SAMPLE_CODE_PAGE_SIZE },
	{ "weight_struct", PERF_SAMPLE_WEIGHT_STRUCT },
};

static int word_explain(const char *what, const struct suggestion *suggestion, const char *examples,
			struct error *error)
{
	if (suggestion->best[0])
		return error_set(error, ERROR_PARAMS, "no %s \"%s\"; did you mean \"%s\"?", what,
				 suggestion->typed, suggestion->best);
	return error_set(error, ERROR_PARAMS, "no %s \"%s\"; some are %s", what, suggestion->typed, examples);
}

static int fields_parse(const struct spec_words *words, uint64_t *fields, struct error *error)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < words->count; i++) {
		struct suggestion suggestion = { .typed = words->words[i] };
		uint64_t bit = 0;

		for (size_t j = 0; j < ARRAY_LENGTH(sample_words); j++) {
			suggestion_offer(&suggestion, sample_words[j].word);
			if (!strcasecmp(sample_words[j].word, words->words[i]))
				bit = sample_words[j].bit;
		}
		if (!bit)
			return word_explain("sample field", &suggestion,
					    "ip, addr, period, regs_user and weight", error);
		bits |= bit;
	}
	*fields = bits;
	return 0;
}

int sampling_parse_records(const struct spec_words *words, uint64_t *records, struct error *error)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < words->count; i++) {
		struct suggestion suggestion = { .typed = words->words[i] };
		uint64_t named = record_types_named(words->words[i]);

		bits |= named;
		if (named)
			continue;
		for (uint32_t type = 0; type < 64; type++)
			if (record_type_name(type))
				suggestion_offer(&suggestion, record_type_name(type));
		return word_explain("record type", &suggestion, "mmap, comm, fork, exit, switch and all",
				    error);
	}
	*records = bits;
	return 0;
}

static bool is_software(const struct event_def *def, uint64_t config)
{
	return def->attr.type == PERF_TYPE_SOFTWARE && def->attr.config == config;
}

static bool is_fault(const struct event_def *def)
{
	return is_software(def, PERF_COUNT_SW_PAGE_FAULTS) ||
	       is_software(def, PERF_COUNT_SW_PAGE_FAULTS_MIN) ||
	       is_software(def, PERF_COUNT_SW_PAGE_FAULTS_MAJ) ||
	       is_software(def, PERF_COUNT_SW_ALIGNMENT_FAULTS) ||
	       is_software(def, PERF_COUNT_SW_EMULATION_FAULTS);
}

static bool is_hardware(const struct event_def *def)
{
	return def->kind == EVENT_HARDWARE || def->kind == EVENT_PMU;
}

static bool is_clock(const struct event_def *def)
{
	return is_software(def, PERF_COUNT_SW_CPU_CLOCK) || is_software(def, PERF_COUNT_SW_TASK_CLOCK);
}

/* A clock or a hardware counter is sampled at a rate. Any other event reports each hit. */
static bool is_continuous(const struct event_def *def)
{
	return is_hardware(def) || is_clock(def);
}

/* With PERF_SAMPLE_PERIOD the kernel samples every hit and ignores sample_period. Without it, an event that
 * adds more than one per hit, such as sched_stat_runtime, would overflow again and again. */
static void rate_configure(const struct spec *spec, struct event_def *def)
{
	struct perf_event_attr *attr = &def->attr;

	/* The rate of a profile is not meant for the tracepoints of the recipes beside it. */
	if (!attr->sample_period && spec->is_combined && !is_continuous(def))
		attr->sample_period = 1;
	if (!attr->sample_period) {
		attr->freq = !spec->period && (spec->frequency || is_continuous(def));
		if (attr->freq)
			attr->sample_freq = spec->frequency ? spec->frequency : DEFAULT_FREQUENCY;
		else
			attr->sample_period = MAX(spec->period, 1);
	}
	if (attr->freq || attr->sample_period == 1 || is_continuous(def))
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	else
		attr->sample_type &= ~(uint64_t)PERF_SAMPLE_PERIOD;
}

/* The fields without which the event's samples would say little. */
static uint64_t fields_default(const struct event_def *def)
{
	if (def->tracepoint[0] || is_software(def, PERF_COUNT_SW_BPF_OUTPUT))
		return PERF_SAMPLE_RAW;
	if (is_fault(def) || def->kind == EVENT_BREAKPOINT)
		return PERF_SAMPLE_IP | PERF_SAMPLE_ADDR;
	return is_continuous(def) ? PERF_SAMPLE_IP : 0;
}

static void fields_configure(const struct spec *spec, struct event_def *def, uint64_t asked)
{
	struct perf_event_attr *attr = &def->attr;

	if (!is_hardware(def))
		asked &= ~(uint64_t)PERF_SAMPLE_BRANCH_STACK;
	attr->sample_type |=
		asked | fields_default(def) | (kernel_has(FEATURE_CGROUP) ? PERF_SAMPLE_CGROUP : 0);
	call_graph_configure(spec, def);
	if (attr->sample_type & PERF_SAMPLE_REGS_USER)
		attr->sample_regs_user = REGISTERS_ALL;
	/* raw_syscalls events do not say whether the task is 32-bit, which changes what a call's number
	 * means. Sampling any one user register adds the ABI, which does. */
	if (!attr->sample_regs_user && !strncmp(def->tracepoint, RAW_SYSCALLS, strlen(RAW_SYSCALLS))) {
		attr->sample_type |= PERF_SAMPLE_REGS_USER;
		attr->sample_regs_user = 1;
	}
	if (attr->sample_type & PERF_SAMPLE_REGS_INTR)
		attr->sample_regs_intr = REGISTERS_ALL;
	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
		attr->branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
	if (attr->sample_type & PERF_SAMPLE_READ)
		attr->read_format |=
			PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
}

static void ring_configure(struct perf_event_attr *attr, bool monotonic)
{
	attr->sample_type |= SAMPLING_BASE;
	attr->sample_id_all = 1;
	attr->use_clockid = monotonic;
	attr->clockid = monotonic ? CLOCK_MONOTONIC : 0;
	if (kernel_has(FEATURE_LOST))
		attr->read_format |= PERF_FORMAT_LOST;
}

static void event_configure(const struct spec *spec, struct event_def *defs, struct event_def *def,
			    uint64_t asked)
{
	struct event_def *leader = def->leader >= 0 ? &defs[def->leader] : NULL;
	struct perf_event_attr *attr = &def->attr;

	/* With a clock id, x86 withholds what it takes to convert an AUX trace's timestamps. The members of a
	 * group must share their clock. */
	ring_configure(attr, (leader ? leader : def)->kind != EVENT_AUX);
	if (def->kind == EVENT_AUX) {
		attr->sample_period = attr->sample_period ? attr->sample_period : 1;
		return;
	}
	/* {a,b}:S: the leader alone samples, and its samples carry the values of all. On a hybrid
	 * processor a member may have another leader on each kind of core. */
	if (leader && (leader->attr.sample_type & attr->sample_type & PERF_SAMPLE_READ)) {
		for (struct event_def *other = &defs[def->group_start]; other < def; other++)
			if (other->leader < 0 && (other->attr.sample_type & PERF_SAMPLE_READ))
				other->attr.read_format |= PERF_FORMAT_GROUP;
		attr->sample_type = SAMPLING_BASE;
		attr->sample_period = attr->freq = 0;
		return;
	}
	fields_configure(spec, def, asked);
	if (def->kind != EVENT_SYSCALL) {
		rate_configure(spec, def);
		/* A clock also ticks on a CPU that has nothing to do. Hardware counters hardly do, and some
		 * refuse this flag. */
		attr->exclude_idle |= is_clock(def) && !spec->idle && !spec->pid_count && !spec->tid_count;
		return;
	}
	/* The programs write every call, and the kernel gives their samples a period of 0. */
	attr->sample_period = 1;
	attr->sample_type &= ~(uint64_t)PERF_SAMPLE_PERIOD;
}

/* The kernel builds a side-band record once for all events that want it, and older kernels do not reset
 * its header between them. There, asking for `build_id`, `ksymbol`, `bpf_event` or `text_poke` corrupts
 * the records of other programs, and makes their `perf record` fail. We never ask for `build_id`, because
 * the inode serves as well. */
static bool kernel_resets_headers(void)
{
	return kernel_is_at_least("7.3");
}

static void side_band_configure(struct sampling *sampling, bool maps, bool everything)
{
	const uint64_t code_changes = RECORD(KSYMBOL) | RECORD(BPF_EVENT) | RECORD(TEXT_POKE);
	bool harmless = kernel_resets_headers();
	uint64_t records = sampling->records & ~(everything && !harmless ? code_changes : 0);
	bool mmap = maps || (records & (RECORD(MMAP) | RECORD(MMAP2)));

	sampling->side_band = (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(sampling->side_band),
		.config = PERF_COUNT_SW_DUMMY,
		.sample_period = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.comm = 1,
		.comm_exec = 1,
		.task = 1,
		.cgroup = kernel_has(FEATURE_CGROUP),
		.mmap = mmap,
		.mmap2 = mmap,
		.context_switch = !!(records & (RECORD(SWITCH) | RECORD(SWITCH_CPU_WIDE))),
		/* Whoever asks for these by name is told if they are not allowed. */
		.namespaces =
			(records & RECORD(NAMESPACES)) && (!everything || kernel_has(FEATURE_NAMESPACES)),
		.ksymbol = (maps && harmless) || (records & RECORD(KSYMBOL)),
		.bpf_event = !!(records & RECORD(BPF_EVENT)),
		.text_poke = !!(records & RECORD(TEXT_POKE)),
	};
	ring_configure(&sampling->side_band, true);
}

static int fields_check(uint64_t asked, uint64_t given, struct error *error)
{
	if ((asked & PERF_SAMPLE_WEIGHT) && (asked & PERF_SAMPLE_WEIGHT_STRUCT))
		return error_set(error, ERROR_PARAMS,
				 "the sample fields weight and weight_struct exclude each other");
	if (asked & ~given & PERF_SAMPLE_BRANCH_STACK)
		return error_set(error, ERROR_PARAMS,
				 "the sample field branch_stack needs a hardware event, such as cycles");
	/* The kernel copies such samples only from an AUX area that overwrites. Ours are read as they fill.
	 */
	if (asked & PERF_SAMPLE_AUX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the sample field aux is not supported in live sessions; use a recorder on "
				 "intel_pt//u, or record with perf and use \"perfstream replay\"");
	return 0;
}

int sampling_configure(const struct spec *spec, struct event_def *defs, size_t count,
		       struct sampling *sampling, struct error *error)
{
	struct sampling result = { 0 };
	uint64_t asked = 0, given = 0;
	bool maps = false, only_calls = count > 0, everything;

	if (fields_parse(&spec->sample, &asked, error) < 0 ||
	    sampling_parse_records(&spec->records, &result.records, error) < 0)
		return -1;
	everything = result.records == record_types_named("all");
	result.show = asked;
	for (struct event_def *def = defs; def < defs + count; def++) {
		struct perf_event_attr *attr = &def->attr;

		if (spec->count && def->kind == EVENT_AUX)
			return error_set(error, ERROR_PARAMS, "\"%s\" is a trace and has nothing to count",
					 def->name);
		if (spec->count) {
			attr->sample_type = attr->sample_period = attr->freq = attr->precise_ip = 0;
			attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
			continue;
		}
		result.show |= attr->sample_type | (def->tracepoint[0] ? 0 : fields_default(def));
		event_configure(spec, defs, def, asked);
		if (is_clock(def) && !attr->freq && attr->sample_period &&
		    attr->sample_period < CLOCK_PERIOD_MIN)
			return error_set(
				error, ERROR_PARAMS,
				"the period of \"%s\" is in nanoseconds, and the kernel keeps none below %d",
				def->name, CLOCK_PERIOD_MIN);
		/* READ records share the samples' ring and its count of losses, so "all" leaves them out. */
		attr->inherit_stat = (result.records & RECORD(READ)) && !everything;
		if (event_skips_hits(attr))
			result.show |= PERF_SAMPLE_PERIOD;
		if (spec_event_call_graph(spec, def->origin))
			result.show |= PERF_SAMPLE_IP;
		given |= attr->sample_type;
		only_calls &= def->kind == EVENT_SYSCALL;
		maps |= def->kind == EVENT_AUX || event_has_frames(attr);
	}
	if (fields_check(asked, given, error) < 0 || call_graph_check(spec, defs, count, error) < 0)
		return -1;
	if (only_calls && !spec->count && !spec->is_combined && (spec->period > 1 || spec->frequency))
		return error_set(
			error, ERROR_PARAMS,
			"\"%s\" reports every call, and takes no period or frequency; narrow it with a filter",
			defs[0].name);
	side_band_configure(&result, maps, everything);
	/* An exec without mmap records after it shows that the kernel detached our events from the task,
	 * as it does for a set-id program. */
	result.side_band.mmap |= spec->pid_count || spec->tid_count;
	/* These records show when the target runs a file that a user probe is not on. */
	for (size_t i = 0; i < count; i++)
		if (defs[i].has_files && (spec->pid_count || spec->tid_count || spec->cgroup || spec->unit))
			result.side_band.mmap = result.side_band.mmap2 = 1;
	*sampling = result;
	return 0;
}

bool sampling_read_lost(int fd, const struct perf_event_attr *attr, uint64_t *lost)
{
	uint64_t format = attr->read_format, words[2048]; /* the kernel keeps a group's values under 16 KiB */
	/* Alone: value, times, id, lost. A group: its size, times, and then the leader's value, id, lost. */
	size_t index = 1 + (size_t)__builtin_popcountll(format & (PERF_FORMAT_TOTAL_TIME_ENABLED |
								  PERF_FORMAT_TOTAL_TIME_RUNNING |
								  PERF_FORMAT_ID | PERF_FORMAT_GROUP));

	if (!(format & PERF_FORMAT_LOST) ||
	    read(fd, words, sizeof(words)) <= (ssize_t)(index * sizeof(words[0])))
		return false;
	*lost = words[index];
	return true;
}
