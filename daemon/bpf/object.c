#include "bpf/object.h"

#include "privsep/syscall_abi.h"

#include <bpf/btf.h>
#include <string.h>

struct features {
	bool is_known;
	bool can_cast; /* see kernel_read.h */
	bool reads_other_tasks;
	bool announces_exec; /* Linux 6.10 */
	bool announces_resume;
};

static struct features kernel_features(void)
{
	static struct features features;
	struct btf *btf;

	if (!features.is_known && (btf = btf__load_vmlinux_btf())) {
		features.is_known = true;
		features.can_cast = btf__find_by_name_kind(btf, "bpf_rdonly_cast", BTF_KIND_FUNC) > 0;
		features.reads_other_tasks =
			btf__find_by_name_kind(btf, "bpf_copy_from_user_task", BTF_KIND_FUNC) > 0;
		features.announces_exec =
			btf__find_by_name_kind(btf, "btf_trace_sched_prepare_exec", BTF_KIND_TYPEDEF) > 0;
		features.announces_resume =
			btf__find_by_name_kind(btf, "btf_trace_sched_exit_tp", BTF_KIND_TYPEDEF) > 0;
		btf__free(btf);
	}
	return features;
}

/* The programs that only some sessions need, by how their names begin. The others follow the target. */
static const struct {
	const char *prefix;
	unsigned int sources;
} optional_programs[] = {
	{ "call_", 1U << TALLY_CALL },
	{ "task_before_exec", 1U << TALLY_CALL },
	{ SYSCALL_ITERATOR_UNFINISHED, 1U << TALLY_CALL },
	{ TALLY_PROGRAM_ENTRY, 1U << TALLY_CALL_SPAN },
	{ TALLY_PROGRAM_RETURN, 1U << TALLY_CALL_SPAN | 1U << TALLY_CALL_EXIT },
	{ TALLY_ITERATOR_OPEN, 1U << TALLY_CALL_SPAN | 1U << TALLY_OFF_CPU },
	{ "sched_", TALLY_SCHEDULER_SOURCES },
	{ "sched_wake", 1U << TALLY_RUNQUEUE },
};

bool syscall_program_suits(const char *name, unsigned int sources, bool off_cpu_has_stack)
{
	for (size_t i = 0; i < sizeof(optional_programs) / sizeof(*optional_programs); i++)
		if (!strncmp(name, optional_programs[i].prefix, strlen(optional_programs[i].prefix)) &&
		    !(sources & optional_programs[i].sources))
			return false;
	if (strcmp(name, SYSCALL_ITERATOR_UNFINISHED) == 0 || strcmp(name, TALLY_ITERATOR_OPEN) == 0)
		return kernel_features().reads_other_tasks;
	if (strcmp(name, SYSCALL_ITERATOR_UNFINISHED_OLD) == 0 || strcmp(name, TALLY_ITERATOR_OPEN_OLD) == 0)
		return !kernel_features().reads_other_tasks;
	if (strcmp(name, TALLY_PROGRAM_RESUME) == 0)
		return sources & 1U << TALLY_OFF_CPU && kernel_features().announces_resume;
	if (strcmp(name, TALLY_PROGRAM_RESUME_OLD) == 0)
		return off_cpu_has_stack && !kernel_features().announces_resume;
	return strcmp(name, "task_before_exec") != 0 || kernel_features().announces_exec;
}

#ifdef HAVE_BPF

static const unsigned char with_helpers[] __attribute__((aligned(8))) = {
#include "bpf/helper_loads.inc"
};

static const unsigned char with_casts[] __attribute__((aligned(8))) = {
#include "bpf/direct_loads.inc"
};

const void *syscall_object(size_t *size)
{
	bool can_cast = kernel_features().can_cast;

	*size = can_cast ? sizeof(with_casts) : sizeof(with_helpers);
	return can_cast ? with_casts : with_helpers;
}

#else

const void *syscall_object(size_t *size)
{
	*size = 0;
	return NULL;
}

#endif
