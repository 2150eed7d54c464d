/* What the files of the perf.data reader share.
 *
 * perf writes a piece of one ring after a piece of another, so a recording is a series of runs: stretches of
 * records that are in time order. scan.c walks the recording once, handles perf's own records, and notes
 * where the runs are. sort.c reads the runs a second time and merges them. A record is "due" once no older
 * one can follow in the recording. */
#pragma once

#include "source/id_table.h"
#include "source/perfdata/perfdata.h"
#include "source/perfdata/spool.h"

#include <inttypes.h>
#include <string.h>

#define RECORD_BYTES_MAX (64U << 10)
#define MAGIC "PERFILE2"
#define MAGIC_BYTES 8U
#define KERNEL_MAP_NAME "[kernel.kallsyms]"

enum perf_record_type {
	TYPE_ATTR = 64,
	TYPE_EVENT_TYPE = 65,
	TYPE_TRACING_DATA = 66,
	TYPE_BUILD_ID = 67,
	TYPE_FINISHED_ROUND = 68,
	TYPE_ID_INDEX = 69,
	TYPE_THREAD_MAP = 73,
	TYPE_CPU_MAP = 74,
	TYPE_STAT_CONFIG = 75,
	TYPE_EVENT_UPDATE = 78,
	TYPE_FEATURE = 80,
	TYPE_COMPRESSED = 81,
	TYPE_FINISHED_INIT = 82,
	TYPE_COMPRESSED2 = 83,
};

enum perf_feature {
	FEATURE_TRACING_DATA = 1,
	FEATURE_BUILD_ID = 2,
	FEATURE_HOSTNAME = 3,
	FEATURE_OSRELEASE = 4,
	FEATURE_ARCH = 6,
	FEATURE_CPUID = 9,
	FEATURE_EVENT_DESC = 12,
	FEATURE_DIR_FORMAT = 24,
	FEATURE_CLOCK_DATA = 29,
};

/* Bytes that arrive in pieces. Those from `at` to `size` are unread. */
struct window {
	unsigned char *bytes;
	size_t at, size;
};

#define WINDOW_BYTES (4 * (size_t)RECORD_BYTES_MAX)

struct input {
	int fd;
	bool seekable;
	uint64_t offset; /* of the first unread byte */
	uint64_t end;	 /* of the records, or UINT64_MAX where they go on to the end of the file */
	struct window window;
};

struct perfdata {
	struct source source;
	struct perfdata_info info;
	struct error damage; /* code 0 while there is none */
	bool damage_is_final;
	void (*on_wait)(void *context);
	void *context;

	/* The scan. */
	struct input input;
	uint64_t file_size;
	uint64_t extent; /* of the file form: where the last of its sections ends */
	int folder_fd;
	int *fds;			/* that it opened itself */
	size_t fd_count, fd_room, part; /* `part` is the N of the next data.N in the folder */
	bool unfinished, scanned;
	struct inflater *inflater;
	uint64_t bytes_scanned, round_time, spool_checked;
	struct spool spool;
	struct runs *runs;

	/* The events. Those past info.event_count still lack their names and plans. */
	size_t attr_count, type_count, event_room, build_id_room;
	struct id_table ids;
	unsigned int sample_id_word,
		record_id_word;		    /* from the start and from the end; 0 where there is none */
	struct bytes tracing, descriptions; /* owned */
	uint64_t tracing_offset;
	size_t bytes_compiled;
	struct recorded_kernel *kernel;
	char kernel_anchor[64]; /* a kernel symbol, and where it was */
	uint64_t kernel_anchor_address;
};

static inline uint64_t word_at(const unsigned char *bytes, size_t index)
{
	uint64_t word;

	memcpy(&word, bytes + index * sizeof(word), sizeof(word));
	return word;
}

/* These note why the recording cannot be read further, and return -1. The first fault is kept, except that a
 * fault in the records replaces one in the feature sections. */
int damage_set(struct perfdata *data, const char *format, ...) __attribute__((format(printf, 2, 3)));
int damage_set_errno(struct perfdata *data, int code);

/* scan.c */
/* Makes `size` bytes readable, up to RECORD_BYTES_MAX. Returns how many are: fewer at the end. */
size_t input_fill(struct perfdata *data, size_t size);
void input_skip(struct perfdata *data, size_t size);
/* Scans until some records are due, or to the end. */
void scan_continue(struct perfdata *data);
void scan_free(struct perfdata *data);

/* header.c. These return 0, or -1 with the damage set. */
int header_read(struct perfdata *data, int fd);
/* For a second recording that begins at `offset`, as after `cat a.data b.data`. */
int header_explain_second(struct perfdata *data, uint64_t offset);
/* Goes on to the next file of a directory. False if there is none. */
bool header_open_part(struct perfdata *data);
int header_take_feature(struct perfdata *data, uint64_t feature, struct bytes bytes, uint64_t offset);
int header_take_build_ids(struct perfdata *data, struct bytes records, uint64_t offset);

/* events.c */
int events_add(struct perfdata *data, struct bytes bytes, struct bytes ids);
void events_take_id_index(struct perfdata *data, struct bytes body);
void events_take_update(struct perfdata *data, struct bytes body);
void events_take_types(struct perfdata *data, struct bytes types);
/* Names an event that has no name yet. */
void events_name_after(struct traced_event *event, const char *name);
/* Gives the events that lack them their names and plans. */
void events_complete(struct perfdata *data);
/* Fills the event, time and cpu of a kernel record, whose bytes need not be aligned. */
void events_identify(const struct perfdata *data, const unsigned char *bytes, struct source_record *record);
void events_free(struct perfdata *data);

/* formats.c: compiles the formats of the events from `first` on. */
void formats_compile(struct perfdata *data, size_t first);
bool formats_kernel_is_same(const struct perfdata_info *info);
void formats_free(struct perfdata *data);

/* sort.c */
struct runs *runs_new(void);
void runs_free(struct runs *runs);
/* Notes a record of `size` bytes at `position` of `fd`, or of the spool for -1. With `alone` it is a run of
 * its own. Returns 0 or -ENOMEM. */
int runs_add(struct runs *runs, int fd, uint64_t position, uint64_t size, uint64_t time, bool alone);
/* The records up to `time` are due. */
int runs_release(struct runs *runs, uint64_t time);
/* If too many runs wait, or with `anyway`, makes the oldest record due early. Returns whether it did. */
bool runs_relieve(struct runs *runs, bool anyway);
uint64_t runs_latest(const struct runs *runs);
uint64_t runs_waiting_bytes(const struct runs *runs);
bool runs_has_due(const struct runs *runs);
/* The first position in the spool that is still needed, or `head`. */
uint64_t runs_spool_start(const struct runs *runs, uint64_t head);
bool runs_next(struct perfdata *data, struct source_record *record);
