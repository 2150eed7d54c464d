/* Adds to a draft what a descriptor refers to: a path as the task sees it, or a socket's addresses. No lock
 * can be taken here, so every read allows for a struct that has just been freed. */
#pragma once

#include "bpf/state.h"

#include <bpf/bpf_endian.h>

/* A step takes one name, or leaves one mount. Most paths need only one batch of them. */
#define PATH_STEPS 8
#define SHORT_NAME_MAX 24

enum walk {
	WALK_ON,
	WALK_DONE,
	WALK_CUT
};

INLINE int walk_leave_mount(struct draft *draft)
{
	__u64 mount = draft->at.mount - KERNEL_OFFSET(mount, mnt);
	__u64 parent = KERNEL_POINTER(mount, mount, mnt_parent);

	if (parent == mount)
		return WALK_DONE;
	draft->at.dentry = KERNEL_POINTER(mount, mount, mnt_mountpoint);
	draft->at.mount = parent + KERNEL_OFFSET(mount, mnt);
	draft->mount_root = KERNEL_POINTER(vfsmount, draft->at.mount, mnt_root);
	return WALK_ON;
}

/* The head of a struct dentry as most kernels lay it out. */
struct dentry_head {
	__u32 flags;
	__u32 version; /* odd during a rename, and different after one */
	__u64 hash_links[2];
	__u64 parent;
	__u32 hash, length;
	__u64 name;
};

#define HEAD_MATCHES(ours, theirs)                                                                           \
	(__builtin_offsetof(struct dentry_head, ours) == KERNEL_OFFSET(dentry, theirs))

INLINE __u32 dentry_version(__u64 dentry)
{
	return KERNEL_LOAD(__u32, dentry + KERNEL_OFFSET(dentry, d_seq));
}

/* Where each read is a helper call, one takes the place of four. */
INLINE void dentry_read_head(__u64 dentry, struct dentry_head *head)
{
	if (!DIRECT_LOADS && HEAD_MATCHES(version, d_seq) && HEAD_MATCHES(parent, d_parent) &&
	    HEAD_MATCHES(length, d_name.len) && HEAD_MATCHES(name, d_name.name)) {
		bpf_probe_read_kernel(head, sizeof(*head), (void *)dentry);
	} else {
		head->version = dentry_version(dentry);
		head->parent = KERNEL_POINTER(dentry, dentry, d_parent);
		head->length = KERNEL_READ(dentry, dentry, d_name.len);
		head->name = KERNEL_POINTER(dentry, dentry, d_name.name);
	}
}

/* Copies a name to `name`, and may overwrite up to 7 bytes before it. */
INLINE void name_copy(__u8 *name, __u64 from, __u64 length)
{
	if (!DIRECT_LOADS || length > SHORT_NAME_MAX) {
		bpf_probe_read_kernel(name, length, (void *)from);
		return;
	}
	for (__u64 back = sizeof(__u64); back <= SHORT_NAME_MAX; back += sizeof(__u64)) {
		*(__u64 *)(name + length - back) = KERNEL_LOAD(__u64, from + length - back);
		if (back >= length)
			break;
	}
}

/* Puts one more name in front of the path. If that name is being changed, the next step tries again. */
INLINE int walk_step(struct draft *draft)
{
	__u64 dentry = draft->at.dentry, length, start;
	struct dentry_head head;
	__u8 *name;

	if (dentry == draft->root.dentry && draft->at.mount == draft->root.mount)
		return WALK_DONE;
	if (dentry == draft->mount_root)
		return walk_leave_mount(draft);
	dentry_read_head(dentry, &head);
	if (head.parent == dentry)
		return WALK_DONE;
	length = bounded(head.length, NAME_MAX);
	if (!head.parent || length != head.length || draft->path_start < WORK_START + length + 1)
		return WALK_CUT;
	start = bounded(draft->path_start - length - 1 - WORK_START, SYSCALL_PATH_MAX) + WORK_START;
	name = draft->bytes + start + 1;
	name_copy(name, head.name, length);
	if (dentry_version(dentry) != (head.version & ~1U))
		return WALK_ON;
	name[-1] = '/';
	draft->path_start = start;
	draft->at.dentry = head.parent;
	return WALK_ON;
}

