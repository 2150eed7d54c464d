#include "proto/util/quantity.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define FRACTION_SCALE_MAX 1000000000000000000ULL

struct unit {
	const char *name;
	uint64_t factor;
};

static const struct unit size_units[] = {
	{ "", 1 },
	{ "B", 1 },
	{ "K", 1ULL << 10 },
	{ "KB", 1ULL << 10 },
	{ "KiB", 1ULL << 10 },
	{ "M", 1ULL << 20 },
	{ "MB", 1ULL << 20 },
	{ "MiB", 1ULL << 20 },
	{ "G", 1ULL << 30 },
	{ "GB", 1ULL << 30 },
	{ "GiB", 1ULL << 30 },
	{ "T", 1ULL << 40 },
	{ "TB", 1ULL << 40 },
	{ "TiB", 1ULL << 40 },
	{ NULL },
};

static const struct unit duration_units[] = {
	{ "", NS_PER_SECOND },
	{ "ns", 1 },
	{ "us", 1000 },
	{ "µs", 1000 },
	{ "ms", NS_PER_MS },
	{ "s", NS_PER_SECOND },
	{ "sec", NS_PER_SECOND },
	{ "m", 60 * NS_PER_SECOND },
	{ "min", 60 * NS_PER_SECOND },
	{ "h", 3600 * NS_PER_SECOND },
	{ "d", 86400 * NS_PER_SECOND },
	{ NULL },
};

/* In integers throughout, so that "0.1s" is exact and the locale's decimal mark plays no part. */
static int quantity_parse(const char *text, const struct unit *units, uint64_t *value)
{
	const char *at = text + strspn(text, " ");
	uint64_t whole = 0, fraction = 0, scale = 1;
	bool too_large = false;
	size_t size;

	if (!isdigit((unsigned char)at[*at == '.']))
		return -EINVAL;
	for (; isdigit((unsigned char)*at); at++)
		too_large |= __builtin_mul_overflow(whole, 10, &whole) ||
			     __builtin_add_overflow(whole, *at - '0', &whole);
	for (at += *at == '.'; isdigit((unsigned char)*at); at++)
		if (scale < FRACTION_SCALE_MAX) {
			fraction = fraction * 10 + (uint64_t)(*at - '0');
			scale *= 10;
		}
	at += strspn(at, " ");
	size = strcspn(at, " ");
	if (at[size + strspn(at + size, " ")])
		return -EINVAL;

	for (const struct unit *unit = units; unit->name; unit++) {
		unsigned __int128 total;

		if (strlen(unit->name) != size || strncasecmp(at, unit->name, size) != 0)
			continue;
		total = (unsigned __int128)whole * unit->factor +
			(unsigned __int128)fraction * unit->factor / scale;
		if (too_large || total > UINT64_MAX)
			return -ERANGE;
		*value = (uint64_t)total;
		return 0;
	}
	return -EINVAL;
}

int size_parse(const char *text, uint64_t *bytes)
{
	return quantity_parse(text, size_units, bytes);
}

int duration_parse(const char *text, uint64_t *ns)
{
	return quantity_parse(text, duration_units, ns);
}

/* `units` ascend. Three digits are shown, or four from 1000 on. */
static struct quantity_text quantity_format(uint64_t value, const struct unit *units)
{
	struct quantity_text result;
	double scaled;

	while (units[1].name && value >= units[1].factor)
		units++;
	scaled = (double)value / (double)units->factor;
	if (scaled >= 100)
		snprintf(result.text, sizeof(result.text), "%.0f %s", scaled, units->name);
	else
		snprintf(result.text, sizeof(result.text), "%.3g %s", scaled, units->name);
	return result;
}

struct quantity_text size_text(uint64_t bytes)
{
	static const struct unit units[] = {
		{ "B", 1 }, { "KiB", 1ULL << 10 }, { "MiB", 1ULL << 20 }, { "GiB", 1ULL << 30 }, { NULL },
	};

	return quantity_format(bytes, units);
}

struct quantity_text duration_text(uint64_t ns)
{
	static const struct unit units[] = {
		{ "ns", 1 },
		{ "us", 1000 },
		{ "ms", NS_PER_MS },
		{ "s", NS_PER_SECOND },
		{ "min", 60 * NS_PER_SECOND },
		{ "h", 3600 * NS_PER_SECOND },
		{ "d", 86400 * NS_PER_SECOND },
		{ NULL },
	};

	return quantity_format(ns, units);
}

uint64_t monotonic_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / NS_PER_MS;
}
