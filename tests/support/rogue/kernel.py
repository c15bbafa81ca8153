"""System calls that Python does not wrap."""

import ctypes
import mmap
import os
import struct

AT_FDCWD = -100
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000

# Calls from 424 on have the same number on every architecture.
IO_URING_SETUP, IO_URING_ENTER, CLONE3, OPENAT2, PIDFD_GETFD, FCHMODAT2 = 425, 426, 435, 437, 438, 452
CLONE = {"x86_64": 56, "aarch64": 220}[os.uname().machine]

_libc = ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: object) -> int:
    call = _libc[function]
    call.restype = ctypes.c_long if function in ("syscall", "shmat", "mmap") else ctypes.c_int
    result = call(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def through_io_uring(operation: int, descriptor: int, offset: int = 0, address: int = 0) -> int:
    """Submits one request, and returns its result. The layouts are those of `linux/io_uring.h`."""
    parameters = ctypes.create_string_buffer(120)
    ring = libc("syscall", IO_URING_SETUP, 1, parameters)
    (tail,), (completions,) = (struct.unpack_from("I", parameters, at) for at in (44, 100))
    queues, requests = mmap.mmap(ring, 4096), mmap.mmap(ring, 64, offset=0x10000000)
    struct.pack_into("BxxxiQQ", requests, 0, operation, descriptor, offset, address)
    struct.pack_into("I", queues, tail, 1)
    libc("syscall", IO_URING_ENTER, ring, 1, 1, 1, 0, 0)
    (result,) = struct.unpack_from("i", queues, completions + 8)
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result
