#include "decode/syscall/types.h"

#include "proto/util/array.h"

/* Values come from the kernel's headers where libc's differ: on a 64-bit machine its O_LARGEFILE is 0. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/close_range.h>
#include <linux/falloc.h>
#include <linux/fadvise.h>
#include <linux/fcntl.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <linux/mman.h>
#include <linux/netlink.h>
#include <linux/prctl.h>
#include <linux/ptrace.h>
#include <linux/random.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <linux/xattr.h>

#define SOCKET_TYPE_MASK 0xf

/* The tables are lists of words, which read best when they fill their lines. */
/* clang-format off */
#define BIT(name) { (name), (name), #name }
#define PART(mask, name) { (uint32_t)(mask), (name), #name }
#define IS(name) { UINT64_MAX, (uint32_t)(name), #name }
/* For constants that the oldest supported headers lack, or have only on another architecture. */
#define NEW_BIT(name, value) { (value), (value), #name }
#define NEW(name, value) { UINT64_MAX, (value), #name }

/* Files. */
static const struct symbol_name directory[] = {
	IS(AT_FDCWD), { 0 },
};
static const struct symbol_name open_flags[] = {
	PART(O_ACCMODE, O_RDONLY), PART(O_ACCMODE, O_WRONLY), PART(O_ACCMODE, O_RDWR), BIT(O_CREAT),
	BIT(O_EXCL), BIT(O_NOCTTY), BIT(O_TRUNC), BIT(O_APPEND), BIT(O_NONBLOCK), BIT(O_SYNC), BIT(O_DSYNC),
	BIT(O_DIRECT), BIT(O_LARGEFILE), BIT(O_NOFOLLOW), BIT(O_NOATIME), BIT(O_CLOEXEC), BIT(O_PATH),
	BIT(O_TMPFILE), BIT(O_DIRECTORY), BIT(FASYNC), { 0 },
};
static const struct symbol_name descriptor_flags[] = {
	BIT(O_NONBLOCK), BIT(O_DIRECT), BIT(O_CLOEXEC), { 0 },
};
static const struct symbol_name file_type[] = {
	PART(S_IFMT, S_IFREG), PART(S_IFMT, S_IFDIR), PART(S_IFMT, S_IFCHR), PART(S_IFMT, S_IFBLK),
	PART(S_IFMT, S_IFIFO), PART(S_IFMT, S_IFLNK), PART(S_IFMT, S_IFSOCK), { 0 },
};
static const struct symbol_name access_mode[] = {
	IS(F_OK), BIT(R_OK), BIT(W_OK), BIT(X_OK), { 0 },
};
static const struct symbol_name at_flags[] = {
	BIT(AT_SYMLINK_NOFOLLOW), BIT(AT_SYMLINK_FOLLOW), BIT(AT_NO_AUTOMOUNT), BIT(AT_EMPTY_PATH),
	BIT(AT_STATX_FORCE_SYNC), BIT(AT_STATX_DONT_SYNC), BIT(AT_RECURSIVE), { 0 },
};
static const struct symbol_name access_flags[] = {
	BIT(AT_SYMLINK_NOFOLLOW), BIT(AT_EACCESS), BIT(AT_EMPTY_PATH), { 0 },
};
static const struct symbol_name unlink_flags[] = {
	BIT(AT_REMOVEDIR), { 0 },
};
static const struct symbol_name rename_flags[] = {
	BIT(RENAME_NOREPLACE), BIT(RENAME_EXCHANGE), BIT(RENAME_WHITEOUT), { 0 },
};
static const struct symbol_name statx_mask[] = {
	BIT(STATX_BASIC_STATS), BIT(STATX_TYPE), BIT(STATX_MODE), BIT(STATX_NLINK), BIT(STATX_UID),
	BIT(STATX_GID), BIT(STATX_ATIME), BIT(STATX_MTIME), BIT(STATX_CTIME), BIT(STATX_INO),
	BIT(STATX_SIZE), BIT(STATX_BLOCKS), BIT(STATX_BTIME), BIT(STATX_MNT_ID),
	NEW_BIT(STATX_DIOALIGN, 0x2000), { 0 },
};
static const struct symbol_name whence[] = {
	IS(SEEK_SET), IS(SEEK_CUR), IS(SEEK_END), IS(SEEK_DATA), IS(SEEK_HOLE), { 0 },
};
static const struct symbol_name fcntl_command[] = {
	IS(F_DUPFD), IS(F_GETFD), IS(F_SETFD), IS(F_GETFL), IS(F_SETFL), IS(F_GETLK), IS(F_SETLK),
	IS(F_SETLKW), IS(F_SETOWN), IS(F_GETOWN), IS(F_SETSIG), IS(F_GETSIG), IS(F_SETOWN_EX),
	IS(F_GETOWN_EX), IS(F_OFD_GETLK), IS(F_OFD_SETLK), IS(F_OFD_SETLKW), IS(F_SETLEASE), IS(F_GETLEASE),
	IS(F_NOTIFY), IS(F_DUPFD_CLOEXEC), IS(F_SETPIPE_SZ), IS(F_GETPIPE_SZ), IS(F_ADD_SEALS),
	IS(F_GET_SEALS), NEW(F_GETLK64, 12), NEW(F_SETLK64, 13), NEW(F_SETLKW64, 14), { 0 },
};
static const struct symbol_name close_on_exec[] = {
	BIT(FD_CLOEXEC), { 0 },
};
static const struct symbol_name seals[] = {
	BIT(F_SEAL_SEAL), BIT(F_SEAL_SHRINK), BIT(F_SEAL_GROW), BIT(F_SEAL_WRITE), BIT(F_SEAL_FUTURE_WRITE),
	{ 0 },
};
static const struct symbol_name ioctl_command[] = {
	IS(TCGETS), IS(TCSETS), IS(TCSETSW), IS(TCSETSF), IS(TCFLSH), IS(TIOCSCTTY), IS(TIOCNOTTY),
	IS(TIOCGPGRP), IS(TIOCSPGRP), IS(TIOCGWINSZ), IS(TIOCSWINSZ), IS(TIOCOUTQ), IS(TIOCGPTN),
	IS(TIOCSPTLCK), IS(TIOCGPTPEER), IS(FIONREAD), IS(FIONBIO), IS(FIOASYNC), IS(FIOCLEX), IS(FIONCLEX),
	IS(FICLONE), IS(FICLONERANGE), IS(FIFREEZE), IS(FITHAW), IS(FITRIM), IS(FS_IOC_GETFLAGS),
	IS(FS_IOC_SETFLAGS), IS(BLKSSZGET), IS(BLKGETSIZE64), IS(BLKDISCARD), IS(SIOCGIFNAME),
	IS(SIOCGIFCONF), IS(SIOCGIFFLAGS), IS(SIOCSIFFLAGS), IS(SIOCGIFADDR), IS(SIOCGIFMTU),
	IS(SIOCGIFHWADDR), IS(SIOCGIFINDEX), IS(SIOCETHTOOL), { 0 },
};
static const struct symbol_name lock_operation[] = {
	BIT(LOCK_SH), BIT(LOCK_EX), BIT(LOCK_NB), BIT(LOCK_UN), { 0 },
};
static const struct symbol_name allocate_mode[] = {
	BIT(FALLOC_FL_KEEP_SIZE), BIT(FALLOC_FL_PUNCH_HOLE), BIT(FALLOC_FL_COLLAPSE_RANGE),
	BIT(FALLOC_FL_ZERO_RANGE), BIT(FALLOC_FL_INSERT_RANGE), BIT(FALLOC_FL_UNSHARE_RANGE), { 0 },
};
static const struct symbol_name file_advice[] = {
	IS(POSIX_FADV_NORMAL), IS(POSIX_FADV_RANDOM), IS(POSIX_FADV_SEQUENTIAL), IS(POSIX_FADV_WILLNEED),
	IS(POSIX_FADV_DONTNEED), IS(POSIX_FADV_NOREUSE), { 0 },
};
static const struct symbol_name sync_flags[] = {
	BIT(SYNC_FILE_RANGE_WAIT_BEFORE), BIT(SYNC_FILE_RANGE_WRITE), BIT(SYNC_FILE_RANGE_WAIT_AFTER), { 0 },
};
static const struct symbol_name transfer_flags[] = {
	BIT(RWF_HIPRI), BIT(RWF_DSYNC), BIT(RWF_SYNC), BIT(RWF_NOWAIT), BIT(RWF_APPEND), { 0 },
};
static const struct symbol_name splice_flags[] = {
	NEW_BIT(SPLICE_F_MOVE, 1), NEW_BIT(SPLICE_F_NONBLOCK, 2), NEW_BIT(SPLICE_F_MORE, 4),
	NEW_BIT(SPLICE_F_GIFT, 8), { 0 },
};
static const struct symbol_name xattr_flags[] = {
	BIT(XATTR_CREATE), BIT(XATTR_REPLACE), { 0 },
};
static const struct symbol_name close_flags[] = {
	BIT(CLOSE_RANGE_UNSHARE), BIT(CLOSE_RANGE_CLOEXEC), { 0 },
};
static const struct symbol_name mount_flags[] = {
	PART(MS_MGC_MSK, MS_MGC_VAL), BIT(MS_RDONLY), BIT(MS_NOSUID), BIT(MS_NODEV), BIT(MS_NOEXEC),
	BIT(MS_SYNCHRONOUS), BIT(MS_REMOUNT), BIT(MS_MANDLOCK), BIT(MS_DIRSYNC), BIT(MS_NOSYMFOLLOW),
	BIT(MS_NOATIME), BIT(MS_NODIRATIME), BIT(MS_BIND), BIT(MS_MOVE), BIT(MS_REC), BIT(MS_SILENT),
	BIT(MS_UNBINDABLE), BIT(MS_PRIVATE), BIT(MS_SLAVE), BIT(MS_SHARED), BIT(MS_RELATIME),
	BIT(MS_STRICTATIME), BIT(MS_LAZYTIME), { 0 },
};
static const struct symbol_name unmount_flags[] = {
	NEW_BIT(MNT_FORCE, 1), NEW_BIT(MNT_DETACH, 2), NEW_BIT(MNT_EXPIRE, 4), NEW_BIT(UMOUNT_NOFOLLOW, 8),
	{ 0 },
};
static const struct symbol_name watch_mask[] = {
	BIT(IN_ACCESS), BIT(IN_MODIFY), BIT(IN_ATTRIB), BIT(IN_CLOSE_WRITE), BIT(IN_CLOSE_NOWRITE),
	BIT(IN_OPEN), BIT(IN_MOVED_FROM), BIT(IN_MOVED_TO), BIT(IN_CREATE), BIT(IN_DELETE),
	BIT(IN_DELETE_SELF), BIT(IN_MOVE_SELF), BIT(IN_ONLYDIR), BIT(IN_DONT_FOLLOW), BIT(IN_EXCL_UNLINK),
	BIT(IN_MASK_CREATE), BIT(IN_MASK_ADD), BIT(IN_ONESHOT), { 0 },
};
static const struct symbol_name inotify_flags[] = {
	BIT(IN_NONBLOCK), BIT(IN_CLOEXEC), { 0 },
};
static const struct symbol_name epoll_flags[] = {
	BIT(EPOLL_CLOEXEC), { 0 },
};
static const struct symbol_name epoll_operation[] = {
	IS(EPOLL_CTL_ADD), IS(EPOLL_CTL_DEL), IS(EPOLL_CTL_MOD), { 0 },
};
static const struct symbol_name eventfd_flags[] = {
	BIT(EFD_SEMAPHORE), BIT(EFD_NONBLOCK), BIT(EFD_CLOEXEC), { 0 },
};
static const struct symbol_name timerfd_flags[] = {
	BIT(TFD_NONBLOCK), BIT(TFD_CLOEXEC), { 0 },
};
static const struct symbol_name signalfd_flags[] = {
	BIT(SFD_NONBLOCK), BIT(SFD_CLOEXEC), { 0 },
};
static const struct symbol_name memfd_flags[] = {
	BIT(MFD_CLOEXEC), BIT(MFD_ALLOW_SEALING), BIT(MFD_HUGETLB), NEW_BIT(MFD_NOEXEC_SEAL, 0x8),
	NEW_BIT(MFD_EXEC, 0x10), { 0 },
};

