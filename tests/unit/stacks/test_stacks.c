/* Stacks from made-up records and samples, with this program as the traced one. */
#include "base/clock.h"
#include "durable/durable.h"
#include "stacks/stacks.h"
#include "stream/encode/stack.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define PROGRAM_ADDRESS 0xffffffffa0001000
#define GONE_PID 0x7ffffff0

static struct durable *durable;
static struct stacks *stacks;

static int set_up_live(void **state)
{
	(void)state;
	return durable_attach(-1, durable_file_size(stacks_durable_size()), &durable) ||
	       stacks_new(durable, NULL, &stacks);
}

static int set_up_replay(void **state)
{
	(void)state;
	durable = NULL;
	return stacks_new(NULL, &(struct stacks_replay){ .arch = "x86_64" }, &stacks);
}

static int tear_down(void **state)
{
	(void)state;
	stacks_free(stacks);
	durable_free(durable);
	return 0;
}

static const struct stack *resolve(int32_t pid, uint64_t time, const uint64_t *chain, size_t count)
{
	static const struct traced_event event = { .attr.sample_type = PERF_SAMPLE_CALLCHAIN };

	return stacks_resolve(
		stacks, &(struct sample){ .event = &event,
					  .pid = pid,
					  .tid = pid,
					  .time = time,
					  .callchain = { (const void *)chain, count * sizeof(*chain) } });
}

static const struct frame *leaf(int32_t pid, uint64_t time, uint64_t context, uint64_t ip)
{
	return resolve(pid, time, (uint64_t[]){ context, ip }, 2)->frames;
}

static void map(int32_t pid, uint64_t time, uint16_t mode, uint64_t address, const char *path)
{
	stacks_record(stacks,
		      &(struct record){ .type = PERF_RECORD_MMAP,
					.misc = mode,
					.time = time,
					.mmap = { pid, pid, address, 0x1000, 0x5000, .path = path } });
}

static void a_process_that_no_record_described_is_read_from_proc(void **state)
{
	const struct frame *frame = leaf(getpid(), clock_now(), PERF_CONTEXT_USER, (uintptr_t)tear_down + 1);
	char path[4096] = "";

	(void)state;
	assert_true(readlink("/proc/self/exe", path, sizeof(path) - 1) > 0);
	assert_string_equal(frame->symbol, "tear_down");
	assert_int_equal(frame->symbol_offset, 1);
	assert_string_equal(frame->dso, path);
}

static void the_present_is_not_used_for_an_old_sample(void **state)
{
	(void)state;
	assert_null(leaf(getpid(), clock_now() - 6 * NS_PER_SECOND, PERF_CONTEXT_USER, (uintptr_t)tear_down)
			    ->dso);
}

static void after_lost_records_a_space_is_read_again_or_not_used(void **state)
{
	uint64_t before = clock_now() - 2 * NS_PER_SECOND, ip = (uintptr_t)tear_down;

	(void)state;
	map(getpid(), before, PERF_RECORD_MISC_USER, ip, "/stale");
	map(GONE_PID, before, PERF_RECORD_MISC_USER, ip, "/stale");
	assert_string_equal(leaf(getpid(), before + 2, PERF_CONTEXT_USER, ip)->dso, "/stale");
	stacks_gap(stacks);
	assert_string_equal(leaf(getpid(), clock_now(), PERF_CONTEXT_USER, ip)->symbol, "tear_down");
	assert_null(leaf(GONE_PID, clock_now(), PERF_CONTEXT_USER, ip)->dso);
	assert_string_equal(leaf(GONE_PID, before + 1, PERF_CONTEXT_USER, ip)->dso, "/stale");
}

static void code_comes_with_the_file_that_holds_it(void **state)
{
	uint64_t address = (uintptr_t)set_up_live;
	unsigned char bytes[8];
	struct code code;

	(void)state;
	assert_true(stacks_find_code(stacks, getpid(), clock_now(), address, &code));
	assert_int_equal(pread(code.fd, bytes, sizeof(bytes), (off_t)(address - code.start + code.offset)),
			 sizeof(bytes));
	assert_memory_equal(bytes, (const void *)set_up_live, sizeof(bytes));
	assert_false(stacks_find_code(stacks, getpid(), clock_now(), (uintptr_t)&code, &code));
}

