/* Writes records as the kernel does, for tests of what reads them. There is one writer, so a record lasts
 * until the next begins. Padding is filled with stale bytes wherever the kernel leaves it so. */
#pragma once

#include "decode/sample.h"

struct record_writer;

struct record_writer *record_begin(uint32_t type, uint16_t misc);
void record_put(struct record_writer *writer, const void *bytes, size_t size);
void record_put_u16(struct record_writer *writer, uint16_t value);
void record_put_u32(struct record_writer *writer, uint32_t value);
void record_put_u64(struct record_writer *writer, uint64_t value);
/* With its NUL, and zeros up to a multiple of 8. */
void record_put_string(struct record_writer *writer, const char *string);
void record_put_sample_id(struct record_writer *writer, uint64_t sample_type, const struct sample *sample);

/* The record lies in an allocation of exactly its size, so that a sanitizer sees any read beyond it. */
const struct perf_event_header *record_finish(struct record_writer *writer);

/* A whole sample, still to be finished. `sample->read.entries` holds a struct read_value for each value, and
 * the user stack is followed by `stack_slack` bytes that are not valid. */
struct record_writer *record_write_sample(const struct perf_event_attr *attr, const struct sample *sample,
					  size_t stack_slack);