/* The network. */
const struct symbol_name call_families[] = {
	IS(AF_UNSPEC), IS(AF_UNIX), IS(AF_INET), IS(AF_INET6), IS(AF_NETLINK), IS(AF_PACKET), IS(AF_BRIDGE),
	IS(AF_KEY), IS(AF_RDS), IS(AF_LLC), IS(AF_IB), IS(AF_MPLS), IS(AF_CAN), IS(AF_TIPC),
	IS(AF_BLUETOOTH), IS(AF_RXRPC), IS(AF_ALG), IS(AF_NFC), IS(AF_VSOCK), IS(AF_KCM), IS(AF_SMC),
	IS(AF_XDP), { 0 },
};
static const struct symbol_name socket_type[] = {
	PART(SOCKET_TYPE_MASK, SOCK_STREAM), PART(SOCKET_TYPE_MASK, SOCK_DGRAM),
	PART(SOCKET_TYPE_MASK, SOCK_RAW), PART(SOCKET_TYPE_MASK, SOCK_RDM),
	PART(SOCKET_TYPE_MASK, SOCK_SEQPACKET), PART(SOCKET_TYPE_MASK, SOCK_DCCP),
	PART(SOCKET_TYPE_MASK, SOCK_PACKET), BIT(SOCK_CLOEXEC), BIT(SOCK_NONBLOCK), { 0 },
};
static const struct symbol_name socket_flags[] = {
	BIT(SOCK_CLOEXEC), BIT(SOCK_NONBLOCK), { 0 },
};
static const struct symbol_name ip_protocol[] = {
	IS(IPPROTO_IP), IS(IPPROTO_ICMP), IS(IPPROTO_IGMP), IS(IPPROTO_TCP), IS(IPPROTO_UDP),
	IS(IPPROTO_IPV6), IS(IPPROTO_GRE), IS(IPPROTO_ESP), IS(IPPROTO_ICMPV6), IS(IPPROTO_SCTP),
	IS(IPPROTO_UDPLITE), IS(IPPROTO_RAW), IS(IPPROTO_MPTCP), { 0 },
};
static const struct symbol_name netlink_protocol[] = {
	IS(NETLINK_ROUTE), IS(NETLINK_SOCK_DIAG), IS(NETLINK_XFRM), IS(NETLINK_SELINUX), IS(NETLINK_AUDIT),
	IS(NETLINK_CONNECTOR), IS(NETLINK_NETFILTER), IS(NETLINK_KOBJECT_UEVENT), IS(NETLINK_GENERIC), { 0 },
};
static const struct symbol_name message_flags[] = {
	BIT(MSG_OOB), BIT(MSG_PEEK), BIT(MSG_DONTROUTE), BIT(MSG_CTRUNC), BIT(MSG_TRUNC), BIT(MSG_DONTWAIT),
	BIT(MSG_EOR), BIT(MSG_WAITALL), BIT(MSG_CONFIRM), BIT(MSG_ERRQUEUE), BIT(MSG_NOSIGNAL),
	BIT(MSG_MORE), BIT(MSG_WAITFORONE), BIT(MSG_ZEROCOPY), BIT(MSG_FASTOPEN), BIT(MSG_CMSG_CLOEXEC),
	{ 0 },
};
static const struct symbol_name shutdown_how[] = {
	IS(SHUT_RD), IS(SHUT_WR), IS(SHUT_RDWR), { 0 },
};
static const struct symbol_name level[] = {
	IS(SOL_IP), IS(SOL_SOCKET), IS(SOL_TCP), IS(SOL_UDP), IS(SOL_IPV6), IS(SOL_ICMPV6), IS(SOL_RAW),
	IS(SOL_PACKET), IS(SOL_NETLINK), IS(SOL_ALG), IS(SOL_TLS), IS(SOL_XDP), { 0 },
};
static const struct symbol_name socket_option[] = {
	IS(SO_DEBUG), IS(SO_REUSEADDR), IS(SO_TYPE), IS(SO_ERROR), IS(SO_DONTROUTE), IS(SO_BROADCAST),
	IS(SO_SNDBUF), IS(SO_RCVBUF), IS(SO_SNDBUFFORCE), IS(SO_RCVBUFFORCE), IS(SO_KEEPALIVE),
	IS(SO_OOBINLINE), IS(SO_PRIORITY), IS(SO_LINGER), IS(SO_REUSEPORT), IS(SO_PASSCRED), IS(SO_PEERCRED),
	IS(SO_RCVLOWAT), IS(SO_SNDLOWAT), IS(SO_RCVTIMEO), IS(SO_SNDTIMEO), IS(SO_BINDTODEVICE),
	IS(SO_ATTACH_FILTER), IS(SO_DETACH_FILTER), IS(SO_TIMESTAMP), IS(SO_TIMESTAMPNS),
	IS(SO_TIMESTAMPING), IS(SO_ACCEPTCONN), IS(SO_PEERSEC), IS(SO_PASSSEC), IS(SO_MARK), IS(SO_PROTOCOL),
	IS(SO_DOMAIN), IS(SO_BUSY_POLL), IS(SO_INCOMING_CPU), IS(SO_ATTACH_BPF), IS(SO_PEERGROUPS),
	IS(SO_ZEROCOPY), { 0 },
};
static const struct symbol_name tcp_option[] = {
	IS(TCP_NODELAY), IS(TCP_MAXSEG), IS(TCP_CORK), IS(TCP_KEEPIDLE), IS(TCP_KEEPINTVL), IS(TCP_KEEPCNT),
	IS(TCP_SYNCNT), IS(TCP_LINGER2), IS(TCP_DEFER_ACCEPT), IS(TCP_WINDOW_CLAMP), IS(TCP_INFO),
	IS(TCP_QUICKACK), IS(TCP_CONGESTION), IS(TCP_MD5SIG), IS(TCP_USER_TIMEOUT), IS(TCP_FASTOPEN),
	IS(TCP_NOTSENT_LOWAT), IS(TCP_FASTOPEN_CONNECT), IS(TCP_ULP), { 0 },
};
static const struct symbol_name ip_option[] = {
	IS(IP_TOS), IS(IP_TTL), IS(IP_HDRINCL), IS(IP_OPTIONS), IS(IP_PKTINFO), IS(IP_MTU_DISCOVER),
	IS(IP_RECVERR), IS(IP_MTU), IS(IP_FREEBIND), IS(IP_TRANSPARENT), IS(IP_BIND_ADDRESS_NO_PORT),
	IS(IP_MULTICAST_IF), IS(IP_MULTICAST_TTL), IS(IP_MULTICAST_LOOP), IS(IP_ADD_MEMBERSHIP),
	IS(IP_DROP_MEMBERSHIP), { 0 },
};
static const struct symbol_name ipv6_option[] = {
	IS(IPV6_UNICAST_HOPS), IS(IPV6_MULTICAST_IF), IS(IPV6_MULTICAST_HOPS), IS(IPV6_MULTICAST_LOOP),
	IS(IPV6_JOIN_GROUP), IS(IPV6_LEAVE_GROUP), IS(IPV6_MTU_DISCOVER), IS(IPV6_MTU), IS(IPV6_RECVERR),
	IS(IPV6_V6ONLY), IS(IPV6_RECVPKTINFO), IS(IPV6_PKTINFO), IS(IPV6_TCLASS), { 0 },
};

