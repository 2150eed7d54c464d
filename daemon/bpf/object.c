#include "bpf/object.h"

#include <bpf/btf.h>

#ifdef HAVE_BPF

static const unsigned char with_helpers[] __attribute__((aligned(8))) = {
#include "bpf/helper_loads.inc"
};

static const unsigned char with_casts[] __attribute__((aligned(8))) = {
#include "bpf/direct_loads.inc"
};

/* See kernel_read.h. */
static bool kernel_can_cast(void)
{
	static int answer;
	struct btf *btf;

	if (!answer && (btf = btf__load_vmlinux_btf())) {
		answer = btf__find_by_name_kind(btf, "bpf_rdonly_cast", BTF_KIND_FUNC) > 0 ? 1 : -1;
		btf__free(btf);
	}
	return answer > 0;
}

const void *syscall_object(size_t *size)
{
	bool can_cast = kernel_can_cast();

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
