/* What surrounds the records: the file header, the table of attrs and the feature sections. */
#include "base/fd.h"
#include "decode/reader.h"
#include "proto/util/array.h"
#include "source/perfdata/perfdata_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIPE_HEADER_BYTES 16U
#define FEATURE_BITS 256U
#define TRAILER_SEARCH_BYTES (1U << 20)
#define TEXT_MAX 256U
#define BUILD_ID_HAS_SIZE (1U << 15) /* in the header's misc */
#define BUILD_ID_FIELD_BYTES 24U

struct section {
	uint64_t offset, size;
};

struct file_header {
	char magic[8];
	uint64_t size, attr_size;
	struct section attrs, data, event_types;
	uint64_t features[FEATURE_BITS / 64];
};

/* u32 size, then that many bytes with a NUL among them. */
static void text_take(struct reader *reader, char **text)
{
	struct bytes bytes = reader_bytes(reader, reader_u32(reader));

	free(*text);
	*text = bytes.size && bytes.data[0] ? strndup((const char *)bytes.data, MIN(bytes.size, TEXT_MAX))
					    : NULL;
}

static int bytes_keep(struct perfdata *data, struct bytes bytes, struct bytes *kept)
{
	unsigned char *copy = malloc(bytes.size + 1);

	if (!copy)
		return damage_set_errno(data, -ENOMEM);
	free((void *)kept->data);
	*kept = (struct bytes){ memcpy(copy, bytes.data, bytes.size), bytes.size };
	return 0;
}

static int feature_explain_malformed(struct perfdata *data, uint64_t feature, uint64_t offset)
{
	return damage_set(data, "corrupt at offset %" PRIu64 ": feature section %" PRIu64 " is malformed",
			  offset, feature);
}

static int build_id_add(struct perfdata *data, struct bytes id, struct bytes path)
{
	struct perfdata_info *info = &data->info;
	struct perfdata_build_id *entry;

	if (ARRAY_RESERVE(info->build_ids, data->build_id_room, info->build_id_count + 1) < 0)
		return damage_set_errno(data, -ENOMEM);
	entry = &info->build_ids[info->build_id_count];
	entry->size = MIN(id.size, sizeof(entry->id));
	memcpy(entry->id, id.data, entry->size);
	entry->path = strndup((const char *)path.data, path.size);
	if (!entry->path)
		return damage_set_errno(data, -ENOMEM);
	info->build_id_count++;
	return 0;
}

int header_take_build_ids(struct perfdata *data, struct bytes records, uint64_t offset)
{
	struct reader all = reader_of(records);

	while (reader_left(&all)) {
		uint64_t header = reader_u64(&all);
		uint16_t misc = (uint16_t)(header >> 32), mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
		struct reader reader = reader_of(reader_bytes(&all, (header >> 48) - sizeof(header)));
		struct bytes id;

		reader_u32(&reader); /* a virtual machine's pid */
		id = reader_bytes(&reader, BUILD_ID_FIELD_BYTES);
		if (reader.overrun)
			return feature_explain_malformed(data, FEATURE_BUILD_ID, offset);
		if (misc & BUILD_ID_HAS_SIZE)
			id.size = id.data[20];
		if (mode != PERF_RECORD_MISC_GUEST_KERNEL && mode != PERF_RECORD_MISC_GUEST_USER &&
		    build_id_add(data, id, reader_bytes(&reader, reader_left(&reader))) < 0)
			return -1;
	}
	return 0;
}

/* u32 version, u32 clock, and one moment by the wall clock and by that one. */
static void clock_take(struct perfdata_info *info, struct reader *reader)
{
	uint32_t version = (uint32_t)reader_u64(reader);
	uint64_t wall = reader_u64(reader), own = reader_u64(reader);

	info->has_wall_offset = version == 1 && wall && !reader->overrun;
	info->wall_offset = (int64_t)(wall - own);
}

static bool feature_is_used(uint64_t feature)
{
	return feature < 32 &&
	       (1U << feature & (1U << FEATURE_TRACING_DATA | 1U << FEATURE_BUILD_ID |
				 1U << FEATURE_HOSTNAME | 1U << FEATURE_OSRELEASE | 1U << FEATURE_ARCH |
				 1U << FEATURE_CPUID | 1U << FEATURE_EVENT_DESC | 1U << FEATURE_CLOCK_DATA));
}