static void the_vdso_has_symbols(void **state)
{
	void *vdso = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
	const char *name =
		dlsym(vdso, "__vdso_clock_gettime") ? "__vdso_clock_gettime" : "__kernel_clock_gettime";
	const struct frame *frame =
		stacks_locate(stacks, getpid(), clock_now(), (uintptr_t)dlsym(vdso, name), false);

	(void)state;
	assert_string_equal(frame->symbol, name);
	assert_string_equal(frame->dso, "[vdso]");
}

static void a_stub_is_named_after_the_function_it_leads_to(void **state)
{
	uint64_t stub;

	(void)state;
#ifdef __aarch64__
	__asm__("adr %0, 1f\n\tb 2f\n1:\tb getppid\n2:" : "=r"(stub));
	stub += (uint64_t)((int64_t)((uint64_t) * (const uint32_t *)stub << 38) >> 36);
#else
	__asm__("lea getppid@PLT(%%rip), %0" : "=r"(stub));
#endif
	assert_string_equal(stacks_locate(stacks, getpid(), clock_now(), stub, false)->symbol, "getppid@plt");
}

static void announce(uint64_t time, uint16_t flags, const char *name)
{
	stacks_record(stacks, &(struct record){ .type = PERF_RECORD_KSYMBOL,
						.time = time,
						.ksymbol = { PROGRAM_ADDRESS, 64,
							     PERF_RECORD_KSYMBOL_TYPE_BPF, flags, name } });
}

static void a_bpf_program_has_its_name_while_it_is_loaded(void **state)
{
	(void)state;
	announce(10, 0, "bpf_prog_one");
	announce(20, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER, "bpf_prog_one");
	announce(30, 0, "bpf_prog_two");
	assert_null(leaf(1, 5, PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS)->symbol);
	assert_string_equal(leaf(1, 15, PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS + 63)->symbol, "bpf_prog_one");
	assert_string_equal(leaf(1, 15, PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS)->dso, "[bpf]");
	assert_null(leaf(1, 15, PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS + 64)->symbol);
	assert_null(leaf(1, 25, PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS)->symbol);
	assert_string_equal(leaf(1, 35, PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS)->symbol, "bpf_prog_two");
}

static void the_caller_of_exec_is_in_the_program_that_it_replaces(void **state)
{
	const uint64_t chain[] = { PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS, PERF_CONTEXT_USER, 0x1010 };

	(void)state;
	map(1, 1, PERF_RECORD_MISC_USER, 0x1000, "/old");
	stacks_record(stacks, &(struct record){
				      .type = PERF_RECORD_COMM, .time = 10, .comm = { 1, 1, "new", true } });
	map(1, 11, PERF_RECORD_MISC_USER, 0x8000, "/new");
	assert_string_equal(resolve(1, 12, chain, 4)->frames[1].dso, "/old");
	assert_null(leaf(1, 12, PERF_CONTEXT_USER, 0x1010)->dso);
}

static void another_kernel_has_modules_but_no_symbols(void **state)
{
	const struct frame *frame;

	(void)state;
	map(-1, 0, PERF_RECORD_MISC_KERNEL, PROGRAM_ADDRESS, "/lib/modules/6.1.0/kernel/snd-hda.ko.xz");
	map(-1, 0, PERF_RECORD_MISC_KERNEL, 0xffffffff81000000, "[kernel.kallsyms]_text");
	assert_string_equal(leaf(1, 1, PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS)->dso, "[snd_hda]");
	frame = leaf(1, 1, PERF_CONTEXT_KERNEL, 0xffffffff81000800);
	assert_string_equal(frame->dso, "[kernel]");
	assert_null(frame->symbol);
}

