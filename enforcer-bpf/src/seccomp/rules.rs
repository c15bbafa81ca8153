//! The system calls that tools may not make. Calls that need a capability fail anyway, as tools hold none.

use libc::*;

use super::{Argument, Rule};

/// `AUDIT_ARCH_X86_64`. A call through another ABI has other numbers, and kills the process.
#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xC000_003E;
/// `AUDIT_ARCH_AARCH64`.
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xC000_00B7;

/// Later calls look absent until someone has read them. So do x32's, whose numbers start at 2^30.
pub const LAST_REVIEWED_CALL: u32 = SYS_mseal as u32;

/// Makes a library fall back to an older call.
pub const ABSENT: u32 = SECCOMP_RET_ERRNO | ENOSYS as u32;
const UNSUPPORTED: u32 = SECCOMP_RET_ERRNO | EOPNOTSUPP as u32;
const DENY: u32 = SECCOMP_RET_ERRNO | EPERM as u32;
const ALLOW: u32 = SECCOMP_RET_ALLOW;

/// The `libc` crate lacks it on some architectures. Its number is the same on all.
const FCHMODAT2: c_long = 452;
const SETUID: c_int = S_ISUID as c_int;
const SETGID: c_int = S_ISGID as c_int;

/// TCP and UDP, the protocols that the eBPF programs understand.
pub const INTERNET_SOCKETS: &[Rule] = &[
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_STREAM), is(2, 0)]),
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_STREAM), is(2, IPPROTO_TCP)]),
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_DGRAM), is(2, 0)]),
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET), socket_type(SOCK_DGRAM), is(2, IPPROTO_UDP)]),
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_STREAM), is(2, 0)]),
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_STREAM), is(2, IPPROTO_TCP)]),
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_DGRAM), is(2, 0)]),
    rule(ALLOW, &[SYS_socket], &[is(0, AF_INET6), socket_type(SOCK_DGRAM), is(2, IPPROTO_UDP)]),
];

pub const NO_LISTENING: &[Rule] = &[rule(DENY, &[SYS_listen], &[])];

/// Before its third version, Landlock lets a process empty a file that it may not write.
pub const NO_TRUNCATING: &[Rule] = &[
    rule(DENY, &[SYS_truncate], &[]),
    rule(DENY, &[SYS_openat], &[has(2, O_TRUNC), masked(2, O_ACCMODE, O_RDONLY)]),
    rule(DENY, &[SYS_openat], &[has(2, O_TRUNC | O_ACCMODE)]),
    #[cfg(target_arch = "x86_64")]
    rule(DENY, &[SYS_open], &[has(1, O_TRUNC), masked(1, O_ACCMODE, O_RDONLY)]),
    #[cfg(target_arch = "x86_64")]
    rule(DENY, &[SYS_open], &[has(1, O_TRUNC | O_ACCMODE)]),
];

pub const ALWAYS: &[Rule] = &[
    // Unix, raw, packet and netlink sockets. A connected pair stays connected, but a datagram pair can send anywhere.
    rule(ALLOW, &[SYS_socketpair], &[is(0, AF_UNIX), socket_type(SOCK_STREAM)]),
    rule(ALLOW, &[SYS_socketpair], &[is(0, AF_UNIX), socket_type(SOCK_SEQPACKET)]),
    rule(DENY, &[SYS_socket, SYS_socketpair], &[]),
    // These pass their requests in memory, where a filter cannot read them.
    rule(ABSENT, &[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3, SYS_openat2], &[]),
    // Other processes: their memory, descriptors, limits and shared objects.
    rule(DENY, &[SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_kcmp], &[]),
    rule(ALLOW, &[SYS_prlimit64], &[is(0, 0)]),
    rule(DENY, &[SYS_prlimit64], &[]),
    rule(DENY, &[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], &[]),
    rule(DENY, &[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink], &[]),
    rule(DENY, &[SYS_keyctl, SYS_add_key, SYS_request_key], &[]),
    // Namespaces. A new user namespace would bring every capability back.
    rule(DENY, &[SYS_unshare, SYS_setns], &[]),
    rule(ALLOW, &[SYS_clone], &[masked(0, NEW_NAMESPACES, 0)]),
    rule(DENY, &[SYS_clone], &[]),
    // Mounts, and opening a file without a path.
    rule(DENY, &[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_mount_setattr, SYS_move_mount], &[]),
    rule(DENY, &[SYS_open_tree, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_open_by_handle_at], &[]),
    // The kernel's insides.
    rule(DENY, &[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init, SYS_syslog], &[]),
    // Typing into a terminal.
    rule(DENY, &[SYS_ioctl], &[is(1, TIOCSTI as c_int)]),
    rule(DENY, &[SYS_ioctl], &[is(1, TIOCLINUX as c_int)]),
    // Owners, access lists and set-id bits, which Landlock does not govern and uid 0 changes without a capability.
    rule(DENY, &[SYS_fchown, SYS_fchownat], &[]),
    rule(UNSUPPORTED, &[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], &[]),
    rule(UNSUPPORTED, &[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], &[]),
    rule(DENY, &[SYS_fchmod], &[has(1, SETUID)]),
    rule(DENY, &[SYS_fchmod], &[has(1, SETGID)]),
    rule(DENY, &[SYS_fchmodat, FCHMODAT2, SYS_mknodat], &[has(2, SETUID)]),
    rule(DENY, &[SYS_fchmodat, FCHMODAT2, SYS_mknodat], &[has(2, SETGID)]),
    rule(ALLOW, &[SYS_openat], &[masked(3, SETUID | SETGID, 0)]),
    rule(DENY, &[SYS_openat], &[has(2, O_CREAT)]),
    rule(DENY, &[SYS_openat], &[has(2, O_TMPFILE)]),
];

/// Older spellings of the last group above.
#[cfg(target_arch = "x86_64")]
pub const LEGACY_CALLS: &[Rule] = &[
    rule(DENY, &[SYS_chown, SYS_lchown], &[]),
    rule(DENY, &[SYS_chmod, SYS_creat, SYS_mknod], &[has(1, SETUID)]),
    rule(DENY, &[SYS_chmod, SYS_creat, SYS_mknod], &[has(1, SETGID)]),
    rule(ALLOW, &[SYS_open], &[masked(2, SETUID | SETGID, 0)]),
    rule(DENY, &[SYS_open], &[has(1, O_CREAT)]),
    rule(DENY, &[SYS_open], &[has(1, O_TMPFILE)]),
];
#[cfg(target_arch = "aarch64")]
pub const LEGACY_CALLS: &[Rule] = &[];

const NEW_NAMESPACES: c_int =
    CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;

const fn rule(action: u32, calls: &'static [c_long], when: &'static [Argument]) -> Rule {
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

const fn masked(index: usize, mask: c_int, value: c_int) -> Argument {
    Argument { index, mask: mask as u32, value: value as u32 }
}
