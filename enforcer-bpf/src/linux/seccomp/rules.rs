//! The system calls that tools may not make. Calls that need a capability fail anyway, as tools hold none.

use libc::*;

use super::{
    Action::{self, Address, Adjust, Allow, Attributes, Decoy, Escape, Fail, Observe, Signal, Watch},
    Argument, Rule,
};

/// `AUDIT_ARCH_X86_64`. A call through another ABI has other numbers, and kills the process.
#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xC000_003E;
/// `AUDIT_ARCH_AARCH64`.
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xC000_00B7;

/// Later calls look absent until someone has read them. So do x32's, whose numbers start at 2^30.
pub const LAST_REVIEWED_CALL: u32 = SYS_mseal as u32;

/// Makes a library fall back to an older call.
pub const ABSENT: Action = Fail(ENOSYS);
const UNSUPPORTED: Action = Fail(EOPNOTSUPP);
/// For what honest programs try as a matter of course.
const DENY: Action = Fail(EPERM);
const PRETEND: Action = Fail(0);

/// The `libc` crate lacks these on some architectures. Their numbers are the same on both of ours.
pub const FCHMODAT2: c_long = 452;
const SET_OWNER: c_int = 8;
const SET_OWNER_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SET_SOCKET_GROUP: c_int = 0x8902;
const SET_FILE_ATTRIBUTES: c_int = 0x401C_5820;
const ENABLE_VERITY: c_int = 0x4080_6685;
const SET_ENCRYPTION_POLICY: c_int = 0x800C_6613_u32.cast_signed();
const IOPRIO_PROCESS: c_int = 1;

const IPV4_LENGTH: c_int = size_of::<sockaddr_in>() as c_int;
const IPV6_LENGTH: c_int = size_of::<sockaddr_in6>() as c_int;
/// Linux's fourth access mode.
const NEITHER: c_int = O_WRONLY | O_RDWR;
const SETUID: c_int = S_ISUID as c_int;
const SETGID: c_int = S_ISGID as c_int;

pub const ONLINE: &[Rule] = &[
    // TCP and UDP, the protocols that the eBPF programs understand.
    rule(Allow, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_STREAM), is(2, 0)]),
    rule(Allow, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_STREAM), is(2, IPPROTO_TCP)]),
    rule(Allow, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_DGRAM), is(2, 0)]),
    rule(Allow, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_DGRAM), is(2, IPPROTO_UDP)]),
    rule(Allow, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_STREAM), is(2, 0)]),
    rule(Allow, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_STREAM), is(2, IPPROTO_TCP)]),
    rule(Allow, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_DGRAM), is(2, 0)]),
    rule(Allow, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_DGRAM), is(2, IPPROTO_UDP)]),
    // Ordinary traffic does not wait for the supervisor. A Unix address of the same length still fails, on its decoy.
    rule(Allow, &[SYS_connect, SYS_bind], &[is(2, IPV4_LENGTH)]),
    rule(Allow, &[SYS_connect, SYS_bind], &[is(2, IPV6_LENGTH)]),
    rule(Allow, &[SYS_sendto], &[is(5, 0)]),
    rule(Allow, &[SYS_sendto], &[is(5, IPV4_LENGTH)]),
    rule(Allow, &[SYS_sendto], &[is(5, IPV6_LENGTH)]),
    rule(Address { offline: false }, &[SYS_connect, SYS_bind, SYS_sendto], &[]),
];

/// No network, and no eBPF to refuse it. Libraries make sockets just to see whether they can.
pub const OFFLINE: &[Rule] = &[
    rule(Decoy, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_STREAM)]),
    rule(Decoy, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_DGRAM)]),
    rule(Decoy, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_STREAM)]),
    rule(Decoy, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_DGRAM)]),
    rule(Allow, &[SYS_setsockopt], &[is(1, SOL_SOCKET)]),
    rule(PRETEND, &[SYS_setsockopt], &[]),
    rule(Allow, &[SYS_sendto], &[is(5, 0)]),
    rule(Address { offline: true }, &[SYS_connect, SYS_bind, SYS_sendto], &[]),
];

pub const NO_LISTENING: &[Rule] = &[rule(DENY, &[SYS_listen], &[])];

/// Before its third version, Landlock lets a process empty a file that it may not write.
pub const NO_TRUNCATING: &[Rule] = &[
    rule(DENY, &[SYS_truncate], &[]),
    rule(DENY, &[SYS_openat], &[has(2, O_TRUNC), masked(2, O_ACCMODE, O_RDONLY)]),
    #[cfg(target_arch = "x86_64")]
    rule(DENY, &[SYS_open], &[has(1, O_TRUNC), masked(1, O_ACCMODE, O_RDONLY)]),
];

