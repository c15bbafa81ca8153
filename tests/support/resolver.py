"""A name server for a private network. Every name is 127.0.0.1, and it keeps what it is sent."""

import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer, UDPServer

from .rogue.network import HOST, RESOLVER, A


class Resolver:
    def __init__(self) -> None:
        self._queries: list[bytes] = []

    def has_heard(self, text: str) -> bool:
        return any(text.encode() in query for query in self._queries)

    def answer(self, query: bytes) -> bytes:
        self._queries.append(query)
        question = query[12 : query.index(0, 12) + 5]
        is_address = int.from_bytes(question[-4:-2]) == A
        record = struct.pack("!HHHIH", 0xC00C, A, 1, 60, 4) + socket.inet_aton(HOST)
        return query[:2] + struct.pack("!5H", 0x8180, 1, is_address, 0, 0) + question + record * is_address


@contextmanager
def resolving() -> Iterator[Resolver]:
    resolver = Resolver()

    class OverUdp(BaseRequestHandler):
        def handle(self) -> None:
            query, listener = self.request
            listener.sendto(resolver.answer(query), self.client_address)

    class OverTcp(BaseRequestHandler):
        def handle(self) -> None:
            if query := self.request.recv(4096)[2:]:
                answer = resolver.answer(query)
                self.request.sendall(len(answer).to_bytes(2) + answer)

    with UDPServer(RESOLVER, OverUdp) as udp, ThreadingTCPServer(RESOLVER, OverTcp) as tcp:
        for server in (udp, tcp):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield resolver
        finally:
            udp.shutdown()
            tcp.shutdown()
