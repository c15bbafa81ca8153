"""A server of one era, on HTTP or stdio, whose every byte a test can choose."""

import json
import secrets
import select
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from email.message import Message
from pathlib import Path
from queue import Queue
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any

from .client import LEGACY, META, MODERN, Client
from .draft import Draft, Sent, draft_call
from .server import ECHO, Connection, Received, ToolServer, tool

HOLD = tool("hold", description="Waits for the test.", annotations={"readOnlyHint": True})


class Process(StreamRequestHandler):
    """The pipes of one `relay.py`."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        puppet = self.server.puppet
        self.pids = json.loads(self.rfile.readline())
        puppet.processes.append(self)
        with suppress(ConnectionError):
            for line in self.rfile:
                puppet.received.append(received := Received("POST", Message(), line))
                puppet.take(Request(puppet, self, received))

    def crash(self) -> None:
        self.connection.shutdown(socket.SHUT_RDWR)

    def is_reaped(self) -> bool:
        return not any(Path(f"/proc/{pid}").exists() for pid in self.pids)


class Request:
    """A message that reached a puppet, and the way back."""

    def __init__(self, puppet: "Puppet", wire: Connection | Process, received: Received) -> None:
        self.puppet, self.wire, self.body, self.headers = puppet, wire, received.body, received.headers
        self.message = received.message
        self.id, self.params = self.message.get("id"), self.message.get("params", {})
        self.reply_headers: dict[str, str] = {}
        self.ended, self._is_open = threading.Event(), isinstance(wire, Process)

    def open(self, status: int = 200, **headers: str) -> None:
        if not self._is_open:
            self._is_open = True
            self.wire.open_stream(status, **self.reply_headers, **headers)

    def write(self, chunk: bytes) -> None:
        self.open()
        self.wire.wfile.write(chunk)

    def say(self, message: bytes) -> None:
        self.write(message + b"\n" if isinstance(self.wire, Process) else b"data: " + message + b"\n\n")

    def send(self, **members: Any) -> None:
        self.say(encoded(**members))

    def progress(self, progress: int, **more: Any) -> None:
        token = self.params["_meta"]["progressToken"]
        self.send(method="notifications/progress", params={"progressToken": token, "progress": progress, **more})

    def response(self, result: dict[str, Any] | None = None) -> bytes:
        """With no `result`, what a well-behaved server would answer."""
        result = self.puppet.answer(self.message["method"], self.params) if result is None else result
        if result is None:
            return encoded(id=self.id, error={"code": -32601, "message": "Method not found"})
        return encoded(id=self.id, result={"resultType": "complete", **result} if self.puppet.is_modern else result)

    def finish(self, result: dict[str, Any] | None = None) -> None:
        self.finish_with(self.response(result))

    def finish_with(self, message: bytes, status: int = 200, **headers: str) -> None:
        if self._is_open:
            self.say(message)
        else:
            self.wire.whole(status, message, **self.reply_headers, **headers)
        self.ended.set()

    def hang_up(self) -> None:
        """Closes the connection, or crashes the process."""
        self.wire.connection.shutdown(socket.SHUT_RDWR)
        self.ended.set()

    def is_cancelled(self) -> bool:
        if self.puppet.is_modern and isinstance(self.wire, Connection):
            return bool(select.select([self.wire.connection], [], [], 0)[0])
        return any(
            notice.params["requestId"] == self.id and notice.peer == self.peer
            for notice in self.puppet.heard("notifications/cancelled")
        )

    @property
    def peer(self) -> Any:
        """The process or session that it came by."""
        return self.wire if isinstance(self.wire, Process) else self.headers["mcp-session-id"]


class Puppet(ToolServer):
    """It behaves well, except that `scripts` take over methods and that calls of `hold` wait for the test."""

    def __init__(self, transport: str, revision: str, tools: list[dict[str, Any]] | None = None, port: int = 0) -> None:
        self.transport, self.is_modern = transport, revision == MODERN
        self.scripts: dict[str, Callable[[Request], None]] = {}
        self.requests: list[Request] = []
        self.held: Queue[Request] = Queue()
        self.processes: list[Process] = []
        self.sessions: set[str] = set()
        self.listeners: list[Request] = []
        super().__init__([ECHO, HOLD] if tools is None else tools, (revision,), port)
        self.capabilities = {"tools": {"listChanged": True}, "logging": {}}
        self._pipes = ThreadingTCPServer(("127.0.0.1", 0), Process)
        self._pipes.daemon_threads, self._pipes.puppet = True, self
        threading.Thread(target=self._pipes.serve_forever, args=(0.05,), daemon=True).start()

    def settings(self, *habits: str) -> dict[str, Any]:
        """Its entry in `mcpServers`. `relay.py` has the habits."""
        if self.transport == "http":
            return {"url": self.url}
        arguments = [str(Path(__file__).with_name("relay.py")), str(self._pipes.server_address[1]), *habits]
        return {"command": sys.executable, "args": arguments, "sandbox": {"network": "any"}}

    def begin(self, call: Draft) -> tuple[Sent, Request]:
        """Both ends of a call of `hold`."""
        return call.send(), self.held.get(timeout=30)

    def hold(self, client: Client, **params: Any) -> tuple[Sent, Request]:
        return self.begin(draft_call(client, "hold", **params))

    def heard(self, method: str | None) -> list[Request]:
        """With None, the responses."""
        return [request for request in self.requests if request.message.get("method") == method]

    def announce(self, method: str) -> None:
        for listener in self.listeners:
            params = {"_meta": {f"{META}subscriptionId": listener.id}} if self.is_modern else {}
            with suppress(OSError):
                listener.send(method=method, params=params)

    def close(self) -> None:
        for request in [*self.requests, *self.listeners]:
            with suppress(OSError):
                request.hang_up()
            request.ended.set()
        self._pipes.shutdown()
        self._pipes.server_close()
        super().close()

    def handle(self, connection: Connection, received: Received) -> None:
        request, session = Request(self, connection, received), received.headers["mcp-session-id"]
        if session and session not in self.sessions:
            return connection.whole(404)
        if received.verb == "DELETE":
            self.sessions.discard(session)
            return connection.whole(200)
        if received.verb == "GET":
            self.scripts.get("GET", self._listen)(request)
        elif not self.take(request):
            return connection.whole(202)
        request.ended.wait()

    def take(self, request: Request) -> bool:
        """Says whether the message is one that gets an answer."""
        self.requests.append(request)
        method = request.message.get("method")
        if method == "notifications/initialized" and self.transport == "stdio":
            self.listeners.append(request)
        if method is None or request.id is None:
            return False
        if method == "initialize" and self.revisions == (LEGACY,):
            request.reply_headers["mcp_session_id"] = session = secrets.token_hex(8)
            self.sessions.add(session)
        if method in self.scripts:
            self.scripts[method](request)
        elif method == "subscriptions/listen":
            self._listen(request)
        elif method == "tools/call" and request.params["name"] == "hold":
            self.held.put(request)
        else:
            request.finish()
        return True

    def _listen(self, request: Request) -> None:
        request.open()
        if self.is_modern:
            params = {"notifications": request.params["notifications"], "_meta": {f"{META}subscriptionId": request.id}}
            request.send(method="notifications/subscriptions/acknowledged", params=params)
        self.listeners.append(request)


def encoded(**members: Any) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **members}).encode()
