"""An MCP server on loopback that answers with whatever it was last told to, and records the calls that reach it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from client import REVISION
from traces import Json, Tools

UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


@dataclass
class Stub:
    """Each suite is a server of its own, at `/mcp/SUITE` as on the gateway."""

    tools: Tools
    address: str = ""
    result: str = ""
    received: list[tuple[str, Json]] = field(default_factory=list)

    def answer(self, suite: str, method: str, params: Json) -> Json | None:
        if method == "tools/call":
            self.received.append((params["name"], params.get("arguments", {})))
            return {"content": [{"type": "text", "text": self.result}]}
        if method == "tools/list":
            return {"tools": self.tools[suite]} | UNCACHED
        if method == "server/discover":
            return {"supportedVersions": [REVISION], "capabilities": {"tools": {}}} | UNCACHED
        return None


@contextmanager
def serving(tools: Tools) -> Iterator[Stub]:
    stub = Stub(tools)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            result = stub.answer(self.path.removeprefix("/mcp/"), request["method"], request.get("params", {}))
            reply: Json = {"jsonrpc": "2.0", "id": request.get("id")}
            if result is None:
                reply["error"] = {"code": -32601, "message": "Method not found"}
            else:
                reply["result"] = result | {"resultType": "complete"}
            body = json.dumps(reply, ensure_ascii=False).encode()
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        stub.address = f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield stub
        finally:
            server.shutdown()
