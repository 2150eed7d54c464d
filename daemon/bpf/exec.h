/* The arguments of an exec that succeeded. The memory that held them is gone by then, and at the entry a page
 * that the task had never touched could not be read. So they are taken from the kernel's copies. */
#pragma once

#include "bpf/arguments.h"

/* A script may name a script as its interpreter, five deep, and each adds up to two words. */
#define INTERPRETER_WORDS_MAX 10

struct new_image {
	__u64 filename, argv, argv_end;
	bool is_by_descriptor; /* `filename` is "/dev/fd/N" or "/dev/fd/N/PATH" */
	bool is_interpreted, keeps_first_word;
};

INLINE void new_image_read(struct new_image *image, struct task_struct *task, struct linux_binprm *program)
{
	image->filename = KERNEL_POINTER(linux_binprm, program, filename);
	image->argv = task->mm->arg_start;
	image->argv_end = task->mm->arg_end;
	image->is_by_descriptor = KERNEL_POINTER(linux_binprm, program, fdpath);
	image->is_interpreted = KERNEL_POINTER(linux_binprm, program, interp) != image->filename;
	image->keeps_first_word = program->interp_flags & BINPRM_FLAGS_PRESERVE_ARGV0;
}

/* The kernel drops argv[0] of a script, so it is saved before. */
INLINE void first_word_save(struct task_state *state, const struct syscall_argument *argument)
{
	struct long_value *long_word;
	__u64 word;
	long size;

	if (!user_read_pointer(&state->call, &word, call_register(&state->call, argument->source), NULL))
		return;
	size = user_read_string(state->first_word, sizeof(state->first_word), (void *)word);
	if (size == sizeof(state->first_word)) {
		long_word = bpf_task_storage_get(&long_words, bpf_get_current_task_btf(), NULL,
						 BPF_LOCAL_STORAGE_GET_F_CREATE);
		if (!long_word)
			return;
		size = user_read_string(long_word->bytes, sizeof(long_word->bytes), (void *)word);
	}
	state->first_word_size = size > 0 ? size : 0;
}

INLINE bool first_word_add(struct draft *draft)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct task_state *state = bpf_task_storage_get(&task_states, task, NULL, 0);
	const struct long_value *long_word;

	if (!state || !state->first_word_size)
		return false;
	if (state->first_word_size < sizeof(state->first_word))
		return kernel_string_add(draft, state->first_word);
	long_word = bpf_task_storage_get(&long_words, task, NULL, 0);
	return long_word && kernel_string_add(draft, long_word->bytes);
}

INLINE bool filename_add(struct draft *draft, const struct new_image *image)
{
	__u64 name = image->filename;
	char next = 0;

	if (image->is_by_descriptor) {
		name += sizeof("/dev/fd/");
		for (__u64 limit = 10; limit <= 1000000000; limit *= 10)
			name += (limit - 1 - (__u32)draft->call.registers[0]) >> 63;
		bpf_probe_read_kernel(&next, 1, (void *)name);
		name += next == '/';
	}
	return kernel_string_add(draft, (void *)name);
}

/* Whether the word at the draft's end is the file's name. No word of a "#!" line is longer than its buffer.
 */
GLOBAL int word_is_filename(struct draft *draft, __u64 filename)
{
	const __u8 *word, *name;

	if (!draft)
		return false;
	word = draft_end(draft);
	name = draft->bytes + WORK_START;
	bpf_probe_read_kernel_str(draft->bytes + WORK_START, BINPRM_BUF_SIZE + 1, (void *)filename);
	NO_UNROLL
	for (int i = 0; i < BINPRM_BUF_SIZE; i++) {
		if (word[i] != name[i])
			return false;
		if (!word[i])
			break;
	}
	return true;
}

/* For a script the kernel has replaced argv[0] with the interpreter's words and the file's name. This adds
 * the task's own argv[0], and moves `image->argv` on to argv[1]. */
GLOBAL int interpreter_skip(struct draft *draft, struct new_image *image)
{
	long size = 0;

	if (!draft || !image)
		return false;
	NO_UNROLL
	for (int i = 0; i <= INTERPRETER_WORDS_MAX; i++) {
		size = user_read_string(draft_end(draft), SYSCALL_PATH_MAX + 32, (void *)image->argv);
		if (size <= 0 || image->argv + size > image->argv_end)
			return false;
		image->argv += size;
		if (i > 0 && word_is_filename(draft, image->filename))
			break;
	}
	if (image->keeps_first_word || first_word_add(draft))
		return true;
	/* It lay in a page that was never touched. The file's name stands in for it. */
	draft->is_cut = true;
	draft->size += size;
	return true;
}

INLINE bool new_argv_add(struct draft *draft, struct new_image *image)
{
	__u64 size, room;

	draft->argv_end = draft->size + SYSCALL_ARGV_MAX;
	if (draft->argv_end > SYSCALL_RECORD_MAX ||
	    (image->is_interpreted && !interpreter_skip(draft, image)))
		return false;
	size = image->argv_end - image->argv;
	room = draft->argv_end - draft->size;
	if (size > room) {
		size = room;
		draft->is_cut = true;
	}
	/* In pieces, so that the verifier can see that each fits. */
	NO_UNROLL
	for (int i = 0; i < SYSCALL_ARGV_MAX / ARGV_PIECE && size; i++) {
		__u64 piece = bounded(size, ARGV_PIECE);

		if (!user_read(draft->bytes + bounded(draft->size, SYSCALL_RECORD_MAX), piece, image->argv,
			       NULL))
			return false;
		draft->size += piece;
		image->argv += piece;
		size -= piece;
	}
	if (draft->is_cut)
		argv_terminate(draft);
	return true;
}

GLOBAL int exec_argument_add(struct draft *draft, struct new_image *image, __u64 position)
{
	__u64 start;
	__u8 kind;
	bool ok;

	if (!draft || !image || !argument_is_due(draft, position))
		return 0;
	start = draft->size;
	kind = call_argument(&draft->call, position)->kind;
	if (kind == SYSCALL_ARG_STRING)
		ok = filename_add(draft, image);
	else
		ok = kind == SYSCALL_ARG_ARGV && new_argv_add(draft, image);
	draft_close_argument(draft, position, start, ok);
	return 0;
}