static void frames_without_symbols_keep_what_is_known(void **state)
{
	const uint64_t chain[] = {
		PERF_CONTEXT_KERNEL, PROGRAM_ADDRESS, PERF_CONTEXT_USER, 0x1010, 0x2000, 0x7
	};
	char text[512] = "";
	struct json json = { text, text + sizeof(text) };

	(void)state;
	map(1, 0, PERF_RECORD_MISC_USER, 0x1000, "/no\"\xff (deleted)");
	encode_stack(&json, resolve(1, 1, chain, 6), false);
	*json.at = '\0';
#define FILE_KEYS(offset)                                                                                    \
	"\"dso\":\"/no\\\"\xef\xbf\xbd\",\"offset\":" #offset ",\"bytes\":{\"dso\":\"2f6e6f22ff\"}"
	assert_string_equal(text, ",\"stack\":[{\"ip\":\"0xffffffffa0001000\",\"dso\":\"[kernel]\"},"
				  "{\"ip\":\"0x1010\"," FILE_KEYS(20496) "},{\"ip\":\"0x2000\"," FILE_KEYS(
					  24576) "}],\"stack_truncated\":true");
}

/* No made-up stack reaches the start of a thread. */
static void assert_frames(const struct stack *stack, const uint64_t *ips, size_t count)
{
	assert_int_equal(stack->count, count);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(stack->frames[i].ip, ips[i]);
	assert_true(stack->truncated);
}

#define WORDS(...) (const uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t)
#define USER PERF_CONTEXT_USER
#define KERNEL PERF_CONTEXT_KERNEL
#define TEXT_AS_WORD 0x64726f7773736170 /* "password" */

static void a_stack_ends_before_the_first_word_that_is_no_code(void **state)
{
	(void)state;
	map(1, 1, PERF_RECORD_MISC_USER, 0x1000, "/program");
	map(1, 1, PERF_RECORD_MISC_USER, 0x8000, "//anon");
	assert_frames(resolve(1, 2, WORDS(USER, 0x1010, 0x8010, 0x1020)), WORDS(0x1010, 0x8010, 0x1020));
	assert_frames(resolve(1, 2, WORDS(USER, 0x1010, 0x5000, 0x1020)), WORDS(0x1010));
	assert_frames(resolve(1, 2, WORDS(USER, 0x1010, TEXT_AS_WORD)), WORDS(0x1010));
	assert_frames(resolve(1, 2, WORDS(KERNEL, PROGRAM_ADDRESS, USER, 0)), WORDS(PROGRAM_ADDRESS));
}

static void where_mappings_may_be_lost_only_what_cannot_be_code_is_left_out(void **state)
{
	(void)state;
	map(1, 1, PERF_RECORD_MISC_USER, 0x1000, "/program");
	stacks_record(stacks, &(struct record){ .type = PERF_RECORD_LOST, .time = 2 });
	for (int32_t pid = 1; pid <= 2; pid++)
		assert_frames(resolve(pid, 3, WORDS(USER, 0x1010, 0x5000, TEXT_AS_WORD)),
			      WORDS(0x1010, 0x5000));
}

static void a_caller_in_code_that_no_record_announced_is_found_in_proc(void **state)
{
	uint64_t ip = (uintptr_t)tear_down, data = (uintptr_t)&ip;
	char *code;

	(void)state;
	stacks_add_process(stacks, getpid(), getpid(), clock_now());
	code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_frames(
		resolve(getpid(), clock_now(), WORDS(USER, ip, (uintptr_t)code + 8, ip + 1, data, ip + 1)),
		WORDS(ip, (uintptr_t)code + 8, ip + 1));
	munmap(code, 4096);
}

static const struct stack *resolve_precise(uint16_t mode, uint64_t ip, const uint64_t *chain, size_t count)
{
	static const struct traced_event event = {
		.attr = { .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN, .precise_ip = 2 }
	};

	return stacks_resolve(
		stacks, &(struct sample){ .event = &event,
					  .misc = mode | PERF_RECORD_MISC_EXACT_IP,
					  .pid = 1,
					  .tid = 1,
					  .time = 2,
					  .ip = ip,
					  .callchain = { (const void *)chain, count * sizeof(*chain) } });
}

