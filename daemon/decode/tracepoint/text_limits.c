#include "decode/tracepoint/text_limits.h"

#include "proto/util/array.h"

#include <fnmatch.h>
#include <sys/param.h>

/* The default of CONFIG_TRACE_SYSCALL_BUF_SIZE_DEFAULT. */
#define USER_STRING_USUAL 63U
/* TRACE_EVENT_STR_MAX and a probe's MAX_STRING_SIZE, without the NUL. */
#define MESSAGE_MAX 511
#define PROBE_STRING_MAX 4095

/* Of these calls the kernel copies a buffer, whose length is another argument. Of all others, a string. */
static const struct {
	const char *event, *length;
} buffers[] = {
	{ "sys_enter_write", "count" },		 { "sys_enter_pwrite64", "count" },
	{ "sys_enter_mq_timedsend", "msg_len" }, { "sys_enter_sethostname", "len" },
	{ "sys_enter_setdomainname", "len" },	 { "sys_enter_kexec_file_load", "cmdline_len" },
};

static const struct field *length_find(const struct format *format)
{
	for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++) {
		if (strcmp(format->name, buffers[i].event) != 0)
			continue;
		for (size_t j = 0; j < format->field_count; j++)
			if (!strcmp(format->fields[j].info.name, buffers[i].length))
				return &format->fields[j];
	}
	return NULL;
}

/* The kernel cuts user strings for perf events at the limit that it was built with. Tracefs shows that
 * limit, unless somebody has changed it for ftrace. So where tracefs shows another value than the default,
 * either of the two may be in force. */
static void user_memory_limit(const struct format *format, struct field *field,
			      const struct plan_kernel *kernel)
{
	uint64_t shown = USER_STRING_USUAL;

	if (kernel->user_string_max)
		kernel->user_string_max(kernel->context, &shown);
	field->length = length_find(format);
	field->cutting = field->length ? CUTTING_COUNTED : CUTTING_MARKED;
	field->text_max = (uint32_t)MAX(shown, USER_STRING_USUAL);
	field->cut_from = (uint32_t)(MIN(shown, USER_STRING_USUAL) + strlen(FIELD_CUT_MARK));
}

void text_limits_apply(struct format *format, const char *system, bool is_probe,
		       const struct plan_kernel *kernel)
{
	/* An array can do without a NUL only where it is printed with a precision, as by %.4s. */
	bool terminated = !memmem(format->print, (size_t)(format->print_end - format->print), "%.", 2);
	bool names_tell = !is_probe && strcmp(system, "user_events") != 0;

	for (size_t i = 0; i < format->field_count; i++) {
		struct field *field = &format->fields[i];
		const char *name = field->info.name;

		if (field->form != FORM_TEXT || field->place == PLACE_TAIL)
			continue;
		if (field->place == PLACE_FIXED) {
			bool is_comm =
				names_tell && field->info.size == FIELD_COMM_MAX + 1 && strstr(name, "comm");

			field->text_max =
				field->info.size - (is_comm || (terminated && field->info.size > 1));
		} else if (!strcmp(system, "syscalls") && !fnmatch("__*_val", name, 0)) {
			user_memory_limit(format, field, kernel);
		} else if (names_tell && !fnmatch("*comm", name, 0)) {
			field->text_max = FIELD_COMM_MAX;
		} else if (is_probe || (names_tell && !strcmp(name, "msg"))) {
			/* A message that the kernel formats has the type of any other string, but this name.
			 */
			field->cutting = CUTTING_SILENT;
			field->cut_from = is_probe ? PROBE_STRING_MAX : MESSAGE_MAX;
		}
	}
}