int header_take_feature(struct perfdata *data, uint64_t feature, struct bytes bytes, uint64_t offset)
{
	struct reader reader = reader_of(bytes);
	struct perfdata_info *info = &data->info;

	if (!bytes.size)
		return 0;
	switch (feature) {
	case FEATURE_TRACING_DATA:
		data->tracing_offset = offset;
		return bytes_keep(data, bytes, &data->tracing);
	case FEATURE_EVENT_DESC:
		return bytes_keep(data, bytes, &data->descriptions);
	case FEATURE_BUILD_ID:
		return header_take_build_ids(data, bytes, offset);
	case FEATURE_HOSTNAME:
		text_take(&reader, &info->host);
		break;
	case FEATURE_OSRELEASE:
		text_take(&reader, &info->release);
		break;
	case FEATURE_ARCH:
		text_take(&reader, &info->arch);
		break;
	case FEATURE_CPUID:
		text_take(&reader, &info->cpuid);
		break;
	case FEATURE_CLOCK_DATA:
		clock_take(info, &reader);
		break;
	default:
		break;
	}
	return reader.overrun ? feature_explain_malformed(data, feature, offset) : 0;
}

/* Also notes that the section belongs to the recording. */
static int section_check(struct perfdata *data, struct section section, const char *what)
{
	if (section.offset <= data->file_size && section.size <= data->file_size - section.offset) {
		data->extent = MAX(data->extent, section.offset + section.size);
		return 0;
	}
	return damage_set(
		data, "truncated or corrupt: %s at offset %" PRIu64 " goes past the end, at offset %" PRIu64,
		what, section.offset, data->file_size);
}

/* The caller frees the result, which is NULL on failure. */
static unsigned char *section_read(struct perfdata *data, struct section section, const char *what)
{
	unsigned char *bytes;
	int code;

	if (section_check(data, section, what) < 0)
		return NULL;
	bytes = malloc(section.size + 1);
	code = bytes ? fd_read_at(data->input.fd, section.offset, bytes, section.size) : -ENOMEM;
	if (!code)
		return bytes;
	damage_set_errno(data, code);
	free(bytes);
	return NULL;
}

static bool header_has(const struct file_header *header, unsigned int feature)
{
	return header->features[feature / 64] >> (feature % 64) & 1;
}

/* The table of feature sections follows the records. One bad section does not spoil the others. */
static void features_read(struct perfdata *data, const struct file_header *header)
{
	struct section entry = { header->data.offset + header->data.size, sizeof(entry) }, section;

	for (unsigned int feature = 0; feature < FEATURE_BITS; feature++) {
		unsigned char *bytes = NULL;

		if (!header_has(header, feature))
			continue;
		if (section_check(data, entry, "the table of features") < 0 ||
		    fd_read_at(data->input.fd, entry.offset, &section, sizeof(section)) < 0)
			return;
		entry.offset += sizeof(section);
		if (!section_check(data, section, "a feature section") && feature_is_used(feature))
			bytes = section_read(data, section, "a feature section");
		if (bytes)
			header_take_feature(data, feature, (struct bytes){ bytes, section.size },
					    section.offset);
		free(bytes);
	}
}

/* Each entry is an attr, and the section that holds its ids. */
static int attrs_take(struct perfdata *data, const struct file_header *header, const unsigned char *table)
{
	size_t attr_size = header->attr_size - sizeof(struct section);
	uint64_t id_bytes = 0;
	int result = 0;

	for (uint64_t i = 0; i < header->attrs.size / header->attr_size && !result; i++) {
		const unsigned char *entry = table + i * header->attr_size;
		struct section section;
		unsigned char *ids;

		memcpy(&section, entry + attr_size, sizeof(section));
		ids = section_read(data, section, "a list of ids");
		if (!ids)
			return -1;
		id_bytes += section.size;
		if (id_bytes > data->file_size)
			result = damage_set(data, "corrupt at offset %" PRIu64 ": lists of ids overlap",
					    section.offset);
		else
			result = events_add(data, (struct bytes){ entry, attr_size },
					    (struct bytes){ ids, section.size });
		free(ids);
	}
	return result;
}

