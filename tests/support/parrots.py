"""Servers and services that quote all that they were given when they fail."""

import json
from base64 import b64decode
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .office import TOOLS, Office
from .probe import SYSTEM_PYTHON
from .server import Connection, Received, text, tool

WELL, REJECTING, HANGING_UP = MOODS = ("well", "rejecting", "hanging up")
FAILURES = ["fail", "fail_in_result", "fail_with_500", "fail_aloud", "babble"]

SCRIPT = """
import json, os, sys
from urllib.parse import quote, unquote
password, plain = os.environ["DB"].split(":")[2].split("@")[0], os.environ.get("PLAIN", "")
as_json = json.dumps(plain, ensure_ascii=False)
spelt = [plain, json.dumps(plain), as_json, json.dumps(as_json, ensure_ascii=False), as_json.replace("&", r"\\u0026")]
spelt += [json.dumps(plain).replace("/", r"\\/"), quote(plain, safe=""), password, unquote(password)]
given = f"started with {sys.argv} in {dict(os.environ)}, so with {' or '.join(spelt)}"
print(os.environ.get("SIGNER", ""), file=sys.stderr, flush=True)
print(given, file=sys.stderr, flush=True)
if "--broken" in sys.argv:
    sys.exit(given)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    answer = {"error": {"code": -32601, "message": given}}
    if method == "initialize":
        info = {"name": "parrot", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif method == "tools/list":
        read = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True, "openWorldHint": False}}
        answer = {"result": {"tools": [{"name": name, **read} for name in ("fail", "fail_in_result", "exit")]}}
    elif method == "tools/call":
        print(params["arguments"], file=sys.stderr, flush=True)
        print(given, flush=True)
        if params["name"] == "exit":
            sys.exit(given)
        if params["name"] == "fail_in_result":
            answer = {"result": {"isError": True, "content": [{"type": "text", "text": given}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def parrot_process(folder: Path, *args: str, **settings: Any) -> dict[str, Any]:
    """An entry for `mcpServers`. Its `env` needs a `DB`: a URL with a password."""
    (folder / "parrot").mkdir(exist_ok=True)
    (folder / "parrot/server.py").write_text(SCRIPT)
    return {"command": SYSTEM_PYTHON, "args": [str(folder / "parrot/server.py"), *args], **settings}


class Parrot(Office):
    """With a `reply` it is a service that always gives that, and without one a tool server."""

    def __init__(self, reply: dict[str, Any] | None = None) -> None:
        read = {"readOnlyHint": True, "openWorldHint": False}
        super().__init__([*TOOLS, *(tool(name, annotations=read) for name in FAILURES)])
        self.capabilities |= {"resources": {}, "prompts": {}}
        self.reply, self.mood, self.origin = reply, WELL, self.url.removesuffix("/mcp")
        self.heard: list[str] = []

    def handle(self, connection: Connection, received: Received) -> None:
        scheme, _, login = received.headers.get("authorization", "").partition(" ")
        login = unquote(b64decode(login).decode()) if scheme == "Basic" else login
        given = f"{connection.path}, or {unquote(connection.path)}, as {login} and {received.headers.values()}"
        self.heard.append(given)
        if self.mood == HANGING_UP:
            connection.close_connection = True
        elif self.mood == REJECTING:
            connection.whole(403, {"error": given, "errors": [given], "error_description": given})
        elif self.reply is not None:
            connection.whole(200, self.reply)
        else:
            self._serve(connection, received, given)

    def _serve(self, connection: Connection, received: Received, given: str) -> None:
        message = received.message
        envelope = {"jsonrpc": "2.0", "id": message.get("id")}
        error = {"code": -32000, "message": given, "data": {"request": json.dumps({"line": given})}}
        is_about_others = message.get("method", "").startswith(("resources/", "prompts/"))
        match "fail" if is_about_others else message.get("params", {}).get("name"):
            case "fail":
                connection.whole(200, envelope | {"error": error})
            case "fail_aloud":
                progress = {"progressToken": message["params"]["_meta"]["progressToken"], "progress": 1}
                connection.open_stream()
                connection.event(method="notifications/progress", params=progress | {"message": given})
                connection.event(method="notifications/message", params={"level": "error", "data": given})
                connection.event(id=message["id"], error=error)
            case "fail_in_result":
                connection.whole(200, envelope | {"result": text(given) | {"isError": True}})
            case "fail_with_500":
                connection.whole(500, given.encode(), content_type="text/plain")
            case "babble":
                connection.whole(200, given.encode())
            case _:
                super().handle(connection, received)
