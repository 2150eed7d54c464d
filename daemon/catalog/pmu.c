/* Events of the PMUs that describe themselves in sysfs. */
#include "catalog/catalog_internal.h"
#include "host/keeper_client.h"
#include "proto/util/array.h"
#include "proto/util/suggest.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEVICES "bus/event_source/devices"
#define TEXT_MAX 4096
#define PT_PSB_PERIOD 3 /* a synchronisation point every 16 KiB */
#define PT_MTC_PERIOD 3

/* Reads DEVICES/PMU/FOLDERFILE without its newline. */
static bool pmu_read(const char *pmu, const char *folder, const char *file, char text[TEXT_MAX])
{
	char path[PATH_MAX], *content;

	snprintf(path, sizeof(path), DEVICES "/%s/%s%s", pmu, folder, file);
	if (!*file || *file == '.' || keeper_read(KEEPER_ROOT_SYS, path, TEXT_MAX - 1, &content, NULL) < 0)
		return false;
	snprintf(text, TEXT_MAX, "%.*s", (int)strcspn(content, "\n"), content);
	free(content);
	return true;
}

static bool pmu_has(const char *pmu, const char *folder, const char *file)
{
	char text[TEXT_MAX];

	return pmu_read(pmu, folder, file, text);
}

static uint64_t pmu_capability(const char *pmu, const char *name)
{
	char text[TEXT_MAX];

	return pmu_read(pmu, "caps/", name, text) ? strtoull(text, NULL, 16) : 0;
}

static void pmu_folder(const char *pmu, const char *name, struct dir_list *folder)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), DEVICES "/%s/%s", pmu, name);
	dir_list_read(KEEPER_ROOT_SYS, path, false, folder);
}

static bool pmu_is_core(const char *pmu)
{
	return !strcmp(pmu, "cpu") || pmu_has(pmu, "", "cpus");
}

/* Intel's PMUs for its kinds of core, which a generic event must choose between. */
static bool pmu_is_hybrid(const char *pmu)
{
	return !strncmp(pmu, "cpu_", 4) && pmu_is_core(pmu);
}

static bool pmu_is_aux(const char *pmu)
{
	return !strcmp(pmu, "intel_pt") || !strcmp(pmu, "intel_bts") || !strcmp(pmu, "cs_etm") ||
	       !strncmp(pmu, "arm_spe", strlen("arm_spe"));
}

/* Files such as energy-pkg.scale describe an event and are none. */
static bool alias_is_event(const char *alias)
{
	static const char *const suffixes[] = { ".scale", ".unit", ".per-pkg", ".snapshot" };
	const char *dot = strrchr(alias, '.');

	for (size_t i = 0; dot && i < ARRAY_LENGTH(suffixes); i++)
		if (!strcmp(dot, suffixes[i]))
			return false;
	return true;
}

/* A format such as "config:0-7,32-35" names the bits that take a value, from its lowest bit up. */
static int format_apply(struct event_def *def, const char *term, char *format, uint64_t value,
			struct error *error)
{
	const char *word = strsep(&format, ":");
	struct perf_event_attr *attr = &def->attr;
	__u64 *config = !strcmp(word, "config")	   ? &attr->config
			: !strcmp(word, "config1") ? &attr->config1
			: !strcmp(word, "config2") ? &attr->config2
						   : NULL;
	struct cpu_set bits;

	if (!config || !format || cpu_set_parse(format, &bits) < 0 || cpu_set_next(&bits, 63) >= 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"the term \"%s\" of \"%s\" sets %s, which this build does not know; leave it out",
			term, def->name, word);
	for (int bit = -1; (bit = cpu_set_next(&bits, bit)) >= 0; value >>= 1)
		*config = (*config & ~(1ULL << bit)) | (value & 1) << bit;
	if (value)
		return error_set(error, ERROR_PARAMS,
				 "the value of \"%s\" in \"%s\" does not fit into its %d bits", term,
				 def->name, cpu_set_count(&bits));
	return 0;
}

static int term_apply(const char *pmu, struct event_def *def, const char *term, const char *value,
		      struct error *error)
{
	char format[TEXT_MAX];
	uint64_t number = 1;

	if (!pmu_read(pmu, "format/", term, format))
		return syntax_apply_term(def, term, value, error);
	if (value && !syntax_number(value, &number))
		return error_set(error, ERROR_PARAMS, "the term \"%s\" of \"%s\" takes a number, not \"%s\"",
				 term, def->name, value);
	return format_apply(def, term, format, number, error);
}