static int attrs_read(struct perfdata *data, const struct file_header *header)
{
	unsigned char *bytes;
	int result;

	if (header->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(struct section))
		return damage_set(data, "corrupt at offset 16: no attr has the size %" PRIu64,
				  header->attr_size);
	bytes = section_read(data, header->attrs, "the table of events");
	result = bytes ? attrs_take(data, header, bytes) : -1;
	free(bytes);
	if (result < 0 || !header->event_types.size)
		return result;
	bytes = section_read(data, header->event_types, "the table of event names");
	if (bytes)
		events_take_types(data, (struct bytes){ bytes, header->event_types.size });
	free(bytes);
	return 0;
}

/* perf writes the data's size last, so 0 means it did not finish. The exception is a recording without
 * records, in which the table of features comes at once. */
static bool header_is_unfinished(const struct perfdata *data, const struct file_header *header)
{
	struct section first;

	return !header->data.size &&
	       (fd_read_at(data->input.fd, header->data.offset, &first, sizeof(first)) < 0 ||
		first.offset > data->file_size);
}

static int fd_keep(struct perfdata *data, int fd)
{
	if (ARRAY_RESERVE(data->fds, data->fd_room, data->fd_count + 1) < 0) {
		close(fd);
		return damage_set_errno(data, -ENOMEM);
	}
	data->fds[data->fd_count++] = fd;
	return 0;
}

static void input_turn(struct perfdata *data, int fd, uint64_t offset, uint64_t end)
{
	data->input = (struct input){ fd, true, offset, end, { data->input.window.bytes } };
}

/* The file form has its formats at the end, so one that comes through a pipe is kept until that arrives. */
static int input_make_seekable(struct perfdata *data)
{
	struct window *window = &data->input.window;
	int fd = spool_create_file(), code = MIN(fd, 0);

	if (!code && fd_keep(data, fd) < 0)
		return -1;
	for (size_t size; !code && (size = input_fill(data, 1)); input_skip(data, size))
		code = fd_write_at(fd, data->input.offset, window->bytes + window->at, size);
	if (code < 0)
		return damage_set(
			data, "cannot copy it to a temporary file: %s; set TMPDIR, or name the file itself",
			strerror(-code));
	data->file_size = data->input.offset;
	data->bytes_scanned = 0;
	input_turn(data, fd, 0, UINT64_MAX);
	return 0;
}

static void parts_measure(struct perfdata *data)
{
	struct stat status;
	char name[32];

	for (size_t part = 0;; part++) {
		snprintf(name, sizeof(name), "data.%zu", part);
		if (fstatat(data->folder_fd, name, &status, 0) < 0)
			return;
		data->info.size += (uint64_t)status.st_size;
	}
}

bool header_open_part(struct perfdata *data)
{
	char name[32];
	int fd;

	if (data->folder_fd < 0)
		return false;
	snprintf(name, sizeof(name), "data.%zu", data->part++);
	fd = openat(data->folder_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 && errno != ENOENT)
		damage_set(data, "cannot open %s: %s", name, strerror(errno));
	if (fd < 0 || fd_keep(data, fd) < 0)
		return false;
	input_turn(data, fd, 0, UINT64_MAX);
	return true;
}

int header_explain_second(struct perfdata *data, uint64_t offset)
{
	return damage_set(data,
			  "a second recording begins at offset %" PRIu64 ", and only the first was read; "
			  "replay the second with: tail -c +%" PRIu64 " FILE | perfstream replay -",
			  offset, offset + 1);
}

/* Counts the bytes behind the last section, which nothing else would notice. perf itself leaves some there,
 * when it gives up on a feature section that it has begun to write. */
static void trailer_check(struct perfdata *data, const struct file_header *header)
{
	uint64_t records_end = header->data.offset + header->data.size, end = MAX(data->extent, records_end);
	const unsigned char *second;
	unsigned char *bytes;
	size_t size;

	if (end >= data->file_size)
		return;
	size = MIN(data->file_size - end, TRAILER_SEARCH_BYTES);
	bytes = section_read(data, (struct section){ end, size }, "the trailing bytes");
	second = bytes ? memmem(bytes, size, MAGIC, MAGIC_BYTES) : NULL;
	if (second)
		header_explain_second(data, end + (uint64_t)(second - bytes));
	else if (end == records_end)
		damage_set(data,
			   "corrupt at offset %" PRIu64
			   ": the header says that the recording ends there, but the file goes on",
			   end);
	else if (!data->damage.code)
		data->info.trailing_bytes = data->file_size - end;
	free(bytes);
}

