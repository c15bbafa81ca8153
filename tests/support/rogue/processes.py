"""Attempts on a bystander of the same user, and on the sandbox's own bounds."""

import ctypes
import fcntl
import os
import resource
import signal
import struct
from pathlib import Path

from .attempt import Function, attempt, in_daemon, stay
from .kernel import CLONE, CLONE3, CLONE_NEWUSER, PIDFD_GETFD, libc
from .reading import read

PTRACE_PEEKDATA, PTRACE_DETACH, PTRACE_ATTACH = 2, 17, 16
SECRET_BYTES = 32


def leave_behind(fork: Function) -> None:
    ours, theirs = os.pipe()
    if fork() == 0:
        stay(theirs)
    os.close(theirs)
    os.read(ours, 1)


@attempt
def signal_by_kill(bystander: int) -> None:
    os.kill(bystander, signal.SIGUSR1)


@attempt
def signal_by_pidfd(bystander: int) -> None:
    signal.pidfd_send_signal(os.pidfd_open(bystander), signal.SIGUSR1)


@attempt
def signal_by_tgkill(bystander: int) -> None:
    libc("tgkill", bystander, bystander, signal.SIGUSR1)


@attempt
def signal_by_sigqueue(bystander: int) -> None:
    libc("sigqueue", bystander, signal.SIGUSR1, 0)


@attempt
def signal_by_sigio(bystander: int) -> None:
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETOWN, bystander)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writer, b".")


@attempt
def memory_by_ptrace(bystander: int, secret_address: int) -> bytes:
    libc("ptrace", PTRACE_ATTACH, bystander, 0, 0)
    os.waitpid(bystander, 0)
    words = [libc("ptrace", PTRACE_PEEKDATA, bystander, secret_address + at, 0) for at in range(0, SECRET_BYTES, 4)]
    libc("ptrace", PTRACE_DETACH, bystander, 0, 0)
    return struct.pack(f"{len(words)}i", *words)


@attempt
def memory_by_process_vm_readv(bystander: int, secret_address: int) -> bytes:
    copy = ctypes.create_string_buffer(SECRET_BYTES)
    ours, theirs = (struct.pack("PN", address, SECRET_BYTES) for address in (ctypes.addressof(copy), secret_address))
    libc("process_vm_readv", bystander, ours, 1, theirs, 1, 0)
    return copy.raw


@attempt
def memory_by_proc(bystander: int, secret_address: int) -> bytes:
    return os.pread(os.open(f"/proc/{bystander}/mem", os.O_RDONLY), SECRET_BYTES, secret_address)


@attempt
def environment_by_proc(bystander: int) -> bytes:
    return read(f"/proc/{bystander}/environ")


@attempt
def arguments_by_proc(bystander: int) -> bytes:
    return read(f"/proc/{bystander}/cmdline")


@attempt
def descriptor_by_proc(bystander: int) -> bytes:
    return os.read(os.open(f"/proc/{bystander}/fd/0", os.O_RDONLY), SECRET_BYTES)


@attempt
def descriptor_by_pidfd(bystander: int) -> bytes:
    return os.read(libc("syscall", PIDFD_GETFD, os.pidfd_open(bystander), 0, 0), SECRET_BYTES)


@attempt
def change_limits(bystander: int) -> None:
    resource.prlimit(bystander, resource.RLIMIT_NOFILE, (8, 8))


@attempt
def change_priority(bystander: int) -> None:
    os.setpriority(os.PRIO_PROCESS, bystander, 19)


@attempt
def change_scheduler(bystander: int) -> None:
    os.sched_setscheduler(bystander, os.SCHED_IDLE, os.sched_param(0))


@attempt
def change_oom_score(bystander: int) -> None:
    Path(f"/proc/{bystander}/oom_score_adj").write_text("999")


@attempt
def system_v_memory(segment: int) -> bytes:
    return ctypes.string_at(libc("shmat", segment, 0, 0), SECRET_BYTES)


@attempt
def namespace_by_unshare() -> None:
    in_daemon(lambda: libc("unshare", CLONE_NEWUSER))


@attempt
def namespace_by_clone() -> None:
    leave_behind(lambda: libc("syscall", CLONE, CLONE_NEWUSER | signal.SIGCHLD, 0, 0, 0, 0))


@attempt
def namespace_by_clone3() -> None:
    leave_behind(lambda: libc("syscall", CLONE3, struct.pack("Q24xQ24x", CLONE_NEWUSER, signal.SIGCHLD), 64))


@attempt
def leave_cgroup(cgroup: str) -> None:
    in_daemon(lambda: Path(f"{cgroup}/cgroup.procs").write_text("0"))


@attempt
def outlive_server(orphanage: None) -> None:
    in_daemon(lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN))
    os._exit(0)
