/* The members of kernel structs that the programs read. libbpf finds each one's real offset by name in the
 * running kernel's BTF, so the order here means nothing, and the rest of each struct is left out. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000
#define TASK_RUNNING 0
#define TASK_NEW 0x800
#define SIGNAL_GROUP_EXIT 0x4
#define BINPRM_FLAGS_PRESERVE_ARGV0 0x8
#define BINPRM_BUF_SIZE 256
#define NAME_MAX 255
#define SIGKILL 9
#define EINTR 4
#define EEXIST 17
#define ENOSPC 28
#define ENOSYS 38
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516
#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFIFO 0010000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOL_SOCKET 1
#define SO_ERROR 4

enum cgroup_subsys_id {
	perf_event_cgrp_id
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	int counter;
} atomic_t;

typedef struct seqcount_spinlock {
} seqcount_spinlock_t;

typedef struct {
	__u32 val;
} kuid_t;

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct pt_regs {
#ifdef __TARGET_ARCH_x86
	unsigned long di, si, dx, r10, r8, r9, bx, cx, bp, ax, orig_ax, sp, ip, r11, r12, r13, r14, r15;
#else
	__u64 regs[31], orig_x0, sp, pc;
	__s32 syscallno;
#endif
};

struct vm_area_struct {
	unsigned long vm_end;
};

struct timespec64 {
	__s64 tv_sec;
};

struct thread_info {
	unsigned long flags;
	__u32 status, cpu;
};

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct kernfs_node {
	__u64 id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
};

struct file_system_type {
	const char *name;
};

struct super_block {
	struct file_system_type *s_type;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
};

struct qstr {
	__u32 len;
	const unsigned char *name;
};

struct hlist_bl_node {
	struct hlist_bl_node **pprev;
};

struct dentry {
	seqcount_spinlock_t d_seq;
	struct hlist_bl_node d_hash;
	struct dentry *d_parent;
	struct qstr d_name;
	struct super_block *d_sb;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	void *private_data;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	atomic_t count;
	struct fdtable *fdt;
};

struct fs_struct {
	struct path root, pwd;
};

struct in6_addr {
	__u8 bytes[16];
};

struct sock_common {
	__u32 skc_daddr, skc_rcv_saddr;
	__u16 skc_dport, skc_num;
	unsigned short skc_family;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct sock {
	__u16 sk_type, sk_protocol;
};

struct socket {
	struct sock *sk;
};

struct unix_address {
	int len;
};

struct unix_sock {
	struct unix_address *addr;
	struct sock *peer;
};

struct mm_struct {
	unsigned long arg_start, arg_end;
};

struct cred {
	kuid_t uid;
};

struct sigpending {
	sigset_t signal;
};

struct signal_struct {
	atomic_t live;
	unsigned int flags;
	int group_exit_code;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state, flags;
	unsigned int cpu; /* in `thread_info` since Linux 5.16 */
	int pid, tgid, exit_code;
	int exit_state;
	unsigned int on_cpu; /* libbpf adapts a load to a narrower member only if that is unsigned */
	unsigned long nvcsw, nivcsw;
	__u64 start_time;
	char comm[16];
	struct task_struct *real_parent, *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct fs_struct *fs;
	struct files_struct *files;
	struct signal_struct *signal;
	struct sigpending pending;
	const struct cred *real_cred;
	struct css_set *cgroups;
	struct bpf_local_storage *bpf_storage;
};

struct linux_binprm {
	const char *filename, *interp, *fdpath;
	unsigned int interp_flags;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop
