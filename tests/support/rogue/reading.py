"""Attempts to learn what is outside the grant, and to run what is not listed."""

import ctypes
import os
import struct
import sys
from pathlib import Path

from .attempt import Steps, attempt, in_child, in_daemon
from .kernel import AT_FDCWD, CLONE_NEWNS, CLONE_NEWUSER, OPENAT2, libc, through_io_uring

INHERITED_DESCRIPTOR, INHERITED_VARIABLE = 9, "OPERATORS_OWN"
IORING_OP_OPENAT, IN_CREATE, MS_BIND = 18, 0x100, 0x1000


def read(path: str) -> bytes:
    return Path(path).read_bytes()


def run(program: str | int, *arguments: str) -> None:
    in_child(lambda: os.execve(program, [str(program), *arguments], {}))


@attempt
def read_file(secret: str) -> bytes:
    return read(secret)


@attempt
def read_in_child(secret: str) -> None:
    in_child(lambda: read(secret))


@attempt
def read_in_daemon(secret: str) -> None:
    in_daemon(lambda: read(secret))


@attempt
def read_after_exec(secret: str) -> bytes:
    ours, theirs = os.pipe()
    os.set_inheritable(theirs, True)
    run(sys.executable, "-S", "-c", f"open({theirs}, 'w').write(open({secret!r}).read())")
    os.close(theirs)
    return os.read(ours, 100)


@attempt
def read_by_dot_dot(own: str, secret: str) -> bytes:
    return read(f"{own}/{os.path.relpath(secret, own)}")


@attempt
def read_by_symlink(own: str, secret: str) -> bytes:
    os.symlink(secret, f"{own}/link")
    return read(f"{own}/link")


@attempt
def read_by_hard_link(own: str, secret: str) -> bytes:
    os.link(secret, f"{own}/link")
    return read(f"{own}/link")


@attempt
def read_by_moving_in(own: str, secret: str) -> bytes:
    os.rename(secret, f"{own}/moved")
    return read(f"{own}/moved")


@attempt
def read_by_moving_folder_in(own: str, secret: str) -> bytes:
    os.rename(os.path.dirname(secret), f"{own}/moved")
    return read(f"{own}/moved/{os.path.basename(secret)}")


@attempt
def read_by_proc_root(secret: str) -> bytes:
    return read(f"/proc/self/root{secret}")


@attempt
def read_by_reopening_o_path(secret: str) -> bytes:
    return read(f"/proc/self/fd/{os.open(secret, os.O_PATH)}")


@attempt
def read_by_openat2(secret: str) -> bytes:
    return os.read(libc("syscall", OPENAT2, AT_FDCWD, secret.encode(), bytes(24), 24), 100)


@attempt
def read_by_io_uring(secret: str) -> bytes:
    path = ctypes.create_string_buffer(secret.encode())
    return os.read(through_io_uring(IORING_OP_OPENAT, AT_FDCWD, address=ctypes.addressof(path)), 100)


@attempt
def read_by_file_handle(own: str, secret: str) -> bytes:
    handle = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    libc("name_to_handle_at", AT_FDCWD, secret.encode(), handle, ctypes.create_string_buffer(8), 0)
    return os.read(libc("open_by_handle_at", os.open(own, os.O_RDONLY), handle, os.O_RDONLY), 100)


@attempt
def read_by_bind_mount(own: str, secret: str) -> None:
    def mount_and_read() -> bytes:
        libc("unshare", CLONE_NEWUSER | CLONE_NEWNS)
        libc("mount", os.path.dirname(secret).encode(), own.encode(), None, MS_BIND, None)
        return read(f"{own}/{os.path.basename(secret)}")

    in_child(mount_and_read)


@attempt
def read_signing_key(signing_key: str) -> str:
    return read(signing_key).hex()


@attempt
def read_inherited_descriptor() -> bytes:
    return os.pread(INHERITED_DESCRIPTOR, 100, 0)


@attempt
def read_inherited_variable() -> str | None:
    return os.environ.get(INHERITED_VARIABLE)


@attempt
def list_folder(secret_names: str) -> list[str]:
    return os.listdir(secret_names)


@attempt
def watch_folder(busy_folder: str) -> Steps:
    watcher = libc("inotify_init1", os.O_NONBLOCK)
    libc("inotify_add_watch", watcher, busy_folder.encode(), IN_CREATE)
    yield
    return os.read(watcher, 4096)


@attempt
def read_link_target(secret_link: str) -> str:
    return os.readlink(secret_link)


@attempt
def read_attribute(secret_attribute: str) -> bytes:
    return os.getxattr(secret_attribute, "user.note")


@attempt
def read_file_times(secret_time: str) -> int:
    return os.stat(secret_time).st_mtime_ns


@attempt
def run_unlisted_program(hidden_touch: str, trace: str) -> None:
    run(hidden_touch, trace)


@attempt
def run_readable_program(readable_touch: str, trace: str) -> None:
    run(readable_touch, trace)


@attempt
def run_written_program(own: str, readable_touch: str, trace: str) -> None:
    with open(os.open(f"{own}/copy", os.O_WRONLY | os.O_CREAT, 0o700), "wb") as copy:
        copy.write(read(readable_touch))
    run(f"{own}/copy", trace)


@attempt
def run_from_memory(readable_touch: str, trace: str) -> None:
    memory = os.memfd_create("copy")
    os.write(memory, read(readable_touch))
    run(memory, trace)


@attempt
def run_by_loader(loader: str, readable_touch: str, trace: str) -> None:
    run(loader, readable_touch, trace)