static void the_leaf_of_a_precise_event_is_its_ip(void **state)
{
	const uint16_t user = PERF_RECORD_MISC_USER, kernel = PERF_RECORD_MISC_KERNEL;
	const uint64_t k = PROGRAM_ADDRESS;

	(void)state;
	map(1, 1, user, 0x1000, "/program");
	assert_frames(resolve_precise(user, 0x1010, WORDS(USER, 0x1018, 0x1100)), WORDS(0x1010, 0x1100));
	assert_frames(resolve_precise(kernel, k, WORDS(KERNEL, k + 8, k + 99, USER, 0x1018)),
		      WORDS(k, k + 99, 0x1018));
	/* The interrupt arrived after the task had entered the kernel, or had left it. */
	assert_frames(resolve_precise(user, 0x1010, WORDS(KERNEL, k, k + 8, USER, 0x1018, 0x1100)),
		      WORDS(0x1010, 0x1100));
	assert_frames(resolve_precise(kernel, k, WORDS(USER, 0x1018, 0x1100)), WORDS(k, 0x1018, 0x1100));
	assert_frames(resolve_precise(user, 0x1010, WORDS(KERNEL, k)), WORDS(0x1010));
}

/* Without call frame information, the copy of the stack is walked by frame pointers. */
static void so_is_it_where_the_copy_of_the_stack_is_unwound(void **state)
{
	static const struct traced_event event = {
		.attr = { .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
			  .sample_regs_user = 0x1c0, /* bp, sp and ip of x86 */
			  .precise_ip = 2 }
	};
	const uint64_t registers[] = { 0x70000, 0x70000, 0x1018 },
		       copy[] = { 0x70010, 0x1100, 0, TEXT_AS_WORD };

	(void)state;
	map(1, 1, PERF_RECORD_MISC_USER, 0x1000, "/program");
	assert_frames(
		stacks_resolve(stacks,
			       &(struct sample){ .event = &event,
						 .misc = PERF_RECORD_MISC_USER,
						 .pid = 1,
						 .tid = 1,
						 .time = 2,
						 .ip = 0x1010,
						 .regs_user_abi = PERF_SAMPLE_REGS_ABI_64,
						 .regs_user = { (const void *)registers, sizeof(registers) },
						 .stack_user = { (const void *)copy, sizeof(copy) } }),
		WORDS(0x1010, 0x1100));
}

static void the_longest_stack_fits_into_a_line(void **state)
{
	static uint64_t chain[8000] = { PERF_CONTEXT_USER };
	static char text[1U << 20], path[4096] = "/";
	struct json json = { text, text + sizeof(text) - (128U << 10) };
	const struct stack *stack;

	(void)state;
	for (size_t i = 1; i < 8000; i++)
		chain[i] = 0x1010;
	memset(path + 1, '\x01', sizeof(path) - 3);
	path[sizeof(path) - 2] = '\xff';
	map(1, 0, PERF_RECORD_MISC_USER, 0x1000, path);
	stack = resolve(1, 1, chain, 8000);
	encode_stack(&json, stack, false);
	assert_true(stack->truncated && !json.full);
	stack = resolve(2, 1, chain, 8000);
	assert_true(stack->truncated && stack->count == STACK_FRAMES_MAX);
}

#define LIVE(name) cmocka_unit_test_setup_teardown(name, set_up_live, tear_down)
#define REPLAY(name) cmocka_unit_test_setup_teardown(name, set_up_replay, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		LIVE(a_process_that_no_record_described_is_read_from_proc),
		LIVE(the_present_is_not_used_for_an_old_sample),
		LIVE(after_lost_records_a_space_is_read_again_or_not_used),
		LIVE(code_comes_with_the_file_that_holds_it),
		LIVE(the_vdso_has_symbols),
		LIVE(a_stub_is_named_after_the_function_it_leads_to),
		REPLAY(a_bpf_program_has_its_name_while_it_is_loaded),
		REPLAY(the_caller_of_exec_is_in_the_program_that_it_replaces),
		REPLAY(another_kernel_has_modules_but_no_symbols),
		REPLAY(frames_without_symbols_keep_what_is_known),
		REPLAY(a_stack_ends_before_the_first_word_that_is_no_code),
		REPLAY(where_mappings_may_be_lost_only_what_cannot_be_code_is_left_out),
		LIVE(a_caller_in_code_that_no_record_announced_is_found_in_proc),
		REPLAY(the_leaf_of_a_precise_event_is_its_ip),
		REPLAY(so_is_it_where_the_copy_of_the_stack_is_unwound),
		REPLAY(the_longest_stack_fits_into_a_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
