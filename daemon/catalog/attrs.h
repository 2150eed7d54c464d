/* Turns what a spec asks to see into attrs. */
#pragma once

#include "catalog/catalog.h"

/* What a live sample always starts with, so that its id and time are found without knowing its event. */
#define SAMPLING_BASE (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

/* To learn what the kernel supports, an event is opened for this session and released at once. */
#define SAMPLING_PROBE_SESSION UINT32_MAX

struct spec_words;

struct sampling {
	/* A dummy event for the side-band: always comm and task records, mmap where there are stacks or the
	 * target is tasks, and whatever `records` names. Its sample_type is SAMPLING_BASE. */
	struct perf_event_attr side_band;
	uint64_t records; /* the record types to stream, as bits */
	uint64_t show;	  /* for `encoder_new` */
};

/* Completes each attr: the sample fields, period or frequency, clock, read format and sample_id_all. Whoever
 * opens the events sets `disabled`, `inherit`, `enable_on_exec`, `write_backward` and the wake-up. A sampling
 * event's read_format has PERF_FORMAT_LOST where the kernel knows it. */
int sampling_configure(const struct spec *spec, struct event_def *defs, size_t count,
		       struct sampling *sampling, struct error *error);

/* Reads how many records of the event behind `fd` found their ring full. False if the kernel cannot say. */
bool sampling_read_lost(int fd, const struct perf_event_attr *attr, uint64_t *lost);

/* The words of `records` as bits by record type. */
int sampling_parse_records(const struct spec_words *words, uint64_t *records, struct error *error);