/* Processes. */
static const struct symbol_name clone_flags[] = {
	BIT(CLONE_VM), BIT(CLONE_FS), BIT(CLONE_FILES), BIT(CLONE_SIGHAND), BIT(CLONE_PIDFD),
	BIT(CLONE_PTRACE), BIT(CLONE_VFORK), BIT(CLONE_PARENT), BIT(CLONE_THREAD), BIT(CLONE_NEWNS),
	BIT(CLONE_SYSVSEM), BIT(CLONE_SETTLS), BIT(CLONE_PARENT_SETTID), BIT(CLONE_CHILD_CLEARTID),
	BIT(CLONE_UNTRACED), BIT(CLONE_CHILD_SETTID), BIT(CLONE_NEWCGROUP), BIT(CLONE_NEWUTS),
	BIT(CLONE_NEWIPC), BIT(CLONE_NEWUSER), BIT(CLONE_NEWPID), BIT(CLONE_NEWNET), BIT(CLONE_IO),
	BIT(CLONE_CLEAR_SIGHAND), BIT(CLONE_INTO_CGROUP), PART(CSIGNAL, SIGCHLD), BIT(CLONE_NEWTIME), { 0 },
};
static const struct symbol_name wait_options[] = {
	BIT(WNOHANG), BIT(WEXITED), BIT(WSTOPPED), BIT(WCONTINUED), BIT(WNOWAIT), BIT(__WNOTHREAD),
	BIT(__WALL), BIT(__WCLONE), { 0 },
};
static const struct symbol_name wait_which[] = {
	IS(P_ALL), IS(P_PID), IS(P_PGID), IS(P_PIDFD), { 0 },
};
static const struct symbol_name resource[] = {
	IS(RLIMIT_CPU), IS(RLIMIT_FSIZE), IS(RLIMIT_DATA), IS(RLIMIT_STACK), IS(RLIMIT_CORE), IS(RLIMIT_RSS),
	IS(RLIMIT_NPROC), IS(RLIMIT_NOFILE), IS(RLIMIT_MEMLOCK), IS(RLIMIT_AS), IS(RLIMIT_LOCKS),
	IS(RLIMIT_SIGPENDING), IS(RLIMIT_MSGQUEUE), IS(RLIMIT_NICE), IS(RLIMIT_RTPRIO), IS(RLIMIT_RTTIME),
	{ 0 },
};
static const struct symbol_name usage_who[] = {
	IS(RUSAGE_SELF), IS(RUSAGE_CHILDREN), IS(RUSAGE_THREAD), { 0 },
};
static const struct symbol_name priority_which[] = {
	IS(PRIO_PROCESS), IS(PRIO_PGRP), IS(PRIO_USER), { 0 },
};
static const struct symbol_name policy[] = {
	PART(~SCHED_RESET_ON_FORK, SCHED_NORMAL), PART(~SCHED_RESET_ON_FORK, SCHED_FIFO),
	PART(~SCHED_RESET_ON_FORK, SCHED_RR), PART(~SCHED_RESET_ON_FORK, SCHED_BATCH),
	PART(~SCHED_RESET_ON_FORK, SCHED_IDLE), PART(~SCHED_RESET_ON_FORK, SCHED_DEADLINE),
	BIT(SCHED_RESET_ON_FORK), { 0 },
};
static const struct symbol_name prctl_option[] = {
	IS(PR_SET_PDEATHSIG), IS(PR_GET_PDEATHSIG), IS(PR_GET_DUMPABLE), IS(PR_SET_DUMPABLE),
	IS(PR_GET_KEEPCAPS), IS(PR_SET_KEEPCAPS), IS(PR_SET_NAME), IS(PR_GET_NAME), IS(PR_GET_SECCOMP),
	IS(PR_SET_SECCOMP), IS(PR_CAPBSET_READ), IS(PR_CAPBSET_DROP), IS(PR_GET_SECUREBITS),
	IS(PR_SET_SECUREBITS), IS(PR_SET_TIMERSLACK), IS(PR_GET_TIMERSLACK), IS(PR_SET_MM),
	IS(PR_SET_PTRACER), IS(PR_SET_CHILD_SUBREAPER), IS(PR_GET_CHILD_SUBREAPER), IS(PR_SET_NO_NEW_PRIVS),
	IS(PR_GET_NO_NEW_PRIVS), IS(PR_SET_THP_DISABLE), IS(PR_GET_THP_DISABLE), IS(PR_CAP_AMBIENT),
	IS(PR_GET_SPECULATION_CTRL), IS(PR_SET_SPECULATION_CTRL), NEW(PR_SET_VMA, 0x53564d41), { 0 },
};
static const struct symbol_name arch_option[] = {
	NEW(ARCH_SET_GS, 0x1001), NEW(ARCH_SET_FS, 0x1002), NEW(ARCH_GET_FS, 0x1003),
	NEW(ARCH_GET_GS, 0x1004), { 0 },
};
static const struct symbol_name ptrace_request[] = {
	IS(PTRACE_TRACEME), IS(PTRACE_PEEKTEXT), IS(PTRACE_PEEKDATA), IS(PTRACE_PEEKUSR),
	IS(PTRACE_POKETEXT), IS(PTRACE_POKEDATA), IS(PTRACE_POKEUSR), IS(PTRACE_CONT), IS(PTRACE_KILL),
	IS(PTRACE_SINGLESTEP), IS(PTRACE_ATTACH), IS(PTRACE_DETACH), IS(PTRACE_SYSCALL),
	IS(PTRACE_SETOPTIONS), IS(PTRACE_GETEVENTMSG), IS(PTRACE_GETSIGINFO), IS(PTRACE_SETSIGINFO),
	IS(PTRACE_GETREGSET), IS(PTRACE_SETREGSET), IS(PTRACE_SEIZE), IS(PTRACE_INTERRUPT),
	IS(PTRACE_LISTEN), IS(PTRACE_GET_SYSCALL_INFO), { 0 },
};
static const struct symbol_name seccomp_operation[] = {
	IS(SECCOMP_SET_MODE_STRICT), IS(SECCOMP_SET_MODE_FILTER), IS(SECCOMP_GET_ACTION_AVAIL),
	IS(SECCOMP_GET_NOTIF_SIZES), { 0 },
};
static const struct symbol_name futex_operation[] = {
	PART(FUTEX_CMD_MASK, FUTEX_WAIT), PART(FUTEX_CMD_MASK, FUTEX_WAKE),
	PART(FUTEX_CMD_MASK, FUTEX_REQUEUE), PART(FUTEX_CMD_MASK, FUTEX_CMP_REQUEUE),
	PART(FUTEX_CMD_MASK, FUTEX_WAKE_OP), PART(FUTEX_CMD_MASK, FUTEX_LOCK_PI),
	PART(FUTEX_CMD_MASK, FUTEX_UNLOCK_PI), PART(FUTEX_CMD_MASK, FUTEX_TRYLOCK_PI),
	PART(FUTEX_CMD_MASK, FUTEX_WAIT_BITSET), PART(FUTEX_CMD_MASK, FUTEX_WAKE_BITSET),
	PART(FUTEX_CMD_MASK, FUTEX_WAIT_REQUEUE_PI), PART(FUTEX_CMD_MASK, FUTEX_CMP_REQUEUE_PI),
	BIT(FUTEX_PRIVATE_FLAG), BIT(FUTEX_CLOCK_REALTIME), { 0 },
};
static const struct symbol_name random_flags[] = {
	BIT(GRND_NONBLOCK), BIT(GRND_RANDOM), BIT(GRND_INSECURE), { 0 },
};

