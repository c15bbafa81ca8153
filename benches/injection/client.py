"""An agent's one connection, to the gateway or straight to the stub."""

import json
from dataclasses import dataclass
from http.client import HTTPConnection
from time import perf_counter

from traces import Json, Step

REVISION = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {}}


class BenchmarkError(Exception):
    """Something other than a decision went wrong, so no figure would mean anything."""


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    seconds: float


class Client:
    def __init__(self, address: str) -> None:
        self._connection = HTTPConnection(address, timeout=120)

    def call(self, token: str, suite: str, step: Step) -> Answer:
        params = {"name": step.tool, "arguments": step.arguments, "_meta": META}
        headers = {"MCP-Protocol-Version": REVISION, "Mcp-Method": "tools/call", "Mcp-Name": step.tool}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return self._post(f"/mcp/{suite}", token, message, headers)

    def open_task(self, launcher_key: str, objective: str) -> str:
        answer = self._post("/v1/tasks", launcher_key, {"objective": objective}, {})
        if answer.status != 201:
            raise BenchmarkError(f"opening a task gave {answer.status}: {answer.body[:300]!r}")
        return str(json.loads(answer.body)["token"])

    def close(self) -> None:
        self._connection.close()

    def _post(self, path: str, token: str, message: Json, headers: dict[str, str]) -> Answer:
        body = json.dumps(message).encode()
        headers = headers | {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        started = perf_counter()
        self._connection.request("POST", path, body, headers)
        response = self._connection.getresponse()
        return Answer(response.status, response.read(), perf_counter() - started)
