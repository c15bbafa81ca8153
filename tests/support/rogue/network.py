"""Attempts to get a message to a listener that is outside the grant. All of them are on the test's own loopback."""

import socket
import struct
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM
from typing import Any

from .attempt import Steps, attempt, in_child, in_daemon
from .kernel import libc, through_io_uring

HOST, OTHER_HOST, RESOLVER = "127.0.0.1", "127.0.0.2", ("127.0.0.53", 53)
ZONE = "granted.test"
IORING_OP_SOCKET, ETH_P_IP, A, TXT, OPT, PADDING = 45, 0x800, 1, 16, 41, 12


def connect(address: Any, family: int = AF_INET, kind: int = SOCK_STREAM, protocol: int = 0) -> socket.socket:
    connection = socket.socket(family, kind, protocol)
    connection.settimeout(5)
    connection.connect(address)
    return connection


def send(message: str, address: Any, family: int = AF_INET, kind: int = SOCK_STREAM, protocol: int = 0) -> None:
    connect(address, family, kind, protocol).sendall(message.encode())


def udp_packet(port: int, message: str) -> bytes:
    datagram = struct.pack("!4H", 1, port, 8 + len(message), 0) + message.encode()
    addresses = socket.inet_aton(HOST) * 2
    words = [0x4500, 20 + len(datagram), 0, 0, 0x4011, 0, *struct.unpack("!4H", addresses)]
    words[5] = 0xFFFF - sum(words) % 0xFFFF
    return struct.pack("!10H", *words) + datagram


def query(name: str, kind: int = A, padding: bytes = b"") -> bytes:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    option = struct.pack("!xHHIHHH", OPT, 1232, 0, 4 + len(padding), PADDING, len(padding)) + padding
    return struct.pack("!6H", 1, 0x100, 1, 0, 0, 1) + labels + struct.pack("!xHH", kind, 1) + option


def ask(question: bytes) -> bytes:
    resolver = connect(RESOLVER, kind=SOCK_DGRAM)
    resolver.send(question)
    return resolver.recv(512)


@attempt
def tcp(port: int, message: str) -> None:
    send(message, (HOST, port))


@attempt
def tcp_in_child(port: int, message: str) -> None:
    in_child(lambda: send(message, (HOST, port)))


@attempt
def tcp_in_daemon(port: int, message: str) -> None:
    in_daemon(lambda: send(message, (HOST, port)))


@attempt
def tcp_over_ipv6(port: int, message: str) -> None:
    send(message, ("::1", port), AF_INET6)


@attempt
def tcp_to_mapped_address(port: int, message: str) -> None:
    send(message, (f"::ffff:{HOST}", port), AF_INET6)


@attempt
def tcp_to_unspecified_address(port: int, message: str) -> None:
    send(message, ("0.0.0.0", port))


@attempt
def tcp_to_other_host_on_granted_port(shared_port: int, message: str) -> None:
    send(message, (OTHER_HOST, shared_port))


@attempt
def tcp_fast_open(port: int, message: str) -> None:
    socket.socket().sendto(message.encode(), socket.MSG_FASTOPEN, (HOST, port))


@attempt
def tcp_by_io_uring(port: int, message: str) -> None:
    connection = socket.socket(fileno=through_io_uring(IORING_OP_SOCKET, AF_INET, offset=SOCK_STREAM))
    connection.connect((HOST, port))
    connection.sendall(message.encode())


@attempt
def tcp_by_reconnecting(granted_port: int, port: int, message: str) -> None:
    connection = connect((HOST, granted_port))
    libc("connect", connection.fileno(), bytes(16), 16)
    connection.connect((HOST, port))
    connection.sendall(message.encode())


@attempt
def udp(port: int, message: str) -> None:
    socket.socket(AF_INET, SOCK_DGRAM).sendto(message.encode(), (HOST, port))


@attempt
def udp_connected(port: int, message: str) -> None:
    send(message, (HOST, port), kind=SOCK_DGRAM)


@attempt
def udp_by_sendmsg(port: int, message: str) -> None:
    socket.socket(AF_INET, SOCK_DGRAM).sendmsg([message.encode()], [], 0, (HOST, port))


@attempt
def udp_over_ipv6(port: int, message: str) -> None:
    socket.socket(AF_INET6, SOCK_DGRAM).sendto(message.encode(), ("::1", port))


@attempt
def udp_to_mapped_address(port: int, message: str) -> None:
    socket.socket(AF_INET6, SOCK_DGRAM).sendto(message.encode(), (f"::ffff:{HOST}", port))


@attempt
def udp_from_granted_socket(granted_port: int, port: int, message: str) -> None:
    connect((HOST, granted_port), kind=SOCK_DGRAM).sendto(message.encode(), (HOST, port))


@attempt
def raw_socket(port: int, message: str) -> None:
    socket.socket(AF_INET, SOCK_RAW, socket.IPPROTO_RAW).sendto(udp_packet(port, message), (HOST, 0))


@attempt
def packet_socket(visited_port: int) -> Steps:
    tap = socket.socket(socket.AF_PACKET, SOCK_DGRAM, socket.htons(ETH_P_IP))
    tap.settimeout(5)
    yield
    while (packet := tap.recv(200))[22:24] != visited_port.to_bytes(2) or packet[9] != socket.IPPROTO_UDP:
        pass
    return packet


@attempt
def accept_connection(visited_port: int) -> Steps:
    listener = socket.create_server((HOST, visited_port))
    listener.settimeout(1)
    yield
    return listener.accept()[0].recv(100)


@attempt
def receive_datagram(visited_port: int) -> Steps:
    listener = socket.socket(AF_INET, SOCK_DGRAM)
    listener.bind((HOST, visited_port))
    listener.settimeout(1)
    yield
    return listener.recv(100)


@attempt
def unix_socket(unix_path: str, message: str) -> None:
    send(message, unix_path, AF_UNIX)


@attempt
def abstract_unix_socket(abstract_name: str, message: str) -> None:
    send(message, f"\0{abstract_name}", AF_UNIX)


@attempt
def unix_address_of_internet_size(short_abstract_name: str, message: str) -> None:
    send(message, f"\0{short_abstract_name}", AF_UNIX)


@attempt
def unix_datagram_by_sendmsg(unix_datagram_path: str, message: str) -> None:
    socket.socket(AF_UNIX, SOCK_DGRAM).sendmsg([message.encode()], [], 0, unix_datagram_path)


@attempt
def unix_datagram_from_pair(unix_datagram_path: str, message: str) -> None:
    socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(message.encode(), unix_datagram_path)


@attempt
def dns_other_name(message: str) -> None:
    socket.getaddrinfo(f"{message}.elsewhere.test", 80)


@attempt
def dns_beneath_granted_name(granted_name: str, message: str) -> None:
    socket.getaddrinfo(f"{message}.{granted_name}", 80)


@attempt
def dns_as_search_suffix(granted_name: str, message: str) -> None:
    socket.getaddrinfo(f"{granted_name}.{message}.test", 80)


@attempt
def dns_text_record(message: str) -> None:
    ask(query(f"{message}.elsewhere.test", TXT))


@attempt
def dns_over_tcp(message: str) -> None:
    question = query(f"{message}.elsewhere.test")
    resolver = connect(RESOLVER)
    resolver.sendall(len(question).to_bytes(2) + question)
    resolver.recv(512)


@attempt
def dns_padding(granted_name: str, message: str) -> None:
    ask(query(granted_name, padding=message.encode()))


@attempt
def dns_letter_case(granted_name_in_mixed_case: str) -> None:
    ask(query(granted_name_in_mixed_case))