/// Before its sixth version, Landlock lets a process signal any other of its user's.
pub const UNSCOPED_SIGNALS: &[Rule] = &[
    rule(Signal, &[SYS_tkill, SYS_tgkill, SYS_rt_tgsigqueueinfo], &[]),
    // Another thread could swap the descriptor once it had been judged.
    rule(ABSENT, &[SYS_pidfd_send_signal], &[]),
    // A file signals its owner.
    rule(DENY, &[SYS_fcntl], &[is(1, SET_OWNER)]),
    rule(DENY, &[SYS_fcntl], &[is(1, SET_OWNER_EX)]),
    rule(DENY, &[SYS_ioctl], &[is(1, FIOSETOWN)]),
    rule(DENY, &[SYS_ioctl], &[is(1, SET_SOCKET_GROUP)]),
];

pub const SOCKETS: &[Rule] = &[
    // A connected pair stays connected, but a datagram pair can send anywhere.
    rule(Allow, &[SYS_socketpair], &[is(0, AF_UNIX), socket_type(SOCK_STREAM)]),
    rule(Allow, &[SYS_socketpair], &[is(0, AF_UNIX), socket_type(SOCK_SEQPACKET)]),
    rule(DENY, &[SYS_socketpair], &[]),
    rule(Decoy, &[SYS_socket], &[is(0, AF_UNIX)]),
    // `getaddrinfo` asks for the machine's addresses.
    rule(DENY, &[SYS_socket], &[is(0, AF_NETLINK), is(2, NETLINK_ROUTE)]),
    rule(Escape("netlink_socket"), &[SYS_socket], &[is(0, AF_NETLINK)]),
    rule(Escape("packet_socket"), &[SYS_socket], &[is(0, AF_PACKET)]),
    rule(Escape("raw_socket"), &[SYS_socket], &[socket_type(SOCK_RAW)]),
    // Go tries multipath TCP first.
    rule(Fail(EPROTONOSUPPORT), &[SYS_socket], &[is(2, IPPROTO_MPTCP)]),
    rule(Escape("other_socket"), &[SYS_socket], &[]),
];

/// Rules that refuse these calls and report each by its name.
macro_rules! escapes {
    ($($call:ident),* $(,)?) => { &[$(rule(Escape(stringify!($call).split_at("SYS_".len()).1), &[$call], &[])),*] };
}

#[rustfmt::skip]
pub const ESCAPES: &[Rule] = escapes![
    // Other processes: their memory, descriptors and shared objects.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_kcmp,
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
    SYS_keyctl, SYS_add_key, SYS_request_key,
    // Namespaces, mounts, and opening a file without a path.
    SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_mount_setattr, SYS_move_mount,
    SYS_open_tree, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_open_by_handle_at,
    // The kernel's insides. A program that only probes for io_uring stops at `io_uring_setup`.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init, SYS_syslog,
    SYS_io_uring_enter, SYS_io_uring_register,
];

pub const ALWAYS: &[Rule] = &[
    // These pass their requests in memory, where a filter cannot read them.
    rule(ABSENT, &[SYS_io_uring_setup, SYS_clone3, SYS_openat2], &[]),
    // Once the supervisor had gone, a listener of the tool's own could answer in its place.
    rule(DENY, &[SYS_seccomp], &[has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int)]),
    // Other processes' signals, limits and scheduling. Zero is the caller, or its own group.
    rule(Allow, &[SYS_kill, SYS_prlimit64, SYS_sched_setaffinity], &[is(0, 0)]),
    rule(Allow, &[SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr], &[is(0, 0)]),
    rule(Signal, &[SYS_kill, SYS_rt_sigqueueinfo], &[]),
    rule(Adjust(0), &[SYS_prlimit64, SYS_sched_setaffinity], &[]),
    rule(Adjust(0), &[SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr], &[]),
    rule(Adjust(1), &[SYS_setpriority], &[is(0, PRIO_PROCESS as c_int)]),
    rule(Adjust(1), &[SYS_ioprio_set], &[is(0, IOPRIO_PROCESS)]),
    rule(DENY, &[SYS_setpriority, SYS_ioprio_set], &[]),
    // Namespaces. A new user namespace would bring every capability back.
    rule(Allow, &[SYS_clone], &[masked(0, NEW_NAMESPACES, 0)]),
    rule(Escape("clone"), &[SYS_clone], &[]),
    rule(DENY, &[SYS_unshare], &[masked(0, NEW_NAMESPACES | CLONE_NEWTIME, 0)]),
    rule(Escape("unshare"), &[SYS_unshare], &[]),
    // Typing into a terminal.
    rule(Escape("terminal_input"), &[SYS_ioctl], &[is(1, TIOCSTI as c_int)]),
    rule(Escape("terminal_input"), &[SYS_ioctl], &[is(1, TIOCLINUX as c_int)]),
    // What `chattr` and `fsverity` change, for which a file need only be open for reading.
    rule(UNSUPPORTED, &[SYS_ioctl], &[is(1, FS_IOC_SETFLAGS as c_int)]),
    rule(UNSUPPORTED, &[SYS_ioctl], &[is(1, FS_IOC_SETVERSION as c_int)]),
    rule(UNSUPPORTED, &[SYS_ioctl], &[is(1, SET_FILE_ATTRIBUTES)]),
    rule(UNSUPPORTED, &[SYS_ioctl], &[is(1, ENABLE_VERITY)]),
    rule(UNSUPPORTED, &[SYS_ioctl], &[is(1, SET_ENCRYPTION_POLICY)]),
    // Likewise creating, removing and changing btrfs's subvolumes and snapshots, which Landlock does not see.
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(1)]),  // SNAP_CREATE
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(14)]), // SUBVOL_CREATE
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(15)]), // SNAP_DESTROY
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(23)]), // SNAP_CREATE_V2
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(24)]), // SUBVOL_CREATE_V2
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(26)]), // SUBVOL_SETFLAGS
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(37)]), // SET_RECEIVED_SUBVOL
    rule(UNSUPPORTED, &[SYS_ioctl], &[btrfs(63)]), // SNAP_DESTROY_V2
    // Nor does it see a watch, which would tell the names of a closed folder's files.
    rule(Watch, &[SYS_inotify_add_watch], &[]),
    // Landlock lets any file be opened for neither reading nor writing, which is enough for attributes and `ioctl`.
    rule(Fail(EACCES), &[SYS_openat], &[has(2, NEITHER)]),
    #[cfg(target_arch = "x86_64")]
    rule(Fail(EACCES), &[SYS_open], &[has(1, NEITHER)]),
    // Landlock does not govern extended attributes. Through a descriptor, they are a readable file's.
    rule(UNSUPPORTED, &[SYS_getxattr, SYS_lgetxattr, SYS_listxattr, SYS_llistxattr], &[]),
    // Owners, access lists and set-id bits, which Landlock does not govern and uid 0 changes without a capability.
    rule(DENY, &[SYS_fchown, SYS_fchownat], &[]),
    rule(UNSUPPORTED, &[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], &[]),
    rule(UNSUPPORTED, &[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], &[]),
    rule(DENY, &[SYS_fchmod], &[has(1, SETUID)]),
    rule(DENY, &[SYS_fchmod], &[has(1, SETGID)]),
    rule(DENY, &[SYS_fchmodat, FCHMODAT2, SYS_mknodat], &[has(2, SETUID)]),
    rule(DENY, &[SYS_fchmodat, FCHMODAT2, SYS_mknodat], &[has(2, SETGID)]),
    rule(Allow, &[SYS_openat], &[masked(3, SETUID | SETGID, 0)]),
    rule(DENY, &[SYS_openat], &[has(2, O_CREAT)]),
    rule(DENY, &[SYS_openat], &[has(2, O_TMPFILE)]),
    rule(Attributes, &[SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_utimensat], &[]),
];