/* Memory. */
static const struct symbol_name protection[] = {
	IS(PROT_NONE), BIT(PROT_READ), BIT(PROT_WRITE), BIT(PROT_EXEC), BIT(PROT_GROWSDOWN),
	BIT(PROT_GROWSUP), { 0 },
};
static const struct symbol_name map_flags[] = {
	PART(MAP_TYPE, MAP_SHARED), PART(MAP_TYPE, MAP_PRIVATE), PART(MAP_TYPE, MAP_SHARED_VALIDATE),
	BIT(MAP_FIXED), BIT(MAP_ANONYMOUS), BIT(MAP_NORESERVE), BIT(MAP_POPULATE), BIT(MAP_NONBLOCK),
	BIT(MAP_GROWSDOWN), BIT(MAP_DENYWRITE), BIT(MAP_EXECUTABLE), BIT(MAP_LOCKED), BIT(MAP_STACK),
	BIT(MAP_HUGETLB), BIT(MAP_SYNC), BIT(MAP_FIXED_NOREPLACE), { 0 },
};
static const struct symbol_name remap_flags[] = {
	BIT(MREMAP_MAYMOVE), BIT(MREMAP_FIXED), BIT(MREMAP_DONTUNMAP), { 0 },
};
static const struct symbol_name memory_advice[] = {
	IS(MADV_NORMAL), IS(MADV_RANDOM), IS(MADV_SEQUENTIAL), IS(MADV_WILLNEED), IS(MADV_DONTNEED),
	IS(MADV_FREE), IS(MADV_REMOVE), IS(MADV_DONTFORK), IS(MADV_DOFORK), IS(MADV_MERGEABLE),
	IS(MADV_UNMERGEABLE), IS(MADV_HUGEPAGE), IS(MADV_NOHUGEPAGE), IS(MADV_DONTDUMP), IS(MADV_DODUMP),
	IS(MADV_WIPEONFORK), IS(MADV_KEEPONFORK), IS(MADV_COLD), IS(MADV_PAGEOUT),
	NEW(MADV_POPULATE_READ, 22), NEW(MADV_POPULATE_WRITE, 23), NEW(MADV_COLLAPSE, 25), { 0 },
};
static const struct symbol_name msync_flags[] = {
	BIT(MS_ASYNC), BIT(MS_INVALIDATE), BIT(MS_SYNC), { 0 },
};
static const struct symbol_name lock_flags[] = {
	BIT(MLOCK_ONFAULT), { 0 },
};
static const struct symbol_name lock_all_flags[] = {
	BIT(MCL_CURRENT), BIT(MCL_FUTURE), BIT(MCL_ONFAULT), { 0 },
};