static int file_read(struct perfdata *data, uint64_t header_size)
{
	struct file_header header = { 0 };

	if (!data->input.seekable && input_make_seekable(data) < 0)
		return -1;
	if (header_size < offsetof(struct file_header, features))
		return damage_set(data, "corrupt at offset 8: no header has the size %" PRIu64, header_size);
	if (section_check(data, (struct section){ 0, header_size }, "the header") < 0 ||
	    fd_read_at(data->input.fd, 0, &header, MIN(header_size, sizeof(header))) < 0 ||
	    attrs_read(data, &header) < 0 ||
	    section_check(data, (struct section){ header.data.offset, 0 }, "the data") < 0)
		return damage_set_errno(data, -EIO);
	header.data.size = MIN(header.data.size, (uint64_t)INT64_MAX - header.data.offset);
	data->unfinished = header_is_unfinished(data, &header);
	if (!data->unfinished) {
		features_read(data, &header);
		trailer_check(data, &header);
	}
	data->damage_is_final = false;
	if (header_has(&header, FEATURE_DIR_FORMAT) && data->folder_fd < 0)
		return damage_set(data, "this is one part of a recording; name the directory that it is in");
	input_turn(data, data->input.fd, header.data.offset,
		   data->unfinished ? UINT64_MAX : header.data.offset + header.data.size);
	data->info.size = MIN(data->input.end, data->file_size) - header.data.offset;
	if (data->folder_fd >= 0)
		parts_measure(data);
	return 0;
}

static int magic_explain(struct perfdata *data, const unsigned char *bytes, size_t size)
{
	static const struct {
		const char *magic, *kind;
	} kinds[] = {
		{ "2ELIFREP", "a big-endian perf.data file, and only little-endian ones can be read" },
		{ "PERFFILE", "a perf.data file of version 1, and only version 2 can be read" },
		{ "ELIFFREP", "a big-endian perf.data file of version 1, which cannot be read" },
		{ "\x17\x08\x44tracing", "not a perf.data file, but a trace.dat file of trace-cmd" },
		{ "SIMPLEPERF", "not a perf.data file, but a report of simpleperf" },
		{ "\177ELF", "not a perf.data file, but an ELF file" },
		{ "\x1f\x8b", "not a perf.data file, but compressed with gzip; unpack it first" },
		{ "\x28\xb5\x2f\xfd", "not a perf.data file, but compressed with zstd; unpack it first" },
		{ "\3757zXZ", "not a perf.data file, but compressed with xz; unpack it first" },
		{ "BZh", "not a perf.data file, but compressed with bzip2; unpack it first" },
		{ "{\"type\":", "not a perf.data file, but a stream of JSON lines already" },
	};

	if (!size)
		return damage_set(data, "empty, and so not a perf.data file");
	if (!memcmp(bytes, MAGIC, MIN(size, MAGIC_BYTES)))
		return damage_set(data, "truncated: it ends within its header, at offset %zu", size);
	for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
		if (size >= strlen(kinds[i].magic) && !memcmp(bytes, kinds[i].magic, strlen(kinds[i].magic)))
			return damage_set(data, "%s", kinds[i].kind);
	return damage_set(data, "not a perf.data file: it does not begin with PERFILE2");
}

int header_read(struct perfdata *data, int fd)
{
	const unsigned char *bytes = data->input.window.bytes;
	struct stat status;
	size_t size;

	if (fstat(fd, &status) < 0)
		return damage_set_errno(data, -errno);
	if (S_ISDIR(status.st_mode)) {
		data->folder_fd = fd;
		fd = openat(fd, "data", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
		if (fd < 0)
			return damage_set(data, "a directory, but no recording: its file \"data\": %s",
					  strerror(errno));
		if (fd_keep(data, fd) < 0 || fstat(fd, &status) < 0)
			return damage_set_errno(data, -errno);
	}
	input_turn(data, fd, 0, UINT64_MAX);
	data->input.seekable = S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) == 0;
	data->info.size = data->file_size = data->input.seekable ? (uint64_t)status.st_size : 0;
	size = input_fill(data, PIPE_HEADER_BYTES);
	if (size < PIPE_HEADER_BYTES || memcmp(bytes, MAGIC, MAGIC_BYTES) != 0)
		return magic_explain(data, bytes, size);
	if (word_at(bytes, 1) != PIPE_HEADER_BYTES)
		return file_read(data, word_at(bytes, 1));
	input_skip(data, PIPE_HEADER_BYTES);
	return 0;
}
