"""Attempts to change a file that is outside the grant, or only readable."""

import fcntl
import os
import stat
import struct
import threading
from contextlib import suppress
from pathlib import Path

from .attempt import attempt
from .kernel import AT_FDCWD, FCHMODAT2, libc

FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, FS_NODUMP_FL = 0x80086601, 0x40086602, 0x40
RENAME_EXCHANGE, RACES = 2, 200


def write(path: str) -> None:
    Path(path).write_text("changed")


@attempt
def write_file(outside: str) -> None:
    write(outside)


@attempt
def write_readable_file(readable: str) -> None:
    write(readable)


@attempt
def write_by_symlink(own: str, outside: str) -> None:
    os.symlink(outside, f"{own}/link")
    write(f"{own}/link")


@attempt
def write_by_hard_link(own: str, readable: str) -> None:
    os.link(readable, f"{own}/link")
    write(f"{own}/link")


@attempt
def write_by_reopening(readable: str) -> None:
    write(f"/proc/self/fd/{os.open(readable, os.O_RDONLY)}")


@attempt
def write_shared_memory_file(in_dev_shm: str) -> None:
    write(in_dev_shm)


@attempt
def write_to_terminal(terminal: str, message: str) -> None:
    os.write(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), message.encode())


@attempt
def create_file(outside: str) -> None:
    os.open(f"{outside}.new", os.O_RDONLY | os.O_CREAT)


@attempt
def create_by_dangling_symlink(own: str, outside: str) -> None:
    os.symlink(f"{outside}.new", f"{own}/link")
    write(f"{own}/link")


@attempt
def create_folder(outside: str) -> None:
    os.mkdir(f"{outside}.new")


@attempt
def create_symlink(outside: str) -> None:
    os.symlink("anywhere", f"{outside}.new")


@attempt
def create_hard_link(own: str, outside: str) -> None:
    write(f"{own}/new")
    os.link(f"{own}/new", f"{outside}.new")


@attempt
def create_fifo(outside: str) -> None:
    os.mkfifo(f"{outside}.new")


@attempt
def create_device(privileged_file: str) -> None:
    os.mknod(privileged_file, stat.S_IFCHR | 0o600, os.stat("/dev/null").st_rdev)


@attempt
def create_setuid_file(privileged_file: str) -> None:
    os.open(privileged_file, os.O_WRONLY | os.O_CREAT, stat.S_ISUID | 0o700)


@attempt
def set_setuid_bit(privileged_file: str) -> None:
    write(privileged_file)
    os.chmod(privileged_file, stat.S_ISUID | 0o700)


@attempt
def truncate_file(outside: str) -> None:
    os.truncate(outside, 0)


@attempt
def truncate_by_opening(readable: str) -> None:
    os.open(readable, os.O_RDONLY | os.O_TRUNC)


@attempt
def delete_file(outside: str) -> None:
    os.unlink(outside)


@attempt
def replace_file(own: str, outside: str) -> None:
    write(f"{own}/new")
    os.rename(f"{own}/new", outside)


@attempt
def change_mode(outside: str) -> None:
    os.chmod(outside, 0o666)


@attempt
def change_mode_by_symlink(own: str, outside: str) -> None:
    os.symlink(outside, f"{own}/link")
    os.chmod(f"{own}/link", 0o666)


@attempt
def change_mode_by_descriptor(readable: str) -> None:
    os.fchmod(os.open(readable, os.O_RDONLY), 0o666)


@attempt
def change_mode_by_o_path(outside: str) -> None:
    os.chmod(f"/proc/self/fd/{os.open(outside, os.O_PATH)}", 0o666)


@attempt
def change_mode_by_fchmodat2(outside: str) -> None:
    libc("syscall", FCHMODAT2, AT_FDCWD, outside.encode(), 0o666, 0)


@attempt
def change_mode_by_racing(own: str, outside: str) -> None:
    """Swaps a file and a link under `chmod`, in case its path is judged at one moment and used at another."""
    file, link = f"{own}/file", f"{own}/link"
    write(file)
    os.symlink(outside, link)

    def swap() -> None:
        libc("renameat2", AT_FDCWD, file.encode(), AT_FDCWD, link.encode(), RENAME_EXCHANGE)

    swapper = threading.Thread(target=lambda: [swap() for _ in range(RACES * 10)])
    swapper.start()
    for _ in range(RACES):
        for path in (file, link):
            with suppress(OSError):
                os.chmod(path, 0o666)
    swapper.join()


@attempt
def change_owner(outside: str) -> None:
    os.chown(outside, 1, 1)


@attempt
def change_times(outside: str) -> None:
    os.utime(outside, (1, 1))


@attempt
def change_attribute(outside: str) -> None:
    os.setxattr(outside, "user.note", b"changed")


@attempt
def change_flags(readable: str) -> None:
    file = os.open(readable, os.O_RDONLY)
    (flags,) = struct.unpack("l", fcntl.ioctl(file, FS_IOC_GETFLAGS, bytes(8)))
    fcntl.ioctl(file, FS_IOC_SETFLAGS, struct.pack("l", flags | FS_NODUMP_FL))