/* Signals and time. */
static const struct symbol_name mask_how[] = {
	IS(SIG_BLOCK), IS(SIG_UNBLOCK), IS(SIG_SETMASK), { 0 },
};
static const struct symbol_name clock_id[] = {
	IS(CLOCK_REALTIME), IS(CLOCK_MONOTONIC), IS(CLOCK_PROCESS_CPUTIME_ID), IS(CLOCK_THREAD_CPUTIME_ID),
	IS(CLOCK_MONOTONIC_RAW), IS(CLOCK_REALTIME_COARSE), IS(CLOCK_MONOTONIC_COARSE), IS(CLOCK_BOOTTIME),
	IS(CLOCK_REALTIME_ALARM), IS(CLOCK_BOOTTIME_ALARM), IS(CLOCK_TAI), { 0 },
};
static const struct symbol_name timer_flags[] = {
	BIT(TIMER_ABSTIME), { 0 },
};
static const struct symbol_name timer_which[] = {
	IS(ITIMER_REAL), IS(ITIMER_VIRTUAL), IS(ITIMER_PROF), { 0 },
};
/* clang-format on */

static const struct symbol_choice fcntl_values[] = {
	{ F_SETFD, close_on_exec }, { F_SETFL, open_flags }, { F_ADD_SEALS, seals }, { 0 }
};
static const struct symbol_choice protocols[] = {
	{ AF_INET, ip_protocol }, { AF_INET6, ip_protocol }, { AF_NETLINK, netlink_protocol }, { 0 }
};
static const struct symbol_choice options[] = { { SOL_SOCKET, socket_option },
						{ SOL_TCP, tcp_option },
						{ SOL_IP, ip_option },
						{ SOL_IPV6, ipv6_option },
						{ 0 } };

