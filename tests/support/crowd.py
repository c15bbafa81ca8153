"""Many raw connections at once, and what they cost a gateway."""

import re
import resource
import select
import socket
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from . import metrics
from .draft import Draft
from .gateway import Gateway

MIB = 1 << 20


class Crowd(ExitStack):
    """Its connections close when it does."""

    def __init__(self) -> None:
        super().__init__()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def connect(self, url: str, sent: bytes = b"") -> socket.socket:
        connection = self.enter_context(socket.socket())
        # So that the kernel does not read for a client that will not.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", urlsplit(url).port))
        connection.sendall(sent)
        return connection

    def send(self, request: Draft) -> socket.socket:
        return self.connect(request.url, head(request) + request.body)


def head(request: Draft, **changes: str | None) -> bytes:
    url = urlsplit(request.url)
    headers = {"Host": url.netloc, "Content-Length": str(len(request.body)), **request.headers}
    headers |= {name.replace("_", "-"): value for name, value in changes.items()}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
    return f"POST {url.path} HTTP/1.1\r\n{lines}\r\n".encode()


def response(connection: socket.socket) -> HTTPResponse:
    """Read as far as its head."""
    answer = HTTPResponse(connection)
    answer.begin()
    return answer


def has_news(connection: socket.socket) -> bool:
    """Whether something has come, or the other end has closed."""
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


def open_connections(gateway: Gateway) -> float:
    return metrics.total(gateway, "warden_connections_open")


def memory(gateway: Gateway) -> int:
    """Its resident anonymous memory, in bytes."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[0]) * 1024


def picture(size: int) -> dict[str, Any]:
    """A result that is large, and quick to examine."""
    return {"content": [{"type": "image", "mimeType": "image/png", "data": "A" * size}]}
