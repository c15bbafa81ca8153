"""A network with nothing on it."""

import ctypes
import fcntl
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, and the threads and processes that it starts, into a namespace with only its own loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, ctypes.get_errno()
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0, ctypes.get_errno()


@contextmanager
def in_network(namespace: Path) -> Iterator[None]:
    """Moves this thread into another namespace. Sockets that it opens there stay there."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside, namespace.open() as inside:
        assert libc.setns(inside.fileno(), CLONE_NEWNET) == 0, ctypes.get_errno()
        try:
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0, ctypes.get_errno()
