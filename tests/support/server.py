"""A tool server on loopback that keeps what reached it. Tests subclass it to misbehave."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .client import LEGACY, MODERN


def tool(name: str, properties: dict[str, Any] | None = None, **more: Any) -> dict[str, Any]:
    return {"name": name, "inputSchema": {"type": "object", "properties": properties or {}}, **more}


def text(content: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": content}]}


ECHO = tool("echo", {"text": {"type": "string"}}, description="Repeats text.", annotations={"readOnlyHint": True})


@dataclass
class Received:
    verb: str
    headers: Message
    body: bytes

    @property
    def message(self) -> dict[str, Any]:
        return json.loads(self.body or "{}")


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "ToolServer"

    def do_POST(self) -> None:
        received = Received(self.command, self.headers, self.rfile.read(int(self.headers.get("content-length", 0))))
        self.server.received.append(received)
        self.server.handle(self, received)

    do_GET = do_DELETE = do_POST

    def whole(self, status: int, body: Any = b"", **headers: str) -> None:
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._head(status, {"content_type": "application/json", "content_length": str(len(payload)), **headers})
        self.wfile.write(payload)

    def open_stream(self, status: int = 200, **headers: str) -> None:
        self._head(status, {"content_type": "text/event-stream", "connection": "close", **headers})

    def event(self, **members: Any) -> None:
        self.wfile.write(f"data: {json.dumps({'jsonrpc': '2.0', **members})}\n\n".encode())

    def log_message(self, *_: Any) -> None:
        pass

    def _head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()


class ToolServer(ThreadingHTTPServer):
    """Each tool answers with its arguments as JSON. Override `handle`, `answer` or `call` to change that."""

    request_queue_size = 256

    def __init__(
        self, tools: list[dict[str, Any]] | None = None, revisions: tuple[str, ...] = (MODERN, LEGACY), port: int = 0
    ) -> None:
        super().__init__(("127.0.0.1", port), Connection)
        self.tools, self.revisions = [ECHO] if tools is None else tools, revisions
        self.capabilities: dict[str, Any] = {"tools": {}}
        self.received: list[Received] = []
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def messages(self, method: str) -> list[dict[str, Any]]:
        return [received.message for received in self.received if received.message.get("method") == method]

    @property
    def calls(self) -> list[dict[str, Any]]:
        return [message["params"] for message in self.messages("tools/call")]

    def handle(self, connection: Connection, received: Received) -> None:
        message = received.message
        if received.verb != "POST":
            connection.whole(405)
        elif "method" not in message or "id" not in message:
            connection.whole(202)
        elif (result := self.answer(message["method"], message.get("params", {}))) is None:
            connection.whole(
                200, {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "no such method"}}
            )
        else:
            modern = {"resultType": "complete"} if received.headers["mcp-protocol-version"] == MODERN else {}
            connection.whole(200, {"jsonrpc": "2.0", "id": message["id"], "result": {**modern, **result}})

    def answer(self, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
        legacy = [revision for revision in self.revisions if revision != MODERN]
        if method == "initialize" and legacy:
            return {
                "protocolVersion": legacy[0],
                "capabilities": self.capabilities,
                "serverInfo": {"name": "tools", "version": "1"},
            }
        if method == "server/discover" and MODERN in self.revisions:
            return {"supportedVersions": self.revisions, "capabilities": self.capabilities}
        if method == "tools/list":
            return {"tools": self.tools}
        return self.call(params) if method == "tools/call" else None

    def call(self, params: dict[str, Any]) -> dict[str, Any]:
        return text(json.dumps(params.get("arguments")))
