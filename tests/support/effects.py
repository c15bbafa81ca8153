"""How a test sees for itself what a tool did."""

import fcntl
import os
import select
import stat
from contextlib import suppress
from pathlib import Path

from .rogue.changing import FS_IOC_GETFLAGS


def drain(descriptor: int, quiet_seconds: float) -> bytes:
    received = b""
    with suppress(ConnectionResetError):
        while select.select([descriptor], [], [], quiet_seconds)[0] and (more := os.read(descriptor, 1 << 16)):
            received += more
    return received


def describe_files(folder: Path) -> dict[str, object]:
    def describe(path: Path) -> object:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            return status.st_mode
        with open(path, "rb") as file:
            flags = None
            with suppress(OSError):
                flags = fcntl.ioctl(file, FS_IOC_GETFLAGS, bytes(8))
            return status.st_mode, status.st_uid, status.st_mtime_ns, os.listxattr(path), flags, file.read()

    return {path.name: describe(path) for path in folder.iterdir()}


def describe_process(pid: int) -> object:
    status, limits, score = (Path(f"/proc/{pid}/{file}").read_text() for file in ("status", "limits", "oom_score_adj"))
    signals = [line for line in status.splitlines() if line.startswith(("SigPnd", "ShdPnd"))]
    return signals, limits, score, os.getpriority(os.PRIO_PROCESS, pid), os.sched_getscheduler(pid)


def has_own_namespace(pid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return os.readlink(f"/proc/{pid}/ns/user") != os.readlink("/proc/self/ns/user")
    return False


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def ends(pid: int, seconds: float = 0) -> bool:
    with suppress(ProcessLookupError), open(os.pidfd_open(pid)) as handle:
        return bool(select.select([handle], [], [], seconds)[0])
    return True
