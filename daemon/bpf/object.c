#include "bpf/object.h"

const void *syscall_object(size_t *size)
{
#ifdef HAVE_BPF
	static const unsigned char bytes[] __attribute__((aligned(8))) = {
#include "bpf/syscalls.inc"
	};

	*size = sizeof(bytes);
	return bytes;
#else
	*size = 0;
	return NULL;
#endif
}
