/* The join and the decoder. The input is a list of steps, which cut buffers out of a real trace of the toy
 * program, damage that trace, or add bytes of their own. */
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#ifdef HAVE_LIBIPT

#include "decode/reader.h"
#include "producer/hwtrace/pt/stream.h"
#include "tests/support/pt_toy.h"

#include <sys/param.h>

#define STEPS_MAX 24

static void drain(struct pt_stream *stream)
{
	struct pt_item item;

	/* A branch can only come from the one place where there is code, or be told by the trace alone. */
	while (pt_stream_next(stream, &item))
		if (item.kind == PT_ITEM_END ||
		    (item.branch.size && item.branch.from - TOY >= sizeof(toy_code)))
			abort();
}

static void take_step(struct pt_stream *stream, struct pt_writer *trace, struct reader *steps)
{
	const uint64_t choice = reader_integer(steps, 1), start = reader_u16(steps) % trace->size;
	const uint64_t length = reader_u16(steps), size = MIN(length, trace->size - start);
	const enum pt_buffer_kind kind = (enum pt_buffer_kind)(choice / 8 % 3);
	struct bytes own;

	switch (choice % 8) {
	case 0:
		pt_stream_cut(stream, start);
		break;
	case 1:
		own = reader_bytes(steps, size % 64);
		memcpy(trace->bytes + start, own.data, own.size);
		break;
	case 2:
		pt_stream_add(stream, kind, start, reader_bytes(steps, length % 256));
		break;
	default:
		pt_stream_add(stream, kind, choice % 2 ? start : 0,
			      (struct bytes){ trace->bytes + start, size });
	}
	if (choice & 128)
		drain(stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct pt_code *code;
	struct reader steps = reader_of((struct bytes){ data, size });
	struct toy toy = { .dice = reader_integer(&steps, 1), .sync_period = 80 };
	struct pt_stream *stream;

	code = code ?: pt_code_new();
	stream = pt_stream_new(&(struct pt_setup){ 6, 78, 3, 100, 2, 3, 12 }, code, TOY_MEMORY);
	toy.writer.tsc = toy.dice % 2;
	toy_run(&toy, 600);
	for (int i = 0; i < STEPS_MAX && reader_left(&steps); i++)
		take_step(stream, &toy.writer, &steps);
	pt_stream_finish(stream);
	drain(stream);
	pt_stream_free(stream);
	toy_clear(&toy);
	return 0;
}

#else

/* A build without libipt has no decoder. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	(void)data, (void)size;
	return 0;
}

#endif