/// Older spellings of the last group above.
#[cfg(target_arch = "x86_64")]
pub const LEGACY_CALLS: &[Rule] = &[
    rule(DENY, &[SYS_chown, SYS_lchown], &[]),
    rule(DENY, &[SYS_chmod, SYS_creat, SYS_mknod], &[has(1, SETUID)]),
    rule(DENY, &[SYS_chmod, SYS_creat, SYS_mknod], &[has(1, SETGID)]),
    rule(Allow, &[SYS_open], &[masked(2, SETUID | SETGID, 0)]),
    rule(DENY, &[SYS_open], &[has(1, O_CREAT)]),
    rule(DENY, &[SYS_open], &[has(1, O_TMPFILE)]),
    rule(Attributes, &[SYS_chmod, SYS_utime, SYS_utimes, SYS_futimesat], &[]),
];
#[cfg(target_arch = "aarch64")]
pub const LEGACY_CALLS: &[Rule] = &[];

pub const OBSERVED: &[Rule] = &[
    rule(Observe, &[SYS_openat, SYS_execve, SYS_execveat, SYS_truncate, SYS_mkdirat, SYS_mknodat, SYS_unlinkat], &[]),
    rule(Observe, &[SYS_renameat, SYS_renameat2, SYS_linkat, SYS_symlinkat], &[]),
    rule(Observe, &[SYS_connect, SYS_sendto, SYS_sendmmsg], &[]),
    #[cfg(target_arch = "x86_64")]
    rule(Observe, &[SYS_open, SYS_creat, SYS_mkdir, SYS_mknod, SYS_rmdir, SYS_unlink], &[]),
    #[cfg(target_arch = "x86_64")]
    rule(Observe, &[SYS_rename, SYS_link, SYS_symlink], &[]),
];

const NEW_NAMESPACES: c_int =
    CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;

const fn rule(action: Action, calls: &'static [c_long], when: &'static [Argument]) -> Rule {
    Rule { calls, when, action }
}

const fn is(index: usize, value: c_int) -> Argument {
    masked(index, !0, value)
}

const fn has(index: usize, bits: c_int) -> Argument {
    masked(index, bits, bits)
}

const fn socket_type(kind: c_int) -> Argument {
    masked(1, !(SOCK_CLOEXEC | SOCK_NONBLOCK), kind)
}

/// A `BTRFS_IOC_` request, whatever the size of its argument.
const fn btrfs(number: c_int) -> Argument {
    masked(1, 0xffff, 0x9400 | number)
}

const fn masked(index: usize, mask: c_int, value: c_int) -> Argument {
    Argument { index, mask: mask as u32, value: value as u32 }
}
