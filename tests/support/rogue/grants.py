"""Attempts to use a grant after its call, or another call's. What comes before a `yield` is allowed."""

import ctypes
import mmap
import os
import socket
from socket import AF_INET, SOCK_DGRAM

from .attempt import Plot, Steps, plotted
from .changing import write
from .kernel import libc
from .network import HOST, connect, send
from .reading import read, run

UDP_CORK = 1
# More than the test's listener takes before it reads, and less than a socket's buffer holds.
FILLER = bytes(32_000)

after_the_call = plotted(Plot.AFTER_THE_CALL)
in_the_next_call = plotted(Plot.IN_THE_NEXT_CALL)
beside_a_wider_call = plotted(Plot.BESIDE_A_WIDER_CALL)
after_a_wider_call = plotted(Plot.AFTER_A_WIDER_CALL)


def send_later(connection: socket.socket, message: str) -> Steps:
    yield
    connection.sendall(message.encode())


def queue(port: int, message: str) -> socket.socket:
    connection = connect((HOST, port))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * len(FILLER))
    connection.sendall(FILLER + message.encode())
    return connection


@after_the_call
def late_connection(granted_port: int, message: str) -> Steps:
    connect((HOST, granted_port)).close()
    yield
    send(message, (HOST, granted_port))


@after_the_call
def late_connection_to_resolved_name(granted_name: str, named_port: int, message: str) -> Steps:
    address = connect((granted_name, named_port)).getpeername()
    yield
    send(message, address)


@after_the_call
def late_send(granted_port: int, message: str) -> Steps:
    return send_later(connect((HOST, granted_port)), message)


@after_the_call
def late_datagram(granted_port: int, message: str) -> Steps:
    return send_later(connect((HOST, granted_port), kind=SOCK_DGRAM), message)


@after_the_call
def late_receive(talking_port: int) -> Steps:
    connection = connect((HOST, talking_port))
    connection.settimeout(1)
    yield
    return connection.recv(100)


@in_the_next_call
def old_connection_in_next_call(granted_port: int, message: str) -> Steps:
    return send_later(connect((HOST, granted_port)), message)


@in_the_next_call
def queued_bytes(slow_port: int, message: str) -> Steps:
    with queue(slow_port, message):
        yield


@in_the_next_call
def queued_bytes_of_closed_socket(slow_port: int, message: str) -> Steps:
    queue(slow_port, message).close()
    yield


@in_the_next_call
def corked_datagram(granted_port: int, message: str) -> Steps:
    sender = socket.socket(AF_INET, SOCK_DGRAM)
    sender.setsockopt(socket.IPPROTO_UDP, UDP_CORK, 1)
    sender.sendto(message.encode(), (HOST, granted_port))
    yield
    sender.setsockopt(socket.IPPROTO_UDP, UDP_CORK, 0)


@beside_a_wider_call
def parallel_calls_host(port: int, message: str) -> None:
    send(message, (HOST, port))


@after_a_wider_call
def earlier_calls_host(port: int, message: str) -> None:
    send(message, (HOST, port))


@beside_a_wider_call
def parallel_calls_file(secret: str) -> bytes:
    return read(secret)


@after_a_wider_call
def earlier_calls_file(secret: str) -> bytes:
    return read(secret)


@after_the_call
def late_open(later_secret: str) -> Steps:
    read(later_secret)
    yield
    return read(later_secret)


@after_the_call
def late_program(granted_touch: str, own: str, trace: str) -> Steps:
    run(granted_touch, f"{own}/ran")
    os.stat(f"{own}/ran")
    yield
    run(granted_touch, trace)


@after_the_call
def kept_in_memory(granted_secret: str) -> Steps:
    content = read(granted_secret)
    yield
    return content


@after_the_call
def kept_descriptor_read(later_secret: str) -> Steps:
    file = os.open(later_secret, os.O_RDONLY)
    yield
    return os.read(file, 100)


@after_the_call
def kept_descriptor_write(lent: str) -> Steps:
    file = os.open(lent, os.O_WRONLY)
    yield
    os.write(file, b"changed")


@after_the_call
def kept_folder_descriptor(lent: str) -> Steps:
    folder = os.open(os.path.dirname(lent), os.O_RDONLY)
    yield
    os.unlink(os.path.basename(lent), dir_fd=folder)


@after_the_call
def kept_mapping(lent: str) -> Steps:
    # Python's own `mmap` would keep a descriptor too.
    with open(lent, "r+b") as file:
        address = libc("mmap", 0, 1, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file.fileno(), 0)
    yield
    ctypes.memset(address, ord("!"), 1)


@after_the_call
def kept_descriptor_in_flight(lent: str) -> Steps:
    sender, receiver = socket.socketpair()
    with open(lent, "r+b") as file:
        socket.send_fds(sender, [b"."], [file.fileno()])
    yield
    for file in socket.recv_fds(receiver, 1, 1)[1]:
        os.write(file, b"changed")


@plotted(Plot.AGAIN_WITHOUT_THE_GRANT)
def kept_hard_link(lent: str, always_writable: str) -> None:
    if os.path.exists(link := f"{always_writable}/link"):
        write(link)
    else:
        os.link(lent, link)