static bool terms_include(const char *terms, const char *wanted)
{
	char copy[EVENT_NAME_MAX], *list = copy, *term, *value;

	snprintf(copy, sizeof(copy), "%s", terms);
	while (syntax_next_term(&list, &term, &value))
		if (!strcmp(term, wanted))
			return true;
	return false;
}

/* The terms that the user gave win over the alias's, in whatever order they were written. */
static int alias_apply(const char *pmu, struct event_def *def, const char *alias, const char *given,
		       struct error *error)
{
	char text[TEXT_MAX], file[EVENT_NAME_MAX + 8], *list = text, *term, *value;

	if (!alias_is_event(alias) || !pmu_read(pmu, "events/", alias, text))
		return NOT_FOUND;
	while (syntax_next_term(&list, &term, &value)) {
		int result;

		if (terms_include(given, term))
			continue;
		if (value && !strcmp(value, "?"))
			return error_set(error, ERROR_PARAMS,
					 "\"%s\" needs a parameter; write %s/%s,%s=VALUE/", def->name, pmu,
					 alias, term);
		result = term_apply(pmu, def, term, value, error);
		if (result == NOT_FOUND)
			return error_set(
				error, ERROR_UNSUPPORTED,
				"the kernel defines \"%s\" by the term \"%s\", but does not describe that",
				def->name, term);
		if (result)
			return -1;
	}
	snprintf(file, sizeof(file), "%s.scale", alias);
	if (pmu_read(pmu, "events/", file, text))
		def->scale = strtod(text, NULL);
	snprintf(file, sizeof(file), "%s.unit", alias);
	if (pmu_read(pmu, "events/", file, text))
		snprintf(def->unit, sizeof(def->unit), "%.*s", (int)sizeof(def->unit) - 1, text);
	return 0;
}

/* cpu_core/cycles/ and cpu/r1a8/ */
static int generic_apply(const char *pmu, uint32_t pmu_type, struct event_def *def, uint32_t type,
			 uint64_t config)
{
	if (type == PERF_TYPE_RAW) {
		def->attr.type = pmu_type;
		def->attr.config = config;
		return 0;
	}
	if (type == PERF_TYPE_SOFTWARE || !pmu_is_core(pmu))
		return NOT_FOUND;
	def->attr.type = type;
	def->attr.config = config | (pmu_is_hybrid(pmu) ? (uint64_t)pmu_type << 32 : 0);
	return 0;
}

static int term_explain_unknown(const char *pmu, const char *term, struct error *error)
{
	struct suggestion suggestion = { .typed = term };

	syntax_suggest_terms(&suggestion);
	for (int i = 0; i < 2; i++) {
		struct dir_list words;

		pmu_folder(pmu, i ? "events" : "format", &words);
		for (size_t word = 0; word < words.count; word++)
			suggestion_offer(&suggestion, words.names[word]);
		dir_list_free(&words);
	}
	if (suggestion.best[0])
		return error_set(error, ERROR_NO_EVENT,
				 "the PMU %s has no event or term \"%s\"; did you mean \"%s\"?", pmu, term,
				 suggestion.best);
	return error_set(error, ERROR_NO_EVENT,
			 "the PMU %s has no event or term \"%s\"; see events/ and format/ in /sys/" DEVICES
			 "/%s",
			 pmu, term, pmu);
}

/* The supported value nearest below `wanted`, else the lowest. Bit N of `supported` stands for N. */
static int pt_pick(uint64_t supported, int wanted)
{
	uint64_t below = supported & ((2ULL << wanted) - 1);

	return below ? 63 - __builtin_clzll(below) : __builtin_ctzll(supported);
}

/* Branches with timestamps, and as much timing and as many synchronisation points as perf asks for. */
static int pt_apply_defaults(const char *pmu, struct event_def *def, struct error *error)
{
	uint64_t mtc = pmu_capability(pmu, "mtc") ? pmu_capability(pmu, "mtc_periods") : 0;
	uint64_t psb = pmu_capability(pmu, "psb_cyc") ? pmu_capability(pmu, "psb_periods") : 0;
	char text[128], *list = text, *term, *value;

	snprintf(text, sizeof(text), "tsc,pt,branch,mtc=%d,mtc_period=%d,psb_period=%d", !!mtc,
		 mtc ? pt_pick(mtc, PT_MTC_PERIOD) : 0, psb ? pt_pick(psb, PT_PSB_PERIOD) : 0);
	while (syntax_next_term(&list, &term, &value))
		if (term_apply(pmu, def, term, value, error) < 0)
			return -1;
	return 0;
}

