/* What the files of the encoder share. Nothing else includes this. */
#pragma once

#include "decode/kernel_address.h"
#include "proto/util/array.h"
#include "proto/util/hash.h"
#include "stacks/frame.h"
#include "stream/encode/encode.h"

/* Text that was encoded ahead of time. It is copied in whole blocks, so up to PHRASE_BLOCK bytes past its end
 * are read, and as many past the end of the copy are overwritten. */
#define PHRASE_BLOCK 32

struct phrase {
	const char *text;
	size_t size;
};

static inline char *phrase_copy(char *at, const char *text, size_t size)
{
	memcpy(at, text, PHRASE_BLOCK);
	for (size_t done = PHRASE_BLOCK; done < size; done += PHRASE_BLOCK)
		memcpy(at + done, text + done, PHRASE_BLOCK);
	return at + size;
}

static inline void phrase_write(struct json *json, const char *text, size_t size)
{
	if (json_room(json, size + PHRASE_BLOCK))
		json->at = phrase_copy(json->at, text, size);
}

enum step_kind {
	STEP_U64,
	STEP_S64,
	STEP_U32,
	STEP_S32,
	STEP_NARROW,
	STEP_POINTER,
	STEP_OTHER,
};

/* How to write one field. */
struct step {
	struct phrase key; /* ,"name": */
	uint32_t offset, end;
	enum step_kind kind;
	const struct field *field;
};

struct event_text {
	const struct traced_event *event;
	struct phrase name;    /* ,"event":"NAME" */
	uint64_t show;	       /* the optional sample fields that its lines carry */
	uint64_t fixed_period; /* for samples that do not hold theirs, or 0 */
	bool weighs_hits;      /* it takes every hit, and a hit may count for more than 1 */
	struct step *steps;
	size_t step_count;
	uint16_t *named; /* the steps whose values have names */
	size_t named_count;
	char *phrases;
};

/* The leading digits of a time, which change ten times a second. */
struct clock_text {
	uint64_t base;
	size_t size; /* 0 while there are none */
	char text[2 * PHRASE_BLOCK];
};

struct task_text {
	uint64_t serial; /* 0 for a task without a name */
	int32_t pid, tid;
	uint16_t size; /* 0 while unused */
	bool valid;    /* its name is UTF-8 */
	char text[5 * PHRASE_BLOCK];
};

struct cgroup_text {
	uint64_t serial;
	size_t size; /* 0 while unused */
	char text[16 * PHRASE_BLOCK];
};

struct name_text {
	const struct step *step;
	uint64_t value;
	size_t size; /* 0 for a value without a name */
	char text[4 * PHRASE_BLOCK];
};

#define TASK_TEXTS 256
#define CGROUP_TEXTS 64
#define NAME_TEXT_BITS 9
/* Holds the list of any mask of 8,192 CPUs. */
#define SCRATCH_BYTES (24U << 10)

struct encoder {
	uint64_t show;
	struct event_text *events; /* by their index */
	size_t event_count;
	bool hides_kernel, has_wall_offset;
	int64_t wall_offset;
	const char *const *register_names; /* 64, or NULL */
	struct branch_texts *branch_texts; /* made for the first branch */
	struct clock_text ts, wall;
	struct task_text tasks[TASK_TEXTS];
	struct cgroup_text cgroups[CGROUP_TEXTS];
	struct name_text names[1U << NAME_TEXT_BITS];
	char scratch[SCRATCH_BYTES];
};

static inline uint64_t address_shown(const struct encoder *encoder, uint64_t address)
{
	return encoder->hides_kernel && is_kernel_address(address) ? 0 : address;
}

/* Writes what `encode_task` does, but for `bytes`. Returns false if a string was not UTF-8. */
bool encode_task_members(struct encoder *encoder, struct json *json, int32_t pid, int32_t tid,
			 const struct sample_context *context);

/* Writes a line's `bytes` object, which has the original bytes of each string that is not UTF-8. Call the
 * `originals_add` functions in any order, and then `originals_close`. */
struct originals {
	struct json *json;
	bool open;
};

void originals_add(struct originals *originals, const char *prefix, const char *key, struct bytes string);
void originals_add_task(struct originals *originals, const struct sample_context *context);
void originals_add_frame(struct originals *originals, const char *prefix, const struct frame *frame);
void originals_add_fields(struct originals *originals, const struct event_text *text, struct bytes raw);
void originals_close(struct originals *originals);

/* `fields` and `names`. Returns false if a string was not UTF-8, so the line needs `bytes`. */
bool encode_fields(struct encoder *encoder, struct json *json, const struct event_text *text,
		   const struct sample *sample);

/* The sample fields that are not on every line. */
void encode_options(const struct encoder *encoder, struct json *json, const struct sample *sample,
		    uint64_t show);
void encode_read_values(struct json *json, const struct read_values *values);
void encode_callchain(struct json *json, const struct encoder *encoder, struct bytes callchain);

static inline void json_bool(struct json *json, bool value)
{
	json_raw(json, value ? "true" : "false", value ? 4 : 5);
}

/* The names of the bits of `value` that have one, as an array. */
void json_bit_names(struct json *json, uint64_t value, const char *const *names, size_t count);
/* The name of `value`, or its number where it has none. */
void json_enum_name(struct json *json, uint64_t value, const char *const *names, size_t count);

#define NAMES(array) array, ARRAY_LENGTH(array)

/* Wraps what was written since `first` in `brackets`. Each item began with a comma; the opening bracket
 * overwrites the first of those. */
static inline void json_enclose(struct json *json, char *first, const char brackets[2])
{
	if (json->at == first)
		json_raw(json, brackets, 1);
	else
		*first = brackets[0];
	json_raw(json, brackets + 1, 1);
}
