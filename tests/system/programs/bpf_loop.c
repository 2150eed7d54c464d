/* Runs a BPF program that is attached to nothing.
 *
 *	bpf_loop NAME		loads it, prints its id, and keeps it until standard input closes
 *	bpf_loop - ID		spends a tenth of a second in it */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Several pages of machine code. */
#define STEPS 3000

static int bpf(int command, union bpf_attr *attr)
{
	int result = (int)syscall(SYS_bpf, command, attr, sizeof(*attr));

	if (result < 0) {
		perror("bpf");
		exit(1);
	}
	return result;
}

static void load(const char *name)
{
	static struct bpf_insn code[STEPS];
	static union bpf_attr attr;
	struct bpf_prog_info info = { 0 };
	int fd;

	for (int i = 1; i < STEPS - 1; i++)
		code[i] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_MUL, .imm = 1001 };
	code[0] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_MOV };
	code[STEPS - 1] = (struct bpf_insn){ .code = BPF_JMP | BPF_EXIT };
	attr.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	attr.insns = (uintptr_t)code;
	attr.insn_cnt = STEPS;
	attr.license = (uintptr_t) "";
	snprintf(attr.prog_name, sizeof(attr.prog_name), "%s", name);
	/* Before Linux 5.11, a program counts as locked memory. */
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
	fd = bpf(BPF_PROG_LOAD, &attr);
	memset(&attr, 0, sizeof(attr));
	attr.info.bpf_fd = (uint32_t)fd;
	attr.info.info_len = sizeof(info);
	attr.info.info = (uintptr_t)&info;
	bpf(BPF_OBJ_GET_INFO_BY_FD, &attr);
	dprintf(STDOUT_FILENO, "%u\n", info.id);
	getchar();
}

static void run(uint32_t id)
{
	static union bpf_attr attr;
	static char packet[64];

	attr.prog_id = id;
	attr.test.prog_fd = (uint32_t)bpf(BPF_PROG_GET_FD_BY_ID, &attr);
	attr.test.data_in = (uintptr_t)packet;
	attr.test.data_size_in = sizeof(packet);
	attr.test.repeat = 1000;
	for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;) {
		attr.test.data_size_out = 0;
		bpf(BPF_PROG_TEST_RUN, &attr);
	}
}

int main(int count, char **arguments)
{
	if (count == 2)
		load(arguments[1]);
	else if (count == 3)
		run((uint32_t)strtoul(arguments[2], NULL, 10));
	return 0;
}