static int pmu_add(struct resolver *resolver, const char *pmu, const char *name, struct event_def **result)
{
	char text[TEXT_MAX];
	struct event_def *def;

	if (*pmu == '.' || !pmu_read(pmu, "", "type", text))
		return NOT_FOUND;
	def = resolver_add(resolver, pmu_is_aux(pmu) ? EVENT_AUX : EVENT_PMU, name);
	if (!def)
		return -1;
	def->attr.type = (uint32_t)strtoul(text, NULL, 10);
	def->attr.exclude_guest = pmu_is_core(pmu);
	/* An uncore PMU names one CPU per package. Arm's SPE has the file too, but does follow tasks. */
	if (pmu_read(pmu, "", "cpumask", text)) {
		def->cpu_wide = def->kind != EVENT_AUX;
		def->has_cpus = !cpu_set_parse(text, &def->cpus);
	} else if (pmu_read(pmu, "", "cpus", text)) {
		def->has_cpus = !cpu_set_parse(text, &def->cpus);
	}
	*result = def;
	return 0;
}

static int pmu_resolve_one(struct resolver *resolver, const char *pmu, const char *terms)
{
	char name[2 * EVENT_NAME_MAX + 2], copy[EVENT_NAME_MAX], *list = copy, *term, *value;
	struct error *error = resolver->error;
	struct event_def *def;
	uint32_t pmu_type;
	int result;

	snprintf(name, sizeof(name), "%s/%s/", pmu, terms);
	result = pmu_add(resolver, pmu, name, &def);
	if (result)
		return result;
	pmu_type = def->attr.type;
	if (pmu_type == PERF_TYPE_TRACEPOINT || !strcmp(pmu, "kprobe") || !strcmp(pmu, "uprobe"))
		return error_set(error, ERROR_PARAMS,
				 "\"%s\" has no format to decode it by; write SYSTEM:NAME, kprobe:SYMBOL or "
				 "uprobe:PATH:SYMBOL",
				 name);
	if (pmu_type == PERF_TYPE_SOFTWARE)
		def->kind = EVENT_SOFTWARE;
	if (!strcmp(pmu, "intel_pt") && pt_apply_defaults(pmu, def, error) < 0)
		return -1;
	snprintf(copy, sizeof(copy), "%s", terms);
	while (!result && syntax_next_term(&list, &term, &value)) {
		uint64_t config;
		uint32_t type;

		result = term_apply(pmu, def, term, value, error);
		if (result == NOT_FOUND && !value)
			result = alias_apply(pmu, def, term, terms, error);
		if (result == NOT_FOUND && !value && builtin_find(term, &type, &config))
			result = generic_apply(pmu, pmu_type, def, type, config);
		if (result == NOT_FOUND)
			return term_explain_unknown(pmu, term, error);
	}
	return result;
}

/* "imc" and "uncore_imc" stand for uncore_imc_0, uncore_imc_1 and so on. */
static bool pmu_matches(const char *pmu, const char *typed)
{
	size_t size = strlen(typed);

	if (!fnmatch(typed, pmu, 0))
		return true;
	if (!strncmp(pmu, "uncore_", 7) && strncmp(typed, "uncore_", 7) != 0)
		pmu += 7;
	if (!size || strncmp(pmu, typed, size) != 0)
		return false;
	pmu += size;
	return !*pmu || (pmu[0] == '_' && isdigit((unsigned char)pmu[1]));
}

static int result_join(int before, int next)
{
	return next == NOT_FOUND ? before : next;
}

int pmu_resolve(struct resolver *resolver, const char *pmu, const char *terms)
{
	int result = *pmu ? pmu_resolve_one(resolver, pmu, terms) : NOT_FOUND;
	struct dir_list pmus;

	if (result != NOT_FOUND)
		return result;
	dir_list_read(KEEPER_ROOT_SYS, DEVICES, false, &pmus);
	for (size_t i = 0; i < pmus.count && result >= 0; i++)
		if (pmu_matches(pmus.names[i], pmu) || (!strcmp(pmu, "cpu") && pmu_is_core(pmus.names[i])))
			result = result_join(result, pmu_resolve_one(resolver, pmus.names[i], terms));
	dir_list_free(&pmus);
	return result;
}

