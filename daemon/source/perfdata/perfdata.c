#include "source/perfdata/perfdata_internal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

int damage_set(struct perfdata *data, const char *format, ...)
{
	char *message = data->damage.message;
	va_list arguments;
	int size = 0;

	if (data->damage_is_final)
		return -1;
	data->damage_is_final = true;
	data->damage.code = ERROR_PARSE;
	if (data->part)
		size = snprintf(message, ERROR_MESSAGE_MAX, "data.%zu: ", data->part - 1);
	va_start(arguments, format);
	vsnprintf(message + size, ERROR_MESSAGE_MAX - (size_t)size, format, arguments);
	va_end(arguments);
	return -1;
}

int damage_set_errno(struct perfdata *data, int code)
{
	return damage_set(data, "cannot read beyond offset %" PRIu64 ": %s", data->input.offset,
			  code == -ENODATA ? "the file has shrunk" : strerror(-code));
}

static bool perfdata_next(struct source *source, struct source_record *record)
{
	struct perfdata *data = (struct perfdata *)source;

	while (!runs_next(data, record)) {
		if (data->scanned)
			return false;
		scan_continue(data);
		events_complete(data);
	}
	return true;
}

int perfdata_open(int fd, void (*on_wait)(void *context), void *context, struct perfdata **data,
		  struct error *error)
{
	struct perfdata *self = calloc(1, sizeof(*self) + WINDOW_BYTES);

	if (!self)
		return error_no_memory(error);
	self->source.next = perfdata_next;
	self->on_wait = on_wait;
	self->context = context;
	self->input.window.bytes = (unsigned char *)(self + 1);
	self->folder_fd = -1;
	self->spool = SPOOL_EMPTY;
	self->runs = runs_new();
	if (!self->runs) {
		damage_set_errno(self, -ENOMEM);
	} else if (!header_read(self, fd)) {
		scan_continue(self);
		events_complete(self);
	}
	if (self->damage.code && !(self->runs && runs_has_due(self->runs))) {
		*error = self->damage;
		perfdata_free(self);
		return -1;
	}
	*data = self;
	return 0;
}

void perfdata_free(struct perfdata *data)
{
	if (!data)
		return;
	runs_free(data->runs);
	scan_free(data);
	spool_clear(&data->spool);
	events_free(data);
	formats_free(data);
	for (size_t i = 0; i < data->fd_count; i++)
		close(data->fds[i]);
	for (size_t i = 0; i < data->info.build_id_count; i++)
		free(data->info.build_ids[i].path);
	free(data->fds);
	free(data->info.build_ids);
	free(data->info.host);
	free(data->info.release);
	free(data->info.arch);
	free(data->info.cpuid);
	free(data);
}

const struct perfdata_info *perfdata_info(const struct perfdata *data)
{
	return &data->info;
}

struct source *perfdata_source(struct perfdata *data)
{
	return &data->source;
}

uint64_t perfdata_progress(const struct perfdata *data)
{
	/* Waiting records are counted in decompressed bytes, so their share is applied to the bytes that were
	 * scanned. */
	double total = (double)MAX(data->spool.head, data->bytes_scanned) + 1;
	double waiting = (double)runs_waiting_bytes(data->runs) / total;

	return waiting < 1 ? (uint64_t)((double)data->bytes_scanned * (1 - waiting)) : 0;
}

const struct error *perfdata_damage(const struct perfdata *data)
{
	return data->damage.code ? &data->damage : NULL;
}