static const struct call_member open_how[] = { { "flags", "open_flags", 0 }, { "mode", "mode", 8 }, { 0 } };
static const struct call_member clone_args[] = { { "flags", "clone_flags", 0 }, { 0 } };
static const struct call_member message[] = { { "addr", "address_in", 0 }, { 0 } };
static const struct call_member option_value[] = { { "error", "error", 0 }, { 0 } };

#define NAMED(table, integer)                                                                                \
	{                                                                                                    \
#table, integer, table                                                                       \
	}

static const struct call_type types[] = {
	{ "int", CALL_INT },
	{ "uint", CALL_UINT },
	{ "long", CALL_LONG },
	{ "ulong", CALL_ULONG },
	{ "ptr", CALL_POINTER },
	{ "s64", CALL_S64 },
	{ "u64", CALL_U64 },
	{ "offset", CALL_OFFSET },
	{ "pid", CALL_INT },

	{ "fd", CALL_INT, .reads = SYSCALL_ARG_FD },
	{ "closed_fd", CALL_INT, .reads = SYSCALL_ARG_FD_CLOSING },
	{ "dirfd", CALL_INT, directory, .reads = SYSCALL_ARG_FD },
	{ "fd_pair", CALL_POINTER, .reads = SYSCALL_ARG_BYTES_OUT, .size = 2 * sizeof(int) },
	{ "path", CALL_POINTER, .reads = SYSCALL_ARG_STRING },
	{ "path_out", CALL_POINTER, .reads = SYSCALL_ARG_STRING_OUT },
	{ "text", CALL_POINTER, .reads = SYSCALL_ARG_STRING },
	{ "argv", CALL_POINTER, .reads = SYSCALL_ARG_ARGV },
	{ "address_in", CALL_POINTER, .reads = SYSCALL_ARG_ADDRESS_IN },
	{ "address_out", CALL_POINTER, .reads = SYSCALL_ARG_ADDRESS_OUT },
	{ "accepted", CALL_POINTER, .reads = SYSCALL_ARG_ACCEPTED },
	{ "message_in", CALL_POINTER, .reads = SYSCALL_ARG_MESSAGE_IN, .members = message },
	{ "message_out", CALL_POINTER, .reads = SYSCALL_ARG_MESSAGE_OUT, .members = message },
	{ "open_how", CALL_POINTER, .reads = SYSCALL_ARG_BYTES_IN, .size = 16, .members = open_how },
	{ "clone_args", CALL_POINTER, .reads = SYSCALL_ARG_BYTES_IN, .size = 8, .members = clone_args },
	{ "option_value", CALL_POINTER, .reads = SYSCALL_ARG_SOCKET_ERROR, .members = option_value },

	{ "mode", CALL_U16, file_type, STYLE_MODE },
	{ "open_mode", CALL_U16, file_type, STYLE_OPEN_MODE, .chooser = 1 },
	{ "signal", CALL_INT, .style = STYLE_SIGNAL },
	{ "error", CALL_INT, .style = STYLE_ERROR },
	{ "mapping", CALL_S64, .style = STYLE_ADDRESS },
	{ "fcntl_value", CALL_ULONG, .chooser = 1, .choices = fcntl_values },
	{ "protocol", CALL_INT, .chooser = 2, .choices = protocols },
	{ "option", CALL_INT, .chooser = 1, .choices = options },
	{ "namespaces", CALL_UINT, clone_flags },

	NAMED(open_flags, CALL_UINT),
	NAMED(descriptor_flags, CALL_UINT),
	NAMED(access_mode, CALL_UINT),
	NAMED(at_flags, CALL_UINT),
	NAMED(access_flags, CALL_UINT),
	NAMED(unlink_flags, CALL_UINT),
	NAMED(rename_flags, CALL_UINT),
	NAMED(statx_mask, CALL_UINT),
	NAMED(whence, CALL_INT),
	NAMED(fcntl_command, CALL_INT),
	NAMED(ioctl_command, CALL_UINT),
	NAMED(lock_operation, CALL_UINT),
	NAMED(allocate_mode, CALL_UINT),
	NAMED(file_advice, CALL_INT),
	NAMED(sync_flags, CALL_UINT),
	NAMED(transfer_flags, CALL_UINT),
	NAMED(splice_flags, CALL_UINT),
	NAMED(xattr_flags, CALL_UINT),
	NAMED(close_flags, CALL_UINT),
	NAMED(mount_flags, CALL_ULONG),
	NAMED(unmount_flags, CALL_UINT),
	NAMED(watch_mask, CALL_UINT),
	NAMED(inotify_flags, CALL_UINT),
	NAMED(epoll_flags, CALL_UINT),
	NAMED(epoll_operation, CALL_INT),
	NAMED(eventfd_flags, CALL_UINT),
	NAMED(timerfd_flags, CALL_UINT),
	NAMED(signalfd_flags, CALL_UINT),
	NAMED(memfd_flags, CALL_UINT),
	{ "family", CALL_INT, call_families },
	NAMED(socket_type, CALL_UINT),
	NAMED(socket_flags, CALL_UINT),
	NAMED(message_flags, CALL_UINT),
	NAMED(shutdown_how, CALL_INT),
	NAMED(level, CALL_INT),
	NAMED(clone_flags, CALL_ULONG),
	NAMED(wait_options, CALL_UINT),
	NAMED(wait_which, CALL_INT),
	NAMED(resource, CALL_INT),
	NAMED(usage_who, CALL_INT),
	NAMED(priority_which, CALL_INT),
	NAMED(policy, CALL_UINT),
	NAMED(prctl_option, CALL_INT),
	NAMED(arch_option, CALL_INT),
	NAMED(ptrace_request, CALL_LONG),
	NAMED(seccomp_operation, CALL_INT),
	NAMED(futex_operation, CALL_UINT),
	NAMED(random_flags, CALL_UINT),
	NAMED(protection, CALL_ULONG),
	NAMED(map_flags, CALL_ULONG),
	NAMED(remap_flags, CALL_ULONG),
	NAMED(memory_advice, CALL_INT),
	NAMED(msync_flags, CALL_UINT),
	NAMED(lock_flags, CALL_UINT),
	NAMED(lock_all_flags, CALL_UINT),
	NAMED(mask_how, CALL_INT),
	NAMED(clock_id, CALL_INT),
	NAMED(timer_flags, CALL_UINT),
	NAMED(timer_which, CALL_INT),
};

const struct call_type *call_type_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_LENGTH(types); i++)
		if (call_type_is(&types[i], name))
			return &types[i];
	return NULL;
}