int pmu_resolve_alias(struct resolver *resolver, const char *alias)
{
	int result = NOT_FOUND;
	struct dir_list pmus;

	dir_list_read(KEEPER_ROOT_SYS, DEVICES, false, &pmus);
	for (size_t i = 0; i < pmus.count && result >= 0; i++)
		if (alias_is_event(alias) && pmu_has(pmus.names[i], "events/", alias))
			result = result_join(result, pmu_resolve_one(resolver, pmus.names[i], alias));
	dir_list_free(&pmus);
	return result;
}

/* Arm has a PMU for each kind of core, and picks one by the CPU that a generic event is opened on. An event
 * for any CPU would get the first PMU, and stand still on the cores of the others. */
static void cores_bind(struct event_def *def, const struct dir_list *pmus)
{
	struct cpu_set all = { 0 }, cpus;
	char text[TEXT_MAX];
	size_t kinds = 0;

	for (size_t i = 0; i < pmus->count; i++) {
		if (!pmu_read(pmus->names[i], "", "cpus", text) || cpu_set_parse(text, &cpus) < 0)
			continue;
		kinds++;
		for (int cpu = -1; (cpu = cpu_set_next(&cpus, cpu)) >= 0;)
			cpu_set_add(&all, cpu);
	}
	if (kinds > 1) {
		def->has_cpus = def->spans_cores = true;
		def->cpus = all;
	}
}

int pmu_resolve_generic(struct resolver *resolver, const char *name, uint32_t type, uint64_t config)
{
	char full_name[2 * EVENT_NAME_MAX];
	int result = NOT_FOUND;
	struct event_def *def;
	struct dir_list pmus;

	dir_list_read(KEEPER_ROOT_SYS, DEVICES, false, &pmus);
	for (size_t i = 0; i < pmus.count && result >= 0; i++) {
		if (!pmu_is_hybrid(pmus.names[i]))
			continue;
		snprintf(full_name, sizeof(full_name), "%s/%s/", pmus.names[i], name);
		result = pmu_add(resolver, pmus.names[i], full_name, &def);
		if (!result) {
			def->kind = EVENT_HARDWARE;
			generic_apply(pmus.names[i], def->attr.type, def, type, config);
		}
	}
	if (result == NOT_FOUND) {
		def = resolver_add(resolver, EVENT_HARDWARE, name);
		result = def ? 0 : -1;
		if (def) {
			def->attr.type = type;
			def->attr.config = config;
			def->attr.exclude_guest = 1;
			cores_bind(def, &pmus);
		}
	}
	dir_list_free(&pmus);
	return result;
}

void pmu_list(const struct name_sink *sink)
{
	char name[2 * EVENT_NAME_MAX];
	struct dir_list pmus, events;

	dir_list_read(KEEPER_ROOT_SYS, DEVICES, false, &pmus);
	for (size_t i = 0; i < pmus.count; i++) {
		if (pmu_is_aux(pmus.names[i])) {
			snprintf(name, sizeof(name), "%s//", pmus.names[i]);
			sink->take(sink->context, name, EVENT_AUX);
		}
		pmu_folder(pmus.names[i], "events", &events);
		for (size_t event = 0; event < events.count; event++) {
			snprintf(name, sizeof(name), "%s/%s/", pmus.names[i], events.names[event]);
			if (alias_is_event(events.names[event]))
				sink->take(sink->context, name, EVENT_PMU);
		}
		dir_list_free(&events);
	}
	dir_list_free(&pmus);
}

bool pmu_has_core(void)
{
	struct dir_list pmus;
	bool found = false;

	dir_list_read(KEEPER_ROOT_SYS, DEVICES, false, &pmus);
	for (size_t i = 0; i < pmus.count && !found; i++)
		found = pmu_is_core(pmus.names[i]);
	dir_list_free(&pmus);
	return found;
}

unsigned int pmu_max_precise(void)
{
	uint64_t most = pmu_capability("cpu", "max_precise");

	return (unsigned int)(most ? most : pmu_capability("cpu_core", "max_precise"));
}

bool pmu_exists(const char *pmu)
{
	return pmu_has(pmu, "", "type");
}