GLOBAL int walk_steps(struct draft *draft)
{
	int walk = WALK_ON;

	if (!draft)
		return WALK_CUT;
	NO_UNROLL
	for (int i = 0; i < PATH_STEPS && walk == WALK_ON; i++)
		walk = walk_step(draft);
	return walk;
}

GLOBAL int walk_far(struct draft *draft)
{
	int walk = WALK_ON;

	NO_UNROLL
	for (int i = 0; i < SYSCALL_PATH_MAX / PATH_STEPS && walk == WALK_ON; i++)
		walk = walk_steps(draft);
	return walk;
}

/* Adds the path of `draft->at`, whose mount has the root `draft->mount_root`. */
INLINE bool path_add(struct draft *draft)
{
	__u64 start, size;
	int walk;

	draft->path_start = WORK_END;
	draft->bytes[WORK_END] = '\0';
	walk = walk_steps(draft);
	if (walk == WALK_ON)
		walk = walk_far(draft);
	draft->is_cut = walk != WALK_DONE;
	if (draft->path_start == WORK_END) {
		if (draft->is_cut)
			return false;
		draft->bytes[WORK_END - 1] = '/';
		draft->path_start--;
	}
	start = bounded(draft->path_start, WORK_END);
	size = bounded(WORK_END + 1 - start, SYSCALL_PATH_MAX + 1);
	if (size <= SHORT_COPY_MAX)
		short_copy(draft_end(draft), draft->bytes + start, size);
	else
		bpf_probe_read_kernel(draft_end(draft), size, draft->bytes + start);
	draft->size += size;
	return true;
}

struct inet_address {
	__u16 family, port;
	__u32 address;
	__u64 zero;
} __attribute__((packed));

struct inet6_address {
	__u16 family, port;
	__u32 flow;
	__u8 address[16];
	__u32 scope;
} __attribute__((packed));

INLINE __u64 unix_address_write(__u8 *to, __u64 sock)
{
	__u64 address = KERNEL_POINTER(unix_sock, sock, addr), size;

	if (!address) {
		*(__u16 *)to = AF_UNIX;
		return sizeof(__u16);
	}
	size = bounded(KERNEL_READ(unix_address, address, len), SYSCALL_ADDRESS_MAX);
	/* The name is a flexible array at the struct's end. */
	address += bpf_core_type_size(struct unix_address);
	return bpf_probe_read_kernel(to, size, (void *)address) == 0 ? size : 0;
}

/* Adds a socket's own address or its peer's, as a struct sockaddr. Returns its size, or 0 if there is none.
 */
GLOBAL __u64 socket_address_add(struct draft *draft, __u64 sock, __u32 family, __u32 of_peer)
{
	__u64 size = 0, offset;
	__u16 port;
	void *to;

	if (!draft)
		return 0;
	to = draft_end(draft);
	if (family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
		if (of_peer)
			sock = KERNEL_POINTER(unix_sock, sock, peer);
		size = sock ? unix_address_write(to, sock) : 0;
	} else if (family == AF_INET || family == AF_INET6) {
		port = of_peer ? KERNEL_READ(sock_common, sock, skc_dport)
			       : bpf_htons(KERNEL_READ(sock_common, sock, skc_num));
		if (port && family == AF_INET) {
			struct inet_address *address = to;

			*address = (struct inet_address){ AF_INET, port };
			offset = of_peer ? KERNEL_OFFSET(sock_common, skc_daddr)
					 : KERNEL_OFFSET(sock_common, skc_rcv_saddr);
			address->address = KERNEL_LOAD(__u32, sock + offset);
			size = sizeof(*address);
		} else if (port && bpf_core_field_exists(((struct sock_common *)0)->skc_v6_daddr)) {
			struct inet6_address *address = to;

			*address = (struct inet6_address){ AF_INET6, port };
			offset = of_peer ? KERNEL_OFFSET(sock_common, skc_v6_daddr)
					 : KERNEL_OFFSET(sock_common, skc_v6_rcv_saddr);
			bpf_probe_read_kernel(address->address, sizeof(address->address),
					      (void *)(sock + offset));
			size = sizeof(*address);
		}
	}
	draft->size += size;
	return size;
}

