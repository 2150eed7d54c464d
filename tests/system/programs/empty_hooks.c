/* The least that BPF can cost a system call: a program that does nothing, on each call's entry and return. It
 * prints a line once both are attached, and ends with its standard input. */
#include <bpf/bpf.h>
#include <stdio.h>

int main(void)
{
	static const char *const hooks[] = { "sys_enter", "sys_exit" };
	static const struct bpf_insn nothing[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
						   { .code = BPF_JMP | BPF_EXIT } };

	for (int i = 0; i < 2; i++) {
		int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, "empty", "MIT", nothing, 2, NULL);

		if (program < 0 || bpf_raw_tracepoint_open(hooks[i], program) < 0) {
			perror(hooks[i]);
			return 1;
		}
	}
	puts("ready");
	fflush(stdout);
	getchar();
	return 0;
}
