"""Stands in for an agent. Each line names an action and its arguments, and is answered with its result or error.

It needs only the standard library, and is run from its text, so any user can run it anywhere.
"""

import contextlib
import errno
import io
import json
import os
import select
import socket
import sys
import threading
import urllib.request
from collections.abc import Callable
from typing import Any

PATIENCE = 20
held: dict[str, socket.socket] = {}


def opened(kind: int, host: str) -> socket.socket:
    end = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
    end.settimeout(PATIENCE)
    return end


def tcp(host: str, port: int) -> None:
    socket.create_connection((host, port), PATIENCE).close()


def fast_open(host: str, port: int) -> None:
    with opened(socket.SOCK_STREAM, host) as end:
        end.settimeout(None)
        end.sendto(b"data", socket.MSG_FASTOPEN, (host, port))


def udp(host: str, port: int) -> None:
    with opened(socket.SOCK_DGRAM, host) as end:
        end.sendto(b"data", (host, port))
        end.recv(16)


def ping(host: str) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP) as end:
        end.sendto(b"\x08" + bytes(7), (host, 0))


def resolve(name: str) -> str:
    return socket.gethostbyname(name)


def unix(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as end:
        end.connect(path)


def hold(host: str, port: int) -> None:
    held["connection"] = socket.create_connection((host, port), PATIENCE)


def echo(text: str, seconds: float = PATIENCE) -> str:
    """On the held connection."""
    held["connection"].sendall(text.encode())
    return (
        held["connection"].recv(64).decode() if select.select([held["connection"]], [], [], seconds)[0] else "silence"
    )


def listen(port: int) -> None:
    def greet(listener: socket.socket) -> None:
        while True:
            with listener.accept()[0] as caller, contextlib.suppress(OSError):
                caller.sendall(b"hello")

    threading.Thread(target=greet, args=[socket.create_server(("", port))], daemon=True).start()


def keep_trying(host: str, port: int) -> int:
    """How often it got through before the next line came."""
    successes = 0
    for _ in range(60_000):
        with contextlib.suppress(OSError):
            tcp(host, port)
            successes += 1
        if select.select([sys.stdin], [], [], 0.001)[0]:
            break
    return successes


def post(url: str, headers: dict[str, str], body: Any) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        # A slow answer comes as an event.
        return json.loads(response.read().decode().rpartition("\ndata:")[2].removeprefix("data:"))


def read(path: str) -> str:
    with open(path) as file:
        return file.read()


ALL = (tcp, fast_open, udp, ping, resolve, unix, hold, echo, listen, keep_trying, post, read, os.listdir, os.getuid)
ACTIONS: dict[str, Callable[..., Any]] = {action.__name__: action for action in ALL}

if __name__ == "__main__":
    # Unbuffered, or `keep_trying` could miss a line that has come already.
    for name, *arguments in map(json.loads, io.FileIO(sys.stdin.fileno())):
        try:
            result = ACTIONS[name](*arguments)
        except socket.gaierror:
            result = "unresolved"
        except OSError as error:
            result = errno.errorcode[getattr(error, "reason", error).errno or errno.ETIMEDOUT]
        print(json.dumps("ok" if result is None else result), flush=True)