INLINE __u64 file_sock(__u64 file)
{
	return KERNEL_POINTER(socket, KERNEL_POINTER(file, file, private_data), sk);
}

/* For a file that is in no directory. */
INLINE bool nameless_file_add(struct draft *draft, struct syscall_file *head, __u64 file)
{
	__u64 inode = KERNEL_POINTER(file, file, f_inode), dentry = draft->at.dentry, sock;
	__u32 type = KERNEL_READ(inode, inode, i_mode) & S_IFMT, family;
	__u8 *name = draft_end(draft);
	long size;

	head->inode = KERNEL_READ(inode, inode, i_ino);
	if (type == S_IFIFO) {
		head->kind = SYSCALL_FILE_PIPE;
	} else if (type == S_IFSOCK) {
		sock = file_sock(file);
		head->kind = SYSCALL_FILE_SOCKET;
		head->family = family = KERNEL_READ(sock_common, sock, skc_family);
		head->type = KERNEL_READ(sock, sock, sk_type);
		head->protocol = KERNEL_READ(sock, sock, sk_protocol);
		head->peer_size = socket_address_add(draft, sock, family, true);
		head->local_size = socket_address_add(draft, sock, family, false);
	} else {
		head->kind = SYSCALL_FILE_OTHER;
		size = bpf_probe_read_kernel_str(name, NAME_MAX + 1,
						 (void *)KERNEL_POINTER(dentry, dentry, d_name.name));
		/* A namespace or a pidfd has only the name of its file system. */
		if (size <= 1 || name[0] == '/')
			size = bpf_probe_read_kernel_str(
				name, NAME_MAX + 1,
				BPF_CORE_READ((struct dentry *)dentry, d_sb, s_type, name));
		if (size <= 0)
			return false;
		draft->size += size;
	}
	return true;
}

/* Adds a `struct syscall_file` and what follows it. */
GLOBAL int file_add(struct draft *draft, __u64 file)
{
	struct syscall_file *head;
	__u64 dentry;

	if (!draft || !file)
		return false;
	draft->at.mount = KERNEL_POINTER(file, file, f_path.mnt);
	draft->at.dentry = KERNEL_POINTER(file, file, f_path.dentry);
	head = (struct syscall_file *)draft_end(draft);
	*head = (struct syscall_file){ SYSCALL_FILE_PATH };
	draft->size += sizeof(*head);
	dentry = draft->at.dentry;
	draft->mount_root = KERNEL_POINTER(vfsmount, draft->at.mount, mnt_root);
	/* Only a name that is not in the hash table can be deleted, or be no name at all. */
	if (!KERNEL_POINTER(dentry, dentry, d_hash.pprev)) {
		if (KERNEL_POINTER(dentry, dentry, d_parent) != dentry)
			head->kind = SYSCALL_FILE_DELETED;
		else if (dentry != draft->mount_root)
			return nameless_file_add(draft, head, file);
	}
	return path_add(draft);
}

INLINE __u64 file_of_descriptor(__u64 files, __u64 file_count, __u32 fd)
{
	return fd < file_count ? KERNEL_LOAD(__u64, files + fd * sizeof(void *)) : 0;
}

/* Notes what the functions above need of the task. */
INLINE void draft_look_at_files(struct draft *draft, struct task_struct *task)
{
	struct fdtable *table = task->files->fdt;
	struct fs_struct *fs = task->fs;

	draft->file_count = table->max_fds;
	draft->files = (__u64)table->fd;
	draft->root = (struct location){ (__u64)fs->root.mnt, (__u64)fs->root.dentry };
}
