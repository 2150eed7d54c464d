/* The tracepoint formats that a recording carries, and how far this host may help to read them. */
#include "decode/reader.h"
#include "decode/tracepoint/plan.h"
#include "host/btf.h"
#include "host/kallsyms.h"
#include "host/keeper_client.h"
#include "privsep/build_id.h"
#include "source/perfdata/perfdata_internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#define TRACING_MAGIC "\x17\x08\x44tracing"
/* Each event compiles its format anew. This limit keeps a small file with many events from taking much
 * memory. */
#define COMPILED_FREE_BYTES (4U << 20)

struct recorded_kernel {
	struct plan_kernel plan;
	char arch[64];
	struct kernel_symbols *symbols;
	uint64_t shift; /* from the recording's addresses to this boot's */
	const struct perfdata *data;
	bool symbols_tried;
};

/* Different kernel builds can share a release name. So without a build id, the host name must match too. */
bool formats_kernel_is_same(const struct perfdata_info *info)
{
	struct utsname host;

	for (size_t i = 0; i < info->build_id_count; i++)
		if (!strcmp(info->build_ids[i].path, KERNEL_MAP_NAME))
			return kernel_has_build_id(
				build_id_from_bytes(info->build_ids[i].id, info->build_ids[i].size));
	return !uname(&host) && info->release && !strcmp(info->release, host.release) && info->host &&
	       !strcmp(info->host, host.nodename) && info->arch && !strcmp(info->arch, host.machine);
}

/* The kernel's address changes with each boot. One symbol's recorded address (the anchor) gives the shift;
 * without it no address can be named. */
static void *functions_load(void *context)
{
	struct recorded_kernel *kernel = context;
	const struct perfdata *data = kernel->data;

	if (!kernel->symbols_tried && data->kernel_anchor_address && !kernel_symbols_get(&kernel->symbols)) {
		if (!kernel_symbols_address(kernel->symbols, data->kernel_anchor, &kernel->shift)) {
			kernel_symbols_put(kernel->symbols);
			kernel->symbols = NULL;
		}
		kernel->shift -= data->kernel_anchor_address;
	}
	kernel->symbols_tried = true;
	return kernel->symbols ? kernel : NULL;
}

/* The shift does not hold for modules, which are placed on their own. */
static const char *function_name(void *functions, uint64_t address)
{
	const struct recorded_kernel *kernel = functions;
	struct kernel_symbol symbol;

	if (!kernel_symbols_find(kernel->symbols, address + kernel->shift, &symbol))
		return NULL;
	return symbol.module && kernel->shift ? NULL : symbol.name;
}

static struct recorded_kernel *kernel_describe(struct perfdata *data, unsigned int long_size)
{
	struct recorded_kernel *kernel = calloc(1, sizeof(*kernel));

	if (!kernel)
		return NULL;
	kernel->data = data;
	kernel->plan = (struct plan_kernel){ .long_size = long_size, .context = kernel };
	if (data->info.arch) {
		snprintf(kernel->arch, sizeof(kernel->arch), "%s", data->info.arch);
		kernel->plan.arch = kernel->arch;
	}
	if (data->info.same_kernel) {
		/* These two do not use their context. */
		kernel->plan.type_size = btf_running_kernel()->type_size;
		kernel->plan.enum_value = btf_running_kernel()->enum_value;
		kernel->plan.functions_load = functions_load;
		kernel->plan.function_name = function_name;
	}
	return kernel;
}

/* The decimal number after `label`, or 0. */
static uint64_t number_after(struct bytes text, const char *label)
{
	const unsigned char *at = memmem(text.data, text.size, label, strlen(label)),
			    *end = text.data + text.size;
	uint64_t number = 0;

	for (at = at ? at + strlen(label) : end; at < end && *at >= '0' && *at <= '9'; at++)
		number = 10 * number + (uint64_t)(*at - '0');
	return number;
}

static void format_offer(struct perfdata *data, size_t first, const char *system, struct bytes format)
{
	uint64_t id = number_after(format, "\nID: ");
	char name[512];

	for (size_t i = first; id && i < data->attr_count; i++) {
		struct traced_event *event = data->info.events[i];

		if (event->attr.type != PERF_TYPE_TRACEPOINT || event->attr.config != id || event->plan)
			continue;
		data->bytes_compiled += format.size;
		if (data->bytes_compiled > COMPILED_FREE_BYTES + data->tracing.size ||
		    plan_compile(system, (const char *)format.data, format.size, &data->kernel->plan,
				 &event->plan) < 0)
			return;
		snprintf(name, sizeof(name), "%s:%s", system, plan_name(event->plan));
		events_name_after(event, name);
	}
}

static void system_read(struct perfdata *data, size_t first, const char *system, struct reader *reader)
{
	for (uint32_t count = reader_u32(reader); count && !reader->overrun; count--)
		format_offer(data, first, system, reader_bytes(reader, reader_u64(reader)));
}

/* The magic, a version, the byte order, the size of perf's long and of a page, two named layouts, ftrace's
 * formats, and the formats of each system. Symbols and printk strings follow, and are not used. */
static bool tracing_parse(struct perfdata *data, size_t first)
{
	struct reader reader = reader_of(data->tracing);
	struct bytes magic = reader_bytes(&reader, strlen(TRACING_MAGIC)), page;
	uint64_t big_endian, long_size;

	reader_string(&reader);
	big_endian = reader_integer(&reader, 1);
	long_size = reader_integer(&reader, 1);
	reader_u32(&reader);
	reader_string(&reader);
	page = reader_bytes(&reader, reader_u64(&reader));
	reader_string(&reader);
	reader_bytes(&reader, reader_u64(&reader));
	if (reader.overrun || big_endian || memcmp(magic.data, TRACING_MAGIC, magic.size) != 0)
		return false;
	/* A 32-bit perf may record a 64-bit kernel, whose long shows in the layout of its pages. */
	if (number_after(page, " commit;\toffset:8;\tsize:") == 8)
		long_size = 8;
	if (!data->kernel)
		data->kernel = kernel_describe(data, long_size == 4 ? 4 : 8);
	if (!data->kernel)
		return !damage_set_errno(data, -ENOMEM);
	system_read(data, first, "ftrace", &reader);
	for (uint32_t count = reader_u32(&reader); count && !reader.overrun; count--)
		system_read(data, first, reader_string(&reader), &reader);
	return !reader.overrun;
}

void formats_compile(struct perfdata *data, size_t first)
{
	if (data->tracing.size && !tracing_parse(data, first) && !data->damage.code) {
		damage_set(data, "corrupt at offset %" PRIu64 ": the tracepoint formats cannot be read",
			   data->tracing_offset);
		data->damage_is_final = false;
	}
	/* Each batch of events comes with formats of its own. */
	data->tracing.size = 0;
	btf_trim();
}

void formats_free(struct perfdata *data)
{
	if (data->kernel)
		kernel_symbols_put(data->kernel->symbols);
	free(data->kernel);
	free((void *)data->tracing.data);
}
