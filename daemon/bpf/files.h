/* Adds to a draft what a descriptor refers to: a path as the task sees it, or a socket's addresses. No lock
 * can be taken here, so every read allows for a struct that has just been freed. */
#pragma once

#include "bpf/state.h"

#include <bpf/bpf_endian.h>

/* A path has at most half as many names as bytes, and crossing a mount takes a step too. */
#define PATH_STEPS 64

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

struct dentry_link {
	__u64 parent;
	__u32 hash, length;
	__u64 name;
};

/* Each read is a helper call, so one is made of three where the members lie side by side, as they usually do.
 */
INLINE void dentry_read_link(__u64 dentry, struct dentry_link *link)
{
	__u64 first = KERNEL_OFFSET(dentry, d_parent);

	if (KERNEL_OFFSET(dentry, d_name.len) == first + __builtin_offsetof(struct dentry_link, length) &&
	    KERNEL_OFFSET(dentry, d_name.name) == first + __builtin_offsetof(struct dentry_link, name)) {
		bpf_probe_read_kernel(link, sizeof(*link), (void *)(dentry + first));
	} else {
		link->parent = KERNEL_POINTER(dentry, dentry, d_parent);
		link->length = KERNEL_READ(dentry, dentry, d_name.len);
		link->name = KERNEL_POINTER(dentry, dentry, d_name.name);
	}
}

/* Puts one more name in front of the path. */
GLOBAL int walk_step(struct draft *draft)
{
	struct dentry_link link;
	__u64 length, start;
	__u8 *name, following;
	long copied;

	if (!draft)
		return WALK_CUT;
	if (draft->at.dentry == draft->root.dentry && draft->at.mount == draft->root.mount)
		return WALK_DONE;
	if (draft->at.dentry == draft->mount_root)
		return walk_leave_mount(draft);
	dentry_read_link(draft->at.dentry, &link);
	if (link.parent == draft->at.dentry)
		return WALK_DONE;
	length = bounded(link.length, NAME_MAX);
	if (length != link.length || draft->path_start < WORK_START + length + 1)
		return WALK_CUT;
	start = bounded(draft->path_start - length - 1, WORK_END);
	name = draft->bytes + start + 1;
	following = name[length];
	/* Read as a string: after a rename the length may be that of another name. */
	copied = bpf_probe_read_kernel_str(name, length + 1, (void *)link.name);
	name[length] = following;
	if (copied != (long)length + 1)
		return WALK_CUT;
	name[-1] = '/';
	draft->path_start = start;
	draft->at.dentry = link.parent;
	return WALK_ON;
}

GLOBAL int walk_steps(struct draft *draft)
{
	int walk = WALK_ON;

	NO_UNROLL
	for (int i = 0; i < PATH_STEPS && walk == WALK_ON; i++)
		walk = walk_step(draft);
	return walk;
}

/* Adds the path of `draft->at`, whose mount has the root `draft->mount_root`. */
GLOBAL int path_add(struct draft *draft)
{
	int walk = WALK_ON;
	__u64 start, size;

	if (!draft)
		return false;
	draft->path_start = WORK_END;
	draft->bytes[WORK_END] = '\0';
	NO_UNROLL
	for (int i = 0; i < PATH_STEPS && walk == WALK_ON; i++)
		walk = walk_steps(draft);
	draft->is_cut = walk != WALK_DONE;
	if (draft->path_start == WORK_END) {
		if (draft->is_cut)
			return false;
		draft->bytes[WORK_END - 1] = '/';
		draft->path_start--;
	}
	start = bounded(draft->path_start, WORK_END);
	size = bounded(WORK_END + 1 - start, SYSCALL_PATH_MAX + 1);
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
			bpf_probe_read_kernel(to + 4, sizeof(address->address), (void *)(sock + offset));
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
						 KERNEL_READ(dentry, dentry, d_name.name));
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

	if (!draft || !file ||
	    bpf_probe_read_kernel(&draft->at, sizeof(draft->at),
				  (void *)(file + KERNEL_OFFSET(file, f_path))))
		return false;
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
	__u64 file = 0;

	if (fd < file_count)
		bpf_probe_read_kernel(&file, sizeof(file), (void *)(files + fd * sizeof(file)));
	return file;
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
